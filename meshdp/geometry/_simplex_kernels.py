"""Triangles and tetrahedra in 3D. Arithmetic is float64 for either dtype, so slivers keep their
area and no scale overflows."""

from typing import Any

import warp as wp

from meshdp.kernels._dialect import Doubles, DoubleVectors, Longs2, array, kernel, precision

real, vec3 = precision(__name__)
Reals: Any = array(real)
Vectors: Any = array(vec3)
IS_SINGLE = wp.constant(real == wp.float32)
ZERO, ONE, HALF = (wp.constant(wp.float64(x)) for x in (0, 1, 0.5))


@wp.func
def corner(points: Vectors, cells: Longs2, cell: int, i: int) -> wp.vec3d:
    return wp.vec3d(points[int(cells[cell, i])])


@wp.func
def touches(cells: Longs2, cell: int, n: int, low: int, high: int) -> bool:
    found = bool(False)
    for i in range(n):
        point = int(cells[cell, i])
        found = found or (point >= low and point < high)
    return found


@wp.func
def add_vector(sums: DoubleVectors, point: wp.int64, low: int, high: int, value: wp.vec3d) -> None:
    if int(point) >= low and int(point) < high:
        wp.atomic_add(sums, int(point), value)


@wp.func
def add_scalar(sums: Doubles, point: wp.int64, low: int, high: int, value: wp.float64) -> None:
    if int(point) >= low and int(point) < high:
        wp.atomic_add(sums, int(point), value)


@wp.func
def twice_area_vector(points: Vectors, cells: Longs2, cell: int) -> wp.vec3d:
    a = corner(points, cells, cell, 0)
    return wp.cross(corner(points, cells, cell, 1) - a, corner(points, cells, cell, 2) - a)


@wp.func
def corner_dots(a: wp.vec3d, b: wp.vec3d, c: wp.vec3d) -> wp.vec3d:
    return wp.vec3d(wp.dot(b - a, c - a), -wp.dot(b - a, c - b), wp.dot(c - a, c - b))


@wp.func
def reciprocal(x: wp.float64) -> wp.float64:
    return wp.where(x == ZERO, ZERO, ONE / x)


@wp.func
def single_arccot(c: wp.vec4f) -> wp.vec4f:
    """In (0, pi), to float32 accuracy. A polynomial on four lanes is far cheaper than atan2."""
    size = wp.abs(c)
    t = wp.cw_div(wp.min(size, wp.vec4f(1.0)), wp.max(size, wp.vec4f(1.0)))
    s = wp.cw_mul(t, t)
    p = wp.vec4f(0.00276628348)
    p = wp.cw_mul(p, s) + wp.vec4f(-0.015731249)
    p = wp.cw_mul(p, s) + wp.vec4f(0.0421376235)
    p = wp.cw_mul(p, s) + wp.vec4f(-0.0745685481)
    p = wp.cw_mul(p, s) + wp.vec4f(0.106183706)
    p = wp.cw_mul(p, s) + wp.vec4f(-0.141977978)
    p = wp.cw_mul(p, s) + wp.vec4f(0.19991872)
    p = wp.cw_mul(p, s) + wp.vec4f(-0.333330367)
    p = wp.cw_mul(p, s) + wp.vec4f(0.999999982)
    p = wp.cw_mul(p, t)
    for i in range(3):
        acute = wp.where(size[i] < 1.0, wp.half_pi - p[i], p[i])
        p[i] = wp.where(c[i] < 0.0, wp.pi - acute, acute)
    return p


@wp.func
def angles(rise: wp.float64, runs: wp.vec3d) -> wp.vec3d:
    """atan2(rise, run) for each run, where rise > 0."""
    if wp.static(IS_SINGLE):
        c = runs * (ONE / rise)
        a = single_arccot(wp.vec4f(wp.float32(c[0]), wp.float32(c[1]), wp.float32(c[2]), 1.0))
        return wp.vec3d(wp.float64(a[0]), wp.float64(a[1]), wp.float64(a[2]))
    else:
        return wp.vec3d(wp.atan2(rise, runs[0]), wp.atan2(rise, runs[1]), wp.atan2(rise, runs[2]))


