"""Any rows of a large VTK XML file, for work that never holds it all."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from meshdp.core.cells import CELL_TYPES, POLYGON, POLYHEDRON, QUADRATIC_POLYGON, STRIP, Cells
from meshdp.core.fields import GROUPS, KeyPath
from meshdp.core.files import Location
from meshdp.core.polytopes import wound_alike
from meshdp.core.rows import sorted_ids
from meshdp.io import _deals
from meshdp.io._origins import FOAM_SAMPLE, SU2, origin_of
from meshdp.io._pieces import GHOSTS, Faces, Piece, Request, checked_cells
from meshdp.io._runs import Runs
from meshdp.io._vtk_xml.arrays import Array
from meshdp.io._vtk_xml.cells import cells_of_part
from meshdp.io._vtk_xml.parts import Dataset, open_dataset
from meshdp.io._vtk_xml.reading import Span, field_in, piece_of, points_in, schema_of

_GHOST_KEYS = (GHOSTS,), ("vtkGhostLevels",)
_STEP = 1 << 22


def _distinct(array: Array, n: int) -> set[int]:
    array.require_rows(n)
    slabs = (array.integers(at, min(at + _STEP, n)) for at in range(0, n, _STEP))
    return {kind for x in slabs for kind in sorted_ids(torch.from_numpy(x))[0].tolist()}


class Tiles:
    """One piece, whose cells are all of one dimension and all count."""

    def __init__(self, dataset: Dataset, request: Request, section: str, kinds: set[int]) -> None:
        self._dataset, self._request, self._section = dataset, request, section
        (self._part,), (dim,) = dataset.parts, {CELL_TYPES[kind].dim for kind in kinds}
        self._schemas = {group: schema_of(dataset.parts, group) for group in GROUPS[:2]}
        self.n_points, self.n_cells = self._part.n_points, self._part.n_cells
        ends = self._part.array(section, "offsets")
        self.n_ids = int(ends.integers(self.n_cells - 1, self.n_cells)[0])
        self.has_faces = POLYHEDRON in kinds
        self.is_table = not self.has_faces and self.n_ids == (dim + 1) * self.n_cells
        for name in (x.get("Name") for x in self._part.element.arrays(section)):
            if self.has_faces and name in ("faces", "face_connectivity"):
                self.n_ids += len(self._part.array(section, name))

    @staticmethod
    def of(path: Location, request: Request) -> Tiles | None:
        """None if the file is small, or if only all its cells together tell what it holds."""
        dataset = open_dataset(path)
        if len(dataset.parts) != 1 or dataset.note.get("numbered"):
            return None
        (part,) = dataset.parts
        sections = [name for name, n in part.counts.items() if n]
        if max(part.n_points, part.n_cells) <= _deals.TILE or sections not in (
            ["Cells"],
            ["Polys"],
        ):
            return None
        part.check_counts()
        kinds = {POLYGON}
        if sections == ["Cells"]:
            kinds = _distinct(part.array("Cells", "types"), part.n_cells)
        dims = {CELL_TYPES[kind].dim if kind in CELL_TYPES else None for kind in kinds}
        if dims not in ({2}, {3}) or kinds & {STRIP, QUADRATIC_POLYGON}:
            return None
        if dims == {2} and origin_of(part.document.head) in (FOAM_SAMPLE, SU2):
            return None  # the side that the fluid is on follows from the whole surface
        for fields, n in ((part.point_data, part.n_points), (part.cell_data, part.n_cells)):
            if any(_distinct(fields[key], n) != {0} for key in _GHOST_KEYS if key in fields):
                return None
        return Tiles(dataset, request, sections[0], kinds)

    def _spans(self, runs: Runs) -> list[Span]:
        return [Span(self._part, *ends) for ends in zip(runs.starts.tolist(), runs.stops.tolist())]

    def points(self, runs: Runs) -> Tensor:
        return points_in(self._dataset, self._spans(runs))

    def rows(self, group: str, key: KeyPath, runs: Runs) -> Tensor:
        return field_in(self._spans(runs), group, key, self._schemas[group][key])

    def cells(self, runs: Runs) -> Cells:
        """Of one run."""
        ((_, start, stop),) = self._spans(runs)
        types, sizes, ids, faces = cells_of_part(
            self._part, self._section, start, stop, 0, torch.int64
        )
        piece = Piece(None, ids, types, sizes, faces, has_types=self._section == "Cells")
        return wound_alike(checked_cells(piece, start, self.n_points))

    def first_cells(self, n: int) -> Piece:
        """As the piece of a file that has only those, and their points."""
        piece = piece_of(self._dataset, self._request, lambda _: (0, 0))
        piece.choose(self._request)
        cells = self.cells(first := Runs.of(0, min(n, self.n_cells)))
        used, index = sorted_ids(cells.ids())
        cells, points = cells.with_ids(index), Runs.of_rows(used.numpy())
        piece.points, piece.seams, piece.types = self.points(points), (), cells.types
        piece.sizes, piece.connectivity = cells.corners.sizes, cells.corners.values
        lists = cells.face_counts, cells.faces.sizes, cells.faces.values
        piece.faces = Faces(*map(np.asarray, lists)) if len(cells.faces) else None
        for group, runs in zip(GROUPS, (points, first)):
            keys = getattr(piece, group).keys() - set(_GHOST_KEYS)
            setattr(piece, group, {key: self.rows(group, key, runs) for key in keys})
        return piece
