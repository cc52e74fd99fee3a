"""Comparing all pairs of the points in each grid cell. `starts` bounds each cell's run of rows.

Distances are in units of the cell's side, a power of two, so that no scale overflows.
"""

import warp as wp

from meshdp.core.kernels.dialect import Doubles, Doubles2, Flags, Longs, kernel


@wp.func
def is_within(points: Doubles2, i: int, j: int, side: wp.float64, reach: wp.float64) -> bool:
    total = wp.float64(0.0)
    for k in range(points.shape[1]):
        step = (points[i, k] - points[j, k]) / side
        total += step * step
    return total <= reach * reach


@kernel
def join_labels(
    start: int, starts: Longs, points: Doubles2, side: wp.float64, reach: wp.float64, labels: Longs
) -> None:
    """Give one label to the points of a cell that are chained by steps of at most `reach`."""
    cell = start + wp.tid()
    first, last = int(starts[cell]), int(starts[cell + 1])
    for i in range(first + 1, last):
        for j in range(first, i):
            if labels[i] != labels[j]:
                if is_within(points, i, j, side, reach):
                    low, high = wp.min(labels[i], labels[j]), wp.max(labels[i], labels[j])
                    for k in range(first, last):
                        if labels[k] == high:
                            labels[k] = low


@kernel
def mark_unsure(
    start: int,
    starts: Longs,
    points: Doubles2,
    radii: Doubles,
    side: wp.float64,
    reach: wp.float64,
    labels: Longs,
    unsure: Flags,
) -> None:
    """Mark the balls that come within `reach` of one with another label, bar two bare points."""
    cell = start + wp.tid()
    first, last = int(starts[cell]), int(starts[cell + 1])
    for i in range(first + 1, last):
        for j in range(first, i):
            slack = radii[i] + radii[j]
            if labels[i] != labels[j] and slack > wp.float64(0.0):
                if is_within(points, i, j, side, reach + slack):
                    unsure[i] = True
                    unsure[j] = True
