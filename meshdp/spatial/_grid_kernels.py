"""Neighbours in the order of a grid's cells. An entry is (the cell's place, global id).

The arithmetic is float32, and each rounding matters: it decides a point on a cell's face or on the
ball's surface.
"""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import INF, Doubles2, Ints, Longs, array, double, kernel
from meshdp.spatial._point_kernels import Entries, precedes, sift, sort_run
from meshdp.spatial._shape_kernels import INNER, Links, NodeStack, box_gap, is_finite, vector_at

Floats: Any = array(wp.float32)
Boxes: Any = array(wp.vec3f, 2)
ROW = double(1024)  # more cells than a ball spans along an axis


@wp.func
def cell_of(p: wp.vec3f, per_length: float) -> wp.vec3f:
    scaled = p * per_length
    return wp.vec3f(wp.floor(scaled[0]), wp.floor(scaled[1]), wp.floor(scaled[2]))


@wp.func
def place_of(cell: wp.vec3f, first: wp.vec3f) -> wp.float64:
    """Counted from a query's first cell, with x running fastest."""
    steps = wp.vec3d(wp.max(cell, first) - first)
    return (steps[2] * ROW + steps[1]) * ROW + steps[0]


@kernel
def first_in_grid(
    start: int,
    order: Longs,
    rows: Doubles2,
    links: Links,
    boxes: Boxes,
    points: Floats,
    ids: Longs,
    radius: float,
    per_length: float,
    offsets: Longs,
    entries: Entries,
    counts: Ints,
) -> None:
    """Fill each row's run with its first entries, padded with (inf, -1). With no `offsets`, count
    all that it has."""
    row = int(order[start + wp.tid()])
    wide = vector_at(rows, row, 0)
    q = wp.vec3f(wide)
    first = cell_of(q - wp.vec3f(radius), per_length)
    last = cell_of(q + wp.vec3f(radius), per_length)
    at = int(0)
    room = int(0)
    if offsets.shape[0] > 0:
        at = int(offsets[row])
        room = int(offsets[row + 1]) - at
    worst = wp.vec2d(INF, wp.float64(-1.0))
    for i in range(room):
        entries[at + i] = worst
    found = int(0)
    stack = NodeStack()
    top = int(wp.where(is_finite(wide), 1, 0))
    while top > 0:
        top -= 1
        node = stack[top]
        if box_gap(boxes, node, wide) > rows[row, 3]:
            continue
        if place_of(cell_of(boxes[node, 0], per_length), first) > worst[0]:
            continue
        link = links[node]
        if link[1] == INNER:
            is_left = boxes[link[0], 0][2] <= boxes[link[0] + 1, 0][2]
            stack[top] = link[0] + int(is_left)
            stack[top + 1] = link[0] + 1 - int(is_left)
            top += 2
        for item in range(link[0], link[0] + link[1]):
            p = wp.vec3f(points[3 * item], points[3 * item + 1], points[3 * item + 2])
            if wp.length_sq(p - q) <= radius * radius:
                cell = cell_of(p, per_length)
                if wp.min(wp.max(cell, first), last) == cell:
                    found += 1
                    entry = wp.vec2d(place_of(cell, first), wp.float64(ids[item]))
                    if room > 0 and precedes(entry, worst):
                        sift(entries, at, room, 0, entry)
                        worst = entries[at]
    sort_run(entries, at, room)
    counts[row] = found
