"""Exact farthest-point sampling, with many samples for each exchange.

In a round the ranks pool their points of widest gap. All of them then sample that pool alone, for
as long as its best point beats every point that was left out. Gaps only shrink, so those are the
samples that a search of all points would give. Each rank then updates the runs of its own points
that the new samples are near.

A CPU samples the pool one by one. A GPU takes at once every candidate that would shrink the gap of
no better one, since nothing can then shrink its own before its turn. Sorted by their gaps, those
are the same samples in the same order.
"""

import math

import torch
from torch import Tensor

from meshdp.core.kernels import Kernels, empty, full, launch, zeros
from meshdp.core.rows import Layout, positions, take_rows
from meshdp.spatial._bvh import check_finite
from meshdp.spatial._tree import build_structure, tree_points

RUN, RUNS = 64, 32
LANES = 64  # GPU threads for each candidate
_POOL = 2048
_NONE = -1.0  # the gap of a sample, and of padding


def _best(gaps: Tensor, ids: Tensor, n: int) -> Tensor:
    """The positions of the n widest gaps, in order, and the lowest id in a tie."""
    rows = ids.argsort()
    return rows[gaps[rows].argsort(descending=True, stable=True)[:n]]


class _Gaps:
    """This rank's points in runs that are close together, with the gap of each. For a CPU."""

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
        self.kernels = Kernels("meshdp.spatial._farthest_kernels", points.dtype, width)

    def shrink(self, samples: Tensor, rows: Tensor) -> None:
        """`rows` are the positions here of those samples that are this rank's."""
        self._gaps[rows] = _NONE
        launch(
            self.kernels.shrink_gaps,
            len(self._boxes[1]),
            points=self._points.view(-1),
            boxes=self._boxes[0],
            outer_boxes=self._boxes[1],
            samples=samples,
            gaps=self._gaps,
            widest=self._widest,
            grain=8,
        )

    def _best_rows(self, n: int) -> Tensor:
        """The positions of the n widest gaps, in any order. Samples may be left out."""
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
        return rows

    def offers(self, n: int) -> Tensor:
        """`(n, 3 + D)`: the gap, id, position here and place of the n best points, or padding."""
        rows, found = self._best_rows(n), self._gaps.new_full((n, 3 + self._points.shape[1]), _NONE)
        found[: len(rows), :3] = torch.stack([self._gaps[rows], self._ids[rows], rows], 1)
        found[: len(rows), 3:] = self._points[rows // RUN, :, rows % RUN]
        return found.masked_fill_(found[:, :1] < 0, _NONE)

    def row_of(self, point: int) -> Tensor:
        return positions(self._ids == point)[:1]

    def pick(self, places: Tensor, gaps: Tensor, most: int) -> Tensor:
        """The next samples among the candidates, which are as the kernel `pick` takes them."""
        picks = full((most,), -1, torch.int64, gaps.device)
        launch(self.kernels.pick, 1, places=places, gaps=gaps, picks=picks)
        return picks[picks >= 0]


class _ParallelGaps(_Gaps):
    """The same for a GPU: a thread for each point, and few waits for the host."""

    def shrink(self, samples: Tensor, rows: Tensor) -> None:
        gaps, boxes = self._gaps.index_fill_(0, rows, _NONE), self._boxes[1]
        samples, reaches = samples.contiguous(), gaps.view(-1, RUN * RUNS).amax(1)
        counts = zeros((len(boxes),), torch.int32, gaps.device)
        near = empty((len(boxes), len(samples)), torch.int32, gaps.device)
        launch(
            self.kernels.list_near_samples,
            near.numel(),
            outer_boxes=boxes,
            reaches=reaches,
            samples=samples,
            counts=counts,
            near=near,
            grain=near.numel(),
        )
        launch(
            self.kernels.shrink_each_gap,
            len(gaps),
            points=self._points.view(-1),
            samples=samples,
            counts=counts,
            near=near,
            gaps=gaps,
        )

    def _best_rows(self, n: int) -> Tensor:
        if len(self._gaps) <= n:
            return torch.arange(len(self._gaps), device=self._gaps.device)
        least = self._gaps.topk(n, sorted=False).values.min()
        turns = self._ids.masked_fill(self._gaps < least, torch.iinfo(torch.int64).max)
        turns.masked_fill_(self._gaps > least, -1)
        return turns.topk(n, largest=False, sorted=False).indices

    def pick(self, places: Tensor, gaps: Tensor, most: int) -> Tensor:
        n, sweeps = places.shape[1], range(1, 3)
        held, picked_at = zeros((n,), torch.int32, gaps.device), torch.full_like(gaps[:n], _NONE)
        while True:
            for sweep in sweeps:
                launch(
                    self.kernels.hold_back,
                    n * LANES,
                    places=places,
                    gaps=gaps,
                    sweep=sweep,
                    held=held,
                )
                launch(
                    self.kernels.pick_unheld,
                    n * LANES,
                    places=places,
                    sweep=sweep,
                    held=held,
                    gaps=gaps,
                    picked_at=picked_at,
                    grain=n * LANES,
                )
            # A pick has its place in the order once no candidate that is left can come before it.
            order = torch.maximum(picked_at, gaps[:n]).argsort(descending=True, stable=True)
            n_placed = (picked_at[order] >= 0).cumprod(0).sum()
            n_placed, is_going = torch.stack([n_placed, (held != sweeps[-1]).any()]).tolist()
            if n_placed >= most or not is_going:
                return order[: min(n_placed, most)]
            sweeps = range(sweeps.stop, 2 * sweeps.stop + 1)


def farthest_ids(points: Tensor, layout: Layout, n: int, first: int) -> Tensor:
    """The plain global ids of n samples of all ranks' `points`. A collective."""
    group, device = layout.group, points.device
    with group.agreed():
        check_finite(points, "points")
    points = points if points.dtype == torch.float64 else points.float()
    gaps = (_Gaps if points.is_cpu else _ParallelGaps)(points, layout.start)
    found = [torch.full((1,), first, device=device)]
    own = points[max(first - layout.start, 0) : max(first + 1 - layout.start, 0)]
    samples, rows, n_left = group.all_reduce(own.double().sum(0, True)), gaps.row_of(first), n - 1
    while n_left > 0:
        gaps.shrink(samples, rows)
        pool = group.all_gather(gaps.offers(_POOL + 1)).flatten(0, 1)
        pool = pool[_best(pool[:, 0], pool[:, 1], _POOL + 1)]
        pool, (floor, rival) = pool[:-1][pool[:-1, 1].argsort()], pool[-1, :2]
        limits = torch.stack([floor, (pool[:, 1] < rival).sum().double()])
        places = pool[:, 3:].T.contiguous()
        chosen = pool[gaps.pick(places, torch.cat([pool[:, 0], limits]), min(n_left, _POOL))]
        ids, samples, n_left = chosen[:, 1].long(), chosen[:, 3:], n_left - len(chosen)
        rows = chosen[(ids >= layout.start) & (ids < layout.stop), 2].long()
        found.append(ids)
    return torch.cat(found)[:n]
