"""A counting sort, moving rows and finding ids. For the CPU, in int32 or int64."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import INTEGERS, Ints, Longs, Variants, array, kernel, precision

VARIANTS = Variants(INTEGERS)
integer, _ = precision(__name__)
Words: Any = array(integer)
Words2: Any = array(integer, 2)


@kernel
def count_keys(low: int, high: int, keys: Words, least: wp.int64, counts: Ints) -> None:
    key = int(wp.int64(keys[wp.tid()]) - least)
    if key >= low and key < high:
        counts[key + 1] = counts[key + 1] + 1


@kernel
def place_keys(
    low: int, high: int, keys: Words, least: wp.int64, cursors: Ints, order: Longs
) -> None:
    key = int(wp.int64(keys[wp.tid()]) - least)
    if key >= low and key < high:
        at = cursors[key]
        cursors[key] = at + 1
        order[at] = wp.int64(wp.tid())


@wp.func
def copy_row(rows: Words2, source: int, out: Words2, target: int) -> None:
    if rows.shape[1] == 3:
        for k in range(3):
            out[target, k] = rows[source, k]
    else:
        for c in range(rows.shape[1]):
            out[target, c] = rows[source, c]


@kernel
def take_rows(start: int, rows: Words2, index: Longs, out: Words2, strays: Ints) -> None:
    i = start + wp.tid()
    if wp.uint64(index[i]) >= wp.uint64(rows.shape[0]):
        strays[0] = 1
        return
    copy_row(rows, int(index[i]), out, i)


@kernel
def put_rows(start: int, rows: Words2, index: Longs, out: Words2, strays: Ints) -> None:
    i = start + wp.tid()
    if wp.uint64(index[i]) >= wp.uint64(out.shape[0]):
        strays[0] = 1
        return
    copy_row(rows, i, out, int(index[i]))


@wp.func
def is_outside(value: integer, low: wp.int64, high: wp.int64) -> bool:  # type: ignore[valid-type]
    return wp.uint64(wp.int64(value) - low) >= wp.uint64(high - low)


@kernel
def count_outside(
    start: int, ids: Words, size: int, low: wp.int64, high: wp.int64, counts: Ints
) -> None:
    """In each block of `size` ids."""
    block, count = start + wp.tid(), int(0)
    for i in range(wp.min(size, ids.shape[0] - block * size)):
        count += int(is_outside(ids[block * size + i], low, high))
    counts[block] = count


@kernel
def list_outside(
    start: int, ids: Words, size: int, low: wp.int64, high: wp.int64, offsets: Ints, out: Longs
) -> None:
    block = start + wp.tid()
    at, i = int(offsets[block]), block * size
    while at < offsets[block + 1]:
        out[at] = wp.int64(i)
        at += int(is_outside(ids[i], low, high))
        i += 1
