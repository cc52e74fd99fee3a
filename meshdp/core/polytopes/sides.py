"""The sides of this rank's polygons or polyhedra: their edges, or their faces.

Cells of one type have their sides in the same places, so a *pool* lists the sides of each type
once, as positions among a cell's points. A polyhedron has sides of its own there, with the local
row r of a point written as -1 - r.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.core.cells import (
    CELL_TYPES,
    POLYGON,
    MeshBase,
    Polytopes,
    as_polytopes,
    cached_topology,
    point_layout,
)
from meshdp.core.kernels import (
    Fused,
    Kernels,
    chunk_on,
    constant,
    empty,
    launch,
    lazy,
    zeros,
)
from meshdp.core.rows import (
    Halo,
    Layout,
    Ragged,
    distinct_bytes,
    offsets_of,
    positions,
    reduce_rows_,
    require_room,
    runs,
    take_rows,
)
from meshdp.core.tensor import unwrap

SIDE_KERNELS = Kernels("meshdp.core.polytopes.side_kernels")
_BLOCK = 1 << 14  # the cells whose corners a formula sees at once


class SideTable(NamedTuple):
    """What the kernels take. All are int32."""

    offsets: Tensor  # where each cell's points start in `ids`
    ids: Tensor  # local rows
    starts: Tensor  # the number of each cell's first side
    firsts: Tensor  # which side of the pool that is
    pool_offsets: Tensor
    pool: Tensor


def _outlines(types: Tensor, sizes: Tensor, dim: int) -> tuple[list[tuple[int, ...]], Tensor]:
    """The sides that the types have, and for each type its first among them and its number of them.

    A polygon of n points counts as the type 256 + n.
    """
    shapes = {kind: CELL_TYPES[kind].outline for kind in distinct_bytes(types)}
    if POLYGON in shapes:
        counts = torch.bincount(sizes * (types == POLYGON))
        shapes |= {256 + n: (tuple(range(n)),) for n in positions(counts).tolist() if n}
    sides: list[tuple[int, ...]] = []
    table = [(0, 0)] * (max(shapes, default=0) + 1)
    for shape, outline in shapes.items():
        own = outline if dim == 3 else [e for loop in outline for e in pairwise((*loop, loop[0]))]
        table[shape] = len(sides), len(own)
        sides += own
    return sides, constant(table, torch.int32, types.device)


def _points_of(table: SideTable, cells: Tensor, sides: Tensor) -> Ragged:
    """The local rows round these sides, which belong to these cells."""
    entries = table.firsts[cells] + sides - table.starts[cells]
    starts = table.pool_offsets[entries].long()
    sizes = table.pool_offsets[entries + 1] - starts
    codes = take_rows(table.pool, runs(starts, sizes))
    at = (table.offsets[cells].repeat_interleave(sizes) + codes).clamp_(min=0)
    return Ragged(sizes, torch.where(codes < 0, -1 - codes, take_rows(table.ids, at)).long())


class Block:
    """Consecutive cells, with their sides spelt out for a torch formula.

    Attributes
    ----------
    sides : Ragged
        The local rows of each side's points, which are its corners.
    counts : Tensor
        Each cell's number of sides.
    cell, side, following : Tensor
        The cell of each side. The side of each corner, and the next corner round it.
    """

    def __init__(self, table: SideTable, dim: int, start: int, stop: int) -> None:
        self.dim, self.counts = dim, table.starts[start : stop + 1].diff().long()
        self.cell = torch.repeat_interleave(self.counts)
        first, last = table.starts[[start, stop]].tolist()
        self.sides = _points_of(
            table, self.cell + start, torch.arange(first, last, device=self.cell.device)
        )
        self.side, self.following = self.sides.rows(), self.sides.following()

    def cell_sums(self, x: Tensor) -> Tensor:
        return x.new_zeros(len(self.counts), *x.shape[1:]).index_add(0, self.cell, x)

    def cell_maxima(self, x: Tensor) -> Tensor:
        """Of a value of each side."""
        return x.new_zeros(len(self.counts)).scatter_reduce(
            0, self.cell, x, "amax", include_self=False
        )

    def of_cell(self, x: Tensor) -> Tensor:
        """For each side, its cell's row of `x`."""
        return take_rows(x, self.cell)


