"""The kernels that walk the sides of each cell, in the table that `sides.py` describes."""

from typing import Any

import warp as wp

from meshdp.core.cells import CELL_TYPES, HEXAHEDRON, POLYGON, POLYHEDRON
from meshdp.core.kernels.dialect import (
    HALF,
    ONE,
    PI,
    ZERO,
    Doubles2,
    DoubleVectors,
    Flags,
    Ints,
    Ints2,
    Longs,
    array,
    double,
    global_id,
    kernel,
    mixed_bits,
)
from meshdp.core.polytopes import measures
from meshdp.core.simplices.dialect import angle, reciprocal

FLAT, THIRD, QUARTER, THREE_QUARTERS = map(double, (measures.FLAT, 1 / 3, 0.25, 0.75))
LONGEST_CHAIN = wp.constant(32)
BRICK = CELL_TYPES[HEXAHEDRON].outline
Types: Any = array(wp.uint8)
Bytes: Any = array(wp.int8)
Corners: Any = wp.types.vector(8, wp.int32)
Marks: Any = wp.types.vector(8, wp.uint64)


@wp.struct
class Table:
    offsets: Ints
    ids: Ints
    starts: Ints
    firsts: Ints
    pool_offsets: Ints
    pool: Ints


@kernel
def first_sides(
    start: int,
    types: Types,
    sizes: Ints,
    shapes: Ints2,
    n_shared: int,
    first_faces: Ints,
    firsts: Ints,
    counts: Ints,
) -> None:
    cell = start + wp.tid()
    kind = int(types[cell])
    if kind == POLYHEDRON:
        firsts[cell] = n_shared + first_faces[cell]
        counts[cell] = first_faces[cell + 1] - first_faces[cell]
    else:
        shape = wp.where(kind == POLYGON, 256 + sizes[cell], kind)
        firsts[cell] = shapes[shape, 0]
        counts[cell] = shapes[shape, 1]


@wp.func
def row_at(table: Table, base: int, k: int) -> int:
    """The local row of entry k of the pool, for the cell whose points start at `base`."""
    code = table.pool[k]
    if code < 0:
        return -1 - code
    return table.ids[base + code]


@wp.func
def signed_length(blade: wp.vec3d, normal: wp.vec3d) -> wp.float64:
    return wp.where(wp.dot(blade, normal) < ZERO, -wp.length(blade), wp.length(blade))


@wp.func
def blade_area(a: wp.vec3d, b: wp.vec3d, normal: wp.vec3d) -> wp.float64:
    return HALF * signed_length(wp.cross(a, b), normal)


@wp.func
def quad(p: wp.vec3d, q: wp.vec3d, r: wp.vec3d, s: wp.vec3d):  # type: ignore[no-untyped-def]
    """`fan` for the commonest face, with no loops.

    Its corners are `(mean ± u ± v ± twist) / 4`, so opposite blades are a sum and a difference.
    """
    mean, twist = (p + r) + (q + s), (p + r) - (q + s)
    u, v = (r - p) + (q - s), (r - p) - (q - s)
    vector, along, athwart = wp.cross(u, v), wp.cross(v, twist), wp.cross(u, twist)
    pq, rs = signed_length(vector + along, vector), signed_length(vector - along, vector)
    qr, sp = signed_length(vector + athwart, vector), signed_length(vector - athwart, vector)
    total, moment = pq + qr + rs + sp, u * (qr - sp) - v * (pq - rs)
    reach = wp.length_sq(u) + wp.length_sq(v) + wp.length_sq(twist)
    share = wp.where(total * QUARTER > FLAT * reach, HALF * THIRD / total, ZERO)
    return vector * QUARTER, mean * QUARTER + moment * share


