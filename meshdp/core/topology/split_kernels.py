"""Filling a closed surface of triangles with a cone of tetrahedra."""

import warp as wp

from meshdp.core.kernels.dialect import (
    HALF,
    ZERO,
    DoubleVectors,
    Flags,
    Longs,
    Longs2,
    double,
    kernel,
)
from meshdp.core.topology import splitting

# A cone is taken if its smallest tetrahedron has this share of the volume for each triangle.
FAIR_SHARE = double(2e-2)
OVERSHOOT = double(1.5)
SEARCH_ROUNDS, STEPS_PER_ROUND = wp.constant(12), wp.constant(40)
MOST_TRIANGLES = wp.constant(128)  # for a search that takes quadratic time
NO_POINT, ANY_HUB = wp.constant(wp.int64(-1)), wp.constant(wp.int64(splitting.ANY_HUB))


@wp.func
def is_in_cone(triangles: Longs2, t: int, apex: wp.int64) -> bool:
    """Not if it touches the apex, or has collapsed, as in a hexahedron with repeated points."""
    a, b, c = triangles[t, 0], triangles[t, 1], triangles[t, 2]
    return a != apex and b != apex and c != apex and a != b and b != c and c != a


@wp.func
def area_vector(points: DoubleVectors, triangles: Longs2, t: int) -> wp.vec3d:
    a = points[int(triangles[t, 0])]
    return wp.cross(points[int(triangles[t, 1])] - a, points[int(triangles[t, 2])] - a)


@wp.func
def volume(points: DoubleVectors, triangles: Longs2, t: int, tip: wp.vec3d) -> wp.float64:
    """Six times that of the tetrahedron from `tip`; positive if the triangle faces away."""
    return wp.dot(area_vector(points, triangles, t), points[int(triangles[t, 0])] - tip)


@wp.func
def smallest(
    points: DoubleVectors,
    triangles: Longs2,
    first: int,
    stop: int,
    apex: wp.int64,
    tip: wp.vec3d,
    floor: wp.float64,
) -> wp.float64:
    """The least volume in a cone, or any that is at most `floor`."""
    least = wp.float64(wp.inf)
    for t in range(first, stop):
        if is_in_cone(triangles, t, apex):
            least = wp.min(least, volume(points, triangles, t, tip))
            if least <= floor:
                break
    return least


@wp.func
def flip(triangles: Longs2, t: int) -> None:
    b = triangles[t, 1]
    triangles[t, 1] = triangles[t, 2]
    triangles[t, 2] = b


@wp.func
def stride_for(n_triangles: int) -> int:
    """Of a large solid only every so many triangles, or corners, are tried."""
    return (n_triangles - 1) // MOST_TRIANGLES + 1


@wp.func
def nearest_plane(points: DoubleVectors, triangles: Longs2, rows: wp.vec3i, p: wp.vec3d):  # type: ignore[no-untyped-def]
    """How far p is behind it, and its normal, of the triangles `range(*rows)`."""
    depth, outward = wp.float64(wp.inf), wp.vec3d()
    for t in range(rows[0], rows[1], rows[2]):
        normal = wp.normalize(area_vector(points, triangles, t))
        below = wp.dot(normal, points[int(triangles[t, 0])] - p)
        if below < depth and wp.length_sq(normal) > ZERO:
            depth = below
            outward = normal
    return depth, outward


@wp.func
def inner_point(
    points: DoubleVectors,
    triangles: Longs2,
    first: int,
    stop: int,
    tip: wp.vec3d,
    total: wp.float64,
) -> wp.vec3d:
    """A point behind every triangle: step across the nearest plane, with a shrinking margin."""
    area = wp.float64(0)
    for t in range(first, stop):
        area += wp.length(area_vector(points, triangles, t))
    margin, stride = total / area * HALF * HALF, stride_for(stop - first)
    for _attempt in range(SEARCH_ROUNDS):
        p = wp.vec3d(tip)
        for _step in range(STEPS_PER_ROUND):
            depth, outward = nearest_plane(points, triangles, wp.vec3i(first, stop, stride), p)
            if depth >= margin * HALF and stride > 1:
                depth, outward = nearest_plane(points, triangles, wp.vec3i(first, stop, 1), p)
            if depth >= margin * HALF:
                return p
            p -= outward * ((margin - depth) * OVERSHOOT)
        margin *= HALF
    return tip


@wp.func
def largest(points: DoubleVectors, triangles: Longs2, first: int, stop: int) -> int:
    found, most = int(first), wp.float64(0)
    for t in range(first, stop):
        size = wp.length_sq(area_vector(points, triangles, t))
        if size > most:
            found = t
            most = size
    return found


