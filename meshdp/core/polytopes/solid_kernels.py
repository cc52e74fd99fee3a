"""Volumes and centroids, as `measures.py` defines them. Hexahedra go side by side, in SIMD."""

from typing import Any

import torch
import warp as wp

from meshdp.core.kernels.dialect import (
    HALF,
    ONE,
    ZERO,
    Doubles2,
    DoubleVectors,
    Variants,
    block_size,
    kernel,
    scratch,
)
from meshdp.core.polytopes.adjoint_kernels import fan_adjoint, on_blade
from meshdp.core.polytopes.side_kernels import (
    FLAT,
    THIRD,
    THREE_QUARTERS,
    Table,
    blade_area,
    fan,
    is_hexahedron,
    n_sides,
    quad,
    row_at,
    side_run,
)
from meshdp.core.simplices.dialect import matrix_in, put_vector, vector_in

VARIANTS = Variants((torch.float64,), cpu_block=32)
BLOCK = block_size(__name__)
# The rows of a cell's sums over its sides. The apex is known only at the end, so they are the
# coefficients of polynomials in it.
APEX, CLOSURE, MOMENT, MIXED, TRIPLED, SURFACE, N_SUMS = map(wp.constant, (0, 3, 6, 9, 18, 19, 20))
# In the backward pass, what a cell's sides need takes their place, beside the apex itself.
SHARE, ON_APEX, ON_TRIPLED = CLOSURE, MOMENT, TRIPLED
Quad: Any = wp.types.matrix((4, 3), wp.float64)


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
def rows_of_side(table: Table, entry: int) -> wp.vec4i:
    at = table.pool_offsets[entry]
    return 3 * wp.vec4i(table.pool[at], table.pool[at + 1], table.pool[at + 2], table.pool[at + 3])


@wp.func
def on_side(sums: Doubles2, j: int, vector: wp.vec3d, centre: wp.vec3d):  # type: ignore[no-untyped-def]
    """The gradients of a side's area vector and of its centre."""
    share, height = vector_in(sums, SHARE, j), centre - vector_in(sums, APEX, j)
    on_pyramid = sums[ON_TRIPLED, j] + wp.dot(share, centre)
    on_centre = vector * on_pyramid + share * wp.dot(vector, height) + vector_in(sums, ON_APEX, j)
    return height * on_pyramid, on_centre


@wp.func
def quad_adjoint(
    p: wp.vec3d,
    q: wp.vec3d,
    r: wp.vec3d,
    s: wp.vec3d,
    vector: wp.vec3d,
    centre: wp.vec3d,
    on_vector: wp.vec3d,
    on_centre: wp.vec3d,
) -> Quad:
    """`fan_adjoint` for a hexahedron's side, with no loops."""
    mean = (p + q + r + s) * (HALF * HALF)
    a, b, c, d = p - mean, q - mean, r - mean, s - mean
    ab, bc, cd, da = (
        blade_area(a, b, vector),
        blade_area(b, c, vector),
        blade_area(c, d, vector),
        blade_area(d, a, vector),
    )
    total, reach = (
        ab + bc + cd + da,
        wp.length_sq(a) + wp.length_sq(b) + wp.length_sq(c) + wp.length_sq(d),
    )
    share, shift = (
        on_centre * wp.where(total > FLAT * reach, THIRD / total, ZERO),
        (centre - mean) * wp.float64(3),
    )
    on_ab, on_bc = (
        on_blade(a, b, ab, share, shift, on_vector),
        on_blade(b, c, bc, share, shift, on_vector),
    )
    on_cd, on_da = (
        on_blade(c, d, cd, share, shift, on_vector),
        on_blade(d, a, da, share, shift, on_vector),
    )
    on_a = wp.cross(b, on_ab) + wp.cross(on_da, d) + share * (ab + da)
    on_b = wp.cross(c, on_bc) + wp.cross(on_ab, a) + share * (bc + ab)
    on_c = wp.cross(d, on_cd) + wp.cross(on_bc, b) + share * (cd + bc)
    on_d = wp.cross(a, on_da) + wp.cross(on_cd, c) + share * (da + cd)
    on_mean = (on_centre - (on_a + on_b + on_c + on_d)) * (HALF * HALF)
    found = Quad()
    found[0] = on_a + on_mean
    found[1] = on_b + on_mean
    found[2] = on_c + on_mean
    found[3] = on_d + on_mean
    return found


