"""Bucketing the faces of cells by their lowest vertex, and reading the sorted buckets.

A slot is `cell * S + s`, for face s of the S in a cell. A face's key holds its other vertices,
and in its lowest bit whether a vertex is repeated. All ids are local.
"""

import warp as wp

from meshdp.kernels._dialect import Ints, Ints2, Longs, Longs2, kernel
from meshdp.neighbors._row_kernels import global_id, next_gap

ONE = wp.constant(wp.int64(1))
HALF_WORD = wp.constant(wp.int64(32))
LOW_HALF = wp.constant(wp.int64((1 << 32) - 1))
ALONE = wp.constant(-1)


@wp.func
def sorted_face(cells: Longs2, corners: Ints2, cell: int, s: int) -> wp.vec3i:
    """Up to three vertices, ascending. A shorter face repeats its highest."""
    a = int(cells[cell, corners[s, 0]])
    if corners.shape[1] == 1:
        return wp.vec3i(a, a, a)
    b = int(cells[cell, corners[s, 1]])
    low, high = wp.min(a, b), wp.max(a, b)
    if corners.shape[1] == 2:
        return wp.vec3i(low, high, high)
    c = int(cells[cell, corners[s, 2]])
    return wp.vec3i(wp.min(low, c), wp.max(low, wp.min(high, c)), wp.max(high, c))


@wp.func
def count(counts: Longs, bucket: int, low: int, high: int) -> None:
    if bucket >= low and bucket < high:
        wp.atomic_add(counts, bucket, ONE)


@kernel
def count_faces(
    low: int, high: int, cells: Longs2, corners: Ints2, first: int, counts: Longs
) -> None:
    cell = wp.tid()
    if cells.shape[1] == 3 and corners.shape[1] == 2:
        a, b, c = int(cells[cell, 0]), int(cells[cell, 1]), int(cells[cell, 2])
        count(counts, wp.min(a, b) - first, low, high)
        count(counts, wp.min(a, c) - first, low, high)
        count(counts, wp.min(b, c) - first, low, high)
        return
    for s in range(corners.shape[0]):
        count(counts, sorted_face(cells, corners, cell, s)[0] - first, low, high)


@wp.func
def put_edge(
    a: int,
    b: int,
    slot: int,
    first: int,
    low: int,
    high: int,
    cursors: Longs,
    keys: Longs,
    slots: Ints,
) -> None:
    bucket = wp.min(a, b) - first
    if bucket >= low and bucket < high:
        at = int(wp.atomic_add(cursors, bucket, ONE))
        keys[at] = (wp.int64(wp.max(a, b)) << HALF_WORD) | wp.int64(wp.where(a == b, 1, 0))
        slots[at] = slot


@kernel
def fill_faces(
    low: int,
    high: int,
    cells: Longs2,
    corners: Ints2,
    first: int,
    cursors: Longs,
    keys: Longs,
    slots: Ints,
) -> None:
    cell = wp.tid()
    width = corners.shape[1]
    if cells.shape[1] == 3 and width == 2:
        a, b, c = int(cells[cell, 0]), int(cells[cell, 1]), int(cells[cell, 2])
        put_edge(a, b, 3 * cell, first, low, high, cursors, keys, slots)
        put_edge(a, c, 3 * cell + 1, first, low, high, cursors, keys, slots)
        put_edge(b, c, 3 * cell + 2, first, low, high, cursors, keys, slots)
        return
    for s in range(corners.shape[0]):
        face = sorted_face(cells, corners, cell, s)
        bucket = face[0] - first
        if bucket >= low and bucket < high:
            key = (wp.int64(face[1]) << HALF_WORD) | (wp.int64(face[2]) << ONE)
            if (width > 1 and face[0] == face[1]) or (width > 2 and face[1] == face[2]):
                key = key | ONE
            at = int(wp.atomic_add(cursors, bucket, ONE))
            keys[at] = key
            slots[at] = cell * corners.shape[0] + s


@wp.func
def run_end(keys: Longs, begin: int, end: int) -> int:
    key = keys[begin]
    stop = begin + 1
    while stop < end:
        if keys[stop] != key:
            break
        stop += 1
    return stop


