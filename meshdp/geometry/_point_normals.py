"""Point normals: weighted sums of the cell normals, made unit."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from meshdp._arguments import require_choice
from meshdp.geometry import _simplex
from meshdp.geometry._blocks import triangle_sums
from meshdp.geometry._evaluate import per_point
from meshdp.geometry._quantities import require_hypersurface, triangle_kernels
from meshdp.kernels._fused import Fused
from meshdp.kernels._launch import KERNEL_DTYPES, launch, launch_scatter
from meshdp.kernels._memory import empty, zeros
from meshdp.sharded._placement import map_rows

if TYPE_CHECKING:
    from meshdp.mesh import Mesh

_WEIGHTINGS = {
    "angle_area": (True, True),
    "angle": (True, False),
    "area": (False, True),
    "unweighted": (False, False),
}


def _sums(by_angle: bool, by_area: bool, points: Tensor, cells: Tensor) -> Tensor:
    return triangle_sums(triangle_kernels(points).normal_sums, 3, points, cells, by_angle, by_area)


def _sums_adjoint(
    by_angle: bool, by_area: bool, points: Tensor, cells: Tensor, gradient: Tensor
) -> Tensor:
    out = zeros(tuple(points.shape), torch.float64, points.device)
    arguments = points, cells, by_angle, by_area, gradient, out
    launch_scatter(
        triangle_kernels(points).normal_sums_adjoint, len(cells), len(points), *arguments
    )
    return out.to(points.dtype)


def _unit_vectors(dtype: torch.dtype, vectors: Tensor) -> Tensor:
    out = empty(tuple(vectors.shape), dtype, vectors.device)
    launch(triangle_kernels(out).unit_vectors, len(out), vectors.reshape(-1), out.view(-1))
    return out


def _unit_vectors_adjoint(vectors: Tensor, gradient: Tensor) -> Tensor:
    out = empty(tuple(vectors.shape), vectors.dtype, vectors.device)
    launch(triangle_kernels(gradient).unit_vectors_adjoint, len(out), vectors, gradient, out)
    return out


def point_normals(mesh: Mesh, weighting: str = "angle_area") -> Tensor:
    """(N, D): unit normals, the weighted mean of the cell normals at each point.

    `weighting` is "angle_area", "angle", "area" or "unweighted". A point with no cell of positive
    area gets zero. Sends ghost points one way, and partial sums the other.
    """
    require_hypersurface(mesh, "normals")
    require_choice(weighting, "weighting", _WEIGHTINGS)
    (by_angle, by_area), dtype = _WEIGHTINGS[weighting], mesh.points.dtype
    is_hot = mesh.n_spatial_dims == 3 and dtype in KERNEL_DTYPES

    def weighted(corners: Tensor) -> Tensor:
        return _simplex.corner_normals(corners, by_angle, by_area)

    def normalized(sums: Tensor) -> Tensor:
        return _simplex.unit(sums).to(dtype)

    def build() -> Tensor:
        if not is_hot or torch.compiler.is_compiling():
            return normalized(per_point(mesh, weighted))
        kernels = (partial(fn, by_angle, by_area) for fn in (_sums, _sums_adjoint))
        sums = per_point(mesh, weighted, *kernels)
        fused = Fused(normalized, partial(_unit_vectors, dtype), _unit_vectors_adjoint)
        return map_rows(fused, sums)

    return mesh._geometry(("point_normals", weighting), build)
