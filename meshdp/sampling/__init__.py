"""Reading fields at arbitrary points, and drawing random points on a mesh."""

from meshdp.sampling._at_points import sample_data_at_points, transfer_fields
from meshdp.sampling._random_points import sample_random_points_on_cells, sample_surface
from meshdp.spatial import find_containing_cells

__all__ = [
    "find_containing_cells",
    "sample_data_at_points",
    "sample_random_points_on_cells",
    "sample_surface",
    "transfer_fields",
]
