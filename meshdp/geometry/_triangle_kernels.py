"""Areas, cell normals and point normals of triangles in 3D, in blocks and in float64 arithmetic."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import (
    HALF,
    ONE,
    ZERO,
    Doubles,
    Doubles2,
    DoubleVectors,
    Longs2,
    array,
    block_size,
    kernel,
    precision,
)
from meshdp.core.simplices.dialect import (
    Spans,
    add_at,
    add_block,
    angle,
    copy_block,
    corner,
    corner_dots,
    corner_in,
    fill_block,
    pull_back,
    put_vector,
    reciprocal,
    scratch,
    touches,
    unit_scale,
)

real, vec3 = precision(__name__)
BLOCK, IS_SINGLE = block_size(__name__), wp.constant(real is wp.float32)
Reals: Any = array(real)
Vectors: Any = array(vec3)


@wp.func
def put_unit(out: Reals, row: int, vector: wp.vec3d, size: wp.float64) -> None:
    """`out` is flat, since a loop that stores whole vectors doesn't compile to SIMD."""
    scale = unit_scale(vector, size)
    for axis in range(3):
        out[3 * row + axis] = real(vector[axis] * scale)


@kernel
def triangle_areas(start: int, points: Vectors, cells: Longs2, out: Reals) -> None:
    first, corners = (start + wp.tid()) * BLOCK, scratch(wp.empty((9, BLOCK), dtype=real))
    for j in range(copy_block(first, points, cells, corners)):
        a, b, c = corner_in(corners, j, 0), corner_in(corners, j, 1), corner_in(corners, j, 2)
        out[first + j] = real(HALF * wp.length(wp.cross(b - a, c - a)))


@kernel
def triangle_normals(start: int, points: Vectors, cells: Longs2, out: Reals) -> None:
    first, corners = (start + wp.tid()) * BLOCK, scratch(wp.empty((9, BLOCK), dtype=real))
    for j in range(copy_block(first, points, cells, corners)):
        a, b, c = corner_in(corners, j, 0), corner_in(corners, j, 1), corner_in(corners, j, 2)
        put_unit(out, first + j, wp.cross(b - a, c - a), ZERO)


@kernel
def normal_sums(
    low: int,
    high: int,
    spans: Spans,
    points: Vectors,
    cells: Longs2,
    by_angle: bool,
    by_area: bool,
    sums: Doubles2,
) -> None:
    """The weighted normals, and their lengths."""
    kept = scratch(wp.empty(BLOCK, dtype=wp.vec3i))
    corners = scratch(wp.empty((9, BLOCK), dtype=real))
    parts = scratch(wp.empty((12, BLOCK), dtype=wp.float64))
    count = fill_block(wp.tid(), low, high, spans, points, cells, kept, corners)
    for j in range(count):
        a, b, c = corner_in(corners, j, 0), corner_in(corners, j, 1), corner_in(corners, j, 2)
        n = wp.cross(b - a, c - a)
        rise, runs = wp.length(n), corner_dots(a, b, c)
        scale = wp.where(by_area, HALF, reciprocal(rise))
        n *= scale
        for i in range(3):
            weight = wp.where(by_angle, angle(rise, runs[i], IS_SINGLE), ONE)
            put_vector(parts, 4 * i, j, n * weight)
            parts[4 * i + 3, j] = rise * scale * weight
    add_block(count, low, high, kept, parts, sums)


@wp.func
def angle_slope(edge: wp.vec3d, unit_normal: wp.vec3d) -> wp.vec3d:
    """How an edge's direction in the triangle's plane changes with its tip."""
    return wp.cross(unit_normal, edge) / wp.length_sq(edge)


@kernel
def normal_sums_adjoint(
    low: int,
    high: int,
    points: Vectors,
    cells: Longs2,
    by_angle: bool,
    by_area: bool,
    gradient: Doubles2,
    out: DoubleVectors,
) -> None:
    cell = wp.tid()
    if not touches(cells, cell, 3, low, high):
        return
    a = corner(points, cells, cell, 0)
    b = corner(points, cells, cell, 1)
    c = corner(points, cells, cell, 2)
    n = wp.cross(b - a, c - a)
    rise = wp.length(n)
    if rise == ZERO:
        return
    n *= ONE / rise
    weights = wp.vec3d(ONE)
    if by_angle:
        runs = corner_dots(a, b, c)
        for i in range(3):
            weights[i] = angle(rise, runs[i], IS_SINGLE)
    g = wp.vec3d()
    along = wp.vec3d()  # the gradient with respect to each weight
    for i in range(3):
        row = int(cells[cell, i])
        at_corner = wp.vec3d(gradient[row, 0], gradient[row, 1], gradient[row, 2])
        g += at_corner * weights[i]
        along[i] = wp.dot(at_corner, n) * wp.where(by_area, HALF * rise, ONE)
    g = wp.where(by_area, g * HALF, (g - n * wp.dot(n, g)) / rise)
    pull_back(low, high, points, cells, cell, g, out)
    if by_angle:  # turning an edge widens the angle at one of its ends, and narrows the other
        ab = angle_slope(b - a, n) * (along[1] - along[0])
        bc = angle_slope(c - b, n) * (along[2] - along[1])
        ca = angle_slope(a - c, n) * (along[0] - along[2])
        add_at(out, cells[cell, 0], low, high, ca - ab)
        add_at(out, cells[cell, 1], low, high, ab - bc)
        add_at(out, cells[cell, 2], low, high, bc - ca)


@kernel
def unit_vectors(start: int, sums: Doubles, out: Reals) -> None:
    i = start + wp.tid()
    put_unit(out, i, wp.vec3d(sums[4 * i], sums[4 * i + 1], sums[4 * i + 2]), sums[4 * i + 3])


@kernel
def unit_vectors_adjoint(start: int, sums: Doubles2, gradient: Vectors, out: Doubles2) -> None:
    i = start + wp.tid()
    total = wp.vec3d(sums[i, 0], sums[i, 1], sums[i, 2])
    scale = unit_scale(total, sums[i, 3])
    n, g = total * scale, wp.vec3d(gradient[i])
    for axis in range(3):
        out[i, axis] = (g[axis] - n[axis] * wp.dot(n, g)) * scale
    out[i, 3] = ZERO
