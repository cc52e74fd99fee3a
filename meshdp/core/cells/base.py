"""The data of a mesh of any kind, and the access to it that algorithms need."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import wraps
from typing import Any, Self, TypeVar, cast

import torch
from tensordict import TensorDict
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from meshdp.core.background import is_compiling
from meshdp.core.cells.cache import Cache
from meshdp.core.cells.checks import checked_data, checked_patch_names, checked_points, signature
from meshdp.core.cells.polytopes import Polytopes, map_cells, own_ids, placed_cells, rows_of
from meshdp.core.comm import Group, picklable
from meshdp.core.fields import key_name, leaves, map_fields
from meshdp.core.kernels import converted, is_exposed
from meshdp.core.rows import Halo, Layout, check_range, index_range
from meshdp.core.tensor import common_group, index_halo, is_sharded, layout_of, on_one_group, unwrap
from meshdp.errors import MeshTypeError

F = TypeVar("F", bound=Callable[..., Any])
B = TypeVar("B", bound="MeshBase")  # for a function that returns the kind of mesh that it is given

KINDS: dict[bool | str, Any] = {}  # a mesh's public class by whether it has Polytopes, or "domain"


class MeshBase(ABC):
    """Points, cells and nested fields, with their checks and cache. Subclasses say what cells are.

    `docs/reference/api.md` and `Mesh` describe the members.
    """

    _points: Tensor
    _cells: Any
    _topology_cache: Cache | None
    _geometry_cache: Cache | None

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
                cells = self._checked_cells(cells, points)
                parts = signature(points, cells, data, patch_names)
            group.require_same_entries(parts)
        self._set_shape(points, cells, None)
        self._set_data(*data)
        self.patch_names = checked_patch_names(patch_names)

    @staticmethod
    @abstractmethod
    def _checked_cells(cells: Any, points: Tensor) -> Any:
        """A caller's cells as this kind holds them, on the points' device."""

    @property
    @abstractmethod
    def cells(self) -> Tensor: ...

    @property
    @abstractmethod
    def _cell_kind(self) -> str:
        """What the cells are called."""

    @property
    @abstractmethod
    def n_manifold_dims(self) -> int: ...

    def _set_shape(self, points: Any, cells: Any, source: MeshBase | None) -> None:
        """Take new points and cells, with as much of the cache of `source` as still holds."""
        points = checked_points(points)
        cells = self._checked_cells(cells, points)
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
        check_cells(self)

    def _set_data(self, point_data: Any, cell_data: Any, global_data: Any) -> None:
        """Not through the properties, whose setters torch 2.11 doesn't trace."""
        self._point_data = checked_data(point_data, "point_data", self._points, self.device)
        self._cell_data = checked_data(cell_data, "cell_data", cell_rows(self), self.device)
        self._global_data = checked_data(global_data, "global_data", None, self.device)

    @property
    def points(self) -> Tensor:
        """(N, D) coordinates."""
        return self._points

    @points.setter
    def points(self, points: Tensor) -> None:
        self.__dict__.update(self.replace(points=points).__dict__)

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

    def replace(
        self,
        *,
        points: Any = None,
        cells: Any = None,
        point_data: Any = None,
        cell_data: Any = None,
        global_data: Any = None,
        patch_names: Sequence[str] | None = None,
    ) -> Self:
        """A checked mesh with these parts replaced. It shares the other tensors and their cache."""

        def either(new: Any, old: Any) -> Any:
            return old if new is None else new

        cells = either(cells, self._cells)
        is_alike = isinstance(cells, Polytopes) == isinstance(self._cells, Polytopes)
        mesh = object.__new__(type(self) if is_alike else KINDS[isinstance(cells, Polytopes)])
        mesh._set_shape(either(points, self._points), cells, self)
        mesh._set_data(
            either(point_data, self._point_data),
            either(cell_data, self._cell_data),
            either(global_data, self._global_data),
        )
        mesh.patch_names = checked_patch_names(either(patch_names, self.patch_names))
        return mesh

    def with_data(
        self, point_data: Any = None, cell_data: Any = None, global_data: Any = None
    ) -> Self:
        """A mesh with the same geometry, in which each data group that is given is replaced."""
        return self.replace(point_data=point_data, cell_data=cell_data, global_data=global_data)

    def _map(self, fn: Callable[[Tensor], Tensor], keeps_cells: bool = False) -> Self:
        return self.replace(
            points=fn(self._points),
            cells=self._cells if keeps_cells else map_cells(self._cells, fn),
            point_data=map_fields(self._point_data, fn),
            cell_data=map_fields(self._cell_data, fn),
            global_data=map_fields(self._global_data, fn),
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
        )

    def clone(self) -> Self:
        """A copy that shares no memory. Differentiable."""
        return self._map(torch.clone)

    def detach(self) -> Self:
        """The same mesh, outside the autograd graph."""
        return self._map(lambda x: x.detach() if x.requires_grad else x, keeps_cells=True)

    def __getstate__(self) -> dict:
        """Pickles hold this rank's rows, and no cache."""
        state = {"points": self._points, "cells": self._cells, "patch_names": self.patch_names}
        names = "point_data", "cell_data", "global_data"
        return state | {name: map_fields(getattr(self, name), picklable) for name in names}

    def __setstate__(self, state: dict) -> None:
        self._points, self._cells = state["points"], state["cells"]
        self._topology_cache = self._geometry_cache = None
        for name in ("point_data", "cell_data", "global_data", "patch_names"):
            setattr(self, name, state[name])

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
        lines += [f"patch_names: {self.patch_names}"] if self.patch_names else []
        return "\n  ".join(lines)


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


