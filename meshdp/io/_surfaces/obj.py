"""Wavefront OBJ: points, lines and polygons, with groups as patches."""

import re

import numpy as np
import torch

from meshdp.core.cells import POLY_LINE, POLY_VERTEX, POLYGON, MeshBase, ranks_of
from meshdp.core.files import Location
from meshdp.errors import MeshFileError, MeshValueError
from meshdp.io._origins import HEAD_BYTES, orientation_mark, origin_of
from meshdp.io._pieces import Piece, Request
from meshdp.io._sections import (
    Rows,
    own_patch_ids,
    own_polygons,
    own_rows,
    points_in_3d,
    text_rows,
    write_sections,
)
from meshdp.io._text import Text, read_chunks, spans

_CELL_WORDS = "p", "l", "f"  # by dimension
_CELL_TYPES = np.array([POLY_VERTEX, POLY_LINE, POLYGON], np.uint8)
_VERTEX, _GROUP, _OBJECT = 3, 4, 5
_APPEARANCE = (
    *("vt", "vn", "vp", "vc", "s", "mg", "usemtl", "mtllib", "usemap", "maplib", "lod"),
    *("bevel", "c_interp", "d_interp", "shadow_obj", "trace_obj", "ctech", "stech"),
)
_WORDS = (*_CELL_WORDS, "v", "g", "o", *_APPEARANCE)
_FREE_FORM = "cstype", "curv", "curv2", "surf", "deg"
_NO_GROUP = "default"
_COMMENT_AFTER_NAME = re.compile(r"(^|\s)#(\s.*)?$")  # but "Part #2" is a name


def read(path: Location, request: Request) -> Piece:
    parser = _Parser()
    for text in read_chunks(path, comment=b"#", continued=True):
        parser.add(text)
    piece = parser.piece()
    with path.open("rb") as file:
        piece.origin = origin_of(file.readline(HEAD_BYTES))
    return piece


class _Parser:
    def __init__(self) -> None:
        self.n_points = self.n_cells = 0
        self.points: list[np.ndarray] = []
        self.colors: list[np.ndarray] = []
        self.cells: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []  # ids, types, sizes
        self.names: dict[int, list[tuple[str, int]]] = {_GROUP: [], _OBJECT: []}  # with first cell
        self.highest = 0, 0  # index, and its line

    def add(self, text: Text) -> None:
        kinds = text.classify(_WORDS)
        if (kinds < 0).any():
            curved = text.classify(_FREE_FORM) >= 0
            text.require(~curved, text.first, "free-form geometry is not supported")
            text.require(kinds >= 0, text.first, "not an OBJ keyword")
        vertices, cells = np.flatnonzero(kinds == _VERTEX), np.flatnonzero(kinds < _VERTEX)
        self.points.append(text.columns(vertices, 1, 3))
        self.colors.append(text.columns(vertices[text.counts[vertices] >= 7], 4, 3))
        self._add_cells(text, cells, kinds[cells], self.n_points + np.searchsorted(vertices, cells))
        for row in np.flatnonzero((kinds == _GROUP) | (kinds == _OBJECT)).tolist():
            name = _COMMENT_AFTER_NAME.sub("", text.rest_of_line(row)).strip() or _NO_GROUP
            self.names[kinds[row]].append((name, self.n_cells + int(np.searchsorted(cells, row))))
        self.n_points += len(vertices)
        self.n_cells += len(cells)

    def _add_cells(
        self, text: Text, rows: np.ndarray, dims: np.ndarray, points_before: np.ndarray
    ) -> None:
        sizes = text.counts[rows] - 1
        text.require(sizes > dims, text.first[rows], "too few vertices")
        tokens = spans(text.first[rows] + 1, sizes)
        ids = text.numbers(tokens, np.int64, until=b"/")
        text.require(ids != 0, tokens, "vertex indices start at 1")
        if len(ids) and ids.max() > self.highest[0]:
            self.highest = int(ids.max()), text.line_of(tokens[ids.argmax()])
        if (ids < 0).any():
            ids = np.where(ids < 0, ids + 1 + np.repeat(points_before, sizes), ids)
            text.require(ids > 0, tokens, "a negative index reaches before the first vertex")
        self.cells.append((ids - 1, _CELL_TYPES[dims], sizes))

    def piece(self) -> Piece:
        if not self.n_points:
            raise MeshFileError("the file has no vertices")
        index, line = self.highest
        if index > self.n_points:
            raise MeshFileError(
                f"line {line}: vertex index {index} is out of range; "
                f"the file has {self.n_points} vertices"
            )
        piece = Piece(np.concatenate(self.points))
        if self.n_cells:
            piece.connectivity, piece.types, piece.sizes = map(np.concatenate, zip(*self.cells))
        colors = np.concatenate(self.colors)
        if len(colors) == self.n_points:
            piece.point_data["color"] = colors
        for runs in self.names.values():  # objects serve where there are no groups
            if self.n_cells and any(name != _NO_GROUP for name, _ in runs):
                piece.cell_data["patch_id"], piece.patch_names = _patches(runs, self.n_cells)
                break
        return piece


def _patches(runs: list[tuple[str, int]], n_cells: int) -> tuple[np.ndarray, list[str]]:
    names, starts = zip((_NO_GROUP, 0), *runs)
    sizes = np.diff([*starts, n_cells])
    if not any(size for name, size in zip(names, sizes) if name == _NO_GROUP):
        known = [name for name in names if name != _NO_GROUP]
    else:  # it comes first only if it holds the first cells
        known = list(names[0 if sizes[0] else 1 :])
    ids = {name: index for index, name in enumerate(dict.fromkeys(known))}
    return np.repeat([ids.get(name, 0) for name in names], sizes), list(ids)


def write(mesh: MeshBase, path: Location) -> None:
    """Points, cells and patches, in the mesh's order."""
    if mesh.n_manifold_dims > 2:
        raise MeshValueError("OBJ holds no volume cells; write get_boundary_mesh()")
    points, (cells, style) = own_rows(points_in_3d(mesh, "OBJ")), own_polygons(mesh, 1, torch.int64)
    ids, names = own_patch_ids(mesh)
    number = " %r" if points.dtype == np.float64 else " %.9g"
    line = f"{_CELL_WORDS[mesh.n_manifold_dims]} {style}\n"
    title = f"# OBJ from {orientation_mark(mesh.orientation) or 'meshdp'}\n"
    sections: list[bytes | Rows] = [title.encode(), text_rows(f"v{number * 3}\n", points)]
    if ids is None:
        sections.append(text_rows(line, cells))
    else:
        headings = np.array([f"g {name}\n" for name in names], dtype=object)
        sections.append("".join(headings).encode())  # fixes the patches' order, empty ones too
        ends = ranks_of(mesh).all_gather_ints([int(ids[-1]) if len(ids) else -1])
        previous = next((n for (n,) in reversed(ends[: ranks_of(mesh).rank]) if n >= 0), -1)
        changes = np.diff(ids, prepend=previous) != 0
        sections.append(
            text_rows("%s" + line, np.where(changes, headings[ids], "")[:, None], cells)
        )
    write_sections(path, ranks_of(mesh), sections)
