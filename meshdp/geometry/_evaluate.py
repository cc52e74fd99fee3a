"""Evaluating a formula of cell corners on a mesh: a local kernel between two halo moves.

Formulas see float64 corners `(M, d + 1, D)`. A kernel and its adjoint take the local points and
cells, as `Fused` describes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from meshdp.kernels._fused import Fused
from meshdp.sharded._placement import wrap

if TYPE_CHECKING:
    from meshdp.mesh import Mesh

Formula = Callable[[Tensor], Tensor]
Kernel = Callable[..., Any] | None


def _at_cells(formula: Formula, points: Tensor, cells: Tensor) -> Tensor:
    return formula(points.double()[cells]).to(points.dtype)


def _at_points(formula: Formula, points: Tensor, cells: Tensor) -> Tensor:
    parts = formula(points.double()[cells]).flatten(0, 1)
    like = points[:, 0].reshape(-1, *[1] * (parts.ndim - 1)).expand(-1, *parts.shape[1:])
    sums = torch.zeros_like(like, dtype=parts.dtype, memory_format=torch.contiguous_format)
    return sums.index_add(0, cells.reshape(-1), parts)


def _between_halo_moves(mesh: Mesh, fused: Fused) -> Tensor:
    halo = mesh._halo
    return fused(halo.gather(mesh.points).contiguous(), halo.local_index)


def per_cell(mesh: Mesh, formula: Formula, kernel: Kernel = None, adjoint: Kernel = None) -> Tensor:
    """`formula`, which gives `(M, ...)`, in the points' dtype and laid out like the cells."""
    if torch.compiler.is_compiling():  # a halo's size depends on data, so use the global view
        return _at_cells(formula, mesh.points, mesh.cells)
    fused = Fused(lambda points, cells: _at_cells(formula, points, cells), kernel, adjoint)
    return wrap(_between_halo_moves(mesh, fused), mesh._cell_layout)


def per_point(
    mesh: Mesh, formula: Formula, kernel: Kernel = None, adjoint: Kernel = None
) -> Tensor:
    """`formula`, which gives `(M, d + 1, ...)`, summed in float64 at each point."""
    if torch.compiler.is_compiling():
        return _at_points(formula, mesh.points, mesh.cells)
    fused = Fused(lambda points, cells: _at_points(formula, points, cells), kernel, adjoint)
    return mesh._halo._collect_sums(_between_halo_moves(mesh, fused))
