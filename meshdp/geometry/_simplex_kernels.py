"""Triangles and tetrahedra in 3D. Arithmetic is float64 for either dtype, so slivers keep their
area and no scale overflows."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import (
    FLOATS,
    HALF,
    ZERO,
    Doubles,
    DoubleVectors,
    Longs2,
    Variants,
    array,
    kernel,
    precision,
)
from meshdp.core.simplices.dialect import (
    add_at,
    corner,
    corner_dots,
    pull_back,
    reciprocal,
    touches,
)

VARIANTS = Variants(FLOATS)
real, vec3 = precision(__name__)
Reals: Any = array(real)
Vectors: Any = array(vec3)


@wp.func
def twice_area_vector(points: Vectors, cells: Longs2, cell: int) -> wp.vec3d:
    a = corner(points, cells, cell, 0)
    return wp.cross(corner(points, cells, cell, 1) - a, corner(points, cells, cell, 2) - a)


@kernel
def centroids(start: int, points: Vectors, cells: Longs2, out: Vectors) -> None:
    cell = start + wp.tid()
    total = wp.vec3d()
    for i in range(cells.shape[1]):
        total += corner(points, cells, cell, i)
    out[cell] = vec3(total / wp.float64(cells.shape[1]))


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
def triangle_point_areas(low: int, high: int, points: Vectors, cells: Longs2, out: Doubles) -> None:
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
        add_at(out, cells[cell, i], low, high, share)


@wp.func
def signed_volume(points: Vectors, cells: Longs2, cell: int) -> wp.float64:
    top = corner(points, cells, cell, 3) - corner(points, cells, cell, 0)
    return wp.dot(twice_area_vector(points, cells, cell), top) / wp.float64(6.0)


@kernel
def tetrahedron_volumes(start: int, points: Vectors, cells: Longs2, out: Reals) -> None:
    cell = start + wp.tid()
    out[cell] = real(wp.abs(signed_volume(points, cells, cell)))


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
    add_at(out, cells[cell, 0], low, high, -at_top)
    add_at(out, cells[cell, 3], low, high, at_top)


@kernel
def tetrahedron_point_volumes(
    low: int, high: int, points: Vectors, cells: Longs2, out: Doubles
) -> None:
    cell = wp.tid()
    if touches(cells, cell, 4, low, high):
        share = HALF * HALF * wp.abs(signed_volume(points, cells, cell))
        for i in range(4):
            add_at(out, cells[cell, i], low, high, share)
