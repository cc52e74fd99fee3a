"""Repeated relaxation on a stencil, with one halo exchange a step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress, cycle, islice
from typing import Any

import torch
from torch import Tensor

from meshdp.core.kernels import Fused, Kernels, empty, launch, needs_grad, zeros
from meshdp.core.operators import Operator, Stencil
from meshdp.core.simplices import in_3d, safe_divide

_KERNELS = Kernels("meshdp.smoothing._relax_kernels")


def _shares(stencil: Stencil, weights: Tensor, held: Tensor) -> Tensor:
    rows, weights = stencil.columns.rows(), weights.double()
    sums = stencil.row_sums(weights, rows).masked_fill(held, 0)
    return safe_divide(weights, sums[rows])[:, None, None]


def _recorded_steps(
    stencil: Stencil, weights: Tensor, held: Tensor, factors: Sequence[float], own: Tensor
) -> Iterator[Tensor]:
    pull = Operator(stencil, Fused(partial(_shares, stencil))(weights, held), on_differences=True)
    for factor in cycle(factors):
        own = own + factor * pull(own.unsqueeze(1)).squeeze(1)
        yield own


def _steps_in_place(
    stencil: Stencil,
    weights: Tensor,
    held: Tensor,
    factors: Sequence[float],
    own: Tensor,
    history: list[Tensor] | None,
) -> Iterator[Tensor]:
    """Two buffers take turns, unless `history` keeps each step's input. Only ghost rows are copied.

    Where the seam is short, all rows are relaxed while the ghosts travel, and the seam's once more.
    """
    halo = stencil.halo
    kernels = _KERNELS[own.dtype]
    kernel = kernels.relax_vectors if own.shape[1] == 3 else kernels.relax_columns
    old, new = (zeros((halo.n_rows, own.shape[1]), own.dtype, own.device) for _ in range(2))
    old[halo.own] = own
    if own.shape[1] == 3 and weights.stride() == (0,):
        weights = weights[:0]
    arguments = dict(stencil.as_graph, weights=weights.to(own.dtype).contiguous(), held=held)
    seam = halo.wanted.unique()  # being neighbours is mutual, so only these rows need ghosts
    overlaps = 0 < len(seam) < len(own) // 8
    for factor in cycle(factors):
        step: dict[str, Any] = dict(arguments, factor=factor, values=old, out=new)
        pending = halo.start_ghosts(old[halo.own])
        if overlaps:
            launch(kernel, len(own), rows=seam[:0], **step)
        halo.finish_ghosts(pending, old)
        rows = seam if overlaps else seam[:0]
        launch(kernel, len(rows) or len(own), rows=rows, **step)
        if history is not None:
            history.append(old)
            old = empty(tuple(old.shape), old.dtype, old.device)
        old, new = new, old
        yield old[halo.own]


def _largest_move(stencil: Stencil, moves: Tensor) -> float:
    sizes = torch.linalg.vector_norm(moves, dim=1, dtype=torch.float64)
    largest = sizes.max() if len(sizes) else sizes.new_zeros(())
    return float(stencil.layout.group.all_reduce(largest, "max"))


@dataclass(frozen=True)
class Relaxation:
    """A function of the own rows `(n, C)`. An iteration is a step for each of `factors`.

    `weights` has one for each entry. They are symmetric, and none is negative; equal ones may be an
    expanded 1. `held` marks the rows that stay.
    """

    stencil: Stencil
    weights: Tensor
    held: Tensor
    factors: Sequence[float]
    n_iter: int
    convergence: float

    def __call__(self, own: Tensor) -> Tensor:
        if needs_grad(own) or needs_grad(self.weights):
            return _Recorded.apply(self, self.weights, own)
        return self.run(own, None)

    def run(self, own: Tensor, history: list[Tensor] | None) -> Tensor:
        steps = _steps_in_place(self.stencil, self.weights, self.held, self.factors, own, history)
        for _ in range(self.n_iter):
            before = own.clone() if self.convergence else None
            for _ in self.factors:
                own = next(steps)
            if before is not None and _largest_move(self.stencil, own - before) < self.convergence:
                break
        return own if self.n_iter else own.clone()

    def pull_back(
        self, history: list[Tensor], gradient: Tensor, has_weights: bool
    ) -> tuple[Tensor, Tensor]:
        """The gradients of the weights and of the rows, three columns at a time."""
        halo, kernels, n = self.stencil.halo, _KERNELS[gradient.dtype], len(gradient)
        graph, weights = self.stencil.as_graph, self.weights.to(gradient.dtype).contiguous()
        first, offsets = graph["first"], graph["offsets"]
        gains, on_weights = (
            gradient.new_empty(n),
            zeros((len(weights) * has_weights,), gradient.dtype, gradient.device),
        )
        launch(kernels.row_gains, n, offsets=offsets, weights=weights, held=self.held, out=gains)
        gains, found = halo.gather(gains), []
        for start in range(0, gradient.shape[1], 3):
            old, new = (zeros((halo.n_rows, 3), gradient.dtype, gradient.device) for _ in range(2))
            old[halo.own] = in_3d(gradient[:, start : start + 3])
            for factor, values in reversed(list(zip(cycle(self.factors), history))):
                halo.finish_ghosts(halo.start_ghosts(old[halo.own]), old)
                launch(
                    kernels.relax_adjoint,
                    n,
                    **graph,
                    weights=weights,
                    gains=gains,
                    factor=factor,
                    values=in_3d(values[:, start : start + 3]) if has_weights else old,
                    gradient=old,
                    out=new,
                    on_weights=on_weights,
                )
                old, new = new, old
            found.append(old[halo.own])
        launch(
            kernels.centre_rows,
            n * has_weights,
            first=first,
            offsets=offsets,
            weights=weights,
            gains=gains,
            on_weights=on_weights,
        )
        return on_weights.to(self.weights.dtype), torch.cat([*found, gradient[:, :0]], 1)[
            :, : gradient.shape[1]
        ]


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, relax: Relaxation, weights: Tensor, own: Tensor) -> Tensor:
        ctx.relax, history = relax, list[Tensor]()
        result = relax.run(own, history).clone()
        ctx.save_for_backward(weights, own, *history)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        relax, (weights, own, *history), wanted = (
            ctx.relax,
            ctx.saved_tensors,
            ctx.needs_input_grad[1:],
        )
        if (
            torch.is_grad_enabled()
        ):  # for a second derivative, the steps are taken again by operators
            inputs = [x.view_as(x) for x in (weights, own)]
            steps = _recorded_steps(relax.stencil, inputs[0], relax.held, relax.factors, inputs[1])
            result = next(islice(chain(inputs[1:], steps), len(history), None))
            found = iter(
                torch.autograd.grad(
                    result,
                    list(compress(inputs, wanted)),
                    gradient,
                    create_graph=True,
                    allow_unused=True,
                )
            )
            return None, *(next(found) if is_wanted else None for is_wanted in wanted)
        return None, *(
            x if is_wanted else None
            for x, is_wanted in zip(relax.pull_back(history, gradient, wanted[0]), wanted)
        )
