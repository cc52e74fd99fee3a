"""Repeated relaxation on a stencil, with one halo exchange a step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress, count, cycle, islice
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from meshdp.core.kernels import (
    Fused,
    Kernels,
    converted,
    empty,
    launch,
    needs_grad,
    pulled_back,
    zeros,
)
from meshdp.core.operators import Operator, Stencil
from meshdp.core.simplices import safe_divide

_KERNELS = Kernels("meshdp.smoothing._relax_kernels")
_LANES = 4  # a vector is padded to this, so that one instruction adds it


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
    halo, kernels, width = stencil.halo, _KERNELS[own.dtype], own.shape[1]
    is_vector = 1 < width <= _LANES
    kernel = kernels.relax_vectors if is_vector else kernels.relax_columns

    def buffer() -> Tensor:
        rows = empty((halo.n_rows, _LANES if is_vector else width), own.dtype, own.device)
        rows[: halo.own.start], rows[halo.own.stop :] = 0, 0  # no exchange fills their padding
        return rows

    old, new = buffer(), buffer()
    old[halo.own, :width], old[halo.own, width:] = own, 0
    if is_vector and weights.stride() == (0,):
        weights = weights[:0]
    arguments = dict(stencil.as_graph, weights=weights.to(own.dtype).contiguous(), held=held)
    seam = halo.wanted.unique()  # being neighbours is mutual, so only these rows need ghosts
    overlaps = 0 < len(seam) < len(own) // 8
    for factor in cycle(factors):
        step: dict[str, Any] = dict(arguments, factor=factor, values=old, out=new)
        pending = halo.start_ghosts(old[halo.own, :width])
        if overlaps:
            launch(kernel, len(own), rows=seam[:0], **step)
        halo.finish_ghosts(pending, old[:, :width])
        rows = seam if overlaps else seam[:0]
        launch(kernel, len(rows) or len(own), rows=rows, **step)
        if history is not None:
            history.append(old)
            old = buffer()
        old, new = new, old
        yield old[halo.own, :width]


def _lanes_of(x: Tensor, start: int) -> Tensor:
    part = x[:, start : start + _LANES]
    return part if part.shape[1] == _LANES else F.pad(part, (0, _LANES - part.shape[1]))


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
        return converted(own, own.dtype)

    def pull_back(
        self, history: list[Tensor], gradient: Tensor, has_weights: bool
    ) -> tuple[Tensor, Tensor]:
        """The gradients of the weights and of the rows, four columns at a time."""
        halo, kernels, n = self.stencil.halo, _KERNELS[gradient.dtype], len(gradient)
        graph, weights = self.stencil.as_graph, self.weights.to(gradient.dtype).contiguous()
        first, offsets = graph["first"], graph["offsets"]
        gains, on_weights = (
            gradient.new_empty(n),
            zeros((len(weights) * has_weights,), gradient.dtype, gradient.device),
        )
        launch(kernels.row_gains, n, offsets=offsets, weights=weights, held=self.held, out=gains)
        gains, found = halo.gather(gains), []
        for start, part in zip(count(0, _LANES), gradient.split(_LANES, 1)):
            old, new = (zeros((halo.n_rows, _LANES), part.dtype, part.device) for _ in range(2))
            used = slice(part.shape[1])
            old[halo.own, used] = part
            for factor, values in reversed(list(zip(cycle(self.factors), history))):
                halo.finish_ghosts(halo.start_ghosts(old[halo.own, used]), old[:, used])
                launch(
                    kernels.relax_adjoint,
                    n,
                    **graph,
                    weights=weights,
                    gains=gains,
                    factor=factor,
                    values=_lanes_of(values, start) if has_weights else old,
                    gradient=old,
                    out=new,
                    on_weights=on_weights,
                )
                old, new = new, old
            found.append(old[halo.own, used])
        launch(
            kernels.centre_rows,
            n * has_weights,
            first=first,
            offsets=offsets,
            weights=weights,
            gains=gains,
            on_weights=on_weights,
        )
        return on_weights.to(self.weights.dtype), torch.cat(found, 1)


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, relax: Relaxation, weights: Tensor, own: Tensor) -> Tensor:
        ctx.relax, history = relax, list[Tensor]()
        result = relax.run(own, history)
        ctx.save_for_backward(weights, own, *history)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        relax, (weights, own, *history), wanted = (
            ctx.relax,
            ctx.saved_tensors,
            ctx.needs_input_grad[1:],
        )
        if torch.is_grad_enabled():  # for a second derivative, operators take the steps again
            inputs = [x.view_as(x) for x in (weights, own)]
            steps = _recorded_steps(relax.stencil, inputs[0], relax.held, relax.factors, inputs[1])
            result = next(islice(chain(inputs[1:], steps), len(history), None))
            found = iter(pulled_back([result], [*compress(inputs, wanted)], [gradient], True))
            return None, *(next(found) if is_wanted else None for is_wanted in wanted)
        return None, *(
            x if is_wanted else None
            for x, is_wanted in zip(relax.pull_back(history, gradient, wanted[0]), wanted)
        )
