"""Linear finite elements: the gradients of the barycentric coordinates, and the point operators
that are assembled from them."""

from __future__ import annotations

from functools import partial
from itertools import permutations
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from meshdp.calculus._stencil import Fans, Stencil, fans_of, if_hot, point_stencil
from meshdp.geometry._simplex import (
    FLAT,
    edges_of,
    in_3d,
    length,
    measure,
    safe_divide,
    unit,
    wedge,
)
from meshdp.kernels._fused import Fused
from meshdp.kernels._launch import launch_scatter, load
from meshdp.kernels._memory import zeros

if TYPE_CHECKING:
    from meshdp.mesh import Mesh


def flat_cells(corners: Tensor) -> Tensor:
    edges = edges_of(corners.detach())
    return length(wedge(edges)) <= FLAT * length(edges).prod(1)


def _without(vector: Tensor, basis: list[Tensor]) -> Tensor:
    for direction in basis * 2:  # the second sweep restores what a sliver's cancellation lost
        vector = vector - direction * (direction * vector).sum(1, keepdim=True)
    return vector


def shape_gradients(corners: Tensor) -> Tensor:
    """`(M, d + 1, D)`: each barycentric coordinate's gradient. Zero on a degenerate cell."""
    is_flat, gradients = flat_cells(corners), []
    for corner in range(corners.shape[1]):
        *facet, rising = edges_of(corners.roll(-corner - 1, 1)).unbind(1)
        basis: list[Tensor] = []
        for edge in facet:
            basis.append(unit(_without(edge, basis).masked_fill(is_flat[:, None], 0)))
        height = _without(rising, basis).masked_fill(is_flat[:, None], 0)
        gradients.append(safe_divide(height, (height * height).sum(1, keepdim=True)))
    return torch.stack(gradients, 1)


def measure_gradients(corners: Tensor) -> Tensor:
    """`(M, d + 1, D)`: the gradient of a cell's measure with respect to each vertex."""
    return shape_gradients(corners) * measure(corners)[:, None, None]


def couplings(corners: Tensor) -> Tensor:
    """`(M, d + 1, d + 1)`: minus the stiffness matrix. On a triangle, half a cotangent."""
    gradients = shape_gradients(corners)
    products = (gradients.unsqueeze(1) * gradients.unsqueeze(2)).sum(3)
    return products * -measure(corners)[:, None, None]


def _assembled(fans: Fans, stencil: Stencil, parts: Tensor) -> Tensor:
    """Sum `(M, d + 1, d + 1, W)`, from corner to corner, into the stencil's entries."""
    n_rows, n_entries = stencil.halo.n_rows, len(stencil.neighbors)
    keys = (stencil.entry_rows() + stencil.first) * n_rows + stencil.neighbors
    keys = torch.cat([keys, keys.new_full((1,), n_rows * n_rows)])
    total = parts.new_zeros(n_entries + 1, parts.shape[3])  # the last takes the ghosts' rows
    for i, j in permutations(range(parts.shape[1]), 2):
        wanted = fans.cells[:, i] * n_rows + fans.cells[:, j]
        slots = torch.searchsorted(keys, wanted)
        slots.masked_fill_(keys[slots] != wanted, n_entries)
        total = total.index_add(0, slots, parts[:, i, j])
    return total[:-1]


def element_kernels(points: Tensor) -> Any:
    return load("meshdp.calculus._element_kernels", points.dtype)


def _cotangent_formula(fans: Fans, stencil: Stencil, points: Tensor) -> Tensor:
    return _assembled(fans, stencil, couplings(points.double()[fans.cells]).unsqueeze(3))


def _cotangent_kernel(fans: Fans, stencil: Stencil, points: Tensor) -> Tensor:
    out = zeros((len(stencil.neighbors), 1), torch.float64, points.device)
    kernels, cells = element_kernels(points), fans.cells
    kernel = kernels.triangle_couplings if cells.shape[1] == 3 else kernels.tetrahedron_couplings
    arguments = *stencil.arguments, in_3d(points), cells, out.view(-1)
    launch_scatter(kernel, len(cells), fans.n_own, *arguments)
    return out


def cotangent_weights(mesh: Mesh) -> Tensor:
    """`(entries, 1)` on the point stencil: half the sum of the cotangents that face an edge, or
    their finite-element counterpart on curves and tetrahedra. Not cached."""
    fans, stencil = fans_of(mesh), point_stencil(mesh)
    kernel = if_hot(mesh, partial(_cotangent_kernel, fans, stencil))
    return Fused(partial(_cotangent_formula, fans, stencil), kernel)(fans.halo.gather(mesh.points))


def _mean_gradient_formula(fans: Fans, stencil: Stencil, points: Tensor) -> Tensor:
    corners = points.double()[fans.cells]
    n_corners = corners.shape[1]
    parts = measure_gradients(corners).unsqueeze(1).expand(-1, n_corners, -1, -1)
    totals = fans.sums(measure(corners)[:, None, None].expand(-1, n_corners, 1))
    return safe_divide(_assembled(fans, stencil, parts), totals[stencil.entry_rows()])


def _mean_gradient_kernel(fans: Fans, stencil: Stencil, points: Tensor) -> Tensor:
    sums = zeros((len(stencil.neighbors), 3), torch.float64, points.device)
    totals = zeros((fans.n_own,), torch.float64, points.device)
    arguments = *stencil.arguments, in_3d(points), fans.cells, sums, totals
    launch_scatter(element_kernels(points).gradient_sums, len(fans.cells), fans.n_own, *arguments)
    sums.div_(totals.masked_fill_(totals == 0, 1)[stencil.entry_rows(), None])
    return sums[:, : points.shape[1]].contiguous()


def mean_gradient_weights(mesh: Mesh) -> Tensor:
    """`(entries, D)` on the point stencil: the mean, by measure, of the gradients on the cells
    at a point. Not cached."""
    fans, stencil = fans_of(mesh), point_stencil(mesh)
    kernel = if_hot(mesh, partial(_mean_gradient_kernel, fans, stencil))
    formula = partial(_mean_gradient_formula, fans, stencil)
    return Fused(formula, kernel)(fans.halo.gather(mesh.points))
