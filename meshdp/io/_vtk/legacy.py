"""Legacy `.vtk`. VTK reads it on one rank; it is written in binary, by range."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import torch

from meshdp.core.cells import MeshBase, cell_layout, ranks_of
from meshdp.core.polytopes import plain_polygons
from meshdp.core.rows import Layout
from meshdp.io._sections import Rows, binary_rows, own_rows, points_in_3d, write_sections
from meshdp.io._vtk.fields import tables_of
from meshdp.io._vtk.foreign import read

__all__ = ["read", "write"]

_TYPE_NAMES = {
    "int8": "signed_char",
    "uint8": "unsigned_char",
    "int16": "short",
    "uint16": "unsigned_short",
    "int32": "int",
    "uint32": "unsigned_int",
    "int64": "vtktypeint64",
    "uint64": "vtktypeuint64",
    "float32": "float",
    "float64": "double",
}
_POLYDATA_LISTS = "VERTICES", "LINES", "POLYGONS"


def write(mesh: MeshBase, path: Path) -> None:
    """Version 5.1: POLYDATA, or an UNSTRUCTURED_GRID for solids."""
    points, cells = own_rows(points_in_3d(mesh, "VTK")), plain_polygons(mesh)
    point_data, cell_data, global_data = tables_of(mesh)
    dim, rows, n_cells = mesh.n_manifold_dims, cell_layout(mesh), mesh.n_cells
    kind = "UNSTRUCTURED_GRID" if dim == 3 else "POLYDATA"
    sections: list[Any] = [f"# vtk DataFile Version 5.1\nmeshdp\nBINARY\nDATASET {kind}"]
    sections += _field(global_data, None)
    sections += [f"POINTS {mesh.n_points} {_TYPE_NAMES[points.dtype.name]}", _binary(points)]
    if n_cells:
        lists = cells.corners
        if len(cells.faces):  # a polyhedron's list is of its faces
            picked = torch.arange(len(cells), device=mesh.device) + len(cells) * (
                cells.face_counts > 0
            )
            lists = lists.joined(cells.face_stream()).take(picked)
        ids = Layout.of_local(rows.group, len(lists.values))
        offsets = own_rows(lists.offsets[int(rows.group.rank > 0) :] + ids.start)
        word = "CELLS" if dim == 3 else _POLYDATA_LISTS[dim]
        sections += [f"{word} {n_cells + 1} {ids.total}"]
        sections += ["OFFSETS vtktypeint64", _binary(offsets)]
        sections += ["CONNECTIVITY vtktypeint64", _binary(own_rows(lists.values.long()))]
    if n_cells and dim == 3:
        sections += [f"CELL_TYPES {n_cells}", _binary(own_rows(cells.types.int()))]
    for word, tables, count in (("CELL", cell_data, n_cells), ("POINT", point_data, mesh.n_points)):
        if tables and count:
            sections += [f"{word}_DATA {count}", *_field(tables, count)]
    lines = [part for x in sections for part in (x.encode() if isinstance(x, str) else x, b"\n")]
    write_sections(path, ranks_of(mesh), lines)


def _binary(x: np.ndarray) -> Rows:
    return binary_rows(">", x[:, None] if x.ndim == 1 else x)


def _field(tables: dict[str, Any], n_rows: int | None) -> list[Any]:
    """`n_rows` is None for global data, which all ranks hold whole."""
    sections: list[Any] = [f"FIELD FieldData {len(tables)}"] if tables else []
    for name, x in tables.items():
        word = quote(name, safe="")
        if isinstance(x, list):
            sections += [f"{word} 1 {len(x)} string", b"".join(map(_string, x))]
        else:
            width, count = x.shape[1] if x.ndim > 1 else 1, len(x) if n_rows is None else n_rows
            sections += [f"{word} {width} {count} {_TYPE_NAMES[x.dtype.name]}"]
            sections += [b"".join(_binary(x).chunks) if n_rows is None else _binary(x)]
    return sections


def _string(text: str) -> bytes:
    """The length comes first. Its top two bits, 01, say that it takes 4 bytes."""
    data = text.encode()
    return (1 << 30 | len(data)).to_bytes(4, "big") + data
