"""Positions along a Hilbert curve in any dimension, by Skilling's transform."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import (
    FLOATS,
    ONE,
    ZERO,
    Doubles,
    Longs,
    Variants,
    array,
    block_size,
    kernel,
    larger,
    precision,
    scratch,
    smaller,
)

VARIANTS = Variants(FLOATS, cpu_block=64)
Reals2: Any = array(precision(__name__)[0], 2)
BIT, BLOCK = wp.constant(wp.int64(1)), block_size(__name__)


@kernel
def hilbert_keys(
    start: int,
    points: Reals2,
    axes: Longs,
    low: Doubles,
    extent: wp.float64,
    bits: int,
    keys: Longs,
) -> None:
    """For a block of points at once, on up to 8 `axes`. A coordinate that isn't finite is `low`."""
    first, n = (start + wp.tid()) * BLOCK, axes.shape[0]
    count, steps = wp.min(BLOCK, len(keys) - first), wp.float64((BIT << wp.int64(bits)) - BIT)
    grid = scratch(wp.empty((9, BLOCK), dtype=wp.int64))  # the last row is the keys
    for axis in range(n):
        for j in range(BLOCK):
            place = wp.float64(points[first + wp.min(j, count - 1), int(axes[axis])])
            share = (place - low[int(axes[axis])]) / extent
            grid[axis, j] = wp.int64(
                smaller(larger(wp.where(wp.isfinite(place), share, ZERO), ZERO), ONE) * steps
            )
            grid[8, j] = wp.int64(0)
    for level in range(bits - 1, 0, -1):
        shift = wp.int64(level)
        lower = (BIT << shift) - BIT
        for j in range(BLOCK):
            grid[0, j] = grid[0, j] ^ (lower & -((grid[0, j] >> shift) & BIT))
        for axis in range(1, n):  # reflect the lower bits where this bit is set, or else swap them
            for j in range(BLOCK):
                head, x = grid[0, j], grid[axis, j]
                is_set = -((x >> shift) & BIT)
                swap = (head ^ x) & lower & ~is_set
                grid[0, j] = head ^ (lower & is_set) ^ swap
                grid[axis, j] = x ^ swap
    for level in range(bits - 1, -1, -1):  # interleave, and decode the Gray code on the way
        for axis in range(n):
            for j in range(BLOCK):
                key = grid[8, j]
                grid[8, j] = (key << BIT) | ((key ^ (grid[axis, j] >> wp.int64(level))) & BIT)
    for j in range(count):
        keys[first + j] = grid[8, j]
