"""Values at the new points, as linear maps of the values at the old ones."""

from functools import partial

import torch
from torch import Tensor

from meshdp.core.fields import on_columns
from meshdp.core.kernels import Kernels, empty, launch, launch_scatter, linear_map, longs, zeros
from meshdp.core.rows import Halo, Route, offsets_of, reduce_rows_, runs
from meshdp.subdivision._split import CREASE, SPLIT_KERNELS, Split

_KERNELS = Kernels("meshdp.subdivision._filter_kernels")


class Linear:
    """Old points keep their values, and midpoints take the mean of their ends.

    The smooth filters add a correction to this. Calling one is a collective, and is differentiable
    to any order.
    """

    def __init__(self, split: Split) -> None:
        self.halo, self.layout, self.parents = split.halo, split.layout, split.parents[:, :2]

    def __call__(self, field: Tensor) -> Tensor:
        blend = partial(linear_map, apply=self._apply, adjoint=self._adjoint)
        return on_columns(blend, field, self.halo.layout, self.layout, field.dtype)

    def _apply(self, own: Tensor) -> Tensor:
        x = self.halo.gather(own)
        out = empty((len(self.parents), x.shape[1]), x.dtype, x.device)
        launch(_KERNELS[x.dtype].blend, len(out), parents=self.parents, x=x, out=out)
        self._correct(x, out)
        return out

    def _adjoint(self, gradient: Tensor) -> Tensor:
        has_wings = (self.parents[:, 2:3] >= 0).any(1, keepdim=True)
        plain, winged = gradient.new_tensor([[4, 4, 0, 0], [3, 3, 1, 1]], dtype=torch.float64) / 8
        weights = torch.where(has_wings, winged, plain)[:, : self.parents.shape[1]]
        rows, nth = weights.nonzero(as_tuple=True)
        parents = self.halo.for_part(self.halo.to_global(self.parents[rows, nth].long()))
        sums = parents.put(gradient[rows] * weights[rows, nth, None])
        self._correct_adjoint(gradient, sums)
        return sums.to(gradient.dtype)

    def _correct(self, x: Tensor, out: Tensor) -> None:
        """Add to the new points' values, given those at the halo's rows."""

    def _correct_adjoint(self, gradient: Tensor, sums: Tensor) -> None:
        """Add the adjoint of `_correct` to the own old points."""


