"""Values at the new points, as linear maps of the values at the old ones."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from meshdp.kernels._launch import launch, launch_scatter, load
from meshdp.kernels._memory import empty, zeros
from meshdp.neighbors._rows import longs, offsets_of, runs
from meshdp.neighbors._star import halo_of, to_global
from meshdp.sharded._collectives import linear_map
from meshdp.sharded._route import Route
from meshdp.sharded._rows import reduce_rows_
from meshdp.subdivision._split import CREASE, Split, split_kernels


def _kernels(x: Tensor) -> Any:
    return load("meshdp.subdivision._filter_kernels", x.dtype)


def _by_columns(fn: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a map of float32 or float64 matrices to rows of any shape and float dtype."""
    real = torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
    flat = real.reshape(len(x), math.prod(real.shape[1:]))
    found = fn(flat if flat.dtype == torch.float64 else flat.float()).to(real.dtype)
    found = found.view(len(found), *real.shape[1:])
    # Detached, since autograd forbids writing to a view that a Function made.
    return (torch.view_as_complex(found) if x.is_complex() else found).detach()


class Linear:
    """Old points keep their values, and midpoints take the mean of their ends.

    The smooth filters add a correction to this. Calling one is a collective, on local rows, and
    is differentiable to any order.
    """

    def __init__(self, split: Split) -> None:
        self.halo, self.parents = split.halo, split.parents[:, :2]

    def __call__(self, own: Tensor) -> Tensor:
        forth, back = partial(_by_columns, self._apply), partial(_by_columns, self._adjoint)
        return linear_map(own, forth, back)

    def _apply(self, own: Tensor) -> Tensor:
        x = self.halo._spread(own)
        out = empty((len(self.parents), x.shape[1]), x.dtype, x.device)
        launch(_kernels(x).blend, len(out), self.parents, x, out)
        self._correct(x, out)
        return out

    def _adjoint(self, gradient: Tensor) -> Tensor:
        sums, kernel = self._sums(gradient), _kernels(gradient).blend_adjoint
        launch_scatter(kernel, len(gradient), len(sums), self.parents, gradient, sums)
        self._correct_adjoint(gradient, sums)
        return self.halo._collect(sums)

    def _sums(self, like: Tensor) -> Tensor:
        return zeros((self.halo.n_rows, like.shape[1]), torch.float64, like.device)

    def _correct(self, x: Tensor, out: Tensor) -> None:
        """Add to the new points' values, given those at the halo's rows."""

    def _correct_adjoint(self, gradient: Tensor, sums: Tensor) -> None:
        """Add the adjoint of `_correct` to the halo's rows."""


class Loop(Linear):
    """Loop's scheme with Warren's weights. Creases, which include rims, are cubic B-splines.

    An old point moves towards its n neighbours by 3 / 8n each (3/16 for n = 3). On two creases it
    moves along them alone, by 1/8 each. On any other number of them it stays.
    """

    def __init__(self, split: Split) -> None:
        self.halo, self.parents, self.old_rows = split.halo, split.parents, split.old_rows
        counts = zeros((self.halo.n_rows, 2), torch.int32, self.parents.device)
        kernel = split_kernels().count_edges
        launch_scatter(kernel, len(self.parents), len(counts), self.parents, counts)
        counts = self.halo._collect(counts)
        smooth, n_creases = empty((len(counts),), torch.float64, counts.device), counts[:, 1]
        launch(split_kernels().loop_weights, len(counts), counts, smooth)
        # Each pull is edges, the least first wing that counts among them, and a weight by point.
        self.pulls = [(self.parents, 0, smooth)]
        if split.layout.group.any(n_creases.any()):
            creases = self.parents[self.parents[:, 2] == CREASE]
            self.pulls.append((creases, CREASE, (n_creases == 2).double() / 8))

    def _add_differences(self, edges: Tensor, least_wing: int, x: Tensor, sums: Tensor) -> Tensor:
        kernel = _kernels(x).add_differences
        launch_scatter(kernel, len(edges), len(sums), edges, least_wing, x, sums)
        return sums

    def _correct(self, x: Tensor, out: Tensor) -> None:
        for edges, least_wing, weight in self.pulls:
            sums = self.halo._collect(self._add_differences(edges, least_wing, x, self._sums(x)))
            launch(_kernels(x).add_weighted, len(sums), self.old_rows, weight, sums, out)

    def _correct_adjoint(self, gradient: Tensor, sums: Tensor) -> None:
        for edges, least_wing, weight in self.pulls:
            weighted = self.halo._spread(gradient[self.old_rows].mul_(weight[:, None]))
            self._add_differences(edges, least_wing, weighted, sums)


