"""Tangent spaces at this rank's points and cells.

They are float64 normals `(n, D)` for surfaces of codimension 1, and projectors `(n, D, D)`
otherwise. Where the mesh defines none, they are a zero normal or the identity, and project nothing.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase, bare, cell_layout, corner_halo, has_polytopes, point_layout
from meshdp.core.kernels import Fused, empty, launch, zeros
from meshdp.core.operators import (
    Stencil,
    block_kernels,
    if_fast,
    per_point,
    point_stencil,
    triangle_sums,
)
from meshdp.core.rows import enumerate_runs
from meshdp.core.simplices import corner_normals, dot, is_flat, length, shape_gradients, unit
from meshdp.core.tensor import unwrap
from meshdp.geometry import cell_normals, normal_sums_adjoint, point_normals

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


def _corner_terms(corners: Tensor) -> Tensor:
    """At each corner: the weighted normal, its weight, and the opposite edge along the axis."""
    normals = corner_normals(corners, True, True).masked_fill(is_flat(corners)[:, None, None], 0)
    weights = length(normals.detach()).unsqueeze(2)
    gaps = torch.full_like(weights, torch.inf)  # only triangles close a loop
    if corners.shape[1] == 3:
        opposite = (corners.roll(-1, 1) - corners.roll(1, 1)).detach()
        gaps = dot(opposite, opposite.new_tensor(OBLIQUE))
    return torch.cat([normals, weights, gaps], 2)


def _believed(sums: Tensor) -> Tensor:
    normals, (weight, gap) = sums[:, :-2], sums[:, -2:].detach().unbind(1)
    needed = torch.full_like(weight, COHERENT_IF_OPEN)
    needed.masked_fill_(gap * gap <= CLOSED**2 * weight, COHERENT_IF_CLOSED)
    return unit(normals.masked_fill((length(normals) <= needed * weight).unsqueeze(1), 0))


def _point_normals(mesh: MeshBase) -> Tensor:
    def kernels() -> Any:
        return block_kernels("meshdp.calculus._tangent_kernels", mesh.points.dtype, mesh.device)

    def add_terms(points: Tensor, cells: Tensor) -> Tensor:
        return triangle_sums(kernels().normal_sums, 5, points, cells)

    def believed(sums: Tensor) -> Tensor:
        out = empty((len(sums), 3), sums.dtype, sums.device)
        launch(kernels().believed_normals, len(out), sums=sums, out=out)
        return out

    def believed_adjoint(sums: Tensor, gradient: Tensor) -> Tensor:
        out = empty(tuple(sums.shape), sums.dtype, sums.device)
        launch(
            kernels().believed_normals_adjoint,
            len(out),
            sums=sums,
            normals=believed(sums),
            gradient=gradient,
            out=out,
        )
        return out

    adjoint = if_fast(mesh, partial(normal_sums_adjoint, True, True, skips_flat=True))
    sums = unwrap(per_point(mesh, _corner_terms, if_fast(mesh, add_terms), adjoint))
    return Fused(_believed, if_fast(mesh, believed), if_fast(mesh, believed_adjoint))(sums)


def _chords(stencil: Stencil, steps: Tensor) -> Tensor:
    """On a curve the tangent joins the two neighbours, whichever way the segments run."""
    rows, nth = enumerate_runs(stencil.columns.sizes)
    signs = (2 * nth - 1).masked_fill((stencil.columns.sizes != 2)[rows], 0)
    chords = unit(stencil.row_sums(steps * signs[:, None], rows))
    return _or_identity(outer(chords, chords))


def _none(mesh: MeshBase, n: int) -> Tensor:
    return zeros((n, mesh.n_spatial_dims), torch.float64, mesh.device)


def point_tangents(mesh: MeshBase) -> Tensor:
    """At the own points."""
    if has_polytopes(mesh) and mesh.codimension:
        return unwrap(point_normals(bare(mesh, mesh.points.double())))
    if mesh.codimension and mesh.n_manifold_dims == 1:
        stencil = point_stencil(mesh)
        return Fused(partial(_chords, stencil), reads=[stencil])(unwrap(mesh.points))
    return (
        _point_normals(mesh) if mesh.codimension == 1 else _none(mesh, point_layout(mesh).n_local)
    )


def cell_tangents(mesh: MeshBase) -> Tensor:
    """At the own cells."""
    if mesh.codimension == 0:
        return _none(mesh, cell_layout(mesh).n_local)
    if mesh.codimension == 1:
        return Fused(lambda normals: unit(normals.double()))(unwrap(cell_normals(mesh)))

    def formula(corners: Tensor) -> Tensor:
        return _or_identity(outer(corners - corners[:, :1], shape_gradients(corners)).sum(1))

    return Fused(formula, reads=[corner_halo(mesh)])(unwrap(mesh.points))
