"""Segment reductions, in plain torch on the global view."""

import math

import torch
from torch import Tensor

from meshdp.core.comm import SIGNED
from meshdp.core.fields.nested import mean_dtype
from meshdp.core.kernels import Map, is_float, wide_dtype
from meshdp.core.rows import Layout, by_row, first_column
from meshdp.core.tensor import blank_like, unwrap, wrap


def packed(x: Tensor, dtype: torch.dtype) -> Tensor:
    """A contiguous copy in `dtype`."""
    x = x.unsqueeze(0)  # torch copies a transposed matrix of the same dtype on one thread
    return blank_like(x, dtype).copy_(x).squeeze(0)


def to_columns(rows: Tensor, dtype: torch.dtype) -> Tensor:
    """`(n, ...)` as `(C, n)`. torch scatters along the last dimension several times faster."""
    flat = rows.reshape(len(rows), math.prod(rows.shape[1:]))
    return packed(flat.T, dtype)


def to_rows(columns: Tensor, trailing: torch.Size, dtype: torch.dtype) -> Tensor:
    rows = packed(columns.T, dtype)
    return rows.view(len(rows), *trailing)


def _zeros(columns: Tensor, like: Tensor) -> Tensor:
    return blank_like(first_column(like).expand(len(columns), -1), columns.dtype).zero_()


def _sums(columns: Tensor, index: Tensor, like: Tensor) -> Tensor:
    """Add entry i of each column into entry `index[i]`."""
    return _zeros(columns, like).scatter_add_(1, index.expand(len(columns), -1), columns)


def aggregated(
    src: Tensor, index: Tensor, like: Tensor, weights: Tensor | None = None, how: str = "mean"
) -> Tensor:
    """`fields.scatter_aggregate`, on arguments that are known to be right."""
    trailing = src.shape[1:]
    if how in ("min", "max"):
        columns = to_columns(src, torch.int64 if src.dtype in SIGNED else src.dtype)
        extremes = _zeros(columns, like).scatter_reduce(
            1, index.expand(len(columns), -1), columns, f"a{how}", include_self=False
        )
        return to_rows(extremes, trailing, src.dtype)
    if how == "sum" and weights is None and not is_float(src):
        return to_rows(_sums(to_columns(src, torch.int64), index, like), trailing, torch.int64)
    wide = wide_dtype(src.dtype)
    terms = src if weights is None else weighted(src, weights)
    result = to_rows(_sums(to_columns(terms, wide), index, like), trailing, wide)
    if how == "mean":
        each = torch.ones_like(index, dtype=torch.int32) if weights is None else weights.double()
        sizes = packed(_sums(each[None], index, like), torch.float64)[0]
        result = result / by_row(sizes.masked_fill(sizes == 0, torch.inf), result)
    return result.to(mean_dtype(src.dtype))


def weighted(values: Tensor, weights: Tensor) -> Tensor:
    """Each row times its weight, in float64. What has no weight gives 0, though it be NaN."""
    values = values.to(wide_dtype(values.dtype))
    weights = by_row(weights.double(), values)
    return values.masked_fill((weights == 0) & ~values.isfinite(), 0) * weights


def on_columns(
    fn: Map,
    field: Tensor,
    source: Layout,
    target: Layout,
    dtype: torch.dtype,
    is_wide: bool = False,
) -> Tensor:
    """`fn` from own real rows `(m, C)` to `(n, ..., C)`, on a global field of any kind.

    The result has `dtype`, or if it `is_wide` the dtype in which that is summed.
    """
    own = unwrap(field, source).to(torch.promote_types(dtype, torch.float32))
    own = torch.view_as_real(own.resolve_conj()) if dtype.is_complex else own
    out = fn(own.reshape(len(own), math.prod(own.shape[1:])))
    out = out.reshape(*out.shape[:-1], *own.shape[1:])
    out = torch.view_as_complex(out.contiguous()) if dtype.is_complex else out
    return wrap(out.to(wide_dtype(dtype) if is_wide else dtype), target)
