"""The <Piece> elements of a VTK XML file, or of the files that a .pvtu or .pvtp lists."""

from typing import Any, NamedTuple

from meshdp.core.cells import POLY_LINE, POLY_VERTEX, POLYGON, STRIP
from meshdp.core.fields import KeyPath
from meshdp.core.files import (
    Location,
    depends_on,
    naming,
)
from meshdp.errors import MeshFileError, MeshFileNotFoundError
from meshdp.io._vtk_xml.arrays import Array
from meshdp.io._vtk_xml.payload import truncated
from meshdp.io._vtk_xml.scanning import Document, Element, scan

KINDS = ("UnstructuredGrid", "PolyData")
INDEX_KINDS = ("PUnstructuredGrid", "PPolyData")
# PolyData's lists of cells, in the order of its cell data.
SECTIONS = {"Verts": POLY_VERTEX, "Lines": POLY_LINE, "Polys": POLYGON, "Strips": STRIP}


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

    def check_counts(self) -> None:
        """Refuse counts that the arrays' own headers don't bear out."""
        if self.n_points and self.points is not None:
            self.points.require_rows(self.n_points)
        for section, count in self.counts.items():
            if count:
                self.array(section, "offsets").require_rows(count)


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
