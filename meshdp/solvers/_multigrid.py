"""Smoothed-aggregation multigrid: an approximate inverse of a symmetric positive definite matrix.

Every step is a product by rows, in the order of their columns, so its bits don't depend on the
split. That rules out Gauss-Seidel. The smoother is Chebyshev's polynomial instead, on rows that
are divided by the sum of their entries' sizes: that bounds the spectrum by 1 on any triangles.
"""

from __future__ import annotations

import copy
import math
from typing import NamedTuple

import torch
from torch import Tensor

from meshdp.core.kernels import Kernels, arange, block_on, empty, launch
from meshdp.core.operators import Stencil
from meshdp.core.rows import Halo, Layout, Ragged
from meshdp.solvers._aggregation import aggregate
from meshdp.solvers._products import Entries, product

_KERNELS = Kernels("meshdp.solvers._multigrid_kernels")
_DIRECT_ROWS = 200  # every rank factorizes a matrix this small
_DOMINANT = 0.2  # smoothing alone solves a row whose other entries add up to this share
_ROUNDS = 3  # of matching, for about ten rows in a cluster
_LEAST_SCORE = 0.2  # keeps clusters from growing across the weak direction of stretched cells
_WEAK = 0.02  # smaller shares are left out of the interpolation, which keeps coarse rows short
_DAMPING = 1.9  # of the Jacobi step that smooths the interpolation
# The inverse roots of Chebyshev's quadratic for eigenvalues from 0.1 to 1.
_FACTORS = [1 / (0.55 + 0.45 * side * math.sqrt(0.5)) for side in (1, -1)]


class Matrix(NamedTuple):
    """This rank's rows, with a float64 value for each entry. It acts on own rows `(m, C)`."""

    stencil: Stencil
    values: Tensor

    @staticmethod
    def of(entries: Entries, rows: Layout, columns: Layout) -> Matrix:
        return Matrix(Stencil.of(entries.columns, rows, columns), entries.values)

    @staticmethod
    def laplacian(graph: Stencil, weights: Tensor, shifts: Tensor, is_fixed: Tensor) -> Matrix:
        """`shifts[i] u[i] + Σ weights[i, j] (u[i] - u[j])`, with the fixed rows cut loose."""
        n, device = len(shifts), shifts.device
        columns = empty((len(weights) + n,), torch.int32, device)
        values = empty((len(columns),), torch.float64, device)
        launch(
            _KERNELS.free_rows,
            n,
            **graph.arguments,
            weights=weights,
            shifts=shifts,
            is_fixed=graph.halo.gather(is_fixed),
            new_columns=columns,
            values=values,
        )
        offsets = graph.columns.offsets + arange(0, n + 1, device)
        return Matrix(Stencil(graph.layout, graph.halo, Ragged(None, columns, offsets)), values)

    def times(self, x: Tensor, sign: float = 1.0, onto: Tensor | None = None) -> Tensor:
        out = empty((len(self.stencil.columns), x.shape[1]), x.dtype, x.device)
        launch(
            _KERNELS.add_product,
            len(out),
            **self.stencil.pattern,
            values=self.values,
            x=self.stencil.halo.gather(x),
            sign=sign,
            onto=out[:0] if onto is None else onto,
            out=out,
        )
        return out

    def row_sizes(self) -> tuple[Tensor, Tensor]:
        """Each row's diagonal, and the sum of its other entries' sizes."""
        diagonal, others = self.values.new_empty(2, len(self.stencil.columns))
        launch(
            _KERNELS.row_sizes,
            len(diagonal),
            **self.stencil.arguments,
            values=self.values,
            diagonal=diagonal,
            others=others,
        )
        return diagonal, others


def _clusters(matrix: Matrix, diagonal: Tensor, others: Tensor) -> tuple[Tensor, Layout]:
    """Each own row's coarse row, or -1 if it needs none, and the coarse layout."""
    layout, is_needy = matrix.stencil.layout, others > _DOMINANT * diagonal
    n_needy = layout.group.sum(is_needy.sum())
    for least_score in (_LEAST_SCORE, 0.0):
        found = aggregate(
            matrix.stencil, -matrix.values, diagonal, n_rounds=_ROUNDS, least_score=least_score
        )
        members = Halo(found.cluster, found.graph.layout)
        is_kept = members.marked(members.index[is_needy])
        coarse = Layout.of_local(layout.group, int(is_kept.sum()))
        if coarse.total <= 0.7 * n_needy:
            break
    return members.take((is_kept.cumsum(0) + coarse.start) * is_kept - 1), coarse


