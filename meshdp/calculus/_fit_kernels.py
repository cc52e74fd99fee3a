"""The 3D forms of `_tangents.py` and `_fit.py`, which explain them."""

from typing import Any

import warp as wp

from meshdp.calculus import _fit, _tangents
from meshdp.kernels._dialect import DoubleVectors, Ints, Longs2, array, kernel, precision
from meshdp.kernels._launch import load


def _constant(value: float) -> Any:
    return wp.constant(wp.float64(value))


real, vec3 = precision(__name__)
Vectors: Any = array(vec3)
Sums: Any = wp.types.vector(5, wp.float64)  # weighted normals, their weights, opposite edges
PointSums: Any = array(Sums)
_simplex = load("meshdp.geometry._simplex_kernels", wp.dtype_to_torch(real))
_elements = load("meshdp.calculus._element_kernels", wp.dtype_to_torch(real))
triangle, misses, point = _simplex.triangle, _simplex.misses, _simplex.point
is_flat = _elements.is_flat
ZERO, HALF, ONE, FOUR = map(_constant, (0, 0.5, 1, 4))
OBLIQUE_X, OBLIQUE_Y, OBLIQUE_Z = map(_constant, _tangents.OBLIQUE)
CLOSED_SQUARED = _constant(_tangents.CLOSED**2)
COHERENT_IF_CLOSED = _constant(_tangents.COHERENT_IF_CLOSED)
COHERENT_IF_OPEN = _constant(_tangents.COHERENT_IF_OPEN)
COINCIDENT_SQUARED, CREASE_SQUARED = _constant(_fit.COINCIDENT**2), _constant(_fit.CREASE**2)
LEAST_SPREAD_SQUARED = _constant(_fit.LEAST_SPREAD**2)
LEAST_BULGE_SQUARED = _constant(_fit.LEAST_BULGE**2)
TIE = _constant(_fit.TIE)
ROUND = _constant(1e-2)  # above this ratio of moments, turning them to the frame is accurate


@kernel
def normal_sums(
    low: int,
    high: int,
    first: int,
    points: Vectors,
    cells: Longs2,
    angles: Vectors,
    sums: PointSums,
) -> None:
    ids = triangle(cells, wp.tid())
    if misses(ids, first + low, first + high):
        return
    a = point(points, ids[0])
    b = point(points, ids[1])
    c = point(points, ids[2])
    n = wp.cross(b - a, c - a)
    rise = wp.length(n)
    weights = wp.vec3d()
    if not is_flat(b - a, c - a, n):
        weights = HALF * point(angles, wp.tid())
    axis = wp.vec3d(OBLIQUE_X, OBLIQUE_Y, OBLIQUE_Z)
    opposite = wp.vec3d(wp.dot(b - c, axis), wp.dot(c - a, axis), wp.dot(a - b, axis))
    for i in range(3):
        row = ids[i] - first
        if row >= low and row < high:
            part = n * weights[i]
            parts = Sums(part[0], part[1], part[2], rise * weights[i], opposite[i])
            wp.atomic_add(sums, wp.uint32(row), parts)


@kernel
def believed_normals(start: int, sums: PointSums, normals: DoubleVectors) -> None:
    i = start + wp.tid()
    found = sums[i]
    total = wp.vec3d(found[0], found[1], found[2])
    is_closed = found[4] * found[4] <= CLOSED_SQUARED * found[3]
    needed = wp.where(is_closed, COHERENT_IF_CLOSED, COHERENT_IF_OPEN) * found[3]
    size = wp.length(total)
    normals[i] = total * wp.where(size > needed, ONE / size, ZERO)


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
        other = point(positions, neighbors[wp.uint32(k)])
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
            step = point(positions, neighbors[wp.uint32(k)]) - own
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
        step = point(positions, neighbors[wp.uint32(k)]) - own
        out[wp.uint32(k)] = solve * (frame * step * weight_of(step, nearest))
