"""One sweep of a front of distances through simplices. Own point i is local row `first + i`.

A local row of `state` is a distance, the label of its source, and the sweep that last spread it.
A label is twice the source's id, plus 1 if the source shares a cell with another.
"""

import warp as wp

from meshdp.core.kernels.dialect import (
    HALF,
    INF,
    ONE,
    ZERO,
    Doubles,
    Doubles2,
    DoubleVectors,
    Flags,
    Ints,
    Longs,
    Longs2,
    double,
    kernel,
)

FLAT = double(1e-14)  # the squared sine below which a triangle spans no plane
WAITING, AWAKE = 0, 1  # the counters of the two lists


@wp.func
def in_sides(gram: wp.vec3d, along_u: wp.float64, along_v: wp.float64) -> wp.vec2d:
    """The multiples of two sides that have these dot products with them. `gram` is inverted."""
    return wp.vec2d(gram[0] * along_u + gram[1] * along_v, gram[1] * along_u + gram[2] * along_v)


@wp.func
def through(
    p: wp.vec3d, u: wp.vec3d, v: wp.vec3d, known: wp.vec3d, is_edge: bool, is_round: bool
) -> wp.vec3d:
    """The distance at p of a front that crosses the face 0, u, v, and where its ray crosses.

    The front is round, about the point that has the `known` distances, or else it is plane.
    """
    uu, uv, vv = wp.dot(u, u), wp.dot(u, v), wp.dot(v, v)
    gram = wp.vec3d(ONE / uu, ZERO, ZERO)
    if not is_edge:
        spanned = uu * vv - uv * uv
        if not spanned > FLAT * uu * vv:
            return wp.vec3d(INF, ZERO, ZERO)
        gram = wp.vec3d(vv, -uv, uu) / spanned
    foot = in_sides(gram, wp.dot(p, u), wp.dot(p, v))
    height = wp.length(p - u * foot[0] - v * foot[1])
    rise_u, rise_v = known[1] - known[0], known[2] - known[0]
    at = wp.vec2d(-ONE)
    if is_round:
        along_u = (uu - rise_u * (known[0] + known[1])) * HALF
        along_v = (vv - rise_v * (known[0] + known[2])) * HALF
        centre = in_sides(gram, along_u, along_v)
        depth = wp.sqrt(known[0] * known[0] - centre[0] * along_u - centre[1] * along_v)
        at = foot + (centre - foot) * (height / (depth + height))
        across = u * (foot[0] - centre[0]) + v * (foot[1] - centre[1])
        distance = wp.sqrt(wp.length_sq(across) + (depth + height) * (depth + height))
    else:
        slope = in_sides(gram, rise_u, rise_v)
        climb = wp.sqrt(ONE - slope[0] * rise_u - slope[1] * rise_v)
        at = foot - slope * (height / climb)
        distance = known[0] + foot[0] * rise_u + foot[1] * rise_v + climb * height
    if at[0] >= ZERO and at[1] >= ZERO and at[0] + at[1] <= ONE:  # NaN, for no such front, fails
        return wp.vec3d(distance, at[0], at[1])
    return wp.vec3d(INF, ZERO, ZERO)


@wp.func
def is_joined(label: wp.float64) -> bool:
    return (wp.int64(label) & wp.int64(1)) != wp.int64(0)


@kernel
def spread(
    start: int,
    first: int,
    offsets: Longs,
    around: Longs,
    cells: Longs2,
    waiting: Ints,
    sweep: int,
    limit: wp.float64,
    reaches: Doubles,
    state: DoubleVectors,
    is_waiting: Flags,
    woken: Ints,
    still_waiting: Ints,
    awake: Ints,
    counts: Ints,
) -> None:
    """Of the points that have improved, those near the back of the front wake their neighbours."""
    i = waiting[start + wp.tid()]
    own = state[first + i]
    if own[0] > limit + reaches[i]:
        still_waiting[wp.atomic_add(counts, WAITING, 1)] = i
        return
    is_waiting[i] = False
    state[first + i] = wp.vec3d(own[0], own[1], wp.float64(sweep))
    for k in range(int(offsets[i]), int(offsets[i + 1])):
        for corner in range(cells.shape[1]):
            j = int(cells[int(around[k]), corner]) - first
            if j >= 0 and j < woken.shape[0] and j != i:
                if wp.atomic_max(woken, j, sweep) < sweep:
                    awake[wp.atomic_add(counts, AWAKE, 1)] = j


