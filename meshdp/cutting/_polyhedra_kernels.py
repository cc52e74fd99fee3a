"""Cutting a polyhedron along its own edges.

Each face is cut on its own, in the same way from both of its cells. The segments that this leaves
join into the loops of the cell's section. Their corners are pairs, as for simplices.
"""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import (
    FLOATS,
    ZERO,
    Doubles,
    Flags,
    Ints,
    Longs,
    Variants,
    array,
    double,
    kernel,
    precision,
)
from meshdp.cutting import _level

VARIANTS = Variants(FLOATS)
real, vec3 = precision(__name__)
Points: Any = array(vec3)
Reals2: Any = array(real, 2)
Bytes: Any = array(wp.uint8)
Pairs: Any = array(wp.vec2i)
BELOW, ON, ABOVE = (wp.constant(x) for x in (_level.BELOW, _level.ON, _level.ABOVE))
CLEARLY = double(1 - 1e-6)  # a margin that the order of a sum can't cross in a symmetric face


@wp.struct
class Table:
    """A `SideTable`."""

    offsets: Ints
    ids: Ints
    starts: Ints
    firsts: Ints
    pool_offsets: Ints
    pool: Ints


@wp.struct
class Heights:
    values: Reals2
    origin: Doubles
    direction: Doubles


@wp.func
def face_of(table: Table, cell: int, nth: int) -> wp.vec3i:
    """Where the cell's points start, where the face starts in the pool, and its size."""
    entry = table.firsts[cell] + nth
    first = table.pool_offsets[entry]
    return wp.vec3i(table.offsets[cell], first, table.pool_offsets[entry + 1] - first)


@wp.func
def corner(table: Table, face: wp.vec3i, i: int) -> int:
    """i may run on into a second lap."""
    code = table.pool[face[1] + wp.where(i >= face[2], i - face[2], i)]
    if code < 0:
        return -1 - code
    return table.ids[face[0] + code]


@wp.func
def pair_of(sides: Bytes, low: int, high: int) -> wp.vec2i:
    return wp.vec2i(wp.where(int(sides[high]) == ON, high, low), high)


@wp.func
def crossing(points: Points, heights: Heights, low: int, high: int) -> wp.vec3d:
    under, over = wp.float64(ZERO), wp.float64(ZERO)
    for i in range(heights.origin.shape[0]):
        under += (wp.float64(heights.values[low, i]) - heights.origin[i]) * heights.direction[i]
        over += (wp.float64(heights.values[high, i]) - heights.origin[i]) * heights.direction[i]
    a = wp.vec3d(points[low])
    return a + (wp.vec3d(points[high]) - a) * (under / (under - over))


@wp.func
def falls_apart(
    table: Table, face: wp.vec3i, first: int, sides: Bytes, points: Points, heights: Heights
) -> bool:
    """Whether the cuts are shorter if each run of corners below the level is a piece of its own."""
    apart, joined = wp.float64(ZERO), wp.float64(ZERO)
    a = corner(table, face, first)
    last = crossing(points, heights, a, corner(table, face, first + face[2] - 1))
    for i in range(first + 1, first + face[2] + 1):
        b = corner(table, face, i)
        was_below = int(sides[a]) == BELOW
        if was_below != (int(sides[b]) == BELOW):
            at = crossing(points, heights, wp.where(was_below, a, b), wp.where(was_below, b, a))
            step = wp.length(at - last)
            apart += wp.where(was_below, step, ZERO)
            joined += wp.where(was_below, ZERO, step)
            last = at
        a = b
    return apart < CLEARLY * joined


@kernel
def survey(
    start: int, table: Table, sides: Bytes, points: Points, room: Longs, is_inverted: Flags
) -> None:
    """A bound on each cell's number of segments, and whether its faces point inwards."""
    cell = start + wp.tid()
    count, volume = int(0), wp.float64(ZERO)
    apex = wp.vec3d(points[table.ids[table.offsets[cell]]])
    for nth in range(table.starts[cell + 1] - table.starts[cell]):
        face = face_of(table, cell, nth)
        last = corner(table, face, face[2] - 1)
        before, hub = int(sides[last]), wp.vec3d(points[last])
        area, spoke = wp.vec3d(), wp.vec3d()
        for i in range(face[2]):
            point = corner(table, face, i)
            side = int(sides[point])
            count += int(side == ON) + int(side == BELOW and before != BELOW)
            before = side
            if i + 1 < face[2]:
                after = wp.vec3d(points[point]) - hub
                if i > 0:
                    area += wp.cross(spoke, after)
                spoke = after
        volume += wp.dot(area, hub - apex)
    room[cell] = wp.int64(count)
    is_inverted[cell] = volume < ZERO


