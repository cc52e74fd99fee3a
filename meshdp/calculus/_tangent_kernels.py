"""The normals of `_tangents.py`, which explains them, for triangles in 3D."""

from typing import Any

import warp as wp

from meshdp.calculus import _tangents
from meshdp.core.kernels.dialect import (
    FLOATS,
    HALF,
    ONE,
    ZERO,
    Doubles2,
    DoubleVectors,
    Longs2,
    Variants,
    array,
    block_size,
    double,
    kernel,
    precision,
    scratch,
)
from meshdp.core.simplices.dialect import (
    Spans,
    add_weighted_block,
    angle,
    corner_dots,
    corner_in,
    fill_block,
    is_flat_triangle,
    put_vector,
    reciprocal,
)

VARIANTS = Variants(FLOATS, cpu_block=64)
real, vec3 = precision(__name__)
BLOCK, IS_SINGLE = block_size(__name__), wp.constant(real is wp.float32)
Vectors: Any = array(vec3)
OBLIQUE_X, OBLIQUE_Y, OBLIQUE_Z = map(double, _tangents.OBLIQUE)
CLOSED_SQUARED = double(_tangents.CLOSED**2)
COHERENT_IF_CLOSED = double(_tangents.COHERENT_IF_CLOSED)
COHERENT_IF_OPEN = double(_tangents.COHERENT_IF_OPEN)


@kernel
def normal_sums(
    low: int, high: int, spans: Spans, points: Vectors, cells: Longs2, sums: Doubles2
) -> None:
    """The weighted normals, their weights, and the opposite edges along an axis."""
    axis = wp.vec3d(OBLIQUE_X, OBLIQUE_Y, OBLIQUE_Z)
    kept = scratch(wp.empty(BLOCK, dtype=wp.vec3i))
    corners = scratch(wp.empty((9, BLOCK), dtype=real))
    parts = scratch(wp.empty((10, BLOCK), dtype=wp.float64))
    count = fill_block(wp.tid(), low, high, spans, points, cells, kept, corners)
    for j in range(count):
        a, b, c = corner_in(corners, j, 0), corner_in(corners, j, 1), corner_in(corners, j, 2)
        n = wp.cross(b - a, c - a)
        rise, runs = wp.length(n), corner_dots(a, b, c)
        opposite = wp.vec3d(wp.dot(b - c, axis), wp.dot(c - a, axis), wp.dot(a - b, axis))
        half = wp.where(is_flat_triangle(a, b, c), ZERO, HALF)
        put_vector(parts, 0, j, n)
        parts[3, j] = rise
        for i in range(3):
            parts[4 + i, j] = half * angle(rise, runs[i], IS_SINGLE)
        put_vector(parts, 7, j, opposite)
    add_weighted_block(count, low, high, kept, parts, sums)


@kernel
def believed_normals(start: int, sums: Doubles2, out: DoubleVectors) -> None:
    """Make each sum a unit vector, or zero."""
    i = start + wp.tid()
    normal = wp.vec3d(sums[i, 0], sums[i, 1], sums[i, 2])
    weight, gap, size = sums[i, 3], sums[i, 4], wp.length(normal)
    is_closed = gap * gap <= CLOSED_SQUARED * weight
    needed = wp.where(is_closed, COHERENT_IF_CLOSED, COHERENT_IF_OPEN) * weight
    out[i] = normal * wp.where(size > needed, ONE / size, ZERO)


@kernel
def believed_normals_adjoint(
    start: int, sums: Doubles2, normals: DoubleVectors, gradient: DoubleVectors, out: Doubles2
) -> None:
    i = start + wp.tid()
    n, g = normals[i], gradient[i]
    scale = reciprocal(wp.dot(n, wp.vec3d(sums[i, 0], sums[i, 1], sums[i, 2])))
    for axis in range(3):
        out[i, axis] = (g[axis] - n[axis] * wp.dot(n, g)) * scale
    out[i, 3] = ZERO
    out[i, 4] = ZERO
