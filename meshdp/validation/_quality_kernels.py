"""The columns of `_quality.py`, for triangles and tetrahedra in 3D."""

import math
from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import (
    FLOATS,
    HALF,
    INF,
    ONE,
    TWO,
    ZERO,
    Longs2,
    Variants,
    array,
    block_size,
    double,
    kernel,
    larger,
    precision,
    scratch,
    smaller,
)
from meshdp.core.simplices import ROUNDING
from meshdp.core.simplices.dialect import (
    angle,
    copy_block,
    corner,
    corner_dots,
    corner_in,
    reciprocal,
)

VARIANTS = Variants(FLOATS, cpu_block=64)
real, vec3 = precision(__name__)
BLOCK = block_size(__name__)
Reals2: Any = array(real, 2)
Vectors: Any = array(vec3)
ROOT_3, ROOT_24, SIXTH = double(math.sqrt(3)), double(math.sqrt(24)), double(1 / 6)
REGULAR_TETRAHEDRON = double(math.sqrt(2) / 12)  # the volume for edges of length 1
LOST = double((4 * ROUNDING) ** 2)


@wp.func
def capped(a: wp.float64, b: wp.float64, cap: wp.float64) -> wp.float64:
    return wp.where(a >= b * cap, cap, a / b)


@wp.func
def hinge(rise: wp.float64, run: wp.float64, is_defined: bool) -> wp.float64:
    return wp.where(is_defined, angle(rise, run, False), ZERO)


@kernel
def triangles(start: int, points: Vectors, cells: Longs2, cap: wp.float64, out: Reals2) -> None:
    """`out` has a row for each metric."""
    first, corners = (start + wp.tid()) * BLOCK, scratch(wp.empty((9, BLOCK), dtype=real))
    found = scratch(wp.empty((7, BLOCK), dtype=wp.float64))
    count = copy_block(first, points, cells, corners)
    for j in range(count):
        a, b, c = corner_in(corners, j, 0), corner_in(corners, j, 1), corner_in(corners, j, 2)
        sides, runs = (
            wp.vec3d(wp.length(c - b), wp.length(a - c), wp.length(b - a)),
            corner_dots(a, b, c),
        )
        rise = wp.length(wp.cross(b - a, c - a))
        shortest, longest = (
            smaller(smaller(sides[0], sides[1]), sides[2]),
            larger(larger(sides[0], sides[1]), sides[2]),
        )
        found[0, j] = shortest
        found[1, j] = longest
        found[2, j] = capped(longest, shortest, cap)
        found[3, j] = capped((sides[0] + sides[1] + sides[2]) * longest, TWO * ROOT_3 * rise, cap)
        found[4, j] = smaller(TWO * ROOT_3 * rise * reciprocal(wp.length_sq(sides)), ONE)
        found[5, j] = hinge(rise, larger(larger(runs[0], runs[1]), runs[2]), shortest > ZERO)
        found[6, j] = hinge(rise, smaller(smaller(runs[0], runs[1]), runs[2]), shortest > ZERO)
    for k in range(7):
        for j in range(count):
            out[k, first + j] = real(found[k, j])


@kernel
def tetrahedra(start: int, points: Vectors, cells: Longs2, cap: wp.float64, out: Reals2) -> None:
    cell = start + wp.tid()
    shortest, longest, squares, surface = (
        wp.float64(INF),
        wp.float64(0),
        wp.float64(0),
        wp.float64(0),
    )
    least, most, a = wp.float64(INF), wp.float64(0), corner(points, cells, cell, 0)
    normal = wp.cross(corner(points, cells, cell, 1) - a, corner(points, cells, cell, 2) - a)
    spanned = wp.abs(wp.dot(normal, corner(points, cells, cell, 3) - a))
    for i in range(6):  # edges 01, 12, 23, 30, 02 and 13, with the two points off each
        base = corner(points, cells, cell, i % 4)
        edge = corner(points, cells, cell, (i + 1 + i // 4) % 4) - base
        p, q = (
            corner(points, cells, cell, (i + 2 - i // 4) % 4) - base,
            corner(points, cells, cell, (i + 3) % 4) - base,
        )
        u, v, size = wp.cross(edge, p), wp.cross(edge, q), wp.length(edge)
        shortest, longest = smaller(size, shortest), larger(size, longest)
        squares += size * size
        surface += (wp.length(u) + wp.length(v)) * SIXTH
        limit = LOST * size * size
        opening = hinge(
            spanned * size,
            wp.dot(u, v),
            wp.length_sq(u) > limit * wp.length_sq(p) and wp.length_sq(v) > limit * wp.length_sq(q),
        )
        least, most = smaller(opening, least), larger(opening, most)
    root = wp.cbrt(spanned * SIXTH / REGULAR_TETRAHEDRON)
    out[0, cell] = real(shortest)
    out[1, cell] = real(longest)
    out[2, cell] = real(capped(longest, shortest, cap))
    out[3, cell] = real(capped(surface * longest, spanned * HALF * ROOT_24, cap))
    out[4, cell] = real(smaller(root * root * reciprocal(squares * SIXTH), ONE))
    out[5, cell] = real(least)
    out[6, cell] = real(most)