@kernel
def solids(
    start: int,
    table: Table,
    points: DoubleVectors,
    volumes: Doubles2,
    centres: DoubleVectors,
    terms: DoubleVectors,
) -> None:
    """A block of cells. Its hexahedra go together, and the others one by one.

    If there are `terms`, then `volumes` and `centres` hold gradients, and each point of each cell
    gets a term of theirs.
    """
    base, is_backward = (start + wp.tid()) * BLOCK, terms.shape[0] > 0
    n, brick = wp.min(BLOCK, centres.shape[0] - base), int(-1)  # a hexahedron's first side
    corners = scratch(wp.empty((24, BLOCK), dtype=wp.float64))
    sides = scratch(wp.empty((36, BLOCK), dtype=wp.float64))
    sums = scratch(wp.empty((N_SUMS, BLOCK), dtype=wp.float64))
    for j in range(n):
        cell = base + j
        if brick < 0 and is_hexahedron(table, cell):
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

    n_together = wp.where(brick < 0, 0, 6)
    for i in range(n_together):
        at = rows_of_side(table, brick + i)
        for j in range(n):
            vector, centre = quad(
                vector_in(corners, at[0], j),
                vector_in(corners, at[1], j),
                vector_in(corners, at[2], j),
                vector_in(corners, at[3], j),
            )
            put_vector(sides, 6 * i, j, vector)
            put_vector(sides, 6 * i + 3, j, centre)
    if brick >= 0:
        for j in range(n):
            for side in range(6):
                add_side(sums, j, vector_in(sides, 6 * side, j), vector_in(sides, 6 * side + 3, j))

    for j in range(n):
        cell = base + j
        origin, first = origin_of(table, points, cell), table.firsts[cell]
        last = wp.where(first == brick, first, first + n_sides(table, cell))
        for entry in range(first, last):
            vector, centre = fan(table, points, table.offsets[cell], side_run(table, entry), origin)
            add_side(sums, j, vector, centre)
        each, closure = ONE / wp.float64(n_sides(table, cell)), vector_in(sums, CLOSURE, j)
        apex, mixed = vector_in(sums, APEX, j) * each, matrix_in(sums, MIXED, j)
        tripled, surface = sums[TRIPLED, j] - wp.dot(closure, apex), sums[SURFACE, j]
        moment = vector_in(sums, MOMENT, j) - (mixed * apex + apex * tripled)
        is_flat = wp.abs(tripled) * THIRD <= FLAT * surface * wp.sqrt(surface)
        scale = wp.where(is_flat, ZERO, ONE / tripled)
        if not is_backward:
            volumes[cell, 0] = tripled * THIRD
            centres[cell] = origin + (apex + moment * (THREE_QUARTERS * scale))
            continue
        share = centres[cell] * (THREE_QUARTERS * scale)
        on_tripled = volumes[cell, 0] * THIRD - wp.dot(share, apex + moment * scale)
        on_apex = centres[cell] - closure * on_tripled - wp.transpose(mixed) * share
        put_vector(sums, APEX, j, apex)
        put_vector(sums, SHARE, j, share)
        put_vector(sums, ON_APEX, j, (on_apex - share * tripled) * each)
        sums[ON_TRIPLED, j] = on_tripled
        for slot in range(table.offsets[cell], table.offsets[cell + 1]):
            terms[slot] = wp.vec3d()
        for entry in range(first, last):
            run = side_run(table, entry)
            vector, centre = fan(table, points, table.offsets[cell], run, origin)
            on_vector, on_centre = on_side(sums, j, vector, centre)
            fan_adjoint(
                table, points, cell, run, vector, centre, origin, on_vector, on_centre, terms
            )

    found = scratch(wp.empty((12, BLOCK), dtype=wp.float64))
    for i in range(wp.where(is_backward, n_together, 0)):
        at = rows_of_side(table, brick + i)
        for j in range(n):
            vector, centre = vector_in(sides, 6 * i, j), vector_in(sides, 6 * i + 3, j)
            on_vector, on_centre = on_side(sums, j, vector, centre)
            on_corners = quad_adjoint(
                vector_in(corners, at[0], j),
                vector_in(corners, at[1], j),
                vector_in(corners, at[2], j),
                vector_in(corners, at[3], j),
                vector,
                centre,
                on_vector,
                on_centre,
            )
            for k in range(4):
                put_vector(found, 3 * k, j, on_corners[k])
        for j in range(n):
            if table.firsts[base + j] == brick:
                for k in range(4):
                    to = table.offsets[base + j] + at[k] // 3
                    terms[to] = terms[to] + vector_in(found, 3 * k, j)
