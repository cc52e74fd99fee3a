"""The 3D form of `_fit.py`, which explains it."""

from typing import Any

import warp as wp

from meshdp.calculus import _fit
from meshdp.core.kernels.dialect import (
    FLOATS,
    HALF,
    ONE,
    TWO,
    ZERO,
    Doubles,
    Doubles2,
    DoubleVectors,
    Ints,
    Variants,
    array,
    block_size,
    double,
    kernel,
    larger,
    precision,
    scratch,
)
from meshdp.core.simplices.dialect import matrix_in, point, put_matrix, put_vector, vector_in

VARIANTS = Variants(FLOATS, cpu_block=32)
real, vec3 = precision(__name__)
BLOCK = block_size(__name__)
Vectors: Any = array(vec3)
FOUR = double(4)
COINCIDENT_SQUARED, CREASE_SQUARED = double(_fit.COINCIDENT**2), double(_fit.CREASE**2)
LEAST_SPREAD = double(_fit.LEAST_SPREAD)
LEAST_BULGE_SQUARED = double(_fit.LEAST_BULGE**2)
TIE = double(_fit.TIE)
ROUND = double(1e-2)  # above this ratio of moments, turning them to the frame is accurate


# A point's column holds its moments, then its frame, then these.
FRAME, REACH, LONGEST, ALL_WEIGHTS, IS_THIN, FLOOR, GAINS, DOUBT, N_ROWS = map(
    wp.constant, (9, 18, 21, 22, 23, 24, 25, 28, 39)
)
DIRECT, IS_ROUND = wp.constant(29), wp.constant(38)


@wp.func
def mirrored(m: wp.mat33d) -> wp.mat33d:
    """The upper triangle on both sides, so that the lower one need not be computed."""
    return wp.mat33d(
        m[0, 0], m[0, 1], m[0, 2], m[0, 1], m[1, 1], m[1, 2], m[0, 2], m[1, 2], m[2, 2]
    )


@wp.func
def either(is_first: bool, a: wp.vec3d, b: wp.vec3d) -> wp.vec3d:
    """`wp.where` by component, which compiles to SIMD."""
    return wp.vec3d(
        wp.where(is_first, a[0], b[0]),
        wp.where(is_first, a[1], b[1]),
        wp.where(is_first, a[2], b[2]),
    )


@wp.func
def strongest(moments: wp.mat33d, barred: wp.vec3d) -> wp.vec3d:
    """A unit vector near the strongest axis that is normal to `barred`, a unit vector or zero."""
    lifted = moments + wp.diag(wp.vec3d(TIE * (ONE + wp.trace(moments))))
    pulled = lifted * barred
    pulled -= barred * (HALF * wp.dot(barred, pulled))
    within = lifted - wp.outer(barred, pulled) - wp.outer(pulled, barred)
    best = either(within[1, 1] > within[0, 0], within[1], within[0])
    best = either(within[2, 2] > larger(within[0, 0], within[1, 1]), within[2], best)
    best -= barred * wp.dot(barred, best)
    return best * (ONE / wp.length(best))


@wp.func
def weight_of(step: wp.vec3d, own: wp.vec3d) -> wp.float64:
    square = wp.length_sq(step)
    return wp.where(square > COINCIDENT_SQUARED * wp.length_sq(own), ONE / square, ZERO)


@wp.func
def invert(columns: Doubles2, j: int, n_tangents: int, fades: bool) -> wp.mat33d:
    """Eliminate one of the frame's directions at a time."""
    moments, back = matrix_in(columns, 0, j), wp.transpose(matrix_in(columns, FRAME, j))
    inverse, directions = wp.mat33d(), wp.diag(wp.vec3d(ONE))
    for rank in range(3):
        v = directions[rank]
        pulled, square = moments * v, wp.length_sq(v)
        spread = wp.dot(v, pulled)
        rounding = wp.dot(wp.abs(back * v), vector_in(columns, REACH, j))
        rounding *= rounding
        margin = (spread - columns[FLOOR, j] * square) * columns[LONGEST, j] - rounding
        least = FOUR * rounding * columns[ALL_WEIGHTS, j] + LEAST_BULGE_SQUARED * square
        is_spanned = wp.where(rank < n_tangents, margin, spread - least) > ZERO
        is_fading = rank == 2 and fades
        gain = ONE / wp.where(is_fading, larger(spread, CREASE_SQUARED), spread)
        gain = wp.where(is_fading, gain, wp.where(is_spanned, gain, ZERO))
        doubt = wp.where(is_spanned, ZERO, ONE)
        doubt = wp.where(is_fading, larger(ONE - spread * gain, ZERO), doubt)
        columns[GAINS + rank, j] = gain
        columns[DOUBT, j] = doubt
        inverse += wp.outer(v, v * gain - (wp.transpose(inverse) * v) * (doubt / square))
        directions -= wp.outer(directions * pulled * gain, v)
    inverse[2] = either(fades, wp.vec3d(), inverse[2])
    return inverse