class Loop(Linear):
    """Loop's scheme with Warren's weights. Creases, which include rims, are cubic B-splines.

    An old point moves towards its n neighbours by 3 / 8n each (3/16 for n = 3). On two creases it
    moves along them alone, by 1/8 each. On any other number of them it stays.
    """

    def __init__(self, split: Split) -> None:
        super().__init__(split)
        self.parents, self.old_rows = split.parents, split.old_rows
        edges = [self._edges_from_below(), self.parents]  # so in global order
        counts = zeros((self.halo.n_rows, 2), torch.int32, self.parents.device)
        for part in edges:
            launch_scatter(
                SPLIT_KERNELS.count_edges, len(part), len(counts), parents=part, counts=counts
            )
        counts = counts[self.halo.own]
        smooth, n_creases = empty((len(counts),), torch.float64, counts.device), counts[:, 1]
        launch(SPLIT_KERNELS.loop_weights, len(counts), counts=counts, weights=smooth)
        # Each pull is edges, the least first wing that counts among them, and a weight by point.
        self.pulls = [(edges, 0, smooth)]
        if split.layout.group.any(n_creases.any()):
            creases = [part[part[:, 2] == CREASE] for part in edges]
            self.pulls.append((creases, CREASE, (n_creases == 2).double() / 8))

    def _edges_from_below(self) -> Tensor:
        """The edges of lower ranks whose higher end is an own point, with the first wing's sign."""
        halo = self.halo
        leaving = (
            self.parents[self.parents[:, 1] >= halo.own.stop]
            if len(halo.ghosts)
            else self.parents[:0]
        )
        ends = halo.to_global(leaving[:, :2].long())
        route = Route.to_owners(ends[:, 1], halo.layout)
        local = halo.for_part(route.send(ends)).index.int()
        return torch.cat([local, route.send(leaving[:, 2:3].clamp(max=0))], 1)

    def _differences(self, edges: list[Tensor], least_wing: int, x: Tensor) -> Tensor:
        """At each own point, the sum of its neighbours' values less its own."""
        sums = zeros((self.halo.n_rows, x.shape[1]), torch.float64, x.device)
        for part in edges:
            launch_scatter(
                _KERNELS[x.dtype].add_differences,
                len(part),
                len(sums),
                edges=part,
                least_wing=least_wing,
                x=x,
                sums=sums,
            )
        return sums[self.halo.own]

    def _correct(self, x: Tensor, out: Tensor) -> None:
        for edges, least_wing, weight in self.pulls:
            sums = self._differences(edges, least_wing, x)
            launch(
                _KERNELS[x.dtype].add_weighted,
                len(sums),
                rows=self.old_rows,
                weights=weight,
                sums=sums,
                out=out,
            )

    def _correct_adjoint(self, gradient: Tensor, sums: Tensor) -> None:
        for edges, least_wing, weight in self.pulls:
            weighted = self.halo.gather(gradient[self.old_rows].mul_(weight[:, None]))
            sums += self._differences(edges, least_wing, weighted)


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
        self.hubs = torch.repeat_interleave(sizes)
        self.tips, self.targets = self.halo.for_part(tips), Halo(new_ids, split.layout)

        def at_edges(values: Tensor) -> Tensor:
            return self.targets.take(self.targets.put(values))

        is_irregular = (sizes != 6).int().repeat_interleave(sizes)
        votes = is_irregular | (at_edges(is_irregular) == 0)
        self.shares = (votes.double() / at_edges(votes))[:, None]

    def _rings(self, split: Split) -> tuple[Tensor, Tensor, Tensor]:
        """Each own point's ring size, and each spoke's tip and new point, as global ids."""
        points = self.halo.layout
        rows = (split.parents[:, 2] >= CREASE).nonzero()[:, 0]
        edges = split.parents[rows].long()
        edges = torch.where(edges < 0, edges, self.halo.to_global(edges.clamp(min=0)))
        edges = torch.cat([edges, rows[:, None] + split.layout.start], 1)
        # Spokes to lower points go first, and both lists ascend, so a stable sort orders the tips.
        inward = Route.to_owners(edges[:, 1], points).send(edges)
        hubs = torch.cat([inward[:, 1], edges[:, 0]]).sub_(points.start)
        inward = torch.cat([inward[:, :1], inward[:, 2:]], 1)
        spokes = torch.cat([inward, edges[:, 1:]])[hubs.int().argsort(stable=True)]
        offsets = offsets_of(torch.bincount(hubs, minlength=points.n_local))
        del edges, inward, hubs
        order, sizes = longs(len(spokes), spokes), longs(points.n_local, spokes)
        launch(
            SPLIT_KERNELS.order_rings,
            len(sizes),
            offsets=offsets,
            spokes=spokes,
            order=order,
            sizes=sizes,
        )
        order = order[runs(offsets[:-1], sizes)]
        return sizes, spokes[order, 0], spokes[order, 3]

    def _bend(self, spokes: Tensor, like: Tensor) -> Tensor:
        launch(
            _KERNELS[like.dtype].bend_rings,
            len(self.offsets) - 1,
            offsets=self.offsets,
            spokes=spokes,
        )
        return spokes

    def _correct(self, x: Tensor, out: Tensor) -> None:
        spokes = x[self.tips.index].double().sub_(x[self.halo.own][self.hubs])
        out += self.targets.put(self._bend(spokes, x).mul_(self.shares))

    def _correct_adjoint(self, gradient: Tensor, sums: Tensor) -> None:
        bends = self._bend(self.targets.take(gradient) * self.shares, gradient)
        sums += self.tips.put(bends)
        reduce_rows_(sums, self.hubs, bends.neg_(), "sum")


FILTERS = {"linear": Linear, "loop": Loop, "butterfly": Butterfly}
