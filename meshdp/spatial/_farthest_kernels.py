"""Farthest-point sampling. A point's *gap* is its squared distance to the nearest sample."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import (
    FLOATS,
    INF,
    ONE,
    ZERO,
    Doubles,
    Doubles2,
    Ints,
    Ints2,
    Longs,
    Variants,
    array,
    block_size,
    kernel,
    larger,
    precision,
    smaller,
)
from meshdp.spatial import _farthest

VARIANTS = Variants(FLOATS, widths=(2, 3))
Reals: Any = array(precision(__name__)[0])
WIDTH = block_size(__name__)  # the number of coordinates
RUN, RUNS = wp.constant(_farthest.RUN), wp.constant(_farthest.RUNS)
LANES = wp.constant(_farthest.LANES)


@wp.func
def box_gap(boxes: Doubles2, box: int, samples: Doubles2, sample: int) -> wp.float64:
    """Rounding is monotonic, so no point in the box has a smaller gap."""
    total = wp.float64(ZERO)
    for i in range(WIDTH):
        x = samples[sample, i]
        step = larger(larger(boxes[box, i] - x, x - boxes[box, WIDTH + i]), ZERO)
        total += step * step
    return total


@kernel
def shrink_gaps(
    start: int,
    points: Reals,
    boxes: Doubles2,
    outer_boxes: Doubles2,
    samples: Doubles2,
    gaps: Doubles,
    widest: Doubles,
) -> None:
    """Each item has RUNS runs of RUN points. A run stores its points axis by axis."""
    item = start + wp.tid()
    reach = wp.float64(-ONE)
    for run in range(item * RUNS, (item + 1) * RUNS):
        reach = larger(reach, widest[run])
    for sample in range(samples.shape[0]):
        if box_gap(outer_boxes, item, samples, sample) >= reach:
            continue
        for run in range(item * RUNS, (item + 1) * RUNS):
            if box_gap(boxes, run, samples, sample) >= widest[run]:
                continue
            most = wp.int64(-1)
            x = wp.zeros(WIDTH, dtype=wp.float64)
            for i in range(WIDTH):
                x[i] = samples[sample, i]
            for j in range(RUN):
                total = wp.float64(ZERO)
                for i in range(WIDTH):
                    step = wp.float64(points[(run * WIDTH + i) * RUN + j]) - x[i]
                    total += step * step
                gap = smaller(total, gaps[run * RUN + j])
                gaps[run * RUN + j] = gap
                most = wp.max(most, wp.cast(gap, wp.int64))
            widest[run] = wp.where(most < wp.int64(0), -ONE, wp.cast(most, wp.float64))


@kernel
def list_near_samples(
    start: int,
    outer_boxes: Doubles2,
    reaches: Doubles,
    samples: Doubles2,
    counts: Ints,
    near: Ints2,
) -> None:
    """The samples that may shrink a gap in each box, in any order. An item is a pair of them."""
    item = start + wp.tid()
    box, sample = item // samples.shape[0], item % samples.shape[0]
    if box_gap(outer_boxes, box, samples, sample) < reaches[box]:
        near[box, wp.atomic_add(counts, box, 1)] = sample


@kernel
def shrink_each_gap(
    start: int, points: Reals, samples: Doubles2, counts: Ints, near: Ints2, gaps: Doubles
) -> None:
    point = start + wp.tid()
    run, box = point // RUN, point // (RUN * RUNS)
    gap = wp.float64(gaps[point])
    for k in range(counts[box]):
        total = wp.float64(ZERO)
        for i in range(WIDTH):
            x = wp.float64(points[(run * WIDTH + i) * RUN + point % RUN])
            step = x - samples[near[box, k], i]
            total += step * step
        gap = smaller(total, gap)
    gaps[point] = gap


@wp.func
def gap_between(places: Doubles2, a: int, b: int) -> wp.float64:
    total = wp.float64(ZERO)
    for i in range(WIDTH):
        step = places[i, a] - places[i, b]
        total += step * step
    return total


@kernel
def hold_back(start: int, places: Doubles2, gaps: Doubles, sweep: int, held: Ints) -> None:
    """Mark with `sweep` the candidates below the floor, and those that would shrink a better one.

    `places` and `gaps` are as for `pick`. LANES items share a candidate's comparisons.
    """
    item, n = start + wp.tid(), places.shape[1]
    a = item % n
    gap, floor = wp.float64(gaps[a]), wp.float64(gaps[n])
    if gap < floor or (gap == floor and a >= int(gaps[n + 1])):
        held[a] = sweep
        return
    for b in range(item // n, n, LANES):
        if gaps[b] > gap or (gaps[b] == gap and b < a):
            if gap_between(places, a, b) < gaps[b]:
                held[a] = sweep
                return


@kernel
def pick_unheld(
    start: int, places: Doubles2, sweep: int, held: Ints, gaps: Doubles, picked_at: Doubles
) -> None:
    """Move the gaps of the candidates that are not held to `picked_at`, and shrink the others'."""
    item, n = start + wp.tid(), places.shape[1]
    a = item % n
    if held[a] != sweep:
        if item < n:
            picked_at[a] = gaps[a]
            gaps[a] = -INF
        return
    least = wp.float64(INF)
    for b in range(item // n, n, LANES):
        if held[b] != sweep:
            least = smaller(gap_between(places, a, b), least)
    if least < INF:
        wp.atomic_min(gaps, a, least)


@kernel
def pick(start: int, places: Doubles2, gaps: Doubles, picks: Longs) -> None:
    """Sample the candidates, `(WIDTH, n)` in order of id, while the best is above a floor.

    `gaps` ends in that floor and in how many candidates have a lower id than the point that set it.
    """
    n = places.shape[1]
    floor, n_before = wp.float64(gaps[n]), int(gaps[n + 1])
    best = int(0)
    for j in range(n):
        best = wp.where(gaps[j] > gaps[best], j, best)
    for k in range(picks.shape[0]):
        if gaps[best] < floor or (gaps[best] == floor and best >= n_before):
            return
        picks[k] = wp.int64(best)
        gaps[best] = -INF
        x = wp.zeros(WIDTH, dtype=wp.float64)
        for i in range(WIDTH):
            x[i] = places[i, best]
        most = wp.int64(-1)
        for j in range(n):
            total = wp.float64(ZERO)
            for i in range(WIDTH):
                step = places[i, j] - x[i]
                total += step * step
            gap = smaller(total, gaps[j])
            gaps[j] = gap
            most = wp.max(most, wp.cast(gap, wp.int64))
        if most < wp.int64(0):
            return
        best = int(0)
        while wp.cast(gaps[best], wp.int64) != most:
            best += 1
