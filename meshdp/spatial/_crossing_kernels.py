"""Whether two simplices cross, and the search for the cells that cross a given one.

A simplex is a matrix whose rows are its corners, with the last repeated if it has fewer than four.
Lengths up to `near` are rounding.
"""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import (
    FLOATS,
    INF,
    ONE,
    TWO,
    ZERO,
    Doubles2,
    Ints2,
    Longs,
    Variants,
    array,
    kernel,
    larger,
    precision,
    smaller,
)
from meshdp.core.simplices.dialect import is_flat_tetrahedron, is_flat_triangle
from meshdp.spatial._shape_kernels import (
    INNER,
    Links,
    NodeStack,
    corner,
    lower,
    unit,
    upper,
    vector_at,
)

VARIANTS = Variants(FLOATS)
real, vec3 = precision(__name__)
Vectors: Any = array(vec3)
Boxes: Any = array(vec3, 2)
Simplex: Any = wp.types.matrix((4, 3), wp.float64)


@wp.func
def is_apart(a: Simplex, b: Simplex, axis: wp.vec3d, near: wp.float64) -> bool:
    """Whether their shadows on an axis overlap by no more than rounding."""
    x, y = a * axis, b * axis
    low_a, high_a, low_b, high_b = x[0], x[0], y[0], y[0]
    for i in range(1, 4):
        low_a, high_a = smaller(low_a, x[i]), larger(high_a, x[i])
        low_b, high_b = smaller(low_b, y[i]), larger(high_b, y[i])
    overlap, size = smaller(high_a - low_b, high_b - low_a), wp.length_sq(axis)
    return size > ZERO and (overlap <= ZERO or overlap * overlap <= near * near * size)


@wp.func
def gap_to(p: wp.vec3d, a: wp.vec3d, b: wp.vec3d) -> wp.float64:
    along = wp.clamp(wp.dot(p - a, b - a) / wp.length_sq(b - a), ZERO, ONE)
    return wp.length(p - a - (b - a) * along)


@wp.func
def segments_cross(a: Simplex, b: Simplex, near: wp.float64) -> bool:
    u, v = a[1] - a[0], b[1] - b[0]
    if wp.length(u) <= TWO * near or wp.length(v) <= TWO * near:
        return False
    n_shared = int(0)
    for i in range(2):
        if smaller(wp.length(a[i] - b[0]), wp.length(a[i] - b[1])) <= TWO * near:
            n_shared += 1
        elif gap_to(a[i], b[0], b[1]) <= near:
            return True
        is_free = smaller(wp.length(b[i] - a[0]), wp.length(b[i] - a[1])) > TWO * near
        if is_free and gap_to(b[i], a[0], a[1]) <= near:
            return True
    normal = wp.cross(u, v)
    if n_shared > 0 or wp.length_sq(normal) == ZERO:
        return n_shared == 2
    along = wp.dot(wp.cross(b[0] - a[0], v), normal) / wp.length_sq(normal)
    return along > ZERO and along < ONE and gap_to(a[0] + u * along, b[0], b[1]) <= near


@wp.func
def cuts_into(a: Simplex, b: Simplex, near: wp.float64) -> bool:
    """Whether triangle a meets the inside of triangle b in more than a point."""
    normal = unit(wp.cross(b[1] - b[0], b[2] - b[0]))
    heights = wp.vec3d()
    for i in range(3):
        height = wp.dot(a[i] - b[0], normal)
        is_shared = a[i] == b[0] or a[i] == b[1] or a[i] == b[2]
        heights[i] = wp.where(is_shared or wp.abs(height) <= near, ZERO, height)
    ends = wp.mat33d()
    n_ends = int(0)
    for i in range(3):
        here, there = heights[i], heights[(i + 1) % 3]
        if here == ZERO:
            ends[n_ends] = a[i]
            n_ends += 1
        elif there != ZERO and (here > ZERO) != (there > ZERO):
            ends[n_ends] = a[i] + (a[(i + 1) % 3] - a[i]) * (here / (here - there))
            n_ends += 1
    if n_ends < 2:
        return False
    if n_ends == 3:  # in one plane
        for i in range(3):
            if is_apart(a, b, wp.cross(normal, b[(i + 1) % 3] - b[i]), near):
                return False
            if is_apart(a, b, wp.cross(normal, a[(i + 1) % 3] - a[i]), near):
                return False
        return True
    low = wp.float64(0.0)
    high = wp.float64(1.0)
    for i in range(3):  # clip the line of a in b's plane to b's inside
        inward = unit(wp.cross(normal, b[(i + 1) % 3] - b[i]))
        first, last = wp.dot(ends[0] - b[i], inward) - near, wp.dot(ends[1] - b[i], inward) - near
        if first <= ZERO and last <= ZERO:
            return False
        if first < ZERO:
            low = larger(low, first / (first - last))
        if last < ZERO:
            high = smaller(high, first / (first - last))
    return (high - low) * wp.length(ends[1] - ends[0]) > near


