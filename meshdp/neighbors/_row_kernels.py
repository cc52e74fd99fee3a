"""Filling, sorting and compacting ragged rows of ids."""

from typing import Any

import warp as wp

from meshdp.kernels._dialect import Ints, Longs, array, kernel

Values: Any = array(Any)


@wp.func
def claim(cursors: Longs, i: int, n: int) -> int:
    """Add n to a counter, and return what it was."""
    return int(wp.atomic_add(cursors, i, wp.int64(n)))


@wp.func
def global_id(ids: Longs, local: int) -> wp.int64:
    """An empty table is the identity."""
    if ids.shape[0] == 0:
        return wp.int64(local)
    return ids[local]


@wp.func
def next_gap(gap: int, is_long: bool) -> int:
    """The gaps of a Shell sort, which end in 1. A short row takes that pass alone."""
    return wp.where(is_long, (gap // 9 * 4) | 1, 1)


@wp.func
def insertion_pass(values: Values, begin: int, end: int, gap: int) -> None:
    for i in range(begin + gap, end):
        moving = values[i]
        to = int(i)
        while to - gap >= begin:
            other = values[to - gap]
            if other <= moving:
                break
            values[to] = other
            to -= gap
        values[to] = moving


@wp.func
def sort_distinct(values: Values, begin: int, end: int, unwanted: Any) -> int:
    """Put the distinct values of a row, but for one, at its front in order, and count them."""
    gap = next_gap(end - begin, end - begin > 256)
    while gap > 1:
        insertion_pass(values, begin, end, gap)
        gap = next_gap(gap, True)
    stop = int(begin)
    for i in range(begin, end):
        value = values[i]
        at = int(stop)
        is_new = bool(value != unwanted)
        while at > begin:
            before = values[at - 1]
            if before <= value:
                is_new = is_new and before != value
                break
            at -= 1
        if is_new:
            j = int(stop)
            while j > at:
                values[j] = values[j - 1]
                j -= 1
            values[at] = value
            stop += 1
    return stop - begin


@kernel
def sort_local_rows(start: int, offsets: Longs, values: Ints, first: int, counts: Longs) -> None:
    """Row i drops the value `first + i`."""
    row = start + wp.tid()
    n = sort_distinct(values, int(offsets[row]), int(offsets[row + 1]), first + row)
    counts[row] = wp.int64(n)


@kernel
def sort_global_rows(
    start: int, offsets: Longs, values: Longs, first: wp.int64, counts: Longs
) -> None:
    row = start + wp.tid()
    n = sort_distinct(values, int(offsets[row]), int(offsets[row + 1]), first + wp.int64(row))
    counts[row] = wp.int64(n)


@kernel
def copy_local_rows(
    start: int, starts: Longs, values: Ints, ids: Longs, offsets: Longs, out: Longs
) -> None:
    row = start + wp.tid()
    shift = int(starts[row] - offsets[row])
    for i in range(int(offsets[row]), int(offsets[row + 1])):
        out[i] = global_id(ids, values[i + shift])


@wp.func
def copy_row(row: int, starts: Longs, values: Values, offsets: Longs, out: Values) -> None:
    shift = int(starts[row] - offsets[row])
    for i in range(int(offsets[row]), int(offsets[row + 1])):
        out[i] = values[i + shift]


@kernel
def copy_narrow_rows(start: int, starts: Longs, values: Ints, offsets: Longs, out: Ints) -> None:
    copy_row(start + wp.tid(), starts, values, offsets, out)


@kernel
def copy_global_rows(start: int, starts: Longs, values: Longs, offsets: Longs, out: Longs) -> None:
    copy_row(start + wp.tid(), starts, values, offsets, out)


@wp.func
def count(counts: Longs, row: int, low: int, high: int, n: int) -> None:
    if row >= low and row < high:
        claim(counts, row, n)


@kernel
def count_corners(
    low: int, high: int, corners: Longs, first: int, each: int, counts: Longs
) -> None:
    """`corners` is the cells, flattened."""
    count(counts, int(corners[wp.tid()]) - first, low, high, each)


@kernel
def fill_cells(
    low: int, high: int, corners: Longs, first: int, n: int, cursors: Longs, out: Ints
) -> None:
    cell = wp.tid()
    for i in range(n):
        row = int(corners[cell * n + i]) - first
        if row >= low and row < high:
            out[claim(cursors, row, 1)] = cell


@kernel
def fill_points(
    low: int, high: int, corners: Longs, first: int, n: int, cursors: Longs, out: Ints
) -> None:
    begin = wp.tid() * n
    for i in range(n):
        row = int(corners[begin + i]) - first
        if row >= low and row < high:
            at = claim(cursors, row, n - 1)
            for j in range(3):  # a loop of known length is unrolled, and covers tetrahedra
                if j < n - 1:
                    out[at + j] = int(corners[begin + wp.where(j < i, j, j + 1)])
            for k in range(3, n - 1):
                out[at + k] = int(corners[begin + wp.where(k < i, k, k + 1)])
