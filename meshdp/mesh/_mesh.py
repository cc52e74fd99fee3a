"""The Mesh class: its data and cache. The algorithms that it offers as methods live elsewhere."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import torch
from tensordict import TensorDict
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from meshdp import (
    boundaries,
    calculus,
    curvature,
    fields,
    geometry,
    neighbors,
    sampling,
    subdivision,
    transformations,
    validation,
    visualization,
)
from meshdp.comm._group import Group
from meshdp.comm._unsigned import picklable
from meshdp.errors import MeshTypeError
from meshdp.fields._access import key_name, leaves, map_fields
from meshdp.mesh import _building, _checks
from meshdp.mesh._cache import Cache
from meshdp.repair import _clean
from meshdp.sharded._halo import Halo
from meshdp.sharded._layout import Layout
from meshdp.sharded._placement import (
    common_group,
    is_sharded,
    layout_of,
    on_one_group,
    unwrap,
)
from meshdp.sharded._plan import check_range, index_range
from meshdp.storage import _load, _save
from meshdp.transformations import _distribution, _pad

T = TypeVar("T")


class Mesh:
    """A simplicial mesh with nested data, dense or sharded by rows.

    Parameters
    ----------
    points : (N, D) float tensor
    cells : (M, d + 1) integer tensor, optional
        Global point ids, for any d <= D. Checked for range, and held as int64. Without cells the
        mesh is a point cloud.
    point_data, cell_data, global_data : dict or TensorDict, optional
        Nested fields with N rows, M rows, and any shape.
    patch_names : list of str, optional
        Indexed by `cell_data["patch_id"]`.

    Notes
    -----
    If `points` or `cells` is a ShardTensor the mesh is sharded, and fields take the layout of
    their rows. Construction is then a collective, as is every method except the sizes and `repr`.
    Tensors are not copied. Derived values are cached until `points` or `cells` is assigned or
    written in place.
    """

    _points: Tensor
    _cells: Tensor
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
        if not torch.compiler.is_compiling() and (group := common_group(points, cells)).size > 1:
            with group.agreed():  # before any rows move, as ranks might move different fields
                points = _checks.checked_points(points)
                cells = _checks.checked_cells(cells, points)
                signature = _checks.signature(points, cells, data, patch_names)
            group.require_same_entries(signature)
        self._set_shape(points, cells, None)
        self.point_data, self.cell_data, self.global_data = data
        self.patch_names = _checks.checked_patch_names(patch_names)

    def _signature(self, by_row: bool = False) -> dict:
        data = self.point_data, self.cell_data, self.global_data
        return _checks.signature(self.points, self.cells, data, self.patch_names, by_row)

    def _set_shape(self, points: Any, cells: Any, source: Mesh | None) -> None:
        """Take new points and cells, with as much of the cache of `source` as still holds."""
        points = _checks.checked_points(points)
        cells = _checks.checked_cells(cells, points)
        self._points, self._cells = on_one_group(points, cells)
        self._topology_cache = self._geometry_cache = None
        if torch.compiler.is_compiling():
            return
        if self._cells.is_inference():  # such a tensor keeps no count of writes
            with torch.inference_mode(False):
                self._cells = self._cells.clone()
        if source and source._cells is self._cells and source._point_layout == self._point_layout:
            self._topology_cache = source._topology_cache
            self._geometry_cache = source._geometry_cache if source._points is points else None
        self._geometry_cache = self._geometry_cache or Cache(self._points, self._cells)
        self._index_range()

    def _topology(self, key: Hashable, build: Callable[[], T]) -> T:
        """`build()`, kept while `cells` is unchanged, across transforms too."""
        if torch.compiler.is_compiling():
            return build()
        if self._topology_cache is None:
            self._topology_cache = Cache(self._cells)
        return self._topology_cache.get(key, build)

    def _geometry(self, key: Hashable, build: Callable[[], T]) -> T:
        """`build()`, kept while `points` and `cells` are unchanged and need no gradient."""
        if torch.compiler.is_compiling():
            return build()
        if self._geometry_cache is None:
            self._geometry_cache = Cache(self._points, self._cells)
        return self._geometry_cache.get(key, build)

    def _index_range(self) -> tuple[int, int]:
        def build() -> tuple[int, int]:
            ends = index_range(unwrap(self._cells), self._group)
            check_range(ends, self.n_points, negative=False, what="cells: point id")
            return ends

        return self._topology("index_range", build)

    @property
    def _halo(self) -> Halo:
        """The points that this rank's cells use."""

        def build() -> Halo:
            if self.is_sharded:  # shares its plan with `points[cells]`
                return Halo(self._cells, self._points)
            return Halo._from_local(self._cells, self._point_layout, self._index_range())

        return self._topology("halo", build)

    @property
    def _point_layout(self) -> Layout:
        return layout_of(self._points)

    @property
    def _cell_layout(self) -> Layout:
        return layout_of(self._cells)

    @property
    def _group(self) -> Group:
        return self._point_layout.group

    @property
    def points(self) -> Tensor:
        """(N, D) coordinates."""
        return self._points

    @points.setter
    def points(self, points: Tensor) -> None:
        self.__dict__.update(self.replace(points=points).__dict__)

    @property
    def cells(self) -> Tensor:
        """(M, d + 1) global point ids."""
        return self._cells

    @cells.setter
    def cells(self, cells: Tensor) -> None:
        self.__dict__.update(self.replace(cells=cells).__dict__)

    @property
    def point_data(self) -> TensorDict:
        """Fields with a row for each point."""
        return self._point_data

    @point_data.setter
    def point_data(self, data: Any) -> None:
        self._point_data = _checks.checked_data(data, "point_data", self._points, self.device)

    @property
    def cell_data(self) -> TensorDict:
        """Fields with a row for each cell."""
        return self._cell_data

    @cell_data.setter
    def cell_data(self, data: Any) -> None:
        self._cell_data = _checks.checked_data(data, "cell_data", self._cells, self.device)

    @property
    def global_data(self) -> TensorDict:
        """Values of the whole mesh, the same on every rank."""
        return self._global_data

    @global_data.setter
    def global_data(self, data: Any) -> None:
        self._global_data = _checks.checked_data(data, "global_data", None, self.device)

    @property
    def n_points(self) -> int:
        """N, over all ranks."""
        return self._points.shape[0]

    @property
    def n_cells(self) -> int:
        """M, over all ranks."""
        return self._cells.shape[0]

    @property
    def n_spatial_dims(self) -> int:
        """D."""
        return self._points.shape[1]

    @property
    def n_manifold_dims(self) -> int:
        """d: 0 for a point cloud, 1 for curves, 2 for triangles, 3 for tetrahedra."""
        return self._cells.shape[1] - 1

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
        return self._group.device_mesh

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
    ) -> Mesh:
        """A checked mesh with these parts replaced. It shares the other tensors and their cache."""

        def either(new: Any, old: Any) -> Any:
            return old if new is None else new

        mesh = object.__new__(type(self))
        mesh._set_shape(either(points, self._points), either(cells, self._cells), self)
        mesh.point_data = either(point_data, self._point_data)
        mesh.cell_data = either(cell_data, self._cell_data)
        mesh.global_data = either(global_data, self._global_data)
        mesh.patch_names = _checks.checked_patch_names(either(patch_names, self.patch_names))
        return mesh

    def with_data(
        self, point_data: Any = None, cell_data: Any = None, global_data: Any = None
    ) -> Mesh:
        """A mesh with the same geometry, in which each data group that is given is replaced."""
        return self.replace(point_data=point_data, cell_data=cell_data, global_data=global_data)

    def _map(self, fn: Callable[[Tensor], Tensor]) -> Mesh:
        return self.replace(
            points=fn(self._points),
            cells=fn(self._cells),
            point_data=map_fields(self._point_data, fn),
            cell_data=map_fields(self._cell_data, fn),
            global_data=map_fields(self._global_data, fn),
        )

    def to(self, *args: Any, **kwargs: Any) -> Mesh:
        """Move to a device, or cast points and float fields, as `Tensor.to` does."""
        target = torch.empty(0, dtype=self._points.dtype, device=self.device).to(*args, **kwargs)
        if not target.is_floating_point():
            raise MeshTypeError(f"a mesh's dtype must be floating point, got {target.dtype}")
        options = {"non_blocking": kwargs.get("non_blocking", False)}
        return self._map(
            lambda x: (
                x.to(*args, **kwargs) if x.is_floating_point() else x.to(target.device, **options)
            )
        )

    def clone(self) -> Mesh:
        """A copy that shares no memory. Differentiable."""
        return self._map(torch.clone)

    def detach(self) -> Mesh:
        """The same mesh, outside the autograd graph."""
        return self._map(lambda x: x.detach() if x.requires_grad else x)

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
        kinds = ("vertices", "segments", "triangles", "tetrahedra")
        d = self.n_manifold_dims
        lines = [
            f"Mesh(n_points={self.n_points}, n_cells={self.n_cells}, "
            f"{kinds[d] if d < len(kinds) else f'{d}-simplices'} in {self.n_spatial_dims}D, "
            f"{self._points.dtype}, {self.device})"
        ]
        if self.is_sharded:
            sizes = self._point_layout.sizes, self._cell_layout.sizes
            lines.append(f"sharded over {len(sizes[0])} ranks: points {sizes[0]}, cells {sizes[1]}")
        for name, skip in (("point_data", 1), ("cell_data", 1), ("global_data", 0)):
            entries = [
                f"{key_name(key)}: {str(x.dtype)[len('torch.') :]}{list(x.shape[skip:]) or ''}"
                for key, x in leaves(getattr(self, name))
            ]
            lines += [f"{name}: {', '.join(entries)}"] if entries else []
        lines += [f"patch_names: {self.patch_names}"] if self.patch_names else []
        return "\n  ".join(lines)

    load: Any = classmethod(_load.load)  # type: ignore[arg-type]
    from_local: Any = classmethod(_building.from_local)  # type: ignore[arg-type]
    from_polygons: Any = classmethod(_building.from_polygons)  # type: ignore[arg-type]

    shard = _distribution.shard
    gather = _distribution.gather
    rebalance = _distribution.rebalance
    repartition = transformations.repartition

    bounds = property(geometry.bounds)
    cell_centroids = property(geometry.cell_centroids)
    cell_areas = property(geometry.cell_areas)
    cell_normals = property(geometry.cell_normals)
    point_normals = property(geometry.point_normals)
    point_areas = property(geometry.point_areas)
    enclosed_volume = property(geometry.enclosed_volume)
    compute_point_normals = geometry.point_normals

    cell_data_to_point_data = fields.cell_data_to_point_data
    point_data_to_cell_data = fields.point_data_to_cell_data

    translate = transformations.translate
    rotate = transformations.rotate
    scale = transformations.scale
    transform = transformations.transform
    displace = transformations.displace

    slice_points = transformations.slice_points
    slice_cells = transformations.slice_cells
    merge = staticmethod(transformations.merge)

    get_point_to_points_adjacency = neighbors.get_point_to_points_adjacency
    get_point_to_cells_adjacency = neighbors.get_point_to_cells_adjacency
    get_cell_to_cells_adjacency = neighbors.get_cell_to_cells_adjacency
    get_cell_to_points_adjacency = neighbors.get_cell_to_points_adjacency

    get_facet_mesh = neighbors.get_facet_mesh
    to_edge_graph = neighbors.to_edge_graph
    to_dual_graph = neighbors.to_dual_graph
    to_point_cloud = neighbors.to_point_cloud
    local_patch = neighbors.local_patch

    get_boundary_mesh = boundaries.get_boundary_mesh
    is_watertight = boundaries.is_watertight
    is_manifold = boundaries.is_manifold

    quality_metrics = property(validation.quality_metrics)
    statistics = property(validation.statistics)
    validate = validation.validate

    gradient = calculus.gradient
    divergence = calculus.divergence
    curl = calculus.curl
    laplacian = calculus.laplacian
    compute_point_derivatives = calculus.compute_point_derivatives
    compute_cell_derivatives = calculus.compute_cell_derivatives
    integrate = calculus.integrate
    integrate_flux = calculus.integrate_flux

    gaussian_curvature_vertices = property(curvature.gaussian_curvature_vertices)
    gaussian_curvature_cells = property(curvature.gaussian_curvature_cells)
    mean_curvature_vertices = property(curvature.mean_curvature_vertices)

    subdivide = subdivision.subdivide
    pad = _pad.pad
    pad_to_next_power = _pad.pad_to_next_power

    clean = _clean.clean

    sample_data_at_points = sampling.sample_data_at_points
    sample_random_points_on_cells = sampling.sample_random_points_on_cells

    save = _save.save

    draw = visualization.draw
