"""A rank's run of a file's cells, of any types, before they are split."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from meshdp.errors import MeshFileError
from meshdp.geometry._ragged import Ragged, moved
from meshdp.io._cell_types import CELL_TYPES, LAGRANGE
from meshdp.io._piece import MOST_POLYHEDRON_CORNERS, POLYHEDRON, Piece
from meshdp.mesh._checks import as_tensor
from meshdp.neighbors._rows import offsets_of
from meshdp.sharded._layout import Layout


def _longs(value: Any, what: str) -> Tensor:
    x = as_tensor(value, what)
    if x.numel() and x.is_floating_point():
        raise MeshFileError(f"the {what} must be integers, not {x.dtype}")
    return x.long()


def _ragged(sizes: Tensor, values: Tensor, what: str) -> Ragged:
    low, high = (int(n) for n in torch.aminmax(sizes)) if len(sizes) else (0, 0)
    if low < 0 or high > len(values) or int(sizes.sum()) != len(values):
        raise MeshFileError(f"the sizes of the {what} don't add up to their {len(values)} entries")
    return Ragged(sizes, values)


def _none(device: torch.device) -> Tensor:
    return torch.empty(0, dtype=torch.int64, device=device)


@dataclass
class Cells:
    types: Tensor  # uint8
    corners: Ragged
    face_counts: Tensor  # for each cell; all zero without polyhedra
    faces: Ragged

    @staticmethod
    def of(piece: Piece, device: torch.device) -> Cells:
        none = _none(device)
        ids = none if piece.connectivity is None else _longs(piece.connectivity, "point ids")
        if ids.ndim == 2:
            corners = Ragged(ids.new_full((1,), ids.shape[1]).expand(len(ids)), ids.reshape(-1))
        else:
            sizes = none if piece.sizes is None else _longs(piece.sizes, "cell sizes")
            corners = _ragged(sizes, ids, "cells")
        types = as_tensor(piece.types, "cell types").to(device)
        if types.dtype != torch.uint8:
            types = _longs(types, "cell types").clamp(-1, 255).to(torch.uint8)
        if types.ndim and len(types) != len(corners):
            raise MeshFileError(f"there are {len(types)} cell types for {len(corners)} cells")
        counts, faces = ids.new_zeros(1).expand(len(corners)), Ragged(none, none)
        if piece.faces is not None:
            counts, sizes, ids = (_longs(x, "faces") for x in piece.faces)
            faces = _ragged(sizes, ids, "faces")
            _ragged(counts, sizes, "polyhedra")
        return Cells(types.expand(len(corners)).contiguous(), corners, counts, faces)

    def __len__(self) -> int:
        return len(self.types)

    def kinds(self) -> list[int]:
        return torch.bincount(self.types).nonzero()[:, 0].tolist()

    def check(self, first: int, n_points: int) -> None:
        """Refuse unknown types, wrong sizes and ids out of range. Cell 0 is the file's `first`."""
        sizes = self.corners.sizes

        def refuse(is_bad: Tensor, why: str) -> None:
            for i in is_bad.nonzero()[:1, 0].tolist():
                raise MeshFileError(f"cell {first + i}, of {int(sizes[i])} points, {why}")

        for kind in LAGRANGE.keys() & self.kinds():
            for size, fixed in LAGRANGE[kind].items():
                self.types = self.types.masked_fill((self.types == kind) & (sizes == size), fixed)
        for kind in self.kinds():
            is_kind = self.types == kind
            if kind not in CELL_TYPES:
                refuse(is_kind, f"has the unsupported VTK cell type {kind}")
            known = CELL_TYPES[kind]
            is_wrong = sizes < known.size if known.varies else sizes != known.size
            refuse(is_kind & is_wrong, f"is a {known.name}, which needs {known.size}")
            if kind == POLYHEDRON:
                refuse(is_kind & (self.face_counts < 4), "is a polyhedron with under 4 faces")
                n_corners = self.faces.offsets[offsets_of(self.face_counts)].diff()
                limit = MOST_POLYHEDRON_CORNERS
                refuse(n_corners > limit, f"has more than {limit} corners on its faces")
        if len(self.faces) and int(self.faces.sizes.min()) < 3:
            raise MeshFileError("a polyhedron has a face of under 3 points")
        for ids in (self.corners.values, self.faces.values):
            for end in torch.aminmax(ids) if len(ids) else ():
                if not 0 <= int(end) < n_points:
                    raise MeshFileError(
                        f"point id {int(end)} is out of range for {n_points} points"
                    )

    def dims(self) -> Tensor:
        table = [CELL_TYPES[kind].dim if kind in CELL_TYPES else -1 for kind in range(256)]
        return torch.tensor(table, dtype=torch.int8, device=self.types.device)[self.types.int()]

    def ids(self) -> Tensor:
        """Every point id that is held, for `with_ids`."""
        corners, faces = self.corners.values, self.faces.values
        return torch.cat([corners, faces]) if len(faces) else corners

    def with_ids(self, ids: Tensor) -> Cells:
        corners, faces = ids.tensor_split([len(self.corners.values)])
        corner_rows, face_rows = (
            Ragged(self.corners.sizes, corners),
            Ragged(self.faces.sizes, faces),
        )
        return Cells(self.types, corner_rows, self.face_counts, face_rows)

    def take(self, rows: Tensor) -> Cells:
        faces = self.faces
        if len(faces):
            faces = faces.take(Ragged(self.face_counts, faces.sizes).positions(rows))
        return Cells(self.types[rows], self.corners.take(rows), self.face_counts[rows], faces)

    def chunks(self, n_ids: int) -> list[tuple[int, Cells]]:
        """Runs of about `n_ids` corners, each with the position of its first cell."""
        marks = torch.arange(0, len(self.corners.values), n_ids, device=self.types.device)
        cuts = sorted({0, len(self), *torch.searchsorted(self.corners.offsets, marks).tolist()})
        at = offsets_of(self.face_counts)[cuts].tolist()
        runs = []
        for a, b, low, high in zip(cuts, cuts[1:], at, at[1:]):
            corners, faces = self.corners.window(a, b), self.faces.window(low, high)
            runs.append((a, Cells(self.types[a:b], corners, self.face_counts[a:b], faces)))
        return runs

    def moved(self, source: Layout, target: Layout) -> Cells:
        """The cells in another layout. A collective."""
        if source == target:
            return self
        types, corners = moved(self.types, source, target), self.corners.moved(source, target)
        old = Layout.of_local(source.group, len(self.faces))
        if not old.total:
            return Cells(types, corners, corners.sizes.new_zeros(1).expand(len(types)), self.faces)
        counts = moved(self.face_counts, source, target)
        new = Layout.of_local(source.group, int(counts.sum()))
        return Cells(types, corners, counts, self.faces.moved(old, new))
