"""Cutting the polyhedra that a level meets, with no split into tetrahedra."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase
from meshdp.core.kernels import Kernels, empty, launch, longs, zeros
from meshdp.core.polytopes import sides_of
from meshdp.core.rows import Ragged, offsets_of, positions, runs, take_rows
from meshdp.core.tensor import unwrap
from meshdp.core.topology import Coordinates, triangulate
from meshdp.cutting._level import BELOW, ON, Level, cells_in
from meshdp.cutting._simplices import Pieces

_KERNELS = Kernels("meshdp.cutting._polyhedra_kernels")


class Polygons(NamedTuple):
    corners: Ragged  # of (n, 2) pairs of global ids
    parents: Tensor  # the own cell of each


class _Heights(NamedTuple):
    values: Tensor
    origin: Tensor
    direction: Tensor


class Polyhedra:
    """Some own cells, with their faces and their points' sides. Building one is a collective."""

    def __init__(self, mesh: MeshBase, rows: Tensor, level: Level, sides: Tensor) -> None:
        self._faces, self._parents = sides_of(cells_in(mesh, rows)), rows
        halo = self._halo = self._faces.halo
        is_wide = torch.float64 in (mesh.points.dtype, level.values.dtype)
        dtype = torch.float64 if is_wide else torch.float32
        self._rounding = torch.finfo(mesh.points.dtype).eps
        self._points = values = halo.gather(unwrap(mesh.points.detach())).to(dtype)
        if level.values is not mesh.points:
            values = halo.gather(unwrap(level.values.detach())).to(dtype)
        parts = values, level.origin, level.direction
        self._heights = _Heights(*(x.detach().contiguous() for x in parts))
        self._sides, self._kernels = halo.gather(sides), _KERNELS[dtype]
        self._tables: dict[str, Any] = dict(
            table=self._faces.table, sides=self._sides, points=self._points
        )
        self._room = longs(len(rows), rows)
        self._is_inverted = empty((len(rows),), torch.bool, rows.device)
        launch(
            self._kernels.survey,
            len(rows),
            **self._tables,
            room=self._room,
            is_inverted=self._is_inverted,
            grain=2048,
        )

    def _all_faces(self) -> tuple[Ragged, Tensor]:
        """The halo's rows round each face, and its cell among these."""
        blocks = [(block, cells.start) for cells, _, block in self._faces.blocks()]
        parts = ((b.sides.sizes, b.sides.values, b.cell + start) for b, start in blocks)
        sizes, rows, cells = map(torch.cat, zip(*parts))
        return Ragged(sizes, rows), cells

    def edges(self) -> Tensor:
        """`(n, 2)` global ids, with repeats."""
        faces, _ = self._all_faces()
        return self._halo.to_global(torch.stack([faces.values, faces.values[faces.following()]], 1))

    def _polygons(self, pairs: Tensor, sizes: Tensor, slots: Tensor) -> Polygons:
        starts = positions(sizes)
        cells = torch.searchsorted(slots, starts, right=True) - 1
        corners = Ragged(sizes[starts].long(), pairs.view(torch.int64).view(-1))
        if int(corners.offsets[-1]) < len(pairs):
            corners = corners.with_values(take_rows(corners.values, runs(starts, corners.sizes)))
        if self._is_inverted.any():
            corners = corners.reversed(self._is_inverted[cells])
        rows = corners.values.view(torch.int32).view(-1, 2).long()
        return Polygons(corners.with_values(self._halo.to_global(rows)), self._parents[cells])

    def cut(self, with_faces: bool) -> tuple[Polygons, Polygons]:
        """The loops of the section, facing up, and if asked the outward faces of what is below."""
        n_cells, device = len(self._parents), self._parents.device
        slots, kept_slots = offsets_of(self._room), self._room.new_zeros(1)
        if with_faces:
            faces, cells = self._all_faces()
            kept_slots = offsets_of((2 * self._room).index_add_(0, cells, faces.sizes))
        tails, heads, kept = (
            empty((int(x[-1]), 2), torch.int32, device) for x in (slots, slots, kept_slots)
        )
        sizes, kept_sizes = (zeros((len(x),), torch.int32, device) for x in (tails, kept))
        launch(
            self._kernels.cut_polyhedra,
            n_cells,
            **self._tables,
            heights=self._heights,
            slots=slots,
            tails=tails,
            heads=heads,
            loop_sizes=sizes,
            kept_slots=kept_slots,
            kept=kept,
            kept_sizes=kept_sizes,
            grain=2048,
        )
        return self._polygons(tails, sizes, slots), self._polygons(kept, kept_sizes, kept_slots)

    def level_faces(self, bits: Tensor) -> Pieces:
        """The faces that lie in the level, as triangles that face up. `bits` are the own cells'."""
        faces, cells = self._all_faces()
        is_level = torch.ones_like(cells, dtype=torch.bool)
        is_level[faces.rows()[take_rows(self._sides, faces.values) != ON]] = False
        faces, cells = faces.take(positions(is_level)), cells[is_level]
        faces = faces.reversed(self._is_inverted[cells] ^ (bits[self._parents[cells]] & BELOW == 0))
        used, ids = faces.values.unique(return_inverse=True)
        places = Coordinates(self._points[used])
        places.rounding = self._rounding
        triangles = self._halo.to_global(used[triangulate(places, faces.with_values(ids), True)])
        parents = self._parents[cells].repeat_interleave(faces.sizes - 2)
        return Pieces(triangles[..., None].expand(-1, -1, 2), parents)