def _inverse_factor(a: Tensor) -> Tensor:
    """`L⁻ᵀ` in the upper triangle, where `a` is `L Lᵀ`.

    A solve is then two products, whose rows are independent, where a substitution has one thread.
    """
    factor, size = torch.empty_like(a), block_on(a.device, max(len(a), 1))
    for column in range(0, len(a), size):
        launch(_KERNELS.factorize, len(a) // size, size=size, column=column, a=a, factor=factor)
    return factor


class Multigrid:
    """One V-cycle from zero, which is a symmetric positive linear map. All of it is collective."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, layout = matrix, matrix.stencil.layout
        self._factor: Tensor | None = None
        self.coarser: Multigrid | None = None
        if layout.total <= _DIRECT_ROWS:
            self._factorize()
            return
        diagonal, others = matrix.row_sizes()
        self._steps = (1 / (diagonal + others)).masked_fill_(diagonal <= 0, 0)
        cluster, coarse = _clusters(matrix, diagonal, others)
        if 0 < coarse.total < 0.9 * layout.total:
            self.coarser = Multigrid(self._coarsened(cluster, coarse))

    def _factorize(self) -> None:
        stencil, values = self.matrix
        layout = stencil.layout
        at = stencil.columns.rows() + layout.start, Entries.of(stencil, values).columns.values
        dense = values.new_zeros(layout.total, layout.total).index_put_(at, values)
        self._factor = _inverse_factor(layout.group.all_reduce(dense))

    def _coarsened(self, cluster: Tensor, coarse: Layout) -> Matrix:
        """`Pᵀ A P`, where P is the clusters' indicators after a step of Jacobi's iteration."""
        (stencil, values), n = self.matrix, len(cluster)
        factors = torch.empty_like(values)
        launch(
            _KERNELS.jacobi_factors,
            n,
            **stencil.arguments,
            values=values,
            steps=_DAMPING * self._steps,
            weak=_WEAK,
            out=factors,
        )
        indicators = Entries(Ragged(torch.ones_like(cluster), cluster), values.new_ones(n))
        spread = product(stencil, factors, indicators)
        self._up = Matrix.of(spread, stencil.layout, coarse)
        # A copy, since a stencil keeps the route to its transpose, which is large.
        down, route = copy.copy(self._up.stencil).transposed
        self._down = Matrix(down, route.send(spread.values))
        return Matrix.of(product(*self._down, product(stencil, values, spread)), coarse, coarse)

    def _relaxed(self, x: Tensor, b: Tensor, factors: list[float]) -> Tensor:
        stencil, values = self.matrix
        for factor in factors:
            near, x = stencil.halo.gather(x), empty(tuple(b.shape), b.dtype, b.device)
            launch(
                _KERNELS.relax,
                len(b),
                **stencil.arguments,
                values=values,
                steps=self._steps,
                factor=factor,
                x=near,
                b=b,
                out=x,
            )
        return x

    def __call__(self, b: Tensor) -> Tensor:
        """Roughly the solution for these own rows `(n, C)`."""
        if self._factor is not None:
            layout = self.matrix.stencil.layout
            x = b.new_zeros(layout.total, b.shape[1])
            x[layout.start : layout.stop] = b
            whole, half, x = layout.group.all_reduce(x), torch.empty_like(x), b.new_empty(b.shape)
            launch(_KERNELS.times_inverse, half.numel(), factor=self._factor, b=whole, out=half)
            launch(
                _KERNELS.times_inverse_transposed,
                x.numel(),
                first=layout.start,
                factor=self._factor,
                b=half,
                out=x,
            )
            return x
        x = self._relaxed(b * (_FACTORS[0] * self._steps)[:, None], b, _FACTORS[1:])
        if self.coarser is not None:
            rest = self._down.times(self.matrix.times(x, -1.0, b))
            x = self._up.times(self.coarser(rest), 1.0, x)
        return self._relaxed(x, b, _FACTORS)
