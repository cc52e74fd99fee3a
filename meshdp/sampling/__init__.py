"""Reading fields at arbitrary points, drawing random points, and thinning clouds."""

from meshdp.sampling._at_points import sample_data_at_points, transfer_fields
from meshdp.sampling._pairs import paired as paired, shared_fields as shared_fields
from meshdp.sampling._random_points import sample_random_points_on_cells, sample_surface
from meshdp.sampling._subsets import farthest_points, voxel_clusters
from meshdp.spatial import find_containing_cells

__all__ = [
    "farthest_points",
    "find_containing_cells",
    "sample_data_at_points",
    "sample_random_points_on_cells",
    "sample_surface",
    "transfer_fields",
    "voxel_clusters",
]
