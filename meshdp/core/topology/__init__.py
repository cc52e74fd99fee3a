"""Stars, faces, adjacencies, and splitting cells into simplices."""

from meshdp.core.topology.adjacency import cells_across, cells_at_points, points_beside
from meshdp.core.topology.copies import cell_leaders
from meshdp.core.topology.faces import Faces, faces_of, facets_of
from meshdp.core.topology.pinches import pinched_points
from meshdp.core.topology.polygons import Coordinates, triangulate
from meshdp.core.topology.rings import rings_of
from meshdp.core.topology.splitting import Hubs, Splitter, affine_weights
from meshdp.core.topology.star import Star, cells_round, star_of