class Butterfly(Linear):
    """The modified butterfly scheme of Zorin, Schröder and Sweldens. Old points stay.

    Each end of an edge proposes a new point from its own ring of spokes, and the edge takes their
    mean. That is the eight-point butterfly between ends of valence 6, and the four-point rule on
    a crease. An end of valence 6 yields to an irregular one. An end on a crease makes proposals
    only along it, and an edge with no proposal keeps its midpoint.
    """

    def __init__(self, split: Split) -> None:
        super().__init__(split)
        sizes, tips, new_ids = self._rings(split)
        self.offsets = offsets_of(sizes)
        self.hubs = torch.repeat_interleave(sizes) + self.halo.own.start
        self.tips = self.halo._plan.for_subset(tips).local_index
        self.targets = targets = halo_of(new_ids, split.layout)

        def at_edges(values: Tensor) -> Tensor:
            sums = values.new_zeros(targets.n_rows).index_add_(0, targets.local_index, values)
            return targets._spread(targets._collect(sums))[targets.local_index]

        is_irregular = (sizes != 6).int().repeat_interleave(sizes)
        votes = is_irregular | (at_edges(is_irregular) == 0)
        self.shares = (votes.double() / at_edges(votes))[:, None]

    def _rings(self, split: Split) -> tuple[Tensor, Tensor, Tensor]:
        """Each own point's ring size, and each spoke's tip and new point, as global ids."""
        points = self.halo._layout
        rows = (split.parents[:, 2] >= CREASE).nonzero()[:, 0]
        edges = split.parents[rows].long()
        edges = torch.where(edges < 0, edges, to_global(self.halo, edges.clamp(min=0)))
        edges = torch.cat([edges, rows[:, None] + split.layout.start], 1)
        # Spokes to lower points go first, and both lists ascend, so a stable sort orders the tips.
        inward = Route(points.owner(edges[:, 1]), points.group).send(edges)
        hubs = torch.cat([inward[:, 1], edges[:, 0]]).sub_(points.start)
        inward = torch.cat([inward[:, :1], inward[:, 2:]], 1)
        spokes = torch.cat([inward, edges[:, 1:]])[hubs.int().argsort(stable=True)]
        offsets = offsets_of(torch.bincount(hubs, minlength=points.n_local))
        del edges, inward, hubs
        order, sizes = longs(len(spokes), spokes), longs(points.n_local, spokes)
        launch(split_kernels().order_rings, len(sizes), offsets, spokes, order, sizes)
        order = order[runs(offsets[:-1], sizes)]
        return sizes, spokes[order, 0], spokes[order, 3]

    def _bend(self, spokes: Tensor, like: Tensor) -> Tensor:
        launch(_kernels(like).bend_rings, len(self.offsets) - 1, self.offsets, spokes)
        return spokes

    def _correct(self, x: Tensor, out: Tensor) -> None:
        bends = self._bend(x[self.tips].double().sub_(x[self.hubs]), x).mul_(self.shares)
        sums = bends.new_zeros(self.targets.n_rows, x.shape[1])
        out += self.targets._collect(reduce_rows_(sums, self.targets.local_index, bends, "sum"))

    def _correct_adjoint(self, gradient: Tensor, sums: Tensor) -> None:
        at_spokes = self.targets._spread(gradient)[self.targets.local_index]
        bends = self._bend(at_spokes * self.shares, gradient)
        reduce_rows_(sums, self.tips, bends, "sum")
        reduce_rows_(sums, self.hubs, bends.neg_(), "sum")


FILTERS = {"linear": Linear, "loop": Loop, "butterfly": Butterfly}
