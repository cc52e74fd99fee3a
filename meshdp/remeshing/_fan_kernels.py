"""Building the fans, and finding each point's quadric and kind."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import (
    ZERO,
    DoubleVectors,
    Ints,
    Longs,
    Longs2,
    array,
    claim,
    count_if_within,
    double,
    global_id,
    kernel,
)
from meshdp.remeshing import _fans

# A quadric x·A x + 2 b·x + c is stored as A's xx yy zz xy yz xz, then b, then c.
Quadric: Any = wp.types.vector(10, wp.float64)
Stored: Any = wp.types.vector(10, wp.float32)
Quadrics: Any = array(Stored)
Pairs: Any = array(wp.vec2i)
Triples: Any = array(wp.vec3i)
Bytes: Any = array(wp.uint8)
INNER, RIM, STRAIGHT = (wp.constant(x) for x in (_fans.INNER, _fans.RIM, _fans.STRAIGHT))
FIXED, FROZEN, UNKNOWN = (wp.constant(x) for x in (_fans.FIXED, _fans.FROZEN, _fans.UNKNOWN))
HUB = wp.constant(256)  # checking a fan takes the square of its size
FLAT = double(1e-24)  # the squared sine of an angle that is no angle
LINE_WEIGHT = double(4.0)  # of the plane that holds a line in place, against a triangle's


@wp.struct
class Fans:
    spans: Pairs
    ends: Pairs
    tags: Triples
    places: DoubleVectors
    quadrics: Quadrics
    kinds: Bytes


@wp.func
def is_proper(cells: Longs2, cell: int) -> bool:
    a, b, c = cells[cell, 0], cells[cell, 1], cells[cell, 2]
    return a != b and b != c and c != a


@wp.func
def packed_normal(a: wp.vec3d, b: wp.vec3d) -> int:
    """Three signed numbers of ten bits, which are zero if the triangle has no normal."""
    n = wp.cross(a, b)
    if wp.length_sq(n) <= FLAT * wp.length_sq(a) * wp.length_sq(b):
        return 0
    n *= wp.float64(511.0) / wp.length(n)
    return (int(n[0]) & 1023) | ((int(n[1]) & 1023) << 10) | ((int(n[2]) & 1023) << 20)


@wp.func
def unpacked_normal(bits: int) -> wp.vec3d:
    return wp.vec3d(wp.vec3i((bits << 22) >> 22, (bits << 12) >> 22, (bits << 2) >> 22))


@kernel
def count_entries(low: int, high: int, cells: Longs2, first: int, sizes: Longs) -> None:
    cell = wp.tid()
    if is_proper(cells, cell):
        for i in range(3):
            count_if_within(sizes, int(cells[cell, i]) - first, low, high, 1)


@kernel
def fill_entries(
    low: int,
    high: int,
    cells: Longs2,
    first: int,
    point_ids: Longs,
    cell_ids: Longs,
    patches: Ints,
    places: DoubleVectors,
    cursors: Longs,
    ends: Pairs,
    tags: Triples,
) -> None:
    cell = wp.tid()
    facing = int(-1)
    for i in range(3):
        row = int(cells[cell, i]) - first
        if row >= low and row < high and is_proper(cells, cell):
            at = claim(cursors, row, 1)
            if facing < 0:
                a = places[int(cells[cell, 0])]
                b = places[int(cells[cell, 1])]
                facing = packed_normal(b - a, places[int(cells[cell, 2])] - a)
            after, last = int(cells[cell, (i + 1) % 3]), int(cells[cell, (i + 2) % 3])
            ends[at] = wp.vec2i(int(global_id(point_ids, after)), int(global_id(point_ids, last)))
            tags[at] = wp.vec3i(int(global_id(cell_ids, cell)), patches[cell], facing)


@wp.func
def plane_quadric(n: wp.vec3d, weight: wp.float64) -> Quadric:
    """That of a plane through the point, whose normal has any length."""
    w, size = wp.vec3d(), wp.length_sq(n)
    if size > ZERO:
        w = n * (weight / size)
    xx, yy, zz = w[0] * n[0], w[1] * n[1], w[2] * n[2]
    return Quadric(xx, yy, zz, w[0] * n[1], w[1] * n[2], w[0] * n[2], ZERO, ZERO, ZERO, ZERO)


@kernel
def classify(
    start: int,
    fans: Fans,
    first: int,
    keeps_rims: bool,
    rounding: wp.float64,
    is_new: bool,
    quadrics: Quadrics,
    kinds: Bytes,
) -> None:
    """Walk round each own point that may have changed its kind. With `is_new`, sum its quadric."""
    row = start + wp.tid()
    if int(kinds[row]) == INNER or int(kinds[row]) == FROZEN:
        return
    span, p = fans.spans[first + row], fans.places[first + row]
    quadric, size = Quadric(), span[1] - span[0]
    if is_new:
        for i in range(span[0], span[1]):
            n = wp.cross(fans.places[fans.ends[i][0]] - p, fans.places[fans.ends[i][1]] - p)
            quadric += plane_quadric(n, wp.length(n))
        quadrics[row] = Stored(quadric)
    if size > HUB:
        return

    # Each triangle's last edge is the first of the next. An open fan is walked from its start.
    opening, n_openings, is_disc = int(span[0]), int(0), bool(size > 0)
    for i in range(span[0], span[1]):
        n_before, n_same = int(0), int(0)
        for j in range(span[0], span[1]):
            n_before += int(fans.ends[j][1] == fans.ends[i][0])
            n_same += int(fans.ends[j][0] == fans.ends[i][0])
        is_disc = is_disc and n_before <= 1 and n_same == 1
        n_openings += int(n_before == 0)
        opening = wp.where(n_before == 0, i, opening)
    if not is_disc or n_openings > 1:
        kinds[row] = wp.uint8(FROZEN)
        return
    at, n_walked, n_lines, ways = int(opening), int(0), int(0), wp.vec2i()
    if n_openings == 1:
        n_lines, ways = 1, wp.vec2i(fans.ends[opening][0])
    while at >= 0 and n_walked < size:
        following, last = int(-1), fans.ends[at][1]
        for j in range(span[0], span[1]):
            following = wp.where(fans.ends[j][0] == last, j, following)
        if following < 0 or fans.tags[wp.max(following, 0)][1] != fans.tags[at][1]:
            n_lines, ways = n_lines + 1, wp.vec2i(ways[1], last)
        if following < 0 and is_new:
            for k in range(2):
                ends = fans.ends[wp.where(k == 0, opening, at)]
                n = wp.cross(fans.places[ends[0]] - p, fans.places[ends[1]] - p)
                edge = fans.places[ends[k]] - p
                quadric += plane_quadric(wp.cross(n, edge), LINE_WEIGHT * wp.length_sq(edge))
            quadrics[row] = Stored(quadric)
        n_walked += 1
        at = wp.where(following == opening, -1, following)

    kind = int(wp.where(n_lines == 0, INNER, FIXED))
    if n_walked < size or (size == 2 and n_openings == 0):
        kind = FROZEN
    elif n_lines == 2 and n_openings == 1 and not keeps_rims:
        kind = RIM
    elif n_lines == 2:
        a, b = fans.places[ways[0]] - p, fans.places[ways[1]] - p
        reach = wp.length(p) + wp.min(wp.length(a), wp.length(b))
        if wp.dot(a, b) <= ZERO and wp.length(wp.cross(a, b)) <= rounding * reach * wp.length(
            a - b
        ):
            kind = STRAIGHT
    kinds[row] = wp.uint8(kind)
