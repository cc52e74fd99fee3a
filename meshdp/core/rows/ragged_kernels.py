"""Sorting and compacting ragged rows of ids, of the integer type that `load` names."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import Longs, array, global_id, kernel, precision, sort_distinct

integer, _ = precision(__name__)
Ids: Any = array(integer)


@kernel
def sort_rows(start: int, offsets: Longs, values: Ids, first: wp.int64, counts: Longs) -> None:
    """Row i drops the value `first + i`."""
    row = start + wp.tid()
    own = integer(first + wp.int64(row))
    counts[row] = wp.int64(sort_distinct(values, int(offsets[row]), int(offsets[row + 1]), own))


@kernel
def copy_as_global(
    start: int, starts: Longs, values: Ids, ids: Longs, offsets: Longs, out: Longs
) -> None:
    row = start + wp.tid()
    shift = int(starts[row] - offsets[row])
    for i in range(int(offsets[row]), int(offsets[row + 1])):
        out[i] = global_id(ids, int(values[i + shift]))


@kernel
def copy_rows(start: int, starts: Longs, values: Ids, offsets: Longs, out: Ids) -> None:
    row = start + wp.tid()
    shift = int(starts[row] - offsets[row])
    for i in range(int(offsets[row]), int(offsets[row + 1])):
        out[i] = values[i + shift]
