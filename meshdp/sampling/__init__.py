"""Reading fields at arbitrary points, drawing random points, and thinning clouds."""

from meshdp.sampling._at_points import sample_data_at_points, transfer_fields
from meshdp.sampling._pairs import (
    carried as carried,
    paired as paired,
    require_within as require_within,
    shaped_like as shaped_like,
    shared_fields as shared_fields,
)
from meshdp.sampling._random_points import sample_random_points_on_cells, sample_surface
from meshdp.sampling._same_rows import places_of_rows as places_of_rows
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