@wp.func
def invert_if_round(columns: Doubles2, j: int) -> int:
    """1 for a stencil that plainly spans all three directions, and so needs no frame."""
    m = matrix_in(columns, 0, j)
    cofactors = wp.matrix_from_rows(
        wp.cross(m[1], m[2]), wp.cross(m[2], m[0]), wp.cross(m[0], m[1])
    )
    volume, trace = wp.dot(m[0], cofactors[0]), wp.trace(m)
    weakest = FOUR * volume / (trace * trace)  # no direction has a smaller moment
    margin = (weakest - columns[FLOOR, j]) * columns[LONGEST, j]
    is_spanned = wp.where(margin > wp.length_sq(vector_in(columns, REACH, j)), ONE, ZERO)
    columns[IS_ROUND, j] = wp.where(weakest > ROUND * trace, is_spanned, ZERO)
    put_matrix(columns, DIRECT, j, mirrored(cofactors) * (ONE / volume))
    return wp.where(columns[IS_ROUND, j] == ONE, 1, 0)


@wp.func
def on_moments(columns: Doubles2, j: int, fades: bool, given: wp.mat33d) -> wp.mat33d:
    """Twice the moments' gradient, from that of `invert`, where two directions are spanned."""
    moments, gain, doubt = matrix_in(columns, 0, j), columns[GAINS + 2, j], columns[DOUBT, j]
    second, third = (
        wp.vec3d(-moments[0, 1] * columns[GAINS, j], ONE, ZERO),
        wp.vec3d(ZERO, ZERO, ONE),
    )
    flat = wp.outer(second, second * columns[GAINS + 1, j])  # the inverse within the first two
    flat[0, 0] += columns[GAINS, j]
    v = third - flat * moments[2]
    square, turned = wp.length_sq(v), flat * v
    on_y = wp.transpose(given) * v
    on_turned, on_doubt = on_y * (-doubt / square), -wp.dot(on_y, turned) / square
    on_v = given * (v * gain - turned * (doubt / square)) + on_y * gain + flat * on_turned
    on_v -= v * (TWO * on_doubt * doubt / square)
    on_spread = wp.where(
        fades and gain == ONE / CREASE_SQUARED, -on_doubt * gain, -wp.dot(on_y, v) * gain * gain
    )
    on_flat = given + wp.outer(on_turned, v) - wp.outer(on_v, moments[2])
    found = wp.outer(v * on_spread, v) - wp.outer(flat * on_v, third) - flat * on_flat * flat
    return found + wp.transpose(found)


@wp.func
def pull_back_row(
    columns: Doubles2,
    j: int,
    inverse: wp.mat33d,
    fades: bool,
    span: wp.vec2i,
    own: wp.vec3d,
    neighbors: Ints,
    positions: Vectors,
    gradient: DoubleVectors,
    on_rows: Doubles2,
    row: int,
    out: DoubleVectors,
) -> None:
    """Turning the steps and the normal together only turns the weights, which gives the
    normal's."""
    frame, given = matrix_in(columns, FRAME, j), wp.mat33d()
    for k in range(span[0], span[1]):
        step = point(positions, neighbors[k]) - own
        given += wp.outer(frame * gradient[k], frame * step * weight_of(step, own))
    given[2] = either(fades, wp.vec3d(), given[2])
    doubled, back = on_moments(columns, j, fades, given), wp.transpose(frame)
    solve, total, torque = back * inverse, wp.vec3d(), wp.vec3d()
    for k in range(span[0], span[1]):
        step = point(positions, neighbors[k]) - own
        s, weight = frame * step, weight_of(step, own)
        direct, bent = wp.transpose(solve) * gradient[k], doubled * s
        found = back * (direct + bent - s * (weight * wp.dot(s, direct * TWO + bent))) * weight
        out[k] = found
        total += found
        torque += wp.cross(solve * s * weight, gradient[k]) - wp.cross(step, found)
    on_normal = wp.cross(torque, frame[2])
    for axis in range(3):
        on_rows[row, axis] = -total[axis]
        on_rows[row, 3 + axis] = on_normal[axis]
    on_rows[row, 6] = wp.where(columns[GAINS, j] > ZERO and columns[GAINS + 1, j] > ZERO, ONE, ZERO)


