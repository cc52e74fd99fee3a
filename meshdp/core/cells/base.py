"""The state of a mesh of any kind, and the functions through which algorithms reach it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import wraps
from typing import Any, Self, TypeVar, cast

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from meshdp.core.background import is_compiling
from meshdp.core.cells.attached import FaceFields, Rim
from meshdp.core.cells.cache import Cache
from meshdp.core.cells.checks import (
    checked_cells,
    checked_data,
    checked_patch_names,
    checked_points,
    signature,
)
from meshdp.core.cells.kinds import kind_in, records_with_kinds
from meshdp.core.cells.polytopes import (
    Polytopes,
    fastest,
    map_cells,
    own_cells,
    placed_cells,
    rows_of,
)
from meshdp.core.cells.stored_faces import as_parts, from_parts
from meshdp.core.comm import Group, picklable
from meshdp.core.fields import (
    MIXED,
    Key,
    Record,
    TensorDict,
    key_name,
    leaves,
    map_fields,
    record_as_json,
    record_from_json,
)
from meshdp.core.rows import Layout, check_range, index_range
from meshdp.core.tensor import (
    common_group,
    is_sharded,
    layout_of,
    on_one_group,
    unwrap,
    wrap,
)
from meshdp.errors import MeshTypeError

F = TypeVar("F", bound=Callable[..., Any])
B = TypeVar("B", bound="MeshBase")  # for a function that returns the kind of mesh that it is given


class NotSimplicesError(MeshTypeError, AttributeError):
    """The table of simplices was asked of other cells."""


class MeshBase(ABC):
    """Points, cells and nested fields, with their record, checks and cache.

    It is `Mesh` without the methods, which the features define and so can't import. The cells are
    `Polytopes`, or a table of simplices, on which kernels are faster.
    """

    _points: Tensor
    _cells: Any
    _record: Record
    _topology_cache: Cache | None
    _geometry_cache: Cache | None
    _rim: Rim | None = None
    _faces: FaceFields | None = None

    def __init__(
        self,
        points: Any,
        cells: Any = None,
        point_data: Any = None,
        cell_data: Any = None,
        global_data: Any = None,
        *,
        patch_names: Sequence[str] | None = None,
    ) -> None:
        if self._type_for(cells) is not type(self):
            raise MeshTypeError("build a PolyMesh with from_polygons, from_faces or read")
        data = point_data, cell_data, global_data
        if (
            not is_compiling()
            and (
                group := common_group(
                    points, cells.parts["types"] if isinstance(cells, Polytopes) else cells
                )
            ).size
            > 1
        ):
            with group.agreed():  # before any rows move, as ranks might move different fields
                points = checked_points(points)
                cells = checked_cells(cells, points)
                parts = signature(points, cells, data, Record(checked_patch_names(patch_names)))
            group.require_same_entries(parts)
        self._set_shape(points, cells, None)
        self._check()
        self._set_data(*data)
        self._record = Record(checked_patch_names(patch_names))

    @classmethod
    @abstractmethod
    def _type_for(cls, cells: Any) -> type[Self]:
        """The class of a mesh like this one that has these cells."""

    def _set_shape(self, points: Any, cells: Any, source: MeshBase | None) -> None:
        """Take new points and cells, with as much of the cache of `source` as still holds."""
        points = checked_points(points)
        cells = checked_cells(cells, points)
        self._points, rows = on_one_group(points, rows_of(cells))
        self._cells = rows if isinstance(cells, Tensor) else placed_cells(cells, layout_of(rows))
        self._topology_cache = self._geometry_cache = None
        if is_compiling():
            return
        if rows.is_inference():  # such a tensor keeps no count of writes
            with torch.inference_mode(False):
                self._cells = map_cells(self._cells, torch.clone)
        if source and source._cells is self._cells and point_layout(source) == point_layout(self):
            self._topology_cache = source._topology_cache
            self._geometry_cache = source._geometry_cache if source._points is points else None
        self._geometry_cache = self._geometry_cache or Cache(
            self._points, cell_rows(self), watched=self._points
        )

    def _check(self) -> None:
        if not is_compiling():
            check_cells(self)

    def _set_data(self, point_data: Any, cell_data: Any, global_data: Any) -> None:
        """Not through the properties, whose setters torch 2.11 doesn't trace."""
        self._point_data = checked_data(point_data, "point_data", self._points, self.device)
        self._cell_data = checked_data(cell_data, "cell_data", cell_rows(self), self.device)
        self._global_data = checked_data(global_data, "global_data", None, self.device)

    def _attach(self, rim: Rim | None, fields: FaceFields | None) -> None:
        """Each condition goes to the cell field that has its key."""
        group = ranks_of(self) if rim or fields else None
        self._rim = rim.on(group).bound_to(self._cell_data) if rim and group else None
        self._faces = None
        if fields and group:
            faces, even = fields.faces, Layout.even(group, len(fields.faces))
            faces = faces if faces.layout == even else faces.placed(even)
            self._faces = FaceFields(
                faces, checked_data(fields.data, "face_data", faces.owner, self.device)
            )

    @property
    def points(self) -> Tensor:
        """(N, D) coordinates."""
        return self._points

    @points.setter
    def points(self, points: Tensor) -> None:
        self._become(self.replace(points=points))

    @property
    def cells(self) -> Tensor:
        """(M, d + 1) global point ids, if all cells are simplices."""
        if not has_polytopes(self):
            return self._cells
        if not self._cells.are_simplices:
            raise NotSimplicesError(
                f"this needs simplices, but the cells are {self._cell_kind}: call split() first. "
                "get_cell_to_points_adjacency() lists each cell's points"
            )
        return _table_of(self)

    @cells.setter
    def cells(self, cells: Tensor) -> None:
        self._become(self.replace(cells=cells))

    def _become(self, mesh: MeshBase) -> None:
        self.__dict__ = dict(self.__dict__, _rim=None, _faces=None) | mesh.__dict__
        self.__class__ = type(mesh)

    @property
    def cell_types(self) -> Tensor:
        """(M,) uint8: VTK's number for each cell's type, as 12 for a hexahedron."""
        return wrap(own_cells(self._cells).types.clone(), cell_layout(self))

    @property
    def _cell_kind(self) -> str:
        kinds, d = ("vertices", "segments", "triangles", "tetrahedra"), self.n_manifold_dims
        if has_polytopes(self):
            return "polyhedra" if d == 3 else "polygons"
        return kinds[d] if d < len(kinds) else f"{d}-simplices"

    @property
    def _patches(self) -> Record | Rim:
        return self._record if self._record.patch_names or self._rim is None else self._rim

    @property
    def patch_names(self) -> list[str]:
        """The name of each `cell_data["patch_id"]`, or in a solver's volume of each boundary's."""
        return self._patches.patch_names

    @patch_names.setter
    def patch_names(self, names: Sequence[str]) -> None:
        mesh = self.replace(patch_names=names or [])
        self._record, self._rim = mesh._record, mesh._rim

    @property
    def patch_types(self) -> list[str | None]:
        """Each patch's type in OpenFOAM's words, such as "wall", or None where it is unknown."""
        return [self._patches.patch_types.get(name) for name in self.patch_names]

    @property
    def orientation(self) -> str | None:
        """Whether a surface's normals point "into_fluid" or "out_of_fluid", or None if unknown."""
        known = self._record.orientation
        return None if known == MIXED or is_graph(self) or not self.codimension else known

    def kind_of(self, key: Key) -> str:
        """A point, cell, face or global field's kind, such as "vector", "measure" or "label"."""
        return kind_in({"": self}, key)

    def with_kinds(self, kinds: Mapping[Key, str]) -> Self:
        """The same mesh, in which these fields, or groups of fields, are of these kinds."""
        return rebuilt(self, record=records_with_kinds({"": self}, kinds)[""])

    @property
    def point_data(self) -> TensorDict:
        """Fields with a row for each point."""
        return self._point_data

    @point_data.setter
    def point_data(self, data: Any) -> None:
        self._point_data = checked_data(data, "point_data", self._points, self.device)

    @property
    def cell_data(self) -> TensorDict:
        """Fields with a row for each cell."""
        return self._cell_data

    @cell_data.setter
    def cell_data(self, data: Any) -> None:
        self._cell_data = checked_data(data, "cell_data", cell_rows(self), self.device)

    @property
    def global_data(self) -> TensorDict:
        """Values of the whole mesh, the same on every rank."""
        return self._global_data

    @global_data.setter
    def global_data(self, data: Any) -> None:
        self._global_data = checked_data(data, "global_data", None, self.device)

    @property
    def n_points(self) -> int:
        """N, over all ranks."""
        return self._points.shape[0]

    @property
    def n_cells(self) -> int:
        """M, over all ranks."""
        return cell_rows(self).shape[0]

    @property
    def n_manifold_dims(self) -> int:
        """d: 0 for a point cloud, 1 for curves, 2 for surfaces, 3 for solids."""
        return self._cells.dim if has_polytopes(self) else self._cells.shape[1] - 1

    @property
    def n_spatial_dims(self) -> int:
        """D."""
        return self._points.shape[1]

    @property
    def codimension(self) -> int:
        """D - d."""
        return self.n_spatial_dims - self.n_manifold_dims

    @property
    def is_sharded(self) -> bool:
        """Whether the rows are ShardTensors."""
        return is_sharded(self._points)

    @property
    def device_mesh(self) -> DeviceMesh | None:
        """The ranks that hold the mesh, or None if it is dense."""
        return ranks_of(self).device_mesh

    @property
    def device(self) -> torch.device:
        """The device of all its tensors."""
        return self._points.device

    @abstractmethod
    def replace(
        self,
        *,
        points: Any = None,
        cells: Any = None,
        point_data: Any = None,
        cell_data: Any = None,
        global_data: Any = None,
        patch_names: Sequence[str] | None = None,
        patch_types: Sequence[str | None] | None = None,
        orientation: Any = ...,
    ) -> Self:
        """A checked mesh with these parts replaced."""

    def with_data(
        self, point_data: Any = None, cell_data: Any = None, global_data: Any = None
    ) -> Self:
        """A mesh with the same geometry, in which each data group that is given is replaced."""
        return self.replace(point_data=point_data, cell_data=cell_data, global_data=global_data)

    def _map(
        self, fn: Callable[[Tensor], Tensor], keeps_cells: bool = False, is_moved: bool = False
    ) -> Self:
        rim, fields = rim_of(self), self._faces
        if fields is not None:
            faces = fields.faces if keeps_cells else fields.faces.mapped(fn)
            fields = FaceFields(faces, map_fields(fields.data, fn))
        return rebuilt(
            self,
            points=fn(self._points),
            cells=self._cells if keeps_cells else map_cells(self._cells, fn),
            point_data=map_fields(self._point_data, fn),
            cell_data=map_fields(self._cell_data, fn),
            global_data=map_fields(self._global_data, fn),
            rim=rim and rim.mapped(fn, rim.faces if keeps_cells else None),
            faces=fields,
            is_moved=is_moved,
        )

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Move to a device, or cast points and float fields, as `Tensor.to` does."""
        target = torch.empty(0, dtype=self._points.dtype, device=self.device).to(*args, **kwargs)
        if not target.is_floating_point():
            raise MeshTypeError(f"a mesh's dtype must be floating point, got {target.dtype}")
        options = {"non_blocking": kwargs.get("non_blocking", False)}
        return self._map(
            lambda x: (
                x.to(*args, **kwargs) if x.is_floating_point() else x.to(target.device, **options)
            ),
            keeps_cells=target.device == self.device,
            is_moved=target.device != self.device,
        )

    def clone(self) -> Self:
        """A copy that shares no memory. Differentiable."""
        return self._map(torch.clone)

    def detach(self) -> Self:
        """The same mesh, outside the autograd graph."""
        return self._map(lambda x: x.detach() if x.requires_grad else x, keeps_cells=True)

    def __getstate__(self) -> dict:
        """Pickles hold this rank's rows, and no cache."""
        state = {
            "points": self._points,
            "cells": self._cells,
            "patch_names": self._record.patch_names,
        }
        state["record"] = record_as_json(self._record)
        for name, part in as_parts(rim_of(self), self._faces).items():
            state[name] = part | {
                "cell_data": {k: picklable(x) for k, x in part["cell_data"].items()}
            }
        names = "point_data", "cell_data", "global_data"
        return state | {name: map_fields(getattr(self, name), picklable) for name in names}

    def __setstate__(self, state: dict) -> None:
        self._points, self._cells = state["points"], state["cells"]
        self._topology_cache = self._geometry_cache = None
        self._set_data(state["point_data"], state["cell_data"], state["global_data"])
        self._record = record_from_json(state.get("record", {}), state["patch_names"])
        parts = {name: dict(state[name]) for name in ("boundary", "faces") if name in state}
        for part in parts.values():
            part["cell_data"] = checked_data(
                part["cell_data"], "", rows_of(part["cells"]), self.device
            )
        self._attach(*from_parts(parts))

    def __repr__(self) -> str:
        lines = [
            f"{type(self).__name__}(n_points={self.n_points}, n_cells={self.n_cells}, "
            f"{self._cell_kind} in {self.n_spatial_dims}D, "
            f"{self._points.dtype}, {self.device})"
        ]
        if self.is_sharded:
            sizes = point_layout(self).sizes, cell_layout(self).sizes
            lines.append(f"sharded over {len(sizes[0])} ranks: points {sizes[0]}, cells {sizes[1]}")
        for name in ("point_data", "cell_data", "global_data"):
            lines += described_fields(name, getattr(self, name))
        lines += described_fields("face_data", self._faces.data) if self._faces else []
        lines += [f"patch_names: {self.patch_names}"] if self.patch_names else []
        lines += [f"orientation: {self.orientation}"] if self.orientation else []
        return "\n  ".join(lines)


