"""Which points of a cloud a fit takes, and whether the cloud is a curve, a surface or a solid.

A point takes its nearest others. In a wall layer those all lie along one line, so for each
direction that they miss it also takes the nearest few that lead that way.

Directions in which the cloud extends are told by *opposed* neighbours, which have another on the
point's far side. The bulge of a surface and the other skin of a thin wing lie on one side only.
"""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from meshdp import spatial
from meshdp.calculus._fit import frame_of
from meshdp.core.cells import MeshBase, point_layout, record_of
from meshdp.core.comm import Group
from meshdp.core.operators import Stencil
from meshdp.core.rows import Layout, Ragged, look_up, positions
from meshdp.core.simplices import unit
from meshdp.core.tensor import full_tensor, select_rows, unwrap, wrap_local
from meshdp.geometry import sample_ids

NEAREST = 6  # for each dimension, which makes whole shells of the usual lattices
WIDER = (64, 512)  # how many are searched for a missing direction, in turn
MORE = 3  # how many are taken for it, on each side
ASIDE = 0.45  # the sine of the angle at which a neighbour leads in a new direction
OPPOSED = -0.92  # the cosine between opposed neighbours. Lattices have neither angle.
PAIRS = 1 << 20  # of a point and a candidate, held at a time

PROBES, AROUND = 128, 256  # so many points look at so many neighbours, for the dimension
LEAST_SHARE = 0.06  # of a probe's spread, along a direction that counts


class CloudStencil(NamedTuple):
    stencil: Stencil  # each row starts with its own point, or with a copy of it
    n_dims: int
    is_tangent: Tensor  # for each entry, whether it counts towards the point's normal