@kernel
def triangle_areas(start: int, points: Vectors, cells: Longs2, areas: Reals) -> None:
    cell = start + wp.tid()
    areas[cell] = real(HALF * wp.length(twice_area_vector(points, cells, cell)))


@kernel
def triangle_normals(start: int, points: Vectors, cells: Longs2, normals: Vectors) -> None:
    cell = start + wp.tid()
    n = twice_area_vector(points, cells, cell)
    normals[cell] = vec3(n * reciprocal(wp.length(n)))


@kernel
def centroids(start: int, points: Vectors, cells: Longs2, out: Vectors) -> None:
    cell = start + wp.tid()
    total = wp.vec3d()
    for i in range(cells.shape[1]):
        total += corner(points, cells, cell, i)
    out[cell] = vec3(total / wp.float64(cells.shape[1]))


@wp.func
def pull_back(
    low: int, high: int, points: Vectors, cells: Longs2, cell: int, g: wp.vec3d, out: DoubleVectors
) -> None:
    """Add to the vertices the gradient that is `g` with respect to twice the area vector."""
    a = corner(points, cells, cell, 0)
    at_b = wp.cross(corner(points, cells, cell, 2) - a, g)
    at_c = wp.cross(g, corner(points, cells, cell, 1) - a)
    add_vector(out, cells[cell, 0], low, high, -(at_b + at_c))
    add_vector(out, cells[cell, 1], low, high, at_b)
    add_vector(out, cells[cell, 2], low, high, at_c)


@kernel
def triangle_areas_adjoint(
    low: int, high: int, points: Vectors, cells: Longs2, gradient: Reals, out: DoubleVectors
) -> None:
    cell = wp.tid()
    if touches(cells, cell, 3, low, high):
        n = twice_area_vector(points, cells, cell)
        g = n * (HALF * wp.float64(gradient[cell]) * reciprocal(wp.length(n)))
        pull_back(low, high, points, cells, cell, g, out)


@kernel
def triangle_normals_adjoint(
    low: int, high: int, points: Vectors, cells: Longs2, gradient: Vectors, out: DoubleVectors
) -> None:
    cell = wp.tid()
    if touches(cells, cell, 3, low, high):
        n = twice_area_vector(points, cells, cell)
        scale = reciprocal(wp.length(n))
        g = wp.vec3d(gradient[cell])
        n *= scale
        pull_back(low, high, points, cells, cell, (g - n * wp.dot(n, g)) * scale, out)


