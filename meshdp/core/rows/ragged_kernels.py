"""Sorting and compacting ragged rows of ids."""

import warp as wp

from meshdp.core.kernels.dialect import Ints, Longs, Values, global_id, kernel, sort_distinct


@kernel
def sort_int_rows(start: int, offsets: Longs, values: Ints, first: int, counts: Longs) -> None:
    """Row i drops the value `first + i`."""
    row = start + wp.tid()
    n = sort_distinct(values, int(offsets[row]), int(offsets[row + 1]), first + row)
    counts[row] = wp.int64(n)


@kernel
def sort_long_rows(
    start: int, offsets: Longs, values: Longs, first: wp.int64, counts: Longs
) -> None:
    row = start + wp.tid()
    n = sort_distinct(values, int(offsets[row]), int(offsets[row + 1]), first + wp.int64(row))
    counts[row] = wp.int64(n)


@kernel
def copy_as_global(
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
def copy_int_rows(start: int, starts: Longs, values: Ints, offsets: Longs, out: Ints) -> None:
    copy_row(start + wp.tid(), starts, values, offsets, out)


@kernel
def copy_long_rows(start: int, starts: Longs, values: Longs, offsets: Longs, out: Longs) -> None:
    copy_row(start + wp.tid(), starts, values, offsets, out)
