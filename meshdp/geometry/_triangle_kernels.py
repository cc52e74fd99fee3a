"""Areas, cell normals and point normals of triangles in 3D, in blocks and in float64 arithmetic."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import (
    FLOATS,
    HALF,
    ONE,
    ZERO,
    Doubles,
    Doubles2,
    Longs2,
    Variants,
    array,
    block_size,
    kernel,
    precision,
    scratch,
)
from meshdp.core.simplices.dialect import (
    Spans,
    add_block,
    add_weighted_block,
    angle,
    at_corners,
    copy_block,
    copy_gradients,
    corner_dots,
    corner_in,
    fill_block,
    from_angles,
    from_corner_areas,
    is_flat_triangle,
    put_matrix,
    put_vector,
    reciprocal,
    unit_scale,
    vector_in,
)

VARIANTS = Variants(FLOATS, cpu_block=64)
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
    parts = scratch(wp.empty((7, BLOCK), dtype=wp.float64))
    count = fill_block(wp.tid(), low, high, spans, points, cells, kept, corners)
    for j in range(count):
        a, b, c = corner_in(corners, j, 0), corner_in(corners, j, 1), corner_in(corners, j, 2)
        n = wp.cross(b - a, c - a)
        rise, runs = wp.length(n), corner_dots(a, b, c)
        scale = wp.where(by_area, HALF, reciprocal(rise))
        put_vector(parts, 0, j, n * scale)
        parts[3, j] = rise * scale
        for i in range(3):
            parts[4 + i, j] = wp.where(by_angle, angle(rise, runs[i], IS_SINGLE), ONE)
    add_weighted_block(count, low, high, kept, parts, sums)


@kernel
def normal_sums_adjoint(
    low: int,
    high: int,
    spans: Spans,
    points: Vectors,
    cells: Longs2,
    by_angle: bool,
    by_area: bool,
    skips_flat: bool,
    gradient: Doubles2,
    sums: Doubles2,
) -> None:
    kept = scratch(wp.empty(BLOCK, dtype=wp.vec3i))
    corners = scratch(wp.empty((9, BLOCK), dtype=real))
    given = scratch(wp.empty((9, BLOCK), dtype=wp.float64))
    parts = scratch(wp.empty((9, BLOCK), dtype=wp.float64))
    count = fill_block(wp.tid(), low, high, spans, points, cells, kept, corners)
    copy_gradients(count, kept, gradient, given)
    for j in range(count):
        a, b, c = corner_in(corners, j, 0), corner_in(corners, j, 1), corner_in(corners, j, 2)
        n = wp.cross(b - a, c - a)
        rise, runs = wp.length(n), corner_dots(a, b, c)
        scale = wp.where(by_area, HALF, reciprocal(rise))
        scale = wp.where(skips_flat and is_flat_triangle(a, b, c), ZERO, scale)
        on_normal, on_angles = wp.vec3d(), wp.vec3d()
        for i in range(3):
            up = vector_in(given, 3 * i, j) * scale
            on_normal += up * wp.where(by_angle, angle(rise, runs[i], IS_SINGLE), ONE)
            on_angles[i] = wp.where(by_angle, wp.dot(up, n), ZERO)
        found = from_angles(runs, rise, on_angles)
        found[3] -= wp.where(by_area, ZERO, wp.dot(on_normal, n) * scale)
        put_matrix(parts, 0, j, at_corners(a, b, c, found, on_normal))
    add_block(count, low, high, kept, parts, sums)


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


@kernel
def point_areas_adjoint(
    low: int,
    high: int,
    spans: Spans,
    points: Vectors,
    cells: Longs2,
    gradient: Doubles2,
    sums: Doubles2,
) -> None:
    kept = scratch(wp.empty(BLOCK, dtype=wp.vec3i))
    corners = scratch(wp.empty((9, BLOCK), dtype=real))
    given = scratch(wp.empty((3, BLOCK), dtype=wp.float64))
    parts = scratch(wp.empty((9, BLOCK), dtype=wp.float64))
    count = fill_block(wp.tid(), low, high, spans, points, cells, kept, corners)
    copy_gradients(count, kept, gradient, given)
    for j in range(count):
        a, b, c = corner_in(corners, j, 0), corner_in(corners, j, 1), corner_in(corners, j, 2)
        n = wp.cross(b - a, c - a)
        rise, runs = wp.length(n), corner_dots(a, b, c)
        found = from_corner_areas(runs, rise, vector_in(given, 0, j))
        put_matrix(parts, 0, j, at_corners(a, b, c, found, wp.vec3d()))
    add_block(count, low, high, kept, parts, sums)
