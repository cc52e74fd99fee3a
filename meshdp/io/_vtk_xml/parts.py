"""The <Piece> elements of a VTK XML file, or of the files that a .pvtu or .pvtp lists."""

from typing import Any, NamedTuple

import numpy as np
import torch

from meshdp.core.cells import POLY_LINE, POLY_VERTEX, POLYGON, POLYHEDRON, STRIP
from meshdp.core.fields import KeyPath
from meshdp.core.files import (
    Location,
    depends_on,
    naming,
)
from meshdp.core.rows import Ragged
from meshdp.errors import MeshFileError, MeshFileNotFoundError
from meshdp.io._pieces import Faces
from meshdp.io._vtk_xml.arrays import Array
from meshdp.io._vtk_xml.payload import truncated
from meshdp.io._vtk_xml.scanning import Document, Element, scan

KINDS = ("UnstructuredGrid", "PolyData")
INDEX_KINDS = ("PUnstructuredGrid", "PPolyData")
# PolyData's lists of cells, in the order of its cell data.
SECTIONS = {"Verts": POLY_VERTEX, "Lines": POLY_LINE, "Polys": POLYGON, "Strips": STRIP}
_MOST_FACE_USES = 4  # on average; a face lies between two cells


def keyed(document: Document, elements: list[Element]) -> dict[KeyPath, Array]:
    """Arrays by key. A repeated name gets a number; of a series, only the first step is read."""
    found: dict[KeyPath, Array] = {}
    for i, element in enumerate(elements):
        array = Array(document, element)
        key = array.key if array.key != ("",) else (f"array_{i}",)
        if key not in found:
            found[key] = array
        elif not element.get("TimeStep"):
            found[*key[:-1], f"{key[-1]}_{i}"] = array
    return found


class CellRun(NamedTuple):
    types: np.ndarray
    sizes: np.ndarray
    connectivity: np.ndarray
    faces: Faces | None


class Part:
    """One <Piece>. Its point ids are its own."""

    def __init__(self, document: Document, element: Element, is_polydata: bool) -> None:
        self.document, self.element = document, element
        self._arrays: dict[tuple[str, str], Array] = {}
        self.n_points = element.count("NumberOfPoints")
        sections = SECTIONS if is_polydata else ["Cells"]
        self.counts = {section: element.count(f"NumberOf{section}") for section in sections}
        self.n_cells = sum(self.counts.values())
        self.point_data = keyed(document, element.arrays("PointData"))
        self.cell_data = keyed(document, element.arrays("CellData"))
        found = element.arrays("Points")
        self.points = Array(document, found[0]) if found else None
        if self.n_points and (self.points is None or self.points.is_text):
            raise MeshFileError(f"a piece of {self.n_points} points has no <Points> array")

    def array(self, section: str, name: str) -> Array:
        if (section, name) not in self._arrays:
            found = [x for x in self.element.arrays(section) if x.get("Name") == name]
            if not found:
                raise MeshFileError(f"<{section}> has no array {name!r}")
            self._arrays[section, name] = Array(self.document, found[0])
        return self._arrays[section, name]

    def _runs(self, ends: Array, values: Array, start: int, stop: int) -> tuple[Any, Any]:
        """Sizes and values of rows `start:stop`, of which `ends` holds the ends."""
        offsets = ends.integers(max(start - 1, 0), stop)
        first = int(offsets[0]) if start else 0
        sizes = np.diff(offsets) if start else np.diff(offsets, prepend=0)
        if offsets.min() < 0 or sizes.min() < 0:
            raise MeshFileError(f"array {ends.name!r} doesn't ascend")
        last = int(offsets[-1])
        del offsets
        return sizes, values.integers(first, last)

    def check_counts(self) -> None:
        """Refuse counts that the arrays' own headers don't bear out."""
        if self.n_points and self.points is not None:
            self.points.require_rows(self.n_points)
        for section, count in self.counts.items():
            if count:
                self.array(section, "offsets").require_rows(count)

    def cells(self, section: str, start: int, stop: int, first_point: int) -> CellRun:
        """Some cells of a section, with `first_point` added to their point ids."""
        ends = self.array(section, "offsets")
        ends.require_rows(self.counts[section])
        sizes, ids = self._runs(ends, self.array(section, "connectivity"), start, stop)
        faces = None
        if section in SECTIONS:
            types = np.full(stop - start, SECTIONS[section], np.uint8)
        else:
            types = self.array(section, "types").values(start, stop)
            if (types == POLYHEDRON).any():
                names = [element.get("Name") for element in self.element.arrays(section)]
                reader = self._face_stream if "faceoffsets" in names else self._face_lists
                faces = reader(start, stop, types == POLYHEDRON)
        for held in (ids, faces.connectivity) if faces else (ids,):
            for end in map(int, torch.from_numpy(held).aminmax()) if len(held) else ():
                if not 0 <= end < self.n_points:
                    raise MeshFileError(
                        f"point id {end} is out of range for {self.n_points} points"
                    )
            if first_point:
                held += first_point
        return CellRun(types, sizes, ids, faces)

    def _face_lists(self, start: int, stop: int, is_polyhedron: np.ndarray) -> Faces:
        """The layout since VTK 9.4: a list of faces, and each polyhedron's ids in it."""
        names = "polyhedron_offsets", "polyhedron_to_faces", "face_offsets", "face_connectivity"
        cell_ends, to_faces, face_ends, to_points = (self.array("Cells", name) for name in names)
        counts, ids = self._runs(cell_ends, to_faces, start, stop)
        ids, counts = ids[np.repeat(is_polyhedron, counts)], counts * is_polyhedron
        if not len(ids) or ids.min() < 0:
            raise MeshFileError("a polyhedron has no faces, or a negative face id")
        sizes, points = self._runs(face_ends, to_points, int(ids.min()), int(ids.max()) + 1)
        ids -= ids.min()
        if sizes[ids].sum() > _MOST_FACE_USES * len(points):
            raise MeshFileError("the polyhedra use the same faces over and over")
        faces = Ragged(*map(torch.from_numpy, (sizes, points))).take(torch.from_numpy(ids))
        return Faces(counts, faces.sizes.numpy(), faces.values.numpy())

    def _face_stream(self, start: int, stop: int, is_polyhedron: np.ndarray) -> Faces:
        """The older layout: for each polyhedron its face count, then each face's size and ids."""
        offsets, first, window = self.array("Cells", "faceoffsets"), 0, 64
        ends = offsets.integers(start, stop)[is_polyhedron]
        while start and first <= 0:  # other cells have -1, so look back for the last polyhedron
            first = int(offsets.integers(max(start - window, 0), start).max())
            start, window = max(start - window, 0), 4 * window
        first = max(first, 0)
        starts = np.concatenate([[first], ends[:-1]])
        if (ends <= starts).any():
            raise MeshFileError("array 'faceoffsets' doesn't ascend")
        stream = self.array("Cells", "faces").integers(first, int(ends[-1]))
        counts = np.zeros(len(is_polyhedron), np.int64)
        counts[is_polyhedron] = stream[starts - first]
        is_size, is_id = np.zeros(len(stream), bool), np.ones(len(stream), bool)
        is_id[starts - first] = False
        at, ends, left = starts - first + 1, ends - first, counts[is_polyhedron]
        while True:  # the next face of every polyhedron
            at, ends, left = (x[(left != 0) | (at != ends)] for x in (at, ends, left))
            if not len(at):
                return Faces(counts, stream[is_size], stream[is_id & ~is_size])
            if (at >= ends).any() or (stream[at] < 0).any() or (stream[at] >= ends - at).any():
                raise MeshFileError("array 'faces' doesn't match 'faceoffsets'")
            is_size[at] = True
            at, left = at + 1 + stream[at], left - 1


