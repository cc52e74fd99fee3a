"""The geometric quantities of a mesh."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from meshdp.core.cells import (
    MeshBase,
    bare,
    cell_layout,
    has_polytopes,
    quick_geometry,
    require_hypersurface,
    require_whole,
)
from meshdp.core.kernels import (
    CELL_BLOCK,
    KERNEL_DTYPES,
    Fused,
    Kernels,
    block_on,
    converted,
    empty,
    launch,
    launch_scatter,
    zeros,
)
from meshdp.core.operators import Kernel, block_kernels, per_cell, per_point, triangle_gradients
from meshdp.core.polytopes import measures_of, shared_out
from meshdp.core.rows import by_row
from meshdp.core.simplices import corner_areas, dot, length, measure, normal, safe_divide, unit
from meshdp.core.tensor import for_each_row, total, wrap


def centroid(corners: Tensor) -> Tensor:
    return corners.mean(1)


def triangle_values(kernel: Any, width: tuple[int, ...], points: Tensor, cells: Tensor) -> Tensor:
    """`(M, *width)` from a kernel that takes `(start, points, cells, flat result)`."""
    out = empty((len(cells), *width), points.dtype, points.device)
    n_blocks = -(-len(cells) // block_on(points.device, CELL_BLOCK))
    launch(kernel, n_blocks, points=points, cells=cells, out=out.view(-1), grain=256)
    return out


def _kernel(name: str, dtype: torch.dtype) -> Any:
    return getattr(Kernels("meshdp.geometry._simplex_kernels", dtype), name)


def triangle_kernels(like: Tensor) -> Any:
    return block_kernels("meshdp.geometry._triangle_kernels", like.dtype, like.device)


def _each_cell(name: str, width: tuple[int, ...], points: Tensor, cells: Tensor) -> Tensor:
    if name.startswith("triangle"):
        return triangle_values(getattr(triangle_kernels(points), name), width, points, cells)
    out = empty((len(cells), *width), points.dtype, points.device)
    launch(_kernel(name, points.dtype), len(cells), points=points, cells=cells, out=out)
    return out


def _sums(name: str, width: tuple[int, ...], points: Tensor, cells: Tensor, **args: Any) -> Tensor:
    out = zeros((len(points), *width), torch.float64, points.device)
    launch_scatter(
        _kernel(name, points.dtype),
        len(cells),
        len(points),
        points=points,
        cells=cells,
        **args,
        out=out,
    )
    return out


def _adjoint(name: str, points: Tensor, cells: Tensor, gradient: Tensor) -> Tensor:
    return _sums(f"{name}_adjoint", (3,), points, cells, gradient=gradient).to(points.dtype)


def _point_areas_adjoint(points: Tensor, cells: Tensor, gradient: Tensor) -> Tensor:
    return triangle_gradients(triangle_kernels(points).point_areas_adjoint, points, cells, gradient)


def _kernel_name(mesh: MeshBase, by_dimension: dict[int, str]) -> str | None:
    """The kernel for this mesh's cells, if there is one."""
    fits = mesh.n_spatial_dims == 3 and mesh.points.dtype in KERNEL_DTYPES
    return by_dimension.get(mesh.n_manifold_dims) if fits else None


def _cell_quantity(
    mesh: MeshBase, formula: Callable, kernels: dict[int, str], width: tuple[int, ...] = ()
) -> Tensor:
    name = _kernel_name(mesh, kernels)
    kernel: Kernel = partial(_each_cell, name, width) if name else None
    adjoint: Kernel = partial(_adjoint, name) if name and name != "centroids" else None
    return per_cell(mesh, formula, kernel, adjoint)


def _from_measure(mesh: MeshBase, nth: int, formula: Callable[[Tensor], Tensor]) -> Tensor:
    """From the own cells' signed sizes, or else their centroids, in the mesh's dtype."""
    dtype = mesh.points.dtype
    cast = Fused(lambda x: formula(x).to(dtype, copy=True), lambda x: converted(formula(x), dtype))
    return wrap(cast(measures_of(mesh)[nth]), cell_layout(mesh))


