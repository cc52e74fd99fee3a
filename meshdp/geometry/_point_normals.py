"""Point normals: weighted sums of the cell normals, made unit."""

from functools import partial

import torch
from torch import Tensor

from meshdp.core import require_choice
from meshdp.core.cells import SimplexMesh, cached_geometry, require_hypersurface
from meshdp.core.kernels import Fused, empty, launch, launch_scatter, zeros
from meshdp.core.operators import if_fast, per_point, triangle_sums
from meshdp.core.simplices import corner_normals, length, unit_unless_cancelled
from meshdp.core.tensor import map_rows
from meshdp.geometry._quantities import triangle_kernels

_WEIGHTINGS = {
    "angle_area": (True, True),
    "angle": (True, False),
    "area": (False, True),
    "unweighted": (False, False),
}


def _sums(by_angle: bool, by_area: bool, points: Tensor, cells: Tensor) -> Tensor:
    return triangle_sums(triangle_kernels(points).normal_sums, 4, points, cells, by_angle, by_area)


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
    out = empty((len(vectors), 3), dtype, vectors.device)
    launch(triangle_kernels(out).unit_vectors, len(out), vectors.reshape(-1), out.view(-1))
    return out


def _unit_vectors_adjoint(vectors: Tensor, gradient: Tensor) -> Tensor:
    out = empty(tuple(vectors.shape), vectors.dtype, vectors.device)
    launch(triangle_kernels(gradient).unit_vectors_adjoint, len(out), vectors, gradient, out)
    return out


def point_normals(mesh: SimplexMesh, weighting: str = "angle_area") -> Tensor:
    """(N, D): unit normals, the weighted mean of the cell normals at each point.

    `weighting` is "angle_area", "angle", "area" or "unweighted". A point gets zero if it has no
    cell of positive area, or if its normals cancel, as on a two-sided baffle. Only ghost points are
    sent.
    """
    require_hypersurface(mesh, "normals")
    require_choice(weighting, "weighting", _WEIGHTINGS)
    return _point_normals(mesh, *_WEIGHTINGS[weighting])


@cached_geometry
def _point_normals(mesh: SimplexMesh, by_angle: bool, by_area: bool) -> Tensor:
    dtype = mesh.points.dtype

    def weighted(corners: Tensor) -> Tensor:
        normals = corner_normals(corners, by_angle, by_area)
        return torch.cat([normals, length(normals.detach()).unsqueeze(2)], 2)

    def normalized(sums: Tensor) -> Tensor:
        return unit_unless_cancelled(sums[:, :-1], sums[:, -1]).to(dtype)

    if torch.compiler.is_compiling() or not if_fast(mesh, _sums):
        return normalized(per_point(mesh, weighted))
    sums = per_point(
        mesh, weighted, *(partial(fn, by_angle, by_area) for fn in (_sums, _sums_adjoint))
    )
    return map_rows(Fused(normalized, partial(_unit_vectors, dtype), _unit_vectors_adjoint), sums)
