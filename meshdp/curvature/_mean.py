"""Mean curvature, from the gradient of the area."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from meshdp.boundaries import outer_vertices
from meshdp.calculus import require_neighbours
from meshdp.core.cells import MeshBase, cached_geometry, has_polytopes, require_cells
from meshdp.core.kernels import Fused, empty, launch
from meshdp.core.operators import (
    block_kernels,
    if_fast,
    per_point,
    triangle_gradients,
    triangle_sums,
)
from meshdp.core.simplices import (
    corner_areas,
    corner_normals,
    length,
    measure_gradients,
    safe_divide,
    unit_unless_cancelled,
)
from meshdp.core.tensor import map_rows
from meshdp.curvature._polygons import polygon_mean_curvatures
from meshdp.errors import MeshValueError


def curvature_kernels(dtype: torch.dtype, device: torch.device) -> Any:
    return block_kernels("meshdp.curvature._curvature_kernels", dtype, device)


def _corner_parts(corners: Tensor) -> Tensor:
    """At each corner: the measure's gradient, the weighted normal if there is one, the measure."""
    has_normal = corners.shape[1] == corners.shape[2]
    normals = [corner_normals(corners, True, True)] if has_normal else []
    return torch.cat([measure_gradients(corners), *normals, corner_areas(corners).unsqueeze(2)], 2)


def _sums_kernel(points: Tensor, cells: Tensor) -> Tensor:
    kernel = curvature_kernels(points.dtype, points.device).surface_sums
    return triangle_sums(kernel, 7, points, cells)


def _signed_kernel(dtype: torch.dtype, sums: Tensor) -> Tensor:
    out = empty((len(sums),), dtype, sums.device)
    launch(curvature_kernels(dtype, sums.device).mean_curvatures, len(out), sums=sums, out=out)
    return out


def _sums_adjoint(points: Tensor, cells: Tensor, gradient: Tensor) -> Tensor:
    kernel = curvature_kernels(points.dtype, points.device).surface_sums_adjoint
    return triangle_gradients(kernel, points, cells, gradient)


def _signed_adjoint(sums: Tensor, gradient: Tensor) -> Tensor:
    out = empty(tuple(sums.shape), sums.dtype, sums.device)
    launch(
        curvature_kernels(gradient.dtype, sums.device).mean_curvatures_adjoint,
        len(out),
        sums=sums,
        gradient=gradient,
        out=out,
    )
    return out


def mean_curvature_vertices(mesh: MeshBase) -> Tensor:
    """(N,): the mean of the principal curvatures, +1 on a unit sphere with outward normals.

    It is `-laplacian(points) · point_normals / d`, so a plane curve gets its signed curvature.
    Above codimension 1 it is the length of that vector instead, and 0 on the boundary. A point
    with no area gets 0. On polygons it is the gradient of their area, over the point's Voronoi
    area. Only ghost points are sent. A subsample or a graph is refused.
    """
    require_neighbours(mesh, "a curvature")
    require_cells(mesh, "curvatures")
    if mesh.codimension == 0:
        raise MeshValueError(
            "mean curvature needs a curve or surface, but this mesh fills its space"
        )
    return _mean_curvatures(mesh)


@cached_geometry
def _mean_curvatures(mesh: MeshBase) -> Tensor:
    if has_polytopes(mesh):
        return polygon_mean_curvatures(mesh)
    d, dtype = mesh.n_manifold_dims, mesh.points.dtype

    def signed(sums: Tensor) -> Tensor:
        pulls, normals = sums[:, :-1].tensor_split(2, 1)
        return safe_divide(
            (pulls * unit_unless_cancelled(normals, sums[:, -1])).sum(1), d * sums[:, -1]
        ).to(dtype)

    def unsigned(sums: Tensor, on_boundary: Tensor) -> Tensor:
        sizes = length(sums[:, :-1]).masked_fill(on_boundary, 0)
        return safe_divide(sizes, d * sums[:, -1]).to(dtype)

    sums = per_point(mesh, _corner_parts, if_fast(mesh, _sums_kernel), if_fast(mesh, _sums_adjoint))
    if mesh.codimension > 1:
        return map_rows(unsigned, sums, outer_vertices(mesh))
    return map_rows(
        Fused(
            signed, if_fast(mesh, partial(_signed_kernel, dtype)), if_fast(mesh, _signed_adjoint)
        ),
        sums,
    )
