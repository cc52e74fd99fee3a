"""Bucketing the faces of cells by their lowest vertex, and reading the sorted buckets.

Each use of a face is one word, `key << 32 | slot`, and all ids are local. The slot is
`cell * S + s`, for face s of the S in a cell. Keys order the faces of a bucket, and are odd where
a vertex repeats. An edge's key is twice its higher vertex.
"""

import warp as wp

from meshdp.kernels._dialect import Ints, Ints2, Longs, Longs2, kernel
from meshdp.neighbors._row_kernels import claim, count, insertion_pass, next_gap

ONE = wp.constant(wp.int64(1))
HALF = wp.constant(wp.int64(32))
LONG_BUCKET = wp.constant(48)


@wp.func
def word_of(key: int, slot: int) -> wp.int64:
    return (wp.int64(key) << HALF) | wp.int64(slot)


@wp.func
def key_of(word: wp.int64) -> int:
    return int(word >> HALF)


@wp.func
def slot_of(word: wp.int64) -> int:
    return int(word)


@wp.func
def cell_of(word: wp.int64, per_cell: int) -> int:
    """Dividing by a constant is several times quicker."""
    if per_cell == 3:
        return slot_of(word) // 3
    return slot_of(word) // per_cell


@wp.func
def ordered(a: int, b: int, c: int) -> wp.vec3i:
    low, high = wp.min(a, b), wp.max(a, b)
    return wp.vec3i(wp.min(low, c), wp.max(low, wp.min(high, c)), wp.max(high, c))


@wp.func
def put_edge(a: int, b: int, slot: int, span: wp.vec3i, cursors: Longs, words: Longs) -> None:
    """`span` is the first own point, and this thread's range of buckets."""
    bucket = wp.min(a, b) - span[0]
    if bucket >= span[1] and bucket < span[2]:
        key = 2 * wp.max(a, b) + wp.where(a == b, 1, 0)
        words[claim(cursors, bucket, 1)] = word_of(key, slot)


@wp.func
def put_triangle(
    v: wp.vec3i, slot: int, span: wp.vec3i, cursors: Longs, words: Longs, slots: Ints
) -> None:
    """Two vertices fill a word, so the slots stand apart until `sort_triangles`."""
    bucket = v[0] - span[0]
    if bucket >= span[1] and bucket < span[2]:
        at = claim(cursors, bucket, 1)
        is_collapsed = v[0] == v[1] or v[1] == v[2]
        words[at] = word_of(v[1], 2 * v[2] + wp.where(is_collapsed, 1, 0))
        slots[at] = slot


@wp.func
def three_from(flat: Longs, at: int) -> wp.vec3i:
    return wp.vec3i(int(flat[at]), int(flat[at + 1]), int(flat[at + 2]))


@kernel
def count_facets(low: int, high: int, flat: Longs, d: int, first: int, counts: Longs) -> None:
    """For triangles and tetrahedra, flattened. All facets but one have the lowest vertex."""
    at = wp.tid() * (d + 1)
    v = three_from(flat, at)
    v = ordered(v[0], v[1], v[2])
    if d == 3:
        v = ordered(v[0], v[1], int(flat[at + 3]))
    count(counts, v[0] - first, low, high, d)
    count(counts, v[1] - first, low, high, 1)


@kernel
def fill_triangle_facets(
    low: int, high: int, flat: Longs, first: int, cursors: Longs, words: Longs
) -> None:
    at = 3 * wp.tid()
    v, span = three_from(flat, at), wp.vec3i(first, low, high)
    put_edge(v[0], v[1], at, span, cursors, words)
    put_edge(v[0], v[2], at + 1, span, cursors, words)
    put_edge(v[1], v[2], at + 2, span, cursors, words)


@kernel
def fill_tetrahedron_facets(
    low: int, high: int, flat: Longs, first: int, cursors: Longs, words: Longs, slots: Ints
) -> None:
    at = 4 * wp.tid()
    v, last, span = three_from(flat, at), int(flat[at + 3]), wp.vec3i(first, low, high)
    put_triangle(ordered(v[0], v[1], v[2]), at, span, cursors, words, slots)
    put_triangle(ordered(v[0], v[1], last), at + 1, span, cursors, words, slots)
    put_triangle(ordered(v[0], v[2], last), at + 2, span, cursors, words, slots)
    put_triangle(ordered(v[1], v[2], last), at + 3, span, cursors, words, slots)


