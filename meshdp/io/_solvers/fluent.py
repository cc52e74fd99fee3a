"""Fluent's `.msh` and `.cas`, with the `.dat` beside a case. Its zones are patches.

VTK's reader is not used: for a boundary zone it gives the cells beside the faces, and no values.
"""

import gzip
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from meshdp.core.cells import LINE, POLYGON
from meshdp.core.rows import Ragged
from meshdp.errors import MeshFileError, MeshValueError
from meshdp.io._pieces import Faces, Piece, Request, cells_of_faces
from meshdp.io._solvers.fluent_sections import Section, sections
from meshdp.io._text import spans

_INTERIOR, _MOST_CORNERS = 2, 255
_VARIABLES = {
    1: "pressure",
    3: "temperature",
    4: "enthalpy",
    5: "turbulent_kinetic_energy",
    6: "turbulent_dissipation_rate",
    18: "mass_flux",
    19: "wall_shear",
    20: "heat_flux",
    101: "density",
    102: "laminar_viscosity",
    103: "turbulent_viscosity",
    111: "x_velocity",
    112: "y_velocity",
    113: "z_velocity",
}


class _Zone(NamedTuple):
    """Rows `start:stop` of the file's faces or cells."""

    id: int
    start: int
    stop: int
    kind: int


@dataclass
class _Contents:
    dim: int = 3
    totals: dict[int, int] = field(default_factory=dict)  # by section index
    points: dict[int, np.ndarray] = field(default_factory=dict)  # each by its first row
    faces: dict[int, tuple[np.ndarray, ...]] = field(default_factory=dict)
    zones: dict[int, list[_Zone]] = field(default_factory=lambda: {12: [], 13: []})
    names: dict[int, str] = field(default_factory=dict)
    replaced: list[tuple[int, int]] = field(default_factory=list)  # runs of faces to leave out

    def add(self, section: Section) -> None:
        if section.index == 2:
            (self.dim,) = section.numbers(1)
            if self.dim not in (2, 3):
                raise section.damaged("the dimension must be 2 or 3")
        elif section.index in (39, 45) and len(section.header) > 2:
            self.names[section.numbers(1, 10)[0]] = section.header[2]
        elif section.index in (59, 61):  # faces that were refined, or that join two that overlap
            first, last = section.numbers(2)
            self.replaced.append((max(first - 1, 0), last))
        elif section.index in (10, 12, 13):
            zone, first, last = section.numbers(3)
            if not zone:
                self.totals[section.index] = last
            elif section.index == 10 and section.stop > section.start:
                width = section.numbers(5)[4] if len(section.header) > 4 else self.dim
                self.points[first - 1] = section.floats(last - first + 1, width)[:, : self.dim]
            elif section.index > 10 and first <= last:
                self.zones[section.index].append(
                    _Zone(zone, first - 1, last, section.numbers(4)[3])
                )
                if section.index == 13:
                    self.faces[first - 1] = _faces(section, last - first + 1)

    def in_order(self, runs: dict, index: int, length: Callable[[Any], int]) -> list:
        """The runs must number all the rows."""
        at = 0
        for start in sorted(runs):
            at = at + length(runs[start]) if start == at else -1
        if at <= 0 or at != self.totals.get(index, at):
            what = "nodes" if index == 10 else "faces"
            raise MeshFileError(f"truncated or damaged: some of its {what} are missing")
        return [runs[start] for start in sorted(runs)]


def _faces(section: Section, count: int) -> tuple[np.ndarray, ...]:
    """Their sizes, their points, and the cells in front and behind, all counted from 0."""
    values, size = section.integers(), section.numbers(5)[4]
    if not 0 < 4 * count <= len(values):
        raise section.damaged(f"it is too short for {count} faces")
    if size in (2, 3, 4):
        starts, sizes = np.arange(count) * (size + 2), np.full(count, size)
    else:  # each has its size first; the chain of them is followed in doubling steps
        steps = np.arange(len(values)) + values.clip(0, len(values)) + 3
        steps, heads = np.append(steps.clip(max=len(values)), len(values)), np.zeros(1, np.int64)
        while len(heads) < count:
            heads, steps = np.concatenate([heads, steps[heads]]), steps[steps]
        starts = heads[:count] + 1
        sizes = values[heads[:count].clip(max=len(values) - 1)]
    if starts[-1] + sizes[-1] + 2 != len(values) or sizes.min() < 2:
        raise section.damaged(f"it doesn't hold {count} faces")
    ends = starts + sizes
    return sizes, values[spans(starts, sizes)] - 1, values[ends] - 1, values[ends + 1] - 1


