"""The format module of CGNS files."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TypeVar

import torch

from meshdp.core import warn
from meshdp.core.fields import OUT_OF_FLUID, Key
from meshdp.core.files import Location
from meshdp.core.rows import bounds
from meshdp.errors import MeshValueError
from meshdp.io._cgns.body import Body
from meshdp.io._cgns.boundary import Boundary
from meshdp.io._cgns.contents import Contents
from meshdp.io._cgns.fields import Field, common_form
from meshdp.io._cgns.nodes import Tree
from meshdp.io._cgns.parts import Part, joined_parts
from meshdp.io._cgns.pieces import piece_of
from meshdp.io._formats import Format, is_mesh_name
from meshdp.io._origins import SU2
from meshdp.io._packed import gunzipped, is_archive, meshes_in
from meshdp.io._pieces import Built, FieldInfo, FileInfo, Listing, Piece, Request, assemble
from meshdp.transformations import matching_patches

T = TypeVar("T")


class _Reading:
    """One open file. `start` reads a rank's share, and `piece` does what communicates."""

    def __init__(self, tree: Tree, request: Request) -> None:
        self.request, self.contents = request, Contents(tree.root, request.time)
        self.bodies: dict[int, Body] = {}
        self._boundaries: dict[int, Boundary] = {}
        self.listing = Listing(times=self.contents.times)
        for zone in self.contents.zones:
            self.listing.fields |= {(name,) for name in (*zone.point_fields, *zone.cell_fields)}

    def list_patches(self) -> None:
        self.listing.patch_names = list(self.contents.patch_dims())
        self.listing.patch_groups = self.contents.groups()

    def _chosen(self) -> set[str]:
        names, asked = self.listing.patch_names, self.request.patches
        if asked is None:
            return set(names)
        return {names[i] for i in matching_patches(names, asked, self.listing.patch_groups)}

    def chosen_dim(self) -> int:
        contents, asked, patches = self.contents, self.request.manifold_dim, self.request.patches
        if patches is None and asked in (None, 0, contents.dim):
            return 0 if asked == 0 and contents.zones_of(0) else contents.dim
        self.list_patches()
        dims = contents.patch_dims()
        if not asked:
            return max(dims[name] for name in self._chosen())
        if asked not in dims.values():
            raise _no_cells(asked, set(dims.values()))
        return asked

    def start(self, dim: int) -> None:
        """The zones of this dimension, and the boundary of those of the next."""
        contents = self.contents
        higher = contents.zones_of(dim + 1)
        for zone in higher if self.request.patches is None else ():
            for node in contents.conditions[zone].left_out:
                warn(f"{node.path} has no face of the boundary, so it is left out")
        if conditions := contents.conditions_of(dim):
            values = [x for zone in higher for x in contents.conditions[zone].values()]
            self.listing.fields |= {(name,) for x in values for name in x.fields}
            self.bodies[dim + 1] = Body(higher, self.request, has_faces=True)
            self._boundaries[dim] = Boundary(self.bodies[dim + 1], conditions, values)
        if dim not in self.bodies and (zones := contents.zones_of(dim)):
            self.bodies[dim] = Body(zones, self.request, has_faces=False)

    def _part(self, dim: int) -> Part | None:
        contents, parts = self.contents, []
        if body := self.bodies.get(dim):
            names = [contents.zone_names[zone] for zone in body.zones]
            parts.append(body.part(names, OUT_OF_FLUID if dim == 3 else None))
        if boundary := self._boundaries.get(dim):
            names, chosen = (
                [contents.condition_names[x] for x in boundary.conditions],
                self._chosen(),
            )
            parts.append(boundary.part(names, [name in chosen for name in names]))
        parts = [part for part in parts if part.names]
        if len(parts) == 2:
            return joined_parts(parts[0], parts[1], self.request.group)
        return parts[0] if parts else None

    def piece(self, dim: int, patches: Sequence[str] | None, is_split: bool) -> Piece | None:
        """None if there are no such cells. `is_split` says that each patch will be a mesh."""
        if (part := self._part(dim)) is None:
            return None
        piece, contents = piece_of(part, self.listing, patches, is_split), self.contents
        names = set(piece.patch_names)
        types = {k: x for k, x in contents.patch_types(dim).items() if k in names}
        piece.record = piece.record._replace(patch_types=types)
        piece.global_data = contents.global_data(max(dim, min(self.bodies)))
        if contents.is_from_su2 and dim < contents.zones[0].n_axes:
            piece.origin = SU2
        return piece


