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
PI = wp.constant(wp.float64(3.141592653589793))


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
def reciprocal(x: wp.float64) -> wp.float64:
    return wp.where(x == ZERO, ZERO, ONE / x)


@wp.func
def angle(rise: wp.float64, run: wp.float64) -> wp.float64:
    """atan2 for rise > 0. In single precision a polynomial, with a relative error of 2e-8."""
    if wp.static(not IS_SINGLE):
        return wp.atan2(rise, run)
    else:
        t = wp.min(rise, wp.abs(run)) / wp.max(rise, wp.abs(run))
        s = t * t
        p = wp.float64(0.0027662834804)
        p = p * s + wp.float64(-0.0157312490368)
        p = p * s + wp.float64(0.0421376234502)
        p = p * s + wp.float64(-0.0745685481416)
        p = p * s + wp.float64(0.106183706313)
        p = p * s + wp.float64(-0.141977977926)
        p = p * s + wp.float64(0.199918720289)
        p = p * s + wp.float64(-0.333330367093)
        p = p * s + wp.float64(0.999999981789)
        a = wp.where(rise > wp.abs(run), HALF * PI - t * p, t * p)
        return wp.where(run < ZERO, PI - a, a)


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
        weights = wp.vec3d(
            angle(rise, wp.dot(b - a, c - a)),
            angle(rise, wp.dot(a - b, c - b)),
            angle(rise, wp.dot(a - c, b - c)),
        )
    for i in range(3):
        add_vector(sums, cells[cell, i], low, high, n * weights[i])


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
    dots = wp.vec3d(wp.dot(b - a, c - a), wp.dot(a - b, c - b), wp.dot(a - c, b - c))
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
