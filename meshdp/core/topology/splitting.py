"""Splitting cells of any type into simplices, the same way for any rank count.

A solid's faces are triangulated by their point ids alone, so neighbours agree with no
communication. The solid then becomes the cone over those triangles from one of its points, or
from a new point inside it where none of its own sees all the faces. If no point does, tetrahedra
are cut off it first. If that fails too, it is the cone from a new point all the same. Some of those
tetrahedra are then inside out, and cancel what the others cover outside the solid.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.core.cells import (
    CELL_TYPES,
    POLYGON,
    POLYHEDRON,
    QUADRATIC_POLYGON,
    STRIP,
    Cells,
    CellType,
)
from meshdp.core.fields import Transfer
from meshdp.core.kernels import Kernels, chunk_on, empty, launch
from meshdp.core.rows import Halo, Layout, Ragged, enumerate_runs, offsets_of, positions, runs
from meshdp.core.tensor import layout_of, unwrap, wrap
from meshdp.core.topology.polygons import Coordinates, triangulate

_CHUNK = 1 << 17  # corners split at a time, which bounds the scratch memory
ANY_HUB = -2  # in place of a solid's apex
_KERNELS = Kernels("meshdp.core.topology.split_kernels")


class Centres(NamedTuple):
    """Points added inside solids. Entry i gives `weight[i]` of `point[i]` to cell `owner[i]`."""

    cell: Tensor
    xyz: Tensor
    owner: Tensor
    point: Tensor
    weight: Tensor


class Hubs(NamedTuple):
    """Face `nth[i]` of the own cell `cell[i]` is a fan round `point[i]`. The cells ascend."""

    cell: Tensor
    nth: Tensor
    point: Tensor


class Splitter:
    """Splits this rank's cells, which are all of dimension `dim`. Building one is a collective.

    Attributes
    ----------
    simplices : Tensor
        Global ids. Added points follow the mesh's own, in the order of their cells.
    counts : Tensor
        The number of simplices of each cell.
    added : Layout
        That of the added points.
    is_tangled, is_overlapping : Tensor
        The solids that no cone fills with positive tetrahedra, and those that stay unfilled. Only
        the cells of `may_carve` are carved, which is slow.
    """

    def __init__(
        self,
        cells: Cells,
        dim: int,
        points: Tensor,
        hubs: Hubs | None = None,
        may_carve: Tensor | None = None,
    ) -> None:
        layout, ids = layout_of(points), cells.ids()
        self._dim, self._centres, self._hubs, self._may_carve = (
            dim,
            list[Centres](),
            hubs,
            may_carve,
        )
        self._halo = Halo(ids if hubs is None else torch.cat([ids, hubs.point]), layout)
        self._n_rows = self._halo.n_rows  # a cell's centre has the local id n_rows + cell
        ids, self._hub_rows = self._halo.index.tensor_split([len(ids)])
        if dim > 1:
            self._points = Coordinates(self._halo.gather(unwrap(points)))
        self.counts = torch.empty(len(cells), dtype=torch.int64, device=points.device)
        self.is_tangled, self.is_overlapping = self.counts.new_zeros(
            (2, len(cells)), dtype=torch.bool
        )
        chunks = cells.with_ids(ids).chunks(chunk_on(points.device, _CHUNK))
        with layout.group.agreed():
            parts = [self._split_chunk(first, chunk) for first, chunk in chunks]

        none = self.counts.new_empty(0)
        nothing = Centres(none, none.double().view(0, 3), none, none, none.double())
        self._added = Centres(*map(torch.cat, zip(nothing, *self._centres)))
        self._order = self._added.cell.argsort()
        self.added = Layout.of_local(layout.group, len(self._order))
        self._position = torch.empty_like(self.counts)
        self._position[self._added.cell[self._order]] = self.added.ids(none.device)
        to_global = torch.cat([self._halo.global_ids, self._position + layout.total])
        self.simplices = empty((sum(map(len, parts)), dim + 1), torch.int64, none.device)
        for out in reversed(self.simplices.split([len(part) for part in parts]) if parts else ()):
            torch.index_select(to_global, 0, parts.pop().view(-1), out=out.view(-1))

    def added_points(self, dtype: torch.dtype) -> Tensor:
        return self._added.xyz[self._order].to(dtype)

    def transfer(self) -> Transfer:
        """From the points to the added ones. It is exact for a linear field."""
        _, _, owner, point, weight = self._added
        group, like = self.added.group, wrap(self._order, self.added)
        entries = Layout.of_local(group, len(point))
        order = self._position[owner].argsort(stable=True)
        columns = self._halo.to_global(point), self._position[owner], weight
        parents, rows, weights = (wrap(x[order], entries) for x in columns)
        return Transfer.of_groups(parents, rows, like, weights, "sum").all_new(like)

    def _split_chunk(self, first: int, cells: Cells) -> Tensor:
        kinds, parts, parents = cells.kinds(), [], []
        for kind in kinds:
            rows = (cells.types == kind).nonzero()[:, 0]
            same = cells if len(kinds) == 1 else cells.take(rows)
            simplices, counts = self._split_kind(kind, same, rows + first)
            self.counts[rows + first] = counts
            parts.append(simplices.int())
            parents += [rows.repeat_interleave(counts)] if len(kinds) > 1 else []
        return torch.cat(parts)[torch.cat(parents).argsort(stable=True)] if parents else parts[0]

    def _split_kind(self, kind: int, cells: Cells, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The simplices of cells of one type, and how many each has."""
        known, corners = CELL_TYPES[kind], cells.corners
        if not known.varies:
            return self._split_fixed(known, corners.values.view(-1, known.size), rows)
        if kind == POLYHEDRON:
            return self._fill(cells.faces, cells.face_counts, None, rows)
        if kind == QUADRATIC_POLYGON:  # the corners come first, and then the edges' middles
            cell, i = enumerate_runs(corners.sizes)
            at = corners.offsets[cell] + i // 2 + i % 2 * ((corners.sizes[cell] + 1) // 2)
            corners = Ragged(corners.sizes, corners.values[at])
        counts = corners.sizes - self._dim
        if kind in (POLYGON, QUADRATIC_POLYGON):
            return triangulate(self._points, corners), counts
        cell, i = enumerate_runs(counts)  # strips, polylines and poly-vertices: sliding windows
        at = (corners.offsets[cell] + i)[:, None] + torch.arange(self._dim + 1, device=i.device)
        if kind == STRIP:
            at[:, :2] += (i % 2)[:, None] * i.new_tensor([1, -1])
        return corners.values[at], counts

    def _split_fixed(self, known: CellType, ids: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        parts = known.simplices or known.polygons
        flat = ids.gather(1, ids.new_tensor(sum(parts, ())).expand(len(ids), -1)).view(-1)
        if known.simplices:
            simplices = flat.view(-1, self._dim + 1)
            if self._dim == 3:
                launch(
                    _KERNELS.make_positive,
                    len(simplices),
                    points=self._points.xyz,
                    tetrahedra=simplices,
                )
            return simplices, ids.new_full((len(ids),), len(parts))
        polygons = Ragged(ids.new_tensor([len(part) for part in parts]).repeat(len(ids)), flat)
        if self._dim == 2:
            counts = ids.new_full((len(ids),), sum(len(part) - 2 for part in parts))
            return triangulate(self._points, polygons), counts
        inner = None if known.inner is None else ids[:, known.inner].contiguous()
        return self._fill(polygons, ids.new_full((len(ids),), len(parts)), inner, rows)

    def _surfaces(self, faces: Ragged, n_faces: Tensor, rows: Tensor) -> tuple[Ragged, Tensor]:
        """Each solid's triangles, and the solids that have a hub."""
        firsts, counts, solids = offsets_of(n_faces), faces.sizes - 2, rows[:0]
        if self._hubs is not None:
            low, high = (torch.searchsorted(self._hubs.cell, rows, right=x) for x in (False, True))
            at, solids = runs(low, high - low), torch.repeat_interleave(high - low)
        if not len(solids) or self._hubs is None:
            triangles = triangulate(self._points, faces, canonical=True)
            return Ragged(None, triangles, offsets_of(counts)[firsts]), solids
        fanned = firsts[solids] + self._hubs.nth[at]
        is_plain = torch.ones_like(counts, dtype=torch.bool).index_fill_(0, fanned, False)
        counts[fanned] += 2
        starts, plain, rims = offsets_of(counts), positions(is_plain), faces.take(fanned)
        triangles = rows.new_empty(int(starts[-1]), 3)
        triangles[runs(starts[plain], counts[plain])] = triangulate(
            self._points, faces.take(plain), canonical=True
        )
        blades = rims.values, rims.values[rims.following()], self._hub_rows[at][rims.rows()]
        triangles[runs(starts[fanned], rims.sizes)] = torch.stack(blades, 1)
        return Ragged(None, triangles, starts[firsts]), solids

    def _fill(
        self, faces: Ragged, n_faces: Tensor, inner: Tensor | None, rows: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Tetrahedra for solids that have `n_faces` of these faces each."""
        kernels, xyz, n = _KERNELS, self._points.xyz, len(rows)
        surfaces, with_hubs = self._surfaces(faces, n_faces, rows)
        triangles, ends = surfaces.values, surfaces.offsets
        apexes = torch.full_like(rows, -1) if inner is None else inner
        apexes[with_hubs] = apexes[with_hubs].masked_fill_(apexes[with_hubs] < 0, ANY_HUB)
        centres, counts = xyz.new_empty(n, 3), torch.empty_like(rows)
        is_tangled, is_overlapping = torch.empty((2, n), dtype=torch.bool, device=rows.device)
        solids: dict[str, Any] = dict(
            points=xyz,
            triangles=triangles,
            ends=ends,
            apexes=apexes,
            centres=centres,
            is_overlapping=is_overlapping,
        )
        launch(
            kernels.choose_apex,
            n,
            **solids,
            rounding=self._points.rounding,
            counts=counts,
            is_tangled=is_tangled,
            grain=1024,
        )
        self.is_tangled[rows] = is_tangled
        if self._may_carve is not None:
            is_tangled &= self._may_carve[rows]
        carved, cut = _carve(xyz, triangles, ends, positions(is_tangled), centres)
        if len(coned := positions(is_overlapping.index_fill(0, carved, True))):
            left = offsets_of((triangles != triangles.roll(1, 1)).all(1))[ends].diff()
            apexes[coned], counts[coned] = -1, left[coned]
            counts[carved] += cut.sizes
            self.is_overlapping[rows] = is_overlapping.index_fill_(0, carved, False)
        starts = offsets_of(counts)
        tetrahedra = rows.new_empty(int(starts[-1]), 4)
        tetrahedra[runs(starts[carved + 1] - cut.sizes, cut.sizes)] = cut.values
        launch(
            kernels.cone,
            n,
            **solids,
            centre_ids=rows + self._n_rows,
            starts=starts,
            out=tetrahedra,
            grain=1024,
        )
        new = (apexes < 0).nonzero()[:, 0]
        if len(new):
            corners = Ragged(ends.diff() * 3, triangles.view(-1)).take(new)
            owner, point, weight = affine_weights(xyz, corners, centres[new])
            self._centres.append(Centres(rows[new], centres[new], rows[new][owner], point, weight))
        return tetrahedra, counts


def _carve(
    xyz: Tensor, triangles: Tensor, ends: Tensor, solids: Tensor, centres: Tensor
) -> tuple[Tensor, Ragged]:
    """Those of the solids that can be carved, and the tetrahedra cut off each.

    Their `triangles` and `centres` become those of what is left.
    """
    if not len(solids):
        return solids, Ragged(solids, solids.view(0, 4))
    sizes = ends.diff()[solids]
    rows, starts = runs(ends[solids], sizes), offsets_of(sizes)
    front, cut, n_cut, tips = (
        triangles[rows],
        rows.new_empty(len(rows), 4),
        torch.empty_like(solids),
        centres[solids],
    )
    kernel = Kernels("meshdp.core.topology.carve_kernels").carve
    launch(
        kernel,
        len(solids),
        points=xyz,
        triangles=front.clone(),
        ends=starts,
        front=front,
        cut=cut,
        n_cut=n_cut,
        centres=tips,
        grain=1,
    )
    is_done = (n_cut > 0).repeat_interleave(sizes)
    triangles[rows[is_done]], centres[solids] = front[is_done], tips
    return solids[n_cut > 0], Ragged(n_cut[n_cut > 0], cut[runs(starts[:-1], n_cut)])


def affine_weights(xyz: Tensor, corners: Ragged, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The most even weights on each row's distinct points that add up to its target."""
    pairs = (torch.repeat_interleave(corners.sizes) * len(xyz) + corners.values).unique()
    owner, point = pairs // len(xyz), pairs % len(xyz)

    def total(x: Tensor) -> Tensor:
        return x.new_zeros((len(targets), *x.shape[1:])).index_add_(0, owner, x)

    share = 1 / torch.bincount(owner).double()[owner]
    spokes = xyz[point] - targets[owner]
    mean = total(spokes * share[:, None])
    spokes -= mean[owner]
    pull = torch.linalg.solve_ex(total(spokes[:, :, None] * spokes[:, None]), -mean).result
    return owner, point, share + (spokes * pull.nan_to_num(0, 0, 0)[owner]).sum(1)
