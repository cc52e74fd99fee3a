"""VTK XML: .vtp, .vtu, .pvtp and .pvtu. Each rank reads only its own rows."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from meshdp.core import warn
from meshdp.core.cells import SIMPLEX_TYPES
from meshdp.core.fields import KeyPath, key_name, short_key
from meshdp.core.files import Location
from meshdp.errors import MeshFileError
from meshdp.io._origins import origin_of
from meshdp.io._pieces import GHOSTS, FieldInfo, FileInfo, Piece, Request
from meshdp.io._runs import overlaps
from meshdp.io._vtk_xml.arrays import Array
from meshdp.io._vtk_xml.cells import cells_of_part, joined_runs
from meshdp.io._vtk_xml.parts import Dataset, Part, open_dataset
from meshdp.io._vtk_xml.writing import OUTPUT, PATCH_NAMES, POINT_IDS, write

__all__ = ["OUTPUT", "describe", "read", "write"]


class Span(NamedTuple):
    """Rows `start:stop` of a part's points, or of its cells."""

    part: Part
    start: int
    stop: int


def read(path: Location, request: Request) -> Piece:
    return piece_of(open_dataset(path), request, request.rows)


def piece_of(dataset: Dataset, request: Request, share: Callable[[int], tuple[int, int]]) -> Piece:
    """With that share of all points, and of all cells."""
    parts, note = dataset.parts, dataset.note
    counts = [part.n_points for part in parts]
    spans = [Span(parts[i], a, b) for i, a, b, _ in overlaps(counts, *share(sum(counts)))]
    piece = Piece(points_in(dataset, spans), seams=tuple(counts))
    piece.has_types = any("Cells" in part.counts for part in parts)
    piece.take_record(note)
    for part in parts[:1]:
        piece.origin = origin_of(part.document.head)
        for section in part.element.all("PointData", "CellData"):
            piece.take_attributes(section.attributes)
    schema = schema_of(parts, "point_data")
    if note.get("numbered") and schema.pop((POINT_IDS,), None):
        piece.point_ids = field_in(spans, "point_data", (POINT_IDS,), FieldInfo(torch.int64, ()))
        piece.point_data[GHOSTS,], piece.seams = _copies(spans), ()
    piece.point_data |= _fields(spans, "point_data", schema, request)

    # VTK numbers PolyData's cells by kind first, and then by piece.
    first_points = [0, *accumulate(counts)]
    lists = [(i, name) for name in (parts[0].counts if parts else ()) for i in range(len(parts))]
    runs, spans, dtype = [], [], torch.int32 if first_points[-1] < 1 << 31 else torch.int64
    sizes = [parts[i].counts[name] for i, name in lists]
    for run, start, stop, _ in overlaps(sizes, *share(sum(sizes))):
        i, name = lists[run]
        runs.append(cells_of_part(parts[i], name, start, stop, first_points[i], dtype))
        before = sum(list(parts[i].counts.values())[: list(parts[i].counts).index(name)])
        spans.append(Span(parts[i], before + start, before + stop))
    if runs:
        piece.types, piece.sizes, piece.connectivity, piece.faces = joined_runs(runs)
    elif "n_manifold_dims" in note:
        d = note["n_manifold_dims"]
        piece.types, piece.connectivity = SIMPLEX_TYPES[d], np.empty((0, d + 1), np.int64)
    piece.cell_data = _fields(spans, "cell_data", schema_of(parts, "cell_data"), request)
    piece.patch_names, arrays = _patch_names(dataset)
    piece.global_data = {key: array.global_value() for key, array in arrays.items()}
    return piece


def describe(path: Location) -> FileInfo:
    dataset = open_dataset(path)
    parts, (names, arrays) = dataset.parts, _patch_names(dataset)
    for part in parts:
        part.check_counts()
    hidden = {(GHOSTS,), ("vtkGhostLevels",), (POINT_IDS,) if dataset.note.get("numbered") else ()}
    groups = [schema_of(parts, "point_data"), schema_of(parts, "cell_data")]
    groups.append({key: array.global_info() for key, array in arrays.items()})
    listed = [{short_key(k): x for k, x in sorted(g.items()) if k not in hidden} for g in groups]
    stored = sum(part.n_points for part in parts), sum(part.n_cells for part in parts)
    n_points, n_cells = dataset.note.get("sizes", stored)
    return FileInfo(n_points, n_cells, listed[0], listed[1], listed[2], names)