class Dataset(NamedTuple):
    parts: list[Part]
    global_data: dict[KeyPath, Array]
    note: dict[str, Any]


def piece_files(path: Location, dataset: Element) -> list[Location]:
    names = [piece.get("Source") for piece in dataset.all("Piece") if piece.get("Source")]
    files = [path.resolve().parent / name for name in names]
    return [
        file if file.exists() else path.parent / name.replace("\\", "/")
        for file, name in zip(files, names)
    ]


def dataset_of(document: Document, kinds: tuple[str, ...]) -> Element:
    found = document.root.all(*kinds)
    if not found:
        kind = document.root.get("type")[:40]
        raise MeshFileError(f"expected a VTK {' or '.join(kinds)}, but the type is {kind!r}")
    return found[0]


def open_dataset(path: Location, kinds: tuple[str, ...] = KINDS + INDEX_KINDS) -> Dataset:
    document = scan(path)
    element = dataset_of(document, kinds)
    global_data = keyed(document, element.arrays("FieldData"))
    if element.tag in KINDS:
        parts = [Part(document, piece, element.tag == "PolyData") for piece in element.all("Piece")]
        if not document.is_closed:
            _check_appended(document, element)
        return Dataset(parts, global_data, element.note)
    parts = []
    for file in piece_files(path, element):
        depends_on(file)
        if not file.is_file():
            raise MeshFileNotFoundError(f"its piece {file} is missing")
        with naming(file):
            listed = open_dataset(file, (element.tag[1:],))
        parts += listed.parts
        global_data = listed.global_data | global_data
    return Dataset(parts, global_data, element.note)


def _check_appended(document: Document, element: Element) -> None:
    """Without closing tags, a file is taken only if all its arrays are whole."""
    if element.get("format") == "appended" and (array := Array(document, element)).is_overstated:
        raise MeshFileError(f"array {array.name!r} of {document.path.name}: {truncated()}")
    for child in element.children:
        _check_appended(document, child)
