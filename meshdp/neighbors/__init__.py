"""Adjacencies, connected components, facet meshes and graphs, and ghosted local patches."""

from meshdp.neighbors._adjacencies import (
    get_cell_to_cells_adjacency,
    get_cell_to_points_adjacency,
    get_point_to_cells_adjacency,
    get_point_to_points_adjacency,
    k_ring,
)
from meshdp.neighbors._adjacency import Adjacency, adjacency_of as adjacency_of
from meshdp.neighbors._components import connected_components
from meshdp.neighbors._graphs import get_facet_mesh, to_dual_graph, to_edge_graph, to_point_cloud
from meshdp.neighbors._patch import LocalPatch, local_patch

__all__ = [
    "Adjacency",
    "LocalPatch",
    "connected_components",
    "get_cell_to_cells_adjacency",
    "get_cell_to_points_adjacency",
    "get_facet_mesh",
    "get_point_to_cells_adjacency",
    "get_point_to_points_adjacency",
    "k_ring",
    "local_patch",
    "to_dual_graph",
    "to_edge_graph",
    "to_point_cloud",
]