def rebuilt(
    mesh: B,
    *,
    points: Any = None,
    cells: Any = None,
    point_data: Any = None,
    cell_data: Any = None,
    global_data: Any = None,
    record: Record | None = None,
    rim: Any = ...,
    faces: Any = ...,
    is_moved: bool = False,
) -> B:
    """A checked mesh with these parts replaced, and all else as it is.

    That suits new ranks, dtypes or orders. If shapes change, stored geometry must follow them:
    `fields.with_points` and `fields.remade` see to that. Unless they are given, the rim and the
    face fields stay while the cells do, and a condition while the tensor that holds it does.
    Ids that are only moved to a device are checked at their first use, which saves a collective.
    """

    def either(new: Any, old: Any) -> Any:
        return old if new is None else new

    cells, record = either(cells, mesh._cells), either(record, mesh._record)
    new = object.__new__(mesh._type_for(cells))
    new._set_shape(either(points, mesh._points), cells, mesh)
    if not is_moved:
        new._check()
    new._set_data(
        either(point_data, mesh._point_data),
        either(cell_data, mesh._cell_data),
        either(global_data, mesh._global_data),
    )
    new._record = record._replace(patch_names=list(record.patch_names))
    is_same = cells is mesh._cells and new._points.shape == mesh._points.shape
    if rim is ...:
        holders = mesh._cell_data if cell_data is None else new._cell_data
        rim = mesh._rim.held_in(holders) if mesh._rim and is_same else None
    faces = (mesh._faces if is_same else None) if faces is ... else faces
    if rim or faces:
        new._attach(rim, faces)
    return new


