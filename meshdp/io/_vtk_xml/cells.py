"""A run of the cells of a <Piece>, with polyhedra in either of VTK's layouts."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from meshdp.core.cells import POLYHEDRON
from meshdp.core.kernels import Kernels, empty, launch
from meshdp.core.rows import Ragged, offsets_of
from meshdp.errors import MeshFileError
from meshdp.io._pieces import Faces
from meshdp.io._vtk_xml.parts import SECTIONS, Part

_KERNELS = Kernels("meshdp.io._vtk_xml.cell_kernels")
_MOST_FACE_USES = 4  # on average; a face lies between two cells


class CellRun(NamedTuple):
    types: np.ndarray
    sizes: Tensor
    connectivity: Tensor
    faces: Faces | None


def _require_points(part: Part, low: int, high: int) -> None:
    if low < 0 or high >= part.n_points:
        stray = low if low < 0 else high
        raise MeshFileError(f"point id {stray} is out of range for {part.n_points} points")


def _point_lists(
    part: Part, section: str, names: tuple[str, str], start: int, stop: int, dtype: torch.dtype
) -> Ragged:
    sizes, first, last = part.array(section, names[0]).sizes(start, stop)
    ids, *ends = part.array(section, names[1]).ids(first, last, dtype)
    _require_points(part, *ends)
    return Ragged(sizes, ids)


def _face_lists(
    part: Part, start: int, stop: int, is_polyhedron: np.ndarray, dtype: torch.dtype
) -> Faces:
    """The layout since VTK 9.4: a list of faces, and each polyhedron's ids in it."""
    counts, first, last = part.array("Cells", "polyhedron_offsets").sizes(start, stop)
    ids, low, high = part.array("Cells", "polyhedron_to_faces").ids(first, last, torch.int64)
    if (counts.numpy().astype(bool) > is_polyhedron).any():
        is_kept = torch.from_numpy(is_polyhedron)
        ids, counts = ids[is_kept.repeat_interleave(counts)], counts * is_kept
        low, high = map(int, ids.aminmax()) if len(ids) else (0, -1)
    if not len(ids) or low < 0:
        raise MeshFileError("a polyhedron has no faces, or a negative face id")
    faces = _point_lists(part, "Cells", ("face_offsets", "face_connectivity"), low, high + 1, dtype)
    if len(ids) != len(faces) or (ids.numpy()[1:] <= ids.numpy()[:-1]).any():
        if faces.sizes[ids.sub_(low)].sum() > _MOST_FACE_USES * len(faces.values):
            raise MeshFileError("the polyhedra use the same faces over and over")
        faces = faces.take(ids)
    return Faces(counts, faces.sizes, faces.values)


def _face_stream(
    part: Part, start: int, stop: int, is_polyhedron: np.ndarray, dtype: torch.dtype
) -> Faces:
    """The older layout: for each polyhedron its face count, then each face's size and ids."""
    offsets, first, window = part.array("Cells", "faceoffsets"), 0, 64
    ends = offsets.integers(start, stop)[is_polyhedron]
    while start and first <= 0:  # other cells have -1, so look back for the last polyhedron
        first = int(offsets.integers(max(start - window, 0), start).max())
        start, window = max(start - window, 0), 4 * window
    bounds = np.append(first := max(first, 0), ends)
    if (bounds[1:] <= bounds[:-1]).any():
        raise MeshFileError("array 'faceoffsets' doesn't ascend")
    stream, low, high = part.array("Cells", "faces").ids(first, int(ends[-1]), dtype)
    if not torch.iinfo(dtype).min <= low <= high <= torch.iinfo(dtype).max:
        _require_points(part, low, high)
    starts, mismatch = torch.from_numpy(bounds - first), "array 'faces' doesn't match 'faceoffsets'"
    own_counts = stream[starts[:-1]].long()
    if ((own_counts < 0) | (own_counts >= starts.diff())).any():
        raise MeshFileError(mismatch)
    n_faces = int((first_faces := offsets_of(own_counts))[-1])
    sizes = empty((n_faces,), torch.int64, "cpu")
    ids = empty((len(stream) - len(ends) - n_faces,), dtype, "cpu")
    lists: dict[str, Any] = dict(starts=starts, first_faces=first_faces, sizes=sizes, ids=ids)
    strays = starts.new_zeros(1, dtype=torch.int32)
    launch(_KERNELS[dtype].split_stream, len(ends), stream=stream, **lists, strays=strays)
    if strays.item():
        raise MeshFileError(mismatch)
    _require_points(part, *(map(int, ids.aminmax()) if len(ids) else (0, -1)))
    counts = np.zeros(len(is_polyhedron), np.int64)
    counts[is_polyhedron] = own_counts.numpy()
    return Faces(torch.from_numpy(counts), sizes, ids)


def cells_of_part(
    part: Part, section: str, start: int, stop: int, first_point: int, dtype: torch.dtype
) -> CellRun:
    """Some cells of a section, with `first_point` added to their point ids, which have `dtype`."""
    part.array(section, "offsets").require_rows(part.counts[section])
    corners = _point_lists(part, section, ("offsets", "connectivity"), start, stop, dtype)
    faces = None
    if section in SECTIONS:
        types = np.full(stop - start, SECTIONS[section], np.uint8)
    else:
        types = part.array(section, "types").values(start, stop)
        if (is_polyhedron := types == POLYHEDRON).any():
            names = [element.get("Name") for element in part.element.arrays(section)]
            reader = _face_stream if "faceoffsets" in names else _face_lists
            faces = reader(part, start, stop, is_polyhedron, dtype)
    if first_point:
        for ids in (corners.values, faces.connectivity) if faces else (corners.values,):
            ids += first_point
    return CellRun(types, corners.sizes, corners.values, faces)


def joined_runs(runs: list[CellRun]) -> CellRun:
    if len(runs) == 1:
        return runs[0]
    types, faces = np.concatenate([run.types for run in runs]), None
    sizes, ids = torch.cat([x.sizes for x in runs]), torch.cat([x.connectivity for x in runs])
    if any(run.faces for run in runs):
        lists = [run.faces or (0 * run.sizes, sizes[:0], ids[:0]) for run in runs]
        faces = Faces(*map(torch.cat, zip(*lists)))
    return CellRun(types, sizes, ids, faces)
