"""Spatial queries on dense or sharded geometry: distances, containment, rays and neighbours."""

from meshdp.spatial._bvh import BVH
from meshdp.spatial._closest import (
    ContainingCells,
    SignedDistances,
    closest_points,
    closest_simplices as closest_simplices,
    containing_simplices as containing_simplices,
    find_containing_cells,
    signed_distance_field,
)
from meshdp.spatial._crossings import crossing_cells as crossing_cells
from meshdp.spatial._farthest import farthest_ids as farthest_ids
from meshdp.spatial._graphs import knn_graph, radius_graph
from meshdp.spatial._hits import Hits
from meshdp.spatial._neighbors import (
    Neighbors,
    PointIndex,
    knn,
    radius_search,
    require_points as require_points,
)
from meshdp.spatial._rays import intersect_rays
from meshdp.spatial._searched import Searched as Searched, searched as searched
from meshdp.spatial._shadow import frontal_area
from meshdp.spatial._walls import Walls as Walls, wall_distance
from meshdp.spatial._winding import encloses as encloses, winding_number

__all__ = [
    "BVH",
    "ContainingCells",
    "Hits",
    "Neighbors",
    "PointIndex",
    "SignedDistances",
    "closest_points",
    "find_containing_cells",
    "frontal_area",
    "intersect_rays",
    "knn",
    "knn_graph",
    "radius_graph",
    "radius_search",
    "signed_distance_field",
    "wall_distance",
    "winding_number",
]
