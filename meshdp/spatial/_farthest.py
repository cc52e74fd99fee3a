"""Exact farthest-point sampling, with many samples for each exchange.

In a round the ranks pool their points of widest gap. All of them then sample that pool alone, for
as long as its best point beats every point that was left out. Gaps only shrink, so those are the
samples that a search of all points would give. Each rank then updates the runs of its own points
that the new samples are near.
"""

import math

import torch
from torch import Tensor

from meshdp.core.kernels import full, launch, load
from meshdp.core.rows import Layout, positions, take_rows
from meshdp.spatial._bvh import check_finite
from meshdp.spatial._tree import build_structure, tree_points

RUN, RUNS = 64, 32
_POOL = 2048
_NONE = -1.0  # the gap of a sample, and of padding


def _best(gaps: Tensor, ids: Tensor, n: int) -> Tensor:
    """The positions of the n widest gaps, in order, and the lowest id in a tie."""
    rows = ids.argsort()
    return rows[gaps[rows].argsort(descending=True, stable=True)[:n]]


class _Gaps:
    """This rank's points in runs that are close together, with the gap of each."""

    def __init__(self, points: Tensor, start: int) -> None:
        (n, width), device = points.shape, points.device
        order = build_structure(tree_points(points), RUN).order
        order = torch.cat([order, order[-1:].expand(-n % (RUN * RUNS))])
        self._points = take_rows(points, order).view(-1, RUN, width).transpose(1, 2).contiguous()
        low, high = self._points.amin(2).double(), self._points.amax(2).double()
        outer = low.view(-1, RUNS, width).amin(1), high.view(-1, RUNS, width).amax(1)
        self._boxes = torch.cat([low, high], 1), torch.cat(outer, 1)
        self._ids = order.add_(start)
        self._gaps = full((len(order),), math.inf, torch.float64, device)
        self._gaps[n:] = _NONE
        self._widest = self._gaps.view(-1, RUN)[:, 0].clone()
        self.kernels = load("meshdp.spatial._farthest_kernels", points.dtype, width)

    def shrink(self, samples: Tensor, rows: Tensor) -> None:
        """`rows` are the positions here of those samples that are this rank's."""
        self._gaps[rows] = _NONE
        arguments = self._points.view(-1), *self._boxes, samples, self._gaps, self._widest
        launch(self.kernels.shrink_gaps, len(self._boxes[1]), *arguments, grain=8)

    def offers(self, n: int) -> Tensor:
        """`(n, 3 + D)`: the gap, id, position here and place of the n best points, or padding."""
        by_run, floor = self._gaps.view(-1, RUN), 0.0
        # A sample of the gaps gives a floor that few enough pass. It is lowered until enough do.
        sample = by_run[:, 0]
        for nth in (n // RUN * 2, n // 4, n, len(sample) + 1):
            floor = max(float(sample.topk(nth).values[-1]), 0) if nth <= len(sample) else 0.0
            runs = positions(self._widest >= floor)
            at = (take_rows(by_run, runs) >= floor).nonzero()
            if len(at) >= n:
                break
        rows = runs[at[:, 0]] * RUN + at[:, 1]
        if len(rows) > n:
            gaps = self._gaps[rows]
            least = gaps.topk(n, sorted=False).values.min()
            wider, tied = rows[gaps > least], rows[gaps == least]
            firsts = self._ids[tied].topk(n - len(wider), largest=False, sorted=False).indices
            rows = torch.cat([wider, tied[firsts]])
        found = self._gaps.new_full((n, 3 + self._points.shape[1]), _NONE)
        found[: len(rows), :3] = torch.stack([self._gaps[rows], self._ids[rows], rows], 1)
        found[: len(rows), 3:] = self._points[rows // RUN, :, rows % RUN]
        return found

    def row_of(self, point: int) -> Tensor:
        return positions(self._ids == point)[:1]


def farthest_ids(points: Tensor, layout: Layout, n: int, first: int) -> Tensor:
    """The plain global ids of n samples of all ranks' `points`. A collective."""
    group, device = layout.group, points.device
    with group.agreed():
        check_finite(points, "points")
    points = points if points.dtype == torch.float64 else points.float()
    gaps, found = _Gaps(points, layout.start), [torch.tensor([first], device=device)]
    own = points[max(first - layout.start, 0) : max(first + 1 - layout.start, 0)]
    samples, rows, n_left = group.all_reduce(own.double().sum(0, True)), gaps.row_of(first), n - 1
    while n_left > 0:
        gaps.shrink(samples, rows)
        pool = group.all_gather(gaps.offers(_POOL + 1)).flatten(0, 1)
        pool = pool[_best(pool[:, 0], pool[:, 1], _POOL + 1)]
        pool, (floor, rival) = pool[:-1][pool[:-1, 1].argsort()], pool[-1, :2]
        limits = torch.stack([floor, (pool[:, 1] < rival).sum().double()])
        picks = full((min(n_left, _POOL),), -1, torch.int64, device)
        launch(gaps.kernels.pick, 1, pool[:, 3:].T, torch.cat([pool[:, 0], limits]), picks)
        chosen = pool[picks[picks >= 0]]
        ids, samples, n_left = chosen[:, 1].long(), chosen[:, 3:], n_left - len(chosen)
        rows = chosen[(ids >= layout.start) & (ids < layout.stop), 2].long()
        found.append(ids)
    return torch.cat(found)[:n]