def bounds(mesh: MeshBase) -> Tensor:
    """(2, D): the lowest and the highest coordinates, or zeros if there are no points."""
    if mesh.n_points == 0:
        return mesh.points.sum(0).expand(2, -1).clone()
    return torch.stack([mesh.points.amin(0), mesh.points.amax(0)])


@quick_geometry
def cell_centroids(mesh: MeshBase) -> Tensor:
    """(M, D): each cell's centre of mass. For a simplex that is the mean of its vertices."""
    if has_polytopes(mesh):
        return _from_measure(mesh, 1, lambda centres: centres[:, : mesh.n_spatial_dims])
    return _cell_quantity(mesh, centroid, {2: "centroids", 3: "centroids"}, (3,))


@quick_geometry
def cell_areas(mesh: MeshBase) -> Tensor:
    """(M,): each cell's unsigned length, area or volume. A polygon has that of its area vector."""
    if has_polytopes(mesh):
        return _from_measure(mesh, 0, lambda x: x[:, 0].abs() if x.shape[1] == 1 else length(x))
    return _cell_quantity(mesh, measure, {2: "triangle_areas", 3: "tetrahedron_volumes"})


@quick_geometry
def cell_normals(mesh: MeshBase) -> Tensor:
    """(M, D): unit normals, for codimension 1. Zero for a degenerate cell.

    In 3D along (v1 - v0) x (v2 - v0), or a polygon's area vector. In 2D along (dy, -dx): outward on
    an anticlockwise loop.
    """
    require_hypersurface(mesh, "normals")
    if has_polytopes(mesh):
        return _from_measure(mesh, 0, unit)
    return _cell_quantity(mesh, normal, {2: "triangle_normals"}, (3,))


@quick_geometry
def area_vectors(mesh: MeshBase) -> Tensor:
    """(M, D) normals times areas, in float64, so that they cancel over a closed surface."""
    if has_polytopes(mesh):
        return wrap(measures_of(mesh)[0], cell_layout(mesh))
    wide = bare(mesh, mesh.points.double())
    return cell_normals(wide) * cell_areas(wide).unsqueeze(1)


@quick_geometry
def point_areas(mesh: MeshBase) -> Tensor:
    """(N,): each point's share of the measure. They sum to the total.

    Mixed Voronoi areas for triangles, and equal shares of each cell otherwise.
    """
    if has_polytopes(mesh):
        return shared_out(mesh, cell_areas(mesh), to_points=True).to(mesh.points.dtype)
    name = _kernel_name(mesh, {2: "triangle_point_areas", 3: "tetrahedron_point_volumes"})
    kernel: Kernel = partial(_sums, name, ()) if name else None
    adjoint = _point_areas_adjoint if name == "triangle_point_areas" else None
    return per_point(mesh, corner_areas, kernel, adjoint).to(mesh.points.dtype)


@quick_geometry
def enclosed_volume(mesh: MeshBase) -> Tensor:
    """The signed volume inside a closed surface, or area inside a closed curve. A scalar.

    Positive if the normals point outward. An open surface is closed by a cone to its centroid.
    For a mesh that fills its space, it is the total measure.
    """
    require_whole(mesh, "the enclosed volume")
    if mesh.codimension == 0 or (mesh.n_cells == 0 and mesh.codimension == 1):
        return total(cell_areas(mesh)).to(mesh.points.dtype)
    require_hypersurface(mesh, "enclosed volumes")

    # An apex amid the surface keeps the terms small, however far away the origin is.
    wide = bare(mesh, mesh.points.double())
    areas, centroids = cell_areas(wide), cell_centroids(wide)
    apex = safe_divide(total(centroids * by_row(areas, centroids)), total(areas))
    around = bare(mesh, wide.points - for_each_row(apex, wide.points))
    cones = dot(area_vectors(around), cell_centroids(around))[:, 0]
    return (total(cones) / mesh.n_spatial_dims).to(mesh.points.dtype)