@kernel
def sort_buckets(
    start: int, offsets: Longs, keys: Longs, slots: Ints, n_faces: Longs, n_unpaired: Ints
) -> None:
    """A Shell sort by (key, slot): plain insertion when short, and fast at a fan's hub too."""
    bucket = start + wp.tid()
    begin, end = int(offsets[bucket]), int(offsets[bucket + 1])
    gap = end - begin
    while gap > 1:
        gap = next_gap(gap, end - begin > 48)
        for i in range(begin + gap, end):
            key = keys[i]
            slot = slots[i]
            at = int(i)
            while at - gap >= begin:
                other = keys[at - gap]
                if other < key or (other == key and slots[at - gap] < slot):
                    break
                keys[at] = other
                slots[at] = slots[at - gap]
                at -= gap
            keys[at] = key
            slots[at] = slot
    faces, unpaired = int(0), int(0)
    while begin < end:
        stop = run_end(keys, begin, end)
        faces += 1
        if stop - begin != 2 and (keys[begin] & ONE) != ONE:
            unpaired += 1
        begin = stop
    n_faces[bucket] = wp.int64(faces)
    n_unpaired[bucket] = unpaired


@kernel
def face_starts(start: int, offsets: Longs, keys: Longs, first_faces: Longs, starts: Longs) -> None:
    bucket = start + wp.tid()
    begin, end, face = int(offsets[bucket]), int(offsets[bucket + 1]), int(first_faces[bucket])
    while begin < end:
        starts[face] = wp.int64(begin)
        face += 1
        begin = run_end(keys, begin, end)


@kernel
def face_vertices(
    start: int, first_faces: Longs, starts: Longs, keys: Longs, first: int, vertices: Longs2
) -> None:
    bucket = start + wp.tid()
    for face in range(int(first_faces[bucket]), int(first_faces[bucket + 1])):
        key = keys[int(starts[face])]
        vertices[face, 0] = wp.int64(bucket + first)
        if vertices.shape[1] > 1:
            vertices[face, 1] = key >> HALF_WORD
        if vertices.shape[1] > 2:
            vertices[face, 2] = (key & LOW_HALF) >> ONE


@kernel
def slot_faces(start: int, starts: Longs, slots: Ints, first_id: wp.int64, faces: Longs) -> None:
    face = start + wp.tid()
    for use in range(int(starts[face]), int(starts[face + 1])):
        faces[slots[use]] = first_id + wp.int64(face)


@kernel
def slot_partners(
    start: int, offsets: Longs, keys: Longs, slots: Ints, per_cell: int, partners: Ints, ends: Ints
) -> None:
    """For each slot: the other cell, ALONE, or -2 - (its first use) for a face of three or more.

    `ends` is written only at such a first use.
    """
    bucket = start + wp.tid()
    begin, end = int(offsets[bucket]), int(offsets[bucket + 1])
    while begin < end:
        stop = run_end(keys, begin, end)
        is_proper = (keys[begin] & ONE) != ONE
        if stop - begin == 2 and is_proper:
            a = slots[begin]
            b = slots[begin + 1]
            partners[a] = b // per_cell
            partners[b] = a // per_cell
        else:
            mark = int(ALONE)
            if stop - begin > 2 and is_proper:
                mark = -2 - begin
                ends[begin] = stop
            for use in range(begin, stop):
                partners[slots[use]] = mark
        begin = stop


@kernel
def count_partners(start: int, partners: Ints2, ends: Ints, counts: Longs) -> None:
    """At a face of three or more, a cell counts itself too."""
    cell = start + wp.tid()
    n = wp.int64(0)
    for s in range(partners.shape[1]):
        partner = partners[cell, s]
        if partner >= 0:
            n += ONE
        elif partner != ALONE:
            n += wp.int64(ends[-2 - partner] + 2 + partner)
    counts[cell] = n


@kernel
def fill_partners(
    start: int, partners: Ints2, ends: Ints, slots: Ints, ids: Longs, offsets: Longs, out: Longs
) -> None:
    cell = start + wp.tid()
    at = int(offsets[cell])
    for s in range(partners.shape[1]):
        partner = partners[cell, s]
        if partner >= 0:
            out[at] = global_id(ids, partner)
            at += 1
        elif partner != ALONE:
            for use in range(-2 - partner, ends[-2 - partner]):
                out[at] = global_id(ids, slots[use] // partners.shape[1])
                at += 1
