"""VTKHDF's unstructured grids and polydata, by range. VTK reads its other kinds, on one rank."""

from collections.abc import Iterator
from dataclasses import replace
from os.path import basename
from typing import Any, NamedTuple

import numpy as np
import torch

from meshdp.core import warn
from meshdp.core.cells import POLYHEDRON, as_tensor
from meshdp.core.fields import as_path
from meshdp.core.files import Location
from meshdp.core.rows import Ragged
from meshdp.errors import MeshFileError
from meshdp.io._formats import Format
from meshdp.io._hdf import data_set, integers, members, opened, rows, text_of
from meshdp.io._pieces import GHOSTS, Faces, FileInfo, Piece, Request, file_info
from meshdp.io._times import chosen_time, time_value
from meshdp.io._vtk import noted_keys, notes_in, read_by_vtk, restore
from meshdp.io._vtk_hdf.writing import TOPOLOGIES, write

__all__ = ["describe", "other_format", "read", "write"]
_COMPOSITE = "MultiBlockDataSet", "PartitionedDataSetCollection"
_DEEPEST = 4
_MOST_FACE_USES = 4  # on average; a face lies between two cells


class _Lists(NamedTuple):
    """One part's rows of different lengths: where its offsets and its values start."""

    group: Any
    offsets: str
    values: str
    first_offset: int
    first_value: int

    def run(self, start: int, stop: int, limit: int) -> tuple[np.ndarray, np.ndarray]:
        """The sizes and values of some rows. Values must be below `limit`."""
        at = self.first_offset
        ends = integers(self.group, self.offsets, at + start, at + stop + 1).reshape(-1)
        if len(ends) != stop - start + 1 or (np.diff(ends) < 0).any():
            raise MeshFileError(f"{self.offsets} doesn't ascend")
        low, high = (self.first_value + int(end) for end in ends[[0, -1]])
        values = integers(self.group, self.values, low, high).reshape(-1)
        if values.max(initial=-1) >= limit:
            raise MeshFileError(f"{self.values} has {values.max()}, which is not below {limit}")
        return np.diff(ends), values


