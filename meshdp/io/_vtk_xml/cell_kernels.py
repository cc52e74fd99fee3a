"""The kernel of `cells.py`, for int32 or int64 ids."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import INTEGERS, Ints, Longs, Variants, array, kernel, precision

VARIANTS = Variants(INTEGERS)
integer, _ = precision(__name__)
Ids: Any = array(integer)


@kernel
def split_stream(
    start: int, stream: Ids, starts: Longs, first_faces: Longs, sizes: Longs, ids: Ids, strays: Ints
) -> None:
    """Part a polyhedron's faces into sizes and ids. If they don't fill its run, it is a stray."""
    solid = start + wp.tid()
    first, stop, at = int(first_faces[solid]), int(first_faces[solid + 1]), int(starts[solid]) + 1
    to, end = at - (solid + 1) - first, int(starts[solid + 1]) - (solid + 1) - stop
    for face in range(first, stop):
        if stream[at] < integer(0) or stream[at] > integer(end - to):
            strays[0] = 1
            return
        size = int(stream[at])
        sizes[face] = wp.int64(size)
        for k in range(size):
            ids[to + k] = stream[at + 1 + k]
        at += size + 1
        to += size
    if to != end:
        strays[0] = 1