@kernel
def triangle_normal_sums(
    low: int,
    high: int,
    points: Vectors,
    cells: Longs2,
    by_angle: bool,
    by_area: bool,
    sums: DoubleVectors,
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
    n *= wp.where(by_area, HALF, ONE / rise)
    weights = wp.vec3d(ONE)
    if by_angle:
        weights = angles(rise, corner_dots(a, b, c))
    for i in range(3):
        add_vector(sums, cells[cell, i], low, high, n * weights[i])


@wp.func
def angle_slope(edge: wp.vec3d, unit_normal: wp.vec3d) -> wp.vec3d:
    """How an edge's direction in the triangle's plane changes with its tip."""
    return wp.cross(unit_normal, edge) / wp.length_sq(edge)


@kernel
def triangle_normal_sums_adjoint(
    low: int,
    high: int,
    points: Vectors,
    cells: Longs2,
    by_angle: bool,
    by_area: bool,
    gradient: DoubleVectors,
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
        weights = angles(rise, corner_dots(a, b, c))
    g = wp.vec3d()
    along = wp.vec3d()  # the gradient with respect to each weight
    for i in range(3):
        at_corner = gradient[int(cells[cell, i])]
        g += at_corner * weights[i]
        along[i] = wp.dot(at_corner, n) * wp.where(by_area, HALF * rise, ONE)
    g = wp.where(by_area, g * HALF, (g - n * wp.dot(n, g)) / rise)
    pull_back(low, high, points, cells, cell, g, out)
    if by_angle:  # turning an edge widens the angle at one of its ends, and narrows the other
        ab = angle_slope(b - a, n) * (along[1] - along[0])
        bc = angle_slope(c - b, n) * (along[2] - along[1])
        ca = angle_slope(a - c, n) * (along[0] - along[2])
        add_vector(out, cells[cell, 0], low, high, ca - ab)
        add_vector(out, cells[cell, 1], low, high, ab - bc)
        add_vector(out, cells[cell, 2], low, high, bc - ca)


@kernel
def unit_vectors_adjoint(
    start: int, vectors: DoubleVectors, gradient: Vectors, out: DoubleVectors
) -> None:
    i = start + wp.tid()
    scale = reciprocal(wp.length(vectors[i]))
    n = vectors[i] * scale
    g = wp.vec3d(gradient[i])
    out[i] = (g - n * wp.dot(n, g)) * scale


@kernel
def unit_vectors(start: int, vectors: DoubleVectors, out: Vectors) -> None:
    i = start + wp.tid()
    out[i] = vec3(vectors[i] * reciprocal(wp.length(vectors[i])))


@kernel
def triangle_point_areas(
    low: int, high: int, points: Vectors, cells: Longs2, sums: Doubles
) -> None:
    cell = wp.tid()
    if not touches(cells, cell, 3, low, high):
        return
    a = corner(points, cells, cell, 0)
    b = corner(points, cells, cell, 1)
    c = corner(points, cells, cell, 2)
    area = HALF * wp.length(wp.cross(b - a, c - a))
    dots = corner_dots(a, b, c)
    facing = wp.cw_mul(
        dots, wp.vec3d(wp.length_sq(c - b), wp.length_sq(c - a), wp.length_sq(b - a))
    )
    scale = reciprocal(wp.float64(16.0) * area)
    for i in range(3):
        share = (facing[(i + 1) % 3] + facing[(i + 2) % 3]) * scale
        if wp.min(dots) < ZERO:
            share = area * wp.where(dots[i] < ZERO, HALF, HALF * HALF)
        add_scalar(sums, cells[cell, i], low, high, share)


@wp.func
def signed_volume(points: Vectors, cells: Longs2, cell: int) -> wp.float64:
    top = corner(points, cells, cell, 3) - corner(points, cells, cell, 0)
    return wp.dot(twice_area_vector(points, cells, cell), top) / wp.float64(6.0)


@kernel
def tetrahedron_volumes(start: int, points: Vectors, cells: Longs2, volumes: Reals) -> None:
    cell = start + wp.tid()
    volumes[cell] = real(wp.abs(signed_volume(points, cells, cell)))


@kernel
def tetrahedron_volumes_adjoint(
    low: int, high: int, points: Vectors, cells: Longs2, gradient: Reals, out: DoubleVectors
) -> None:
    cell = wp.tid()
    if not touches(cells, cell, 4, low, high):
        return
    volume = signed_volume(points, cells, cell)
    if volume == ZERO:
        return
    scale = wp.sign(volume) * wp.float64(gradient[cell]) / wp.float64(6.0)
    top = corner(points, cells, cell, 3) - corner(points, cells, cell, 0)
    at_top = twice_area_vector(points, cells, cell) * scale
    pull_back(low, high, points, cells, cell, top * scale, out)
    add_vector(out, cells[cell, 0], low, high, -at_top)
    add_vector(out, cells[cell, 3], low, high, at_top)


@kernel
def tetrahedron_point_volumes(
    low: int, high: int, points: Vectors, cells: Longs2, sums: Doubles
) -> None:
    cell = wp.tid()
    if touches(cells, cell, 4, low, high):
        share = HALF * HALF * wp.abs(signed_volume(points, cells, cell))
        for i in range(4):
            add_scalar(sums, cells[cell, i], low, high, share)