@wp.func
def face_at(cells: Longs2, corners: Ints2, cell: int, s: int) -> wp.vec3i:
    """Up to three vertices, ascending. A shorter face repeats one."""
    width = corners.shape[1]
    a, b = int(cells[cell, corners[s, 0]]), int(cells[cell, corners[s, width // 2]])
    return ordered(a, b, int(cells[cell, corners[s, width - 1]]))


@kernel
def count_faces(
    low: int, high: int, cells: Longs2, corners: Ints2, first: int, counts: Longs
) -> None:
    cell = wp.tid()
    for s in range(corners.shape[0]):
        count(counts, face_at(cells, corners, cell, s)[0] - first, low, high, 1)


@kernel
def fill_faces(
    low: int,
    high: int,
    cells: Longs2,
    corners: Ints2,
    first: int,
    cursors: Longs,
    words: Longs,
    slots: Ints,
) -> None:
    cell = wp.tid()
    span = wp.vec3i(first, low, high)
    for s in range(corners.shape[0]):
        v, slot = face_at(cells, corners, cell, s), cell * corners.shape[0] + s
        if corners.shape[1] == 3:
            put_triangle(v, slot, span, cursors, words, slots)
        else:  # a lone vertex is filed as a proper edge
            put_edge(v[0], v[2] + 2 - corners.shape[1], slot, span, cursors, words)


@wp.func
def run_end(words: Longs, begin: int, end: int) -> int:
    key = key_of(words[begin])
    stop = begin + 1
    while stop < end:
        if key_of(words[stop]) != key:
            break
        stop += 1
    return stop


@wp.func
def is_proper(word: wp.int64) -> bool:
    return (key_of(word) & 1) == 0


@wp.func
def tally(words: Longs, begin: int, end: int) -> wp.vec2i:
    """The faces in a sorted bucket, and the proper ones among them that don't have two uses."""
    at, faces, unpaired = int(begin), int(0), int(0)
    while at < end:
        stop = run_end(words, at, end)
        faces += 1
        if stop - at != 2 and is_proper(words[at]):
            unpaired += 1
        at = stop
    return wp.vec2i(faces, unpaired)


@kernel
def sort_words(start: int, offsets: Longs, words: Longs, n_faces: Longs, n_unpaired: Ints) -> None:
    """A Shell sort: plain insertion in a short bucket, and quick at the hub of a fan too."""
    bucket = start + wp.tid()
    begin, end = int(offsets[bucket]), int(offsets[bucket + 1])
    gap = next_gap(end - begin, end - begin > LONG_BUCKET)
    while gap > 1:
        insertion_pass(words, begin, end, gap)
        gap = next_gap(gap, True)
    insertion_pass(words, begin, end, 1)
    found = tally(words, begin, end)
    n_faces[bucket] = wp.int64(found[0])
    n_unpaired[bucket] = found[1]


@kernel
def sort_triangles(
    start: int, offsets: Longs, words: Longs, slots: Ints, n_faces: Longs, n_unpaired: Ints
) -> None:
    """Sort by (vertices, slot), then make words whose key is the face's rank in the bucket."""
    bucket = start + wp.tid()
    begin, end = int(offsets[bucket]), int(offsets[bucket + 1])
    gap = end - begin
    while gap > 1:
        gap = next_gap(gap, end - begin > LONG_BUCKET)
        for i in range(begin + gap, end):
            pair = words[i]
            slot = slots[i]
            at = int(i)
            while at - gap >= begin:
                other = words[at - gap]
                if other < pair or (other == pair and slots[at - gap] < slot):
                    break
                words[at] = other
                slots[at] = slots[at - gap]
                at -= gap
            words[at] = pair
            slots[at] = slot
    rank, previous = int(0), wp.int64(-1)
    for i in range(begin, end):
        pair = words[i]
        rank += wp.where(pair == previous, 0, 1)
        words[i] = word_of(2 * rank + int(pair & ONE), slots[i])
        previous = pair
    n_faces[bucket] = wp.int64(rank)
    n_unpaired[bucket] = tally(words, begin, end)[1]


@kernel
def face_starts(
    start: int, offsets: Longs, words: Longs, first_faces: Longs, starts: Longs
) -> None:
    bucket = start + wp.tid()
    begin, end, face = (
        int(offsets[bucket]),
        int(offsets[bucket + 1]),
        int(first_faces[bucket]),
    )
    while begin < end:
        starts[face] = wp.int64(begin)
        face += 1
        begin = run_end(words, begin, end)


@kernel
def edge_vertices(
    start: int, first_faces: Longs, starts: Longs, words: Longs, first: int, vertices: Longs2
) -> None:
    bucket = start + wp.tid()
    for face in range(int(first_faces[bucket]), int(first_faces[bucket + 1])):
        vertices[face, 0] = wp.int64(bucket + first)
        vertices[face, 1] = wp.int64(key_of(words[int(starts[face])]) >> 1)


@kernel
def triangle_vertices(
    start: int, starts: Longs, words: Longs, cells: Longs2, corners: Ints2, vertices: Longs2
) -> None:
    face = start + wp.tid()
    slot = slot_of(words[int(starts[face])])
    v = face_at(cells, corners, slot // corners.shape[0], slot % corners.shape[0])
    for i in range(3):
        vertices[face, i] = wp.int64(v[i])


@kernel
def slot_faces(start: int, starts: Longs, words: Longs, first_id: wp.int64, faces: Longs) -> None:
    face = start + wp.tid()
    for use in range(int(starts[face]), int(starts[face + 1])):
        faces[slot_of(words[use])] = first_id + wp.int64(face)