def map_tensors(mesh: Any, fn: Callable[[Tensor], Tensor]) -> Any:
    """The mesh with `fn` of each of its tensors, those of the cells too."""
    return mesh._map(fn)


def cells_of(mesh: MeshBase) -> Any:
    """The mesh's `Connectivity`."""
    return mesh._cells


def cell_rows(mesh: MeshBase) -> Tensor:
    """A tensor with a row for each cell."""
    return rows_of(mesh._cells)


def signature_of(mesh: MeshBase, by_row: bool = False) -> dict:
    """What all ranks' parts of one mesh must agree on. With `by_row`, row counts may differ."""
    data = mesh.point_data, mesh.cell_data, mesh.global_data
    return signature(mesh._points, mesh._cells, data, mesh.patch_names, by_row)


def cached_topology(build: F) -> F:
    """Keep `build(mesh, *options)` while the cells are unchanged, across transforms too."""

    @wraps(build)
    def cached(mesh: MeshBase, *options: Hashable) -> Any:
        if is_compiling():
            return build(mesh, *options)
        mesh._topology_cache = mesh._topology_cache or Cache(cell_rows(mesh))
        return mesh._topology_cache.get((build, *options), lambda: build(mesh, *options))

    return cast(F, cached)


def cached_geometry(build: F, keeps_graph: bool = False) -> F:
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
            (build, *options), lambda: build(mesh, *options), keeps_graph
        )

    return cast(F, cached)


@cached_topology
def check_cells(mesh: MeshBase) -> None:
    """Refuse point ids that are out of range, again if the cells have been written to."""
    ends = index_range(own_ids(mesh._cells), ranks_of(mesh))
    check_range(ends, mesh.n_points, negative=False, what="cells: point id")


@cached_topology
def safe_cells(mesh: MeshBase) -> Tensor:
    """This rank's cells for a kernel, which trusts their range. NumPy can't write to these."""
    cells, group = unwrap(mesh.cells), ranks_of(mesh)
    check_cells(mesh)
    if group.any(is_exposed(cells)):
        cells = converted(cells, cells.dtype)
        check_range(
            index_range(cells, group), mesh.n_points, negative=False, what="cells: point id"
        )
    return cells


@cached_topology
def corner_halo(mesh: MeshBase) -> Halo:
    """The points of this rank's cells: its `take` gives a row for each corner of each cell."""
    if mesh.is_sharded and not ranks_of(mesh).any(is_exposed(unwrap(mesh.cells))):
        return index_halo(mesh._cells, point_layout(mesh), ranks_of(mesh))
    return Halo(safe_cells(mesh), point_layout(mesh))


def local_points(mesh: MeshBase) -> Tensor:
    """The rows of `corner_halo`, with no gradient."""
    return corner_halo(mesh).gather(unwrap(mesh.points.detach()))


def bare(mesh: B, points: Tensor | None = None, cells: Any = None) -> B:
    """The mesh without its point and cell fields, and with these parts replaced."""
    return mesh.replace(points=points, cells=cells, point_data={}, cell_data={})
