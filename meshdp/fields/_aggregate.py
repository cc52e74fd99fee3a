"""Aggregating rows by an index."""

import torch
from torch import Tensor

from meshdp.core import require_choice
from meshdp.core.comm import is_compiling
from meshdp.core.fields import aggregated
from meshdp.core.tensor import check_ids
from meshdp.errors import MeshTypeError, MeshValueError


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
        their dtype. Integers give float64 means and int64 sums. Only the terms for rows on
        other ranks are sent.
    """
    _check(src, index, like, weights, aggregation)
    return aggregated(src, index.long(), like, weights, aggregation)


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
    if not is_compiling():
        check_ids(index, len(like), "index")
