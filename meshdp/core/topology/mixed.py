"""A rank's run of cells, of any types, before they are split."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from meshdp.core.rows import Layout, Ragged, moved, offsets_of
from meshdp.core.topology.cell_types import CELL_TYPES


@dataclass
class Cells:
    types: Tensor  # uint8
    corners: Ragged
    face_counts: Tensor  # for each cell; all zero without polyhedra
    faces: Ragged

    def __len__(self) -> int:
        return len(self.types)

    def kinds(self) -> list[int]:
        return torch.bincount(self.types).nonzero()[:, 0].tolist()

    def dims(self) -> Tensor:
        table = [CELL_TYPES[kind].dim if kind in CELL_TYPES else -1 for kind in range(256)]
        return torch.tensor(table, dtype=torch.int8, device=self.types.device)[self.types.int()]

    def ids(self) -> Tensor:
        """Every point id that is held, for `with_ids`."""
        corners, faces = self.corners.values, self.faces.values
        return torch.cat([corners, faces]) if len(faces) else corners

    def with_ids(self, ids: Tensor) -> Cells:
        corners, faces = ids.tensor_split([len(self.corners.values)])
        corner_rows = Ragged(self.corners.sizes, corners)
        face_rows = Ragged(self.faces.sizes, faces)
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
