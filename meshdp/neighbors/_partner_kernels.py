"""The cells across each face of a cell, from sorted buckets of faces."""

import warp as wp

from meshdp.kernels._dialect import Ints, Longs, kernel
from meshdp.neighbors._face_kernels import cell_of, is_proper, ordered, run_end, slot_of
from meshdp.neighbors._row_kernels import global_id, sort_distinct

ALONE = wp.constant(-1)


@kernel
def slot_partners(
    start: int, offsets: Longs, words: Longs, per_cell: int, partners: Ints, ends: Ints
) -> None:
    """For each slot: the other cell, ALONE, or -2 - (its first use) for a face of three or more.

    `ends` is written only at such a first use.
    """
    bucket = start + wp.tid()
    begin, end = int(offsets[bucket]), int(offsets[bucket + 1])
    while begin < end:
        stop = run_end(words, begin, end)
        a = words[begin]
        if stop - begin == 2 and is_proper(a):
            b = words[begin + 1]
            partners[slot_of(a)] = cell_of(b, per_cell)
            partners[slot_of(b)] = cell_of(a, per_cell)
        else:
            mark = int(ALONE)
            if stop - begin > 2 and is_proper(a):
                mark = -2 - begin
                ends[begin] = stop
            for use in range(begin, stop):
                partners[slot_of(words[use])] = mark
        begin = stop


@wp.func
def is_inner_triangle(partners: Ints, per_cell: int, cell: int) -> bool:
    if per_cell != 3:
        return False
    return (partners[3 * cell] | partners[3 * cell + 1] | partners[3 * cell + 2]) >= 0


@kernel
def count_partners(start: int, partners: Ints, per_cell: int, ends: Ints, counts: Longs) -> None:
    """With repeats. At a face of three or more, a cell counts itself too."""
    cell = start + wp.tid()
    if is_inner_triangle(partners, per_cell, cell):
        counts[cell] = wp.int64(3)
        return
    n = wp.int64(0)
    for s in range(per_cell):
        partner = partners[cell * per_cell + s]
        if partner >= 0:
            n += wp.int64(1)
        elif partner != ALONE:
            n += wp.int64(ends[-2 - partner] + 2 + partner)
    counts[cell] = n


@kernel
def fill_partners(
    start: int,
    partners: Ints,
    per_cell: int,
    ends: Ints,
    words: Longs,
    ids: Longs,
    first: int,
    offsets: Longs,
    out: Longs,
    counts: Longs,
) -> None:
    """Fill the front of row i, for cell `first + i`, then leave its distinct other cells there."""
    row = start + wp.tid()
    cell = first + row
    begin, end = int(offsets[row]), int(offsets[row + 1])
    if end - begin == 3 and is_inner_triangle(partners, per_cell, cell):
        v = ordered(partners[3 * cell], partners[3 * cell + 1], partners[3 * cell + 2])
        if v[0] != v[1] and v[1] != v[2]:  # a cell that met itself would do so twice
            for i in range(3):
                out[begin + i] = global_id(ids, v[i])
            counts[row] = wp.int64(3)
            return
    at = int(begin)
    for s in range(per_cell):
        partner = partners[cell * per_cell + s]
        if partner >= 0:
            out[at] = global_id(ids, partner)
            at += 1
        elif partner != ALONE:
            for use in range(-2 - partner, ends[-2 - partner]):
                out[at] = global_id(ids, cell_of(words[use], per_cell))
                at += 1
    counts[row] = wp.int64(sort_distinct(out, begin, end, global_id(ids, cell)))
