"""What a store holds, as told by its metadata."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from meshdp.core.cells import WEIGHT
from meshdp.core.fields import GROUPS, KeyPath, Record
from meshdp.core.files import Location
from meshdp.errors import MeshFileError
from meshdp.io._deals import Deal
from meshdp.io._runs import Runs, read_rows
from meshdp.io._subsamples import is_measure

MEASURE = "_effective_measure"  # PhysicsNeMo's name for our weight


class StoredArray(Protocol):
    dtype: torch.dtype
    shape: tuple[int, ...]

    def check(self) -> None:
        """Raise if it is clear without reading it that the array is not whole."""

    def read(self, runs: Runs | None) -> Tensor:
        """Some rows, or with None the whole array, on the CPU."""


@dataclass
class RawArray:
    """A file of nothing but an array's little-endian bytes. An empty array needs no file."""

    file: Location
    dtype: torch.dtype
    shape: tuple[int, ...]

    def check(self) -> None:
        expected = math.prod(self.shape) * self.dtype.itemsize
        try:
            size = self.file.stat().st_size if expected else 0
        except (FileNotFoundError, NotADirectoryError):
            raise MeshFileError(f"{self.file.name} is missing") from None
        if size != expected:
            raise MeshFileError(
                f"{self.file.name} is truncated or damaged: {size} bytes, not {expected}"
            )

    def read(self, runs: Runs | None) -> Tensor:
        out = read_rows(self.file, self, runs)
        return out.view(torch.uint8) != 0 if self.dtype == torch.bool else out


@dataclass
class Timed:
    """A field with an array for each time, so that some times can be read alone."""

    arrays: list[Any]
    axis: int

    @property
    def dtype(self) -> torch.dtype:
        return self.arrays[0].dtype

    @property
    def shape(self) -> tuple[int, ...]:
        rows = self.arrays[0].shape
        return *rows[: self.axis], len(self.arrays), *rows[self.axis :]

    def check(self) -> None:
        for array in self.arrays:
            array.check()

    def read(self, runs: Runs | None) -> Tensor:
        return torch.stack([array.read(runs) for array in self.arrays], self.axis)


@dataclass
class Value:
    """Text, or other JSON data, in `global_data`."""

    value: Any


class Copies(NamedTuple):
    """The points of each clump of dealt cells, in ascending order, for a sample to read."""

    ends: Any  # where each clump's copies end
    points: Any
    data: dict

    def arrays(self) -> list[Any]:
        return [self.ends, self.points, *arrays_in(self.data)]


@dataclass
class StoredMesh:
    """`data` maps each of `GROUPS` to a nested dict, whose leaves are arrays and Values.

    Polygons and polyhedra have their types in `cells`, and their other arrays in `lists`.
    """

    points: Any
    cells: Any
    data: dict[str, dict]
    record: Record
    lists: dict[str, Any] = field(default_factory=dict)
    dim: int = 0
    is_recorded: bool = False  # or else the record has only the patch names
    # Its "boundary" and "faces", as `as_parts` gives them. They have its points.
    attached: dict[str, "StoredMesh"] = field(default_factory=dict)
    # The orders in which the arrays with a row for each point or cell are stored. Reading such an
    # array undoes that. `lists` are in the order of the cells' places.
    point_deal: Deal | None = None
    cell_deal: Deal | None = None
    copies: Copies | None = None

    @property
    def n_manifold_dims(self) -> int:
        return self.dim if self.lists else self.cells.shape[1] - 1

    def arrays(self) -> list[Any]:
        more = [array for part in self.attached.values() for array in part.arrays()[1:]]
        more += self.copies.arrays() if self.copies else []
        return [self.points, self.cells, *self.lists.values(), *arrays_in(self.data), *more]

    def span(self) -> "Span":
        """Of all its rows."""
        points, cells = range(self.points.shape[0]), range(self.cells.shape[0])
        return Span(points, cells, self.record.patch_names, self.record.patch_types)

    def record_of(self, span: "Span") -> Record:
        return self.record._replace(
            patch_names=list(span.patch_names), patch_types=span.patch_types
        )

    def take_their_weights(self) -> None:
        if is_measure(self.data["cell_data"].get(MEASURE)) and not self.is_recorded:
            self.record = self.record._replace(weight=(WEIGHT,), is_sample=True)  # as theirs are
        for fields in (*(self.data[name] for name in GROUPS[:2]), *(self.copies or ())[2:]):
            rename(fields, MEASURE, WEIGHT)


class Span(NamedTuple):
    """The rows of a stored mesh that are one part, with that part's own patches."""

    points: range
    cells: range
    patch_names: list[str]
    patch_types: Mapping[str, str]


class Stored(NamedTuple):
    """A domain's parts by name, with its own global data; or one mesh, whose name is empty.

    Several parts may share one stored mesh, a bundle. Each of those has a span of it.
    """

    parts: dict[str, StoredMesh]
    global_data: dict
    checksum: int = 0
    record: Record = Record()  # of that global data
    spans: Mapping[str, Span] = {}

    @property
    def is_domain(self) -> bool:
        return "" not in self.parts

    def meshes(self) -> list[tuple[StoredMesh, list[str]]]:
        """Each stored mesh once, with the names of its parts."""
        found: dict[int, tuple[StoredMesh, list[str]]] = {}
        for name, mesh in self.parts.items():
            found.setdefault(id(mesh), (mesh, []))[1].append(name)
        return list(found.values())

    def span(self, name: str) -> Span:
        return self.spans.get(name) or self.parts[name].span()

    def arrays(self) -> list[Any]:
        inner = [array for mesh, _ in self.meshes() for array in mesh.arrays()]
        return inner + arrays_in(self.global_data)


def walk(tree: dict, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Every node below a nested dict, parents first, with its path."""
    for key, node in tree.items():
        yield (*path, key), node
        if isinstance(node, dict):
            yield from walk(node, (*path, key))


def fields_in(tree: dict) -> list[Any]:
    return [node for _, node in walk(tree) if not isinstance(node, (dict, Value))]


def arrays_in(tree: dict) -> list[Any]:
    return [x for own in fields_in(tree) for x in (own.arrays if isinstance(own, Timed) else [own])]


def rename(fields: dict, old: str, new: str) -> None:
    """A field of measures, unless the new name is taken."""
    if new not in fields and is_measure(fields.get(old)):
        fields[new] = fields.pop(old)
