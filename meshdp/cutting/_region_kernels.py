"""Bridges between the loops of a flat region, and evening out its triangles."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import INF, ZERO, Flags, Longs, array, double, kernel

Places: Any = array(wp.vec2d)
CLEARLY = double(1e-6)  # so that four points on a circle are left as they are


@wp.func
def turn(a: wp.vec2d, b: wp.vec2d, c: wp.vec2d) -> wp.float64:
    return (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])


@wp.func
def opens_towards(places: Places, before: Longs, after: Longs, node: int, p: wp.vec2d) -> bool:
    """Whether the way from a corner to p starts inside the region, which is on the left."""
    a, b, c = places[int(before[node])], places[node], places[int(after[node])]
    if turn(a, b, c) > ZERO:
        return turn(a, b, p) >= ZERO and turn(b, c, p) >= ZERO
    return turn(a, b, p) >= ZERO or turn(b, c, p) >= ZERO


@wp.func
def is_beside(before: Longs, after: Longs, node: int, other: int) -> bool:
    return int(before[node]) == other or int(after[node]) == other


@wp.func
def next_node(after: Longs, node: int, tip: int, n_nodes: int, is_within: bool) -> int:
    """Round the tip's own loop, or else through all nodes. -1 after the last."""
    following = wp.where(is_within, int(after[node]), wp.where(node + 1 < n_nodes, node + 1, 0))
    return wp.where(following == tip, -1, following)


@kernel
def bridge(
    start: int,
    tips: Longs,
    is_within: bool,
    noise: wp.float64,
    places: Places,
    corners: Longs,
    before: Longs,
    after: Longs,
) -> None:
    """Link each tip, in turn, to a node that it sees on its right. One thread does them all.

    That joins a hole to another loop, or with `is_within` cuts the tip's loop in two. The arrays
    end in two spare nodes for each tip, which stay loops of one if it has no bridge.
    """
    for nth in range(tips.shape[0]):
        n_nodes, tip = places.shape[0] - 2 * (tips.shape[0] - nth), int(tips[nth])
        p = places[tip]
        if is_within and not (
            places[int(before[tip])][1] > p[1] and p[1] > places[int(after[tip])][1]
        ):
            continue

        # A ray to the right leaves the region through the nearest edge that runs upwards.
        winding, nearest, chosen = int(0), wp.float64(INF), int(-1)
        node = int(tip)
        while node >= 0:
            a, b = places[node], places[int(after[node])]
            if (a[1] <= p[1]) != (b[1] <= p[1]):
                x = a[0] + (b[0] - a[0]) * ((p[1] - a[1]) / (b[1] - a[1]))
                if x > p[0] and wp.max(a[0], b[0]) > p[0] and not (a == p or b == p):
                    winding += wp.where(a[1] < b[1], 1, -1)
                    if a[1] < b[1] and x < nearest:
                        nearest = x
                        chosen = wp.where(a[0] > b[0] or a[1] == p[1], node, int(after[node]))
            node = next_node(after, node, tip, n_nodes, is_within)
        if winding <= 0:
            continue

        # That edge's end may be hidden. The corner in front that is nearest to the ray is not.
        end, hit = wp.vec2d(places[chosen]), wp.vec2d(nearest, p[1])
        way = wp.where(end[1] < p[1], -wp.float64(1.0), wp.float64(1.0))
        slope, reach = wp.float64(INF), wp.float64(INF)
        node = int(tip)
        while node >= 0:
            q = places[node]
            is_in = way * (q[1] - p[1]) >= ZERO and way * turn(hit, end, q) >= ZERO
            is_in = is_in and way * turn(end, p, q) >= ZERO and q[0] <= wp.max(end[0], nearest)
            if q[0] > p[0] and (is_in or q == end):
                if opens_towards(places, before, after, node, p):
                    rise = wp.abs(q[1] - p[1]) / (q[0] - p[0])
                    if rise < slope or (rise == slope and q[0] < reach):
                        slope, reach, chosen = rise, q[0], node
            node = next_node(after, node, tip, n_nodes, is_within)

        # A bridge that passes a corner within the coordinates' rounding ends there.
        end = places[chosen]
        span, reach, node = wp.length(end - p), wp.length_sq(end - p), int(tip)
        while node >= 0:
            q = places[node]
            along = wp.dot(q - p, end - p)
            if along > noise * span and along < reach and wp.abs(turn(p, end, q)) <= noise * span:
                if opens_towards(places, before, after, node, p) or is_beside(
                    before, after, tip, node
                ):
                    reach, chosen = along, node
            node = next_node(after, node, tip, n_nodes, is_within)
        end = places[chosen]
        if end == places[int(before[tip])] or end == places[int(after[tip])]:
            continue  # an edge joins them already

        # chosen, tip, round its loop, a copy of tip, a copy of chosen, and on.
        last, onward = int(before[tip]), int(after[chosen])
        places[n_nodes] = p
        places[n_nodes + 1] = places[chosen]
        corners[n_nodes] = corners[tip]
        corners[n_nodes + 1] = corners[chosen]
        tails, heads = (
            wp.vec4i(chosen, last, n_nodes, n_nodes + 1),
            wp.vec4i(tip, n_nodes, n_nodes + 1, onward),
        )
        for i in range(4):
            after[tails[i]] = wp.int64(heads[i])
            before[heads[i]] = wp.int64(tails[i])


@wp.func
def next_side(side: int) -> int:
    return side + wp.where(side % 3 == 2, -2, 1)


@wp.func
def set_twins(twins: Longs, side: int, other: int) -> None:
    twins[side] = wp.int64(other)
    if other >= 0:
        twins[other] = wp.int64(side)


@kernel
def flip_to_delaunay(
    start: int, places: Places, corners: Longs, twins: Longs, stack: Longs, is_waiting: Flags
) -> None:
    """Side i starts at the flat `corners[i]`. All are on the stack. One thread does them all."""
    top = int(stack.shape[0])
    while top > 0:
        top -= 1
        ab = int(stack[top])
        is_waiting[ab] = False
        ba = int(twins[ab])
        if ba < 0:
            continue
        bc, ad = next_side(ab), next_side(ba)
        ca, db = next_side(bc), next_side(ad)
        a, b = places[int(corners[ab])], places[int(corners[ba])]
        c, d = places[int(corners[ca])], places[int(corners[db])]
        left, right = turn(a, b, c), turn(b, a, d)
        at_c, at_d = wp.dot(a - c, b - c) * right, wp.dot(a - d, b - d) * left
        if wp.min(left, right) < ZERO or wp.min(turn(c, a, d), turn(d, b, c)) <= ZERO:
            continue
        if at_c + at_d >= -CLEARLY * (wp.abs(at_c) + wp.abs(at_d)):
            continue
        corners[ab] = corners[db]  # the triangles become d c a and c d b
        corners[ba] = corners[ca]
        first, second = wp.int64(corners[bc]), wp.int64(corners[ad])
        corners[bc] = corners[ba]
        corners[ca] = second
        corners[ad] = corners[ab]
        corners[db] = first
        outer = wp.vec4i(int(twins[ca]), int(twins[ad]), int(twins[db]), int(twins[bc]))
        sides = wp.vec4i(bc, ca, ad, db)
        for i in range(4):
            set_twins(twins, sides[i], outer[i])
            if not is_waiting[sides[i]]:
                is_waiting[sides[i]] = True
                stack[top] = wp.int64(sides[i])
                top += 1
