"""The normals of `_tangents.py`, which explains them, for triangles in 3D."""

from typing import Any

import warp as wp

from meshdp.calculus import _tangents
from meshdp.geometry._block_kernels import (
    Spans,
    add_block,
    corner_in,
    fill_block,
    put_vector,
    scratch,
)
from meshdp.geometry._corner_kernels import angle, corner_dots, is_flat
from meshdp.kernels._dialect import (
    HALF,
    ONE,
    ZERO,
    Doubles2,
    DoubleVectors,
    Longs2,
    array,
    block_size,
    double,
    kernel,
    precision,
)

real, vec3 = precision(__name__)
BLOCK, IS_SINGLE = block_size(__name__), wp.constant(real is wp.float32)
Vectors: Any = array(vec3)
OBLIQUE_X, OBLIQUE_Y, OBLIQUE_Z = map(double, _tangents.OBLIQUE)
CLOSED_SQUARED = double(_tangents.CLOSED**2)
COHERENT_IF_CLOSED = double(_tangents.COHERENT_IF_CLOSED)
COHERENT_IF_OPEN = double(_tangents.COHERENT_IF_OPEN)


@kernel
def normal_sums(
    low: int,
    high: int,
    first: int,
    spans: Spans,
    points: Vectors,
    cells: Longs2,
    checks: Doubles2,
    sums: Doubles2,
) -> None:
    """The weighted normals. `checks` has their weights, and the opposite edges along an axis."""
    axis = wp.vec3d(OBLIQUE_X, OBLIQUE_Y, OBLIQUE_Z)
    kept = scratch(wp.empty(BLOCK, dtype=wp.vec3i))
    corners = scratch(wp.empty((9, BLOCK), dtype=real))
    parts = scratch(wp.empty((9, BLOCK), dtype=wp.float64))
    check_parts = scratch(wp.empty((6, BLOCK), dtype=wp.float64))
    count = fill_block(wp.tid(), first + low, first + high, spans, points, cells, kept, corners)
    for j in range(count):
        a, b, c = corner_in(corners, j, 0), corner_in(corners, j, 1), corner_in(corners, j, 2)
        n = wp.cross(b - a, c - a)
        rise, runs = wp.length(n), corner_dots(a, b, c)
        opposite = wp.vec3d(wp.dot(b - c, axis), wp.dot(c - a, axis), wp.dot(a - b, axis))
        for i in range(3):
            weight = HALF * angle(rise, runs[i], IS_SINGLE)
            weight = wp.where(is_flat(b - a, c - a, n), ZERO, weight)
            put_vector(parts, 3 * i, j, n * weight)
            check_parts[2 * i, j] = rise * weight
            check_parts[2 * i + 1, j] = opposite[i]
    add_block(count, low, high, first, kept, parts, sums)
    add_block(count, low, high, first, kept, check_parts, checks)


@kernel
def believed_normals(start: int, checks: Doubles2, sums: DoubleVectors) -> None:
    """Make each sum a unit vector, or zero."""
    i = start + wp.tid()
    weight, gap, size = checks[i, 0], checks[i, 1], wp.length(sums[i])
    is_closed = gap * gap <= CLOSED_SQUARED * weight
    needed = wp.where(is_closed, COHERENT_IF_CLOSED, COHERENT_IF_OPEN) * weight
    sums[i] = sums[i] * wp.where(size > needed, ONE / size, ZERO)