class Sides:
    """A cell's sides are consecutive, in the order of its type. As an `Access`, it gives corners.

    Attributes
    ----------
    halo : Halo
        The points of this rank's cells.
    layout : Layout
        That of the sides.
    """

    def __init__(self, cells: Polytopes, points: Layout) -> None:
        own, group = {name: unwrap(x) for name, x in cells.parts.items()}, points.group
        types, sizes, device = own["types"], own["sizes"], own["types"].device
        self.dim, self.cells, self.n_cells = cells.dim, cells.layout, len(types)
        face_ids, face_sizes = own.get("face_ids", own["ids"][:0]), own.get("face_sizes", sizes[:0])
        require_room(len(own["ids"]) + len(face_ids), group, "the cells")
        self.halo, (ids, face_rows) = Halo.around_all([own["ids"], face_ids], points)
        sides, shapes = _outlines(types, sizes, self.dim)
        shared, lengths = (
            constant(x, torch.int32, device) for x in ([*chain(*sides)], [*map(len, sides)])
        )
        pool = empty((len(shared) + len(face_rows),), torch.int32, device)
        pool[: len(shared)] = shared
        torch.bitwise_not(face_rows, out=pool[len(shared) :])
        del face_rows
        firsts, starts = (empty((len(types) + n,), torch.int32, device) for n in (0, 1))
        launch(
            SIDE_KERNELS.first_sides,
            len(types),
            types=types,
            sizes=sizes,
            shapes=shapes,
            n_shared=len(sides),
            first_faces=offsets_of(own.get("face_counts", sizes[:0]), torch.int32),
            firsts=firsts,
            counts=starts[1:],
        )
        starts[:1] = 0
        offsets, ends = (
            offsets_of(x, torch.int32) for x in (sizes, torch.cat([lengths, face_sizes]))
        )
        self.table = SideTable(offsets, ids, starts.cumsum_(0), firsts, ends, pool)
        self.layout = Layout.of_local(group, int(self.table.starts[-1]))

    def counts(self) -> Tensor:
        return self.table.starts.diff()

    def cell_ids(self) -> Tensor:
        """The global id of each side's cell."""
        rows = torch.repeat_interleave(self.counts(), output_size=self.layout.n_local)
        return (rows if self.cells.total < 1 << 31 else rows.long()).add_(self.cells.start)

    def blocks(self) -> Iterator[tuple[slice, slice, Block]]:
        """At least one, each after its cells and its sides."""
        step = chunk_on(self.table.ids.device, _BLOCK)
        for start in range(0, max(self.n_cells, 1), step):
            stop = min(start + step, self.n_cells)
            first, last = self.table.starts[[start, stop]].tolist()
            yield slice(start, stop), slice(first, last), Block(self.table, self.dim, start, stop)

    def cells_of(self, sides: Tensor) -> Tensor:
        """The local row of the cell of each of these own sides."""
        return torch.searchsorted(self.table.starts, sides.int(), right=True) - 1

    def points_of(self, sides: Tensor | None = None) -> Ragged:
        """The global ids round each of these own sides, by default all."""
        if sides is None:
            sides = torch.arange(self.layout.n_local, device=self.table.ids.device)
        rows = _points_of(self.table, self.cells_of(sides), sides)
        return rows.with_values(self.halo.to_global(rows.values))

    @lazy
    def _seam(self) -> tuple[Tensor, Halo]:
        """The entries of `table.ids` whose points another rank has too, and their halo."""
        ids, rows = self.table.ids, self.halo.seam_rows
        is_shared = ids.new_zeros(self.halo.n_rows, dtype=torch.bool).index_fill_(0, rows, True)
        at = positions(take_rows(is_shared, ids)) if len(rows) else rows
        return at, self.halo.for_part(self.halo.to_global(ids[at].long()))

    @lazy
    def _runs(self) -> list[tuple[slice, slice, slice]]:
        """Runs of cells, at least one, each with its entries of `table.ids` and of `_seam`."""
        step = chunk_on(self.table.ids.device, 2 * _BLOCK)
        cells = [*range(0, max(self.n_cells, 1), step), self.n_cells]
        entries = self.table.offsets[constant(cells, torch.int64, self.table.ids.device)].long()
        ends = torch.stack([entries, torch.searchsorted(self._seam[0], entries)]).tolist()
        return list(zip(*([slice(*x) for x in pairwise(row)] for row in (cells, *ends))))

    def _pulled_back(self, adjoint: Callable, own: Tensor, *gradients: Tensor) -> Tensor:
        """The terms are added a run at a time. Those at seams are kept, for the dense order."""
        points, whole, (at, seam) = self.halo.gather(own), self.table, self._seam
        sums, kept = zeros(tuple(points.shape), points.dtype, points.device), []
        for cells, entries, shared in self._runs:
            ends = slice(cells.start, cells.stop + 1)
            table = whole._replace(
                offsets=whole.offsets[ends] - entries.start,
                ids=whole.ids[entries],
                starts=whole.starts[ends],
                firsts=whole.firsts[cells],
            )
            terms = adjoint(table, points, *(x[cells] for x in gradients))
            reduce_rows_(sums, table.ids.long(), terms, "sum")
            kept.append(take_rows(terms, at[shared] - entries.start))
        if self.cells.group.size > 1:
            sums[self.halo.own][seam.wanted] = seam.put(torch.cat(kept))[seam.wanted]
        return self.halo.owned(sums)

    @lazy
    def _whole(self) -> tuple[Block, Halo]:
        block = Block(self.table, self.dim, 0, self.n_cells)
        return block, self.halo.for_part(self.halo.to_global(block.sides.values))

    def take(self, own: Tensor) -> Tensor:
        return self._whole[1].take(own)

    def put(self, terms: Tensor) -> Tensor:
        return self._whole[1].put(terms)

    def evaluate(
        self,
        formula: Callable,
        kernel: Any,
        points: Tensor,
        *rows: Tensor,
        adjoint: Any = None,
        is_lasting: bool = False,
    ) -> Any:
        """`formula(block, corners, *rows)`, differentiably, in float64.

        `points` has the own points' rows, and each of `rows` has one for each own cell or each own
        side. `kernel(local points, *rows)` gives the same. Without one, it runs a block at a time.
        `adjoint(table, local points, *gradients)`, of some cells, gives a term for each of its ids.
        """

        def in_blocks(local: Tensor, *rows: Tensor) -> Any:
            found = []
            for cells, sides, block in self.blocks():
                parts = (x[cells if len(x) == self.n_cells else sides] for x in rows)
                found.append(formula(block, take_rows(local, block.sides.values), *parts))
            return (
                torch.cat(found)
                if isinstance(found[0], Tensor)
                else tuple(map(torch.cat, zip(*found)))
            )

        return Fused(
            lambda *inputs: formula(self._whole[0], *inputs),
            lambda own, *rows: (kernel or in_blocks)(self.halo.gather(own), *rows),
            adjoint and partial(self._pulled_back, adjoint),
            reads=[self],
            is_lasting=is_lasting,
        )(points, *rows)


@cached_topology
def sides_of(mesh: MeshBase) -> Sides:
    return Sides(as_polytopes(mesh), point_layout(mesh))
