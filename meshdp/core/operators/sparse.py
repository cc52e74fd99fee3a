"""Sparse linear operators on sharded rows, differentiable to any order in values and weights."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from meshdp.core.kernels import KERNEL_DTYPES, Fused, Kernels, empty, launch, lazy, needs_grad
from meshdp.core.operators.stencil import Stencil
from meshdp.core.rows import take_rows
from meshdp.core.simplices import safe_divide

_KERNELS = Kernels("meshdp.core.operators.sparse_kernels")


@dataclass(frozen=True, eq=False)
class Operator:
    """`out[i] = Σ_j weights[i, j] u[j] + diagonal[i] u[i]`, where each weight is an A x B block.

    It maps this rank's `(m, B, C)` rows, float32 or float64, to `(n, A, C)`. Each sum is in float64
    and in the order of its columns, so the bits don't depend on the split. A call sends only the
    ghost rows of `u`.

    Attributes
    ----------
    stencil : Stencil
    weights : (entries, A, B) float64
    diagonal : (n, A, B) float64, optional
        For a square operator.
    on_differences : bool
        Whether the weights act on `u[j] - u[i]`. That keeps a large mean, such as the ambient
        pressure, out of the rounding.
    """

    stencil: Stencil
    weights: Tensor
    diagonal: Tensor | None = None
    on_differences: bool = False

    def __call__(self, own: Tensor) -> Tensor:
        return _Product.apply(self, self.weights, self.diagonal, own)

    @property
    def T(self) -> Operator:
        """The transpose. Building it is a collective that sends the entries at seams."""
        is_varied = any(needs_grad(x) for x in (self.weights, self.diagonal) if x is not None)
        return self._transpose() if is_varied else self._kept_transpose

    @lazy
    def _kept_transpose(self) -> Operator:
        return self._transpose()

    def _transpose(self) -> Operator:
        stencil, route = self.stencil.transposed
        diagonal = self.diagonal
        if self.on_differences:
            sums = Fused(partial(self.stencil.row_sums, rows=self.stencil.columns.rows()))(
                self.weights
            )
            diagonal = -sums if diagonal is None else diagonal - sums
        return Operator(
            stencil, route.send(self.weights).mT, None if diagonal is None else diagonal.mT
        )

    def evaluate(self, own: Tensor) -> Tensor:
        """The product, with no gradient."""
        return self.of_local_rows(self.stencil.halo.gather(own))

    def of_local_rows(self, values: Tensor) -> Tensor:
        """`evaluate`, where the ghost rows have been gathered."""
        n, (n_out, n_in), kernels = (
            len(self.stencil.columns),
            self.weights.shape[1:],
            _KERNELS[values.dtype],
        )
        out = empty((n, n_out, values.shape[2]), values.dtype, values.device)
        arguments = self.stencil.arguments
        if (n_out, n_in) == (3, 1) and self.on_differences and self.diagonal is None:
            launch(
                kernels.gradients,
                n,
                **arguments,
                weights=self.weights[:, :, 0],
                values=values[:, 0],
                out=out,
            )
        else:
            diagonal = self.weights[:0] if self.diagonal is None else self.diagonal
            launch(
                kernels.products,
                n,
                **arguments,
                on_differences=self.on_differences,
                weights=self.weights,
                diagonal=diagonal,
                values=values,
                out=out,
            )
        return out


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, operator: Operator, weights: Tensor, diagonal: Tensor | None, own: Tensor
    ) -> Tensor:
        ctx.operator = operator
        ctx.save_for_backward(own if any(ctx.needs_input_grad[1:3]) else None)
        return operator.evaluate(own)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        operator, (own,), (_, *is_wanted) = ctx.operator, ctx.saved_tensors, ctx.needs_input_grad
        on_diagonal = Fused(lambda g, u: (g.double()[:, :, None] * u[:, None]).sum(3))
        at_weights = _WeightGradient.apply(operator, gradient, own) if is_wanted[0] else None
        at_diagonal = on_diagonal(gradient, own) if is_wanted[1] else None
        return None, at_weights, at_diagonal, operator.T(gradient) if is_wanted[2] else None


class _WeightGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operator: Operator, gradient: Tensor, own: Tensor) -> Tensor:
        ctx.operator, stencil = operator, operator.stencil
        ctx.save_for_backward(gradient, own)
        out = empty(tuple(operator.weights.shape), torch.float64, own.device)
        launch(
            _KERNELS[own.dtype].weight_gradients,
            len(stencil.columns),
            **stencil.arguments,
            on_differences=operator.on_differences,
            values=stencil.halo.gather(own),
            gradient=gradient,
            out=out,
        )
        return out

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        (gradient, own) = ctx.saved_tensors
        operator = replace(ctx.operator, weights=weights, diagonal=None)
        return None, operator(own), operator.T(gradient)


def divided_by_row(stencil: Stencil, entries: Tensor, divisors: Tensor) -> Tensor:
    """Each float64 entry over its row's divisor, or 0 where that is. Differentiable."""
    offsets = stencil.columns.offsets

    def kernel(x: Tensor, d: Tensor) -> Tensor:
        out = empty(tuple(x.shape), x.dtype, x.device)
        launch(
            _KERNELS[d.dtype].divide_rows, len(d), offsets=offsets, entries=x, divisors=d, out=out
        )
        return out

    def adjoint(x: Tensor, d: Tensor, gradient: Tensor) -> tuple[Tensor, ...]:
        at_x, at_d = (empty(tuple(y.shape), y.dtype, y.device) for y in (x, d))
        launch(
            _KERNELS[d.dtype].divide_rows_adjoint,
            len(d),
            offsets=offsets,
            entries=x,
            divisors=d,
            gradient=gradient,
            at_entries=at_x,
            at_divisors=at_d,
        )
        return at_x, at_d

    divisors = divisors if divisors.dtype in KERNEL_DTYPES else divisors.double()
    return Fused(
        lambda x, d: safe_divide(x, take_rows(d.double(), stencil.columns.rows())), kernel, adjoint
    )(entries, divisors)
