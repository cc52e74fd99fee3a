"""Sorting and compacting ragged rows of ids, of the integer type that `Kernels` names."""

from typing import Any

import warp as wp

from meshdp.core.kernels import ROW_BLOCK
from meshdp.core.kernels.dialect import (
    INTEGERS,
    Flags,
    Ints,
    Longs,
    Variants,
    array,
    claim,
    count_if_within,
    global_id,
    kernel,
    precision,
    scratch,
    short_sort,
    sort_distinct,
)

VARIANTS = Variants(INTEGERS)
integer, _ = precision(__name__)
Ids: Any = array(integer)
Ids2: Any = array(integer, 2)


LARGEST = wp.constant(integer((1 << (63 if integer is wp.int64 else 31)) - 1))
SHORT, N_SLOTS = wp.constant(16), wp.constant(512)
LENGTH, N_KEPT, HEIGHT = map(wp.constant, range(16, 19))  # the end of a column
Row: Any = wp.types.vector(SHORT, integer)
sorted_row = short_sort(SHORT, integer)


@wp.func
def slot_of(value: integer) -> int:  # type: ignore[valid-type]
    return int(wp.uint32(value) * wp.uint32(1779033703) >> wp.uint32(23))


@wp.func
def thinned(values: Ids, begin: int, end: int, seen: Ids2) -> int:
    """Drop most of a row's repeats, and give its new end. `seen` is a hash table, left empty."""
    stop = int(begin)
    for i in range(begin, end):
        value = values[i]
        values[stop] = value
        stop += int(seen[0, slot_of(value)] != value)
        seen[0, slot_of(value)] = value
    for i in range(begin, stop):
        seen[0, slot_of(values[i])] = LARGEST
    return stop


@kernel
def sort_rows(
    start: int, size: int, offsets: Longs, values: Ids, first: wp.int64, counts: Longs
) -> None:
    """Row i drops the value `first + i`. Short rows become columns, which are sorted together."""
    base = (start + wp.tid()) * size
    n, table = (
        wp.min(size, counts.shape[0] - base),
        scratch(wp.empty((HEIGHT, ROW_BLOCK), dtype=integer)),
    )
    seen, is_ready = scratch(wp.empty((1, N_SLOTS), dtype=integer)), bool(False)
    for j in range(n):
        begin, end = int(offsets[base + j]), int(offsets[base + j + 1])
        if end - begin > SHORT:
            for slot in range(wp.where(is_ready, 0, N_SLOTS)):
                seen[0, slot] = LARGEST
            is_ready = True
            end = thinned(values, begin, end, seen)
        table[LENGTH, j] = integer(end - begin)
        if begin + SHORT <= values.shape[0]:  # what lies past the row's end is masked below
            for i in range(SHORT):
                table[i, j] = values[begin + i]
        else:
            for k in range(wp.min(end - begin, SHORT)):
                table[k, j] = values[begin + k]
    for j in range(n):
        row, own, kept = Row(), integer(first + wp.int64(base + j)), integer(0)
        for i in range(SHORT):
            value = integer(table[i, j])  # `where` on an element would choose between addresses
            value = wp.where(value != own, value, LARGEST)
            row[i] = wp.where(integer(i) < table[LENGTH, j], value, LARGEST)
        row = sorted_row(row)
        for i in range(SHORT - 1):
            row[i] = wp.where(row[i] == row[i + 1], LARGEST, row[i])
        row = sorted_row(row)
        for i in range(SHORT):
            table[i, j] = row[i]
            kept += integer(row[i] != LARGEST)
        table[N_KEPT, j] = kept
    for j in range(n):
        begin = int(offsets[base + j])
        end = begin + int(table[LENGTH, j])
        if end - begin > SHORT:
            counts[base + j] = wp.int64(
                sort_distinct(values, begin, end, integer(first + wp.int64(base + j)))
            )
        else:
            count = int(table[N_KEPT, j])
            counts[base + j] = wp.int64(count)
            for i in range(SHORT):
                if i < count:
                    values[begin + i] = table[i, j]


@kernel
def copy_as_global(
    start: int, starts: Longs, values: Ids, ids: Longs, offsets: Longs, out: Longs
) -> None:
    row = start + wp.tid()
    shift = int(starts[row] - offsets[row])
    for i in range(int(offsets[row]), int(offsets[row + 1])):
        out[i] = global_id(ids, int(values[i + shift]))


@wp.func
def copy_row(row: int, first: wp.int64, values: Ids, offsets: Longs, out: Ids) -> None:
    shift = int(first - offsets[row])
    for i in range(int(offsets[row]), int(offsets[row + 1])):
        out[i] = values[i + shift]


@kernel
def copy_rows(start: int, starts: Longs, values: Ids, offsets: Longs, out: Ids) -> None:
    row = start + wp.tid()
    copy_row(row, starts[row], values, offsets, out)


@kernel
def copy_rows_of_two(
    start: int, starts: Longs, values: Ids, more: Ids, offsets: Longs, out: Ids
) -> None:
    """As `copy_rows`, as if `more` followed the values."""
    row = start + wp.tid()
    past = starts[row] - wp.int64(values.shape[0])
    if past < wp.int64(0):
        copy_row(row, starts[row], values, offsets, out)
    else:
        copy_row(row, past, more, offsets, out)


@kernel
def count_in_rows(start: int, offsets: Ints, values: Ids, is_marked: Flags, out: Ints) -> None:
    row = start + wp.tid()
    count = int(0)
    for i in range(offsets[row], offsets[row + 1]):
        count += int(is_marked[values[i]])
    out[row] = count


@kernel
def count_marked(
    low: int, high: int, offsets: Ints, values: Ids, is_marked: Flags, counts: Longs
) -> None:
    for i in range(offsets[wp.tid()], offsets[wp.tid() + 1]):
        if is_marked[values[i]]:
            count_if_within(counts, int(values[i]), low, high, 1)


@kernel
def list_marked(
    low: int, high: int, offsets: Ints, values: Ids, is_marked: Flags, cursors: Longs, out: Ints
) -> None:
    row = wp.tid()
    for i in range(offsets[row], offsets[row + 1]):
        at = int(values[i])
        if is_marked[at] and at >= low and at < high:
            out[claim(cursors, at, 1)] = row
