"""What kernels on triangles and tetrahedra share. Importing this loads Warp."""

from meshdp.core.cells.dialect.blocks import (
    Spans,
    add_block,
    copy_block,
    corner_in,
    fill_block,
    put_vector,
    scratch,
)
from meshdp.core.cells.dialect.corners import (
    add_at,
    angle,
    corner,
    corner_dots,
    is_flat_tetrahedron,
    is_flat_triangle,
    larger,
    misses,
    point,
    pull_back,
    reciprocal,
    touches,
    triangle,
)
