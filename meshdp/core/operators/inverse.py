"""Solving with a graph Laplacian, by conjugate gradients with a multigrid preconditioner."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from meshdp.core.comm import Progress
from meshdp.core.kernels import Map
from meshdp.core.operators.multigrid import Matrix, Multigrid
from meshdp.core.operators.sparse import Operator
from meshdp.core.rows import Layout, bounds, exact_sums
from meshdp.errors import MeshValueError

MOST_ITERATIONS = 1000


def _sizes(x: Tensor, layout: Layout) -> Tensor:
    """The largest absolute value in each column, over all ranks."""
    low, high = bounds(x, layout.group)
    return torch.maximum(low.abs(), high.abs())


def conjugate_gradients(
    apply: Map, precondition: Map, b: Tensor, layout: Layout, rtol: float, most_iterations: int
) -> tuple[Tensor, int]:
    """The solution for each column of own rows `(n, C)`, and the number of iterations.

    A column stops when its estimated error is within `rtol` of its largest value. The estimate is
    the preconditioned residual times the trace of the inverse of Lanczos's matrix, which bounds
    what the inverse could make of it. The plain residual would be no guide, as slivers make some
    rows millions of times larger than others. A column that isn't finite gives NaN.
    """

    def dot(x: Tensor, y: Tensor) -> Tensor:
        return exact_sums(x * y, layout)[0]

    size, progress = _sizes(b, layout), Progress(layout.group)
    is_open = size.isfinite() & (size > 0)
    x, rest = torch.zeros_like(b), torch.where(is_open, b / size, 0)
    direction, energy = x, torch.ones_like(size)
    growth, trace = torch.zeros_like(size), torch.ones_like(size)
    for n_done in range(most_iterations + 1):
        guess = precondition(rest)
        errors = _sizes(guess, layout) * trace / _sizes(x, layout)
        is_open &= ~(errors <= rtol)
        if not is_open.any():
            return x.mul_(size), n_done
        if n_done == most_iterations or errors[is_open].isnan().any():
            break
        before, energy = energy, dot(rest, guess)
        kept = torch.where(is_open, energy / before, 0)
        direction, growth = torch.mul(direction, kept).add_(guess), 1 + kept * growth
        image = apply(direction)
        step = torch.where(is_open, energy / dot(direction, image), 0)
        x += direction * step
        rest -= image.mul_(step)
        trace += step.abs() * growth
        progress.show(f"solving: iteration {n_done + 1}")
    raise MeshValueError(
        f"the solve did not converge in {n_done} iterations: the relative residual is "
        f"{float(_sizes(rest, layout).max()):.3g}, and the estimated error "
        f"{float(errors[is_open].max()):.3g} is above rtol={rtol:g}. Raise rtol or "
        "max_iterations, or look for nearly flat cells with validate() and quality_metrics"
    )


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
        found = torch.autograd.grad(
            image, (weights, diagonal), -adjoint[:, None], create_graph=is_nested
        )
        return None, None, *found, adjoint
