"""A chained hash table that finds equal rows of floats, and the keys that cells have in it."""

import warp as wp

from meshdp.kernels._dialect import Flags, Ints, Longs, Longs2, array, kernel, precision

real, _ = precision(__name__)
Rows = array(real, 2)
NONE = wp.constant(-1)
MIXER = wp.constant(wp.uint64(0x5851F42D4C957F2D))
HALF_WORD = wp.constant(wp.uint64(32))


@kernel
def hash_rows(start: int, rows: Rows, seed: int, n_buckets: int, buckets: Ints) -> None:
    """A row with a NaN equals nothing, and gets no bucket."""
    i = start + wp.tid()
    state = wp.uint64(seed)
    is_number = bool(True)
    for k in range(rows.shape[1]):
        x = wp.float64(rows[i, k]) + wp.float64(0.0)  # -0 becomes 0
        is_number = is_number and x == x
        bits = wp.cast(x, wp.uint64)
        state = (state ^ bits ^ (bits >> HALF_WORD)) * MIXER
        state = state ^ (state >> HALF_WORD)
    bucket = (((state * MIXER) >> HALF_WORD) * wp.uint64(n_buckets)) >> HALF_WORD
    buckets[i] = wp.where(is_number, int(bucket), NONE)


@wp.func
def are_equal(rows: Rows, i: int, j: int) -> bool:
    for k in range(rows.shape[1]):
        if rows[i, k] != rows[j, k]:
            return False
    return True


@kernel
def insert(
    low: int, high: int, rows: Rows, buckets: Ints, heads: Ints, links: Ints, twins: Ints
) -> None:
    """Chain one row of each value in its bucket. `twins` starts as each row's own number.

    A later copy's twin becomes the chained row, and the chained row's twin the lowest copy.
    """
    i = wp.tid()
    bucket = buckets[i]
    if bucket < low or bucket >= high:
        return
    j = wp.atomic_cas(heads, bucket, NONE, i)
    while j != NONE:
        if are_equal(rows, i, j):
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
