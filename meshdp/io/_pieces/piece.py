"""What a format module is given, and what it returns on each rank."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from meshdp.core import once_a_tuple
from meshdp.core.cells import INTERIOR, POLYGON, WEIGHT
from meshdp.core.comm import Group
from meshdp.core.fields import (
    Key,
    KeyPath,
    Record,
    as_path,
    needed_fields,
    record_from_json,
    short_key,
)
from meshdp.core.files import Location
from meshdp.core.rows import Layout
from meshdp.errors import MeshValueError
from meshdp.io._subsamples import Subsample

GHOSTS = "vtkGhostType"
ALL_TIMES = "all"
ALWAYS_READ = ((GHOSTS,), ("vtkGhostLevels",), ("patch_id",))
_OF_SAMPLES = (WEIGHT,), ("source_cell",), ("source_point",)


@dataclass(frozen=True)
class Request:
    """One call of `read` or `read_domain`, with its arguments checked.

    A format must heed `time` and `region`. The pipeline applies the rest to whatever the format
    gives, so to a format they only tell what it need not read.
    """

    group: Group  # the ranks that call the module
    fields: tuple[KeyPath, ...] | None = None
    manifold_dim: int | None = None
    split: bool = False
    patches: tuple[str, ...] | None = None
    time: float | None = None
    region: str | None = None
    dtype: torch.dtype | None = None
    subsample: Subsample = None
    seed: int = 0
    interior: bool = True  # whether a domain's is wanted
    part: str = ""  # what a lone mesh will be in its domain
    origin: Location | None = None  # of a file that arrives as an unpacked copy
    times: tuple[float, ...] | str | None = None  # in place of `time`. Only a store sees them
    kept: dict | None = None  # in which a format may keep what the reads of several times share
    # A collective that may give a small model of a file's mesh, whose rows its caller will stream.
    stand_in: Callable[[Location, "Request"], "Built | None"] | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        """What all ranks must have asked for alike."""
        names = "fields", "dtype", "manifold_dim", "split", "patches", "time", "region", "interior"
        drawn = {
            "times": self.times,
            "subsample": self.subsample,
            "seed": self.subsample and self.seed,
        }
        return {name: getattr(self, name) for name in names} | drawn

    def wants(self, key: Key, record: Record = Record()) -> bool:
        """Whether to read a point or cell field of a file that has this record."""
        if self.fields is None or (path := as_path(key)) in (*ALWAYS_READ, *needed_fields(record)):
            return True
        if self.subsample is not None and path in _OF_SAMPLES:
            return True
        return any(path[: len(asked)] == asked for asked in self.fields)

    def require_dim(self, held: int, is_interior: bool = False) -> None:
        """Raise unless cells of this dimension, or a cloud of them, are what was asked for."""
        if (asked := self.manifold_dim) not in (None, 0, held):
            raise MeshValueError(
                f"the interior's cells are of dimension {held}, not {asked}. For the boundaries "
                "alone, pass interior=False"
                if is_interior
                else f"no cells of dimension {asked}; the file's are of dimension {held}"
            )

    @property
    def wants_patches(self) -> bool:
        """Whether a volume's would be kept."""
        is_whole = not (self.split or self.patches or isinstance(self.subsample, int))
        return is_whole and self.manifold_dim != 0

    def rows(self, total: int) -> tuple[int, int]:
        """The start and stop of this rank's even share of `total` rows."""
        layout = Layout.even(self.group, total)
        return layout.start, layout.stop


@dataclass
class Listing:
    """What a file holds, whether it was read or not. `describe` and the errors tell it."""

    fields: set[KeyPath] = field(default_factory=set)  # `Piece.choose` adds a piece's own
    patch_names: list[str] = field(default_factory=list)
    patch_groups: dict[str, list[str]] = field(default_factory=dict)  # `patches=` takes these too
    times: list[float] = field(default_factory=list)
    # By patch: the data group and name of each field that is only NaN there, so a domain drops it.
    lacking: dict[str, list[tuple[str, str]]] = field(default_factory=dict)


class Built(NamedTuple):
    """A mesh or a domain in even shards, with the file's own cells and the fields that are wanted.

    Of the parts that `drawn` names, only the subsample was read. A lone mesh's name is empty.
    """

    mesh: Any
    listing: Listing
    drawn: frozenset[str] = frozenset()


class Member(NamedTuple):
    """The file to read in place of an index, with the time that the index gives it, if any."""

    path: Location
    time: float | None = None
    times: Sequence[float] = ()


class Faces(NamedTuple):
    """The faces of a piece's polyhedra."""

    counts: Any  # for each cell of the piece; 0 unless it is a polyhedron
    sizes: Any  # for each face, its number of points
    connectivity: Any


class Markers(NamedTuple):
    """The patches of a volume whose mesher lists the boundary's cells among its own."""

    ids: Any  # for each cell of the piece; -1 unless it is in a patch
    record: Record