@wp.func
def cone_volumes(
    points: DoubleVectors, triangles: Longs2, first: int, stop: int, tip: wp.vec3d
) -> wp.vec3d:
    """How much of a cone is positive, how much inside out, and what the points' rounding scales."""
    sums, reach = wp.vec3d(), wp.float64(0)
    for t in range(first, stop):
        part, area = volume(points, triangles, t, tip), wp.length(area_vector(points, triangles, t))
        sums += wp.vec3d(wp.max(part, ZERO), wp.max(-part, ZERO), area)
        reach = wp.max(reach, wp.length(points[int(triangles[t, 0])]))
    return wp.vec3d(sums[0], sums[1], sums[2] * reach)


@kernel
def choose_apex(
    start: int,
    points: DoubleVectors,
    triangles: Longs2,
    ends: Longs,
    apexes: Longs,
    centres: DoubleVectors,
    rounding: wp.float64,
    counts: Longs,
    is_tangled: Flags,
    is_overlapping: Flags,
) -> None:
    """Turns the triangles outward. An apex of -1 stands for a new point, which is in `centres`.

    An apex that is given is tried first. For `ANY_HUB` that is the last point of the largest
    triangle, as a thin cell is seen whole from the hub of a large face. Otherwise it is the lowest
    point, which always serves a convex solid whose faces are fans from their lowest points.

    A solid is tangled if no cone is positive, unless it is flat to within `rounding`.
    """
    solid = start + wp.tid()
    first, stop = int(ends[solid]), int(ends[solid + 1])
    apex = triangles[first, 0]
    origin = points[int(apex)]
    total, spokes = wp.float64(0), wp.vec3d()
    for t in range(first, stop):
        total += volume(points, triangles, t, origin)
        for i in range(3):
            apex = wp.min(apex, triangles[t, i])
            spokes += points[int(triangles[t, i])] - origin
    if apexes[solid] == ANY_HUB:
        apex = triangles[largest(points, triangles, first, stop), 2]
    elif apexes[solid] != NO_POINT:
        apex = apexes[solid]
    if total < ZERO:
        for t in range(first, stop):
            flip(triangles, t)
    total = wp.abs(total)

    fair = total * FAIR_SHARE / wp.float64(stop - first)
    best = smallest(points, triangles, first, stop, apex, points[int(apex)], -wp.float64(wp.inf))
    k, stride = int(0), stride_for(stop - first)
    while best < fair and k < 3 * (stop - first):
        other = triangles[first + k // 3, k % 3]
        floor = wp.where(stride > 1, wp.max(best, -fair), best)
        least = smallest(points, triangles, first, stop, other, points[int(other)], floor)
        if least > floor:
            best = least
            apex = other
        k += stride
    if best < fair:
        mean = origin + spokes / wp.float64(3 * (stop - first))
        tip = inner_point(points, triangles, first, stop, mean, total)
        least = smallest(points, triangles, first, stop, NO_POINT, tip, ZERO)
        centres[solid] = tip
        if least > wp.max(best, ZERO):
            best = least
            apex = NO_POINT

    count = int(0)
    for t in range(first, stop):
        count += int(is_in_cone(triangles, t, apex))
    apexes[solid] = apex
    counts[solid] = wp.int64(count)
    is_tangled[solid] = False
    is_overlapping[solid] = False
    if not best > ZERO:
        sums = cone_volumes(points, triangles, first, stop, points[int(apex)])
        is_tangled[solid] = sums[0] > rounding * sums[2]
        is_overlapping[solid] = sums[1] > rounding * sums[2]


@kernel
def cone(
    start: int,
    points: DoubleVectors,
    triangles: Longs2,
    ends: Longs,
    apexes: Longs,
    centres: DoubleVectors,
    centre_ids: Longs,
    is_overlapping: Flags,
    starts: Longs,
    out: Longs2,
) -> None:
    """The tetrahedra are positive, but for those of a solid in which they overlap."""
    solid = start + wp.tid()
    apex = centre_ids[solid]
    tip = centres[solid]
    row = int(starts[solid])
    if apexes[solid] != NO_POINT:
        apex = apexes[solid]
        tip = points[int(apex)]
    for t in range(int(ends[solid]), int(ends[solid + 1])):
        if is_in_cone(triangles, t, apex):
            swap = int(volume(points, triangles, t, tip) < ZERO and not is_overlapping[solid])
            out[row, 0] = apex
            out[row, 1] = triangles[t, 0]
            out[row, 2] = triangles[t, 1 + swap]
            out[row, 3] = triangles[t, 2 - swap]
            row += 1


@kernel
def make_positive(start: int, points: DoubleVectors, tetrahedra: Longs2) -> None:
    t = start + wp.tid()
    if volume(points, tetrahedra, t, points[int(tetrahedra[t, 3])]) > ZERO:
        c = tetrahedra[t, 2]
        tetrahedra[t, 2] = tetrahedra[t, 3]
        tetrahedra[t, 3] = c
