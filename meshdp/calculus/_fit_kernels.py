"""The 3D form of `_fit.py`, which explains it."""

from typing import Any

import warp as wp

from meshdp.calculus import _fit
from meshdp.geometry._corner_kernels import (
    point,
)
from meshdp.kernels._dialect import (
    HALF,
    ONE,
    ZERO,
    DoubleVectors,
    Ints,
    array,
    double,
    kernel,
    precision,
)

real, vec3 = precision(__name__)
Vectors: Any = array(vec3)
FOUR = double(4)
COINCIDENT_SQUARED, CREASE_SQUARED = double(_fit.COINCIDENT**2), double(_fit.CREASE**2)
LEAST_SPREAD_SQUARED = double(_fit.LEAST_SPREAD**2)
LEAST_BULGE_SQUARED = double(_fit.LEAST_BULGE**2)
TIE = double(_fit.TIE)
ROUND = double(1e-2)  # above this ratio of moments, turning them to the frame is accurate


@wp.func
def strongest(moments: wp.mat33d, barred: wp.vec3d) -> wp.vec3d:
    """A unit vector near the strongest axis that is normal to `barred`, a unit vector or zero."""
    lifted = moments + wp.diag(wp.vec3d(TIE * (ONE + wp.trace(moments))))
    pulled = lifted * barred
    pulled -= barred * (HALF * wp.dot(barred, pulled))
    within = lifted - wp.outer(barred, pulled) - wp.outer(pulled, barred)
    best = wp.where(within[1, 1] > within[0, 0], within[1], within[0])
    best = wp.where(within[2, 2] > wp.max(within[0, 0], within[1, 1]), within[2], best)
    best -= barred * wp.dot(barred, best)
    return best * (ONE / wp.length(best))


@wp.func
def weight_of(step: wp.vec3d, nearest: wp.float64) -> wp.float64:
    square = wp.length_sq(step)
    return wp.where(square > nearest, ONE / square, ZERO)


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
    out: DoubleVectors,
) -> None:
    i = start + wp.tid()
    begin = offsets[i]
    end = offsets[i + 1]
    own = point(positions, first + i)
    nearest = COINCIDENT_SQUARED * wp.length_sq(own)

    moments = wp.mat33d()
    reach = wp.abs(own)
    longest = wp.float64(0.0)
    all_weights = wp.float64(0.0)
    for k in range(begin, end):
        other = point(positions, neighbors[k])
        step = other - own
        weight = weight_of(step, nearest)
        moments += wp.outer(step * weight, step)
        reach = wp.max(reach, wp.abs(other))
        longest = wp.max(longest, wp.length_sq(step))
        all_weights += weight
    reach *= epsilon

    normal = normals[i]
    axis = strongest(moments, normal)
    second = wp.cross(normal, axis)
    if wp.length_sq(normal) == ZERO:
        second = strongest(moments, axis)
    frame = wp.matrix_from_rows(axis, second, wp.cross(axis, second))
    back = wp.transpose(frame)
    moments = frame * moments * back
    fades = intrinsic and n_tangents == 2
    weakest = wp.where(fades, moments[1, 1], wp.min(moments[1, 1], moments[2, 2]))
    if weakest < ROUND * moments[0, 0] or (n_tangents == 2 and not intrinsic):
        moments = wp.mat33d()
        for k in range(begin, end):
            step = point(positions, neighbors[k]) - own
            turned = frame * step
            moments += wp.outer(turned * weight_of(step, nearest), turned)

    inverse = wp.mat33d()
    directions = wp.diag(wp.vec3d(ONE))
    for rank in range(3):
        v = directions[rank]
        pulled = moments * v
        spread = wp.dot(v, pulled)
        gain = ZERO
        doubt = ONE
        if rank == 2 and fades:
            gain = ONE / wp.max(spread, CREASE_SQUARED)
            doubt = wp.max(ONE - spread * gain, ZERO)
        else:
            rounding = wp.dot(wp.abs(back * v), reach)
            rounding *= rounding
            is_spanned = (spread - LEAST_SPREAD_SQUARED * wp.length_sq(v)) * longest > rounding
            if rank >= n_tangents:
                least = FOUR * rounding * all_weights + LEAST_BULGE_SQUARED * wp.length_sq(v)
                is_spanned = spread > least
            if is_spanned:
                gain = ONE / spread
                doubt = ZERO
        change = v * gain
        if doubt > ZERO:
            change -= (wp.transpose(inverse) * v) * (doubt / wp.length_sq(v))
        inverse += wp.outer(v, change)
        directions -= wp.outer(directions * pulled * gain, v)
    if fades:
        inverse[2] = wp.vec3d()

    solve = back * inverse
    for k in range(begin, end):
        step = point(positions, neighbors[k]) - own
        out[k] = solve * (frame * step * weight_of(step, nearest))
