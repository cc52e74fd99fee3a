"""STL. Binary files are read by range; in ASCII ones, named solids are patches."""

from collections.abc import Iterator

import numpy as np

from meshdp.core import warn
from meshdp.core.cells import TRIANGLE, corner_halo, ranks_of
from meshdp.core.files import Location
from meshdp.core.tensor import unwrap
from meshdp.errors import MeshFileError, MeshValueError
from meshdp.io._encodings import encoding_of
from meshdp.io._origins import orientation_mark, origin_of
from meshdp.io._pieces import FileInfo, Piece, Request
from meshdp.io._sections import (
    Rows,
    batches,
    own_patch_ids,
    own_rows,
    points_in_3d,
    text_rows,
    write_sections,
)
from meshdp.io._text import Text, read_chunks
from meshdp.mesh import Mesh

_HEADER_BYTES = 84
_RECORD = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_WORDS = "solid", "facet", "outer", "vertex", "endloop", "endfacet", "endsolid", "color", "end"
_SOLID, _FACET, _OUTER, _VERTEX, _END_LOOP, _END_FACET, _END_SOLID, _COLOR, _END = range(9)
_MAY_FOLLOW = {
    _SOLID: (_FACET, _END_SOLID),
    _FACET: (_OUTER,),
    _OUTER: (_VERTEX,),
    _VERTEX: (_VERTEX, _END_LOOP),
    _END_LOOP: (_END_FACET,),
    _END_FACET: (_FACET, _END_SOLID),
    _END_SOLID: (_SOLID,),
}
_GRAMMAR = np.array([[after in _MAY_FOLLOW[word] for after in range(7)] for word in range(7)])


def read(path: Location, request: Request) -> Piece | None:
    count = _binary_count(path)
    if count is None:
        return _read_ascii(path) if request.group.rank == 0 else None
    start, stop = request.rows(count)
    corners = np.empty((stop - start, 3, 3), np.float32)
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
        file.seek(_HEADER_BYTES + start * _RECORD.itemsize)
        for rows in batches(stop - start):
            data = file.read((rows.stop - rows.start) * _RECORD.itemsize)
            corners[rows] = np.frombuffer(data, _RECORD)["corners"]
    return _soup(corners.reshape(-1, 3), 3 * start, header)


def describe(path: Location) -> FileInfo | None:
    count = _binary_count(path)
    return None if count is None else FileInfo(3 * count, count, {}, {}, {}, [])


def _soup(corners: np.ndarray, first_id: int, remark: bytes) -> Piece:
    ids = np.arange(first_id, first_id + len(corners)).reshape(-1, 3)
    return Piece(corners, ids, TRIANGLE, weld=True, origin=origin_of(remark))


def _binary_count(path: Location) -> int | None:
    """The number of triangles, or None for ASCII. A binary header may start with "solid" too."""
    size = path.stat().st_size
    with path.open("rb", buffering=0) as file:
        head = file.read(_HEADER_BYTES + _RECORD.itemsize)
    count = int.from_bytes(head[80:_HEADER_BYTES], "little")
    extra = size - _HEADER_BYTES - count * _RECORD.itemsize
    if extra != 0 and (b"\0" not in head or encoding_of(head).startswith("utf-16")):
        return None
    if size < _HEADER_BYTES:
        raise MeshFileError(f"truncated: a binary STL header has 84 bytes, and the file {size}")
    if not 0 <= extra < _RECORD.itemsize:
        raise MeshFileError(
            f"{'truncated' if extra < 0 else 'damaged'}: the binary STL header gives {count} "
            f"triangles, but the file holds {(size - _HEADER_BYTES) // _RECORD.itemsize}"
            + " (or it is ASCII, and has a zero byte)"
            * (b"facet" in head)
        )
    return count


