"""Reading a cell's corners, in float64 for points of either dtype."""

import math
from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import HALF, ONE, PI, ZERO, DoubleVectors, Longs2, double, larger
from meshdp.core.simplices.formulas import CANCELLED, ROUNDING

ROUNDING_SQUARED, CANCELLED_SHARE = double(ROUNDING**2), double(CANCELLED)


@wp.func
def triangle(cells: Longs2, cell: int) -> wp.vec3i:
    return wp.vec3i(int(cells[cell, 0]), int(cells[cell, 1]), int(cells[cell, 2]))


@wp.func
def point(points: Any, i: int) -> wp.vec3d:
    return wp.vec3d(points[i])


@wp.func
def corner(points: Any, cells: Longs2, cell: int, i: int) -> wp.vec3d:
    return point(points, int(cells[cell, i]))


@wp.func
def is_within(row: int, low: int, high: int) -> bool:
    return wp.uint32(row - low) < wp.uint32(high - low)


@wp.func
def misses(ids: wp.vec3i, low: int, high: int) -> bool:
    """Whether no vertex of a triangle is in the range."""
    nearest = wp.min(wp.uint32(ids[0] - low), wp.uint32(ids[1] - low))
    return wp.min(nearest, wp.uint32(ids[2] - low)) >= wp.uint32(high - low)


@wp.func
def touches(cells: Longs2, cell: int, n: int, low: int, high: int) -> bool:
    """Whether a triangle, or for n = 4 a tetrahedron, has a vertex in the range."""
    last = int(cells[cell, n - 1])
    return is_within(last, low, high) or not misses(triangle(cells, cell), low, high)


@wp.func
def reciprocal(x: wp.float64) -> wp.float64:
    return wp.where(x == ZERO, ZERO, ONE / x)


@wp.func
def unit_scale(total: wp.vec3d, size: wp.float64) -> wp.float64:
    """The factor of `unit_unless_cancelled`."""
    left = wp.length(total)
    return wp.where(left <= CANCELLED_SHARE * size, ZERO, ONE / left)


@wp.func
def largest_square(p: wp.vec3d) -> wp.float64:
    return larger(larger(p[0] * p[0], p[1] * p[1]), p[2] * p[2])


@wp.func
def is_flat_within(a: wp.vec3d, b: wp.vec3d, c: wp.vec3d, size: wp.float64) -> bool:
    """`size` is the square of the cell's largest coordinate."""
    longest = larger(larger(wp.length_sq(b - a), wp.length_sq(c - a)), wp.length_sq(c - b))
    return wp.length_sq(wp.cross(b - a, c - a)) <= ROUNDING_SQUARED * size * longest


@wp.func
def is_flat_triangle(a: wp.vec3d, b: wp.vec3d, c: wp.vec3d) -> bool:
    """`formulas.is_flat`, as is the next function."""
    return is_flat_within(
        a, b, c, larger(larger(largest_square(a), largest_square(b)), largest_square(c))
    )


@wp.func
def is_flat_tetrahedron(a: wp.vec3d, b: wp.vec3d, c: wp.vec3d, d: wp.vec3d) -> bool:
    size = larger(
        larger(largest_square(a), largest_square(b)), larger(largest_square(c), largest_square(d))
    )
    spanned, corners = wp.dot(wp.cross(b - a, c - a), d - a), wp.matrix_from_rows(a, b, c, d)
    found = bool(False)
    for i in range(4):
        p, q, r = corners[(i + 1) % 4], corners[(i + 2) % 4], corners[(i + 3) % 4]
        is_low = spanned * spanned <= ROUNDING_SQUARED * size * wp.length_sq(wp.cross(q - p, r - p))
        found = found or is_low or is_flat_within(p, q, r, size)
    return found


@wp.func
def corner_dots(a: wp.vec3d, b: wp.vec3d, c: wp.vec3d) -> wp.vec3d:
    """At each corner, its cotangent times twice the area."""
    return wp.vec3d(wp.dot(b - a, c - a), -wp.dot(b - a, c - b), wp.dot(c - a, c - b))


# Chebyshev fits of (atan(t) / t - 1) / t² in t², for |t| <= tan(π/8). Errors are 3e-9 and 6e-18.
SINGLE_SERIES = wp.constant(
    wp.types.vector(5, wp.float64)(
        *(-0.3333333176116852, 0.19999540483648964, -0.1426395559798464),
        *(0.10743731490791084, -0.06451928208121749),
    )
)
DOUBLE_SERIES = wp.constant(
    wp.types.vector(11, wp.float64)(
        *(-0.3333333333333333, 0.1999999999999552, -0.14285714284666542, 0.11111111015256361),
        *(-0.09090904578123903, 0.07692183190826087, -0.06664511447381948, 0.0585814891280221),
        *(-0.0508544973794026, 0.03923165829558719, -0.01917688711906226),
    )
)
TAN_EIGHTH, QUARTER_PI = double(math.tan(math.pi / 8)), double(math.pi / 4)


@wp.func
def angle(rise: wp.float64, run: wp.float64, is_single: bool) -> wp.float64:
    """`atan2` for a rise that isn't negative, in a form that compiles to SIMD. 0 if both are 0."""
    size = wp.where(run < ZERO, -run, run)
    least = wp.where(rise < size, rise, size)
    most = wp.where(rise > size, rise, size)
    is_wide = least > TAN_EIGHTH * most
    t = wp.where(is_wide, least - most, least) / wp.where(is_wide, least + most, most)
    series = ZERO
    if is_single:
        series = SINGLE_SERIES[4]
        for k in range(4):
            series = series * (t * t) + SINGLE_SERIES[3 - k]
    else:
        series = DOUBLE_SERIES[10]
        for k in range(10):
            series = series * (t * t) + DOUBLE_SERIES[9 - k]
    found = wp.where(is_wide, t + QUARTER_PI, t) + t * (t * t) * series
    found = wp.where(rise > size, HALF * PI - found, found)
    return wp.where(run < ZERO, PI - found, wp.where(most == ZERO, ZERO, found))


@wp.func
def add_at(sums: Any, row: wp.int64, low: int, high: int, value: Any) -> None:
    if is_within(int(row), low, high):
        wp.atomic_add(sums, int(row), value)


@wp.func
def pull_back(
    low: int, high: int, points: Any, cells: Longs2, cell: int, g: wp.vec3d, out: DoubleVectors
) -> None:
    """Add to the vertices the gradient that is `g` with respect to twice the area vector."""
    a = corner(points, cells, cell, 0)
    at_b = wp.cross(corner(points, cells, cell, 2) - a, g)
    at_c = wp.cross(g, corner(points, cells, cell, 1) - a)
    add_at(out, cells[cell, 0], low, high, -(at_b + at_c))
    add_at(out, cells[cell, 1], low, high, at_b)
    add_at(out, cells[cell, 2], low, high, at_c)
