"""The geometric quantities of a mesh."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from meshdp.errors import MeshValueError
from meshdp.geometry import _simplex
from meshdp.geometry._blocks import block_kernels, triangle_values
from meshdp.geometry._evaluate import Kernel, per_cell, per_point
from meshdp.kernels._launch import KERNEL_DTYPES, launch, launch_scatter, load
from meshdp.kernels._memory import empty, zeros

if TYPE_CHECKING:
    from meshdp.mesh import Mesh


def _kernel(name: str, dtype: torch.dtype) -> Any:
    return getattr(load("meshdp.geometry._simplex_kernels", dtype), name)


def triangle_kernels(like: Tensor) -> Any:
    return block_kernels("meshdp.geometry._triangle_kernels", like.dtype, like.device)


def _each_cell(name: str, width: tuple[int, ...], points: Tensor, cells: Tensor) -> Tensor:
    if name.startswith("triangle"):
        return triangle_values(getattr(triangle_kernels(points), name), width, points, cells)
    out = empty((len(cells), *width), points.dtype, points.device)
    launch(_kernel(name, points.dtype), len(cells), points, cells, out)
    return out


def _sums(name: str, width: tuple[int, ...], points: Tensor, cells: Tensor, *args: Any) -> Tensor:
    out = zeros((len(points), *width), torch.float64, points.device)
    launch_scatter(_kernel(name, points.dtype), len(cells), len(points), points, cells, *args, out)
    return out


def _adjoint(name: str, points: Tensor, cells: Tensor, *args: Any) -> Tensor:
    return _sums(f"{name}_adjoint", (3,), points, cells, *args).to(points.dtype)


def _hot_case(mesh: Mesh, by_dimension: dict[int, str]) -> str | None:
    """The kernel for this mesh's cells, if there is one."""
    is_hot = mesh.n_spatial_dims == 3 and mesh.points.dtype in KERNEL_DTYPES
    return by_dimension.get(mesh.n_manifold_dims) if is_hot else None


def _cell_quantity(
    mesh: Mesh, formula: Callable, kernels: dict[int, str], width: tuple[int, ...] = ()
) -> Tensor:
    name = _hot_case(mesh, kernels)
    kernel: Kernel = partial(_each_cell, name, width) if name else None
    adjoint: Kernel = partial(_adjoint, name) if name and name != "centroids" else None
    return mesh._geometry(formula, lambda: per_cell(mesh, formula, kernel, adjoint))


def require_hypersurface(mesh: Mesh, what: str) -> None:
    if mesh.codimension != 1:
        raise MeshValueError(
            f"{what} need codimension 1, as a surface in 3D or a curve in 2D has; "
            f"this mesh has {mesh.n_manifold_dims}D cells in {mesh.n_spatial_dims}D"
        )


def bounds(mesh: Mesh) -> Tensor:
    """(2, D): the lowest and the highest coordinates, or zeros if there are no points."""
    if mesh.n_points == 0:
        return mesh.points.sum(0).expand(2, -1).clone()
    return torch.stack([mesh.points.amin(0), mesh.points.amax(0)])


def cell_centroids(mesh: Mesh) -> Tensor:
    """(M, D): the mean of each cell's vertices."""
    return _cell_quantity(mesh, _simplex.centroid, {2: "centroids", 3: "centroids"}, (3,))


def cell_areas(mesh: Mesh) -> Tensor:
    """(M,): each cell's unsigned length, area or volume."""
    return _cell_quantity(mesh, _simplex.measure, {2: "triangle_areas", 3: "tetrahedron_volumes"})


def cell_normals(mesh: Mesh) -> Tensor:
    """(M, D): unit normals, for codimension 1. Zero for a degenerate cell.

    In 3D along (v1 - v0) x (v2 - v0). In 2D along (dy, -dx): outward on an anticlockwise loop.
    """
    require_hypersurface(mesh, "normals")
    return _cell_quantity(mesh, _simplex.normal, {2: "triangle_normals"}, (3,))


def point_areas(mesh: Mesh) -> Tensor:
    """(N,): each point's share of the measure. They sum to the total.

    Mixed Voronoi areas for triangles, and equal shares of each cell otherwise.
    """
    name = _hot_case(mesh, {2: "triangle_point_areas", 3: "tetrahedron_point_volumes"})
    kernel: Kernel = partial(_sums, name, ()) if name else None
    return mesh._geometry(
        "point_areas", lambda: per_point(mesh, _simplex.corner_areas, kernel).to(mesh.points.dtype)
    )


def enclosed_volume(mesh: Mesh) -> Tensor:
    """The signed volume inside a closed surface, or area inside a closed curve. A scalar.

    Positive if the normals point outward. An open surface is closed by a cone to the first cell's
    first vertex. For a mesh that fills its space, it is the total measure.
    """
    if mesh.codimension == 0 or (mesh.n_cells == 0 and mesh.codimension == 1):
        return mesh.cell_areas.sum(dtype=torch.float64).to(mesh.points.dtype)
    require_hypersurface(mesh, "enclosed volumes")

    def cone(corners: Tensor) -> Tensor:
        return (_simplex.area_vector(corners) * corners[:, 0]).sum(1) / corners.shape[2]

    def build() -> Tensor:
        # An apex on the surface keeps the terms small, however far away the origin is.
        points = mesh.points.double()
        local = mesh.replace(points=points - points[mesh.cells[0, :1]], point_data={}, cell_data={})
        return per_cell(local, cone).sum().to(mesh.points.dtype)

    return mesh._geometry("enclosed_volume", build)
