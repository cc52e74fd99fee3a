"""Gaussian curvature, from the angle defect."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from meshdp.boundaries import get_boundary_vertices
from meshdp.calculus._stencil import Fans, Stencil, fans_of, if_hot, point_stencil
from meshdp.curvature._mean import curvature_kernels
from meshdp.errors import MeshValueError
from meshdp.geometry._blocks import triangle_sums
from meshdp.geometry._simplex import corner_angles, corner_areas, in_3d, length, safe_divide, unit
from meshdp.kernels._fused import Fused
from meshdp.sharded._placement import unwrap, wrap

if TYPE_CHECKING:
    from meshdp.mesh import Mesh


def _angle_sums(fans: Fans, points: Tensor) -> Tensor:
    cells = fans.cells
    corners = points.double()[cells]
    angles = corner_angles(corners)
    if cells.shape[1] == 3:  # vertices that coincide share π, so that Gauss-Bonnet still holds
        is_stuck = (corners == corners.roll(1, 1)).all(2)
        is_stuck = (is_stuck | is_stuck.roll(-1, 1)).double()
        angles = angles + math.pi * safe_divide(is_stuck, is_stuck.sum(1, keepdim=True))
        angles = angles.masked_fill((cells == cells.roll(1, 1)).any(1, keepdim=True), 0)
    return fans.sums(angles)


def _angle_sums_kernel(fans: Fans, points: Tensor) -> Tensor:
    kernel = curvature_kernels(points.dtype, points.device).angle_sums
    return triangle_sums(kernel, 1, in_3d(points), fans.cells, own=fans.halo.own).view(-1)


def _defects(mesh: Mesh) -> Tensor:
    """Summed by each point's owner, since a defect is a small difference of large angles."""
    fans, d = fans_of(mesh), mesh.n_manifold_dims
    kernel = if_hot(mesh, partial(_angle_sums_kernel, fans)) if d == 2 else None
    sums = Fused(partial(_angle_sums, fans), kernel)(fans.halo.gather(mesh.points))
    halves = 2 - unwrap(get_boundary_vertices(mesh), fans.layout).double()
    return halves * (math.pi * (d - 1)) - sums


def _turns(stencil: Stencil, points: Tensor, *normals: Tensor) -> Tensor:
    rows = stencil.entry_rows()
    rays = unit(stencil.differences(points.double(), rows))
    is_first = torch.arange(len(rows), device=rows.device) == stencil.offsets[rows]
    inward = stencil.sums(rays, rows)
    along = stencil.sums(torch.where(is_first[:, None], -rays, rays), rows)
    is_joint = stencil.sums(rays.any(1).long(), rows) == 2
    rise = length(inward)
    if normals:  # written as a projection, which is smooth where the curve is straight
        across = unit(along).flip(1) * along.new_tensor([1, -1])
        signs = (across * normals[0]).sum(1).detach().sign()
        rise = torch.where(signs == 0, rise, -signs * (inward * across).sum(1))
    return 2 * torch.atan2(rise.masked_fill(~is_joint, 0), length(along).masked_fill(~is_joint, 1))


def _turning_angles(mesh: Mesh) -> Tensor:
    stencil = point_stencil(mesh)
    normals = [unwrap(mesh.point_normals)] if mesh.codimension == 1 else []
    return Fused(partial(_turns, stencil))(stencil.halo.gather(mesh.points), *normals)


def gaussian_curvature_vertices(mesh: Mesh) -> Tensor:
    """(N,): the angle defect over the point's area, +1 on a unit sphere.

    The defect is 2π less the angles at a point, and π less them on the boundary. So
    `(K * point_areas).sum()` is 2π times the Euler characteristic. Tetrahedra use solid angles and
    4π. A curve uses its turning angle, signed in 2D as mean curvature is, and 0 at ends and forks.
    A point with no area gets 0. Sends ghost points, and partial areas.
    """
    if not 1 <= mesh.n_manifold_dims <= 3:
        raise MeshValueError(
            "Gaussian curvature needs segments, triangles or tetrahedra, "
            f"got {mesh.n_manifold_dims}D cells"
        )

    def per_area(angles: Tensor, areas: Tensor) -> Tensor:
        return safe_divide(angles, areas.double()).to(areas.dtype)

    def build() -> Tensor:
        angles = _turning_angles(mesh) if mesh.n_manifold_dims == 1 else _defects(mesh)
        return wrap(Fused(per_area)(angles, unwrap(mesh.point_areas)), mesh._point_layout)

    return mesh._geometry("gaussian_curvature", build)


def gaussian_curvature_cells(mesh: Mesh) -> Tensor:
    """(M,): the mean of `gaussian_curvature_vertices` over each cell, by each vertex's share of it.

    Its integral is `(K * point_areas).sum()`. A cell with no area gets 0.
    """

    def build() -> Tensor:
        halo = mesh._halo

        def means(curvatures: Tensor, points: Tensor) -> Tensor:
            shares = corner_areas(points.double()[halo.local_index])
            totals = (curvatures[halo.local_index] * shares).sum(1)
            return safe_divide(totals, shares.sum(1)).to(points.dtype)

        inputs = halo.gather(gaussian_curvature_vertices(mesh)), halo.gather(mesh.points)
        return wrap(Fused(means)(*inputs), mesh._cell_layout)

    return mesh._geometry("gaussian_curvature_cells", build)
