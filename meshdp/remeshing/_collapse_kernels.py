"""One round of edge collapses: each point's cheapest edge, the contest, and the new fans.

An edge belongs to its lower point, which keeps it as a *slot*: twice its entry's position in the
fan, plus which end of the entry it goes to.
"""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import (
    HALF,
    INF,
    ONE,
    TWO,
    ZERO,
    Ints,
    Longs,
    array,
    double,
    global_id,
    kernel,
    larger,
    mixed_bits,
    smaller,
)
from meshdp.remeshing import _fans
from meshdp.remeshing._fan_kernels import (
    FIXED,
    FLAT,
    HUB,
    INNER,
    STRAIGHT,
    Bytes,
    Fans,
    Quadric,
    Stored,
    unpacked_normal,
)

Floats: Any = array(wp.float32)
STALE = wp.constant(_fans.STALE)
NEVER = wp.constant(float("inf"))
# These three are relative to a quadric's trace, and the last two to the edge's squared length.
DAMPING = double(1e-4)  # holds the new point near the edge's middle in directions that are flat
NOISE = double(2e-7)  # the rounding of a stored quadric
SHORT_FIRST = double(2e-7)  # evens out the triangles where collapses cost nothing
MOST_TURN = double(0.5**2)  # the squared cosine of the angle by which a triangle may turn at once
LAST_TURN = double((0.05 * 511) ** 2)  # the same for all its turns, against its packed first normal
THIN = double(1e-7)  # the squared ratio of height to length below which none gets much thinner


@wp.func
def times(q: Quadric, x: wp.vec3d) -> wp.vec3d:
    return wp.vec3d(
        q[0] * x[0] + q[3] * x[1] + q[5] * x[2],
        q[3] * x[0] + q[1] * x[1] + q[4] * x[2],
        q[5] * x[0] + q[4] * x[1] + q[2] * x[2],
    )


@wp.func
def about(q: Quadric, x: wp.vec3d) -> Quadric:
    """The same quadric, about a point that is x further on."""
    old = wp.vec3d(q[6], q[7], q[8])
    b = old + times(q, x)
    return Quadric(q[0], q[1], q[2], q[3], q[4], q[5], b[0], b[1], b[2], q[9] + wp.dot(b + old, x))


@wp.func
def best_place(fans: Fans, u: int, v: int) -> wp.vec4d:
    """Where the merged point goes, and last the cost of that."""
    a, b, ours, theirs = fans.places[u], fans.places[v], int(fans.kinds[u]), int(fans.kinds[v])
    if wp.max(ours, theirs) > FIXED or wp.min(ours, theirs) == FIXED:
        return wp.vec4d(INF)
    half = (b - a) * HALF
    q = about(Quadric(fans.quadrics[u]), half) + about(Quadric(fans.quadrics[v]), -half)
    slope, trace = wp.vec3d(q[6], q[7], q[8]), q[0] + q[1] + q[2]
    unit = TWO * TWO * trace * wp.length_sq(half)
    at_ends, rise = q[9] + wp.dot(half, times(q, half)), TWO * wp.dot(slope, half)
    is_ours = wp.where(ours == theirs, rise >= ZERO, ours > theirs)
    place, cost = wp.where(is_ours, a, b), at_ends + wp.where(is_ours, -rise, rise)
    if ours == theirs and ours < STRAIGHT:
        if q[9] <= NOISE * unit:
            place, cost = a + half, q[9]
        elif trace > ZERO:
            pull = DAMPING * trace
            r0, r1 = wp.vec3d(q[0] + pull, q[3], q[5]), wp.vec3d(q[3], q[1] + pull, q[4])
            r2 = wp.vec3d(q[5], q[4], q[2] + pull)
            c0, c1, c2 = wp.cross(r1, r2), wp.cross(r2, r0), wp.cross(r0, r1)
            x = (c0 * slope[0] + c1 * slope[1] + c2 * slope[2]) * (-ONE / wp.dot(r0, c0))
            least = q[9] + wp.dot(slope, x) - pull * wp.length_sq(x)
            if least + NOISE * unit < cost:
                place, cost = a + half + x, least
    return wp.vec4d(place[0], place[1], place[2], larger(cost, ZERO) + SHORT_FIRST * unit)


@wp.func
def rounded(found: wp.vec4d, is_single: bool) -> wp.vec3d:
    place = wp.vec3d(found[0], found[1], found[2])
    return wp.where(is_single, wp.vec3d(wp.vec3f(place)), place)


@wp.func
def other_end(fans: Fans, u: int, slot: int) -> int:
    return fans.ends[fans.spans[u][0] + (slot >> 1)][slot & 1]


@wp.func
def fan_normal(fans: Fans, u: int) -> wp.vec3d:
    total, p = wp.vec3d(), fans.places[u]
    for i in range(fans.spans[u][0], fans.spans[u][1]):
        total += wp.cross(fans.places[fans.ends[i][0]] - p, fans.places[fans.ends[i][1]] - p)
    return total


