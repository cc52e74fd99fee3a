"""Boundaries, feature edges, and the watertight and manifold checks."""

from meshdp.boundaries._boundary import (
    get_boundary_cells,
    get_boundary_edges,
    get_boundary_mesh,
    get_boundary_vertices,
    is_watertight,
    outer_vertices as outer_vertices,
    walls_of as walls_of,
)
from meshdp.boundaries._features import feature_edges, feature_vertices
from meshdp.boundaries._manifold import is_manifold
from meshdp.boundaries._winding import count_misoriented_facets as count_misoriented_facets

__all__ = [
    "feature_edges",
    "feature_vertices",
    "get_boundary_cells",
    "get_boundary_edges",
    "get_boundary_mesh",
    "get_boundary_vertices",
    "is_manifold",
    "is_watertight",
]
