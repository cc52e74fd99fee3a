"""Neighbours in a tree of points. An entry is (squared distance, global id), both float64."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import (
    FLOATS,
    INF,
    Doubles2,
    Ints,
    Longs,
    Variants,
    array,
    kernel,
    precision,
)
from meshdp.spatial import _cloud
from meshdp.spatial._shape_kernels import (
    INNER,
    GapStack,
    Links,
    NodeStack,
    Triples,
    box_gap,
    disc_gap,
    is_finite,
    is_left_first,
    vector_at,
)

VARIANTS = Variants(FLOATS)
real, vec3 = precision(__name__)
Reals: Any = array(real)
Boxes: Any = array(vec3, 2)
Reals2: Any = array(real, 2)
Entries: Any = array(wp.vec2d)
LEAF_SIZE = wp.constant(_cloud.LEAF_SIZE)
SHORT = wp.constant(48)  # lists up to this length are kept sorted, and longer ones as heaps


@wp.func
def precedes(a: wp.vec2d, b: wp.vec2d) -> bool:
    return a[0] < b[0] or (a[0] == b[0] and a[1] < b[1])


@wp.func
def insert(entries: Entries, first: int, last: int, entry: wp.vec2d) -> None:
    """Put an entry into the sorted list that starts at `first`, overwriting `last`."""
    i = int(last)
    while i > first:
        if not precedes(entry, entries[i - 1]):
            break
        entries[i] = entries[i - 1]
        i -= 1
    entries[i] = entry


@wp.func
def sift(entries: Entries, first: int, count: int, hole: int, entry: wp.vec2d) -> None:
    """Sink an entry from position `hole` of a heap whose root is its worst entry."""
    i = int(hole)
    while 2 * i + 1 < count:
        child = 2 * i + 1
        if child + 1 < count:
            child += int(precedes(entries[first + child], entries[first + child + 1]))
        if not precedes(entry, entries[first + child]):
            break
        entries[first + i] = entries[first + child]
        i = child
    entries[first + i] = entry


@wp.func
def sort_run(entries: Entries, first: int, count: int) -> None:
    if count <= SHORT:
        for i in range(first + 1, first + count):
            insert(entries, first, i, entries[i])
        return
    for hole in range(count // 2 - 1, -1, -1):
        sift(entries, first, count, hole, entries[first + hole])
    for end in range(count - 1, 0, -1):
        entry = entries[first + end]
        entries[first + end] = entries[first]
        sift(entries, first, end, 0, entry)


@kernel
def sort_runs(start: int, offsets: Longs, entries: Entries) -> None:
    run = start + wp.tid()
    sort_run(entries, int(offsets[run]), int(offsets[run + 1] - offsets[run]))


@wp.func
def point_gap(points: Reals, item: int, q: wp.vec3d) -> wp.float64:
    """`points` is flat, so that a loop over a leaf compiles to SIMD."""
    x, y, z = points[3 * item], points[3 * item + 1], points[3 * item + 2]
    return wp.length_sq(wp.vec3d(wp.float64(x), wp.float64(y), wp.float64(z)) - q)


@wp.func
def in_all_axes(
    gap: wp.float64, further: Reals2, item: int, rows: Doubles2, row: int
) -> wp.float64:
    """`further` holds the coordinates after the third, which the tree leaves out."""
    total = wp.float64(gap)
    for axis in range(further.shape[1]):
        step = wp.float64(further[item, axis]) - rows[row, 3 + axis]
        total += step * step
    return total


@wp.func
def lowest_item(links: Links, root: int) -> int:
    node = int(root)
    while links[node][1] == INNER:
        node = links[node][0]
    return links[node][0]


@kernel
def nearest(
    start: int,
    order: Longs,
    rows: Doubles2,
    links: Links,
    boxes: Boxes,
    points: Reals,
    further: Reals2,
    ids: Longs,
    discs: Triples,
    k: int,
    entries: Entries,
) -> None:
    """The k first entries within each row's limit, padded with (inf, -1)."""
    row = int(order[start + wp.tid()])
    q = vector_at(rows, row, 0)
    first = row * k
    for i in range(k):
        entries[first + i] = wp.vec2d(INF, wp.float64(-1.0))
    worst = wp.vec2d(rows[row, rows.shape[1] - 1], INF)
    found = int(0)
    stack = NodeStack()
    gaps = GapStack()
    in_leaf = wp.empty(LEAF_SIZE, dtype=wp.float64)
    top = int(wp.where(is_finite(q), 1, 0))
    while top > 0:
        top -= 1
        if gaps[top] > worst[0]:
            continue
        node = stack[top]
        if worst[0] < INF:
            if disc_gap(discs, node, q) > worst[0]:
                continue
        if gaps[top] == worst[0] and further.shape[1] == 0:
            # Copies of one point are in order of id, so a million of them need no scan.
            if boxes[node, 0] == boxes[node, 1]:
                if wp.float64(ids[lowest_item(links, node)]) > worst[1]:
                    continue
        link = links[node]
        if link[1] == INNER:
            left = box_gap(boxes, link[0], q)
            right = box_gap(boxes, link[0] + 1, q)
            is_left = is_left_first(discs, link[0], q, left, right)
            stack[top] = link[0] + int(is_left)
            stack[top + 1] = link[0] + 1 - int(is_left)
            gaps[top] = wp.where(is_left, right, left)
            gaps[top + 1] = wp.where(is_left, left, right)
            top += 2
        n_near = int(0)
        for j in range(link[1]):
            in_leaf[j] = point_gap(points, link[0] + j, q)
            n_near += int(in_leaf[j] <= worst[0])
        for j in range(wp.where(n_near > 0, link[1], 0)):
            if in_leaf[j] <= worst[0]:
                item = link[0] + j
                gap = in_all_axes(in_leaf[j], further, item, rows, row)
                entry = wp.vec2d(gap, wp.float64(ids[item]))
                if precedes(entry, worst):
                    if k <= SHORT:
                        insert(entries, first, first + wp.min(found, k - 1), entry)
                    else:
                        sift(entries, first, k, 0, entry)
                    found += 1
                    if found >= k:
                        worst = entries[wp.where(k <= SHORT, first + k - 1, first)]
    if k > SHORT:
        sort_run(entries, first, k)


@kernel
def within(
    start: int,
    order: Longs,
    rows: Doubles2,
    links: Links,
    boxes: Boxes,
    points: Reals,
    further: Reals2,
    ids: Longs,
    offsets: Longs,
    entries: Entries,
    counts: Ints,
) -> None:
    """Count the points within each row's limit. Given `offsets`, list them too, unsorted."""
    row = int(order[start + wp.tid()])
    q = vector_at(rows, row, 0)
    limit = rows[row, rows.shape[1] - 1]
    found = int(0)
    stack = NodeStack()
    top = int(wp.where(is_finite(q), 1, 0))
    while top > 0:
        top -= 1
        node = stack[top]
        if box_gap(boxes, node, q) <= limit:
            link = links[node]
            if link[1] == INNER:
                stack[top] = link[0] + 1
                stack[top + 1] = link[0]
                top += 2
            for item in range(link[0], link[0] + link[1]):
                gap = in_all_axes(point_gap(points, item, q), further, item, rows, row)
                if gap <= limit and gap < INF:
                    if offsets.shape[0] > 0:
                        entries[int(offsets[row]) + found] = wp.vec2d(gap, wp.float64(ids[item]))
                    found += 1
    counts[row] = found
