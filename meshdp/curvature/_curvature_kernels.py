"""Curvature on triangles in 3D, in float64 arithmetic."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import (
    FLOATS,
    HALF,
    PI,
    TWO,
    ZERO,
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
    angle,
    at_corners,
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
PointSums: Any = array(wp.types.vector(7, wp.float64))


@kernel
def surface_sums(
    low: int, high: int, spans: Spans, points: Vectors, cells: Longs2, sums: Doubles2
) -> None:
    """The area's gradient, the weighted normal, and the area."""
    kept = scratch(wp.empty(BLOCK, dtype=wp.vec3i))
    corners = scratch(wp.empty((9, BLOCK), dtype=real))
    parts = scratch(wp.empty((21, BLOCK), dtype=wp.float64))
    count = fill_block(wp.tid(), low, high, spans, points, cells, kept, corners)
    for j in range(count):
        a, b, c = corner_in(corners, j, 0), corner_in(corners, j, 1), corner_in(corners, j, 2)
        n = wp.cross(b - a, c - a)
        rise, runs = wp.length(n), corner_dots(a, b, c)
        scale = HALF * reciprocal(rise)
        half_normal = n * wp.where(is_flat_triangle(a, b, c), ZERO, scale)
        sides = wp.matrix_from_rows(c - b, a - c, b - a)
        has_obtuse = wp.min(runs) < ZERO
        for i in range(3):
            voronoi = wp.length_sq(sides[(i + 1) % 3]) * runs[(i + 1) % 3]
            voronoi += wp.length_sq(sides[(i + 2) % 3]) * runs[(i + 2) % 3]
            obtuse = wp.where(runs[i] < ZERO, rise, HALF * rise)
            put_vector(parts, 7 * i, j, wp.cross(half_normal, sides[i]))
            put_vector(parts, 7 * i + 3, j, n * (HALF * angle(rise, runs[i], IS_SINGLE)))
            parts[7 * i + 6, j] = HALF * HALF * wp.where(has_obtuse, obtuse, voronoi * scale)
    add_block(count, low, high, kept, parts, sums)


@kernel
def surface_sums_adjoint(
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
    given = scratch(wp.empty((21, BLOCK), dtype=wp.float64))
    parts = scratch(wp.empty((9, BLOCK), dtype=wp.float64))
    count = fill_block(wp.tid(), low, high, spans, points, cells, kept, corners)
    copy_gradients(count, kept, gradient, given)
    for j in range(count):
        a, b, c = corner_in(corners, j, 0), corner_in(corners, j, 1), corner_in(corners, j, 2)
        n = wp.cross(b - a, c - a)
        rise, runs = wp.length(n), corner_dots(a, b, c)
        scale = wp.where(is_flat_triangle(a, b, c), ZERO, HALF * reciprocal(rise))
        sides, half_normal = wp.matrix_from_rows(c - b, a - c, b - a), n * scale
        on_normal, turning, on_angles, on_areas = wp.vec3d(), wp.vec3d(), wp.vec3d(), wp.vec3d()
        for i in range(3):
            up = vector_in(given, 7 * i + 3, j) * HALF
            on_normal += up * angle(rise, runs[i], IS_SINGLE)
            turning += wp.cross(sides[i], vector_in(given, 7 * i, j))
            on_angles[i] = wp.dot(up, n)
            on_areas[i] = given[7 * i + 6, j]
        on_normal += (turning - half_normal * (TWO * TWO * wp.dot(half_normal, turning))) * scale
        found = at_corners(
            a,
            b,
            c,
            from_angles(runs, rise, on_angles) + from_corner_areas(runs, rise, on_areas),
            on_normal,
        )
        for i in range(3):
            pulls = vector_in(given, 7 * ((i + 1) % 3), j) - vector_in(given, 7 * ((i + 2) % 3), j)
            put_vector(parts, 3 * i, j, found[i] + wp.cross(pulls, half_normal))
    add_block(count, low, high, kept, parts, sums)


@kernel
def mean_curvatures(start: int, sums: PointSums, out: Reals) -> None:
    i = start + wp.tid()
    found = sums[i]
    pull = wp.vec3d(found[0], found[1], found[2])
    up = wp.vec3d(found[3], found[4], found[5])
    out[i] = real(HALF * wp.dot(pull, up) * unit_scale(up, found[6]) * reciprocal(found[6]))


@kernel
def mean_curvatures_adjoint(start: int, sums: PointSums, gradient: Reals, out: Doubles2) -> None:
    i = start + wp.tid()
    found = sums[i]
    pull, up = wp.vec3d(found[0], found[1], found[2]), wp.vec3d(found[3], found[4], found[5])
    scale, per_area = unit_scale(up, found[6]), reciprocal(found[6])
    normal, share = up * scale, HALF * wp.float64(gradient[i]) * per_area
    along = wp.dot(pull, normal)
    for axis in range(3):
        out[i, axis] = normal[axis] * share
        out[i, 3 + axis] = (pull[axis] - normal[axis] * along) * scale * share
    out[i, 6] = -along * share * per_area


@kernel
def angle_sums(
    low: int, high: int, spans: Spans, points: Vectors, cells: Longs2, sums: Doubles2
) -> None:
    """Vertices that coincide share π. A triangle that repeats a vertex has no angles."""
    kept = scratch(wp.empty(BLOCK, dtype=wp.vec3i))
    corners = scratch(wp.empty((9, BLOCK), dtype=real))
    parts = scratch(wp.empty((3, BLOCK), dtype=wp.float64))
    count = fill_block(wp.tid(), low, high, spans, points, cells, kept, corners)
    for j in range(count):
        a, b, c = corner_in(corners, j, 0), corner_in(corners, j, 1), corner_in(corners, j, 2)
        n = wp.cross(b - a, c - a)
        rise, runs = wp.length(n), corner_dots(a, b, c)
        ids = kept[j]
        is_collapsed = ids[0] == ids[1] or ids[1] == ids[2] or ids[2] == ids[0]
        shared = wp.where(a == b and b == c, PI / wp.float64(3.0), HALF * PI)
        for i in range(3):
            is_stuck = rise == ZERO and runs[i] == ZERO
            opening = wp.where(is_stuck, shared, angle(rise, runs[i], False))
            parts[i, j] = wp.where(is_collapsed, ZERO, opening)
    add_block(count, low, high, kept, parts, sums)


@kernel
def angle_sums_adjoint(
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
        found = from_angles(runs, rise, vector_in(given, 0, j))
        put_matrix(parts, 0, j, at_corners(a, b, c, found, wp.vec3d()))
    add_block(count, low, high, kept, parts, sums)
