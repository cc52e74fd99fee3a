"""Which cells a derivative at a cell looks at."""

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase, cached_topology, cell_layout, corner_halo
from meshdp.core.kernels import chunk_on, empty, return_freed
from meshdp.core.operators import Stencil
from meshdp.core.polytopes import cells_round_points, joins_of, n_outer_sides, sides_of
from meshdp.core.rows import Halo, Ragged, grouped, positions, require_room, take_rows
from meshdp.core.topology import cells_across, facets_of

_HUB = 256  # a point of more cells than this would pair too many of them, and is passed over
_RUN = 1 << 14


def _without_hubs(lists: Ragged) -> Ragged:
    if not len(lists) or lists.sizes.max() <= _HUB:
        return lists
    return lists.fronts(lists.sizes.masked_fill(lists.sizes > _HUB, 0))


class Surroundings:
    """The cells at each point of this rank's simplices, from which stencils are made on demand.

    Attributes
    ----------
    halo : Halo
        All those cells.
    costs : Tensor
        For each own cell, the entries that making its row takes.
    """

    def __init__(self, mesh: MeshBase) -> None:
        self._corners = corner_halo(mesh).index
        lists = _without_hubs(cells_round_points(mesh)).gathered(corner_halo(mesh))
        self.halo, rows = Halo.around(lists.values, cell_layout(mesh))
        self._lists = lists.with_values(rows)
        self.costs = take_rows(lists.sizes.int(), self._corners).sum(1)

    def columns(self, start: int, stop: int) -> Ragged:
        """For these own cells, the other local cells that share a point, ascending."""
        corners = self._corners[start:stop]
        near = self._lists.take(corners.reshape(-1)).regrouped(
            torch.full_like(corners[:, 0], corners.shape[1])
        )
        return near.distinct(self.halo.own.start + start)


@cached_topology
def surroundings_of(mesh: MeshBase) -> Surroundings:
    return Surroundings(mesh)


@cached_topology
def cell_stencil(mesh: MeshBase) -> Stencil:
    """Simplices that share a point.

    Facets alone are too few at a corner, and on a stretched simplex none lies in the thin
    direction.
    """
    near, layout = surroundings_of(mesh), cell_layout(mesh)
    return Stencil(layout, near.halo, near.columns(0, layout.n_local))


def _across_sides(mesh: MeshBase) -> Ragged:
    return Ragged(None, joins_of(mesh).across, sides_of(mesh).table.starts)


@cached_topology
def side_stencil(mesh: MeshBase) -> Stencil:
    """An entry for each side: the cell across it, or on the boundary the cell itself."""
    return Stencil.of(_across_sides(mesh), cell_layout(mesh), cell_layout(mesh))


def _cells_round(mesh: MeshBase, corners: Ragged, rows: Tensor) -> Ragged:
    """For the local points that any rank's `rows` of `corners` name, all ranks' cells there."""
    halo, cells = sides_of(mesh).halo, cell_layout(mesh)
    lists = corners.inverted(halo.gather(halo.marked(corners.take(rows).values)))
    lists = lists.with_values(lists.values.to(joins_of(mesh).across.dtype).add_(cells.start))
    seam = halo.seam_rows
    if not cells.group.any(len(seam) > 0):
        return lists
    ours = lists.take(seam)
    every = grouped(halo.to_global(seam).repeat_interleave(ours.sizes), ours.values, halo.layout)
    return lists.with_rows(seam, every.gathered(halo).take(seam))


def _widened(mesh: MeshBase, outer: Tensor) -> Ragged:
    """The cells that share a point with each of these own ones. Repeats go, a run at a time."""
    table, group = sides_of(mesh).table, cell_layout(mesh).group
    corners = Ragged(None, table.ids, table.offsets)
    kept = _without_hubs(lists := _cells_round(mesh, corners, outer))
    has_hubs, runs = group.any(kept is not lists), []
    for rows in outer.split(chunk_on(mesh.device, _RUN)):
        points = corners.take(rows)
        wide = kept.take(points.values.long()).regrouped(points.sizes)
        if has_hubs:  # all the points of a face may be hubs
            turns = torch.arange(2 * len(rows), device=mesh.device).view(2, -1).T.flatten()
            wide = wide.joined(_across_sides(mesh).take(rows)).take(turns)
            wide = wide.regrouped(torch.full_like(rows, 2))
        runs.append(wide.distinct())
    del kept, lists
    values = empty((sum(len(x.values) for x in runs),), runs[0].values.dtype, mesh.device)
    require_room(int(table.starts[-1]) + len(values), group, "the stencil")
    torch.cat([x.values for x in runs], out=values)
    return Ragged(torch.cat([x.sizes for x in runs]), values)


@cached_topology
def face_stencil(mesh: MeshBase) -> Stencil:
    """Cells that share a face. One on the boundary has too few, and takes all that share a
    point."""
    outer, layout = positions(n_outer_sides(mesh)), cell_layout(mesh)
    wide = _widened(mesh, outer)
    if len(outer) > _RUN:
        return_freed()  # the runs, which are too small for the next arrays to reuse
    columns = _across_sides(mesh).with_rows(outer, wide)
    del wide
    return Stencil.of(columns, layout, layout)


@cached_topology
def facet_stencil(mesh: MeshBase) -> Stencil:
    """Simplices that share a facet."""
    return Stencil.of(cells_across(facets_of(mesh), _HUB), cell_layout(mesh), cell_layout(mesh))
