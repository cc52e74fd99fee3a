"""The sides, faces and measures of polygons and polyhedra, and their pieces as simplices."""

from meshdp.core.polytopes.building import cells_from_faces, cells_from_sides, wound_alike
from meshdp.core.polytopes.corners import cells_round_points, corner_lists, corner_pairs
from meshdp.core.polytopes.elements import elements_of, side_edges, side_means
from meshdp.core.polytopes.faces import (
    MOST_USES,
    edge_uses,
    joins_of,
    n_outer_sides,
    outer_sides,
    outward_sides,
    part_cells,
    plain_polygons,
    side_leaders,
)
from meshdp.core.polytopes.fans import stray_cells
from meshdp.core.polytopes.incidence import (
    means_at_cells,
    shared_out,
    sums_at_points,
    sums_by_distance,
)
from meshdp.core.polytopes.measures import at_centroids, measures_of, side_measures, wide_points
from meshdp.core.polytopes.pieces import (
    are_simplices,
    on_piece_points,
    pieces_of,
    require_filled,
    simplices_of,
    whole_cells,
)
from meshdp.core.polytopes.sides import SIDE_KERNELS, Block, sides_of
