"""Building a tree over Morton keys, fitting its boxes and discs, and walking another rank's top."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import (
    FLOATS,
    INF,
    NAN,
    ONE,
    ZERO,
    Doubles,
    Doubles2,
    Ints,
    Ints2,
    Longs,
    Variants,
    array,
    double,
    kernel,
    larger,
    precision,
    smaller,
)
from meshdp.spatial._shape_kernels import (
    INNER,
    REMOTE,
    Links,
    NodeStack,
    Triples,
    area_vector,
    box_entry,
    box_gap,
    corner,
    is_finite,
    lower,
    ray_of,
    unit,
    upper,
    vector_at,
)

VARIANTS = Variants(FLOATS)
real, vec3 = precision(__name__)
Vectors: Any = array(vec3)
Boxes: Any = array(vec3, 2)
STEPS = double(1023)
MARGIN = double(1e-7)  # of a disc's radius; a sine from a cosine is that rough


@kernel
def centroids(start: int, points: Vectors, cells: Ints2, out: Vectors) -> None:
    cell = start + wp.tid()
    total = wp.vec3d()
    for i in range(cells.shape[1]):
        total += corner(points, cells, cell, i)
    out[cell] = vec3(total * (ONE / wp.float64(cells.shape[1])))


@kernel
def block_bounds(start: int, points: Vectors, size: int, out: Triples) -> None:
    """The box of the finite points in each block of `size`."""
    block = start + wp.tid()
    low = wp.vec3d(INF)
    high = wp.vec3d(-INF)
    for i in range(block * size, wp.min(block * size + size, points.shape[0])):
        p = wp.vec3d(points[i])
        if is_finite(p):
            low = lower(low, p)
            high = upper(high, p)
    out[block, 0] = low
    out[block, 1] = high


@wp.func
def spread_bits(x: wp.float64) -> int:
    bits = int(smaller(larger(x, ZERO), STEPS))
    bits = (bits | (bits << 16)) & 0x030000FF
    bits = (bits | (bits << 8)) & 0x0300F00F
    bits = (bits | (bits << 4)) & 0x030C30C3
    return (bits | (bits << 2)) & 0x09249249


@kernel
def morton_keys(start: int, points: Vectors, boxes: Triples, box_of: Longs, keys: Ints) -> None:
    """30 bits, in the cube round each point's box. With no `box_of`, all use the first."""
    i = start + wp.tid()
    box = int(0)
    if box_of.shape[0] > 0:
        box = int(box_of[i])
    extent = boxes[box, 1] - boxes[box, 0]
    scale = STEPS / larger(larger(extent[0], extent[1]), extent[2])
    p = (wp.vec3d(points[i]) - boxes[box, 0]) * scale
    keys[i] = (spread_bits(p[0]) << 2) | (spread_bits(p[1]) << 1) | spread_bits(p[2])