def assembled(cls: type[B], points: Any, cells: Any, data: Sequence[Any], record: Record) -> B:
    """A new mesh, of the class that suits its cells, from its three data groups and a record."""
    mesh = cls._type_for(cells)(points, cells, *data, patch_names=record.patch_names)
    mesh._record = record._replace(patch_names=mesh._record.patch_names)
    return mesh


def trusted(cls: type[B], points: Tensor, cells: Any, data: Sequence[Any], record: Record) -> B:
    """`assembled` with no collective, from rows that the ranks are known to agree on.

    The point ids are still checked before a kernel sees them.
    """
    mesh = object.__new__(cls._type_for(cells))
    mesh._points, mesh._cells = checked_points(points), checked_cells(cells, points)
    mesh._topology_cache = mesh._geometry_cache = None
    mesh._set_data(*data)
    mesh._record = record
    return mesh


def as_type(cls: type[B], mesh: MeshBase) -> B:
    """The same mesh with no cache, as `cls` if that suits its cells."""
    data = mesh._point_data, mesh._cell_data, mesh._global_data
    new = assembled(cls, mesh._points, mesh._cells, data, mesh._record)
    new._attach(rim_of(mesh), mesh._faces)
    return new


def rim_of(mesh: MeshBase) -> Rim | None:
    """Its patches, if a solver gave it any, with the conditions of the fields that it has now."""
    return mesh._rim and mesh._rim.held_in(mesh._cell_data)