@wp.func
def fan(table: Table, points: DoubleVectors, base: int, run: wp.vec3i, origin: wp.vec3d):  # type: ignore[no-untyped-def]
    """The area vector, and the centre less `origin`, of the loop `range(*run)` of the pool."""
    if run[1] - run[0] == 4 and run[2] == 1:
        return quad(
            points[row_at(table, base, run[0])] - origin,
            points[row_at(table, base, run[0] + 1)] - origin,
            points[row_at(table, base, run[0] + 2)] - origin,
            points[row_at(table, base, run[0] + 3)] - origin,
        )
    mean, n = wp.vec3d(), int(0)
    for k in range(run[0], run[1], run[2]):
        mean += points[row_at(table, base, k)] - origin
        n += 1
    mean *= ONE / wp.float64(n)
    last = points[row_at(table, base, run[1] - run[2])] - origin - mean
    a, vector = wp.vec3d(last), wp.vec3d()
    for k in range(run[0], run[1], run[2]):
        b = points[row_at(table, base, k)] - origin - mean
        vector += wp.cross(a, b)
        a = b
    total, reach, moment = wp.float64(0), wp.float64(0), wp.vec3d()
    for k in range(run[0], wp.where(n > 3, run[1], run[0]), run[2]):
        b = points[row_at(table, base, k)] - origin - mean
        area = blade_area(a, b, vector)
        total += area
        reach += wp.length_sq(b)
        moment += (a + b) * area
        a = b
    return vector * HALF, mean + moment * wp.where(total > FLAT * reach, THIRD / total, ZERO)


@wp.func
def side_run(table: Table, entry: int) -> wp.vec3i:
    return wp.vec3i(table.pool_offsets[entry], table.pool_offsets[entry + 1], 1)


@wp.func
def n_sides(table: Table, cell: int) -> int:
    return table.starts[cell + 1] - table.starts[cell]


@wp.func
def is_hexahedron(table: Table, cell: int) -> bool:
    if table.offsets[cell + 1] - table.offsets[cell] != 8 or n_sides(table, cell) != 6:
        return False
    at, is_same = table.pool_offsets[table.firsts[cell]], bool(True)
    for k in range(4):
        is_same = is_same and table.pool[at + k] == wp.static(BRICK[0][k])
    return is_same


@kernel
def polygons(
    start: int, table: Table, points: DoubleVectors, vectors: DoubleVectors, centres: DoubleVectors
) -> None:
    cell = start + wp.tid()
    base, begin = table.offsets[cell], table.pool_offsets[table.firsts[cell]]
    origin = points[table.ids[base]]
    vector, centre = fan(
        table, points, base, wp.vec3i(begin, begin + 2 * n_sides(table, cell), 2), origin
    )
    vectors[cell] = vector
    centres[cell] = origin + centre


@kernel
def edge_heads(start: int, table: Table, heads: Longs) -> None:
    cell = start + wp.tid()
    base, begin = table.offsets[cell], table.pool_offsets[table.firsts[cell]]
    for i in range(n_sides(table, cell)):
        heads[table.starts[cell] + i] = wp.int64(row_at(table, base, begin + 2 * i + 1))


@kernel
def corner_normals(
    start: int,
    table: Table,
    points: DoubleVectors,
    vectors: DoubleVectors,
    by_angle: bool,
    by_area: bool,
    terms: Doubles2,
) -> None:
    """For the head of each edge, its polygon's weighted normal and the length of that."""
    cell = start + wp.tid()
    base, begin, n = (
        table.offsets[cell],
        table.pool_offsets[table.firsts[cell]],
        n_sides(table, cell),
    )
    normal = vectors[cell] * reciprocal(wp.length(vectors[cell]))
    weighted = wp.where(by_area, vectors[cell], normal)
    size = wp.length(weighted)
    head = points[row_at(table, base, begin + 1)]
    edge = head - points[row_at(table, base, begin)]
    for i in range(n):
        onward = points[row_at(table, base, begin + wp.where(i + 1 < n, 2 * i + 3, 1))]
        rise, run = wp.dot(wp.cross(edge, onward - head), normal), wp.dot(edge, onward - head)
        turn = wp.where(rise < ZERO, -ONE, ONE) * angle(wp.abs(rise), run, False)
        weight = wp.where(
            by_angle, wp.where(rise == ZERO and run == ZERO, HALF * PI, PI - turn), ONE
        )
        for axis in range(3):
            terms[table.starts[cell] + i, axis] = weighted[axis] * weight
        terms[table.starts[cell] + i, 3] = size * weight
        edge = onward - head
        head = onward


