"""Volumes and centroids, as `measures.py` defines them. Hexahedra go side by side, in SIMD."""

import warp as wp

from meshdp.core.kernels.dialect import (
    ONE,
    ZERO,
    Doubles2,
    DoubleVectors,
    block_size,
    kernel,
    scratch,
)
from meshdp.core.polytopes.side_kernels import (
    FLAT,
    THIRD,
    THREE_QUARTERS,
    Table,
    fan,
    n_sides,
    quad,
    row_at,
    side_run,
)
from meshdp.core.simplices.dialect import matrix_in, put_vector, vector_in

BLOCK = block_size(__name__)
# The rows of a cell's sums over its sides. The apex is known only at the end, so they are the
# coefficients of polynomials in it.
APEX, CLOSURE, MOMENT, MIXED, TRIPLED, SURFACE, N_SUMS = map(wp.constant, (0, 3, 6, 9, 18, 19, 20))


@wp.func
def add_side(sums: Doubles2, j: int, vector: wp.vec3d, centre: wp.vec3d) -> None:
    height = wp.dot(vector, centre)
    for a in range(3):
        sums[APEX + a, j] = sums[APEX + a, j] + centre[a]
        sums[CLOSURE + a, j] = sums[CLOSURE + a, j] + vector[a]
        sums[MOMENT + a, j] = sums[MOMENT + a, j] + centre[a] * height
        put_vector(sums, MIXED + 3 * a, j, vector_in(sums, MIXED + 3 * a, j) + vector * centre[a])
    sums[TRIPLED, j] = sums[TRIPLED, j] + height
    sums[SURFACE, j] = sums[SURFACE, j] + wp.length(vector)


@wp.func
def origin_of(table: Table, points: DoubleVectors, cell: int) -> wp.vec3d:
    return points[row_at(table, table.offsets[cell], table.pool_offsets[table.firsts[cell]])]


@wp.func
def is_brick(table: Table, cell: int) -> bool:
    """Of a type with 8 points and 6 sides."""
    has_type = table.pool[table.pool_offsets[table.firsts[cell]]] >= 0
    return (
        has_type
        and table.offsets[cell + 1] - table.offsets[cell] == 8
        and n_sides(table, cell) == 6
    )


@kernel
def solids(
    start: int, table: Table, points: DoubleVectors, volumes: Doubles2, centres: DoubleVectors
) -> None:
    """A block of cells. Those of its first brick's type go together, and the others one by one."""
    base = (start + wp.tid()) * BLOCK
    n, brick = wp.min(BLOCK, centres.shape[0] - base), int(-1)
    corners = scratch(wp.empty((24, BLOCK), dtype=wp.float64))
    sums = scratch(wp.empty((N_SUMS, BLOCK), dtype=wp.float64))
    for j in range(n):
        cell = base + j
        if brick < 0 and is_brick(table, cell):
            brick = table.firsts[cell]
        if table.firsts[cell] == brick:
            origin = origin_of(table, points, cell)
            for k in range(8):
                put_vector(corners, 3 * k, j, points[table.ids[table.offsets[cell] + k]] - origin)
        else:
            for k in range(8):
                put_vector(corners, 3 * k, j, wp.vec3d())
    for row in range(N_SUMS):
        for j in range(n):
            sums[row, j] = ZERO

    for entry in range(brick, wp.where(brick < 0, brick, brick + 6)):
        at = table.pool_offsets[entry]
        p, q = 3 * table.pool[at], 3 * table.pool[at + 1]
        r, s = 3 * table.pool[at + 2], 3 * table.pool[at + 3]
        for j in range(n):
            vector, centre = quad(
                vector_in(corners, p, j),
                vector_in(corners, q, j),
                vector_in(corners, r, j),
                vector_in(corners, s, j),
            )
            add_side(sums, j, vector, centre)

    for j in range(n):
        cell = base + j
        origin, first = origin_of(table, points, cell), table.firsts[cell]
        for entry in range(first, wp.where(first == brick, first, first + n_sides(table, cell))):
            vector, centre = fan(table, points, table.offsets[cell], side_run(table, entry), origin)
            add_side(sums, j, vector, centre)
        apex = vector_in(sums, APEX, j) * (ONE / wp.float64(n_sides(table, cell)))
        tripled, surface = (
            sums[TRIPLED, j] - wp.dot(vector_in(sums, CLOSURE, j), apex),
            sums[SURFACE, j],
        )
        moment = vector_in(sums, MOMENT, j) - (matrix_in(sums, MIXED, j) * apex + apex * tripled)
        is_flat = wp.abs(tripled) * THIRD <= FLAT * surface * wp.sqrt(surface)
        volumes[cell, 0] = tripled * THIRD
        centres[cell] = origin + (apex + moment * wp.where(is_flat, ZERO, THREE_QUARTERS / tripled))
