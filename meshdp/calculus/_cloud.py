"""Linear fits on a point cloud."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from meshdp.calculus._cloud_stencil import CloudStencil, cloud_stencil
from meshdp.calculus._fit import RUN, cloud_weights, frame_of, largest, times
from meshdp.core.cells import MeshBase, cached_geometry, record_of
from meshdp.core.kernels import Fused, chunk_on
from meshdp.core.operators import Operator, Stencil
from meshdp.core.rows import take_rows
from meshdp.core.simplices import unit
from meshdp.core.tensor import unwrap


def _of_steps(
    formula: Callable[..., Tensor], stencil: Stencil, points: Tensor, *more: Tensor
) -> Tensor:
    """`formula(stencil, steps, *more)` of each row, where `more` has a value for each entry."""

    def in_runs(own: Tensor, *more: Tensor) -> Tensor:
        local, found, at = stencil.halo.gather(own), [], 0
        for rows, run in stencil.runs(chunk_on(own.device, RUN // 8)):
            steps = take_rows(local, run.columns.values).double() - own[rows][run.columns.rows()]
            found.append(formula(run, steps, *(x[at : at + len(steps)] for x in more)))
            at += len(steps)
        return torch.cat(found or [formula(stencil, own.double(), *more)])

    return Fused(partial(formula, stencil), in_runs, reads=[stencil])(points, *more)


def _axes(stencil: Stencil, ways: Tensor) -> Tensor:
    """`(n, D, D)`: the axes of each row's vectors, the strongest first."""
    rows = stencil.columns.rows()
    moments = torch.stack([stencil.row_sums(ways * x[:, None], rows) for x in ways.unbind(1)], 1)
    return frame_of(moments, torch.zeros_like(moments[:, 0]), ways.shape[1])


def _normals(stencil: Stencil, steps: Tensor, is_tangent: Tensor) -> Tensor:
    return _axes(stencil, unit(steps) * is_tangent[:, None])[:, -1]


def _boxes(stencil: Stencil, steps: Tensor) -> Tensor:
    rows, axes = stencil.columns.rows(), _axes(stencil, unit(steps))
    reach = largest(torch.zeros_like(axes[:, 0]), rows, times(axes[rows], steps).abs())
    return torch.cat([axes, reach[..., None]], 2)


def stencil_boxes(stencil: Stencil, points: Tensor) -> Tensor:
    """`(n, D, D + 1)`: each row's own axes, and after each how far its neighbours reach on it."""
    return _of_steps(_boxes, stencil, points)


@cached_geometry
def _stencil(mesh: MeshBase, *_: int | None) -> CloudStencil:
    return cloud_stencil(mesh)


@cached_geometry
def _gradient(mesh: MeshBase, intrinsic: bool, *known: int | None) -> Operator:
    (stencil, n_dims, is_tangent), points = _stencil(mesh, *known), unwrap(mesh.points)
    if n_dims == mesh.n_spatial_dims - 1:
        normals = _of_steps(_normals, stencil, points, is_tangent)
    else:
        normals = torch.zeros_like(points.detach(), dtype=torch.float64)
    weights = cloud_weights(stencil, points, normals, n_dims, intrinsic)
    return Operator(stencil, weights.unsqueeze(2), on_differences=True)


def cloud_gradient(mesh: MeshBase, intrinsic: bool) -> Operator:
    """From own rows `(n, 1, C)` to their slopes `(n, D, C)`."""
    record = record_of(mesh)  # meshes that share a cache may differ in it
    return _gradient(mesh, intrinsic, record.cloud_dim, record.n_samples)
