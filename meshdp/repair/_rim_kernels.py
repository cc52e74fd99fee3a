"""Walking the edges of a boundary, to split it into simple loops.

Dart 2e runs along edge e and dart 2e + 1 against it. `tails` gives the point that each starts from.
"""

import math

import warp as wp

from meshdp.core.kernels.dialect import ZERO, Doubles2, Flags, Longs, double, kernel

NONE = wp.constant(-1)
MOST_EDGES = wp.constant(256)  # at a point of more rim edges than this, a walk ends
TURN = double(math.tau)


@wp.func
def dot(first: Doubles2, i: int, second: Doubles2, j: int) -> wp.float64:
    total = wp.float64(0.0)
    for k in range(first.shape[1]):
        total += first[i, k] * second[j, k]
    return total


@wp.func
def next_dart(
    dart: int,
    tails: Longs,
    offsets: Longs,
    leaving: Longs,
    along: Doubles2,
    outward: Doubles2,
    used: Flags,
) -> int:
    """The unused dart that goes on from this one. Of several, the first across the gap."""
    point = int(tails[dart ^ 1])
    best, least = int(NONE), wp.float64(0.0)
    if int(offsets[point + 1] - offsets[point]) > MOST_EDGES:
        return best
    for i in range(int(offsets[point]), int(offsets[point + 1])):
        option = int(leaving[i])
        if not used[option >> 1]:
            rise = dot(along, option, outward, dart >> 1)
            angle = wp.atan2(rise, dot(along, option, along, dart ^ 1))
            angle = wp.where(angle < ZERO, angle + TURN, angle)
            if best == NONE or angle < least:
                best = option
                least = angle
    return best


@kernel
def walk_rims(
    start: int,
    starts: Longs,
    tails: Longs,
    offsets: Longs,
    leaving: Longs,
    along: Doubles2,
    outward: Doubles2,
    used: Flags,
    depths: Longs,
    path: Longs,
    darts: Longs,
    loops: Longs,
) -> None:
    """For one connected run of edges, list the darts of each loop, and the slot where it starts.

    A loop is cut off whenever the path meets itself. Dead ends are in no loop, and get no slot.
    """
    rim = start + wp.tid()
    first = int(starts[rim])
    slot = int(first)
    for seed in range(first, int(starts[rim + 1])):
        if not used[seed]:
            top, dart = int(first), int(2 * seed)
            depths[int(tails[dart])] = wp.int64(top)
            while dart != NONE:
                used[dart >> 1] = True
                path[top] = wp.int64(dart)
                top += 1
                head = int(tails[dart ^ 1])
                base = int(depths[head])
                if base != NONE:
                    for i in range(base, top):
                        darts[slot + i - base] = path[i]
                        loops[slot + i - base] = wp.int64(slot)
                        depths[int(tails[int(path[i])])] = wp.int64(-1)
                    slot += top - base
                    top = base
                depths[head] = wp.int64(top)
                dart = NONE
                while dart == NONE and top > first:
                    last = int(path[top - 1])
                    dart = next_dart(last, tails, offsets, leaving, along, outward, used)
                    if dart == NONE:
                        depths[int(tails[last ^ 1])] = wp.int64(-1)
                        top -= 1
            depths[int(tails[2 * seed])] = wp.int64(-1)
