"""Solving with a graph Laplacian, by conjugate gradients with a multigrid preconditioner."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from meshdp.calculus import MOST_ITERATIONS, conjugate_gradients
from meshdp.core.kernels import pulled_back
from meshdp.core.operators import Operator
from meshdp.solvers._multigrid import Matrix, Multigrid


class Inverse:
    """The inverse of a symmetric positive definite `Operator` on the rows that aren't fixed.

    The operator has 1 x 1 blocks, acts on differences and has a diagonal. Building this is a
    collective that sets up the multigrid levels. Results don't depend on the split.

    Attributes
    ----------
    n_iterations : int
        Those of the last solve.
    """

    def __init__(self, operator: Operator, is_fixed: Tensor) -> None:
        assert operator.on_differences and operator.diagonal is not None
        self.operator, self.is_fixed, self.n_iterations = operator, is_fixed, 0
        weights, shifts = (x.detach()[:, 0, 0] for x in (operator.weights, operator.diagonal))
        self._cycle = Multigrid(Matrix.laplacian(operator.stencil, -weights, shifts, is_fixed))

    def __call__(self, b: Tensor, rtol: float, most_iterations: int = MOST_ITERATIONS) -> Tensor:
        """x with `operator(x) = b` on the free rows, and 0 on the others. Both are `(n, C)`.

        It is differentiable to any order in `b` and in the operator, by one more solve each time.
        """
        operator = self.operator
        return _Solve.apply(self, (rtol, most_iterations), operator.weights, operator.diagonal, b)

    def evaluate(self, b: Tensor, rtol: float, most_iterations: int) -> Tensor:
        """The solution, with no gradient."""
        is_fixed, layout = self.is_fixed[:, None], self.operator.stencil.layout
        if not b.shape[1]:
            return b.clone()

        def apply(x: Tensor) -> Tensor:
            return self.operator.evaluate(x[:, None])[:, 0].masked_fill_(is_fixed, 0)

        x, self.n_iterations = conjugate_gradients(
            apply, self._cycle, b.masked_fill(is_fixed, 0), layout, rtol, most_iterations
        )
        return x


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inverse: Inverse, limits: tuple, weights: Tensor, diagonal: Tensor, b: Tensor
    ) -> Tensor:
        ctx.inverse, ctx.limits = inverse, limits
        x = inverse.evaluate(b, *limits)
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        operator, (x,) = ctx.inverse.operator, ctx.saved_tensors
        adjoint = ctx.inverse(gradient.contiguous(), *ctx.limits)
        if not any(ctx.needs_input_grad[2:4]):
            return None, None, None, None, adjoint
        is_nested = torch.is_grad_enabled()
        with torch.enable_grad():  # fresh nodes, so that the way through x is not followed
            weights, diagonal = (
                y.view_as(y) if y.requires_grad else y.detach().requires_grad_()
                for y in (operator.weights, operator.diagonal)
            )
            varied = replace(operator, weights=weights, diagonal=diagonal)
            image = varied((x if is_nested else x.detach())[:, None])
        found = pulled_back([image], [weights, diagonal], [-adjoint[:, None]], is_nested)
        return None, None, *found, adjoint
