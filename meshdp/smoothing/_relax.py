"""Repeated relaxation on a stencil, with one halo exchange a step."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle

import torch
from torch import Tensor

from meshdp.core.kernels import Fused, launch, load, needs_grad, zeros
from meshdp.core.operators import Operator, Stencil
from meshdp.core.simplices import safe_divide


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
    stencil: Stencil, weights: Tensor, held: Tensor, factors: Sequence[float], own: Tensor
) -> Iterator[Tensor]:
    """Without autograd, two buffers take turns, and only their ghost rows are copied.

    Where the seam is short, all rows are relaxed while the ghosts travel, and the seam's once more.
    """
    halo = stencil.halo
    kernels = load("meshdp.smoothing._relax_kernels", own.dtype)
    kernel = kernels.relax_vectors if own.shape[1] == 3 else kernels.relax_columns
    old, new = (zeros((halo.n_rows, own.shape[1]), own.dtype, own.device) for _ in range(2))
    old[halo.own] = own
    arguments = *stencil.arguments, weights.to(own.dtype), held
    seam = halo.wanted.unique()  # being neighbours is mutual, so only these rows need ghosts
    overlaps = 0 < len(seam) < len(own) // 8
    for factor in cycle(factors):
        step = *arguments, factor, old, new
        pending = halo.start_ghosts(old[halo.own])
        if overlaps:
            launch(kernel, len(own), seam[:0], *step)
        halo.finish_ghosts(pending, old)
        rows = seam if overlaps else seam[:0]
        launch(kernel, len(rows) or len(own), rows, *step)
        old, new = new, old
        yield old[halo.own]


def _largest_move(stencil: Stencil, moves: Tensor) -> float:
    sizes = torch.linalg.vector_norm(moves, dim=1, dtype=torch.float64)
    largest = sizes.max() if len(sizes) else sizes.new_zeros(())
    return float(stencil.layout.group.all_reduce(largest, "max"))


def relaxation(
    stencil: Stencil,
    weights: Tensor,
    held: Tensor,
    factors: Sequence[float],
    n_iter: int,
    convergence: float,
) -> Callable[[Tensor], Tensor]:
    """A function of the own rows `(n, C)`. An iteration is a step for each of `factors`.

    `weights` has one for each entry, none negative, and `held` marks the rows that stay.
    """

    def relax(own: Tensor) -> Tensor:
        is_recorded = needs_grad(own) or needs_grad(weights)
        make_steps = _recorded_steps if is_recorded else _steps_in_place
        steps = make_steps(stencil, weights, held, factors, own)
        for _ in range(n_iter):
            before = own.detach().clone() if convergence else None
            for _ in factors:
                own = next(steps)
            if before is not None and _largest_move(stencil, own.detach() - before) < convergence:
                break
        return own if n_iter else own.clone()

    return relax
