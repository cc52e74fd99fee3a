"""Sums from cells to their points, and back.

They run on the star, so each point meets its cells in global order, and only rows at seams travel.
A polytope counts once at a point that it repeats.
"""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.core.cells import (
    MeshBase,
    cached_topology,
    cell_layout,
    cell_rows,
    check_cells,
    has_polytopes,
    point_layout,
)
from meshdp.core.comm import is_compiling
from meshdp.core.fields import aggregated, mean_dtype, on_columns, weighted
from meshdp.core.kernels import (
    CellBlocks,
    Kernels,
    Map,
    empty,
    launch,
    linear_map,
    wide_dtype,
    zeros,
)
from meshdp.core.polytopes.corners import corner_lists, corner_pairs
from meshdp.core.polytopes.measures import wide_points
from meshdp.core.rows import Halo, Layout, Ragged, by_row, first_column, require_room
from meshdp.core.simplices import in_3d
from meshdp.core.tensor import select_rows, unwrap, wrap
from meshdp.core.topology import cells_round, star_of

_KERNELS = Kernels("meshdp.core.polytopes.incidence_kernels")


class _Incidence(NamedTuple):
    """A star of any cells. The maps take and give own rows `(n, C)`, and are adjoint."""

    points: Halo
    cells: Halo
    lists: Ragged | None  # of polytopes, as int32 local points. Simplices are the points' index

    @property
    def corners(self) -> dict[str, Any]:
        """For the kernels. Corner i is at the local point `ids[i * step]`."""
        if self.lists is not None:
            return dict(offsets=self.lists.offsets, width=0, ids=self.lists.values, step=1)
        table = self.points.index
        halves = table.view(-1).view(torch.int32)  # the low one comes first
        return dict(offsets=table.new_empty(0), width=table.shape[1], ids=halves, step=2)

    def at_points(self, weights: Tensor, own: Tensor, totals: Tensor | None = None) -> Tensor:
        """The weights are added to `totals` on the way."""
        values, lists = self.cells.gather(own), self.lists
        sums = zeros((self.points.layout.n_local, own.shape[1]), torch.float64, own.device)
        rows = (self.points.index,) if lists is None else (lists.values, lists.offsets)
        (blocks := CellBlocks(*rows)).scatter(
            _KERNELS[own.dtype].add_at_points,
            len(sums),
            size=blocks.size,
            **self.corners,
            weights=weights,
            first=self.points.own.start,
            values=values,
            sums=sums,
            totals=weights[:0] if totals is None else totals,
        )
        return sums

    def at_cells(self, weights: Tensor, own: Tensor) -> Tensor:
        values = self.points.gather(own)
        sums = empty((self.cells.layout.n_local, own.shape[1]), torch.float64, own.device)
        given: dict[str, Any] = dict(weights=weights, values=values, sums=sums, **self.corners)
        launch(_KERNELS[own.dtype].add_at_cells, len(sums), first=self.cells.own.start, **given)
        return sums

    def weighed(self, values: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """`at_points` of a global field, and the totals."""
        layout = self.points.layout
        unfilled = [totals := zeros((layout.n_local,), torch.float64, values.device)]

        def apply(own: Tensor) -> Tensor:  # a second derivative calls it again
            return self.at_points(weights, own, unfilled.pop() if unfilled else None)

        sums = _mapped(apply, partial(self.at_cells, weights), values, self.cells.layout, layout)
        return sums, wrap(totals, layout)


def _mapped(apply: Map, adjoint: Map, values: Tensor, source: Layout, target: Layout) -> Tensor:
    fn = partial(linear_map, apply=apply, adjoint=adjoint)
    return on_columns(fn, values, source, target, mean_dtype(values.dtype), is_wide=True)


def _even(mesh: MeshBase) -> Tensor:
    """No weights, which a kernel takes as ones."""
    return empty((0,), torch.float64, mesh.device)


@cached_topology
def _incidence(mesh: MeshBase) -> _Incidence:
    if has_polytopes(mesh):
        check_cells(mesh)
        own, layout = corner_lists(mesh, None), point_layout(mesh)
        outside = layout.outside(own.values)
        rows = torch.searchsorted(own.offsets, outside, right=True) - 1
        cells = cells_round(rows, own.values[outside].long(), cell_layout(mesh), layout)
        lists = own.gathered(cells)
        points, ids = Halo.around(lists.values, layout)
        star = _Incidence(points, cells, lists.with_values(ids))
    else:
        star = _Incidence(*star_of(mesh), None)
    longest = max(len(star.corners["ids"]), star.points.n_rows)
    require_room(longest, star.points.layout.group, "the cells' corners")
    return star


def sums_at_points(
    mesh: MeshBase, values: Tensor, shares: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """A cell field's sum at each point, and the number of its terms, both in float64.

    `shares` weighs the corners of simplices.
    """
    if is_compiling():  # a halo's size depends on data, so use the global view
        ones = torch.ones_like(first_column(cell_rows(mesh)), dtype=torch.float64)
        return _traced_sums(mesh, values, shares), _traced_sums(mesh, ones, shares)
    star = _incidence(mesh)
    weights = _even(mesh) if shares is None else star.cells.gather(unwrap(shares)).reshape(-1)
    return star.weighed(values, weights)


def _traced_sums(mesh: MeshBase, values: Tensor, shares: Tensor | None) -> Tensor:
    wide, add = values.to(wide_dtype(values.dtype)), partial(aggregated, how="sum")
    if has_polytopes(mesh):
        points, cells = corner_pairs(mesh)
        return add(select_rows(wide, cells), points, mesh.points)
    first, *rest = (
        add(wide if shares is None else weighted(wide, shares[:, i]), ids, mesh.points)
        for i, ids in enumerate(mesh.cells.T.unbind(0))
    )
    return sum(rest, first)


def _sums_at_cells(mesh: MeshBase, values: Tensor) -> Tensor:
    """A point field's sum over each cell's points, in float64."""
    if not has_polytopes(mesh):  # which needs only ghost points, and no star
        return select_rows(values, mesh.cells).to(wide_dtype(values.dtype)).sum(1)
    if not is_compiling():
        star = _incidence(mesh)
        apply, adjoint = (partial(x, _even(mesh)) for x in (star.at_cells, star.at_points))
        return _mapped(apply, adjoint, values, star.points.layout, star.cells.layout)
    points, cells = corner_pairs(mesh)
    terms = select_rows(values, points).to(wide_dtype(values.dtype))
    return aggregated(terms, cells, cell_rows(mesh), how="sum")


def sums_by_distance(mesh: MeshBase, values: Tensor, centroids: Tensor) -> tuple[Tensor, Tensor]:
    """`sums_at_points`, weighed by 1 over the centroids' distances, with no gradient in those."""
    star = _incidence(mesh)
    n_corners = len(star.corners["ids"]) // star.corners["step"]
    weights = empty((n_corners,), torch.float64, mesh.device)
    launch(
        _KERNELS[torch.float64].inverse_distances,
        star.cells.n_rows,
        **star.corners,
        points=star.points.gather(wide_points(mesh).detach()),
        centres=star.cells.gather(in_3d(unwrap(centroids).detach())),
        weights=weights,
    )
    return star.weighed(values, weights)


def _points_per_cell(mesh: MeshBase) -> Tensor:
    if not has_polytopes(mesh):
        return torch.full_like(mesh.cells[:, 0], mesh.cells.shape[1], dtype=torch.float64)
    return _distinct_corners(mesh)


@cached_topology
def _distinct_corners(mesh: MeshBase) -> Tensor:
    ones = torch.ones_like(mesh.points[:, 0], dtype=torch.float32)
    return _sums_at_cells(mesh, ones).clamp_(min=1)


def means_at_cells(mesh: MeshBase, values: Tensor) -> Tensor:
    sums = _sums_at_cells(mesh, values)
    return sums.div_(by_row(_points_per_cell(mesh), sums)).to(mean_dtype(values.dtype))


def shared_out(mesh: MeshBase, x: Tensor, to_points: bool) -> Tensor:
    """A measure in equal parts among a cell's points, or among a point's cells, in float64."""
    sizes = _points_per_cell(mesh)
    if to_points:
        return sums_at_points(mesh, x / by_row(sizes, x))[0]
    return _sums_at_cells(mesh, x / by_row(sums_at_points(mesh, sizes)[1].clamp_(min=1), x))
