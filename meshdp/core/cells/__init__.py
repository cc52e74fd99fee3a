"""What all kinds of mesh have in common: rows, data groups, checks and the cache."""

from meshdp.core.cells.base import (
    MeshBase,
    cached_geometry,
    cached_topology,
    cell_layout,
    check_cells,
    corner_halo,
    local_points,
    point_layout,
    ranks_of,
    safe_cells,
    signature_of,
)
from meshdp.core.cells.cache import HandedOut
from meshdp.core.cells.checks import as_tensor, checked_data, checked_points
from meshdp.core.cells.operands import (
    as_parameter,
    require_cells,
    require_hypersurface,
    require_vectors,
    resolve_field,
    result_dtype,
    selected_ids,
)
from meshdp.core.cells.simplex_mesh import M, SimplexMesh, bare
from meshdp.core.cells.turning import Turning, is_directed, times_matrix, turned_fields
from meshdp.core.cells.welding import collapse_points, survivors
