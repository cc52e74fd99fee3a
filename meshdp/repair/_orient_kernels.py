"""Signed volumes in 3D, and the search for boxes that lie in other boxes."""

import warp as wp

from meshdp.kernels._dialect import Doubles, Doubles2, DoubleVectors, Longs, Longs2, kernel


@kernel
def cone_determinants(
    start: int,
    points: DoubleVectors,
    bases: Longs2,
    apexes: DoubleVectors,
    apex_ids: Longs,
    out: Doubles,
) -> None:
    i = start + wp.tid()
    apex = apexes[int(apex_ids[i])]
    a = points[int(bases[i, 0])] - apex
    b = points[int(bases[i, 1])] - apex
    c = points[int(bases[i, 2])] - apex
    out[i] = wp.dot(a, wp.cross(b, c))


@kernel
def boxes_inside(
    start: int,
    outer: Doubles2,
    inner: Doubles2,
    firsts: Longs,
    lasts: Longs,
    slots: Longs,
    found: Longs,
) -> None:
    """Advance `slots[i]` for each of a run of inner boxes that lies in outer box i.

    A box is its low corner and its negated high corner. Unless `found` is empty, list them there.
    """
    i = start + wp.tid()
    slot = int(slots[i])
    for j in range(int(firsts[i]), int(lasts[i])):
        k = int(0)
        while k < outer.shape[1] and inner[j, k] >= outer[i, k]:
            k += 1
        if k == outer.shape[1]:
            if found.shape[0] > 0:
                found[slot] = wp.int64(j)
            slot += 1
    slots[i] = wp.int64(slot)
