"""The cells across each face of a cell, from sorted buckets of faces."""

import warp as wp

from meshdp.kernels._contiguous import get, put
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
    begin, end = int(get(offsets, bucket)), int(get(offsets, bucket + 1))
    while begin < end:
        stop = run_end(words, begin, end)
        a = get(words, begin)
        if stop - begin == 2 and is_proper(a):
            b = get(words, begin + 1)
            put(partners, slot_of(a), cell_of(b, per_cell))
            put(partners, slot_of(b), cell_of(a, per_cell))
        else:
            mark = int(ALONE)
            if stop - begin > 2 and is_proper(a):
                mark = -2 - begin
                put(ends, begin, stop)
            for use in range(begin, stop):
                put(partners, slot_of(get(words, use)), mark)
        begin = stop


@wp.func
def is_inner_triangle(partners: Ints, per_cell: int, cell: int) -> bool:
    if per_cell != 3:
        return False
    return (
        get(partners, 3 * cell) | get(partners, 3 * cell + 1) | get(partners, 3 * cell + 2)
    ) >= 0


@kernel
def count_partners(start: int, partners: Ints, per_cell: int, ends: Ints, counts: Longs) -> None:
    """With repeats. At a face of three or more, a cell counts itself too."""
    cell = start + wp.tid()
    if is_inner_triangle(partners, per_cell, cell):
        put(counts, cell, wp.int64(3))
        return
    n = wp.int64(0)
    for s in range(per_cell):
        partner = get(partners, cell * per_cell + s)
        if partner >= 0:
            n += wp.int64(1)
        elif partner != ALONE:
            n += wp.int64(get(ends, -2 - partner) + 2 + partner)
    put(counts, cell, n)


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
    begin, end = int(get(offsets, row)), int(get(offsets, row + 1))
    if end - begin == 3 and is_inner_triangle(partners, per_cell, cell):
        v = ordered(
            get(partners, 3 * cell), get(partners, 3 * cell + 1), get(partners, 3 * cell + 2)
        )
        if v[0] != v[1] and v[1] != v[2]:  # a cell that met itself would do so twice
            for i in range(3):
                put(out, begin + i, global_id(ids, v[i]))
            put(counts, row, wp.int64(3))
            return
    at = int(begin)
    for s in range(per_cell):
        partner = get(partners, cell * per_cell + s)
        if partner >= 0:
            put(out, at, global_id(ids, partner))
            at += 1
        elif partner != ALONE:
            for use in range(-2 - partner, get(ends, -2 - partner)):
                put(out, at, global_id(ids, cell_of(get(words, use), per_cell)))
                at += 1
    put(counts, row, wp.int64(sort_distinct(out, begin, end, global_id(ids, cell))))
