"""Writing VTK XML with no gather: one file by ranges, or a piece for each rank."""

import json
import re
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import torch
from torch import Tensor

from meshdp.core.cells import (
    Cells,
    MeshBase,
    cell_layout,
    cells_of,
    own_cells,
    point_layout,
    ranks_of,
)
from meshdp.core.comm import SOLO, Group
from meshdp.core.fields import KeyPath, TensorDict, entries, key_name, leaves
from meshdp.core.files import Location, OutputKind, SharedFile, dtype_name
from meshdp.core.polytopes import plain_polygons
from meshdp.core.rows import Halo, Layout, Ragged
from meshdp.core.tensor import unwrap
from meshdp.errors import MeshError, MeshTypeError, MeshValueError
from meshdp.io._pieces import GHOSTS
from meshdp.io._sections import stored_record
from meshdp.io._shares import Share
from meshdp.io._vtk_xml.appended import append_array
from meshdp.io._vtk_xml.arrays import STORED_AS, TYPES
from meshdp.io._vtk_xml.ghosts import ghost_cells_of
from meshdp.io._vtk_xml.parts import INDEX_KINDS, dataset_of, piece_files
from meshdp.io._vtk_xml.scanning import scan
from meshdp.io._xml import NOTE

PATCH_NAMES, POINT_IDS = "patch_names", "vtkGlobalPointIds"

_TYPE_NAMES = {dtype: name for name, dtype in TYPES.items()}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_MOST_OFFSET = "9" * 20

Source = Callable[[], Tensor | Share]  # a rank's part of an array. It may communicate


class Document:
    """The XML of one file, and the arrays that go after it."""

    def __init__(self, kind: str, note: dict[str, Any], compress: bool = False) -> None:
        self.root = Element("VTKFile", type=kind, version="1.0", byte_order="LittleEndian")
        self.root.set("header_type", "UInt64")
        if compress:
            self.root.set("compressor", "vtkZLibDataCompressor")
        self.dataset = SubElement(self.root, kind, {NOTE: json.dumps(note)})
        self.compress, self.arrays = compress, list[tuple[Element, Source, bool]]()

    def add(
        self, parent: Element, key: KeyPath, dtype: torch.dtype, shape: Sequence[int], rows: Source
    ) -> Element:
        """An array with rows of this shape. A note keeps whatever VTK's attributes can't."""
        stored = STORED_AS.get(dtype, dtype)
        width = torch.Size(shape).numel() * (1 + dtype.is_complex)
        if stored not in _TYPE_NAMES or not width:
            raise MeshTypeError(f"VTK can't hold {key_name(key)}, of {dtype} and shape {(*shape,)}")
        name = xml_name("/".join(key)) or "_"
        while any(other.get("Name") == name for other in parent):
            name += "_"
        element = SubElement(parent, "DataArray", type=_TYPE_NAMES[stored], Name=name)
        element.attrib |= {"NumberOfComponents": str(width), "format": "appended"}
        _add_note(element, key=key if key != (name,) else None)
        _add_note(element, dtype=dtype_name(dtype) if dtype != stored else None)
        _add_note(element, shape=list(shape) if len(shape) > 1 or (*shape,) == (1,) else None)

        def cast(x: Tensor) -> Tensor:
            return x if dtype.is_complex else x.to(stored)

        def converted() -> Tensor | Share:
            if isinstance(own := rows(), Share):
                return own._replace(rows=lambda start, stop: cast(own.rows(start, stop)))  # type: ignore[union-attr]
            return cast(own)

        self.arrays.append((element, converted, parent.tag == "FieldData"))
        return element

    def text(self) -> bytes:
        indent(self.root)
        return b'<?xml version="1.0"?>\n' + tostring(self.root, "unicode").encode() + b"\n"

    def _head(self) -> bytes:
        return self.text().removesuffix(b"</VTKFile>\n")

    def save(self, path: Location, writers: Group, everyone: Group) -> None:
        """`writers` share the file. `everyone` is writing some file, and agrees on errors."""
        for element, _, _ in self.arrays:
            element.set("offset", _MOST_OFFSET)
        room, opening = len(self._head()), b'  <AppendedData encoding="raw">\n   _'
        with SharedFile(path, writers, everyone) as file:
            file.end = start = room + len(opening)
            for element, rows, is_global in self.arrays:
                element.set("offset", str(file.end - start))
                mine: Any = rows()
                append_array(
                    file, mine[:0] if is_global and writers.rank else mine, writers, self.compress
                )
            file.append_once(b"\n  </AppendedData>\n</VTKFile>\n")
            file.write_at(0, self._head().ljust(room) + opening)


