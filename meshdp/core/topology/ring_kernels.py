"""The kernels of `rings.py`, which explains balance."""

from typing import Any

import warp as wp

from meshdp.core.kernels import ROW_BLOCK
from meshdp.core.kernels.dialect import (
    Flags,
    Ints,
    Longs,
    Spans,
    cells_in_reach,
    kernel,
    mixed_bits,
    scratch,
    shell_sort,
    short_sort,
)
from meshdp.core.topology.face_kernels import three_from

SHORT, LARGEST = wp.constant(8), wp.constant((1 << 31) - 1)
LENGTH, IS_PLAIN, HEIGHT = map(wp.constant, range(8, 11))  # the end of a column
Row: Any = wp.types.vector(SHORT, wp.int32)
sorted_row = short_sort(SHORT, wp.int32)


@kernel
def count_corners(
    low: int,
    high: int,
    spans: Spans,
    size: int,
    flat: Longs,
    first: int,
    counts: Ints,
    balances: Longs,
) -> None:
    run = cells_in_reach(wp.tid(), size, flat.shape[0] // 3, spans, first + low, first + high)
    for cell in range(run[0], run[1]):
        v, hashes = three_from(flat, 3 * cell), wp.vec3ul()
        for i in range(3):
            hashes[i] = mixed_bits(wp.uint64(v[i]))
        for i in range(3):
            row = v[i] - first
            if row >= low and row < high:
                wp.atomic_add(counts, row, 1)
                wp.atomic_add(balances, row, wp.int64(hashes[(i + 1) % 3] - hashes[(i + 2) % 3]))


@kernel
def file_corners(
    low: int,
    high: int,
    spans: Spans,
    size: int,
    flat: Longs,
    first: int,
    files_both: Flags,
    cursors: Ints,
    out: Ints,
) -> None:
    run = cells_in_reach(wp.tid(), size, flat.shape[0] // 3, spans, first + low, first + high)
    for cell in range(run[0], run[1]):
        v = three_from(flat, 3 * cell)
        for i in range(3):
            row = v[i] - first
            if row >= low and row < high:
                more = int(files_both[row])
                at = wp.atomic_add(cursors, row, 1 + more)
                out[at + more] = v[(i + 2) % 3]
                out[at] = v[(i + 1) % 3]


@wp.func
def sort_any_ring(values: Ints, begin: int, end: int, own: int, each: int) -> wp.vec3i:
    """Its size, and the fewest and most sides of its edges, where a value stands for `each`."""
    shell_sort(values, begin, end)
    at, stop, fewest, most = int(begin), int(begin), int(2), int(2)
    while at < end:
        value, sides = int(values[at]), int(0)
        while at < end:
            if values[at] != value:
                break
            sides += each
            at += 1
        if value != own:
            values[stop] = value
            stop += 1
            fewest = wp.min(fewest, sides)
            most = wp.max(most, sides)
    return wp.vec3i(stop - begin, fewest, most)


@kernel
def sort_rings(
    start: int,
    size: int,
    offsets: Ints,
    values: Ints,
    first: int,
    files_both: Flags,
    sizes: Ints,
    is_lone: Flags,
    is_crowded: Flags,
) -> None:
    """Leaves each ring at the front of its row. Short rows are sorted together, as columns."""
    base = (start + wp.tid()) * size
    n = wp.min(size, sizes.shape[0] - base)
    table = scratch(wp.empty((HEIGHT, ROW_BLOCK), dtype=wp.int32))
    for j in range(n):
        begin = int(offsets[base + j])
        table[LENGTH, j] = offsets[base + j + 1] - begin
        if begin + SHORT <= values.shape[0]:  # what lies past the row's end is masked below
            for i in range(SHORT):
                table[i, j] = values[begin + i]
        else:
            table[LENGTH, j] = LARGEST
    for j in range(n):
        row, length = Row(), int(table[LENGTH, j])
        for i in range(SHORT):
            value = int(table[i, j])
            row[i] = wp.where(i < length, value, LARGEST - i)
        row = sorted_row(row)
        is_plain = int(length <= SHORT)
        for i in range(SHORT):
            table[i, j] = row[i]
            is_plain &= int(row[i] != first + base + j)
            if wp.static(i > 0):
                is_plain &= int(row[i] != row[i - 1])
        table[IS_PLAIN, j] = is_plain
    for j in range(n):
        point = base + j
        begin, end = int(offsets[point]), int(offsets[point + 1])
        if table[IS_PLAIN, j] == 1 and not files_both[point]:
            sizes[point] = end - begin
            for i in range(SHORT):
                if begin + i < end:
                    values[begin + i] = table[i, j]
        else:
            found = sort_any_ring(values, begin, end, first + point, 2 - int(files_both[point]))
            sizes[point] = found[0]
            is_lone[point] = found[1] < 2
            is_crowded[point] = found[2] > 2