def _patch_names(dataset: Dataset) -> tuple[list[str], dict[KeyPath, Array]]:
    """And the other global arrays."""
    arrays = dict(dataset.global_data)
    for key, array in arrays.items():
        if array.is_text and array.name == PATCH_NAMES:
            del arrays[key]
            return array.texts(), arrays
    return [], arrays


def points_in(dataset: Dataset, spans: list[Span]) -> Tensor:
    parts = [part for part in dataset.parts if part.n_points] or dataset.parts
    infos = [part.points.info for part in parts if part.points is not None]
    info = _common(("Points",), infos or [FieldInfo(torch.float32, (3,))])
    if info.shape not in ((2,), (3,)):
        raise MeshFileError(f"the points must have 3 components, not {info.shape}")
    rows = []
    for part, start, stop in spans:
        assert part.points is not None
        part.points.require_rows(part.n_points)
        rows.append(part.points.rows(start, stop))
    return _joined(rows, info)[:, : dataset.note.get("n_spatial_dims")].contiguous()


def _copies(spans: list[Span]) -> Tensor:
    """Marks the points that another of meshdp's pieces owns."""
    marks = []
    for part, start, stop in spans:
        if "own" not in part.element.note:
            raise MeshFileError("a piece lacks meshdp's note of which points it owns")
        ids, (low, high) = torch.arange(start, stop, device="cpu"), part.element.note["own"]
        marks.append((ids < low) | (ids >= high))
    return _joined(marks, FieldInfo(torch.uint8, ()))


def schema_of(parts: list[Part], group: str) -> dict[KeyPath, FieldInfo]:
    """The fields of the parts that have rows; empty ones often lack them."""
    filled = [part for part in parts if _n_rows(part, group)] or parts
    infos: dict[KeyPath, list[FieldInfo]] = {}
    for part in filled:
        for key, array in getattr(part, group).items():
            infos.setdefault(key, []).append(array.info)
    return {key: _common(key, found) for key, found in infos.items()}


def _n_rows(part: Part, group: str) -> int:
    return part.n_points if group == "point_data" else part.n_cells


def _common(key: KeyPath, infos: list[FieldInfo]) -> FieldInfo:
    if len({(info.dtype is None, info.shape) for info in infos}) > 1:
        raise MeshFileError(f"the pieces disagree on the components of {key_name(key)}")
    dtypes: list[Any] = sorted({info.dtype for info in infos}, key=str)
    return FieldInfo(reduce(torch.promote_types, dtypes), infos[0].shape)


def _fields(
    spans: list[Span], group: str, schema: dict[KeyPath, FieldInfo], request: Request
) -> dict[KeyPath, Callable[[], Tensor | None]]:
    def field(key: KeyPath) -> Tensor | None:
        if schema[key].dtype:
            return field_in(spans, group, key, schema[key])
        if request.group.rank == 0:
            warn(f"{group} can't hold text, so {key_name(key)} is left out")
        return None

    return {key: partial(field, key) for key in schema}


def field_in(spans: list[Span], group: str, key: KeyPath, info: FieldInfo) -> Tensor:
    rows = []
    for part, start, stop in spans:
        array = getattr(part, group).get(key)
        if array is not None:
            array.require_rows(_n_rows(part, group))
            rows.append(array.rows(start, stop))
        elif key == (GHOSTS,):
            rows.append(torch.zeros(stop - start, dtype=torch.uint8, device="cpu"))
        else:
            raise MeshFileError(
                f"a piece in {part.document.path.name} lacks the field {key_name(key)}, which "
                "others have; choose the rest with fields="
            )
    return _joined(rows, info)


def _joined(rows: list[Tensor], info: FieldInfo) -> Tensor:
    if not rows:
        return torch.empty((0, *info.shape), dtype=info.dtype, device="cpu")
    rows = [x.to(info.dtype) for x in rows]
    return torch.cat(rows) if len(rows) > 1 else rows[0]
