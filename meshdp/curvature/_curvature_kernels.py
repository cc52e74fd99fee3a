"""Curvature on triangles in 3D, in float64 arithmetic."""

import warp as wp

from meshdp.kernels._dialect import Doubles, DoubleVectors, Longs2, array, kernel, precision
from meshdp.kernels._launch import load

real, vec3 = precision(__name__)
Reals, Vectors = array(real), array(vec3)
_simplex = load("meshdp.geometry._simplex_kernels", wp.dtype_to_torch(real))
_elements = load("meshdp.calculus._element_kernels", wp.dtype_to_torch(real))
add_vector, corner, touches = _simplex.add_vector, _simplex.corner, _simplex.touches
reciprocal, is_flat = _simplex.reciprocal, _elements.is_flat
HALF, PI = _simplex.HALF, _simplex.PI


@kernel
def area_gradients(
    low: int, high: int, points: Vectors, cells: Longs2, sums: DoubleVectors
) -> None:
    cell = wp.tid()
    if not touches(cells, cell, 3, low, high):
        return
    a = corner(points, cells, cell, 0)
    u = corner(points, cells, cell, 1) - a
    v = corner(points, cells, cell, 2) - a
    n = wp.cross(u, v)
    if is_flat(u, v, n):
        return
    n *= HALF / wp.length(n)
    add_vector(sums, cells[cell, 0], low, high, wp.cross(u - v, n))
    add_vector(sums, cells[cell, 1], low, high, wp.cross(v, n))
    add_vector(sums, cells[cell, 2], low, high, wp.cross(n, u))


@kernel
def mean_curvatures(
    start: int, pulls: DoubleVectors, areas: Reals, normals: Vectors, out: Reals
) -> None:
    i = start + wp.tid()
    out[i] = real(HALF * wp.dot(pulls[i], wp.vec3d(normals[i])) * reciprocal(wp.float64(areas[i])))


@kernel
def angle_sums(
    low: int, high: int, first: int, points: Vectors, cells: Longs2, sums: Doubles
) -> None:
    cell = wp.tid()
    if not touches(cells, cell, 3, first + low, first + high):
        return
    for i in range(3):
        if cells[cell, i] == cells[cell, (i + 1) % 3]:
            return
    a = corner(points, cells, cell, 0)
    b = corner(points, cells, cell, 1)
    c = corner(points, cells, cell, 2)
    rise = wp.length(wp.cross(b - a, c - a))
    runs = wp.vec3d(wp.dot(b - a, c - a), wp.dot(a - b, c - b), wp.dot(a - c, b - c))
    for i in range(3):
        row = int(cells[cell, i]) - first
        if row >= low and row < high:
            angle = wp.atan2(rise, runs[i])
            if rise == wp.float64(0.0) and runs[i] == wp.float64(0.0):
                angle = PI / wp.where(a == b and b == c, wp.float64(3.0), wp.float64(2.0))
            wp.atomic_add(sums, row, angle)