@kernel
def find_cuts(start: int, keys: Ints, runs: Links, leaf_size: int, halve: bool, cuts: Ints) -> None:
    """How many of a run's items go to its first child: 0 for a leaf, -1 if its keys are equal."""
    node = start + wp.tid()
    first = runs[node][0]
    count = runs[node][1]
    if count <= leaf_size:
        cuts[node] = 0
        return
    left = int(first)
    right = first + count - 1
    differ = keys[left] ^ keys[right]
    if halve or differ == 0:
        cuts[node] = wp.where(halve or count <= 4 * leaf_size, count // 2, -1)
        return
    while right - left > 1:
        middle = left + (right - left) // 2
        bits = keys[middle] ^ keys[first]
        has_top_bit = (bits ^ differ) < (bits & differ)
        right = wp.where(has_top_bit, middle, right)
        left = wp.where(has_top_bit, left, middle)
    cuts[node] = right - first


@kernel
def split_runs(start: int, runs: Links, cuts: Ints, ends: Ints, base: int, children: Links) -> None:
    """Write the children's runs, and turn their parent's into a link to node `base` + position."""
    node = start + wp.tid()
    cut = cuts[node]
    if cut > 0:
        run = runs[node]
        child = 2 * ends[node] - 2
        children[child] = wp.vec2i(run[0], cut)
        children[child + 1] = wp.vec2i(run[0] + cut, run[1] - cut)
        runs[node] = wp.vec2i(base + child, INNER)


@wp.func
def item_point(points: Vectors, cells: Ints2, item: int, i: int) -> wp.vec3d:
    """With no cells the items are points."""
    if cells.shape[1] == 0:
        return wp.vec3d(points[item])
    return wp.vec3d(points[cells[item, i]])


@kernel
def fit_boxes(
    start: int, base: int, links: Links, points: Vectors, cells: Ints2, boxes: Boxes
) -> None:
    """One level of nodes from `base`, after their children."""
    node = base + start + wp.tid()
    first = links[node][0]
    count = links[node][1]
    low = wp.vec3d(INF)
    high = wp.vec3d(-INF)
    if count == INNER:
        low = lower(wp.vec3d(boxes[first, 0]), wp.vec3d(boxes[first + 1, 0]))
        high = upper(wp.vec3d(boxes[first, 1]), wp.vec3d(boxes[first + 1, 1]))
    for item in range(first, first + count):
        for i in range(wp.max(cells.shape[1], 1)):
            p = item_point(points, cells, item, i)
            low = lower(low, p)
            high = upper(high, p)
    boxes[node, 0] = vec3(low)
    boxes[node, 1] = vec3(high)


@wp.func
def plane_of(points: Vectors, first: int, count: int) -> wp.vec3d:
    """A normal of the plane that points in Morton order lie near, if they do."""
    origin = wp.vec3d(points[first])
    chord = wp.vec3d(points[first + count - 1]) - origin
    normal = wp.vec3d()
    for item in range(first + 1, first + count - 1):
        n = wp.cross(chord, wp.vec3d(points[item]) - origin)
        normal += wp.where(wp.dot(n, normal) < ZERO, -n, n)
    return normal


@kernel
def fit_discs(
    start: int,
    base: int,
    links: Links,
    boxes: Boxes,
    points: Vectors,
    cells: Ints2,
    areas: Doubles,
    discs: Triples,
) -> None:
    """One level of nodes from `base`, after their children. `areas` is scratch.

    With no cells the items are points of unit area, and a normal has no side.
    """
    node = base + start + wp.tid()
    first = links[node][0]
    count = links[node][1]
    n_children = wp.where(count == INNER, 2, 0)
    n_corners = cells.shape[1]
    origin = wp.where(count == 0, wp.vec3d(), wp.vec3d(boxes[node, 0]))
    area = wp.float64(0.0)
    mass = wp.vec3d()
    normal = wp.vec3d()
    n_points = wp.where(n_corners == 0, count, 0)
    if n_points > 0:
        area = wp.float64(n_points)
        normal = plane_of(points, first, n_points)
    for item in range(first, first + n_points):
        mass += wp.vec3d(points[item]) - origin
    for item in range(first, first + count - n_points):
        a = corner(points, cells, item, 0) - origin
        b = corner(points, cells, item, 1) - origin
        c = wp.where(n_corners == 3, corner(points, cells, item, 2) - origin, wp.vec3d())
        n = area_vector(a, b, c, n_corners)
        area += wp.length(n)
        mass += (a + b + c) * (wp.length(n) / wp.float64(n_corners))
        normal += n
    for child in range(first, first + n_children):
        area += areas[child]
        mass += (discs[child, 0] - origin) * areas[child]
        n = discs[child, 1] * discs[child, 2][2]
        normal += wp.where(n_corners == 0 and wp.dot(n, normal) < ZERO, -n, n)
    centre = origin + mass * wp.where(area > ZERO, ONE / area, ZERO)
    axis = unit(normal)
    radius = wp.float64(0.0)
    height = wp.float64(0.0)
    for item in range(first, first + count):
        for i in range(wp.max(n_corners, 1)):
            x = item_point(points, cells, item, i) - centre
            radius = larger(radius, wp.length_sq(x))
            height = larger(height, wp.abs(wp.dot(x, axis)))
    radius = wp.sqrt(radius)
    for child in range(first, first + n_children):
        x = discs[child, 0] - centre
        size = discs[child, 2]
        cosine = wp.abs(wp.dot(discs[child, 1], axis))
        tilt = size[0] * wp.sqrt(larger(ONE - cosine * cosine, ZERO)) + size[1] * cosine
        radius = larger(radius, wp.length(x) + size[0])
        height = larger(height, wp.abs(wp.dot(x, axis)) + smaller(tilt, size[0]))
    radius = smaller(radius, wp.length(upper(centre - origin, wp.vec3d(boxes[node, 1]) - centre)))
    areas[node] = area
    discs[node, 0] = centre
    discs[node, 1] = axis
    discs[node, 2] = wp.vec3d(radius * (ONE + MARGIN), height + radius * MARGIN, wp.length(normal))


TopLinks: Any = array(wp.vec2i, 2)


@wp.func
def gap_to(boxes: Boxes, node: int, q: wp.vec3d, ray: wp.mat33d, is_ray: bool) -> wp.float64:
    if boxes[node, 0][0] > boxes[node, 1][0]:
        return NAN  # it is empty
    if is_ray:
        return box_entry(boxes, node, ray)
    return box_gap(boxes, node, q)


@kernel
def ranks_in_reach(
    start: int,
    links: TopLinks,
    boxes: Boxes,
    rows: Doubles2,
    is_ray: bool,
    first: int,
    offsets: Longs,
    sizes: Longs,
    out: Longs,
) -> None:
    """Lists them at the row's offset. Without offsets, it counts them and keeps one."""
    row, n_ranks = start + wp.tid(), links.shape[0]
    n_heap = boxes.shape[0] - n_ranks * links.shape[1]
    q, limit, ray = vector_at(rows, row, 0), rows[row, rows.shape[1] - 1], wp.mat33d()
    if is_ray:
        ray = ray_of(boxes, q, vector_at(rows, row, 3))
    stack, top = NodeStack(), int(wp.where(is_finite(q), 1, 0))
    count, last, least = int(0), int(-1), wp.float64(INF)
    while top > 0:
        top -= 1
        node = stack[top]
        gap, rank = gap_to(boxes, node, q, ray, is_ray), (node - n_heap) // links.shape[1]
        if not (gap <= limit and gap <= least and gap < INF):
            continue
        if node < n_heap // 2:
            stack[top] = 2 * node + 2
            stack[top + 1] = 2 * node + 1
            top += 2
        elif node < n_heap:
            stack[top] = n_heap + (node - n_heap // 2) * links.shape[1]
            top += 1
        elif rank != last or (first >= 0 and gap < least):
            base = n_heap + rank * links.shape[1]
            link = links[rank, node - base]
            if link[1] == INNER:
                stack[top] = base + link[0]
                stack[top + 1] = base + link[0] + 1
                top += 2
            elif link[1] == REMOTE and first < 0:
                if offsets.shape[0] > 0:
                    out[int(offsets[row]) + count] = wp.int64(rank)
                last = rank
                count += 1
            elif link[1] == REMOTE and (gap < least or (last < first and rank >= first)):
                last = rank
                least = gap
                count = 1
    sizes[row] = wp.int64(count)
    if offsets.shape[0] == 0:
        out[row] = wp.int64(last)
