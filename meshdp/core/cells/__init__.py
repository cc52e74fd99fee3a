"""The mesh without its methods: rows, data groups, kinds of field, checks and the cache."""

from meshdp.core.cells.attached import Condition, FaceFields, FaceSet, Rim, Rule
from meshdp.core.cells.base import (
    B,
    MeshBase,
    as_type,
    assembled,
    bare,
    cached_geometry,
    cached_topology,
    cell_layout,
    cell_rows,
    cells_of,
    check_cells,
    face_fields_of,
    has_polytopes,
    is_cloud,
    is_graph,
    keep_face_fields,
    noting,
    point_layout,
    quick_geometry,
    ranks_of,
    rebuilt,
    record_of,
    rim_of,
    signature_of,
    trusted,
    with_tensors,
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
    VOXEL,
    WEDGE,
    CellType,
)
from meshdp.core.cells.checks import as_tensor, checked_patch_names, checked_points
from meshdp.core.cells.corners import as_polytopes, corner_halo, local_points, safe_cells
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
    require_one_mesh,
    with_parts,
    with_record,
)
from meshdp.core.cells.file_checks import check_file_cells
from meshdp.core.cells.kinds import (
    WEIGHT,
    fields_of,
    has_times,
    kind_by_shape,
    renamed,
    row_shape,
    traits_of,
)
from meshdp.core.cells.mixed import Cells
from meshdp.core.cells.operands import (
    as_parameter,
    require_cells,
    require_hypersurface,
    require_one_sample,
    require_whole,
    resolve_field,
    result_dtype,
    selected_ids,
    unit_axis,
)
from meshdp.core.cells.polytopes import (
    Polytopes,
    fastest,
    joined_polytopes,
    map_cells,
    own_cells,
    own_ids,
    placed_cells,
    rows_of,
    taken_cells,
    with_own_ids,
)
from meshdp.core.cells.stored_faces import as_parts, check_attached, from_parts
