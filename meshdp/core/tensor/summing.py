"""Sums over all rows, and their adjoints, with the same bits for any split and thread count.

torch's own `sum` has neither property. Compiled code uses it all the same, as it keeps no order.
"""

import torch
from torch import Tensor

from meshdp.core.background import is_compiling
from meshdp.core.kernels import Map, linear_map, needs_grad, wide_dtype
from meshdp.core.rows import Layout, exact_sums
from meshdp.core.tensor.placement import layout_of
from meshdp.core.tensor.subclass import PLAIN, ShardTensor, local_rows, unwrap


def totals(x: Tensor, index: Tensor | None = None, n_rows: int = 1) -> Tensor:
    """Plain `(n_rows, ...)` in float64: the sum of the rows of `x` that `index` gives each."""
    x = x.to(wide_dtype(x.dtype))
    if is_compiling():
        if index is None:
            return x.sum(0, keepdim=True)
        return torch.zeros((n_rows, *x.shape[1:]), dtype=x.dtype, device=x.device).index_add(
            0, index, x
        )
    layout = layout_of(x)
    return linear_map(
        x, *_summing(layout, None if index is None else unwrap(index, layout), n_rows)
    )


def total(x: Tensor) -> Tensor:
    """`x.sum(0)`, in float64."""
    return totals(x)[0]


def for_each_row(value: Tensor, like: Tensor) -> Tensor:
    """A plain float64 value, to be broadcast over the rows of `like`. Its gradient is a `total`."""
    if not needs_grad(value) or is_compiling():
        return value[None]
    add_up, spread = _summing(layout_of(like), None, 1)
    return linear_map(value[None], spread, add_up)


def _summing(layout: Layout, index: Tensor | None, n_rows: int) -> tuple[Map, Map]:
    def add_up(x: Tensor) -> Tensor:
        return exact_sums(local_rows(x, layout), layout, index, n_rows).detach()

    def spread(sums: Tensor) -> Tensor:
        sums = local_rows(sums, PLAIN).detach()
        rows = sums.expand(layout.n_local, *sums.shape[1:]) if index is None else sums[index]
        return ShardTensor(rows, layout) if layout.is_sharded else rows.detach()

    return add_up, spread
