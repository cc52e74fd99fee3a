"""Ear clipping, in the plane of each polygon's area vector."""

import warp as wp

from meshdp.core.kernels.dialect import ZERO, DoubleVectors, Ints2, Longs, Longs2, double, kernel

# The columns of `links`: a linked list of the corners that are left, and the non-convex corners.
BEFORE, AFTER, BLOCKER = (wp.constant(i) for i in range(3))
# A full lap without an ear relaxes the test by one level.
ROOMY, CLEAR, EXACT, FLAT, ANY = (wp.constant(i) for i in range(5))
STRAIGHT = double(0.55)  # the cosine of a turn that may be a hanging point's


@wp.func
def corner_id(ids: Longs, walk: wp.vec4i, i: int) -> wp.int64:
    """`walk` holds the polygon's offset, its size, the first corner and the direction."""
    j = walk[2] + walk[3] * i
    if j < 0:
        j += walk[1]
    elif j >= walk[1]:
        j -= walk[1]
    return ids[walk[0] + j]


@wp.func
def corner_at(points: DoubleVectors, ids: Longs, walk: wp.vec4i, i: int) -> wp.vec3d:
    return points[int(corner_id(ids, walk, i))]


@wp.func
def turn(a: wp.vec3d, b: wp.vec3d, c: wp.vec3d, normal: wp.vec3d) -> wp.float64:
    return wp.dot(wp.cross(b - a, c - b), normal)


@wp.func
def slack(a: wp.vec3d, b: wp.vec3d, c: wp.vec3d, noise: wp.float64) -> wp.float64:
    """How much of a turn the rounding of the coordinates could explain."""
    return noise * (wp.length(b - a) + wp.length(c - b))


@wp.func
def is_straight(a: wp.vec3d, b: wp.vec3d, c: wp.vec3d) -> bool:
    """Two faces that share a hanging point must not both cut it off as a sliver."""
    return wp.dot(b - a, c - b) > STRAIGHT * wp.length(b - a) * wp.length(c - b)


@wp.func
def blocks(
    p: wp.vec3d, a: wp.vec3d, b: wp.vec3d, c: wp.vec3d, normal: wp.vec3d, margin: wp.float64
) -> bool:
    """Whether p is in the closed triangle. A copy of a corner, as at a hole's bridge, is not."""
    if p == a or p == b or p == c:
        return False
    return (
        turn(c, a, p, normal) >= -margin
        and turn(a, b, p, normal) >= -margin
        and turn(b, c, p, normal) >= -margin
    )


@wp.func
def emit(out: Longs2, row: int, ids: Longs, walk: wp.vec4i, a: int, b: int, c: int) -> None:
    out[row, 0] = corner_id(ids, walk, a)
    out[row, 1] = corner_id(ids, walk, wp.where(walk[3] > 0, b, c))
    out[row, 2] = corner_id(ids, walk, wp.where(walk[3] > 0, c, b))


@kernel
def clip_ears(
    start: int,
    points: DoubleVectors,
    ids: Longs,
    offsets: Longs,
    rounding: wp.float64,
    canonical: bool,
    links: Ints2,
    out: Longs2,
) -> None:
    polygon = start + wp.tid()
    base = int(offsets[polygon])
    n = int(offsets[polygon + 1]) - base
    row = base - 2 * polygon
    walk = wp.vec4i(base, n, 0, 1)
    if n == 3:
        emit(out, row, ids, walk, 0, 1, 2)
        return
    if canonical:  # from the lowest id, towards its lower neighbour
        first = int(0)
        for i in range(1, n):
            if ids[base + i] < ids[base + first]:
                first = i
        forward = ids[base + (first + 1) % n] <= ids[base + (first + n - 1) % n]
        walk = wp.vec4i(base, n, first, wp.where(forward, 1, -1))

    origin = corner_at(points, ids, walk, 0)
    normal, reach, spoke = wp.vec3d(), wp.abs(origin), wp.vec3d()
    for i in range(1, n):
        p = corner_at(points, ids, walk, i)
        normal += wp.cross(spoke, p - origin)
        spoke = p - origin
        reach = wp.max(reach, wp.abs(p))
    normal = wp.normalize(normal / wp.max(wp.abs(normal)))
    noise = rounding * wp.length(reach)

    n_blockers = int(0)
    if wp.isfinite(normal):
        a, b = corner_at(points, ids, walk, n - 1), corner_at(points, ids, walk, 0)
        for i in range(n):
            c = corner_at(points, ids, walk, wp.where(i + 1 < n, i + 1, 0))
            is_hanging = canonical and is_straight(a, b, c)
            if is_hanging or turn(a, b, c, normal) <= slack(a, b, c, noise):
                links[base + n_blockers, BLOCKER] = i
                n_blockers += 1
            a = b
            b = c
    if n_blockers == 0:
        for i in range(1, n - 1):
            emit(out, row + i - 1, ids, walk, 0, i, i + 1)
        return

    for i in range(n):
        links[base + i, BEFORE] = (i + n - 1) % n
        links[base + i, AFTER] = (i + 1) % n
    best = int(wp.where(canonical, ROOMY, CLEAR))
    left, tip, misses, level = int(n), int(1), int(0), int(best)
    while left > 2:
        before = links[base + tip, BEFORE]
        after = links[base + tip, AFTER]
        is_ear = bool(left == 3 or level == ANY)
        if not is_ear:
            u, v = corner_at(points, ids, walk, before), corner_at(points, ids, walk, tip)
            w = corner_at(points, ids, walk, after)
            margin = wp.where(level == EXACT, ZERO, slack(u, v, w, noise))
            if level == FLAT:
                is_ear = wp.abs(turn(u, v, w, normal)) <= margin
            else:
                is_ear = turn(u, v, w, normal) > margin
                is_ear = is_ear and not (level == ROOMY and is_straight(u, v, w))
                k = int(0)
                while is_ear and k < n_blockers:
                    other = links[base + k, BLOCKER]
                    if links[base + other, AFTER] >= 0:
                        q = corner_at(points, ids, walk, other)
                        is_ear = not blocks(q, u, v, w, normal, margin)
                        is_ear = is_ear and not (
                            level == ROOMY and other != tip and is_straight(u, q, w)
                        )
                    k += 1
        if is_ear:
            emit(out, row + n - left, ids, walk, before, tip, after)
            links[base + before, AFTER] = after
            links[base + after, BEFORE] = before
            links[base + tip, AFTER] = -1
            left -= 1
            misses = 0
            level = wp.where(level == ANY, ANY, best)  # ANY: it crosses itself, so fan the rest
        else:
            misses += 1
            if misses >= left:
                misses = 0
                level += 1
                best = wp.where(left > 8, CLEAR, best)  # it is round, and would fail each time
        tip = after
