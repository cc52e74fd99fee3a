"""Closest cells, pseudonormals and ray hits in a tree of cells. `_hits.py` names the columns."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import (
    FLOATS,
    HALF,
    INF,
    NAN,
    ONE,
    PI,
    ZERO,
    Doubles2,
    DoubleVectors,
    Ints2,
    Longs,
    Longs2,
    Spans,
    Variants,
    array,
    kernel,
    larger,
    precision,
    smaller,
)
from meshdp.spatial import _hits
from meshdp.spatial._shape_kernels import (
    INNER,
    GapStack,
    Links,
    NodeStack,
    Triples,
    area_vector,
    box_entry,
    box_gap,
    corner,
    disc_gap,
    is_finite,
    is_left_first,
    lower,
    on_segment,
    on_tetrahedron,
    on_triangle,
    ray_of,
    span_gap,
    subtended,
    unit,
    upper,
    vector_at,
)

VARIANTS = Variants(FLOATS)
real, vec3 = precision(__name__)
Vectors: Any = array(vec3)
Boxes: Any = array(vec3, 2)
Corners: Any = wp.types.matrix((4, 3), wp.float64)
KEY, CELL, DISTANCE, SIDE, POINT, WEIGHTS = map(
    wp.constant, (_hits.KEY, _hits.CELL, _hits.DISTANCE, _hits.SIDE, _hits.POINT, _hits.WEIGHTS)
)
NO_CELL = wp.constant(wp.int64(1 << 62))


@wp.func
def corners_of(points: Vectors, cells: Ints2, cell: int) -> Corners:
    v = Corners()
    for i in range(4):
        v[i] = corner(points, cells, cell, i)
    return v


@wp.func
def write_hit(
    hits: Doubles2,
    row: int,
    key: wp.float64,
    cell: wp.int64,
    distance: wp.float64,
    side: wp.float64,
    point: wp.vec3d,
    weights: wp.vec4d,
) -> None:
    is_hit = cell != NO_CELL
    hits[row, KEY] = wp.where(is_hit, key, INF)
    hits[row, CELL] = wp.where(is_hit, wp.float64(cell), -ONE)
    hits[row, DISTANCE] = wp.where(is_hit, distance, NAN)
    hits[row, SIDE] = wp.where(is_hit, side, NAN)
    for axis in range(3):
        hits[row, POINT + axis] = wp.where(is_hit, point[axis], NAN)
    for i in range(4):
        hits[row, WEIGHTS + i] = wp.where(is_hit, weights[i], NAN)


@wp.func
def blend(v: Corners, weights: wp.vec4d) -> wp.vec3d:
    return v[0] * weights[0] + v[1] * weights[1] + v[2] * weights[2] + v[3] * weights[3]


@wp.func
def node_gap(boxes: Boxes, discs: Triples, node: int, q: wp.vec3d, best: wp.float64) -> wp.float64:
    gap = box_gap(boxes, node, q)
    if discs.shape[0] > 0 and gap <= best:
        gap = larger(disc_gap(discs, node, q), gap)
    return gap


@wp.func
def is_in_solid(q: wp.vec3d, points: Vectors, cone: Longs2, span: wp.vec2i) -> bool:
    """By the winding number of the faces that lie opposite the first corners of its tetrahedra."""
    angle = wp.float64(0)
    for row in range(span[0], span[1]):
        a, b = wp.vec3d(points[int(cone[row, 1])]), wp.vec3d(points[int(cone[row, 2])])
        angle += subtended(a - q, b - q, wp.vec3d(points[int(cone[row, 3])]) - q, 3)
    return angle > PI + PI


@kernel
def closest(
    start: int,
    order: Longs,
    rows: Doubles2,
    links: Links,
    boxes: Boxes,
    points: Vectors,
    cells: Ints2,
    ids: Longs,
    discs: Triples,
    spans: Spans,
    cones: Longs2,
    floor: wp.float64,
    relative: wp.float64,
    hits: Doubles2,
) -> None:
    """Gaps under `floor` tie. If `relative` > 0, a cell counts only within that share of its
    largest coordinate. `spans` and `cones` are `Searched.cones`."""
    row = int(order[start + wp.tid()])
    q = vector_at(rows, row, 0)
    n_corners = cells.shape[1]
    best = wp.float64(rows[row, 3])
    best_id = wp.int64(NO_CELL)
    best_item = int(0)
    best_offset = wp.vec3d()
    best_weights = wp.vec4d()
    asked, is_within = int(-1), bool(False)  # the last solid with overlapping pieces
    stack = NodeStack()
    gaps = GapStack()
    top = int(wp.where(is_finite(q), 1, 0))
    while top > 0:
        top -= 1
        if gaps[top] > best:
            continue
        link = links[stack[top]]
        if link[1] == INNER:
            left = node_gap(boxes, discs, link[0], q, best)
            right = node_gap(boxes, discs, link[0] + 1, q, best)
            is_left = is_left_first(discs, link[0], q, left, right)
            stack[top] = link[0] + int(is_left)
            stack[top + 1] = link[0] + 1 - int(is_left)
            gaps[top] = wp.where(is_left, right, left)
            gaps[top + 1] = wp.where(is_left, left, right)
            top += 2
        for item in range(link[0], link[0] + link[1]):
            v = corners_of(points, cells, item)
            low = lower(lower(v[0], v[1]), lower(v[2], v[3]))
            high = upper(upper(v[0], v[1]), upper(v[2], v[3]))
            gap = larger(span_gap(low, high, q), floor)
            if gap > best:
                continue
            offset = wp.vec3d()
            weights = wp.vec4d()
            if n_corners == 3:
                offset, w = on_triangle(q, v[0], v[1], v[2])
                weights = wp.vec4d(w[0], w[1], w[2], ZERO)
            elif n_corners == 4:
                offset, weights = on_tetrahedron(q, v, best)
                if spans.shape[0] > 0:
                    if spans[item][1] > 0 and wp.length_sq(offset) <= best:
                        if asked != spans[item][0]:
                            asked = spans[item][0]
                            is_within = is_in_solid(q, points, cones, spans[item])
                        if not is_within:
                            offset, w = on_triangle(q, v[1], v[2], v[3])
                            weights = wp.vec4d(ZERO, w[0], w[1], w[2])
            else:
                offset, t = on_segment(q, v[0], v[1])
                weights = wp.vec4d(ONE - t, t, ZERO, ZERO)
            gap = larger(gap, wp.length_sq(offset))
            if relative > ZERO:
                if wp.length(offset) > relative * wp.max(upper(-low, high)):
                    continue
            if gap < best or (gap == best and ids[item] < best_id):
                best = gap
                best_id = ids[item]
                best_item = item
                best_offset = offset
                best_weights = weights
    point = q + best_offset
    side = wp.float64(0.0)
    if best_id != NO_CELL:
        found = corners_of(points, cells, best_item)
        side = -wp.dot(best_offset, unit(area_vector(found[0], found[1], found[2], n_corners)))
        n_used = int(0)
        for i in range(4):
            n_used += int(best_weights[i] > ZERO)
        if n_used <= 2:  # on the edge to rounding, however far the query is
            point = blend(found, best_weights)
    write_hit(hits, row, best, best_id, wp.length(best_offset), side, point, best_weights)


@wp.func
def angle_at(p: wp.vec3d, v: Corners, n_corners: int, snap: wp.float64) -> wp.float64:
    """How much of a small circle round p lies in the cell. A corner within `snap` is at p."""
    nearest = int(0)
    for i in range(1, 3):
        if wp.length_sq(v[i] - p) < wp.length_sq(v[nearest] - p):
            nearest = i
    is_corner = wp.length_sq(v[nearest] - p) <= snap
    touch = snap / wp.float64(256.0)
    if n_corners == 2:
        offset, _t = on_segment(p, v[0], v[1])
        return wp.where(is_corner, HALF, wp.where(wp.length_sq(offset) <= touch, ONE, ZERO)) * PI
    if is_corner:
        first = v[(nearest + 1) % 3] - v[nearest]
        second = v[(nearest + 2) % 3] - v[nearest]
        return wp.atan2(wp.length(wp.cross(first, second)), wp.dot(first, second))
    for side in range(n_corners):
        offset, _t = on_segment(p, v[side], v[(side + 1) % 3])
        if wp.length_sq(offset) <= touch:
            return PI
    offset, _w = on_triangle(p, v[0], v[1], v[2])
    return wp.where(wp.length_sq(offset) <= touch, PI + PI, ZERO)


@kernel
def pseudonormals(
    start: int,
    order: Longs,
    rows: Doubles2,
    links: Links,
    boxes: Boxes,
    points: Vectors,
    cells: Ints2,
    sums: DoubleVectors,
) -> None:
    """The angle-weighted normals of the cells that touch each point, whatever their topology."""
    row = int(order[start + wp.tid()])
    p = vector_at(rows, row, 0)
    snap = rows[row, 3]
    total = wp.vec3d()
    stack = NodeStack()
    top = int(1)
    while top > 0:
        top -= 1
        node = stack[top]
        if box_gap(boxes, node, p) <= snap:
            link = links[node]
            if link[1] == INNER:
                stack[top] = link[0]
                stack[top + 1] = link[0] + 1
                top += 2
            for item in range(link[0], link[0] + link[1]):
                v = corners_of(points, cells, item)
                low = lower(lower(v[0], v[1]), v[2])
                if span_gap(low, upper(upper(v[0], v[1]), v[2]), p) <= snap:
                    n = area_vector(v[0], v[1], v[2], cells.shape[1])
                    # The normal of a cell that is no wider than rounding points anywhere.
                    size = wp.length_sq(v[1] - v[0]) + wp.length_sq(v[2] - v[0])
                    if cells.shape[1] == 2 or wp.float64(16384.0) * wp.length_sq(n) > snap * size:
                        total += unit(n) * angle_at(p, v, cells.shape[1], snap)
    sums[row] = total


@wp.func
def sheared(v: wp.vec3d, axes: wp.vec3i, shear: wp.vec3d) -> wp.vec3d:
    """Coordinates in which the ray is the third axis, and that coordinate is the distance."""
    along = v[axes[2]]
    return wp.vec3d(v[axes[0]] - shear[0] * along, v[axes[1]] - shear[1] * along, shear[2] * along)


@kernel
def first_hits(
    start: int,
    order: Longs,
    rows: Doubles2,
    links: Links,
    boxes: Boxes,
    points: Vectors,
    cells: Ints2,
    ids: Longs,
    least: wp.float64,
    hits: Doubles2,
) -> None:
    """Watertight, after Woop, Benthin and Wald: two cells see their shared edge with exactly
    opposite signs, so one of them takes the ray."""
    row = int(order[start + wp.tid()])
    origin = vector_at(rows, row, 0)
    direction = vector_at(rows, row, 3)
    ray = ray_of(boxes, origin, direction)
    major = int(wp.argmax(wp.abs(direction)))
    axes = wp.vec3i((major + 1) % 3, (major + 2) % 3, major)
    shear = wp.vec3d(direction[axes[0]], direction[axes[1]], wp.length(direction))
    shear = wp.cw_div(shear, wp.vec3d(direction[major]))
    best = wp.float64(rows[row, 6])
    best_id = wp.int64(NO_CELL)
    best_item = int(0)
    weights = wp.vec3d()
    stack = NodeStack()
    gaps = GapStack()
    top = int(wp.where(is_finite(origin) and is_finite(shear), 1, 0))
    while top > 0:
        top -= 1
        if gaps[top] > best:
            continue
        link = links[stack[top]]
        while link[1] == INNER:  # down the nearer children, leaving the others that it meets
            left = box_entry(boxes, link[0], ray)
            right = box_entry(boxes, link[0] + 1, ray)
            near, far = smaller(left, right), larger(left, right)
            stack[top] = link[0] + int(left <= right)
            gaps[top] = far
            top += int(far < INF)
            link = links[link[0] + int(left > right)]
            if near > best or near == INF:
                link = wp.vec2i()
        for item in range(link[0], link[0] + link[1]):
            a = sheared(corner(points, cells, item, 0) - origin, axes, shear)
            b = sheared(corner(points, cells, item, 1) - origin, axes, shear)
            c = sheared(corner(points, cells, item, 2) - origin, axes, shear)
            w = wp.vec3d(
                b[0] * c[1] - b[1] * c[0], c[0] * a[1] - c[1] * a[0], a[0] * b[1] - a[1] * b[0]
            )
            if cells.shape[1] == 2:  # one of the two coordinates across the ray is the padding
                w = wp.vec3d(b[0] + b[1], -(a[0] + a[1]), ZERO)
            total = w[0] + w[1] + w[2]
            if total != ZERO and (wp.min(w) >= ZERO or wp.max(w) <= ZERO):
                w = wp.abs(wp.cw_div(w, wp.vec3d(total)))
                t = w[0] * a[2] + w[1] * b[2] + w[2] * c[2]
                if t >= least and (t < best or (t == best and ids[item] < best_id)):
                    best = t
                    best_id = ids[item]
                    best_item = item
                    weights = w
    padded = wp.vec4d(weights[0], weights[1], weights[2], ZERO)
    point = wp.vec3d()
    if best_id != NO_CELL:
        point = blend(corners_of(points, cells, best_item), padded)
    write_hit(hits, row, best, best_id, wp.abs(best), ZERO, point, padded)