def _add_note(element: Element, **entries: Any) -> None:
    note = json.loads(element.get(NOTE, "{}")) | {k: x for k, x in entries.items() if x is not None}
    if note:
        element.set(NOTE, json.dumps(note))


def new_document(mesh: MeshBase, path: Location, compress: bool) -> tuple[Document, dict[str, Any]]:
    """With the mesh's global data and its note, which is given too."""
    suffix, d = path.suffix.lower(), mesh.n_manifold_dims
    kind = "PolyData" if suffix.endswith("p") else "UnstructuredGrid"
    if mesh.n_spatial_dims > 3:
        raise MeshValueError(f"VTK holds points of up to 3 dimensions, not {mesh.n_spatial_dims}")
    if d == 3 and kind == "PolyData":
        raise MeshValueError(
            f"{suffix} can't hold tetrahedra or other solids; write {suffix[:-1]}u"
        )
    note: dict[str, Any] = {"n_spatial_dims": mesh.n_spatial_dims, "n_manifold_dims": d}
    note["record"] = stored_record(mesh)
    document = Document(kind, note, compress)
    _add_global_data(document, mesh)
    return document, note


def write(
    mesh: MeshBase, path: Location, *, compress: bool = False, ghost_cells: bool | None = None
) -> None:
    suffix, d = path.suffix.lower(), mesh.n_manifold_dims
    document, note = new_document(mesh, path, compress)
    kind = document.dataset.tag
    cells = plain_polygons(mesh) if kind == "PolyData" else own_cells(cells_of(mesh))
    if not suffix.startswith(".p"):
        _add_piece(document, mesh, cells, mesh.n_points, cell_layout(mesh), unwrap, unwrap)
        document.save(path, ranks_of(mesh), ranks_of(mesh))
        return
    if POINT_IDS in mesh.point_data or GHOSTS in mesh.point_data or GHOSTS in mesh.cell_data:
        raise MeshValueError(f"{suffix} needs the names {POINT_IDS} and {GHOSTS} for itself")
    piece = _add_own_piece(document, mesh, cells, d == 3 if ghost_cells is None else ghost_cells)
    # A new folder each time, so that the old index stays whole until it is replaced.
    group = ranks_of(mesh)
    folder = folder_prefix(path) + group.broadcast_object(secrets.token_hex(4))
    names = [f"{folder}/{rank}.{suffix[2:]}" for rank in range(group.size)]
    with group.agreed():
        (path.parent / folder).mkdir(exist_ok=True)
    document.save(path.parent / names[group.rank], SOLO, group)
    if group.rank == 0:
        note |= {"numbered": True, "sizes": [mesh.n_points, mesh.n_cells]}
        path.write_bytes(_index(kind, note, piece, names).text())


def xml_name(name: str) -> str:
    return _NOT_XML.sub("_", name)


def folder_prefix(path: Location) -> str:
    return xml_name(path.stem)[:56] + "_pieces_"


def _piece_folders(path: Location) -> list[str]:
    """The folder of pieces that meshdp wrote for an index. A damaged one names none."""
    ours = re.escape(folder_prefix(path)) + "[0-9a-f]{8}"
    with suppress(MeshError):
        folders = {file.parent for file in piece_files(path, dataset_of(scan(path), INDEX_KINDS))}
        return [f.name for f in folders if f.parent == path.parent and re.fullmatch(ours, f.name)]
    return []


OUTPUT = OutputKind(companions=_piece_folders)


def _add_global_data(document: Document, mesh: MeshBase) -> None:
    section = SubElement(document.dataset, "FieldData")

    def add_texts(key: KeyPath, texts: Any) -> Element:
        if not all(isinstance(text, str) and "\0" not in text for text in texts):
            raise MeshTypeError(f"VTK can't hold {key_name(key)}: it is not plain text")
        joined = "".join(text + "\0" for text in texts).encode()
        data = torch.tensor(list(joined), dtype=torch.uint8, device="cpu")
        element = document.add(section, key, torch.uint8, (), lambda: data)
        element.tag = "Array"
        element.attrib |= {"type": "String", "NumberOfTuples": str(len(texts))}
        return element

    def add_tensor(key: KeyPath, x: Tensor) -> None:
        rows = x if x.ndim and x.numel() else x.reshape(-1)
        element = document.add(section, key, x.dtype, rows.shape[1:], lambda: rows)
        element.set("NumberOfTuples", str(len(rows)))
        _add_note(element, whole=None if rows.shape == x.shape else list(x.shape))

    if mesh.patch_names or PATCH_NAMES in mesh.global_data:
        _add_note(add_texts((PATCH_NAMES,), mesh.patch_names), key=["", PATCH_NAMES])
    for key, x in entries(mesh.global_data):
        if isinstance(x, Tensor):
            add_tensor(key, x)
        elif isinstance(x.data, list):
            _add_note(add_texts(key, x.data), list=True)
        else:
            add_texts(key, [x.data])