@kernel
def fit_weights(
    start: int,
    first: int,
    offsets: Ints,
    neighbors: Ints,
    positions: Vectors,
    normals: DoubleVectors,
    n_tangents: int,
    intrinsic: bool,
    epsilon: wp.float64,
    floors: Doubles,
    gradient: DoubleVectors,
    on_rows: Doubles2,
    out: DoubleVectors,
) -> None:
    """A block of points. Loops over their stencils alternate with SIMD loops over their columns.

    Given the weights' `gradient`, `out` gets that of each step instead. A row of `on_rows` then has
    that of its own position, that of its normal, and whether those are known.
    """
    base, fades = (start + wp.tid()) * BLOCK, intrinsic and n_tangents == 2
    n = wp.min(BLOCK, offsets.shape[0] - 1 - base)
    columns = scratch(wp.empty((N_ROWS, BLOCK), dtype=wp.float64))
    for j in range(n):
        own = point(positions, first + base + j)
        moments, reach = wp.mat33d(), wp.abs(own)
        longest, all_weights = wp.float64(0.0), wp.float64(0.0)
        for k in range(offsets[base + j], offsets[base + j + 1]):
            other = point(positions, neighbors[k])
            step = other - own
            weight = weight_of(step, own)
            out[k] = step * weight
            moments += wp.outer(step * weight, step)
            for axis in range(3):
                reach[axis] = larger(wp.abs(other[axis]), reach[axis])
            longest = larger(wp.length_sq(step), longest)
            all_weights += weight
        put_matrix(columns, 0, j, mirrored(moments))
        put_vector(columns, FRAME, j, wp.vec3d())
        if normals.shape[0] > 0:
            put_vector(columns, FRAME, j, normals[base + j])
        put_vector(columns, REACH, j, reach * epsilon)
        floor = wp.float64(LEAST_SPREAD)
        if floors.shape[0] > 0:
            floor = floors[base + j]
        columns[FLOOR, j] = floor * floor
        columns[LONGEST, j] = longest
        columns[ALL_WEIGHTS, j] = all_weights
        columns[IS_ROUND, j] = ZERO

    n_round = int(0)
    if n_tangents == 3 and on_rows.shape[0] == 0:
        for j in range(n):
            n_round += invert_if_round(columns, j)
    n_framed, bulges = wp.where(n_round == n, 0, n), n_tangents == 2 and not intrinsic
    for j in range(n_framed):
        moments, normal = matrix_in(columns, 0, j), vector_in(columns, FRAME, j)
        major = strongest(moments, normal)
        minor = either(
            wp.length_sq(normal) == ZERO, strongest(moments, major), wp.cross(normal, major)
        )
        frame = wp.matrix_from_rows(major, minor, wp.cross(major, minor))
        moments = frame * moments * wp.transpose(frame)
        weakest = wp.where(moments[2, 2] < moments[1, 1], moments[2, 2], moments[1, 1])
        is_thin = wp.where(fades, moments[1, 1], weakest) < ROUND * moments[0, 0]
        put_matrix(columns, 0, j, moments)
        put_matrix(columns, FRAME, j, frame)
        columns[IS_THIN, j] = wp.where(bulges, ONE, wp.where(is_thin, ONE, ZERO))

    for j in range(n_framed):
        if columns[IS_THIN, j] == ONE and columns[IS_ROUND, j] == ZERO:
            own, frame = point(positions, first + base + j), matrix_in(columns, FRAME, j)
            moments = wp.mat33d()
            for k in range(offsets[base + j], offsets[base + j + 1]):
                step = point(positions, neighbors[k]) - own
                weighted = frame * step * weight_of(step, own)
                out[k] = weighted
                moments += wp.outer(weighted, frame * step)
            put_matrix(columns, 0, j, moments)

    if on_rows.shape[0] > 0:
        for j in range(n):
            inverse, row = invert(columns, j, n_tangents, fades), base + j
            pull_back_row(
                columns,
                j,
                inverse,
                fades,
                wp.vec2i(offsets[row], offsets[row + 1]),
                point(positions, first + row),
                neighbors,
                positions,
                gradient,
                on_rows,
                row,
                out,
            )
        return
    for j in range(n_framed):
        frame = matrix_in(columns, FRAME, j)
        solve = wp.transpose(frame) * invert(columns, j, n_tangents, fades)
        from_axes = solve * frame  # a thin stencil's steps are in the frame already
        for i in range(3):
            put_vector(
                columns, 3 * i, j, either(columns[IS_THIN, j] == ONE, solve[i], from_axes[i])
            )

    for j in range(n):
        solve = matrix_in(columns, wp.where(columns[IS_ROUND, j] == ONE, DIRECT, 0), j)
        for k in range(offsets[base + j], offsets[base + j + 1]):
            out[k] = solve * out[k]
