"""Positions along a Hilbert curve in any dimension, by Skilling's transform."""

import warp as wp

from meshdp.core.kernels.dialect import Longs, Longs2, kernel

ONE = wp.constant(wp.int64(1))


@kernel
def hilbert_keys(start: int, grid: Longs2, bits: int, keys: Longs) -> None:
    """Overwrites `grid`, the integer coordinates."""
    row = start + wp.tid()
    n = grid.shape[1]
    first = grid[row, 0]
    for level in range(bits - 1, 0, -1):
        shift = wp.int64(level)
        lower = (ONE << shift) - ONE
        first = first ^ (lower & -((first >> shift) & ONE))
        for axis in range(1, n):  # reflect the lower bits where this bit is set, or else swap them
            x = grid[row, axis]
            is_set = -((x >> shift) & ONE)
            swap = (first ^ x) & lower & ~is_set
            first = first ^ (lower & is_set) ^ swap
            grid[row, axis] = x ^ swap
    grid[row, 0] = first
    key = wp.int64(0)
    parity = wp.int64(0)
    for level in range(bits - 1, -1, -1):  # interleave, and decode the Gray code on the way
        for axis in range(n):
            parity = parity ^ ((grid[row, axis] >> wp.int64(level)) & ONE)
            key = (key << ONE) | parity
    keys[row] = key
