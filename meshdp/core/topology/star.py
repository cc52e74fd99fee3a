"""The cells round this rank's points, from which every question about a point is local."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from meshdp.core.cells import MeshBase, cached_topology, cell_layout, point_layout, safe_cells
from meshdp.core.rows import Halo, Layout, Route, narrowed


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
        if points.group.size == 1:
            return Star(Halo(cells, points), Halo(cells.new_empty(0), layout))
        outside, size = points.outside(cells.reshape(-1)), points.group.size
        owners = points.owner(cells.reshape(-1)[outside])
        visits = (outside // cells.shape[1] * size + owners).unique()  # of a cell to a rank
        visitors = narrowed(visits // size + layout.start, layout.total)
        around = Halo(Route(visits % size, points.group).send(visitors), layout)
        rows = around.gather(cells, below=points.total)
        star = Star(Halo(rows, points), around)
        star.points.renumber(in_place=rows is not cells)
        return star


@cached_topology
def star_of(mesh: MeshBase) -> Star:
    return Star.of(safe_cells(mesh), cell_layout(mesh), point_layout(mesh))
