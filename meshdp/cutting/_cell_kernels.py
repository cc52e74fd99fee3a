"""The sides that cells reach, and the pieces into which a level cuts a simplex."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import Flags, Ints, Longs, Longs2, array, kernel
from meshdp.cutting import _level

Bytes: Any = array(wp.uint8)
Steps: Any = array(wp.vec2i, 3)
Pairs2: Any = array(wp.vec2i, 2)
BELOW, ON = wp.constant(_level.BELOW), wp.constant(_level.ON)


@kernel
def of_simplices(start: int, cells: Longs2, sides: Bytes, found: Bytes) -> None:
    cell = start + wp.tid()
    bits = wp.uint8(0)
    for i in range(cells.shape[1]):
        bits |= sides[int(cells[cell, i])]
    found[cell] = bits


@kernel
def of_polytopes(start: int, offsets: Longs, ids: Ints, sides: Bytes, found: Bytes) -> None:
    cell = start + wp.tid()
    bits = wp.uint8(0)
    at, end = int(offsets[cell]), int(offsets[cell + 1])
    while at + 4 <= end:
        bits |= sides[ids[at]] | sides[ids[at + 1]] | sides[ids[at + 2]] | sides[ids[at + 3]]
        at += 4
    while at < end:
        bits |= sides[ids[at]]
        at += 1
    found[cell] = bits


@wp.func
def precedes(sides: Bytes, a: int, b: int) -> bool:
    is_below = int(sides[a]) == BELOW
    return wp.where(is_below == (int(sides[b]) == BELOW), a < b, is_below)


@kernel
def cut_simplices(
    start: int,
    cells: Longs2,
    sides: Bytes,
    is_turned: Flags,
    steps: Steps,
    pieces: Pairs2,
    is_kept: Flags,
) -> None:
    """`steps[p, k]` has the ends of piece k's edges, among sorted corners of which p are below."""
    cell = start + wp.tid()
    corners, n_below, is_odd = wp.vec4i(), int(0), bool(is_turned[cell])
    for i in range(cells.shape[1]):
        moving, at = int(cells[cell, i]), int(i)
        n_below += int(int(sides[moving]) == BELOW)
        while at > 0:
            if not precedes(sides, moving, corners[at - 1]):
                break
            corners[at] = corners[at - 1]
            is_odd = not is_odd
            at -= 1
        corners[at] = moving
    width = pieces.shape[1]
    for k in range(steps.shape[1]):
        row = cell * steps.shape[1] + k
        is_whole = bool(steps[n_below, k, 0][0] >= 0)
        for i in range(wp.where(is_whole, width, 0)):
            step = steps[n_below, k, i]
            high = corners[step[1]]
            pair = wp.vec2i(wp.where(int(sides[high]) == ON, high, corners[step[0]]), high)
            for j in range(i):
                is_whole = is_whole and not pieces[row, j] == pair
            pieces[row, i] = pair
        if is_whole and is_odd and width > 1:
            first = pieces[row, 0]
            pieces[row, 0] = pieces[row, 1]
            pieces[row, 1] = first
        is_kept[row] = is_whole
