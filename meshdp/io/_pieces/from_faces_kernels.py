"""The kernels of `from_faces.py`. A side's code is twice its face, plus 1 if that points inward."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import Flags, Ints, Longs, kernel

Corners: Any = wp.types.vector(8, wp.int32)
NO_POINT = wp.constant(-1)


@kernel
def count_sides(start: int, cells: Ints, counts: Ints) -> None:
    """Cells out of range are another rank's. For one thread."""
    cell = cells[start + wp.tid()]
    if cell >= 0 and cell < counts.shape[0]:
        counts[cell] = counts[cell] + 1


@wp.func
def add_side(cell: int, code: int, keys: Longs, starts: Longs, filled: Ints, codes: Ints) -> None:
    if cell < 0 or cell >= filled.shape[0]:
        return
    first = int(starts[cell])
    at = first + filled[cell]
    filled[cell] = filled[cell] + 1
    if keys.shape[0] > 0:
        while at > first:
            if keys[codes[at - 1] >> 1] <= keys[code >> 1]:
                break
            codes[at] = codes[at - 1]
            at -= 1
    codes[at] = code


@kernel
def list_sides(
    start: int, owner: Ints, neighbour: Ints, keys: Longs, starts: Longs, filled: Ints, codes: Ints
) -> None:
    """Each cell's sides in the order of their faces' keys, or else of the faces. For one thread."""
    face = start + wp.tid()
    add_side(owner[face], 2 * face, keys, starts, filled, codes)
    if face < neighbour.shape[0]:
        add_side(neighbour[face], 2 * face + 1, keys, starts, filled, codes)


@wp.func
def corner(ids: Ints, first: int, code: int, k: int) -> int:
    """Point k of an outward quad."""
    return ids[first + (wp.where((code & 1) == 1, 4 - k, k) & 3)]


@wp.func
def place_in_base(points: Corners, point: int) -> int:
    """0 to 3, or 4 for a point that isn't in it."""
    found = int(4)
    for i in range(4):
        found = wp.where(points[i] == point, i, found)
    return found


@kernel
def find_hexahedra(
    start: int, starts: Longs, codes: Ints, offsets: Ints, ids: Ints, out: Ints, is_found: Flags
) -> None:
    """The first side is the base. Each of its edges must have a wall, which gives the two points
    above it, and the last side must be the top."""
    cell = start + wp.tid()
    first = int(starts[cell])
    is_found[cell] = False
    if int(starts[cell + 1]) - first != 6:
        return
    for side in range(6):
        face = codes[first + side] >> 1
        if int(offsets[face + 1] - offsets[face]) != 4:
            return
    points, again = Corners(NO_POINT), Corners(NO_POINT)
    for i in range(4):
        points[i] = corner(ids, int(offsets[codes[first] >> 1]), codes[first], 4 - i)
    top = int(NO_POINT)
    for side in range(1, 6):
        code = codes[first + side]
        at = int(offsets[code >> 1])
        places = int(0)
        for k in range(4):
            places |= place_in_base(points, corner(ids, at, code, k)) << (4 * k)
        if places == 0x4444:
            top = code
        else:
            turn = int(0)  # until the wall starts with its edge on the base
            while turn < 4 and (places & 0x4444) != 0x4400:
                places = (places >> 4) | ((places & 15) << 12)
                turn += 1
            low, high = places & 3, (places >> 4) & 3
            if turn == 4 or high != ((low + 1) & 3):
                return
            again[4 + high] = corner(ids, at, code, turn + 2)
            points[4 + low] = corner(ids, at, code, turn + 3)
    if top == NO_POINT:
        return
    at, shift, is_sound = int(offsets[top >> 1]), int(0), bool(True)
    for k in range(4):
        shift = wp.where(corner(ids, at, top, k) == points[4], k, shift)
    for i in range(4):
        above = points[4 + i]
        is_sound = is_sound and above == again[4 + i] and above == corner(ids, at, top, shift + i)
        is_sound = is_sound and above != points[4 + ((i + 1) & 3)]
        is_sound = is_sound and above != points[4 + ((i + 2) & 3)]
    for i in range(8):
        out[8 * cell + i] = points[i]
    is_found[cell] = is_sound
