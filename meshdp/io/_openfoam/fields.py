"""Field files: which there are, their values inside, and each patch's condition."""

from __future__ import annotations

import re
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from meshdp.errors import MeshFileError
from meshdp.io._openfoam.case import Case
from meshdp.io._openfoam.dictionaries import Dictionary, Patterns, Unknown
from meshdp.io._openfoam.files import WIDTHS, File, is_count
from meshdp.io._openfoam.lists import Repeated, Table
from meshdp.io._openfoam.parts import Part
from meshdp.io._openfoam.patches import Patch
from meshdp.io._openfoam.sources import Source

_CLASS = re.compile(
    r"(vol|point|surface)(Scalar|Vector|SphericalTensor|SymmTensor|Tensor)Field(::Internal)?"
)
_DIMENSIONS = re.compile(rb"\bdimensions\s*\[(\s*(?:-?\d{1,3}(?:\.\d+)?\s+){4,6}-?\d{1,3})\s*\]")
_FLUX = re.compile("phi|flux", re.IGNORECASE)
_HEAD = 1 << 12  # bytes in which a header must start
_AS_VTK = [0, 3, 5, 1, 4, 2]  # OpenFOAM has xx xy xz yy yz zz, and VTK xx yy zz xy yz xz
_AS_INSIDE = Dictionary(None, {"type": ["zeroGradient"]})


class NotEvaluatedError(MeshFileError):
    """A value needs code to be run, or something that the case doesn't hold."""


class UnmarkedFileError(MeshFileError):
    """It doesn't say what it is, so it is at fault only if it was meant for a field."""

    is_empty = False


class FieldKind(NamedTuple):
    rows: str  # "cell", "point" or "face"
    width: int
    dimensions: tuple[float, ...] | None = None  # all zero where one is not of mass, length or time
    is_flux: bool = False  # its sign follows its face's direction
    si_powers: tuple[float, ...] | None = None  # in that case, all seven

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.width == 1 else (self.width,)


def item_of(field_class: str) -> str:
    """Such as "vector", or nothing for another of OpenFOAM's classes."""
    found = _CLASS.fullmatch(field_class)
    return found[2][0].lower() + found[2][1:] if found else ""


def in_vtk_order(rows: Any) -> Any:
    return rows[:, _AS_VTK] if rows.shape[1] == 6 else rows


def _dimensions(head: bytes) -> dict[str, Any]:
    if not (found := _DIMENSIONS.search(head)):
        return {}
    powers = (*map(float, found[1].split()), 0.0, 0.0)[:7]
    if any(powers[3:]):
        return {"dimensions": (0.0,) * 3, "si_powers": powers}
    return {"dimensions": powers[:3]}


def _kind_of(source: Source) -> FieldKind | None:
    """None for one of OpenFOAM's files that is no field."""
    head = source.read(0, _HEAD)
    if b"FoamFile" not in head and not head.startswith(b"/*--"):
        is_empty = not head.strip(b"\0 \t\r\n")  # a crash may leave zeros
        fault = "is empty" if is_empty else "is cut short or is no field: it has no header"
        error = UnmarkedFileError(f"{source.name} {fault}")
        error.is_empty = is_empty
        raise error
    if not (file := File(source)).header:
        raise file.error("it has no header")
    if not (kind := _CLASS.fullmatch(file.kind)):
        return None
    rows = {"vol": "cell", "point": "point", "surface": "face"}[kind[1]]
    said = re.search(rb"\boriented\s+(\w+)", head)  # only OpenFOAM.com's releases say so
    is_flux = said[1] == b"oriented" if said else bool(_FLUX.search(file.header.get("object", "")))
    width = WIDTHS[item_of(file.kind)]
    return FieldKind(rows, width, is_flux=is_flux and rows == "face", **_dimensions(head))


def listed_fields(
    case: Case, names: list[str] | None = None, part: int | None = None
) -> dict[str, FieldKind | MeshFileError]:
    """By the first header that tells. A damaged one matters only if its field is read."""
    found: dict[str, FieldKind | MeshFileError] = {}
    for name in case.field_names(part) if names is None else names:
        sources = case.field_sources(name, part)
        while not isinstance(found.get(name), FieldKind):
            try:
                if (source := next(sources, None)) is None or not (kind := _kind_of(source)):
                    break
                found[name] = kind
            except MeshFileError as error:
                found.setdefault(name, error)
    return found