def _add_piece(
    document: Document,
    mesh: MeshBase,
    cells: Cells,
    n_points: int,
    layout: Layout,
    point_rows: Callable[[Tensor], Tensor],
    rows_of_cells: Callable[[Tensor], Tensor],
) -> Element:
    """`layout` is that of `cells` in this file. The functions give a field's rows in it."""
    d, is_polydata = mesh.n_manifold_dims, document.dataset.tag == "PolyData"
    section = ("Verts", "Lines", "Polys")[d] if is_polydata else "Cells"
    piece = SubElement(document.dataset, "Piece", NumberOfPoints=str(n_points))
    piece.set(f"NumberOf{section}", str(layout.total))

    def add_fields(tag: str, data: TensorDict, rows: Callable[[Tensor], Tensor]) -> None:
        parent = SubElement(piece, tag)
        for key, x in leaves(data):
            document.add(parent, key, x.dtype, x.shape[1:], partial(rows, x))

    def points() -> Tensor:
        return torch.nn.functional.pad(point_rows(mesh.points), (0, 3 - mesh.n_spatial_dims))

    add_fields("PointData", mesh.point_data, point_rows)
    add_fields("CellData", mesh.cell_data, rows_of_cells)
    document.add(SubElement(piece, "Points"), ("Points",), mesh.points.dtype, (3,), points)
    _add_cells(document, SubElement(piece, section), cells, layout.group, mesh)
    return piece


def _add_cells(
    document: Document, parent: Element, cells: Cells, writers: Group, mesh: MeshBase
) -> None:
    """Polyhedra's faces are in the layout that every version of VTK reads."""

    def add_lists(rows: Ragged, name: str, ends_name: str) -> None:
        values = Layout.of_local(writers, len(rows.values))
        dtype = (
            torch.int32
            if ranks_of(mesh).max(max(mesh.n_points, values.total)) < 1 << 31
            else torch.int64
        )
        document.add(parent, (name,), dtype, (), lambda: rows.values)
        document.add(
            parent,
            (ends_name,),
            dtype,
            (),
            lambda: rows.sizes.cumsum(0).add_(values.start).masked_fill_(rows.sizes == 0, -1),
        )

    add_lists(cells.corners, "connectivity", "offsets")
    if parent.tag == "Cells":
        document.add(parent, ("types",), torch.uint8, (), lambda: cells.types)
    if ranks_of(mesh).any(len(cells.faces) > 0):
        add_lists(cells.face_stream(), "faces", "faceoffsets")


def _add_own_piece(document: Document, mesh: MeshBase, cells: Cells, with_ghosts: bool) -> Element:
    """This rank's cells and any ghost cells after them, with its points and those they use."""
    ghosts, own, n_own = None, cell_layout(mesh), len(cells)
    if with_ghosts and ranks_of(mesh).size > 1:
        ids = ghost_cells_of(mesh, cells.corners)
        ghosts, cells = Halo(ids, own), cells.fetched(torch.cat([own.ids(ids.device), ids]), own)

    def rows_of_cells(x: Tensor) -> Tensor:
        if ghosts is None:
            return unwrap(x)
        return torch.cat([unwrap(x), ghosts.take(unwrap(x))])

    halo = Halo(cells.ids().long(), point_layout(mesh))
    cells, layout = cells.with_ids(halo.index), Layout.dense(len(cells))
    piece = _add_piece(
        document, mesh, cells, halo.n_rows, layout, lambda x: halo.gather(unwrap(x)), rows_of_cells
    )
    _add_note(piece, own=[halo.own.start, halo.own.stop])
    point_data, cell_data = piece[:2]
    point_data.set("GlobalIds", POINT_IDS)
    document.add(point_data, (POINT_IDS,), torch.int64, (), lambda: halo.global_ids)
    point_data[-1].set("IdType", "1")
    if ghosts is not None:
        document.add(cell_data, (GHOSTS,), torch.uint8, (), lambda: layout.ids("cpu") >= n_own)
    return piece


def _index(kind: str, note: dict[str, Any], piece: Element, names: list[str]) -> Document:
    document = Document("P" + kind, note)
    has_ghosts = any(array.get("Name") == GHOSTS for array in piece[1])
    document.dataset.set("GhostLevel", str(int(has_ghosts)))
    for section in piece[:3]:
        listed = SubElement(document.dataset, "P" + section.tag, section.attrib)
        for array in section:
            kept = ("type", "Name", "NumberOfComponents", "IdType")
            SubElement(listed, "PDataArray", {k: x for k, x in array.items() if k in kept})
    for name in names:
        SubElement(document.dataset, "Piece", Source=name)
    return document