def face_fields_of(mesh: MeshBase) -> FaceFields | None:
    """None until some are read, or `face_data` is first asked for."""
    return mesh._faces


def keep_face_fields(mesh: MeshBase, fields: FaceFields) -> None:
    """In place."""
    mesh._attach(rim_of(mesh), fields)


def record_of(mesh: Any) -> Record:
    """Of a mesh, or that of a domain's own global data."""
    return mesh._record


def noting(mesh: B, **facts: Any) -> B:
    """The mesh with these entries of its record replaced."""
    return rebuilt(mesh, record=mesh._record._replace(**facts))


def has_polytopes(mesh: MeshBase) -> bool:
    """Whether the cells are `Polytopes`, and not a table of simplices."""
    return not isinstance(mesh._cells, Tensor)


def is_graph(mesh: MeshBase) -> bool:
    """Whether its segments only say which points are neighbours, and are no curve."""
    return mesh.n_manifold_dims == 1 and mesh._record.cloud_dim is not None


def is_cloud(mesh: MeshBase) -> bool:
    return mesh.n_manifold_dims == 0 and mesh.n_cells == 0


def described_fields(name: str, data: TensorDict) -> list[str]:
    """The line of a `repr` for one data group, unless that is empty."""
    skip = int(name != "global_data")
    entries = [
        f"{key_name(key)}: {str(x.dtype)[len('torch.') :]}{list(x.shape[skip:]) or ''}"
        for key, x in leaves(data)
    ]
    return [f"{name}: {', '.join(entries)}"] if entries else []


