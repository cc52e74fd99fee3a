"""What all kinds of mesh have in common: rows, nested fields, the cache, and `Transfer`."""

from meshdp.core.cells.base import (
    cached_geometry,
    cached_topology,
    cell_layout,
    check_cells,
    corner_halo,
    local_points,
    point_layout,
    ranks_of,
    signature_of,
)
from meshdp.core.cells.cache import HandedOut
from meshdp.core.cells.checks import as_tensor, checked_data, checked_points
from meshdp.core.cells.fields import (
    GROUPS,
    ID_KEYS,
    Field,
    Key,
    KeyPath,
    as_path,
    as_paths,
    expand_keys,
    find,
    key_name,
    leaves,
    map_fields,
    map_items,
    mean_dtype,
    missing_key,
    short_key,
    with_fields,
    with_source_ids,
)
from meshdp.core.cells.operands import (
    as_parameter,
    require_cells,
    require_hypersurface,
    require_vectors,
    resolve_field,
    result_dtype,
    selected_ids,
)
from meshdp.core.cells.segments import (
    aggregated,
    corner_means,
    packed,
    segment_sums,
    segment_totals,
    to_columns,
    to_rows,
)
from meshdp.core.cells.simplex import (
    ROUNDING,
    area_vector,
    atan2,
    centroid,
    corner_angles,
    corner_areas,
    corner_normals,
    couplings,
    dot,
    edges_of,
    has_repeat,
    hinge_angle,
    in_3d,
    is_flat,
    length,
    measure,
    measure_gradients,
    normal,
    permutation_signs,
    safe_divide,
    shape_gradients,
    signed_measure,
    unit,
    wedge,
)
from meshdp.core.cells.simplex_mesh import M, SimplexMesh, bare
from meshdp.core.cells.transfer import Transfer
from meshdp.core.cells.turning import Turning, is_directed, times_matrix, turned_fields
from meshdp.core.cells.welding import collapse_points, survivors
