"""Which columns each row of a sparse operator has. A row's owner holds the whole row."""

from __future__ import annotations

import torch
from torch import Tensor

from meshdp.core.cells import SimplexMesh, cached_topology, cell_layout, point_layout
from meshdp.core.kernels import converted, lazy
from meshdp.core.rows import Halo, Layout, Ragged, Route, narrowed, require_room, take_rows
from meshdp.core.topology import cells_across, faces_of, points_beside, star_of

_HUB = 256  # a face with more cells than this


class Stencil:
    """This rank's rows of a sparse pattern. An *entry* is one column of one row.

    As an `Access`, a square stencil gives each entry its column's value less its row's.

    Attributes
    ----------
    layout : Layout
        That of the rows.
    halo : Halo
        The columns that these rows have.
    columns : Ragged
        int32 offsets and local rows of `halo`, ascending in each row.
    """

    def __init__(self, layout: Layout, halo: Halo, columns: Ragged) -> None:
        self.layout, self.halo = layout, halo
        narrow = [
            x if x.dtype == torch.int32 else converted(x, torch.int32)
            for x in (columns.values, columns.offsets)
        ]
        self.columns = Ragged(None, *narrow)

    @staticmethod
    def of(columns: Ragged, layout: Layout, column_layout: Layout) -> Stencil:
        """From each own row's ascending global column ids. A collective."""
        require_room(len(columns.values), layout.group, "the operator")
        halo = Halo(columns.values, column_layout)
        return Stencil(layout, halo, columns.with_values(halo.index))

    @property
    def arguments(self) -> tuple[int, Tensor, Tensor]:
        """How a kernel takes it: the first own row among the halo's, the offsets, the columns."""
        return self.halo.own.start, self.columns.offsets, self.columns.values

    def row_sums(self, entries: Tensor, rows: Tensor) -> Tensor:
        """The sum of each row's entries, where `rows` is `columns.rows()`."""
        return entries.new_zeros(len(self.columns), *entries.shape[1:]).index_add(0, rows, entries)

    @lazy
    def _entries(self) -> Halo:
        return self.halo.for_part(self.halo.to_global(self.columns.values.long()))

    def take(self, own: Tensor) -> Tensor:
        return self._entries.take(own).double().sub_(take_rows(own, self.columns.rows()))

    def put(self, terms: Tensor) -> Tensor:
        return self._entries.put(terms).sub_(self.row_sums(terms, self.columns.rows()))

    @lazy
    def transposed(self) -> tuple[Stencil, Route]:
        """The transposed pattern, and the route of the entries to it. A collective."""
        layout, ids = self.halo.layout, self.halo.to_global(self.columns.values.long())
        route = Route.to_owners(ids, layout)
        sizes = torch.bincount(
            route.sort_by(narrowed(ids, layout.total)) - layout.start, minlength=layout.n_local
        )
        rows = route.send(self.columns.rows().add_(self.layout.start))
        return Stencil.of(Ragged(sizes, rows), layout, self.layout), route


@cached_topology
def point_stencil(mesh: SimplexMesh) -> Stencil:
    """Points that share a cell. Its halo is the star's."""
    star = star_of(mesh)
    return Stencil(point_layout(mesh), star.points, points_beside(star, as_global=False))


@cached_topology
def cell_stencil(mesh: SimplexMesh, n_vertices: int) -> Stencil:
    """Cells that share a face with so many vertices, but for hubs."""
    columns = cells_across(faces_of(mesh, n_vertices), _HUB)
    return Stencil.of(columns, cell_layout(mesh), cell_layout(mesh))
