"""Segment reductions, in plain torch on the global view."""

import math

import torch
from torch import Tensor

from meshdp._arguments import require_choice
from meshdp.comm._unsigned import SIGNED
from meshdp.errors import MeshTypeError, MeshValueError
from meshdp.fields._access import mean_dtype, wide_dtype
from meshdp.sharded._indexed import check_ids
from meshdp.sharded._placement import blank_like
from meshdp.sharded._rows import first_column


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


def segment_sums(columns: Tensor, targets: list[Tensor], like: Tensor) -> Tensor:
    """Add entry i of each column into entry `index[i]`, for each index among `targets`."""
    sums = blank_like(first_column(like).expand(len(columns), -1), columns.dtype).zero_()
    for index in targets:
        sums.scatter_add_(1, index.expand(len(columns), -1), columns)
    return sums


def segment_totals(targets: list[Tensor], like: Tensor, weights: Tensor | None = None) -> Tensor:
    """Each segment's total weight, as `(1, n)` float64."""
    if weights is None:
        weights = torch.ones_like(targets[0], dtype=torch.int32)
    else:
        weights = weights.double()
    return packed(segment_sums(weights[None], targets, like), torch.float64)


def scatter_aggregate(
    src: Tensor,
    index: Tensor,
    like: Tensor,
    weights: Tensor | None = None,
    aggregation: str = "mean",
) -> Tensor:
    """Aggregate the rows of `src` into the rows that `index` names.

    Parameters
    ----------
    src : (n, ...) tensor
    index : (n,) integer tensor
        The global row of the result for each row of `src`.
    like : (m, ...) tensor
        Has the result's rows and layout. Its values, dtype and trailing shape don't matter.
    weights : (n,) tensor, optional
        For "mean" and "sum".
    aggregation : "mean", "sum", "min" or "max"

    Returns
    -------
    (m, ...) tensor
        Rows that get nothing, or no weight, are 0. Float sums accumulate in float64 and keep
        their dtype. Integers give float64 means and int64 sums. Only partial results for rows on
        other ranks are sent.
    """
    _check(src, index, like, weights, aggregation)
    trailing, index = src.shape[1:], index.long()
    if aggregation in ("min", "max"):
        columns = to_columns(src, torch.int64 if src.dtype in SIGNED else src.dtype)
        extremes = segment_sums(columns, [], like).scatter_reduce(
            1, index.expand(len(columns), -1), columns, f"a{aggregation}", include_self=False
        )
        return to_rows(extremes, trailing, src.dtype)
    if aggregation == "sum" and weights is None and mean_dtype(src.dtype) != src.dtype:
        return to_rows(
            segment_sums(to_columns(src, torch.int64), [index], like), trailing, torch.int64
        )
    columns = to_columns(src, wide_dtype(src.dtype))
    result = segment_sums(columns if weights is None else columns * weights, [index], like)
    if aggregation == "mean":
        totals = segment_totals([index], like, weights)
        result = result / totals.masked_fill(totals == 0, torch.inf)
    return to_rows(result, trailing, mean_dtype(src.dtype))


def _check(src: Tensor, index: Tensor, like: Tensor, weights: Tensor | None, how: str) -> None:
    require_choice(how, "aggregation", ("mean", "sum", "min", "max"))
    if not isinstance(like, Tensor) or like.ndim == 0:
        raise MeshTypeError("like must be a tensor with the result's rows, not a size")
    if index.is_floating_point() or index.dtype == torch.bool:
        raise MeshTypeError(f"index must be integers, got {index.dtype}")
    for name, x in (("index", index), ("weights", weights)):
        if x is not None and (src.ndim == 0 or x.shape != (len(src),)):
            raise MeshValueError(
                f"{name} must have one entry for each row of src {tuple(src.shape)}, "
                f"got shape {tuple(x.shape)}"
            )
    if weights is not None and how in ("min", "max"):
        raise MeshValueError(f"aggregation {how!r} takes no weights")
    if not torch.compiler.is_compiling():
        check_ids(index, len(like), "index")