@wp.func
def stays_sound(fans: Fans, u: int, v: int, place: wp.vec3d) -> bool:
    """Whether moving u turns none of the triangles that it keeps too far, or squashes one."""
    p = fans.places[u]
    if p == place:
        return True
    for i in range(fans.spans[u][0], fans.spans[u][1]):
        ends = fans.ends[i]
        if ends[0] != v and ends[1] != v:
            a, b = fans.places[ends[0]], fans.places[ends[1]]
            old, new = wp.cross(a - p, b - a), wp.cross(a - place, b - a)
            base, old_size, new_size = wp.length_sq(b - a), wp.length_sq(old), wp.length_sq(new)
            old_reach, new_reach = base + wp.length_sq(a - p), base + wp.length_sq(a - place)
            if new_size <= THIN * new_reach * new_reach:
                if new_size * old_reach * old_reach < HALF * old_size * new_reach * new_reach:
                    return False
            facing = wp.dot(unpacked_normal(fans.tags[i][2]), new)
            if fans.tags[i][2] != 0 and facing * wp.abs(facing) < LAST_TURN * new_size:
                return False
            if old_size <= FLAT * old_reach * old_reach:  # it has no normal of its own
                if wp.dot(fan_normal(fans, u), new) < ZERO:
                    return False
            else:
                along = wp.dot(old, new)
                if along <= ZERO or along * along < MOST_TURN * old_size * new_size:
                    return False
    return True


@wp.func
def n_removed(fans: Fans, u: int, v: int, place: wp.vec3d) -> int:
    """How many triangles a collapse removes, or 0 if it would change the topology or fold."""
    ours, theirs = fans.spans[u], fans.spans[v]
    left, right, patches = int(-1), int(-1), wp.vec2i()
    for i in range(ours[0], ours[1]):
        ends = fans.ends[i]
        if ends[0] == v:
            left, patches = ends[1], wp.vec2i(fans.tags[i][1], patches[1])
        if ends[1] == v:
            right, patches = ends[0], wp.vec2i(patches[0], fans.tags[i][1])
    count = int(left >= 0) + int(right >= 0)
    n_kept = ours[1] - ours[0] + theirs[1] - theirs[0] - 2 * count
    is_line = count == 1 or patches[0] != patches[1]
    if int(fans.kinds[u]) != INNER and int(fans.kinds[v]) != INNER and not is_line:
        return 0
    if n_kept == 0 or n_kept > HUB:
        return 0
    for j in range(theirs[0], theirs[1]):  # they may share no neighbour but the edge's wings
        far = fans.ends[j]
        a = wp.where(far[0] == left or far[0] == right, -1, far[0])
        b = wp.where(far[1] == left or far[1] == right, -1, far[1])
        n_shared = int(0)
        for i in range(ours[0], ours[1]):
            near = fans.ends[i]
            n_shared += int(near[0] == a) | int(near[0] == b) | int(near[1] == a)
            n_shared += int(near[1] == b) | (int(near[0] == far[1]) & int(near[1] == far[0]))
        if n_shared > 0:
            return 0
    for k in range(wp.min(count + 1, 2)):  # a loop, so that the test is compiled once
        if not stays_sound(fans, wp.where(k == 0, u, v), wp.where(k == 0, v, u), place):
            return 0
    return count


@kernel
def propose(
    start: int,
    fans: Fans,
    first: int,
    most_removed: int,
    is_single: bool,
    slots: Ints,
    costs: Floats,
) -> None:
    """The cheapest edge of each stale point. With `most_removed`, of those that can collapse."""
    row = start + wp.tid()
    if costs[row] != STALE:
        return
    u = first + row
    span, step = fans.spans[u], wp.where(int(fans.kinds[u]) == INNER, 2, 1)
    n_slots = wp.where(int(fans.kinds[u]) > FIXED, 0, 2 * (span[1] - span[0]))
    floor, floor_slot = wp.float64(-ONE), int(0)
    while True:
        best, chosen, slot = wp.vec4d(INF), int(-1), int(0)
        while slot < n_slots:
            v = fans.ends[span[0] + (slot >> 1)][slot & 1]
            if v > u:
                found = best_place(fans, u, v)
                is_untried = found[3] > floor or (found[3] == floor and slot > floor_slot)
                if found[3] < best[3] and is_untried:
                    best, chosen = found, slot
            slot += step
        slots[row] = chosen
        costs[row] = wp.where(chosen < 0, NEVER, wp.float32(smaller(best[3], wp.float64(1e30))))
        if chosen < 0 or most_removed == 0:
            return
        count = n_removed(fans, u, other_end(fans, u, chosen), rounded(best, is_single))
        if count > 0 and count <= most_removed:
            return
        floor, floor_slot = best[3], chosen


