"""A rank's run of cells of any types, as plain tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from meshdp.core.cells.cell_types import CELL_TYPES, POLYGON, QUAD, SIMPLEX_TYPES, TRIANGLE
from meshdp.core.kernels import empty, in_dtype
from meshdp.core.rows import Layout, Ragged, distinct_bytes, look_up, moved, offsets_of


@dataclass
class Cells:
    types: Tensor  # uint8
    corners: Ragged
    face_counts: Tensor  # for each cell; all zero without polyhedra
    faces: Ragged

    @staticmethod
    def without_faces(types: Tensor, corners: Ragged) -> Cells:
        zero = types.new_zeros(1, dtype=torch.int64)
        return Cells(types, corners, zero.expand(len(types)), Ragged(zero[:0], corners.values[:0]))

    @staticmethod
    def of_polygons(corners: Ragged) -> Cells:
        types = torch.full_like(corners.sizes, POLYGON, dtype=torch.uint8)
        return Cells.without_faces(types, corners).with_simple_types()

    @staticmethod
    def of_simplices(cells: Tensor) -> Cells:
        (n, width), sizes = cells.shape, cells.new_full((1,), cells.shape[1])
        kind = SIMPLEX_TYPES[width - 1] if width <= 4 else 0  # VTK has none past tetrahedra
        types = cells.new_full((n,), kind, dtype=torch.uint8)
        return Cells.without_faces(types, Ragged(sizes.expand(n), cells.reshape(-1)))

    @staticmethod
    def end_to_end(runs: Sequence[Cells]) -> Cells:
        """Of at least one run."""
        if len(runs) == 1:
            return runs[0]

        def joined(parts: list[Tensor]) -> Tensor:
            out = empty((sum(map(len, parts)),), parts[0].dtype, parts[0].device)
            return torch.cat(parts, out=out)

        corners, faces = (
            Ragged(joined([x.sizes for x in lists]), joined([x.values for x in lists]))
            for lists in ([run.corners for run in runs], [run.faces for run in runs])
        )
        types = joined([run.types for run in runs])
        if not len(faces):
            return Cells.without_faces(types, corners)
        return Cells(types, corners, joined([run.face_counts for run in runs]), faces)

    def with_simple_types(self) -> Cells:
        """With polygons of three and four points called triangles and quads."""
        is_polygon, sizes = self.types == POLYGON, self.corners.sizes
        types = self.types.masked_fill(is_polygon & (sizes == 3), TRIANGLE)
        return replace(self, types=types.masked_fill_(is_polygon & (sizes == 4), QUAD))

    def __len__(self) -> int:
        return len(self.types)

    def kinds(self) -> list[int]:
        return distinct_bytes(self.types)

    def dims(self) -> Tensor:
        dims = {kind: CELL_TYPES[kind].dim if kind in CELL_TYPES else -1 for kind in self.kinds()}
        most = max(dims.values(), default=0)
        found = torch.full_like(self.types, most, dtype=torch.int8)
        for kind in (kind for kind, dim in dims.items() if dim != most):
            found.masked_fill_(self.types == kind, dims[kind])
        return found

    def with_id_dtype(self, dtype: torch.dtype) -> Cells:
        corners, faces = (
            x.with_values(in_dtype(x.values, dtype)) for x in (self.corners, self.faces)
        )
        return replace(self, corners=corners, faces=faces)

    def ids(self) -> Tensor:
        """Every point id that is held, for `with_ids`."""
        corners, faces = self.corners.values, self.faces.values
        return torch.cat([corners, faces]) if len(faces) else corners

    def with_ids(self, ids: Tensor) -> Cells:
        corners, faces = ids.tensor_split([len(self.corners.values)])
        corner_rows = Ragged(self.corners.sizes, corners)
        face_rows = Ragged(self.faces.sizes, faces)
        return Cells(self.types, corner_rows, self.face_counts, face_rows)

    def _by_cell(self, move: Callable[[Ragged], Ragged], types: Tensor, has_faces: bool) -> Cells:
        corners = move(self.corners)
        if not has_faces:
            return Cells.without_faces(types, corners)
        sizes = move(Ragged(self.face_counts, self.faces.sizes))
        ids = move(self.faces.regrouped(self.face_counts)).values
        return Cells(types, corners, sizes.sizes, Ragged(sizes.values, ids))

    def take(self, rows: Tensor) -> Cells:
        return self._by_cell(lambda x: x.take(rows), self.types[rows], len(self.faces) > 0)

    def fetched(self, ids: Tensor, layout: Layout) -> Cells:
        """The cells with these global ids. A collective."""
        types, has_faces = look_up(self.types, layout, ids), layout.group.any(len(self.faces) > 0)
        return self._by_cell(lambda x: x.fetched(ids, layout), types, has_faces)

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
        types, has_faces = moved(self.types, source, target), source.group.any(len(self.faces) > 0)
        return self._by_cell(lambda x: x.moved(source, target), types, has_faces)

    def reversed(self) -> Cells:
        """Each cell turned over. Curved solids other than tetrahedra stay as they are."""
        ids = self.corners.reversed(self.types == POLYGON).values
        for kind in self.kinds():
            if order := CELL_TYPES[kind].mirror:
                starts = self.corners.offsets[:-1][self.types == kind, None]
                places = torch.arange(len(order), device=ids.device)
                ids[starts + places] = ids[starts + places.new_tensor(order)]
        return Cells(
            self.types, self.corners.with_values(ids), self.face_counts, self.faces.reversed()
        )

    def face_stream(self) -> Ragged:
        """VTK's list for each polyhedron: its face count, and then each face's size and ids."""
        is_polyhedron, starts = self.face_counts > 0, offsets_of(self.face_counts)
        n_ids = self.faces.offsets[starts].diff()
        rows = Ragged(n_ids + self.face_counts + is_polyhedron, self.faces.values)
        stream = rows.offsets.new_full((int(rows.offsets[-1]),), -1)
        stream[rows.offsets[:-1][is_polyhedron]] = self.face_counts[is_polyhedron]
        ahead = is_polyhedron.cumsum(0).repeat_interleave(self.face_counts)
        stream[self.faces.offsets[:-1] + torch.arange(len(ahead), device=ahead.device) + ahead] = (
            self.faces.sizes
        )
        return rows.with_values(stream.masked_scatter_(stream < 0, self.faces.values.long()))
