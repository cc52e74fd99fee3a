"""Which columns each row of a sparse operator has. A row's owner holds the whole row."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase, cached_topology, cell_layout, has_polytopes, point_layout
from meshdp.core.kernels import converted, lazy, needs_grad
from meshdp.core.polytopes import cells_round_points, corner_lists
from meshdp.core.rows import (
    Halo,
    Layout,
    Ragged,
    Route,
    narrowed,
    require_room,
    take_rows,
    two_steps,
)
from meshdp.core.topology import points_beside, star_of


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
        int32 offsets and local rows of `halo`, in an order that no split changes.
    """

    def __init__(self, layout: Layout, halo: Halo, columns: Ragged, skipped: int = 0) -> None:
        self.layout, self.halo, self._skipped = layout, halo, skipped
        narrow = [
            x if x.dtype == torch.int32 else converted(x, torch.int32)
            for x in (columns.values, columns.offsets)
        ]
        self.columns = Ragged(None, *narrow)

    @staticmethod
    def of(columns: Ragged, layout: Layout, column_layout: Layout) -> Stencil:
        """From each own row's global column ids. A collective."""
        require_room(len(columns.values), layout.group, "the operator")
        halo, rows = Halo.around(columns.values, column_layout)
        return Stencil(layout, halo, columns.with_values(rows))

    @property
    def pattern(self) -> dict[str, Any]:
        """The `offsets` and `columns`, to spread into a launch."""
        return dict(offsets=self.columns.offsets, columns=self.columns.values)

    @property
    def arguments(self) -> dict[str, Any]:
        """Those and `first`, the first own row among the halo's."""
        return dict(self.pattern, first=self.halo.own.start + self._skipped)

    @property
    def as_graph(self) -> dict[str, Any]:
        """The same, for a kernel to which the columns are `neighbors`."""
        arguments = self.arguments
        arguments["neighbors"] = arguments.pop("columns")
        return arguments

    @lazy
    def most_entries(self) -> int:
        """On any one rank. A collective."""
        return self.layout.group.max(len(self.columns.values))

    def runs(self, size: int) -> Iterator[tuple[slice, Stencil]]:
        """Runs of so many own rows, each with a stencil that has only its `arguments`."""
        for start in range(0, len(self.columns), size):
            offsets = self.columns.offsets[start : start + size + 1]
            columns = Ragged(
                None, self.columns.values[offsets[0] : offsets[-1]], offsets - offsets[0]
            )
            yield slice(start, start + size), Stencil(self.layout, self.halo, columns, start)

    def row_sums(self, entries: Tensor, rows: Tensor) -> Tensor:
        """The sum of each row's entries, where `rows` is `columns.rows()`."""
        return entries.new_zeros(len(self.columns), *entries.shape[1:]).index_add(0, rows, entries)

    @lazy
    def _entries(self) -> Halo:
        return self.halo.for_part(self.halo.to_global(self.columns.values.long()))

    def at_columns(self, own: Tensor) -> Tensor:
        """The row of each entry's column. Differentiable."""
        if needs_grad(own):
            return self._entries.take(own)
        return take_rows(self.halo.gather(own), self.columns.values)

    def sums_at_columns(self, entries: Tensor) -> Tensor:
        """The adjoint of `at_columns`."""
        return self._entries.put(entries)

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
def point_stencil(mesh: MeshBase) -> Stencil:
    """Points that share a cell. For simplices its halo is the star's."""
    layout = point_layout(mesh)
    if has_polytopes(mesh):
        near = two_steps(
            cells_round_points(mesh), corner_lists(mesh), cell_layout(mesh), "the stencil"
        )
        return Stencil.of(near.distinct(layout.start), layout, layout)
    return Stencil(layout, star_of(mesh).points, points_beside(mesh))