@dataclass
class Piece:
    """One rank's run of a file's points and of its cells. The runs, in rank order, are the file.

    Arrays are NumPy arrays of any byte order, or CPU tensors. Runs have any lengths. A rank with
    nothing may return None in place of a piece, so a one-rank reader returns the whole file on
    rank 0. Assembly checks ids and lengths, and empties the piece to free its memory.

    Attributes
    ----------
    points : (n, D) array
    connectivity : (m, k) or flat integer array, optional
        Point ids that count through the whole file. A mesh may keep an int32 tensor uncopied.
    types : int or (m,) array
        VTK cell types. `POLYGON` serves for any mix of triangles, quads and polygons.
    sizes : (m,) array, optional
        Each cell's number of points, if `connectivity` is flat.
    point_data, cell_data, global_data : dict
        From a name, or a tuple of names if nested, to an array. Global values may be text.
        A point or cell field may be a function that gives the array, or None to leave it out. It
        is called only if the field is wanted.
        Cells are dropped as `cell_data["vtkGhostType"]` says. A `cell_data["patch_id"]` of -1
        means no patch: if all the cells that are kept have that, the field and names go.
    weld : bool
        Merge all exactly equal points, as for STL.
    seams : tuple of int
        The point count of each part of the file. Equal points of different parts are merged.
    point_ids : (n,) array, optional
        In place of `seams`: each point's final id. Copies are marked in "vtkGhostType".
    has_types : bool
        Whether the file tells a triangle or a quad from a `POLYGON` of that size.
    record : Record
        What meshdp wrote in the file, or what the format itself tells. `patch_names` overrides it.
    origin : str, optional
        Which program wrote the file, as `origin_of` tells. The rest of the record follows from it.
    is_recorded : bool
        Whether meshdp wrote the record, so that nothing needs to be inferred.
    boundary : Piece, optional
        A volume's patches, with their values, if they aren't among its own cells.
    markers : Markers, optional
        Its patches if they are, in a file whose points need no merging.
    listing : Listing
        What else the file holds. The first rank's that has a piece counts, as for the record.
    """

    points: Any
    connectivity: Any = None
    types: Any = POLYGON
    sizes: Any = None
    faces: Faces | None = None
    point_data: dict[Any, Any] = field(default_factory=dict)
    cell_data: dict[Any, Any] = field(default_factory=dict)
    global_data: dict[Any, Any] = field(default_factory=dict)
    patch_names: list[str] = field(default_factory=list)
    weld: bool = False
    seams: tuple[int, ...] = ()
    point_ids: Any = None
    has_types: bool = False
    record: Record = field(default_factory=Record)
    origin: str | None = None
    is_recorded: bool = False
    listing: Listing = field(default_factory=Listing)
    boundary: "Piece | None" = None
    markers: Markers | None = None

    def choose(self, request: Request) -> None:
        """Keep the fields that are wanted, and read those that are functions.

        The pipeline calls this. A format does so first if the functions need its file open.
        """
        for fields in (self.point_data, self.cell_data):
            for key in list(fields):
                self.listing.fields.add(as_path(key))
                value = fields.pop(key)
                if request.wants(key, self.record):
                    value = value() if callable(value) else value
                    fields.update({} if value is None else {key: value})

    def take_record(self, note: dict[str, Any]) -> None:
        """From a note of meshdp's, if it is of a version that wrote one."""
        if "record" in note:
            self.record, self.is_recorded = record_from_json(note["record"], []), True

    def take_attributes(self, names: Mapping[str, str]) -> None:
        """From the names of the arrays that VTK marks as "Normals" and "TCoords".

        "Scalars" says nothing, as PyVista gives it to the first array of any width.
        """
        for attribute, kind in (("Normals", "normal"), ("TCoords", "scalar")):
            if (name := names.get(attribute)) and name != "normals" and not self.is_recorded:
                self.record = self.record.noting("cell_data", (name,), kind=kind)


class FieldInfo(NamedTuple):
    """A field's dtype (None for text) and its shape, without the rows of points or cells."""

    dtype: torch.dtype | None
    shape: tuple[int, ...]


@once_a_tuple
@dataclass(frozen=True)
class FileInfo:
    """What a file holds. The counts are the file's, before welding and splitting.

    `times` and `regions` list what `read` takes for `time=` and `region=`. A stored domain has the
    sizes and fields of its interior, and its own global data. Its `patch_names` are the names of
    its boundaries, and `parts` has a `FileInfo` for "interior" and for each boundary.
    """

    n_points: int
    n_cells: int
    point_data: dict[Key, FieldInfo]
    cell_data: dict[Key, FieldInfo]
    global_data: dict[Key, FieldInfo]
    patch_names: list[str]
    times: list[float] = field(default_factory=list)
    regions: list[str] = field(default_factory=list)
    parts: dict[str, "FileInfo"] = field(default_factory=dict)
    face_data: dict[Key, FieldInfo] = field(default_factory=dict)


def file_info(sizes: tuple[int, int], groups: Sequence[dict], names: list[str]) -> FileInfo:
    """From each data group's flat entries, and then any of faces. One with no `dtype` is text."""

    def info(x: Any, skip: int) -> FieldInfo:
        is_array = isinstance(getattr(x, "dtype", None), torch.dtype)
        return FieldInfo(x.dtype, tuple(x.shape[skip:])) if is_array else FieldInfo(None, ())

    points, cells, others, faces = (
        {short_key(key): info(x, skip) for key, x in fields.items()}
        for fields, skip in zip((*groups, {}), (1, 1, 0, 1))
    )
    return FileInfo(*sizes, points, cells, others, names, face_data=faces)


def domain_info(parts: dict[str, FileInfo], global_data: dict) -> FileInfo:
    """The interior's sizes and fields, with the domain's own global data and its boundaries."""
    whole = file_info((0, 0), ({}, {}, global_data), [name for name in parts if name != INTERIOR])
    inside = parts.get(INTERIOR, whole)
    return replace(
        inside, global_data=whole.global_data, patch_names=whole.patch_names, parts=parts
    )
