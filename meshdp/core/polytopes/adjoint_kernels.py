"""The gradients of `polygons` and `solids`, as a term for each of a cell's points."""

import warp as wp

from meshdp.core.kernels.dialect import (
    HALF,
    ONE,
    ZERO,
    Doubles2,
    DoubleVectors,
    kernel,
)
from meshdp.core.polytopes.side_kernels import (
    FLAT,
    THIRD,
    THREE_QUARTERS,
    Table,
    blade_area,
    fan,
    n_sides,
    row_at,
    side_run,
)
from meshdp.core.simplices.dialect import reciprocal

N_KEPT = wp.constant(8)


@wp.func
def add_term(table: Table, cell: int, k: int, value: wp.vec3d, terms: DoubleVectors) -> None:
    """To the point that entry k of the pool names."""
    at, code = int(table.offsets[cell]), table.pool[k]
    if code >= 0:
        at += code
    else:
        while at < table.offsets[cell + 1] - 1 and table.ids[at] != -1 - code:
            at += 1
    terms[at] = terms[at] + value


@wp.func
def on_blade(
    a: wp.vec3d,
    b: wp.vec3d,
    area: wp.float64,
    share: wp.vec3d,
    shift: wp.vec3d,
    on_vector: wp.vec3d,
) -> wp.vec3d:
    """The gradient of `cross(a, b)`."""
    return (
        on_vector + wp.cross(a, b) * (HALF * wp.dot(share, a + b - shift) * reciprocal(area))
    ) * HALF


@wp.func
def quad_adjoint(
    table: Table,
    points: DoubleVectors,
    cell: int,
    first: int,
    vector: wp.vec3d,
    centre: wp.vec3d,
    origin: wp.vec3d,
    on_vector: wp.vec3d,
    on_centre: wp.vec3d,
    terms: DoubleVectors,
) -> None:
    """`fan_adjoint` for the commonest face, with no loops."""
    base = table.offsets[cell]
    p, q = (
        points[row_at(table, base, first)] - origin,
        points[row_at(table, base, first + 1)] - origin,
    )
    r, s = (
        points[row_at(table, base, first + 2)] - origin,
        points[row_at(table, base, first + 3)] - origin,
    )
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
    add_term(table, cell, first, on_a + on_mean, terms)
    add_term(table, cell, first + 1, on_b + on_mean, terms)
    add_term(table, cell, first + 2, on_c + on_mean, terms)
    add_term(table, cell, first + 3, on_d + on_mean, terms)


@wp.func
def fan_adjoint(
    table: Table,
    points: DoubleVectors,
    cell: int,
    run: wp.vec3i,
    vector: wp.vec3d,
    centre: wp.vec3d,
    origin: wp.vec3d,
    on_vector: wp.vec3d,
    on_centre: wp.vec3d,
    terms: DoubleVectors,
) -> None:
    """`vector` and `centre` are what `fan` gives."""
    if run[1] - run[0] == 4 and run[2] == 1:
        quad_adjoint(
            table, points, cell, run[0], vector, centre, origin, on_vector, on_centre, terms
        )
        return
    base, mean, n = table.offsets[cell], wp.vec3d(), int(0)
    for k in range(run[0], run[1], run[2]):
        mean += points[row_at(table, base, k)] - origin
        n += 1
    mean *= ONE / wp.float64(n)
    last = points[row_at(table, base, run[1] - run[2])] - origin - mean
    a, total, reach = wp.vec3d(last), wp.float64(0), wp.float64(0)
    for k in range(run[0], run[1], run[2]):
        b = points[row_at(table, base, k)] - origin - mean
        total += blade_area(a, b, vector)
        reach += wp.length_sq(b)
        a = b
    share, before = (
        on_centre * wp.where(total > FLAT * reach, THIRD / total, ZERO),
        int(run[1] - run[2]),
    )
    on_mean, shift = wp.vec3d(on_centre), (centre - mean) * wp.float64(3)
    for k in range(run[0], run[1], run[2]):
        b = points[row_at(table, base, k)] - origin - mean
        area = blade_area(a, b, vector)
        turning = on_blade(a, b, area, share, shift, on_vector)
        on_a, on_b = wp.cross(b, turning) + share * area, wp.cross(turning, a) + share * area
        add_term(table, cell, before, on_a, terms)
        add_term(table, cell, k, on_b, terms)
        on_mean -= on_a + on_b
        a = b
        before = k
    for k in range(run[0], run[1], run[2]):
        add_term(table, cell, k, on_mean * (ONE / wp.float64(n)), terms)


@kernel
def polygons_adjoint(
    start: int,
    table: Table,
    points: DoubleVectors,
    on_vectors: DoubleVectors,
    on_centres: DoubleVectors,
    terms: DoubleVectors,
) -> None:
    cell = start + wp.tid()
    base, begin = table.offsets[cell], table.pool_offsets[table.firsts[cell]]
    origin, run = points[table.ids[base]], wp.vec3i(begin, begin + 2 * n_sides(table, cell), 2)
    vector, centre = fan(table, points, base, run, origin)
    fan_adjoint(
        table, points, cell, run, vector, centre, origin, on_vectors[cell], on_centres[cell], terms
    )


@kernel
def solids_adjoint(
    start: int,
    table: Table,
    points: DoubleVectors,
    on_volumes: Doubles2,
    on_centres: DoubleVectors,
    terms: DoubleVectors,
) -> None:
    """The first few faces' vectors and centres are kept between the passes."""
    cell = start + wp.tid()
    base, first, n = table.offsets[cell], table.firsts[cell], n_sides(table, cell)
    origin, kept = (
        points[row_at(table, base, table.pool_offsets[first])],
        wp.empty(16, dtype=wp.vec3d),
    )
    apex, closure, moment, mixed = wp.vec3d(), wp.vec3d(), wp.vec3d(), wp.mat33d()
    surface = wp.float64(0)
    for i in range(n):
        vector, centre = fan(table, points, base, side_run(table, first + i), origin)
        if i < N_KEPT:
            kept[2 * i] = vector
            kept[2 * i + 1] = centre
        apex += centre
        closure += vector
        moment += centre * wp.dot(vector, centre)
        mixed += wp.outer(centre, vector)
        surface += wp.length(vector)
    apex *= ONE / wp.float64(n)
    tripled = wp.trace(mixed) - wp.dot(closure, apex)
    scale = wp.where(
        wp.abs(tripled) * THIRD <= FLAT * surface * wp.sqrt(surface), ZERO, ONE / tripled
    )
    middle = (moment - mixed * apex) * scale  # the mean of the faces' centres, by their pyramids
    share, on_tripled = on_centres[cell] * (THREE_QUARTERS * scale), on_volumes[cell, 0] * THIRD
    on_tripled -= wp.dot(share, middle)
    on_apex = (
        on_centres[cell] - closure * on_tripled - wp.transpose(mixed) * share - share * tripled
    )
    for i in range(n):
        run = side_run(table, first + i)
        vector = kept[2 * wp.min(i, N_KEPT - 1)]
        centre = kept[2 * wp.min(i, N_KEPT - 1) + 1]
        if i >= N_KEPT:
            vector, centre = fan(table, points, base, run, origin)
        on_pyramid, height = on_tripled + wp.dot(share, centre), centre - apex
        on_centre = (
            vector * on_pyramid + share * wp.dot(vector, height) + on_apex * (ONE / wp.float64(n))
        )
        fan_adjoint(
            table, points, cell, run, vector, centre, origin, height * on_pyramid, on_centre, terms
        )
