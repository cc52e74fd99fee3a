"""Mean curvature, from the gradient of the area."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from meshdp.boundaries import get_boundary_vertices
from meshdp.calculus._elements import measure_gradients
from meshdp.calculus._integrals import require_cells
from meshdp.calculus._stencil import if_hot
from meshdp.errors import MeshValueError
from meshdp.geometry._evaluate import per_point
from meshdp.geometry._simplex import length, safe_divide
from meshdp.kernels._fused import Fused
from meshdp.kernels._launch import launch, launch_scatter, load
from meshdp.kernels._memory import empty, zeros
from meshdp.sharded._placement import map_rows

if TYPE_CHECKING:
    from meshdp.mesh import Mesh


def _area_gradients(points: Tensor, cells: Tensor) -> Tensor:
    out = zeros((len(points), 3), torch.float64, points.device)
    kernel = load("meshdp.curvature._curvature_kernels", points.dtype).area_gradients
    launch_scatter(kernel, len(cells), len(points), points, cells, out)
    return out


def _along_normals(pulls: Tensor, areas: Tensor, normals: Tensor) -> Tensor:
    out = empty((len(areas),), areas.dtype, areas.device)
    kernel = load("meshdp.curvature._curvature_kernels", areas.dtype).mean_curvatures
    launch(kernel, len(out), pulls, areas, normals, out)
    return out


def mean_curvature_vertices(mesh: Mesh) -> Tensor:
    """(N,): the mean of the principal curvatures, +1 on a unit sphere with outward normals.

    It is `-laplacian(points) · point_normals / d`, so a plane curve gets its signed curvature.
    Above codimension 1 it is the length of that vector instead, and 0 on the boundary. A point
    with no area gets 0. Sends ghost points one way, and partial sums the other.
    """
    require_cells(mesh, "curvatures")
    if mesh.codimension == 0:
        raise MeshValueError(
            "mean curvature needs a curve or surface, but this mesh fills its space"
        )
    d = mesh.n_manifold_dims

    def signed(pulls: Tensor, areas: Tensor, normals: Tensor) -> Tensor:
        return safe_divide((pulls * normals).sum(1), d * areas.double()).to(areas.dtype)

    def unsigned(pulls: Tensor, areas: Tensor, on_boundary: Tensor) -> Tensor:
        sizes = length(pulls).masked_fill(on_boundary, 0)
        return safe_divide(sizes, d * areas.double()).to(areas.dtype)

    def build() -> Tensor:
        pulls = per_point(mesh, measure_gradients, if_hot(mesh, _area_gradients))
        if mesh.codimension > 1:
            return map_rows(unsigned, pulls, mesh.point_areas, get_boundary_vertices(mesh))
        fused = Fused(signed, if_hot(mesh, _along_normals))
        return map_rows(fused, pulls, mesh.point_areas, mesh.point_normals)

    return mesh._geometry("mean_curvature", build)