class Field:
    """One part's file of a field."""

    def __init__(self, part: Part, name: str, kind: FieldKind) -> None:
        file = part.case.field_file(part.index, name)
        self._part, self._label, self.kind = part, file.source.name, kind
        self._entries = part.case.parser().parse(file)
        self._is_inner = file.kind.endswith("::Internal")
        for key in ["value"] if self._is_inner else ["internalField", "boundaryField"]:
            if key not in self._entries and not self._entries.unknown:
                raise MeshFileError(f"{self._label} is truncated or damaged: it has no {key}")
        self._uniform: dict[tuple, np.ndarray] = {}

    def inside(self, dtype: torch.dtype) -> Tensor:
        """The part's share of the values on its cells, points or inner faces, as `(n, width)`."""
        part, key = self._part, "internalField"
        count = part.n_inner if self.kind.rows == "face" else part.count(self.kind.rows)
        table = self.table(self._entries, "value" if self._is_inner else key, count)
        start, stop = self._part.share(count)
        return in_vtk_order(table.floats(start, stop, dtype).reshape(stop - start, self.kind.width))

    @cached_property
    def _conditions(self) -> tuple[Dictionary, dict[str, int], Patterns]:
        """With each key's place among them."""
        listed = self._entries.get("boundaryField")
        listed = listed if isinstance(listed, Dictionary) else Dictionary()
        return listed, dict(zip(listed, range(len(listed)))), Patterns(listed, self._label)

    def named_condition(self, name: str) -> Dictionary | None:
        """The one under a patch's own name."""
        found = self._conditions[0].get(name)
        return found if isinstance(found, Dictionary) else None

    def condition(self, patch: Patch) -> Dictionary:
        """By the patch's name, or else its group, or else a pattern. Later entries win."""
        if self._is_inner:
            return _AS_INSIDE
        listed, places, patterns = self._conditions
        if isinstance(found := listed.get(patch.name), Dictionary):
            return found
        if groups := [key for key in patch.groups if isinstance(listed.get(key), Dictionary)]:
            return listed[max(groups, key=places.__getitem__)]
        if not isinstance(found := patterns.matching(patch.name), Dictionary):
            found = Dictionary()
            found.unknown = listed.unknown
        return found

    def table(self, entries: Dictionary, key: str, count: int, width: int = 0) -> Table:
        """An entry that must have `count` rows, as wide as the field's by default."""
        width = width or self.kind.width
        if not isinstance(tokens := entries.get(key), list):
            raise NotEvaluatedError(entries.unknown.text if entries.unknown else f"no {key}")
        table = self._table(tokens, key, count, width)
        if table.count != count or (count and table.width != width):
            mesh = self._part.case.mesh_label(self._part.index, "")
            raise MeshFileError(
                f"{self._label} doesn't fit {mesh}: its {key} has {table.count} rows of "
                f"{table.width}, but the mesh needs {count} of {width}"
            )
        return table

    def _table(self, tokens: list[Any], key: str, count: int, width: int) -> Table:
        if (row := self._uniform.get(tuple(tokens))) is not None:
            return Repeated(count, row)
        for token in tokens:
            if isinstance(token, Unknown):
                raise NotEvaluatedError(token.text)
        if tokens and isinstance(tokens[-1], Table):
            return tokens[-1]
        if "[" in tokens:
            raise NotEvaluatedError("a value with units")
        is_listed = tokens[:1] == ["nonuniform"]
        words = tokens[is_listed or tokens[:1] in (["uniform"], ["constant"]) :]
        words = [word for word in words if not str(word).startswith("List<")]
        is_repeated = not is_listed or "{" in words
        if is_listed and words and is_count(words[0]):
            count, words = int(words[0]), words[1:]
        try:
            numbers = np.array([x for x in words if x not in ("(", ")", "{", "}")], float)
            if not is_listed:
                self._uniform[tuple(tokens)] = numbers
            if is_repeated:
                return Repeated(count, numbers)
            return _Given(numbers.reshape(-1, width))
        except (ValueError, TypeError):
            shown = " ".join(x for x in tokens[:8] if isinstance(x, str))[:60]
            raise MeshFileError(f"{self._label} is damaged: its {key} is {shown!r}") from None


class _Given(Table):
    """A short list with no type before it."""

    def __init__(self, values: np.ndarray) -> None:
        self._values, (self.count, self.width) = values, values.shape

    def rows(self, start: int, stop: int) -> np.ndarray:
        return self._values[start:stop].copy()
