"""SU2's native ASCII mesh. Its markers are the patches of the boundary, one dimension down."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from meshdp.core.cells import HEXAHEDRON, LINE, PYRAMID, QUAD, TETRAHEDRON, TRIANGLE, VERTEX, WEDGE
from meshdp.errors import MeshFileError
from meshdp.io._pieces import Piece, Request
from meshdp.io._text import Text, read_chunks, spans

_COUNTS = "NDIME", "NZONE", "NMARK"
_TABLES = "NPOIN", "NELEM", "MARKER_ELEMS"
_TAG = "MARKER_TAG"
_SIZES = np.zeros(16, np.int64)  # by cell type, which SU2 numbers as VTK does
_SIZES[[VERTEX, LINE, TRIANGLE, QUAD]] = 1, 2, 3, 4
_SIZES[[TETRAHEDRON, HEXAHEDRON, WEDGE, PYRAMID]] = 4, 8, 6, 5


@dataclass
class _Table:
    keyword: str
    count: int
    line: int
    found: int = 0
    parts: list = field(default_factory=list)


class _Parser:
    def __init__(self) -> None:
        self.counts: dict[str, int] = {}
        self.tables: list[_Table] = []
        self.tags: list[str] = []
        self.is_skipping = False  # in a section that isn't the mesh, such as an FFD box

    def add(self, text: Text) -> None:
        letters = text.data[text.starts[text.first]] | 32
        keywords = np.flatnonzero((letters >= ord("a")) & (letters <= ord("z")))
        for start, stop in zip([-1, *keywords], [*keywords, len(text)]):
            if start >= 0:
                self._add_keyword(text, start)
            if start + 1 < stop and not self.is_skipping:
                self._add_rows(text, np.arange(start + 1, stop))

    def _add_keyword(self, text: Text, row: int) -> None:
        word = text.word(text.first[row]).upper()
        if word == _TAG:
            self.tags.append(text.rest_of_line(row).partition("%")[0].strip("= \t"))
        elif word in _COUNTS or word in _TABLES:
            count = int(text.columns(np.array([row]), 1, 1, np.int64)[0, 0])
            if word == "NZONE" and count > 1:
                raise MeshFileError(f"the file has {count} zones; split it into one file for each")
            self.counts[word] = count
            if word in _TABLES:
                self.tables.append(_Table(word, count, text.line_of(text.first[row])))
        self.is_skipping = word not in _TABLES and not (word == "SEND_TO" and self.tables)

    def _add_rows(self, text: Text, rows: np.ndarray) -> None:
        if not self.tables or self.counts.get("NDIME") not in (2, 3):
            raise text.error(text.first[rows[0]], "expected NDIME= 2 or 3, then NELEM= or NPOIN=")
        table, dim = self.tables[-1], self.counts["NDIME"]
        table.found += len(rows)
        if table.keyword == "NPOIN":
            table.parts.append(text.columns(rows, 0, dim))
            return
        first = text.first[rows]
        types = text.numbers(first, np.int64).clip(0, len(_SIZES) - 1)
        sizes = _SIZES[types]
        text.require(sizes > 0, first, "not an SU2 element type")
        text.require(text.counts[rows] > sizes, first, "too few points for the element type")
        table.parts.append((text.numbers(spans(first + 1, sizes), np.int64), types, sizes))


def read(path: Path, request: Request) -> Piece:
    parser = _Parser()
    for text in read_chunks(path, comment=b"%", separators=b"="):
        parser.add(text)
    for table in parser.tables:
        if table.found != table.count:
            raise MeshFileError(
                f"line {table.line}: {table.keyword}= {table.count} is followed by {table.found} "
                "rows; the file is truncated or damaged"
            )
    points, elements, markers = ([t for t in parser.tables if t.keyword == k] for k in _TABLES)
    for word in ("NDIME", "NELEM", "NPOIN", "NMARK"):
        if word not in parser.counts:
            raise MeshFileError(f"the file has no {word}=; it is truncated, or not an SU2 mesh")
    if not parser.counts["NMARK"] == len(markers) == len(parser.tags):
        raise MeshFileError(f"NMARK= {parser.counts['NMARK']}, but {len(markers)} markers follow")
    if len(points) > 1 or len(elements) > 1 or not points[0].count:
        raise MeshFileError("expected one NELEM= and one NPOIN= with points")
    piece = Piece(np.concatenate(points[0].parts), patch_names=list(dict.fromkeys(parser.tags)))
    tables = elements + markers
    if parts := [part for table in tables for part in table.parts]:
        piece.connectivity, piece.types, piece.sizes = map(np.concatenate, zip(*parts))
        ids = [-1, *map(piece.patch_names.index, parser.tags)]
        piece.cell_data["patch_id"] = np.repeat(ids, [table.count for table in tables])
    return piece
