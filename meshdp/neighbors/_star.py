"""The cells round this rank's points, from which every topological question is local."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from meshdp.errors import MeshMemoryError
from meshdp.sharded._halo import Halo
from meshdp.sharded._layout import Layout
from meshdp.sharded._placement import unwrap
from meshdp.sharded._route import Route
from meshdp.sharded._rows import narrowed

if TYPE_CHECKING:
    from meshdp.comm._group import Group
    from meshdp.mesh import Mesh


class Star(NamedTuple):
    """This rank's cells and every other cell that touches one of its points, in global order."""

    points: Halo  # the points of those cells, and this rank's own
    cells: Halo

    @property
    def vertices(self) -> Tensor:
        """`(cells.n_rows, d + 1)`: the cells, as rows of `points`."""
        return self.points.local_index

    @staticmethod
    def of_dense(cells: Tensor, n_points: int) -> Star:
        """The star of local cells taken as a whole mesh. Nothing built on it communicates."""
        points = halo_of(cells, Layout.dense(n_points))
        return Star(points, halo_of(cells.new_empty(0), Layout.dense(len(cells))))


def halo_of(ids: Tensor, layout: Layout, overwrite: bool = False) -> Halo:
    """The halo of global ids that are known to be in range. `overwrite` reuses their memory."""
    return Halo._from_local(ids, layout, (0, layout.total - 1), overwrite)


def to_global(halo: Halo, rows: Tensor) -> Tensor:
    """The global ids of local rows. May be `rows` itself."""
    return rows if halo._layout.group.size == 1 else halo.global_ids[rows]


def id_table(halo: Halo) -> Tensor:
    """`halo.global_ids` for a kernel, to which an empty table means the identity."""
    return halo.local_index.new_empty(0) if halo._layout.group.size == 1 else halo.global_ids


def ghost_rows(halo: Halo) -> Tensor:
    """The local rows that other ranks own."""
    rows = torch.arange(halo.n_rows - halo._layout.n_local, device=halo.local_index.device)
    rows[halo.own.start :] += halo._layout.n_local
    return rows


def require_room(n_entries: int, group: Group, what: str) -> None:
    """Refuse, on every rank, a table that is too long for a kernel on any."""
    most = group.max(n_entries)
    if most >= (1 << 31) - 2:
        raise MeshMemoryError(
            f"{what} would need {most} entries on one rank, and the limit is 2^31: "
            "use more ranks, or look for a point or facet that very many cells share"
        )


def _visiting_cells(cells: Tensor, points: Layout, layout: Layout) -> Tensor:
    """Tell the owner of each remote point which cells touch it; return the cells told to us."""
    size = points.group.size
    rows, corners = ((cells < points.start) | (cells >= points.stop)).nonzero(as_tuple=True)
    visits = (rows * size + points.owner(cells[rows, corners])).unique()
    route = Route(visits % size, points.group)
    return route.send(narrowed(visits // size + layout.start, layout.total)).long()


def star_of(mesh: Mesh) -> Star:
    """The mesh's cached star. Only cells that touch another rank's points are sent."""

    def build() -> Star:
        mesh._index_range()  # cells may have been written to since they were checked
        cells, points, layout = unwrap(mesh.cells), mesh._point_layout, mesh._cell_layout
        if mesh._group.size == 1:
            return Star(halo_of(cells, points), halo_of(cells.new_empty(0), layout))
        halo = halo_of(_visiting_cells(cells, points, layout), layout)
        rows = halo._plan.gather(cells, below=points.total)
        return Star(halo_of(rows, points, overwrite=rows is not cells), halo)

    return mesh._topology("star", build)
