"""Triangles and tetrahedra in 3D. Arithmetic is float64 for either dtype, so slivers keep their
area and no scale overflows."""

from typing import Any

import warp as wp

from meshdp.kernels._contiguous import get, put
from meshdp.kernels._dialect import (
    Doubles,
    DoubleVectors,
    Longs2,
    Singles,
    array,
    kernel,
    precision,
)

real, vec3 = precision(__name__)
Reals: Any = array(real)
Vectors: Any = array(vec3)
ZERO, ONE, HALF = (wp.constant(wp.float64(x)) for x in (0, 1, 0.5))


# Points, cells and sums must be contiguous. Skipping Warp's strides halves these kernels' time.
@wp.func_native("return (int)a.data[row * a.shape.dims[1] + column];")
def vertex(a: Longs2, row: int, column: int) -> int: ...  # type: ignore[empty-body]


@wp.func_native("return wp::vec_t<3, wp::float64>(a.data[i]);")
def point(a: Vectors, i: int) -> wp.vec3d: ...


@wp.func_native("wp::atomic_add(a.data + i, value);")
def add_at(a: DoubleVectors, i: int, value: wp.vec3d) -> None: ...


@wp.func
def triangle(cells: Longs2, cell: int) -> wp.vec3i:
    return wp.vec3i(vertex(cells, cell, 0), vertex(cells, cell, 1), vertex(cells, cell, 2))


@wp.func
def misses(ids: wp.vec3i, low: int, high: int) -> bool:
    return wp.max(ids) < low or wp.min(ids) >= high


@wp.func
def corner(points: Vectors, cells: Longs2, cell: int, i: int) -> wp.vec3d:
    return point(points, vertex(cells, cell, i))


@wp.func
def is_within(row: int, low: int, high: int) -> bool:
    return wp.uint32(row - low) < wp.uint32(high - low)


@wp.func
def touches(cells: Longs2, cell: int, n: int, low: int, high: int) -> bool:
    """Whether a triangle, or for n = 4 a tetrahedron, may have a vertex in the range."""
    last = vertex(cells, cell, n - 1)
    return is_within(last, low, high) or not misses(triangle(cells, cell), low, high)


@wp.func
def add_vector(sums: DoubleVectors, row: wp.int64, low: int, high: int, value: wp.vec3d) -> None:
    if is_within(int(row), low, high):
        add_at(sums, int(row), value)


@wp.func
def add_scalar(sums: Doubles, row: wp.int64, low: int, high: int, value: wp.float64) -> None:
    if is_within(int(row), low, high):
        wp.atomic_add(sums, wp.uint32(row), value)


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


@kernel
def triangle_cotangents(start: int, points: Vectors, cells: Longs2, out: Vectors) -> None:
    cell = start + wp.tid()
    ids = triangle(cells, cell)
    a = point(points, ids[0])
    b = point(points, ids[1])
    c = point(points, ids[2])
    scale = reciprocal(wp.length(wp.cross(b - a, c - a)))
    put(out, cell, vec3(corner_dots(a, b, c) * scale))


@kernel
def single_arccot(start: int, values: Singles) -> None:
    """In place, to float32 accuracy, in a form that compiles to SIMD."""
    c = get(values, start + wp.tid())
    size = wp.abs(c)
    t = wp.min(size, 1.0) / wp.max(size, 1.0)
    s = t * t
    p = ((0.00276628348 * s - 0.015731249) * s + 0.0421376235) * s - 0.0745685481
    p = (((p * s + 0.106183706) * s - 0.141977978) * s + 0.19991872) * s - 0.333330367
    p = (p * s + 0.999999982) * t
    acute = wp.where(size < 1.0, wp.half_pi - p, p)
    put(values, start + wp.tid(), wp.where(c < 0.0, wp.pi - acute, acute))


@kernel
def triangle_areas(start: int, points: Vectors, cells: Longs2, areas: Reals) -> None:
    cell = start + wp.tid()
    areas[wp.uint32(cell)] = real(HALF * wp.length(twice_area_vector(points, cells, cell)))


@kernel
def triangle_normals(start: int, points: Vectors, cells: Longs2, normals: Vectors) -> None:
    cell = start + wp.tid()
    n = twice_area_vector(points, cells, cell)
    put(normals, cell, vec3(n * reciprocal(wp.length(n))))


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


@wp.func
def corner_weights(angles: Vectors, cell: int) -> wp.vec3d:
    """No angles mean equal weights."""
    if angles.shape[0] == 0:
        return wp.vec3d(ONE)
    return point(angles, cell)


@kernel
def triangle_normal_sums(
    low: int,
    high: int,
    points: Vectors,
    cells: Longs2,
    angles: Vectors,
    by_area: bool,
    sums: DoubleVectors,
) -> None:
    ids = triangle(cells, wp.tid())
    if misses(ids, low, high):
        return
    a = point(points, ids[0])
    n = wp.cross(point(points, ids[1]) - a, point(points, ids[2]) - a) * HALF
    if not by_area:
        n *= reciprocal(wp.length(n))
    weights = corner_weights(angles, wp.tid())
    for i in range(3):
        add_vector(sums, wp.int64(ids[i]), low, high, n * weights[i])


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
    angles: Vectors,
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
    weights = corner_weights(angles, cell)
    g = wp.vec3d()
    along = wp.vec3d()  # the gradient with respect to each weight
    for i in range(3):
        at_corner = gradient[int(cells[cell, i])]
        g += at_corner * weights[i]
        along[i] = wp.dot(at_corner, n) * wp.where(by_area, HALF * rise, ONE)
    g = wp.where(by_area, g * HALF, (g - n * wp.dot(n, g)) / rise)
    pull_back(low, high, points, cells, cell, g, out)
    if (
        angles.shape[0] > 0
    ):  # turning an edge widens the angle at one of its ends, and narrows the other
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
    vector = vectors[wp.uint32(i)]
    out[wp.uint32(i)] = vec3(vector * reciprocal(wp.length(vector)))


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
