"""Looking up the loops of small solids in the table of cases."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import (
    FLOATS,
    Ints,
    Ints2,
    Longs,
    Longs2,
    Variants,
    array,
    double,
    global_id,
    kernel,
    precision,
)
from meshdp.cutting import _cases, _level

VARIANTS = Variants(FLOATS)
Points: Any = array(precision(__name__)[1])
Bytes: Any = array(wp.uint8)
Quads: Any = array(wp.vec4i)
Pairs2: Any = array(wp.vec2i, 2)
BELOW, ON = wp.constant(_level.BELOW), wp.constant(_level.ON)
MOST_CORNERS = wp.constant(_cases.MOST_CORNERS)
QUARTER, CLEARLY = double(0.25), double(1e-20)


@wp.struct
class Table:
    firsts: Ints
    faces: Quads
    sizes: Ints
    edges: Pairs2


@kernel
def copy_corners(start: int, rows: Longs, offsets: Longs, ids: Ints, corners: Ints2) -> None:
    """In a loop this short the reads of many cells overlap, where each misses the cache."""
    i = start + wp.tid()
    first, last = int(offsets[int(rows[i])]), int(offsets[int(rows[i]) + 1]) - 1
    for j in range(MOST_CORNERS):
        corners[i, j] = ids[wp.min(first + j, last)]


@kernel
def find_cases(
    start: int,
    table: Table,
    corners: Ints2,
    cases: Ints,
    types: Bytes,
    sides: Bytes,
    points: Points,
    sizes: Longs,
) -> None:
    i = start + wp.tid()
    kind = int(types[i])
    sizes[i] = wp.int64(0)
    if table.firsts[kind] < 0:
        return
    face = table.faces[kind]
    a = wp.vec3d(points[corners[i, face[0]]])
    found, bits, middle = int(0), int(0), wp.vec3d()
    for j in range(MOST_CORNERS):
        side = int(sides[corners[i, j]])
        found |= int(side == BELOW) << j
        bits |= side
        middle += wp.vec3d(points[corners[i, j]]) - a
    b = wp.vec3d(points[corners[i, face[1]]]) - a
    c = wp.vec3d(points[corners[i, face[2]]]) - a
    d = wp.vec3d(points[corners[i, face[3]]]) - a
    area, outwards = wp.cross(c, d - b), (b + c + d) * QUARTER - middle / wp.float64(MOST_CORNERS)
    volume = wp.dot(area, outwards)
    if (bits & ON) == 0 and volume * wp.abs(volume) > CLEARLY * wp.length_sq(area) * wp.length_sq(
        outwards
    ):
        cases[i] = table.firsts[kind] + found
        sizes[i] = wp.int64(table.sizes[cases[i]])


@kernel
def write_loops(
    start: int,
    table: Table,
    corners: Ints2,
    cases: Ints,
    point_ids: Longs,
    sizes: Longs,
    starts: Longs,
    pairs: Longs2,
) -> None:
    i = start + wp.tid()
    at = int(starts[i])
    for j in range(int(sizes[i])):
        edge = table.edges[cases[i], j]
        pairs[at + j, 0] = global_id(point_ids, corners[i, edge[0]])
        pairs[at + j, 1] = global_id(point_ids, corners[i, edge[1]])
