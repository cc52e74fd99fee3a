"""Gaussian curvature, from the angle defect."""

import math
from functools import partial

import torch
from torch import Tensor

from meshdp.boundaries import outer_vertices
from meshdp.calculus import require_neighbours
from meshdp.core.cells import (
    MeshBase,
    cached_geometry,
    cell_layout,
    corner_halo,
    has_polytopes,
    point_layout,
)
from meshdp.core.kernels import Fused
from meshdp.core.operators import (
    Stencil,
    if_fast,
    per_point,
    point_stencil,
    triangle_gradients,
    triangle_sums,
)
from meshdp.core.polytopes import means_at_cells, simplices_of
from meshdp.core.rows import enumerate_runs
from meshdp.core.simplices import (
    atan2,
    corner_angles,
    corner_areas,
    has_repeat,
    in_3d,
    length,
    safe_divide,
    unit,
)
from meshdp.core.tensor import unwrap, wrap
from meshdp.curvature._mean import curvature_kernels
from meshdp.curvature._polygons import on_equal_shares, polygon_angle_sums
from meshdp.errors import MeshValueError
from meshdp.geometry import cell_areas, point_areas, point_normals


def _angles(cells: Tensor, corners: Tensor) -> Tensor:
    angles = corner_angles(corners)
    if cells.shape[1] == 3:  # vertices that coincide share π, so that Gauss-Bonnet still holds
        is_stuck = (corners == corners.roll(1, 1)).all(2)
        is_stuck = (is_stuck | is_stuck.roll(-1, 1)).double()
        angles = angles + math.pi * safe_divide(is_stuck, is_stuck.sum(1, keepdim=True))
        angles = angles.masked_fill(has_repeat(cells)[:, None], 0)
    return angles


def _angle_sums(points: Tensor, cells: Tensor) -> Tensor:
    kernel = curvature_kernels(points.dtype, points.device).angle_sums
    return triangle_sums(kernel, 1, in_3d(points), cells).view(-1)


def _angle_sums_adjoint(points: Tensor, cells: Tensor, gradient: Tensor) -> Tensor:
    kernel = curvature_kernels(points.dtype, points.device).angle_sums_adjoint
    return triangle_gradients(kernel, points, cells, gradient)


def _defects(mesh: MeshBase) -> Tensor:
    d = mesh.n_manifold_dims
    whole = unwrap((2 - outer_vertices(mesh).double()) * (math.pi * (d - 1)))
    if d == 2 and has_polytopes(mesh):
        return on_equal_shares(mesh, whole - polygon_angle_sums(mesh))
    pieces, kernel = simplices_of(mesh), if_fast(mesh, _angle_sums) if d == 2 else None
    sums = per_point(
        pieces, partial(_angles, unwrap(pieces.cells)), kernel, kernel and _angle_sums_adjoint
    )
    return whole - unwrap(sums if pieces is mesh else sums[: mesh.n_points], point_layout(mesh))


def _turns(stencil: Stencil, steps: Tensor, *normals: Tensor) -> Tensor:
    (rows, nth), rays = enumerate_runs(stencil.columns.sizes), unit(steps)
    inward = stencil.row_sums(rays, rows)
    along = stencil.row_sums(torch.where(nth[:, None] == 0, -rays, rays), rows)
    is_joint = stencil.row_sums(rays.any(1).long(), rows) == 2
    rise = length(inward)
    if normals:  # written as a projection, which is smooth where the curve is straight
        across = unit(along).flip(1) * along.new_tensor([1, -1])
        signs = (across * normals[0]).sum(1).detach().sign()
        rise = torch.where(signs == 0, rise, -signs * (inward * across).sum(1))
    return 2 * atan2(rise.masked_fill(~is_joint, 0), length(along).masked_fill(~is_joint, 1))


def _turning_angles(mesh: MeshBase) -> Tensor:
    stencil = point_stencil(mesh)
    normals = [unwrap(point_normals(mesh))] if mesh.codimension == 1 else []
    return Fused(partial(_turns, stencil), reads=[stencil])(unwrap(mesh.points), *normals)


def gaussian_curvature_vertices(mesh: MeshBase) -> Tensor:
    """(N,): the angle defect over the point's area, +1 on a unit sphere.

    The defect is 2π less the angles at a point, and π less them on the boundary. So
    `(K * point_areas).sum()` is 2π times the Euler characteristic. Solids use solid angles and 4π.
    A curve uses its turning angle, signed in 2D as mean curvature is, and 0 at ends and forks.
    A point with no area gets 0. Only ghost points are sent. A subsample or a graph is refused.
    """
    require_neighbours(mesh, "a curvature")
    if not 1 <= mesh.n_manifold_dims <= 3:
        raise MeshValueError(
            "Gaussian curvature needs a curve, a surface or a volume, "
            f"got {mesh.n_manifold_dims}D cells"
        )
    return _at_points(mesh)


@cached_geometry
def _at_points(mesh: MeshBase) -> Tensor:
    def per_area(angles: Tensor, areas: Tensor) -> Tensor:
        return safe_divide(angles, areas.double()).to(areas.dtype)

    angles = _turning_angles(mesh) if mesh.n_manifold_dims == 1 else _defects(mesh)
    return wrap(Fused(per_area)(angles, unwrap(point_areas(mesh))), point_layout(mesh))


def gaussian_curvature_cells(mesh: MeshBase) -> Tensor:
    """(M,): the mean of `gaussian_curvature_vertices` over each cell, by each vertex's share of it.

    Its integral is `(K * point_areas).sum()`. A cell with no area gets 0.
    """
    require_neighbours(mesh, "a curvature")
    return _on_cells(mesh)


@cached_geometry
def _on_cells(mesh: MeshBase) -> Tensor:
    if has_polytopes(mesh):
        at_cells = means_at_cells(mesh, gaussian_curvature_vertices(mesh))
        return at_cells.masked_fill(cell_areas(mesh) == 0, 0)

    def means(curvatures: Tensor, corners: Tensor) -> Tensor:
        shares = corner_areas(corners)
        return safe_divide((curvatures * shares).sum(1), shares.sum(1)).to(dtype)

    dtype, inputs = mesh.points.dtype, map(unwrap, (gaussian_curvature_vertices(mesh), mesh.points))
    return wrap(Fused(means, reads=[corner_halo(mesh)] * 2)(*inputs), cell_layout(mesh))