def _no_cells(asked: int, held: set[int]) -> MeshValueError:
    dims = " and ".join(map(str, sorted(held)))
    return MeshValueError(f"no cells of dimension {asked}; there are cells of dimension {dims}")


def other_format(path: Location, kind: Format) -> Format | None:
    """VTK reads the older container, ADF."""
    with gunzipped(path) if kind.gzipped else path.open("rb") as file:
        head = (next(meshes_in(file, is_mesh_name))[1] if is_archive(path.name) else file).read(16)
    is_old = head[4:] == b"ADF Database"
    return Format("_vtk.foreign", has_blocks=True, gzipped=kind.gzipped) if is_old else None


def _in_two_halves(
    path: Location, request: Request, start: Callable[[_Reading], Callable[[], T]]
) -> Callable[[], T]:
    """An error waits for the second half, so that every rank gets to close its files."""
    files, held, failure = ExitStack(), [], None
    try:
        with torch.device("cpu"):
            tree = files.enter_context(closing(Tree(path, request.origin)))
            held.append(start(_Reading(tree, request)))
    except Exception as error:
        failure = error

    def finish() -> T:
        with files, torch.device("cpu"):
            request.group.raise_any(failure)
            return held.pop()()

    return finish


def _start_piece(reading: _Reading) -> Callable[[], Piece]:
    request, dim = reading.request, reading.chosen_dim()
    own_fields = set(reading.listing.fields)
    listed = reading.contents.conditions_of(2) if request.wants_patches and dim == 3 else []
    # A section of all the faces says nothing of the boundary, and takes long to search.
    has_patches = any(not condition.is_outer for condition in listed)
    if has_patches:
        reading.list_patches()
        reading.start(2)
        reading.listing.fields = own_fields
    reading.start(dim)

    def finish() -> Piece:
        if not (piece := reading.piece(dim, request.patches, is_split=False)):
            raise _no_cells(dim, {zone.dim for zone in reading.contents.zones})
        piece.boundary = reading.piece(2, None, is_split=True) if has_patches else None
        return piece

    return finish


def _start_parts(reading: _Reading) -> Callable[[], tuple[Built | None, Built | None]]:
    """Zones that don't fill their space are boundaries, unless they are flat and have one."""
    request, dim = reading.request, reading.contents.dim
    fills = dim in (0, max(zone.n_axes for zone in reading.contents.zones_of(dim)))
    reading.list_patches()
    reading.start(dim - 1)
    if request.interior or not fills:
        reading.start(dim)

    def built(dim: int, is_boundary: bool) -> Built | None:
        piece = reading.piece(dim, request.patches if is_boundary else None, is_boundary)
        return assemble(piece, replace(request, patches=None)) if piece else None

    def finish() -> tuple[Built | None, Built | None]:
        if not fills:
            low, high = bounds(reading.bodies[dim].points, request.group)
            if not (reading.contents.conditions_of(dim - 1) and (low == high).any()):
                return None, built(dim, True)
        boundary = built(dim - 1, True)
        return built(dim, False) if request.interior else None, boundary

    return finish


def read(path: Location, request: Request) -> Callable[[], Piece]:
    return _in_two_halves(path, request, _start_piece)


def read_parts(path: Location, request: Request) -> Callable[[], tuple[Built | None, Built | None]]:
    return _in_two_halves(path, request, _start_parts)


def _field_infos(tables: list[dict[str, Field]]) -> dict[Key, FieldInfo]:
    found: dict[Key, FieldInfo] = {}
    for name in sorted({name for table in tables for name in table}):
        held = [table[name] for table in tables if name in table]
        found[name] = FieldInfo(*common_form(name, held, len(held) < len(tables)))
    return found


def describe(path: Location, request: Request) -> FileInfo:
    """The sizes and fields are those of the zones of the highest dimension."""
    with closing(Tree(path, request.origin)) as tree, torch.device("cpu"):
        contents = Contents(tree.root, request.time)
        zones, values = contents.zones_of(contents.dim), contents.global_data(contents.dim)
        labels: dict[Key, FieldInfo] = {"patch_id": FieldInfo(torch.int64, ())}
        return FileInfo(
            sum(zone.n_points for zone in zones),
            sum(zone.n_cells for zone in zones),
            _field_infos([zone.point_fields for zone in zones]),
            _field_infos([zone.cell_fields for zone in zones]) | labels,
            {key: FieldInfo(getattr(torch, x.dtype.name), x.shape) for key, x in values.items()},
            list(contents.patch_dims()),
            contents.times,
        )