@kernel
def improve(
    start: int,
    first: int,
    offsets: Longs,
    around: Longs,
    cells: Longs2,
    awake: Ints,
    sweep: int,
    tolerance: wp.float64,
    points: DoubleVectors,
    state: DoubleVectors,
    offers: DoubleVectors,
    parents: Longs2,
    rays: Doubles2,
) -> None:
    """The best way in through the corners, edges and faces that have just been spread.

    `rays` gets the weights of the three `parents` at the crossing, and whether the front is round.
    """
    item = start + wp.tid()
    i = awake[item]
    row = first + i
    best = wp.vec3d(state[row][0] * (ONE - tolerance), -ONE, ZERO)
    width = cells.shape[1]
    for k in range(int(offsets[i]), int(offsets[i + 1])):
        cell = int(around[k])
        others = wp.vec3i()
        n = int(0)
        fresh = int(0)
        for corner in range(width):
            j = int(cells[cell, corner])
            if j != row and n < 3 and state[j][0] < INF:
                others[n] = j
                fresh |= wp.where(state[j][2] == wp.float64(sweep), 1 << n, 0)
                n += 1
        for face in range(1, 1 << n):  # each subset of the others
            if (face & fresh) != 0:
                a = others[wp.where((face & 1) != 0, 0, wp.where((face & 2) != 0, 1, 2))]
                b = others[wp.where((face & 4) != 0, 2, wp.where((face & 2) != 0, 1, 0))]
                c = wp.where(face == 7, others[1], a)
                sa, sb, sc = state[a], state[b], state[c]
                p = points[row] - points[a]
                is_round = sa[1] == sb[1] and sa[1] == sc[1]
                found = wp.vec3d(INF, ZERO, ZERO)
                if a == b:
                    found[0] = sa[0] + wp.length(p)
                elif is_round or (is_joined(sa[1]) and is_joined(sb[1]) and is_joined(sc[1])):
                    u, v = points[b] - points[a], points[c] - points[a]
                    found = through(p, u, v, wp.vec3d(sa[0], sb[0], sc[0]), face != 7, is_round)
                if found[0] < best[0]:
                    rest = ONE - found[1] - found[2]
                    label = wp.where(found[1] > found[2], sb[1], sc[1])
                    label = wp.where(rest >= found[1] and rest >= found[2], sa[1], label)
                    best = wp.vec3d(found[0], label, ZERO)
                    if parents.shape[0] > 0:
                        parents[i, 0] = wp.int64(a)
                        parents[i, 1] = wp.int64(b)
                        parents[i, 2] = wp.int64(c)
                        rays[i, 0] = rest
                        rays[i, 1] = found[1]
                        rays[i, 2] = found[2]
                        rays[i, 3] = wp.where(is_round and a != b, ONE, ZERO)
    offers[item] = best


@kernel
def accept(
    start: int,
    first: int,
    awake: Ints,
    offers: DoubleVectors,
    state: DoubleVectors,
    is_waiting: Flags,
    waiting: Ints,
    counts: Ints,
) -> None:
    item = start + wp.tid()
    i = awake[item]
    if offers[item][1] >= ZERO:
        state[first + i] = offers[item]
        if not is_waiting[i]:
            is_waiting[i] = True
            waiting[wp.atomic_add(counts, WAITING, 1)] = i


@kernel
def pull(
    start: int,
    offsets: Ints,
    columns: Ints,
    weights: Doubles,
    rows: Longs,
    given: Doubles,
    values: Doubles,
    out: Doubles,
) -> None:
    """Some rows of `given + W values`."""
    item = start + wp.tid()
    i = int(rows[item])
    total = given[i]
    for k in range(offsets[i], offsets[i + 1]):
        total += weights[k] * values[columns[k]]
    out[item] = total


@kernel
def mean_reaches(
    start: int,
    first: int,
    offsets: Longs,
    around: Longs,
    cells: Longs2,
    points: DoubleVectors,
    reaches: Doubles,
) -> None:
    """The root mean square of the edges at each own point."""
    i = start + wp.tid()
    total = wp.float64(0.0)
    for k in range(int(offsets[i]), int(offsets[i + 1])):
        for corner in range(cells.shape[1]):
            total += wp.length_sq(points[int(cells[int(around[k]), corner])] - points[first + i])
    count = int(offsets[i + 1] - offsets[i]) * (cells.shape[1] - 1)
    reaches[i] = wp.sqrt(total / wp.float64(wp.max(count, 1)))
