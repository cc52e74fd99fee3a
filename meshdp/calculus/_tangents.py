"""Tangent spaces at this rank's points and cells.

They are float64 normals `(n, D)` for surfaces of codimension 1, and projectors `(n, D, D)`
otherwise. Where the mesh defines none, they are a zero normal or the identity, and project nothing.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from meshdp.calculus._elements import flat_cells, shape_gradients
from meshdp.calculus._stencil import Fans, Stencil, fans_of, if_hot, point_stencil
from meshdp.geometry._blocks import block_kernels, triangle_sums
from meshdp.geometry._simplex import corner_normals, length, unit
from meshdp.kernels._fused import Fused
from meshdp.kernels._launch import launch
from meshdp.kernels._memory import zeros
from meshdp.sharded._placement import unwrap

if TYPE_CHECKING:
    from meshdp.mesh import Mesh

# Cell normals cancel at a knife edge, where their mean is still the point normal, and also on a
# two-sided baffle and between cells of opposite winding, where it means nothing. The edges opposite
# a point tell these apart: they sum to zero, along any oblique axis, only if they close a loop that
# is wound one way. The mean normal must keep this share of its weight to be believed:
COHERENT_IF_CLOSED, COHERENT_IF_OPEN = 1e-3, 0.5
OBLIQUE = (0.5772156649, 0.6931471806, 0.4342944819)
CLOSED = 1e-9  # relative to the size of the cells


def projected(tangents: Tensor, vectors: Tensor) -> Tensor:
    """The tangential part of `(n, D)` vectors."""
    if tangents.ndim == 3:
        return (tangents * vectors.unsqueeze(1)).sum(2)
    return vectors - tangents * (tangents * vectors).sum(1, keepdim=True)


def identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def outer(a: Tensor, b: Tensor) -> Tensor:
    return a.unsqueeze(-1) * b.unsqueeze(-2)


def _or_identity(projectors: Tensor) -> Tensor:
    return torch.where(
        (projectors == 0).all(2).all(1)[:, None, None], identity(projectors), projectors
    )


def _normals_formula(fans: Fans, points: Tensor) -> Tensor:
    corners = points.double()[fans.cells]
    parts = corner_normals(corners, True, True).masked_fill(flat_cells(corners)[:, None, None], 0)
    total, weight = fans.sums(parts), fans.sums(length(parts.detach()))
    needed = torch.full_like(weight, COHERENT_IF_OPEN)
    if corners.shape[1] == 3:
        opposite = (corners.roll(-1, 1) - corners.roll(1, 1)).detach()
        gap = fans.sums((opposite * opposite.new_tensor(OBLIQUE)).sum(2))
        needed.masked_fill_(gap * gap <= CLOSED**2 * weight, COHERENT_IF_CLOSED)
    return unit(total.masked_fill((length(total) <= needed * weight).unsqueeze(1), 0))


def _normals_kernel(fans: Fans, points: Tensor) -> Tensor:
    kernels = block_kernels("meshdp.calculus._tangent_kernels", points.dtype, points.device)
    checks = zeros((fans.n_own, 2), torch.float64, points.device)
    sums = triangle_sums(kernels.normal_sums, 3, points, fans.cells, checks, own=fans.halo.own)
    launch(kernels.believed_normals, len(sums), checks, sums)
    return sums


def _chords(stencil: Stencil, points: Tensor) -> Tensor:
    """On a curve the tangent joins the two neighbours, whichever way the segments run."""
    rows = stencil.entry_rows()
    signs = 2 * (torch.arange(len(rows), device=rows.device) - stencil.offsets[rows]) - 1
    signs = signs.masked_fill((stencil.offsets.diff() != 2)[rows], 0)
    chords = unit(stencil.sums(stencil.differences(points.double(), rows) * signs[:, None], rows))
    return _or_identity(outer(chords, chords))


def _none(mesh: Mesh, n: int) -> Tensor:
    return zeros((n, mesh.n_spatial_dims), torch.float64, mesh.device)


def point_tangents(mesh: Mesh, points: Tensor) -> Tensor:
    """At the own points, from the local points of `fans_of(mesh)`."""
    fans = fans_of(mesh)
    if mesh.codimension and mesh.n_manifold_dims == 1:
        return Fused(partial(_chords, point_stencil(mesh)))(points)
    if mesh.codimension == 1:
        kernel = if_hot(mesh, partial(_normals_kernel, fans))
        return Fused(partial(_normals_formula, fans), kernel)(points)
    return _none(mesh, fans.n_own)


def cell_tangents(mesh: Mesh) -> Tensor:
    """At the own cells."""
    if mesh.codimension == 0:
        return _none(mesh, mesh._cell_layout.n_local)
    if mesh.codimension == 1:
        return Fused(lambda normals: unit(normals.double()))(unwrap(mesh.cell_normals))
    halo = mesh._halo

    def formula(points: Tensor) -> Tensor:
        corners = points.double()[halo.local_index]
        return _or_identity(outer(corners - corners[:, :1], shape_gradients(corners)).sum(1))

    return Fused(formula)(halo.gather(mesh.points))
