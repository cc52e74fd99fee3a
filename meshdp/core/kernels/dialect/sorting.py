"""Counting sorts, and sorting a short row in place."""

from collections.abc import Iterator
from typing import Any

import warp as wp

from meshdp.core.kernels.dialect.basics import Longs, Spans, array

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
def cells_in_reach(block: int, size: int, n: int, spans: Spans, low: int, high: int) -> wp.vec2i:
    """The range of a block of `CellBlocks`, which is empty if it has no point from low to high."""
    if spans.shape[0] > 0:
        if spans[block][1] < low or spans[block][0] >= high:
            return wp.vec2i()
    return wp.vec2i(block * size, wp.min(block * size + size, n))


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
def shell_sort(values: Values, begin: int, end: int) -> None:
    """Plain insertion in a short row, and quick at the hub of a fan too."""
    gap = next_gap(end - begin, end - begin > 48)
    while gap > 1:
        insertion_pass(values, begin, end, gap)
        gap = next_gap(gap, True)
    insertion_pass(values, begin, end, 1)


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


def _exchanges(n: int) -> Iterator[tuple[int, int]]:
    """The pairs that Batcher's merge exchange compares, to sort n values."""
    top = 1 << (n - 1).bit_length() - 1
    for p in (top >> k for k in range(top.bit_length())):
        q, r, d = top, 0, p
        while d:
            yield from ((i, i + d) for i in range(n - d) if i & p == r)
            q, r, d = q >> 1, p, q - p


def short_sort(n: int, integer: Any) -> Any:
    """A function that sorts a vector of n integers. A loop over such vectors compiles to SIMD."""
    Row, pairs = wp.types.vector(n, integer), list(_exchanges(n))
    n_pairs = len(pairs)

    @wp.func
    def sorted_row(given: Row) -> Row:  # type: ignore[valid-type]
        row = Row(given)
        for k in range(wp.static(n_pairs)):
            a, b = row[wp.static(pairs[k][0])], row[wp.static(pairs[k][1])]
            row[wp.static(pairs[k][0])] = wp.min(a, b)
            row[wp.static(pairs[k][1])] = wp.max(a, b)
        return row

    return sorted_row
