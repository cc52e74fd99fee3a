"""The kernels of `from_faces.py`. A side's code is twice its face, plus 1 if that points inward."""

from typing import Any

import warp as wp

from meshdp.core.kernels import ROW_BLOCK
from meshdp.core.kernels.dialect import Flags, Ints, Ints2, kernel, scratch

Corners: Any = wp.types.vector(8, wp.int32)
NO_POINT = wp.constant(-1)


@kernel
def count_sides(start: int, cells: Ints, counts: Ints) -> None:
    """Cells out of range are another rank's. For one thread."""
    cell = cells[start + wp.tid()]
    if cell >= 0 and cell < counts.shape[0]:
        counts[cell] = counts[cell] + 1


@wp.func
def add_side(cell: int, code: int, ends: Ints, codes: Ints) -> None:
    if cell >= 0 and cell < ends.shape[0]:
        at = ends[cell]
        codes[at] = code
        ends[cell] = at + 1


@kernel
def list_sides(start: int, owner: Ints, neighbour: Ints, ends: Ints, codes: Ints) -> None:
    """Each cell's sides in the order of the faces, from where `ends` says. For one thread."""
    face = start + wp.tid()
    add_side(owner[face], 2 * face, ends, codes)
    if face < neighbour.shape[0]:
        add_side(neighbour[face], 2 * face + 1, ends, codes)


@wp.func
def put_quads(table: Ints2, j: int, first: int, codes: Ints, offsets: Ints, ids: Ints) -> bool:
    """Give column j the outward points of six sides, unless one is not a quad."""
    for side in range(6):
        code = codes[first + side]
        at, turn = int(offsets[code >> 1]), 2 * (code & 1)
        if offsets[(code >> 1) + 1] - at != 4:
            return False
        table[4 * side, j] = ids[at]
        table[4 * side + 1, j] = ids[at + 1 + turn]
        table[4 * side + 2, j] = ids[at + 2]
        table[4 * side + 3, j] = ids[at + 3 - turn]
    return True


@wp.func
def lead_with_least(first: int, codes: Ints, keys: Ints) -> None:
    """Of six sides. The order of the others doesn't matter to a hexahedron."""
    at, least = int(first), int(keys[codes[first] >> 1])
    for side in range(1, 6):
        key = keys[codes[first + side] >> 1]
        at = wp.where(key < least, first + side, at)
        least = wp.min(key, least)
    code = codes[at]
    codes[at] = codes[first]
    codes[first] = code


@wp.func
def corner(table: Ints2, j: int, side: int, k: int) -> int:
    return table[4 * side + (k & 3), j]


@wp.func
def hexahedron_in(table: Ints2, j: int) -> Corners:
    """The first side is the base. Each of its edges must have a wall, which gives the two points
    above it, and a side must be the top. If not, the first point is `NO_POINT`."""
    points, again, n_faults = Corners(NO_POINT), wp.vec4i(NO_POINT), int(0)
    for i in range(4):
        points[i] = corner(table, j, 0, 4 - i)
    for side in range(1, 6):
        for k in range(4):
            tail, head = corner(table, j, side, k), corner(table, j, side, k + 1)
            for i in range(4):
                is_wall = ((tail ^ points[i]) | (head ^ points[(i + 1) & 3])) == 0
                again[i] = wp.where(is_wall, corner(table, j, side, k + 2), again[i])
                points[4 + i] = wp.where(is_wall, corner(table, j, side, k + 3), points[4 + i])
    n_tops = int(0)
    for side in range(1, 6):
        for k in range(4):
            differences = int(0)
            for i in range(4):
                differences |= corner(table, j, side, k + i) ^ points[4 + i]
            n_tops += int(differences == 0)
    for i in range(4):
        n_faults += int(again[i] != points[4 + ((i + 1) & 3)])
    for i in range(8):
        for earlier in range(8):
            if wp.static(earlier < i):
                n_faults += int(points[i] == points[earlier])
    points[0] = wp.where((n_faults | (n_tops ^ 1)) == 0, points[0], NO_POINT)
    return points


@kernel
def find_hexahedra(
    start: int,
    size: int,
    starts: Ints,
    codes: Ints,
    keys: Ints,
    offsets: Ints,
    ids: Ints,
    out: Ints2,
    is_found: Flags,
) -> None:
    """A block of cells, whose sides become columns and are matched in SIMD."""
    base = (start + wp.tid()) * size
    n = wp.min(size, out.shape[0] - base)
    table = scratch(wp.empty((32, ROW_BLOCK), dtype=wp.int32))
    for j in range(n):
        first, is_filled = int(starts[base + j]), bool(False)
        if starts[base + j + 1] - first == 6:
            if keys.shape[0] > 0:
                lead_with_least(first, codes, keys)
            is_filled = put_quads(table, j, first, codes, offsets, ids)
        if not is_filled:
            for row in range(24):
                table[row, j] = NO_POINT
    for j in range(n):
        points = hexahedron_in(table, j)
        for i in range(8):
            table[24 + i, j] = points[i]
    for j in range(n):
        is_found[base + j] = table[24, j] != NO_POINT
        for i in range(8):
            out[base + j, i] = table[24 + i, j]
