"""The cells round this rank's points, from which every question about a point is local."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from meshdp.core.cells import MeshBase, cached_topology, cell_layout, point_layout, safe_cells
from meshdp.core.rows import Halo, Layout, Route, narrowed


def cells_round(rows: Tensor, ids: Tensor, layout: Layout, points: Layout) -> Halo:
    """The cells at this rank's points, where its cells in `rows` have other ranks' points `ids`."""
    if (size := points.group.size) == 1:
        return Halo(rows, layout)
    visits = (rows * size + points.owner(ids)).unique()  # of a cell to a rank
    visitors = narrowed(visits // size + layout.start, layout.total)
    return Halo(Route(visits % size, points.group).send(visitors), layout)


class Star(NamedTuple):
    """This rank's cells and every other cell that touches one of its points, in global order."""

    points: Halo  # the points of those cells, and this rank's own
    cells: Halo

    @property
    def vertices(self) -> Tensor:
        """`(cells.n_rows, d + 1)`: the cells, as rows of `points`."""
        return self.points.index

    @staticmethod
    def of(cells: Tensor, layout: Layout, points: Layout) -> Star:
        """From this rank's cells, which have `layout`. Only cells at seams are sent."""
        outside = points.outside(ids := cells.reshape(-1))
        around = cells_round(outside // cells.shape[1], ids[outside], layout, points)
        if points.group.size == 1:
            return Star(Halo(cells, points), around)
        rows = around.gather(cells, below=points.total)
        star = Star(Halo(rows, points), around)
        star.points.renumber(in_place=rows is not cells)
        return star


@cached_topology
def star_of(mesh: MeshBase) -> Star:
    return Star.of(safe_cells(mesh), cell_layout(mesh), point_layout(mesh))
