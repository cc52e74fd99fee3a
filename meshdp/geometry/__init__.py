"""Measures, centroids and normals, for simplices of any dimension."""

from meshdp.geometry._degenerate import degenerate_cells as degenerate_cells
from meshdp.geometry._point_normals import normal_sums_adjoint as normal_sums_adjoint, point_normals
from meshdp.geometry._quantities import (
    area_vectors as area_vectors,
    bounds,
    cell_areas,
    cell_centroids,
    cell_normals,
    enclosed_volume,
    point_areas,
)

__all__ = [
    "bounds",
    "cell_areas",
    "cell_centroids",
    "cell_normals",
    "enclosed_volume",
    "point_areas",
    "point_normals",
]
