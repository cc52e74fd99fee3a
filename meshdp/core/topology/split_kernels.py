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
    edge_hash,
    kernel,
)

# A cone is taken if its smallest tetrahedron has this share of the volume for each triangle.
FAIR_SHARE = double(2e-2)
OVERSHOOT = double(1.5)
SEARCH_ROUNDS, STEPS_PER_ROUND = wp.constant(12), wp.constant(40)
NO_POINT = wp.constant(wp.int64(-1))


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
def is_consistent(triangles: Longs2, first: int, stop: int) -> bool:
    """Whether each edge is walked once each way."""
    total = wp.uint64(0)
    for t in range(first, stop):
        for i in range(3):
            total += edge_hash(triangles[t, i], triangles[t, (i + 1) % 3])
    return total == wp.uint64(0)


@wp.func
def wind_alike(triangles: Longs2, first: int, stop: int) -> None:
    """Reorder the triangles breadth first across shared edges, winding each like its neighbour."""
    reached = int(first)
    for t in range(first, stop):
        reached = wp.max(reached, t + 1)
        for other in range(reached, stop):
            sense = int(0)
            for k in range(9):
                a, b = int(triangles[t, k // 3]), int(triangles[t, (k // 3 + 1) % 3])
                c, d = int(triangles[other, k % 3]), int(triangles[other, (k + 1) % 3])
                sense += int(a == c and b == d) - 2 * int(a == d and b == c)
            if sense != 0:
                if sense > 0:
                    flip(triangles, other)
                for i in range(3):
                    kept = triangles[reached, i]
                    triangles[reached, i] = triangles[other, i]
                    triangles[other, i] = kept
                reached += 1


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
    margin = total / area * HALF * HALF
    for _attempt in range(SEARCH_ROUNDS):
        p = wp.vec3d(tip)
        for _step in range(STEPS_PER_ROUND):
            depth, outward = wp.float64(wp.inf), wp.vec3d()
            for t in range(first, stop):
                normal = wp.normalize(area_vector(points, triangles, t))
                below = wp.dot(normal, points[int(triangles[t, 0])] - p)
                if below < depth and wp.length_sq(normal) > ZERO:
                    depth = below
                    outward = normal
            if depth >= margin * HALF:
                return p
            p -= outward * ((margin - depth) * OVERSHOOT)
        margin *= HALF
    return tip


@kernel
def choose_apex(
    start: int,
    points: DoubleVectors,
    triangles: Longs2,
    ends: Longs,
    apexes: Longs,
    centres: DoubleVectors,
    counts: Longs,
    is_tangled: Flags,
) -> None:
    """Turns the triangles outward. An apex of -1 stands for a new point, which is in `centres`.

    An apex that is given is tried first, and otherwise the lowest point, which always serves a
    convex solid whose faces are fans from their lowest points.
    """
    solid = start + wp.tid()
    first, stop = int(ends[solid]), int(ends[solid + 1])
    if not is_consistent(triangles, first, stop):
        wind_alike(triangles, first, stop)
    apex = triangles[first, 0]
    origin = points[int(apex)]
    total, spokes = wp.float64(0), wp.vec3d()
    for t in range(first, stop):
        total += volume(points, triangles, t, origin)
        for i in range(3):
            apex = wp.min(apex, triangles[t, i])
            spokes += points[int(triangles[t, i])] - origin
    if total < ZERO:
        for t in range(first, stop):
            flip(triangles, t)
    total = wp.abs(total)
    if apexes[solid] >= wp.int64(0):
        apex = apexes[solid]

    fair = total * FAIR_SHARE / wp.float64(stop - first)
    best = smallest(points, triangles, first, stop, apex, points[int(apex)], -wp.float64(wp.inf))
    k = int(0)
    while best < fair and k < 3 * (stop - first):
        other = triangles[first + k // 3, k % 3]
        least = smallest(points, triangles, first, stop, other, points[int(other)], best)
        if least > best:
            best = least
            apex = other
        k += 1
    if best < fair:
        mean = origin + spokes / wp.float64(3 * (stop - first))
        tip = inner_point(points, triangles, first, stop, mean, total)
        least = smallest(points, triangles, first, stop, NO_POINT, tip, ZERO)
        if least > wp.max(best, ZERO):
            best = least
            apex = NO_POINT
            centres[solid] = tip

    count = int(0)
    for t in range(first, stop):
        count += int(is_in_cone(triangles, t, apex))
    apexes[solid] = apex
    counts[solid] = wp.int64(count)
    is_tangled[solid] = count == 0 or not best > ZERO


@kernel
def cone(
    start: int,
    points: DoubleVectors,
    triangles: Longs2,
    ends: Longs,
    apexes: Longs,
    centres: DoubleVectors,
    centre_ids: Longs,
    starts: Longs,
    out: Longs2,
) -> None:
    solid = start + wp.tid()
    apex = centre_ids[solid]
    tip = centres[solid]
    row = int(starts[solid])
    if apexes[solid] != NO_POINT:
        apex = apexes[solid]
        tip = points[int(apex)]
    for t in range(int(ends[solid]), int(ends[solid + 1])):
        if is_in_cone(triangles, t, apex):
            swap = int(volume(points, triangles, t, tip) < ZERO)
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