@wp.func
def face_normal(a: Simplex, i: int) -> wp.vec3d:
    return wp.cross(a[(i + 1) % 4] - a[i], a[(i + 2) % 4] - a[i])


@wp.func
def edge(a: Simplex, i: int) -> wp.vec3d:
    return a[(i + 1 + i // 4) % 4] - a[i % 4]


@wp.func
def tetrahedra_overlap(a: Simplex, b: Simplex, near: wp.float64) -> bool:
    for i in range(4):
        if is_apart(a, b, face_normal(a, i), near) or is_apart(a, b, face_normal(b, i), near):
            return False
    for pair in range(36):
        if is_apart(a, b, wp.cross(edge(a, pair // 6), edge(b, pair % 6)), near):
            return False
    return True


@wp.func
def is_flat(a: Simplex, width: int) -> bool:
    if width == 4:
        return is_flat_tetrahedron(a[0], a[1], a[2], a[3])
    return width == 3 and is_flat_triangle(a[0], a[1], a[2])


@wp.func
def cross(first: Simplex, second: Simplex, width: int, rounding: wp.float64) -> bool:
    a, b = Simplex(), Simplex()
    size = wp.vec3d()
    for i in range(4):
        size = upper(size, upper(wp.abs(first[i]), wp.abs(second[i])))
        a[i] = first[i] - first[0]
        b[i] = second[i] - first[0]
    near = rounding * larger(larger(size[0], size[1]), size[2])
    if width == 2:
        return segments_cross(a, b, near)
    found = bool(False)
    if width == 3:
        found = cuts_into(a, b, near) or cuts_into(b, a, near)
    else:
        found = tetrahedra_overlap(a, b, near)
    return found and not is_flat(first, width) and not is_flat(second, width)


@wp.func
def overlaps(low: wp.vec3d, high: wp.vec3d, other_low: wp.vec3d, other_high: wp.vec3d) -> bool:
    gaps = upper(low - other_high, other_low - high)
    return larger(larger(gaps[0], gaps[1]), gaps[2]) <= ZERO


@kernel
def crossings(
    start: int,
    order: Longs,
    rows: Doubles2,
    links: Links,
    boxes: Boxes,
    points: Vectors,
    cells: Ints2,
    ids: Longs,
    rounding: wp.float64,
    places: Longs,
    found: Longs,
) -> None:
    """The later cells that cross each row's. With nothing in `found`, count them into `places`.

    A row is a cell's centre, its id and its corners. Its crossings are listed from its place on.
    """
    row = int(order[start + wp.tid()])
    width, own = cells.shape[1], wp.int64(rows[row, 3])
    a = Simplex()
    low, high = wp.vec3d(INF), wp.vec3d(-INF)
    for i in range(4):
        a[i] = vector_at(rows, row, 4 + 3 * wp.min(i, width - 1))
        low, high = lower(low, a[i]), upper(high, a[i])
    count = int(0)
    stack = NodeStack()
    top = int(1)
    while top > 0:
        top -= 1
        node = stack[top]
        if overlaps(low, high, wp.vec3d(boxes[node, 0]), wp.vec3d(boxes[node, 1])):
            link = links[node]
            if link[1] == INNER:
                stack[top] = link[0]
                stack[top + 1] = link[0] + 1
                top += 2
            for cell in range(link[0], link[0] + link[1]):
                if ids[cell] > own:
                    b = Simplex()
                    for i in range(4):
                        b[i] = corner(points, cells, cell, i)
                    least = lower(lower(b[0], b[1]), lower(b[2], b[3]))
                    most = upper(upper(b[0], b[1]), upper(b[2], b[3]))
                    if overlaps(low, high, least, most):
                        if cross(a, b, width, rounding):
                            if found.shape[0] > 0:
                                found[int(places[row]) + count] = ids[cell]
                            count += 1
    if found.shape[0] == 0:
        places[row] = wp.int64(count)
