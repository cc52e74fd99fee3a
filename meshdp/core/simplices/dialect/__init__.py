"""What kernels on triangles and tetrahedra share. Importing this loads Warp."""

from meshdp.core.simplices.dialect.adjoints import (
    at_corners,
    copy_gradients,
    from_angles,
    from_corner_areas,
    matrix_in,
    put_matrix,
    vector_in,
)
from meshdp.core.simplices.dialect.blocks import (
    Spans,
    add_block,
    add_weighted_block,
    copy_block,
    corner_in,
    fill_block,
    put_vector,
)
from meshdp.core.simplices.dialect.corners import (
    add_at,
    angle,
    corner,
    corner_dots,
    is_flat_tetrahedron,
    is_flat_triangle,
    misses,
    point,
    pull_back,
    reciprocal,
    touches,
    triangle,
    unit_scale,
)
