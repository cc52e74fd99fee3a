"""A chained hash table that finds equal rows of floats, and the keys that cells have in it.

Rows come flat, with their width, since Warp indexes one dimension several times faster than two.
"""

from typing import Any

import warp as wp

from meshdp.kernels._dialect import Flags, Ints, Longs, Longs2, array, kernel, precision

real: Any = precision(__name__)[0]
Reals: Any = array(real)
Rows: Any = array(real, 2)
NONE = wp.constant(-1)
MIXER = wp.constant(wp.uint64(0x5851F42D4C957F2D))
HALF_WORD = wp.constant(wp.uint64(32))
AHEAD = wp.constant(24)  # rows between asking for memory and needing it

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
    bits = wp.cast(wp.float64(x) + wp.float64(0.0), wp.uint64)  # -0 becomes 0
    product = (state ^ bits ^ (bits >> HALF_WORD)) * MIXER
    return product ^ (product >> HALF_WORD)


@kernel
def hash_rows(
    start: int, rows: Reals, width: int, seed: int, n_buckets: int, buckets: Ints
) -> None:
    """A row with a NaN equals nothing, and gets no bucket."""
    i = start + wp.tid()
    state = wp.uint64(seed)
    n_lost = int(0)
    if width == 3:
        for k in range(3):
            x = rows[3 * i + k]
            n_lost += int(x != x)
            state = mixed(state, x)
    else:
        for at in range(width * i, width * (i + 1)):
            y = rows[at]
            n_lost += int(y != y)
            state = mixed(state, y)
    bucket = (((state * MIXER) >> HALF_WORD) * wp.uint64(n_buckets)) >> HALF_WORD
    buckets[i] = wp.where(n_lost == 0, int(bucket), NONE)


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
def insert(
    low: int,
    high: int,
    rows: Reals,
    width: int,
    buckets: Ints,
    heads: Ints,
    links: Ints,
    twins: Ints,
) -> None:
    """Chain one row of each value in its bucket. `twins` starts as each row's own number.

    A later copy's twin becomes the chained row, and the chained row's twin the lowest copy.
    """
    i = wp.tid()
    if i + 2 * AHEAD < buckets.shape[0]:
        prefetch_int(heads, wp.clamp(buckets[i + 2 * AHEAD], low, high - 1))
        coming = wp.max(heads[wp.clamp(buckets[i + AHEAD], low, high - 1)], 0)
        prefetch_real(rows, width * coming)
    bucket = buckets[i]
    if bucket < low or bucket >= high:
        return
    j = wp.atomic_cas(heads, bucket, NONE, i)
    while j != NONE:
        if are_equal(rows, width, i, j):
            twins[i] = j
            if i < j:  # only where rows arrive out of order, as on a GPU
                wp.atomic_min(twins, j, i)
            return
        j = wp.atomic_cas(links, j, NONE, i)


@kernel
def lowest_twins(start: int, twins: Ints, lowest: Longs) -> None:
    i = start + wp.tid()
    j = twins[i]
    lowest[i] = wp.int64(wp.min(j, twins[j]))


@kernel
def sort_cells(start: int, cells: Longs2, keys: Rows, is_odd: Flags, repeats: Flags) -> None:
    """Each cell's ids in ascending order, and the parity of that permutation.

    A cell that repeats an id gets a NaN key, and so equals no other.
    """
    cell = start + wp.tid()
    inversions = int(0)
    ties = int(0)
    for i in range(cells.shape[1]):
        place = int(0)
        for j in range(cells.shape[1]):
            is_lower = wp.where(cells[cell, j] < cells[cell, i], 1, 0)
            place += is_lower
            inversions += wp.where(j > i, is_lower, 0)
            ties += wp.where(cells[cell, j] == cells[cell, i], 1, 0)
        keys[cell, place] = real(cells[cell, i])
    is_odd[cell] = inversions % 2 == 1
    repeats[cell] = ties > cells.shape[1]
    if ties > cells.shape[1]:
        keys[cell, 0] = real(wp.nan)