def read(path: Path, request: Request) -> Piece:
    file = _Contents()
    for section in sections(path.read_bytes()):
        file.add(section)
    runs = file.in_order(file.points, 10, len)
    if any(run.shape[1] != file.dim for run in runs):
        raise MeshFileError(f"damaged: its nodes don't have {file.dim} coordinates")
    points = np.concatenate(runs)
    runs = file.in_order(file.faces, 13, lambda run: len(run[0]))
    sizes, ids, front, back = map(np.concatenate, zip(*runs))
    if not 0 <= ids.min() <= ids.max() < len(points) or ((sizes == 2) != (file.dim == 2)).any():
        raise MeshFileError("damaged: a face has too few or many nodes, or one that isn't defined")
    if max(front.max(), back.max()) >= len(sizes):
        raise MeshFileError("damaged: a face's cell is out of range")
    is_kept = np.ones(len(sizes), bool)
    for start, stop in file.replaced:
        is_kept[start:stop] = False
    faces = Ragged(torch.from_numpy(sizes), torch.from_numpy(ids))

    def name(zone: _Zone) -> str:
        return file.names.get(zone.id, f"zone{zone.id}")

    walls = [z for z in file.zones[13] if z.kind != _INTERIOR and is_kept[z.start : z.stop].any()]
    request.patch_names += map(name, file.zones[12] + walls)
    dim = request.manifold_dim
    if dim is None and request.patches:
        is_inside = any(fnmatchcase(name(z), x) for z in file.zones[12] for x in request.patches)
        dim = file.dim - (not is_inside)
    if dim not in (None, 0, file.dim - 1, file.dim):
        held = f"{file.dim - 1} and {file.dim}"
        raise MeshValueError(f"no cells of dimension {dim}; there are cells of dimension {held}")
    if dim == file.dim - 1 or max(front.max(), back.max()) < 0:
        zones = walls
        rows = np.concatenate([np.empty(0, int), *(np.arange(z.start, z.stop) for z in zones)])
        rows = rows[is_kept[rows]]
        piece = _boundary(points, faces.take(torch.from_numpy(rows)), front[rows] < 0, file.dim)
    else:
        front, back = (np.where(is_kept, side, -1) for side in (front, back))
        piece, rows = _volume(points, faces, front, back, file.dim)
        zones = [z for z in file.zones[12] if ((z.start <= rows) & (rows < z.stop)).any()]
    places = {zone.id: (zone, (zone.start <= rows) & (rows < zone.stop)) for zone in zones}
    if places and sum(int(mask.sum()) for _, mask in places.values()) == len(rows):
        piece.patch_names = list(dict.fromkeys(map(name, zones)))
        piece.cell_data["patch_id"] = np.zeros(len(rows), np.int64)
        for zone, mask in places.values():
            piece.cell_data["patch_id"][mask] = piece.patch_names.index(name(zone))
    _add_solution(piece, request.origin or path, places, rows, request)
    return piece


def _boundary(points: np.ndarray, faces: Ragged, is_outward: np.ndarray, dim: int) -> Piece:
    """Its normals point into the fluid, as in Fluent."""
    if dim == 2:
        edges = faces.values.numpy().reshape(-1, 2)
        return Piece(points, np.where(is_outward[:, None], edges, edges[:, ::-1]), LINE)
    return Piece(points, faces.reversed(torch.from_numpy(is_outward)).values, POLYGON, faces.sizes)


def _volume(
    points: np.ndarray, faces: Ragged, front: np.ndarray, back: np.ndarray, dim: int
) -> tuple[Piece, np.ndarray]:
    """And the file's id of each cell. Those that were refined have no faces left."""
    sides = np.concatenate([front, back])
    is_used = np.bincount(sides[sides >= 0], minlength=1) > 0
    new_ids, rows = np.append(np.cumsum(is_used) - 1, -1), np.flatnonzero(is_used)
    front, back = (new_ids[side.clip(min=-1)] for side in (front, back))
    if dim == 2:
        return _polygons(points, faces.values.numpy().reshape(-1, 2), front, back), rows
    cells = cells_of_faces(faces, torch.from_numpy(back), torch.from_numpy(front), len(rows))
    piece = Piece(points, cells.corners.values, cells.types, cells.corners.sizes, has_types=True)
    piece.faces = Faces(
        *(x.numpy() for x in (cells.face_counts, cells.faces.sizes, cells.faces.values))
    )
    return piece, rows


def _polygons(points: np.ndarray, edges: np.ndarray, left: np.ndarray, right: np.ndarray) -> Piece:
    """Each cell's edges, put end to end."""
    cells, edges = np.concatenate([left, right]), np.concatenate([edges, edges[:, ::-1]])
    cells, edges = cells[cells >= 0], edges[cells >= 0]
    tails, heads = (cells * len(points) + end for end in edges.T)
    order, sizes = np.argsort(tails), np.bincount(cells)
    if sizes.max(initial=0) > _MOST_CORNERS or not np.array_equal(tails[order], np.sort(heads)):
        raise MeshFileError(f"a cell's edges don't form a loop of up to {_MOST_CORNERS}")
    following = np.searchsorted(tails[order], heads[order])
    at = starts = np.cumsum(sizes) - sizes
    ids = np.empty(len(cells), np.int64)
    for k in range(sizes.max(initial=0)):
        ids[starts[k < sizes] + k] = edges[order[at[k < sizes]], 0]
        at = following[at]
    return Piece(points, ids, POLYGON, sizes)


def _add_solution(
    piece: Piece, case: Path, places: dict, rows: np.ndarray, request: Request
) -> None:
    """A variable that a zone lacks is NaN there."""
    stem, suffix = case.name.removesuffix(".gz")[:-4], case.name.removesuffix(".gz")[-4:]
    paths = [case.with_name(stem + end) for end in (".dat", ".dat.gz") if suffix.lower() == ".cas"]
    if request.fields == () or not (path := next(filter(Path.is_file, paths), None)):
        return
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise MeshFileError(f"{path.name} is truncated or damaged: {error}") from None
    for section in (section for section in sections(data) if section.index == 300):
        variable, zone_id, width, _, _, first, last = section.numbers(7, 10)
        name = _VARIABLES.get(variable, f"variable{variable}")
        if zone_id in places and width and request.wants(name):
            zone, mask = places[zone_id]
            if last - first + 1 != zone.stop - zone.start:
                raise MeshFileError(
                    f"{path.name} is another mesh's: zone {zone_id} differs in size"
                )
            values = section.floats(last - first + 1, width)
            values = values[:, 0] if width == 1 else values
            if name not in piece.cell_data:
                piece.cell_data[name] = np.full((len(rows), *values.shape[1:]), math.nan)
            if piece.cell_data[name].shape[1:] != values.shape[1:]:
                raise section.damaged(f"the zones disagree on the components of {name!r}")
            piece.cell_data[name][mask] = values[rows[mask] - zone.start]
