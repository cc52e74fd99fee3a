"""Curvature on triangles in 3D, in float64 arithmetic."""

import math
from typing import Any

import warp as wp

from meshdp.kernels._dialect import Doubles, Longs2, array, kernel, precision
from meshdp.kernels._launch import load

real, vec3 = precision(__name__)
Reals: Any = array(real)
Vectors: Any = array(vec3)
Sums: Any = wp.types.vector(7, wp.float64)  # the area's gradient, the weighted normal, the area
PointSums: Any = array(Sums)
_simplex = load("meshdp.geometry._simplex_kernels", wp.dtype_to_torch(real))
_elements = load("meshdp.calculus._element_kernels", wp.dtype_to_torch(real))
corner_dots, reciprocal = _simplex.corner_dots, _simplex.reciprocal
triangle, misses, point = _simplex.triangle, _simplex.misses, _simplex.point
is_flat = _elements.is_flat
ZERO, HALF, PI = (wp.constant(wp.float64(x)) for x in (0, 0.5, math.pi))


@kernel
def surface_sums(
    low: int, high: int, points: Vectors, cells: Longs2, angles: Vectors, sums: PointSums
) -> None:
    ids = triangle(cells, wp.tid())
    if misses(ids, low, high):
        return
    a = point(points, ids[0])
    b = point(points, ids[1])
    c = point(points, ids[2])
    n = wp.cross(b - a, c - a)
    rise = wp.length(n)
    if rise == ZERO:
        return
    scale = HALF / rise
    half_normal = n * wp.where(is_flat(b - a, c - a, n), ZERO, scale)
    sides = wp.matrix_from_rows(c - b, a - c, b - a)
    runs = corner_dots(a, b, c)
    weights = HALF * point(angles, wp.tid())
    for i in range(3):
        if ids[i] >= low and ids[i] < high:
            voronoi = wp.length_sq(sides[(i + 1) % 3]) * runs[(i + 1) % 3]
            voronoi += wp.length_sq(sides[(i + 2) % 3]) * runs[(i + 2) % 3]
            obtuse = wp.where(runs[i] < ZERO, rise, HALF * rise)
            area = HALF * HALF * wp.where(wp.min(runs) < ZERO, obtuse, voronoi * scale)
            pull = wp.cross(half_normal, sides[i])
            up = n * weights[i]
            parts = Sums(pull[0], pull[1], pull[2], up[0], up[1], up[2], area)
            wp.atomic_add(sums, wp.uint32(ids[i]), parts)


@kernel
def mean_curvatures(start: int, sums: PointSums, out: Reals) -> None:
    i = start + wp.tid()
    found = sums[i]
    pull = wp.vec3d(found[0], found[1], found[2])
    up = wp.vec3d(found[3], found[4], found[5])
    out[i] = real(HALF * wp.dot(pull, up) * reciprocal(wp.length(up) * found[6]))


@kernel
def angle_sums(
    low: int, high: int, first: int, points: Vectors, cells: Longs2, sums: Doubles
) -> None:
    ids = triangle(cells, wp.tid())
    if misses(ids, first + low, first + high):
        return
    a = point(points, ids[0])
    b = point(points, ids[1])
    c = point(points, ids[2])
    if ids[0] == ids[1] or ids[1] == ids[2] or ids[2] == ids[0]:
        return
    rise = wp.length(wp.cross(b - a, c - a))
    runs = corner_dots(a, b, c)
    for i in range(3):
        row = ids[i] - first
        if row >= low and row < high:
            opening = wp.atan2(rise, runs[i])
            if rise == ZERO and runs[i] == ZERO:
                opening = PI / wp.where(a == b and b == c, wp.float64(3.0), wp.float64(2.0))
            wp.atomic_add(sums, row, opening)