@kernel
def stake(
    start: int,
    fans: Fans,
    first: int,
    ids: Longs,
    seed: int,
    rows: Longs,
    slots: Ints,
    classes: Ints,
    keys: Ints,
    claims: Ints,
) -> None:
    """Each point gets the least key of the edges at it. Cheap classes go first, then chance."""
    i = start + wp.tid()
    row = int(rows[i])
    u = first + row
    luck = mixed_bits(wp.uint64(global_id(ids, u)) + (wp.uint64(seed) << wp.uint64(32)))
    key = ((classes[row] >> 24) << 23) | int(luck >> wp.uint64(41))
    keys[i] = key
    wp.atomic_min(claims, u, key)
    wp.atomic_min(claims, other_end(fans, u, slots[row]), key)


@wp.func
def least_round(fans: Fans, u: int, but: int, claims: Ints) -> int:
    least, is_open = int(2147483647), int(fans.kinds[u]) != INNER
    for i in range(fans.spans[u][0], fans.spans[u][1]):
        ends = fans.ends[i]
        least = wp.min(least, wp.where(ends[0] == but, least, claims[ends[0]]))
        if is_open and ends[1] != but:
            least = wp.min(least, claims[ends[1]])
    return least


@kernel
def contest(
    start: int,
    fans: Fans,
    first: int,
    is_single: bool,
    rows: Longs,
    slots: Ints,
    keys: Ints,
    claims: Ints,
    counts: Bytes,
    taken: Ints,
    is_left: Bytes,
) -> None:
    """An edge wins if its key is below all others beside it, so no triangle is at two winners."""
    i = start + wp.tid()
    row = int(rows[i])
    u = first + row
    v, key = other_end(fans, u, slots[row]), keys[i]
    is_left[i] = wp.uint8(1)
    if claims[u] != key or claims[v] != key:
        return
    if least_round(fans, u, v, claims) <= key or least_round(fans, v, u, claims) <= key:
        return
    count = n_removed(fans, u, v, rounded(best_place(fans, u, v), is_single))
    is_left[i] = wp.uint8(wp.where(count > 0, 0, 2))
    if count > 0:
        counts[row] = wp.uint8(count)
        taken[u] = -1
        taken[v] = -1


@kernel
def drop_beaten(
    start: int, fans: Fans, first: int, rows: Longs, slots: Ints, taken: Ints, is_left: Bytes
) -> None:
    i = start + wp.tid()
    if int(is_left[i]) == 1:
        u = first + int(rows[i])
        v = other_end(fans, u, slots[int(rows[i])])
        if least_round(fans, u, -1, taken) < 0 or least_round(fans, v, -1, taken) < 0:
            is_left[i] = wp.uint8(0)


@kernel
def rebuild(
    start: int,
    fans: Fans,
    first: int,
    is_single: bool,
    rows: Longs,
    new_ids: Ints,
    counts: Bytes,
    offsets: Longs,
    slots: Ints,
    costs: Floats,
    out: Fans,
    new_slots: Ints,
    new_costs: Floats,
) -> None:
    """`new_ids` has the complement of the id at both ends of a collapse."""
    to = start + wp.tid()
    row = int(rows[to])
    u = first + row
    v, is_stale = int(u), bool(int(counts[row]) > 0)
    if is_stale:
        v = other_end(fans, u, slots[row])
        place = rounded(best_place(fans, u, v), is_single)
        ours = about(Quadric(fans.quadrics[u]), place - fans.places[u])
        out.quadrics[to] = Stored(ours + about(Quadric(fans.quadrics[v]), place - fans.places[v]))
        out.places[to] = place
    else:
        out.quadrics[to] = fans.quadrics[u]
        out.places[to] = fans.places[u]
    out.kinds[to] = wp.max(fans.kinds[u], fans.kinds[v])
    own, at, changes = new_ids[u] ^ (new_ids[u] >> 31), int(offsets[to]), int(0)
    for k in range(1 + int(is_stale)):
        span = fans.spans[wp.where(k == 0, u, v)]
        for i in range(span[0], span[1]):
            a, b = int(new_ids[fans.ends[i][0]]), int(new_ids[fans.ends[i][1]])
            changes |= a | b
            a, b = a ^ (a >> 31), b ^ (b >> 31)
            out.ends[at] = wp.vec2i(a, b)
            out.tags[at] = fans.tags[i]
            at += int(a != b) & int(a != own) & int(b != own)
    out.spans[to] = wp.vec2i(int(offsets[to]), at)
    for i in range(at, int(offsets[to + 1])):
        out.ends[i] = wp.vec2i(own)
    new_slots[to] = slots[row]
    new_costs[to] = wp.where(is_stale or changes < 0, STALE, costs[row])


@kernel
def find_ends(start: int, fans: Fans, first: int, rows: Longs, slots: Ints, ends: Longs) -> None:
    i = start + wp.tid()
    ends[i] = wp.int64(other_end(fans, first + int(rows[i]), slots[int(rows[i])]))
