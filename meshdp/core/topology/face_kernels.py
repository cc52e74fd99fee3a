"""The kernels of `face_table.py`, which explains sides, buckets and records.

An edge's key is twice its higher vertex, and a triangle's twice its rank in the bucket.
"""

from typing import Any

import warp as wp

from meshdp.core.kernels import ROW_BLOCK
from meshdp.core.kernels.dialect import (
    Ints,
    Ints2,
    Longs,
    Longs2,
    Spans,
    cells_in_reach,
    claim,
    count_if_within,
    kernel,
    next_gap,
    scratch,
    shell_sort,
    short_sort,
    unite,
)

LOW_BIT = wp.constant(wp.int64(1))
KEY_SHIFT = wp.constant(wp.int64(32))
LONG_BUCKET = wp.constant(48)
SHORT_BUCKET = wp.constant(10)
Bucket: Any = wp.types.vector(SHORT_BUCKET, wp.int64)
sorted_bucket = short_sort(SHORT_BUCKET, wp.int64)
NO_RECORD = wp.constant(wp.int64((1 << 63) - 1))


@wp.func
def record_of(key: int, side: int) -> wp.int64:
    return (wp.int64(key) << KEY_SHIFT) | wp.int64(side)


@wp.func
def key_of(record: wp.int64) -> int:
    return int(record >> KEY_SHIFT)


@wp.func
def side_of(record: wp.int64) -> int:
    return int(record)


@wp.func
def cell_of(record: wp.int64, per_cell: int) -> int:
    """Dividing by a constant is several times quicker."""
    if per_cell == 3:
        return side_of(record) // 3
    return side_of(record) // per_cell


@wp.func
def ordered(a: int, b: int, c: int) -> wp.vec3i:
    low, high = wp.min(a, b), wp.max(a, b)
    return wp.vec3i(wp.min(low, c), wp.max(low, wp.min(high, c)), wp.max(high, c))


@wp.func
def put_edge(a: int, b: int, side: int, span: wp.vec3i, cursors: Longs, records: Longs) -> None:
    """`span` is the first own point, and this thread's range of buckets."""
    bucket = wp.min(a, b) - span[0]
    if bucket >= span[1] and bucket < span[2]:
        key = 2 * wp.max(a, b) + wp.where(a == b, 1, 0)
        records[claim(cursors, bucket, 1)] = record_of(key, side)


@wp.func
def put_triangle(
    v: wp.vec3i, side: int, span: wp.vec3i, cursors: Longs, records: Longs, sides: Ints
) -> None:
    """Two vertices fill a record, so the sides stand apart until `sort_triangles`."""
    bucket = v[0] - span[0]
    if bucket >= span[1] and bucket < span[2]:
        at = claim(cursors, bucket, 1)
        is_collapsed = v[0] == v[1] or v[1] == v[2]
        records[at] = record_of(v[1], 2 * v[2] + wp.where(is_collapsed, 1, 0))
        sides[at] = side


@wp.func
def three_from(flat: Longs, at: int) -> wp.vec3i:
    return wp.vec3i(int(flat[at]), int(flat[at + 1]), int(flat[at + 2]))


@kernel
def count_facets(
    low: int, high: int, spans: Spans, size: int, cells: Longs2, first: int, counts: Longs
) -> None:
    """For triangles and tetrahedra. All facets but one have the lowest vertex."""
    run = cells_in_reach(wp.tid(), size, cells.shape[0], spans, first + low, first + high)
    for cell in range(run[0], run[1]):
        v = ordered(int(cells[cell, 0]), int(cells[cell, 1]), int(cells[cell, 2]))
        if cells.shape[1] == 4:
            v = ordered(v[0], v[1], int(cells[cell, 3]))
        count_if_within(counts, v[0] - first, low, high, cells.shape[1] - 1)
        count_if_within(counts, v[1] - first, low, high, 1)


