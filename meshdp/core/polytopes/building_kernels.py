"""The kernels of `building.py`. Cell c has the faces `starts[c] : starts[c + 1]`."""

from typing import Any

import warp as wp

from meshdp.core.cells import HEXAHEDRON, POLYHEDRON, PYRAMID, TETRAHEDRON, WEDGE
from meshdp.core.kernels.dialect import (
    INTEGERS,
    Flags,
    Longs,
    Variants,
    array,
    edge_hash,
    kernel,
    precision,
)

VARIANTS = Variants(INTEGERS)
integer, _ = precision(__name__)
Ids: Any = array(integer)
Types: Any = array(wp.uint8)
Corners: Any = wp.types.vector(8, integer)
NO_POINT = wp.constant(integer(-1))


@wp.func
def after(offsets: Longs, ids: Ids, face: int, k: int) -> integer:  # type: ignore[valid-type]
    """The point that follows entry k round its face."""
    return ids[wp.where(k + 1 < int(offsets[face + 1]), k + 1, int(offsets[face]))]


@wp.func
def is_closed(offsets: Longs, ids: Ids, first: int, stop: int) -> bool:
    """Whether each edge is walked once each way."""
    total = wp.uint64(0)
    for face in range(first, stop):
        for k in range(int(offsets[face]), int(offsets[face + 1])):
            total += edge_hash(wp.int64(ids[k]), wp.int64(after(offsets, ids, face, k)))
    return total == wp.uint64(0)


@kernel
def find_closed(start: int, starts: Longs, offsets: Longs, ids: Ids, out: Flags) -> None:
    cell = start + wp.tid()
    out[cell] = is_closed(offsets, ids, int(starts[cell]), int(starts[cell + 1]))


@kernel
def turn_inward_faces(start: int, codes: Longs, offsets: Longs, ids: Ids) -> None:
    """Those whose code is odd, from the same first point."""
    face = start + wp.tid()
    low, high = int(offsets[face]) + 1, int(offsets[face + 1]) - 1
    while low < high and int(codes[face] & wp.int64(1)) == 1:
        kept = ids[low]
        ids[low] = ids[high]
        ids[high] = kept
        low += 1
        high -= 1


@kernel
def recognise(
    start: int,
    starts: Longs,
    offsets: Longs,
    ids: Ids,
    corner_offsets: Longs,
    corners: Ids,
    types: Types,
) -> None:
    """Give a cell its type, and put its distinct points in that type's order.

    One face is the base, and from each of its points one edge must lead off it, to the top.
    """
    cell = start + wp.tid()
    first, stop, at = int(starts[cell]), int(starts[cell + 1]), int(corner_offsets[cell])
    n_points, n_ids = int(corner_offsets[cell + 1]) - at, int(offsets[stop] - offsets[first])
    shape = wp.vec3i(stop - first, n_points, n_ids)
    kind, width = int(POLYHEDRON), int(4)
    if shape == wp.vec3i(6, 8, 24):
        kind = HEXAHEDRON
    elif shape == wp.vec3i(5, 5, 16):
        kind = PYRAMID
    elif shape == wp.vec3i(5, 6, 18) or shape == wp.vec3i(4, 4, 12):
        kind = wp.where(n_points == 6, WEDGE, TETRAHEDRON)
        width = 3
    types[cell] = wp.uint8(POLYHEDRON)
    base = int(-1)
    for face in range(first, stop):
        size = int(offsets[face + 1] - offsets[face])
        base = wp.where(base < 0 and size == width, face, base)
        kind = wp.where(size > 4 or (kind == HEXAHEDRON and size < 4), POLYHEDRON, kind)
    if kind == POLYHEDRON or base < 0 or not is_closed(offsets, ids, first, stop):
        return
    order = Corners(NO_POINT)
    for i in range(width):
        order[i] = ids[int(offsets[base]) + (width - i) % width]
    for face in range(first, stop):
        for k in range(int(offsets[face]), int(offsets[face + 1])):
            tail, head = ids[k], after(offsets, ids, face, k)
            place, is_off = int(-1), bool(True)
            for i in range(width):
                place = wp.where(order[i] == tail, i, place)
                is_off = is_off and order[i] != head
            if place >= 0 and is_off:
                if order[width + place] != NO_POINT:
                    return
                order[width + place] = head
    for i in range(width):  # each point of a pyramid's base leads to its one apex
        if n_points == width + 1 and order[width + i] != order[width]:
            return
    for i in range(n_points):
        for j in range(i):
            if order[i] == order[j] or order[i] == NO_POINT:
                return
    for i in range(n_points):
        corners[at + i] = order[i]
    types[cell] = wp.uint8(kind)