def ranks_of(mesh: MeshBase) -> Group:
    return point_layout(mesh).group


def point_layout(mesh: MeshBase) -> Layout:
    return layout_of(mesh._points)


def cell_layout(mesh: MeshBase) -> Layout:
    return layout_of(cell_rows(mesh))


def cells_of(mesh: MeshBase) -> Any:
    """The mesh's `Connectivity`."""
    return mesh._cells


def cell_rows(mesh: MeshBase) -> Tensor:
    """A tensor with a row for each cell."""
    return rows_of(mesh._cells)


def signature_of(mesh: MeshBase, by_row: bool = False) -> dict:
    """What all ranks' parts of one mesh must agree on. With `by_row`, row counts may differ."""
    data = mesh.point_data, mesh.cell_data, mesh.global_data
    return signature(mesh._points, mesh._cells, data, mesh._record, by_row)


def cached_topology(build: F) -> F:
    """Keep `build(mesh, *options)` while the cells are unchanged, across transforms too."""

    @wraps(build)
    def cached(mesh: MeshBase, *options: Hashable) -> Any:
        if is_compiling():
            return build(mesh, *options)
        mesh._topology_cache = mesh._topology_cache or Cache(cell_rows(mesh))
        return mesh._topology_cache.get((build, *options), lambda: build(mesh, *options))

    return cast(F, cached)


def cached_geometry(build: F, keeps_graph: bool = False, is_quick: bool = False) -> F:
    """Keep `build(mesh, *options)` while points and cells are unchanged and need no gradient.

    With `keeps_graph` they may need one. The graph must then allow any number of backward passes.
    """

    @wraps(build)
    def cached(mesh: MeshBase, *options: Hashable) -> Any:
        if is_compiling():
            return build(mesh, *options)
        mesh._geometry_cache = mesh._geometry_cache or Cache(
            mesh._points, cell_rows(mesh), watched=mesh._points
        )
        return mesh._geometry_cache.get(
            (build, *options), lambda: build(mesh, *options), keeps_graph, is_quick
        )

    return cast(F, cached)


def quick_geometry(build: F, keeps_graph: bool = False) -> F:
    """`cached_geometry` for one pass over the cells, which a GPU makes again and doesn't keep."""
    return cached_geometry(build, keeps_graph, is_quick=True)


@cached_topology
def check_cells(mesh: MeshBase) -> None:
    """Refuse point ids that are out of range, again if the cells have been written to."""
    parts = mesh._cells.parts if has_polytopes(mesh) else {"ids": mesh._cells}
    ends = index_range([unwrap(x) for name, x in parts.items() if "ids" in name], ranks_of(mesh))
    check_range(ends, mesh.n_points, negative=False, what="cells: point id")


@cached_topology
def _table_of(mesh: MeshBase) -> Tensor:
    return cast(Tensor, fastest(mesh._cells))


def bare(mesh: B, points: Tensor | None = None, cells: Any = None) -> B:
    """The mesh without its point, cell and face fields, and with these parts replaced."""
    shape = rebuilt(mesh, points=points, cells=cells, point_data={}, cell_data={})
    if shape._faces:
        shape._attach(shape._rim, FaceFields(shape._faces.faces, {}))
    return shape


def with_tensors(mesh: B, fn: Callable[[Tensor], Tensor]) -> B:
    """The mesh with `fn` of each of its tensors, those of the cells too."""
    return mesh._map(fn)