@kernel
def fill_triangle_facets(
    low: int,
    high: int,
    spans: Spans,
    size: int,
    flat: Longs,
    first: int,
    cursors: Longs,
    records: Longs,
) -> None:
    run = cells_in_reach(wp.tid(), size, flat.shape[0] // 3, spans, first + low, first + high)
    for at in range(3 * run[0], 3 * run[1], 3):
        v, span = three_from(flat, at), wp.vec3i(first, low, high)
        put_edge(v[0], v[1], at, span, cursors, records)
        put_edge(v[0], v[2], at + 1, span, cursors, records)
        put_edge(v[1], v[2], at + 2, span, cursors, records)


@kernel
def fill_tetrahedron_facets(
    low: int,
    high: int,
    spans: Spans,
    size: int,
    flat: Longs,
    first: int,
    cursors: Longs,
    records: Longs,
    sides: Ints,
) -> None:
    run = cells_in_reach(wp.tid(), size, flat.shape[0] // 4, spans, first + low, first + high)
    for at in range(4 * run[0], 4 * run[1], 4):
        v, last, span = three_from(flat, at), int(flat[at + 3]), wp.vec3i(first, low, high)
        put_triangle(ordered(v[0], v[1], v[2]), at, span, cursors, records, sides)
        put_triangle(ordered(v[0], v[1], last), at + 1, span, cursors, records, sides)
        put_triangle(ordered(v[0], v[2], last), at + 2, span, cursors, records, sides)
        put_triangle(ordered(v[1], v[2], last), at + 3, span, cursors, records, sides)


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
        count_if_within(counts, face_at(cells, corners, cell, s)[0] - first, low, high, 1)


@kernel
def fill_faces(
    low: int,
    high: int,
    cells: Longs2,
    corners: Ints2,
    first: int,
    cursors: Longs,
    records: Longs,
    sides: Ints,
) -> None:
    cell = wp.tid()
    span = wp.vec3i(first, low, high)
    for s in range(corners.shape[0]):
        v, side = face_at(cells, corners, cell, s), cell * corners.shape[0] + s
        if corners.shape[1] == 3:
            put_triangle(v, side, span, cursors, records, sides)
        else:  # a lone vertex is filed as a proper edge
            put_edge(v[0], v[2] + 2 - corners.shape[1], side, span, cursors, records)


@wp.func
def run_end(records: Longs, begin: int, end: int) -> int:
    key = key_of(records[begin])
    stop = begin + 1
    while stop < end:
        if key_of(records[stop]) != key:
            break
        stop += 1
    return stop


@wp.func
def is_proper(record: wp.int64) -> bool:
    return (key_of(record) & 1) == 0


@wp.func
def tally(records: Longs, begin: int, end: int) -> wp.vec2i:
    """The faces in a sorted bucket, and the proper ones among them that don't have two sides."""
    at, faces, unpaired = int(begin), int(0), int(0)
    while at < end:
        stop = run_end(records, at, end)
        faces += 1
        if stop - at != 2 and is_proper(records[at]):
            unpaired += 1
        at = stop
    return wp.vec2i(faces, unpaired)


@kernel
def sort_records(
    start: int, size: int, offsets: Longs, records: Longs, n_faces: Longs, n_unpaired: Ints
) -> None:
    """Short buckets become columns, which are sorted and tallied together."""
    base = (start + wp.tid()) * size
    n, table = (
        wp.min(size, n_faces.shape[0] - base),
        scratch(wp.empty((SHORT_BUCKET, ROW_BLOCK), dtype=wp.int64)),
    )
    for j in range(n):
        begin, end = int(offsets[base + j]), int(offsets[base + j + 1])
        for i in range(SHORT_BUCKET):
            table[i, j] = NO_RECORD
            if begin + i < end:
                table[i, j] = records[begin + i]
    for j in range(n):
        row, faces, unpaired, sides = Bucket(), int(0), int(0), int(0)
        for i in range(SHORT_BUCKET):
            row[i] = table[i, j]
        row = sorted_bucket(row)
        for i in range(SHORT_BUCKET):
            table[i, j] = row[i]
            following = NO_RECORD
            if wp.static(i + 1 < SHORT_BUCKET):
                following = row[i + 1]
            is_last = int(key_of(row[i]) != key_of(following))
            faces += is_last
            unpaired += is_last & int(sides != 1) & int(is_proper(row[i]))
            sides = wp.where(is_last == 1, 0, sides + 1)
        n_faces[base + j] = wp.int64(faces)
        n_unpaired[base + j] = unpaired
    for j in range(n):
        begin, end = int(offsets[base + j]), int(offsets[base + j + 1])
        if end - begin > SHORT_BUCKET:
            shell_sort(records, begin, end)
            found = tally(records, begin, end)
            n_faces[base + j] = wp.int64(found[0])
            n_unpaired[base + j] = found[1]
        else:
            for i in range(SHORT_BUCKET):
                if begin + i < end:
                    records[begin + i] = table[i, j]


@kernel
def sort_triangles(
    start: int, offsets: Longs, records: Longs, sides: Ints, n_faces: Longs, n_unpaired: Ints
) -> None:
    """Sort by (vertices, side), then make records whose key is the face's rank in the bucket."""
    bucket = start + wp.tid()
    begin, end = int(offsets[bucket]), int(offsets[bucket + 1])
    gap = end - begin
    while gap > 1:
        gap = next_gap(gap, end - begin > LONG_BUCKET)
        for i in range(begin + gap, end):
            pair = records[i]
            side = sides[i]
            at = int(i)
            while at - gap >= begin:
                other = records[at - gap]
                if other < pair or (other == pair and sides[at - gap] < side):
                    break
                records[at] = other
                sides[at] = sides[at - gap]
                at -= gap
            records[at] = pair
            sides[at] = side
    rank, previous = int(0), wp.int64(-1)
    for i in range(begin, end):
        pair = records[i]
        rank += wp.where(pair == previous, 0, 1)
        records[i] = record_of(2 * rank + int(pair & LOW_BIT), sides[i])
        previous = pair
    n_faces[bucket] = wp.int64(rank)
    n_unpaired[bucket] = tally(records, begin, end)[1]


@kernel
def list_sides(
    start: int, offsets: Longs, records: Longs, first_faces: Longs, starts: Longs, sides: Ints
) -> None:
    """Where each face's sides start, and the sides without their keys."""
    bucket = start + wp.tid()
    face, previous = int(first_faces[bucket]), int(-1)
    for at in range(int(offsets[bucket]), int(offsets[bucket + 1])):
        key = key_of(records[at])
        sides[at] = side_of(records[at])
        if key != previous:
            starts[face] = wp.int64(at)
            face += 1
        previous = key


@kernel
def edge_vertices(
    start: int, first_faces: Longs, starts: Longs, records: Longs, first: int, vertices: Longs2
) -> None:
    bucket = start + wp.tid()
    for face in range(int(first_faces[bucket]), int(first_faces[bucket + 1])):
        vertices[face, 0] = wp.int64(bucket + first)
        vertices[face, 1] = wp.int64(key_of(records[int(starts[face])]) >> 1)


@kernel
def triangle_vertices(
    start: int, starts: Longs, records: Longs, cells: Longs2, corners: Ints2, vertices: Longs2
) -> None:
    face = start + wp.tid()
    side = side_of(records[int(starts[face])])
    v = face_at(cells, corners, side // corners.shape[0], side % corners.shape[0])
    for i in range(3):
        vertices[face, i] = wp.int64(v[i])


@kernel
def unite_cells(start: int, offsets: Longs, records: Longs, per_cell: int, links: Longs) -> None:
    """Unite the cells of each proper face in a sorted bucket."""
    bucket = start + wp.tid()
    for i in range(int(offsets[bucket]) + 1, int(offsets[bucket + 1])):
        a = records[i - 1]
        b = records[i]
        if key_of(a) == key_of(b) and is_proper(a):
            unite(links, cell_of(a, per_cell), cell_of(b, per_cell), wp.int64(0))


@kernel
def number_sides(start: int, starts: Longs, sides: Ints, first_id: wp.int64, faces: Longs) -> None:
    face = start + wp.tid()
    for at in range(int(starts[face]), int(starts[face + 1])):
        faces[sides[at]] = first_id + wp.int64(face)