class _Step:
    """The parts of one time. They follow each other in every data set, as the times do."""

    def __init__(self, root: Any, request: Request) -> None:
        self.root, self.steps, self.index, self.times = root, root.get("Steps"), 0, list[float]()
        self._known: dict[int, int] = {}
        self.first_part, self.n_parts = 0, len(data_set(root, "NumberOfPoints"))
        if self.steps is not None:
            count = int(np.ravel(self.steps.attrs.get("NSteps", 1 << 62))[0])
            self.times = rows(data_set(self.steps, "Values")).astype(float).ravel()[:count].tolist()
        if self.times:
            self.index = chosen_time(self.times, request.time)
            self.first_part = self.offset("PartOffsets")
            later = [x for x in self._column("PartOffsets") if x > self.first_part]
            stored = min(later, default=self.n_parts) - self.first_part
            self.n_parts = self.offset("NumberOfParts") or max(stored, 1)
        self.n_points = self.counts(root, "NumberOfPoints")
        self.groups = [root] if "Types" in root else [root[name] for name in TOPOLOGIES]
        self.n_cells = np.stack([self.counts(group, "NumberOfCells") for group in self.groups], 1)

    def offset(self, name: str, column: int = 0, default: int = 0) -> int:
        if not self.times or name not in self.steps:
            return default
        found = integers(self.steps, name, self.index, self.index + 1).ravel()
        if column >= len(found):
            raise MeshFileError(f"Steps/{name} has too few columns")
        return int(found[column])

    def _column(self, name: str, column: int = 0) -> list[int]:
        """An offset at every time."""
        if name not in self.steps:
            return [0] * len(self.times)
        table = integers(self.steps, name, 0, len(self.times))
        return table.reshape(len(table), -1)[:, column : column + 1].ravel().tolist()

    def _lists_before(self, column: int) -> int:
        """How many parts' cells are stored before this time's. Each has one offset to spare.

        That is every earlier part, unless some times have only new points.
        """
        if not self.first_part or column in self._known:
            return self._known.get(column, 0)
        group, starts = self.groups[column], self._column("CellOffsets", column)
        firsts, own = self._column("PartOffsets"), self.offset("CellOffsets", column)
        earlier = len({start for start in starts if start < own}) * self.n_parts
        offsets, counts = data_set(group, "Offsets"), self.n_cells[:, column]
        ends = np.cumsum(counts + 1) - 1 + own
        sizes = self.counts(group, "NumberOfConnectivityIds")
        fitting = (
            n
            for n in (self.first_part, firsts[starts.index(own)], earlier)
            if ends[-1] + n < len(offsets)
            and np.array_equal(np.ravel(offsets[ends + n]), sizes)
            and not offsets[ends + n - counts].any()
        )
        return self._known.setdefault(column, next(fitting, self.first_part))

    def _field_start(self, name: str, n_stored: int, n_rows: int, default: int) -> int:
        """Without offsets, a field is stored once, or for each time, or as its rows are."""
        if n_stored in (n_rows, n_rows * len(self.times)):
            default = self.index * n_rows * (n_stored > n_rows)
        return self.offset(name, default=default)

    def counts(self, group: Any, name: str) -> np.ndarray:
        found = integers(group, name, self.first_part, self.first_part + self.n_parts)
        return found.reshape(self.n_parts)

    def _start(self, part: int, offsets: str, counts: str, column: int = 0) -> int:
        return self.offset(offsets, column) + int(
            self.counts(self.groups[column], counts)[:part].sum()
        )

    def _face_start(self, part: int, offsets: str, counts: str) -> int:
        """VTK 9.7 counts only one part of each time in these offsets. So where every part is
        stored, their counts are added up."""
        stored = len(data_set(self.root, "FaceConnectivity"))
        if integers(self.root, "NumberOfFaceConnectivityIds").sum() != stored:
            return self._start(part, offsets, counts)
        return int(integers(self.root, counts, 0, self.first_part + part).sum())

    def cells(self, part: int, column: int, start: int, stop: int) -> tuple[np.ndarray, ...]:
        """Types, sizes, point ids, and the three arrays of `Faces`."""
        group, n_points = self.groups[column], int(self.n_points[part])
        first = self._start(part, "CellOffsets", "NumberOfCells", column)
        extra = self._lists_before(column) + part
        at = self._start(part, "ConnectivityIdOffsets", "NumberOfConnectivityIds", column)
        sizes, ids = _Lists(group, "Offsets", "Connectivity", first + extra, at).run(
            start, stop, n_points
        )
        if len(self.groups) > 1:
            types = np.full(stop - start, list(TOPOLOGIES.values())[column], np.uint8)
        else:
            types = integers(group, "Types", first + start, first + stop).reshape(-1)
        counts, face_sizes, face_ids = np.zeros_like(sizes), sizes[:0], ids[:0]
        if (types == POLYHEDRON).any():
            at = self._face_start(part, "PolyhedronToFaceIdOffsets", "NumberOfPolyhedronToFaceIds")
            lists = _Lists(group, "PolyhedronOffsets", "PolyhedronToFaces", first + extra, at)
            counts, used = lists.run(start, stop, int(self.counts(group, "NumberOfFaces")[part]))
            face_sizes, face_ids = self._faces(part, used) if len(used) else (face_sizes, face_ids)
        shift = int(self.n_points[:part].sum())
        return types, sizes, ids + shift, counts, face_sizes, face_ids + shift

    def _faces(self, part: int, used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first = self._face_start(part, "FaceOffsetsOffsets", "NumberOfFaces")
        first += self._lists_before(0) + part
        at = self._face_start(part, "FaceConnectivityOffsets", "NumberOfFaceConnectivityIds")
        lists, low = (
            _Lists(self.root, "FaceOffsets", "FaceConnectivity", first, at),
            int(used.min()),
        )
        sizes, ids = lists.run(low, int(used.max()) + 1, int(self.n_points[part]))
        if sizes[used - low].sum() > _MOST_FACE_USES * len(ids):
            raise MeshFileError("the polyhedra use the same faces over and over")
        faces = Ragged(*map(torch.from_numpy, (sizes, ids))).take(torch.from_numpy(used - low))
        return faces.sizes.numpy(), faces.values.numpy()

    def global_data(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, data in members(self.root, "FieldData").items():
            start, count = 0, len(data)
            if self.times and f"FieldDataOffsets/{name}" in self.steps:
                start = self.offset(f"FieldDataOffsets/{name}")
                count = self.offset(f"FieldDataSizes/{name}", 1, default=1)
            values = rows(data, start, start + count)
            found[name] = values if values.dtype.kind in "biuf" else [*map(text_of, values.ravel())]
        return found | (time_value(self.times[self.index]) if self.times else {})

    def piece(self, request: Request, points: tuple[int, int], cells: tuple[int, int]) -> Piece:
        """These rows of the points and of the cells' fields, without the cells."""
        first = self.offset("PointOffsets")
        piece = Piece(rows(data_set(self.root, "Points"), first + points[0], first + points[1]))
        piece.seams, piece.has_types = tuple(self.n_points.tolist()), len(self.groups) == 1
        piece.global_data = self.global_data()
        piece.take_record(notes := notes_in(piece.global_data))
        cell_start = sum(self.offset("CellOffsets", k) for k in range(len(self.groups)))
        for kind, (start, stop), default in (("Point", points, first), ("Cell", cells, cell_start)):
            group = f"{kind.lower()}_data"
            keys, marks = (
                noted_keys(notes, group),
                getattr(self.root.get(f"{kind}Data"), "attrs", {}),
            )
            piece.take_attributes(
                {x: text_of(marks[x]) for x in ("Normals", "TCoords") if x in marks}
            )
            for name, data in members(self.root, f"{kind}Data").items():
                if not request.wants(key := keys.get(name, name), piece.record):
                    piece.listing.fields.add(as_path(key))
                    continue
                if data.dtype.kind not in "biuf":
                    warn(f"{group}[{name!r}] is text, so it is left out")
                    continue
                total = int((self.n_points if kind == "Point" else self.n_cells).sum())
                at = self._field_start(f"{kind}DataOffsets/{name}", len(data), total, default)
                values = rows(data, at + start, at + stop)
                getattr(piece, group)[name] = values[:, 0] if values.shape[1:] == (1,) else values
        if piece.points.ndim != 2 or piece.points.dtype.kind not in "iuf":
            raise MeshFileError(f"the points have shape {piece.points.shape}, or aren't numbers")
        restore(piece)
        return piece


def _is_ranged(root: Any) -> bool:
    kind = text_of(root.attrs.get("Type", "UnstructuredGrid" * ("NumberOfPoints" in root)))
    return kind in ("UnstructuredGrid", "PolyData")


def _require_linked_files(group: Any, path: Location, depth: int = 0) -> None:
    """HDF5 would give zeros for the rows of a missing file."""
    for key in group if depth < _DEEPEST else ():
        link, item = group.get(key, getlink=True), group.get(key)
        sources = item.virtual_sources() if getattr(item, "is_virtual", False) else []
        names = {x.file_name for x in sources} | {getattr(link, "filename", ".")}
        for name in sorted(names - {"."}):
            if not any(x.is_file() for x in (path.parent / name, path.parent / basename(name))):
                raise MeshFileError(f"its part {name} is missing")
        if hasattr(item, "keys") and not hasattr(link, "path"):  # a group, and no link to one
            _require_linked_files(item, path, depth + 1)


def _overlaps(counts: np.ndarray, low: int, high: int) -> Iterator[tuple[int, int, int, int]]:
    """As (part, topology, start, stop)."""
    starts = (counts.cumsum() - counts.ravel()).reshape(counts.shape)
    for part, column in np.argwhere(
        (starts < high) & (starts + counts > low) & (counts > 0)
    ).tolist():
        first, count = int(starts[part, column]), int(counts[part, column])
        if low < high:
            yield part, column, max(low - first, 0), min(high - first, count)


def other_format(path: Location, kind: Format) -> Format | None:
    """Named blocks may be a volume and its boundaries, as in a `.vtm`."""
    if kind.gzipped:
        return None
    with opened(path, "VTKHDF") as root:
        if text_of(root.attrs.get("Type", "")) not in _COMPOSITE:
            return None
        _require_linked_files(root, path)
    return Format("_vtk.foreign", has_blocks=True)


def read(path: Location, request: Request) -> Piece | None:
    with opened(path, "VTKHDF") as root:
        _require_linked_files(root, path)
        if _is_ranged(root):
            step = _Step(root, request)
            cells = request.rows(int(step.n_cells.sum()))
            piece = step.piece(request, request.rows(int(step.n_points.sum())), cells)
            if runs := [step.cells(*run) for run in _overlaps(step.n_cells, *cells)]:
                piece.types, piece.sizes, piece.connectivity, *faces = map(
                    np.concatenate, zip(*runs)
                )
                piece.faces = Faces(*faces)
            return piece
    return None if request.group.rank else read_by_vtk(path, request)


def describe(path: Location, request: Request) -> FileInfo | None:
    with opened(path, "VTKHDF") as root:
        if not _is_ranged(root):
            return None
        step = _Step(root, request)
        piece = step.piece(request, (0, 0), (0, 0))
    groups = [
        {
            as_path(key): x if isinstance(x, (str, list)) else as_tensor(x, repr(key))
            for key, x in data.items()
            if key != GHOSTS
        }
        for data in (piece.point_data, piece.cell_data, piece.global_data)
    ]
    sizes = int(step.n_points.sum()), int(step.n_cells.sum())
    return replace(file_info(sizes, groups, piece.patch_names), times=sorted(step.times))
