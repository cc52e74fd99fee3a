"""Windings across facets, signed volumes in 3D, and boxes that lie in other boxes."""

import warp as wp

from meshdp.core.kernels.dialect import (
    Doubles,
    Doubles2,
    DoubleVectors,
    Flags,
    Ints,
    Longs,
    Longs2,
    kernel,
)


@wp.func
def facet_parity(cells: Longs, width: int, side: int) -> int:
    """Whether a cell orients one of its facets against the facet's ascending order."""
    first = (side // width) * width
    omitted = 2 * first + width - 1 - side
    if width == 3:
        a = cells[first + int(omitted == first)]
        b = cells[first + 2 - int(omitted == first + 2)]
        return (omitted - first + int(a > b)) & 1
    swaps = omitted - first
    for i in range(first, first + width):
        for j in range(i + 1, first + width):
            swaps += int(i != omitted and j != omitted and cells[i] > cells[j])
    return swaps & 1


@kernel
def facet_links(
    start: int, offsets: Longs, sides: Ints, cells: Longs, width: int, links: Longs, disagree: Flags
) -> None:
    """The two cells of each facet, and whether they cross it the same way. `cells` is flat.

    A facet with another number of cells links its first to itself.
    """
    facet = start + wp.tid()
    at = int(offsets[facet])
    is_pair = int(offsets[facet + 1]) == at + 2
    first = sides[at]
    second = sides[at + int(is_pair)]
    links[2 * facet] = wp.int64(first // width)
    links[2 * facet + 1] = wp.int64(second // width)
    disagree[facet] = is_pair and facet_parity(cells, width, first) == facet_parity(
        cells, width, second
    )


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