def _read_ascii(path: Location) -> Piece:
    corners, names, starts, remark = [], [], [], ""
    last, n_corners, n_facets = _END_SOLID, 0, 0
    for text in read_chunks(path, comment=b"# //"):
        kinds = _line_kinds(text)
        rows = np.flatnonzero(kinds != _COLOR)
        kinds, tokens = kinds[rows], text.first[rows]
        before = np.append(last, kinds)
        if not (fits := _GRAMMAR[before[:-1], kinds]).all():
            expected = " or ".join(repr(_WORDS[k]) for k in _MAY_FOLLOW[before[fits.argmin()]])
            raise text.error(tokens[fits.argmin()], f"expected {expected}")
        corners_so_far = n_corners + np.cumsum(kinds == _VERTEX)
        ends = np.flatnonzero(kinds == _END_LOOP)
        complete = corners_so_far[ends] == 3 * (n_facets + 1 + np.arange(len(ends)))
        text.require(complete, tokens[ends], "a facet must have 3 vertices")
        for at in np.flatnonzero(kinds == _SOLID):
            names.append(text.rest_of_line(rows[at]))
            starts.append(corners_so_far[at] // 3)
        for row in rows[kinds == _END_SOLID][-1:]:
            remark = text.rest_of_line(row)
        vertices = rows[kinds == _VERTEX]
        text.require(text.counts[vertices] == 4, text.first[vertices], "expected 3 numbers")
        corners.append(text.columns(vertices, 1, 3))
        last, n_corners, n_facets = before[-1], n_corners + len(vertices), n_facets + len(ends)
    if not names:
        raise MeshFileError("not an STL file: it has no 'solid'")
    if last != _END_SOLID:
        raise MeshFileError(f"truncated: no 'endsolid' follows the {n_facets} facets")
    piece = _soup(np.concatenate(corners), 0, remark.encode())
    if names != [""]:
        names = [name or f"patch{index}" for index, name in enumerate(names)]
        ids = {name: index for index, name in enumerate(dict.fromkeys(names))}
        sizes = np.diff([*starts, n_facets])
        piece.cell_data["patch_id"] = np.repeat([ids[name] for name in names], sizes)
        piece.patch_names = list(ids)
    return piece


def _line_kinds(text: Text) -> np.ndarray:
    kinds = text.classify(_WORDS)
    split = np.flatnonzero((kinds == _END) & (text.counts > 1))  # "end loop" and the like
    second = text.classify(("loop", "facet", "solid"), text.first[split] + 1)
    kinds[split] = np.where(second < 0, -1, _END_LOOP + second)
    text.require((kinds >= 0) & (kinds != _END), text.first, "not an STL keyword")
    return kinds


def write(mesh: Mesh, path: Location, *, binary: bool = True) -> None:
    """Binary STL is float32. ASCII keeps the precision, and groups the cells into named solids."""
    if mesh.n_manifold_dims != 2:
        raise MeshValueError(
            f"STL holds triangles, not cells of dimension {mesh.n_manifold_dims}"
            + "; write get_boundary_mesh()" * (mesh.n_manifold_dims == 3)
        )
    if binary and mesh.n_cells >= 1 << 32:
        raise MeshValueError("binary STL holds fewer than 2^32 triangles")
    points = own_rows(corner_halo(mesh).gather(unwrap(points_in_3d(mesh, "STL"))))
    cells = own_rows(corner_halo(mesh).index)
    sections: list[bytes | Rows] = []
    mark = orientation_mark(mesh.orientation)
    if binary:
        if len(mesh.patch_names) > 1 and ranks_of(mesh).rank == 0:
            warn("binary STL holds no patches; binary=False keeps them")
        header = f"binary STL from {mark or 'meshdp'}".encode().ljust(80) + mesh.n_cells.to_bytes(
            4, "little"
        )
        sections += [header, Rows(_records(points, cells), len(cells) * _RECORD.itemsize)]
    else:
        ids, names = own_patch_ids(mesh)
        if ids is None or not names:
            ids, names = np.zeros(len(cells), np.int64), [""]
        solids = np.split(cells[np.argsort(ids, kind="stable")], _run_ends(ids, len(names)))
        for name, solid in zip(names, solids):
            sections += [f"solid {name}\n".encode(), Rows(_facets(points, solid))]
            sections += [f"endsolid {name}\n".encode()]
        if mark:  # readers pass over the rest of that line
            sections[-1] = f"endsolid {names[-1]} {mark}\n".encode()
    write_sections(path, ranks_of(mesh), sections)


def _run_ends(ids: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(ids, minlength=count).cumsum()


def _normals(corners: np.ndarray) -> np.ndarray:
    edges = corners[:, 1:].astype(np.float64) - corners[:, :1]
    with np.errstate(all="ignore"):
        normals = np.cross(edges[:, 0], edges[:, 1])
        return np.nan_to_num(normals / np.linalg.norm(normals, axis=1, keepdims=True))


def _records(points: np.ndarray, cells: np.ndarray) -> Iterator[bytes]:
    for rows in batches(len(cells)):
        corners = points[cells[rows]]
        records = np.zeros(len(corners), _RECORD)
        records["normal"], records["corners"] = _normals(corners), corners
        yield records.tobytes()


def _facets(points: np.ndarray, cells: np.ndarray) -> Iterator[bytes]:
    number = " %r" if points.dtype == np.float64 else " %.9g"
    vertices = f"   vertex{number * 3}\n" * 3
    facet = f" facet normal %g %g %g\n  outer loop\n{vertices}  endloop\n endfacet\n"
    for rows in batches(len(cells)):
        corners = points[cells[rows]]
        yield from text_rows(facet, _normals(corners), corners.reshape(-1, 9)).chunks
