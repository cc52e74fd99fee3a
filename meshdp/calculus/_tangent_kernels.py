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
PointSums: Any = array(wp.types.vector(5, wp.float64))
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
    sums: Doubles2,
) -> None:
    """The weighted normals, their weights, and the opposite edges along an oblique axis."""
    axis = wp.vec3d(OBLIQUE_X, OBLIQUE_Y, OBLIQUE_Z)
    kept, corners = wp.empty(BLOCK, dtype=wp.vec3i), scratch(wp.empty((9, BLOCK), dtype=real))
    parts = scratch(wp.empty((15, BLOCK), dtype=wp.float64))
    count = fill_block(wp.tid(), first + low, first + high, spans, points, cells, kept, corners)
    for j in range(count):
        a, b, c = corner_in(corners, j, 0), corner_in(corners, j, 1), corner_in(corners, j, 2)
        n = wp.cross(b - a, c - a)
        rise, runs = wp.length(n), corner_dots(a, b, c)
        opposite = wp.vec3d(wp.dot(b - c, axis), wp.dot(c - a, axis), wp.dot(a - b, axis))
        for i in range(3):
            weight = HALF * angle(rise, runs[i], IS_SINGLE)
            weight = wp.where(is_flat(b - a, c - a, n), ZERO, weight)
            put_vector(parts, 5 * i, j, n * weight)
            parts[5 * i + 3, j] = rise * weight
            parts[5 * i + 4, j] = opposite[i]
    add_block(count, low, high, first, kept, parts, sums)


@kernel
def believed_normals(start: int, sums: PointSums, normals: DoubleVectors) -> None:
    i = start + wp.tid()
    found = sums[i]
    total = wp.vec3d(found[0], found[1], found[2])
    is_closed = found[4] * found[4] <= CLOSED_SQUARED * found[3]
    needed = wp.where(is_closed, COHERENT_IF_CLOSED, COHERENT_IF_OPEN) * found[3]
    size = wp.length(total)
    normals[i] = total * wp.where(size > needed, ONE / size, ZERO)
