"""The geometric quantities of a mesh."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from meshdp.core.cells import SimplexMesh, bare, cached_geometry, require_hypersurface
from meshdp.core.kernels import KERNEL_DTYPES, empty, launch, launch_scatter, load, zeros
from meshdp.core.operators import Kernel, block_kernels, per_cell, per_point, triangle_values
from meshdp.core.rows import by_row
from meshdp.core.simplices import area_vector, centroid, corner_areas, measure, normal, safe_divide
from meshdp.core.tensor import for_each_row, total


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


def _kernel_name(mesh: SimplexMesh, by_dimension: dict[int, str]) -> str | None:
    """The kernel for this mesh's cells, if there is one."""
    fits = mesh.n_spatial_dims == 3 and mesh.points.dtype in KERNEL_DTYPES
    return by_dimension.get(mesh.n_manifold_dims) if fits else None


def _cell_quantity(
    mesh: SimplexMesh, formula: Callable, kernels: dict[int, str], width: tuple[int, ...] = ()
) -> Tensor:
    name = _kernel_name(mesh, kernels)
    kernel: Kernel = partial(_each_cell, name, width) if name else None
    adjoint: Kernel = partial(_adjoint, name) if name and name != "centroids" else None
    return per_cell(mesh, formula, kernel, adjoint)


def bounds(mesh: SimplexMesh) -> Tensor:
    """(2, D): the lowest and the highest coordinates, or zeros if there are no points."""
    if mesh.n_points == 0:
        return mesh.points.sum(0).expand(2, -1).clone()
    return torch.stack([mesh.points.amin(0), mesh.points.amax(0)])


@cached_geometry
def cell_centroids(mesh: SimplexMesh) -> Tensor:
    """(M, D): the mean of each cell's vertices."""
    return _cell_quantity(mesh, centroid, {2: "centroids", 3: "centroids"}, (3,))


@cached_geometry
def cell_areas(mesh: SimplexMesh) -> Tensor:
    """(M,): each cell's unsigned length, area or volume."""
    return _cell_quantity(mesh, measure, {2: "triangle_areas", 3: "tetrahedron_volumes"})


@cached_geometry
def cell_normals(mesh: SimplexMesh) -> Tensor:
    """(M, D): unit normals, for codimension 1. Zero for a degenerate cell.

    In 3D along (v1 - v0) x (v2 - v0). In 2D along (dy, -dx): outward on an anticlockwise loop.
    """
    require_hypersurface(mesh, "normals")
    return _cell_quantity(mesh, normal, {2: "triangle_normals"}, (3,))


@cached_geometry
def point_areas(mesh: SimplexMesh) -> Tensor:
    """(N,): each point's share of the measure. They sum to the total.

    Mixed Voronoi areas for triangles, and equal shares of each cell otherwise.
    """
    name = _kernel_name(mesh, {2: "triangle_point_areas", 3: "tetrahedron_point_volumes"})
    kernel: Kernel = partial(_sums, name, ()) if name else None
    return per_point(mesh, corner_areas, kernel).to(mesh.points.dtype)


@cached_geometry
def enclosed_volume(mesh: SimplexMesh) -> Tensor:
    """The signed volume inside a closed surface, or area inside a closed curve. A scalar.

    Positive if the normals point outward. An open surface is closed by a cone to its centroid.
    For a mesh that fills its space, it is the total measure.
    """
    if mesh.codimension == 0 or (mesh.n_cells == 0 and mesh.codimension == 1):
        return total(cell_areas(mesh)).to(mesh.points.dtype)
    require_hypersurface(mesh, "enclosed volumes")

    def cone(corners: Tensor) -> Tensor:
        return (area_vector(corners) * corners[:, 0]).sum(1) / corners.shape[2]

    # An apex amid the surface keeps the terms small, however far away the origin is.
    wide = bare(mesh, mesh.points.double())
    areas, centroids = cell_areas(wide), cell_centroids(wide)
    apex = safe_divide(total(centroids * by_row(areas, centroids)), total(areas))
    around = bare(mesh, wide.points - for_each_row(apex, wide.points))
    return total(per_cell(around, cone)).to(mesh.points.dtype)
