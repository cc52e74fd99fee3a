"""Counting sorts, and sorting a short row in place."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect.basics import Longs, array

Values: Any = array(Any)


@wp.func
def claim(cursors: Longs, i: int, n: int) -> int:
    """Add n to a counter, and return what it was."""
    return int(wp.atomic_add(cursors, i, wp.int64(n)))


@wp.func
def count_if_within(counts: Longs, row: int, low: int, high: int, n: int) -> None:
    if row >= low and row < high:
        claim(counts, row, n)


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
