"""Applying an operator's weights: `out_i = Σ_j w_ij (u_j - u_i)`, summed in float64.

Taking differences first keeps a large mean, such as the ambient pressure, out of the rounding.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from meshdp.calculus._stencil import Stencil
from meshdp.kernels._fused import Fused
from meshdp.kernels._launch import launch, launch_scatter, load
from meshdp.kernels._memory import empty, zeros
from meshdp.sharded._collectives import linear_map, needs_grad
from meshdp.sharded._placement import unwrap, wrap


def _kernels(like: Tensor) -> Any:
    return load("meshdp.calculus._apply_kernels", like.dtype)


def _formula(stencil: Stencil, weights: Tensor, values: Tensor) -> Tensor:
    rows = stencil.entry_rows()
    parts = weights[:, :, None] * stencil.differences(values.double(), rows)[:, None, :]
    return stencil.sums(parts, rows).to(values.dtype)


def _forward(stencil: Stencil, weights: Tensor, values: Tensor) -> Tensor:
    n, kernels = stencil.n_own, _kernels(values)
    out = empty((n, weights.shape[1], values.shape[1]), values.dtype, values.device)
    kernel = kernels.by_vectors if weights.shape[1] == 3 else kernels.by_columns
    launch(kernel, n, *stencil.arguments, weights, values, out)
    return out


def _transposed(stencil: Stencil, weights: Tensor, gradient: Tensor) -> Tensor:
    n_rows = stencil.halo.n_rows
    out = zeros((n_rows, gradient.shape[2]), torch.float64, gradient.device)
    kernel = _kernels(gradient).values_adjoint
    launch_scatter(kernel, stencil.n_own, n_rows, *stencil.arguments, weights, gradient, out)
    return out.to(gradient.dtype)


def _adjoint(
    stencil: Stencil, weights: Tensor, values: Tensor, gradient: Tensor
) -> tuple[Tensor, Tensor]:
    out = empty(tuple(weights.shape), weights.dtype, weights.device)
    kernel = _kernels(values).weights_adjoint
    launch(kernel, stencil.n_own, *stencil.arguments, values, gradient, out)
    return out, _transposed(stencil, weights, gradient)


def apply_local(stencil: Stencil, weights: Tensor, own: Tensor) -> Tensor:
    """`(n, W, C)` from float64 weights `(entries, W)` and this rank's rows `(n, C)`."""
    values, weights = stencil.halo._spread(own), weights.contiguous()
    if needs_grad(weights):
        parts = (partial(fn, stencil) for fn in (_formula, _forward, _adjoint))
        return Fused(*parts)(weights, values)
    weights = weights.detach()
    return linear_map(
        values, partial(_forward, stencil, weights), partial(_transposed, stencil, weights)
    )


def on_columns(
    fn: Callable[[Tensor], Tensor], stencil: Stencil, field: Tensor, dtype: torch.dtype
) -> Tensor:
    """`fn` from local real rows `(n, C)` to `(n, ..., C)`, on a field of any shape and dtype."""
    own = unwrap(field, stencil.layout).to(torch.promote_types(dtype, torch.float32))
    own = torch.view_as_real(own.resolve_conj()) if dtype.is_complex else own
    out = fn(own.reshape(len(own), math.prod(own.shape[1:])))
    out = out.reshape(*out.shape[:-1], *own.shape[1:])
    out = torch.view_as_complex(out.contiguous()) if dtype.is_complex else out
    return wrap(out.to(dtype), stencil.layout)


def apply(stencil: Stencil, weights: Tensor, field: Tensor, dtype: torch.dtype) -> Tensor:
    """The operator on a global field `(n, ...)`, as `(n, W, ...)`."""
    return on_columns(partial(apply_local, stencil, weights), stencil, field, dtype)
