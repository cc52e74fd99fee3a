"""The parts of OpenFOAM's files, as sections that many ranks write."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from meshdp.io._openfoam.fields import in_vtk_order
from meshdp.io._openfoam.files import Style
from meshdp.io._sections import Rows, own_rows, text_rows

Sections = list[bytes | Rows]
ITEMS = {1: "scalar", 3: "vector", 6: "symmTensor", 9: "tensor"}
# A word can't be taken for a number, a macro, a directive, a comment or the end of an entry.
_WORD = re.compile(r"[A-Za-z_](?:[\w.:%+|*-]|\([\w.:,%+|*-]*(?:\([\w.:,%+|*-]*\))*\))*", re.ASCII)
_CONSTRAINT = re.compile(r"empty|wedge|overset|(symmetry|cyclic|processor|nonConformal)\w*")


def is_word(name: str) -> bool:
    return len(name) < 200 and bool(_WORD.fullmatch(name))


def is_constraint(patch_type: str) -> bool:
    """Whether every field's condition on such a patch has the patch's own type."""
    return bool(_CONSTRAINT.fullmatch(patch_type))


def class_of(rows: str, item: str) -> str:
    place = {"cell": "vol", "point": "point", "face": "surface"}[rows]
    return f"{place}{item[0].upper()}{item[1:]}Field"


def header(kind: str, name: str, style: Style, **more: str) -> bytes:
    bits = (8 * dtype.itemsize for dtype in (style.label, style.scalar))
    arch = '"{};label={};scalar={}"'.format("MSB" if style.scalar.str[0] == ">" else "LSB", *bits)
    form = "binary" if style.is_binary else "ascii"
    entries = {"version": "2.0", "format": form, "arch": arch, "class": kind, "object": name}
    lines = "".join(f"    {key:<11} {value};\n" for key, value in (entries | more).items())
    return f"FoamFile\n{{\n{lines}}}\n\n".encode()


def table_of(x: Tensor) -> np.ndarray:
    """This rank's rows, with a column for each of OpenFOAM's components."""
    rows = own_rows(x)
    # The order of a symmetric tensor's components is its own inverse.
    return in_vtk_order(rows.reshape(len(rows), x.shape[1:].numel()))


def rows_of(table: np.ndarray, item: str, style: Style) -> Rows:
    if style.is_binary:
        data = np.ascontiguousarray(table, style.label if item == "label" else style.scalar)
        return Rows([data.reshape(-1).view(np.uint8).data], data.nbytes)
    line = " ".join(["%r"] * table.shape[1])
    table = table if item == "label" else table.astype(float, copy=False)
    return text_rows(f"{line}\n" if item in ("scalar", "label") else f"({line})\n", table)


def _brackets(count: int, style: Style) -> tuple[bytes, bytes]:
    if not style.is_binary:
        return b"%d\n(\n" % count, b")\n"
    return (b"%d\n(" % count, b")\n") if count else (b"0\n", b"")


def listed(count: int, item: str, style: Style, *tables: np.ndarray) -> Sections:
    """A list of so many rows, which are all ranks' of the first table, and then of the next."""
    opening, closing = _brackets(count, style)
    return [opening, *(rows_of(table, item, style) for table in tables), closing]


def entry(key: str, count: int, item: str, style: Style, table: np.ndarray) -> Sections:
    start = f"{key} nonuniform List<{item}>\n".encode()
    return [start, *listed(count, item, style, table), b";"]


class Side(NamedTuple):
    """A field's condition on a patch, whose faces are rows `start:start + size` of the boundary."""

    name: str
    kind: str
    start: int
    size: int
    has_value: bool


def conditions(
    sides: Sequence[Side], table: np.ndarray, first: int, item: str, style: Style
) -> Sections:
    """The entries of `boundaryField`. This rank has the boundary's values from row `first` on."""

    def ends(side: Side) -> tuple[bytes, bytes]:
        start = f"    {side.name}\n    {{\n        type {side.kind};\n".encode()
        if not side.has_value:
            return start, b"    }\n"
        opening, closing = _brackets(side.size, style)
        return (
            start + f"        value nonuniform List<{item}> ".encode() + opening,
            closing + b";\n    }\n",
        )

    def own() -> Iterator[bytes]:
        for side in sides:
            low, high = max(side.start, first), min(side.start + side.size, first + len(table))
            if side.has_value and low < high:
                opening, closing = ends(side)
                yield opening * (low == side.start)
                yield from rows_of(table[low - first : high - first], item, style).chunks
                yield closing * (high == side.start + side.size)

    plain = b"".join(b"".join(ends(x)) for x in sides if not (x.has_value and x.size))
    return [plain, Rows(own())]


def dimensions_of(powers: Sequence[float] | None) -> bytes:
    """From those of mass, length and time, and of any further base units."""
    seven = (*(powers or ()), *[0] * 7)[:7]
    return f"dimensions [{' '.join(f'{n:g}' for n in seven)}];\n\n".encode()


def field_body(dimensions: bytes, inside: Sections, boundary: Sections) -> Sections:
    return [dimensions, *inside, b"\n\nboundaryField\n{\n", *boundary, b"}\n"]