@kernel
def gauss_weights(
    start: int,
    table: Table,
    points: DoubleVectors,
    sizes: Doubles2,
    centres: DoubleVectors,
    beyond: DoubleVectors,
    across: Flags,
    out: DoubleVectors,
) -> None:
    """`calculus/_finite_volume.py` has the formula. `beyond` is the centroid across each side."""
    cell = start + wp.tid()
    base, own, normal = table.offsets[cell], centres[cell], wp.vec3d()
    size = sizes[cell, 0]
    if sizes.shape[1] == 3:
        normal = wp.vec3d(size, sizes[cell, 1], sizes[cell, 2])
        size = wp.length(normal)
        normal *= reciprocal(size)
    for i in range(n_sides(table, cell)):
        run, side = side_run(table, table.firsts[cell] + i), table.starts[cell] + i
        vector, centre = fan(table, points, base, run, own)
        if sizes.shape[1] == 3:
            vector = wp.cross(
                points[row_at(table, base, run[0] + 1)] - points[row_at(table, base, run[0])],
                normal,
            )
        near = wp.abs(wp.dot(vector, centre))
        far = wp.abs(wp.dot(vector, beyond[side] - own - centre))
        share = wp.where(across[side], near * reciprocal(near + far), ONE)
        out[side] = vector * (share * reciprocal(size))


@kernel
def point_marks(start: int, ids: Longs, marks: Longs) -> None:
    i = start + wp.tid()
    marks[i] = wp.int64(mixed_bits(mixed_bits(wp.uint64(global_id(ids, i)) + wp.uint64(1))))


@wp.func
def is_proper(p: int, q: int, r: int, s: int) -> bool:
    return p != q and q != r and r != s and s != p and p != r and q != s


@wp.func
def put_quad_key(p: int, q: int, r: int, s: int, side: int, lows: Ints, senses: Bytes) -> None:
    is_even = wp.min(p, r) < wp.min(q, s)
    turn = wp.where(is_even, wp.where(p < r, s - q, q - s), wp.where(q < s, p - r, r - p))
    lows[side] = wp.min(wp.min(p, r), wp.min(q, s))
    senses[side] = wp.int8(wp.where(turn > 0, 1, -1))


@wp.func
def put_brick_keys(
    table: Table, marks: Longs, cell: int, lows: Ints, hashes: Longs, senses: Bytes
) -> bool:
    """`side_keys` for a hexahedron, whose points are read once. False if a side repeats one."""
    base, first = table.offsets[cell], table.starts[cell]
    rows, own, is_sound = Corners(), Marks(), bool(True)
    for k in range(8):
        rows[k] = table.ids[base + k]
        own[k] = wp.uint64(marks[rows[k]])
    for i in range(6):
        a, b = wp.static(BRICK[i][0]), wp.static(BRICK[i][1])
        c, d = wp.static(BRICK[i][2]), wp.static(BRICK[i][3])
        is_sound = is_sound and is_proper(rows[a], rows[b], rows[c], rows[d])
        put_quad_key(rows[a], rows[b], rows[c], rows[d], first + i, lows, senses)
        hashes[first + i] = wp.int64(own[a] + own[b] + own[c] + own[d])
    return is_sound


