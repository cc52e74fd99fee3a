"""Assembling linear finite elements into weights on the point stencil. Nothing here is cached."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase, cached_topology, corner_halo
from meshdp.core.kernels import (
    Fused,
    Kernels,
    empty,
    launch,
    launch_scatter,
    lazy,
    needs_grad,
    zeros,
)
from meshdp.core.operators.corners import if_fast
from meshdp.core.operators.stencil import Stencil, point_stencil
from meshdp.core.rows import Halo, Layout
from meshdp.core.simplices import couplings, in_3d, measure, measure_gradients, safe_divide
from meshdp.core.tensor import unwrap
from meshdp.core.topology import Star, star_of


class _CornerPairs:
    """The `Access` between the stencil's entries, and the ordered pairs of each cell's corners."""

    def __init__(self, star: Star, stencil: Stencil) -> None:
        self.star, self.stencil = star, stencil

    @lazy
    def _entries(self) -> tuple[Tensor, Halo]:
        """Which pairs have an entry, as those of one point twice don't, and the entries."""
        cells, columns, n_rows = self.star.vertices, self.stencil.columns, self.star.points.n_rows
        layout = Layout.of_local(self.stencil.layout.group, len(columns.values))
        keys = (columns.rows() + self.star.points.own.start) * n_rows + columns.values
        keys = torch.cat([keys, keys.new_full((1,), n_rows * n_rows)])
        wanted = cells[:, :, None] * n_rows + cells[:, None]
        found = torch.searchsorted(keys, wanted)
        ids = self.star.cells.collect(
            torch.where(keys[found] == wanted, found + layout.start, -1), "amax"
        )
        return ids >= 0, Halo(ids[ids >= 0], layout)

    def take(self, entries: Tensor) -> Tensor:
        has_entry, halo = self._entries
        pairs = entries.new_zeros(*has_entry.shape, *entries.shape[1:])
        return pairs.index_put_((has_entry,), halo.take(entries))

    def put(self, pairs: Tensor) -> Tensor:
        has_entry, halo = self._entries
        return halo.put(pairs[has_entry])


@cached_topology
def _corner_pairs(mesh: MeshBase) -> _CornerPairs:
    return _CornerPairs(star_of(mesh), point_stencil(mesh))


def _assembled(
    mesh: MeshBase, formula: Callable, kernel: Callable, adjoint: Callable | None = None
) -> Any:
    """The formula gives a term for each pair of corners, and perhaps another for each corner."""
    pairs = _corner_pairs(mesh)
    fast = if_fast(mesh, partial(kernel, star_of(mesh), point_stencil(mesh)))
    halo = corner_halo(mesh) if fast is None or needs_grad(mesh.points) else None
    back = fast and adjoint and partial(adjoint, star_of(mesh), point_stencil(mesh))
    return Fused(formula, fast, back, reads=[halo], writes=[pairs, halo])(unwrap(mesh.points))


def _add_cells(name: str, star: Star, stencil: Stencil, own: Tensor, **outputs: Any) -> None:
    kernel = getattr(Kernels("meshdp.core.operators.assembly_kernels", own.dtype), name)
    points, cells = in_3d(star.points.gather(own)), star.vertices
    launch_scatter(
        kernel, len(cells), len(own), **stencil.as_graph, points=points, cells=cells, **outputs
    )


def _cotangent_kernel(star: Star, stencil: Stencil, own: Tensor) -> Tensor:
    out = zeros((len(stencil.columns.values),), torch.float64, own.device)
    if star.vertices.shape[1] == 3:
        _add_cells("triangle_couplings", star, stencil, own, sums=out)
    else:
        _add_cells("cell_terms", star, stencil, own, sums=out[:, None], totals=out[:0])
    return out


def _cotangent_adjoint(star: Star, stencil: Stencil, own: Tensor, gradient: Tensor) -> Tensor:
    """An edge has two entries, so their sum is the same whichever ranks hold them."""
    kernels, cells = Kernels("meshdp.core.operators.assembly_kernels", own.dtype), star.vertices
    edges = empty((len(cells), 3), torch.float64, own.device)
    launch(
        kernels.edge_gradients,
        len(cells),
        **stencil.as_graph,
        cells=cells,
        gradient=gradient,
        out=edges,
    )
    points, out = (
        in_3d(star.points.gather(own)),
        zeros((star.points.n_rows, 3), torch.float64, own.device),
    )
    edges = star.cells.gather(star.cells.collect(edges))
    launch_scatter(
        kernels.couplings_adjoint,
        len(cells),
        len(out),
        points=points,
        cells=cells,
        gradient=edges,
        out=out,
    )
    return out[star.points.own, : own.shape[1]].to(own.dtype)


def cotangent_weights(mesh: MeshBase) -> Tensor:
    """`(entries,)`: half the sum of the cotangents that face an edge, or their finite-element
    counterpart on curves and tetrahedra."""
    return _assembled(
        mesh,
        couplings,
        _cotangent_kernel,
        _cotangent_adjoint if mesh.n_manifold_dims == 2 else None,
    )


def _gradient_formula(corners: Tensor) -> tuple[Tensor, Tensor]:
    width = corners.shape[1]
    pairs = measure_gradients(corners).unsqueeze(1).expand(-1, width, -1, -1)
    return pairs, measure(corners)[:, None].expand(-1, width)


def _gradient_kernel(star: Star, stencil: Stencil, own: Tensor) -> tuple[Tensor, Tensor]:
    sums = zeros((len(stencil.columns.values), 3), torch.float64, own.device)
    measures = zeros((len(own),), torch.float64, own.device)
    _add_cells("cell_terms", star, stencil, own, sums=sums, totals=measures)
    return sums[:, : own.shape[1]].contiguous(), measures


def mean_gradient_weights(mesh: MeshBase) -> Tensor:
    """`(entries, D)`: the mean, by measure, of the gradients on the cells at a point."""
    columns = point_stencil(mesh).columns
    divide = Fused(lambda sums, measures: safe_divide(sums, measures[columns.rows(), None]))
    return divide(*_assembled(mesh, _gradient_formula, _gradient_kernel))