class _Sample:
    """The distinct points of one sample. Of a point's copies, that is the one of lowest id."""

    def __init__(self, own: Tensor, ids: Tensor, group: Group) -> None:
        self.group, self.index = group, spatial.PointIndex(points := wrap_local(own, group))
        self.layout = Layout.of_local(group, len(own))
        is_first = unwrap(self.index.knn(points, 1).indices)[:, 0] == self.layout.ids(own.device)
        if group.sum((~is_first).sum()):
            own, ids = own[is_first], ids[is_first]
            self.index = spatial.PointIndex(wrap_local(own, group))
            self.layout = Layout.of_local(group, len(own))
        self.own, self.ids = own, ids

    def runs(self, rows: Tensor, k: int) -> Iterator[Tensor]:
        """These rows, in as many runs on every rank."""
        size = PAIRS // k
        return (rows[at : at + size] for at in range(0, self.group.max(len(rows)), size))

    def nearest(self, places: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """The cloud's ids of up to k points, and the unit vectors to them."""
        found = self.index.knn(wrap_local(places, self.group), min(k, self.layout.total)).indices
        ids, ends = (look_up(x, self.layout, unwrap(found)) for x in (self.ids, self.own))
        return ids, unit(ends.double() - places.double()[:, None]).float()

    def n_dims(self) -> int:
        """The most dimensions that some probes' opposed neighbours span, or most probes' nearest.

        The first finds a solid of stretched cells, and the second one that is only a few thick.
        """
        points, n = self.index.points, self.layout.total
        n_nearest = NEAREST * points.shape[1] + 1
        if n <= n_nearest:
            return points.shape[1]
        golden = torch.arange(PROBES, dtype=torch.float64, device="cpu") * (5**0.5 - 1) / 2
        probes = select_rows(points, (golden % 1 * n).long().to(points.device))
        ends = select_rows(points, self.index.knn(probes, min(AROUND, n)).indices)
        ways = unit(ends.double() - probes.double()[:, None]).float().cpu()

        def spanned(ways: Tensor, least_probes: float) -> int:
            spreads = torch.linalg.eigvalsh(_moments(ways))
            is_found = spreads > LEAST_SHARE * spreads.sum(1, keepdim=True)
            return int((is_found.sum(0) >= least_probes * PROBES).sum())

        opposed = ways * _are_opposed(ways)[..., None]
        return max(spanned(opposed, 1 / 4), spanned(ways[:, :n_nearest], 2 / 3))


def _dots(ways: Tensor, others: Tensor) -> Tensor:
    """`(n, k, m)`, from `(n, k, D)` and `(n, m, D)`, rounded alike for any n."""
    pairs = zip(ways.permute(2, 0, 1).contiguous(), others.permute(2, 0, 1).contiguous())
    return reduce(Tensor.add_, (a[:, :, None] * b[:, None] for a, b in pairs))


def _are_opposed(ways: Tensor) -> Tensor:
    return _dots(ways, ways).amin(2) < OPPOSED


def _moments(ways: Tensor) -> Tensor:
    return torch.stack([(ways * along[..., None]).sum(1) for along in ways.unbind(2)], 1)


def _leads(ways: Tensor, axes: Tensor) -> Tensor:
    """Which of `(n, k, D)` unit vectors lead along `(n, A, D)` axes."""
    return _dots(axes, ways).square().sum(1) > ASIDE**2


def _axes(ways: Tensor) -> Tensor:
    moments = _moments(ways).double()
    return frame_of(moments, torch.zeros_like(moments[:, 0]), ways.shape[2]).float()


def _are_tangent(ways: Tensor, n_dims: int) -> Tensor:
    """The opposed ones, or all where those span too few directions, as at an edge."""
    is_opposed = _are_opposed(ways)
    opposed = ways * is_opposed[..., None]
    return is_opposed | (_leads(opposed, _axes(opposed)[:, n_dims - 1 :]).sum(1, True) < 2)


def _further(
    sample: _Sample, places: Tensor, axes: Tensor, lacking: Tensor, n_taken: int
) -> tuple[Tensor, Tensor]:
    """For these rows, the next points that lead along the axes, and their unit vectors.

    `MORE` columns are for the side of the nearest, and as many for the opposite one.
    """
    ids = lacking.new_full((len(places), 2 * MORE), -1)
    ways = axes.new_zeros(len(places), 2 * MORE, places.shape[1])
    for k in WIDER if sample.layout.total > n_taken else ():
        for rows in sample.runs(lacking, k):
            found, to_found = (x[:, n_taken:] for x in sample.nearest(places[rows], k))
            leads, parts = _leads(to_found, axes[rows]), unit(_dots(to_found, axes[rows]))
            first = parts.take_along_dim(leads.byte().argmax(1)[:, None, None], 1)
            cosines = _dots(first, parts)[:, 0]
            for start, is_on_side in ((0, cosines > ASIDE), (MORE, cosines < -ASIDE)):
                turn = (is_chosen := leads & is_on_side).cumsum(1) - 1
                row, column = (is_chosen & (turn < MORE)).nonzero().unbind(1)
                at = rows[row], start + turn[row, column]
                ids[at], ways[at] = found[row, column], to_found[row, column]
        lacking = lacking[ids[lacking, MORE] < 0]
    return ids, ways


def _neighbours(sample: _Sample, places: Tensor, n_dims: int) -> tuple[Tensor, Tensor]:
    """The ids for each place, padded with -1, and the unit vectors to them."""
    ids, ways = sample.nearest(places, NEAREST * n_dims + 1)
    n_nearest, has_normal = ids.shape[1], n_dims == places.shape[1] - 1 > 1
    for spanned in range(1, n_dims + has_normal):
        frame = _axes(ways)
        if spanned < n_dims:
            is_lacking = _leads(ways, frame[:, spanned:]).sum(1) < 2
        else:  # what they span may be a wing's section, whose next ones lie on both sides of it
            is_lacking = (_leads(ways, frame[:, spanned - 1 :]) & _are_opposed(ways)).sum(1) < 2
        more, to_more = _further(
            sample, places, frame[:, spanned:], positions(is_lacking), n_nearest
        )
        is_kept = (more[:, :, None] != ids[:, None, n_nearest:]).all(2)
        if spanned == n_dims:
            is_kept &= more[:, MORE, None] >= 0
        ids = torch.cat([ids, more.masked_fill(~is_kept, -1)], 1)
        ways = torch.cat([ways, to_more * is_kept[..., None]], 1)
    return ids, ways


def _samples(mesh: MeshBase) -> list[Tensor]:
    """The own rows of each sample that has points."""
    layout = point_layout(mesh)
    if record_of(mesh).n_samples < 2:
        return [torch.arange(layout.n_local, device=mesh.device)] if layout.total else []
    numbers = sample_ids(mesh, "point_data")
    return [positions(unwrap(numbers) == x) for x in full_tensor(numbers.unique()).tolist()]


def cloud_stencil(mesh: MeshBase) -> CloudStencil:
    """Each point's neighbours in its own sample. A collective."""
    layout, own = point_layout(mesh), unwrap(mesh.points).detach()
    members = _samples(mesh)
    samples = [_Sample(own[rows], rows + layout.start, layout.group) for rows in members]
    n_dims = record_of(mesh).cloud_dim or max((x.n_dims() for x in samples), default=1)
    n_dims = min(max(n_dims, 1), mesh.n_spatial_dims)
    none = own.new_empty(0, dtype=torch.int64)
    parts = [(none, none, none, none.bool())]
    for sample, rows in zip(samples, members):
        for run in sample.runs(rows, WIDER[0]):
            ids, ways = _neighbours(sample, own[run], n_dims)
            is_entry = ids >= 0
            is_tangent = _are_tangent(ways, n_dims) if n_dims == own.shape[1] - 1 else is_entry
            parts.append((run, is_entry.sum(1), ids[is_entry], is_tangent[is_entry]))
    rows, sizes, ids, is_tangent = map(torch.cat, zip(*parts))
    columns = Ragged(sizes, ids)
    if len(samples) > 1:
        is_tangent = is_tangent[columns.positions(order := rows.argsort())]
        columns = columns.take(order)
    return CloudStencil(Stencil.of(columns, layout, layout), n_dims, is_tangent)
