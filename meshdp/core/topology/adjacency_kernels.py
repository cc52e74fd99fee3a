"""The cells across each face of a cell, and the cells and points at each point."""

import warp as wp

from meshdp.core.kernels.dialect import (
    Ints,
    Longs,
    Spans,
    cells_in_reach,
    claim,
    count_if_within,
    global_id,
    kernel,
    sort_distinct,
)
from meshdp.core.topology.face_kernels import (
    cell_of,
    is_proper,
    key_of,
    ordered,
    run_end,
    side_of,
)

ALONE = wp.constant(-1)


@kernel
def side_partners(
    start: int, offsets: Longs, records: Longs, per_cell: int, most: int, partners: Ints, ends: Ints
) -> None:
    """For each side, the cell across it, or ALONE.

    A face of 3 to `most` sides gives -2 - (where its records start), and `ends` there their end.
    """
    bucket = start + wp.tid()
    begin, end = int(offsets[bucket]), int(offsets[bucket + 1])
    while begin < end:
        a, stop = records[begin], begin + 2
        if stop > end or key_of(records[stop - 1]) != key_of(a):
            stop = begin + 1
        elif stop < end and key_of(records[stop]) == key_of(a):
            stop = run_end(records, begin, end)
        if stop - begin == 2 and is_proper(a):
            b = records[begin + 1]
            partners[side_of(a)] = cell_of(b, per_cell)
            partners[side_of(b)] = cell_of(a, per_cell)
        else:
            mark = int(ALONE)
            if stop - begin > 2 and stop - begin <= most and is_proper(a):
                mark = -2 - begin
                ends[begin] = stop
            for at in range(begin, stop):
                partners[side_of(records[at])] = mark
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
    records: Longs,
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
            for other in range(-2 - partner, ends[-2 - partner]):
                out[at] = global_id(ids, cell_of(records[other], per_cell))
                at += 1
    counts[row] = wp.int64(sort_distinct(out, begin, end, global_id(ids, cell)))


@kernel
def count_corners(
    low: int,
    high: int,
    spans: Spans,
    size: int,
    corners: Longs,
    n: int,
    first: int,
    each: int,
    counts: Longs,
) -> None:
    """`corners` is the cells, flattened, and each has n."""
    run = cells_in_reach(wp.tid(), size, corners.shape[0] // n, spans, first + low, first + high)
    for at in range(run[0] * n, run[1] * n):
        count_if_within(counts, int(corners[at]) - first, low, high, each)


@kernel
def fill_cells(
    low: int,
    high: int,
    spans: Spans,
    size: int,
    corners: Longs,
    n: int,
    first: int,
    cursors: Longs,
    out: Ints,
) -> None:
    run = cells_in_reach(wp.tid(), size, corners.shape[0] // n, spans, first + low, first + high)
    for cell in range(run[0], run[1]):
        for i in range(n):
            row = int(corners[cell * n + i]) - first
            if row >= low and row < high:
                out[claim(cursors, row, 1)] = cell


@kernel
def fill_points(
    low: int,
    high: int,
    spans: Spans,
    size: int,
    corners: Longs,
    n: int,
    first: int,
    cursors: Longs,
    out: Ints,
) -> None:
    run = cells_in_reach(wp.tid(), size, corners.shape[0] // n, spans, first + low, first + high)
    for cell in range(run[0], run[1]):
        begin = cell * n
        for c in range(n):
            row = int(corners[begin + c]) - first
            if row >= low and row < high:
                to = claim(cursors, row, n - 1)
                for j in range(3):
                    if j < n - 1:
                        out[to + j] = int(corners[begin + wp.where(j < c, j, j + 1)])
                for k in range(3, n - 1):
                    out[to + k] = int(corners[begin + wp.where(k < c, k, k + 1)])