@wp.func
def add_segment(tails: Pairs, heads: Pairs, first: int, end: int, a: wp.vec2i, b: wp.vec2i) -> int:
    """The new end of the list. An old edge that two faces give, each way round, is no segment."""
    if a == b:
        return end
    if a[0] == a[1] and b[0] == b[1]:
        for i in range(first, end):
            if tails[i] == b and heads[i] == a:
                tails[i] = tails[end - 1]
                heads[i] = heads[end - 1]
                return end - 1
    tails[end] = a
    heads[end] = b
    return end + 1


@wp.func
def join_loops(tails: Pairs, heads: Pairs, first: int, end: int, sizes: Ints) -> None:
    """Order the segments into loops, and write each loop's size at its first."""
    opening = int(first)
    for at in range(first, end):
        head, found = heads[at], int(end)
        if not head == tails[opening]:
            found = at + 1
            while found < end:
                if tails[found] == head:
                    break
                found += 1
        if found == end:
            sizes[opening] = wp.where(at - opening >= 2, at + 1 - opening, 0)
            opening = at + 1
        else:
            next_head = heads[found]
            tails[found] = tails[at + 1]
            heads[found] = heads[at + 1]
            tails[at + 1] = head
            heads[at + 1] = next_head


@wp.func
def add_corner(kept: Pairs, at: int, pair: wp.vec2i) -> int:
    if kept.shape[0] > 0:
        kept[at] = pair
    return at + 1


@kernel
def cut_polyhedra(
    start: int,
    table: Table,
    sides: Bytes,
    points: Points,
    heights: Heights,
    slots: Longs,
    tails: Pairs,
    heads: Pairs,
    loop_sizes: Ints,
    kept_slots: Longs,
    kept: Pairs,
    kept_sizes: Ints,
) -> None:
    """The loops of the section go to `tails`, and the faces below it to `kept` if that has room."""
    cell = start + wp.tid()
    reached = int(0)
    for j in range(table.offsets[cell], table.offsets[cell + 1]):
        reached |= int(sides[table.ids[j]])
    if (reached & ABOVE) == 0:  # it only touches the level
        return
    first_segment = int(slots[cell])
    end, at = int(first_segment), int(0)
    if kept.shape[0] > 0:
        at = int(kept_slots[cell])
    for nth in range(table.starts[cell + 1] - table.starts[cell]):
        face = face_of(table, cell, nth)
        n, first, n_runs, bits = face[2], int(0), int(0), int(0)
        before = int(sides[corner(table, face, n - 1)])
        for j in range(n):
            side = int(sides[corner(table, face, j)])
            is_entry = side == BELOW and before != BELOW
            first = wp.where(is_entry, j, first)
            n_runs += int(is_entry)
            bits |= side
            before = side
        if n_runs == 0 and (bits != BELOW or kept.shape[0] == 0):
            continue
        is_apart = bool(False)
        if n_runs > 1 and (bits & ABOVE) != 0:
            is_apart = falls_apart(table, face, first, sides, points, heights)

        opening, i = int(at), int(first)
        entering = pair_of(sides, corner(table, face, i), corner(table, face, i + n - 1))
        while i < first + n:
            if is_apart:
                opening = at
            point, low = corner(table, face, i), int(0)
            while i < first + n and int(sides[point]) == BELOW:
                at = add_corner(kept, at, wp.vec2i(point, point))
                low = point
                i += 1
                point = corner(table, face, i)
            if n_runs > 0:
                leaving, run, high, is_level = (
                    pair_of(sides, low, point),
                    int(i),
                    int(0),
                    bool(True),
                )
                at = add_corner(kept, at, leaving)
                while int(sides[point]) != BELOW:
                    is_level = is_level and int(sides[point]) == ON
                    high = point
                    i += 1
                    point = corner(table, face, i)
                again = pair_of(sides, point, high)
                if is_level and not is_apart:  # the level runs along the face's own edges
                    for j in range(run + 1, i):
                        step = wp.vec2i(corner(table, face, j))
                        end = add_segment(tails, heads, first_segment, end, step, leaving)
                        at = add_corner(kept, at, step)
                        leaving = step
                else:
                    closing = wp.where(is_apart, entering, again)
                    end = add_segment(tails, heads, first_segment, end, closing, leaving)
                    if not closing == leaving:
                        at = add_corner(kept, at, closing)
                entering = again
            if kept.shape[0] > 0:
                kept_sizes[opening] = wp.where(at - opening >= 3, at - opening, 0)
    join_loops(tails, heads, first_segment, end, loop_sizes)