@kernel
def side_keys(
    start: int, table: Table, marks: Longs, dim: int, lows: Ints, hashes: Longs, senses: Bytes
) -> None:
    """A side's lowest local point, and the sum of its points' marks. Their order doesn't matter.

    Its sense is 1 if it goes on from that point to the lower of the two next to it, and else -1.
    It is 0 for a side that has collapsed.
    """
    cell = start + wp.tid()
    base = table.offsets[cell]
    if is_hexahedron(table, cell):
        if put_brick_keys(table, marks, cell, lows, hashes, senses):
            return
    for i in range(n_sides(table, cell)):
        run, side = side_run(table, table.firsts[cell] + i), table.starts[cell] + i
        if run[1] - run[0] == 4:  # the commonest face, with no loops
            p, q = row_at(table, base, run[0]), row_at(table, base, run[0] + 1)
            r, s = row_at(table, base, run[0] + 2), row_at(table, base, run[0] + 3)
            if is_proper(p, q, r, s):
                put_quad_key(p, q, r, s, side, lows, senses)
                hashes[side] = wp.int64(
                    wp.uint64(marks[p])
                    + wp.uint64(marks[q])
                    + wp.uint64(marks[r])
                    + wp.uint64(marks[s])
                )
                continue
        before, total, n = row_at(table, base, run[1] - 1), wp.uint64(0), int(0)
        lowest, behind, ahead = int(before), int(-1), int(-1)
        for k in range(run[0], run[1]):
            row = row_at(table, base, k)
            is_new = row != before
            total += wp.where(is_new, wp.uint64(marks[row]), wp.uint64(0))
            n += int(is_new)
            ahead = wp.where(is_new and before == lowest, row, ahead)
            behind = wp.where(is_new and row <= lowest, before, behind)
            lowest = wp.min(lowest, row)
            before = row
        if before == lowest and behind >= 0:
            k = int(run[0])
            while row_at(table, base, k) == lowest:
                k += 1
            ahead = row_at(table, base, k)
        is_forward = wp.where(dim == 2, row_at(table, base, run[0]) == lowest, ahead < behind)
        lows[side] = lowest
        hashes[side] = wp.int64(total)
        senses[side] = wp.int8(wp.where(n < dim, 0, wp.where(is_forward, 1, -1)))


@kernel
def pair_sides(
    low: int,
    high: int,
    starts: Ints,
    lows: Ints,
    hashes: Longs,
    heads: Ints,
    is_hard: Flags,
    links: Ints,
    uses: Bytes,
) -> None:
    """Chain a cell's sides at their lowest points, or pair them with their twins there.

    A face's first side links to the next in its chain. Its twin links to it, and has -2 uses.
    A point becomes hard, and is left alone, if its chain grows long or a face has a third side.
    Cells must come in order, so this is for the CPU.
    """
    cell = wp.tid()
    for side in range(starts[cell], starts[cell + 1]):
        at = lows[side]
        if at >= low and at < high and uses[side] != wp.int8(0) and not is_hard[at]:
            other, length = int(heads[at]), int(0)
            while other >= 0 and hashes[other] != hashes[side]:
                other = links[other]
                length += 1
            if length > LONGEST_CHAIN:
                is_hard[at] = True
            if other < 0:
                links[side] = heads[at]
                heads[at] = side
            elif uses[other] == wp.int8(2):
                is_hard[at] = True
            else:
                links[side] = other
                uses[side] = wp.int8(-2)
                uses[other] = wp.int8(2)


@kernel
def name_own_cells(start: int, starts: Ints, uses: Bytes, links: Ints) -> None:
    """After `pair_sides`, all sides but the twins get their own cell in place of a link."""
    cell = start + wp.tid()
    for side in range(starts[cell], starts[cell + 1]):
        link = int(links[side])
        links[side] = wp.where(uses[side] < wp.int8(0), link, cell)


@kernel
def swap_cells(start: int, starts: Ints, uses: Bytes, links: Ints) -> None:
    """Then each twin swaps cells with its first side, which leaves the cell across every side."""
    cell = start + wp.tid()
    for side in range(starts[cell], starts[cell + 1]):
        if uses[side] < wp.int8(0):
            first = int(links[side])
            links[side] = links[first]
            links[first] = cell
            uses[side] = wp.int8(2)


@kernel
def count_outer(start: int, starts: Ints, uses: Bytes, out: Ints) -> None:
    cell, count = start + wp.tid(), int(0)
    for side in range(starts[cell], starts[cell + 1]):
        count += int(uses[side] == wp.int8(1))
    out[cell] = count
