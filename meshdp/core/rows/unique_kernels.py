"""A chained hash table that finds equal rows of floats or integers.

Rows come flat, with their width.
"""

from typing import Any

import torch
import warp as wp

from meshdp.core.kernels.dialect import (
    FLOATS,
    ZERO,
    Doubles,
    Flags,
    Ints,
    Longs,
    Variants,
    array,
    block_size,
    kernel,
    larger,
    precision,
    smaller,
)
from meshdp.core.rows import unique

VARIANTS = Variants((*FLOATS, torch.int64), cpu_block=512)
real: Any = precision(__name__)[0]
Reals: Any = array(real)
NONE = wp.constant(-1)
MIXER = wp.constant(wp.uint64(0x5851F42D4C957F2D))
HALF_WORD = wp.constant(wp.uint64(32))
BLOCK, RUN, RECENT = block_size(__name__), wp.constant(unique.RUN), wp.constant(unique.RECENT)

_PREFETCH = """
#ifndef __CUDA_ARCH__
__builtin_prefetch(values.data + i);
#endif
"""


@wp.func_native(_PREFETCH)
def prefetch_int(values: Ints, i: int) -> None: ...


@wp.func_native(_PREFETCH)
def prefetch_real(values: Reals, i: int) -> None: ...


@wp.func
def mixed(state: wp.uint64, x: real) -> wp.uint64:
    if wp.static(real is wp.int64):
        bits = wp.uint64(x)
    else:
        bits = wp.cast(wp.float64(x) + wp.float64(0.0), wp.uint64)  # -0 becomes 0
    product = (state ^ bits ^ (bits >> HALF_WORD)) * MIXER
    return product ^ (product >> HALF_WORD)


@wp.func
def is_nan(x: real) -> int:
    if wp.static(real is wp.int64):
        return 0
    else:
        return int(x != x)


@wp.func
def hash_of(rows: Reals, width: int, i: int, seed: int) -> int:
    """Positive, or 0 for a row with a NaN, which equals nothing."""
    state = wp.uint64(seed)
    n_lost = int(0)
    if width == 3:
        for k in range(3):
            x = rows[3 * i + k]
            n_lost += is_nan(x)
            state = mixed(state, x)
    else:
        for at in range(width * i, width * (i + 1)):
            y = rows[at]
            n_lost += is_nan(y)
            state = mixed(state, y)
    return wp.where(n_lost == 0, wp.max(int((state * MIXER) >> wp.uint64(33)), 1), 0)


@wp.func
def are_equal(rows: Reals, width: int, i: int, j: int) -> bool:
    n_equal = int(0)
    if width == 3:
        for k in range(3):
            n_equal += int(rows[3 * i + k] == rows[3 * j + k])
    else:
        for at in range(width):
            n_equal += int(rows[width * i + at] == rows[width * j + at])
    return n_equal == width


@kernel
def hash_rows(start: int, rows: Reals, width: int, seed: int, hashes: Ints) -> None:
    hashes[start + wp.tid()] = hash_of(rows, width, start + wp.tid(), seed)


@kernel
def find_recent(
    start: int, rows: Reals, width: int, recent: Ints, twins: Ints, hashes: Ints, links: Ints
) -> None:
    """Give a row that equals a recent one that twin, and no hash. Others are their own twins.

    Most copies in a mesh are close together, and this finds them without leaving the cache. Each
    run of rows has its own part of `recent`, and any value that threads race to put there is valid.
    """
    i = start + wp.tid()
    hashed = hash_of(rows, width, i, 1)
    slot = (i // RUN) * RECENT + (hashed & (RECENT - 1))
    j = recent[slot]
    is_copy = are_equal(rows, width, i, j) and j < i
    twin = wp.where(is_copy, j, i)
    recent[slot] = twin
    twins[i] = twin
    hashes[i] = wp.where(is_copy, 0, hashed)
    links[i] = NONE


@kernel
def insert(
    low: int,
    high: int,
    rows: Reals,
    width: int,
    hashes: Ints,
    heads: Ints,
    links: Ints,
    twins: Ints,
) -> None:
    """Chain one row of each value in its bucket, for a block of rows whose misses overlap.

    A later copy's twin becomes the chained row, and the chained row's twin the lowest copy.
    """
    first, found = wp.tid() * BLOCK, wp.empty(BLOCK, dtype=wp.vec2i)
    n = int(0)
    for row in range(first, wp.min(first + BLOCK, hashes.shape[0])):
        bucket = int((wp.int64(hashes[row]) * wp.int64(heads.shape[0])) >> wp.int64(31))
        found[n] = wp.vec2i(row, bucket)
        n += int(hashes[row] != 0) & int(bucket >= low) & int(bucket < high)
    for k in range(n):
        prefetch_int(heads, found[k][1])
    for k in range(n):
        prefetch_real(rows, width * wp.max(heads[found[k][1]], 0))
    for k in range(n):
        i = found[k][0]
        j = wp.atomic_cas(heads, found[k][1], NONE, i)
        while j != NONE:
            if are_equal(rows, width, i, j):
                twins[i] = j
                if i < j:  # only where rows arrive out of order, as on a GPU
                    wp.atomic_min(twins, j, i)
                break
            j = wp.atomic_cas(links, j, NONE, i)


@kernel
def lowest_twins(start: int, twins: Ints, lowest: Longs) -> None:
    i = start + wp.tid()
    j = twins[twins[i]]
    lowest[i] = wp.int64(wp.min(j, twins[j]))


@kernel
def mark_bins(
    start: int,
    rows: Reals,
    width: int,
    low: Doubles,
    scale: Doubles,
    steps: int,
    bins: Ints,
    marks: Flags,
) -> None:
    i, found = start + wp.tid(), int(0)
    for k in range(low.shape[0]):
        place = larger((wp.float64(rows[width * i + k]) - low[k]) * scale[k], ZERO)
        found = found * steps + int(smaller(place, wp.float64(steps - 1)))
    bins[i] = found
    marks[found] = True
