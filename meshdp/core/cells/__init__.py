"""What all kinds of mesh have in common: rows, data groups, checks and the cache."""

from meshdp.core.cells.base import (
    KINDS,
    B,
    MeshBase,
    bare,
    cached_geometry,
    cached_topology,
    cell_layout,
    cell_rows,
    cells_of,
    check_cells,
    corner_halo,
    local_points,
    map_tensors,
    point_layout,
    ranks_of,
    safe_cells,
    signature_of,
)
from meshdp.core.cells.cache import HandedOut
from meshdp.core.cells.cell_types import (
    CELL_TYPES,
    HEXAHEDRON,
    LAGRANGE,
    LINE,
    POLY_LINE,
    POLY_VERTEX,
    POLYGON,
    POLYHEDRON,
    PYRAMID,
    QUAD,
    QUADRATIC_POLYGON,
    SIMPLEX_TYPES,
    STRIP,
    TETRAHEDRON,
    TRIANGLE,
    VERTEX,
    WEDGE,
    CellType,
)
from meshdp.core.cells.checks import as_tensor, checked_points
from meshdp.core.cells.domain import (
    INTERIOR,
    A,
    D,
    DomainBase,
    by_part,
    first_part,
    groups_of,
    keys_by_part,
    map_parts,
    on_each_part,
    parts_of,
    with_parts,
)
from meshdp.core.cells.file_checks import MOST_POLYHEDRON_CORNERS, check_file_cells
from meshdp.core.cells.mixed import Cells
from meshdp.core.cells.operands import (
    as_parameter,
    require_cells,
    require_hypersurface,
    require_vectors,
    resolve_field,
    result_dtype,
    selected_ids,
)
from meshdp.core.cells.poly_mesh import PolytopeMesh, as_poly_mesh, as_polytopes
from meshdp.core.cells.polytopes import (
    Polytopes,
    joined_polytopes,
    map_cells,
    own_cells,
    own_ids,
    placed_cells,
    reversed_cells,
    taken_cells,
    with_own_ids,
)
from meshdp.core.cells.simplex_mesh import M, SimplexMesh
from meshdp.core.cells.subsets import keep_cells, keep_used_points
from meshdp.core.cells.turning import (
    Turning,
    is_directed,
    times_matrix,
    turned_fields,
    turned_group,
)
from meshdp.core.cells.welding import collapse_points, survivors
