"""Reading fields at arbitrary points, and drawing random points on a mesh."""

from meshdp.sampling._random_points import sample_random_points_on_cells, sample_surface

__all__ = [
    "sample_random_points_on_cells",
    "sample_surface",
]
