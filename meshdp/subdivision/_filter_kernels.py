"""The weights of subdivision, on `(rows, columns)` values. Arithmetic is float64."""

import math
from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import (
    FLOATS,
    HALF,
    ONE,
    ZERO,
    Doubles,
    Doubles2,
    Ints2,
    Longs,
    Variants,
    array,
    double,
    kernel,
    precision,
)

VARIANTS = Variants(FLOATS)
real, _ = precision(__name__)
Reals2: Any = array(real, 2)
EIGHTH, QUARTER, THREE_EIGHTHS = map(double, (0.125, 0.25, 0.375))
TURN = double(math.tau)


@wp.func
def has_wings(parents: Ints2, row: int) -> bool:
    if parents.shape[1] < 4:
        return False
    return parents[row, 2] >= 0


@kernel
def blend(start: int, parents: Ints2, x: Reals2, out: Reals2) -> None:
    """The mean of each row's ends, or Loop's edge rule where the table gives it wings."""
    row = start + wp.tid()
    a, b = int(parents[row, 0]), int(parents[row, 1])
    if has_wings(parents, row):
        c, d = int(parents[row, 2]), int(parents[row, 3])
        for k in range(x.shape[1]):
            ends = wp.float64(x[a, k]) + wp.float64(x[b, k])
            wings = wp.float64(x[c, k]) + wp.float64(x[d, k])
            out[row, k] = real(THREE_EIGHTHS * ends + EIGHTH * wings)
    else:
        for k in range(x.shape[1]):
            out[row, k] = real(HALF * wp.float64(x[a, k]) + HALF * wp.float64(x[b, k]))


@kernel
def add_differences(
    low: int, high: int, edges: Ints2, least_wing: int, x: Reals2, sums: Doubles2
) -> None:
    """Add x[neighbour] - x[point] at both ends of each edge. It is its own adjoint."""
    row = wp.tid()
    if edges[row, 2] < least_wing:
        return
    for side in range(2):
        point = edges[row, side]
        other = edges[row, 1 - side]
        if point >= low and point < high:
            for k in range(x.shape[1]):
                wp.atomic_add(sums, point, k, wp.float64(x[other, k]) - wp.float64(x[point, k]))


@kernel
def add_weighted(start: int, rows: Longs, weights: Doubles, sums: Doubles2, out: Reals2) -> None:
    i = start + wp.tid()
    row = int(rows[i])
    for k in range(out.shape[1]):
        out[row, k] = real(wp.float64(out[row, k]) + weights[i] * sums[i, k])


@wp.func
def times(a: wp.vec2d, b: wp.vec2d) -> wp.vec2d:
    return wp.vec2d(a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0])


@kernel
def bend_rings(start: int, offsets: Longs, spokes: Doubles2) -> None:
    """Replace each spoke's vector by its butterfly point's offset from its midpoint.

    On a ring of n spokes, the one j places on weighs (1/4 + a cos t + b cos 2t + c cos 3t) / n,
    with t = 2 pi j / n. Going through those harmonics costs n, not n^2. It is its own adjoint.
    """
    ring = start + wp.tid()
    begin, end = int(offsets[ring]), int(offsets[ring + 1])
    n = end - begin
    if n == 0:
        return
    share = ONE / wp.float64(n)
    step = wp.vec2d(wp.cos(TURN * share), wp.sin(TURN * share))
    a = wp.where(n == 2, HALF, ONE)
    b = wp.where(n < 4, ZERO, wp.where(n == 4, QUARTER, HALF))
    c = wp.where(n == 6, -QUARTER, ZERO)
    for k in range(spokes.shape[1]):
        total, third = wp.float64(0), wp.float64(0)
        first, second = wp.vec2d(ZERO, ZERO), wp.vec2d(ZERO, ZERO)
        turn = wp.vec2d(ONE, ZERO)
        for j in range(n):
            value = wp.float64(spokes[begin + j, k])
            total += value
            first += value * turn
            second += value * times(turn, turn)
            third += wp.where(j % 2 == 0, value, -value)
            turn = times(turn, step)
        turn = wp.vec2d(ONE, ZERO)
        for j in range(n):
            found = QUARTER * total + a * wp.dot(first, turn)
            found += b * wp.dot(second, times(turn, turn)) + c * wp.where(j % 2 == 0, third, -third)
            spokes[begin + j, k] = share * found - HALF * spokes[begin + j, k]
            turn = times(turn, step)
