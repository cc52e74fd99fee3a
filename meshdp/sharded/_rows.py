"""Fast row gathers and scatters on local tensors of any dtype."""

import math

import torch
from torch import Tensor

from meshdp.comm._unsigned import SIGNED
from meshdp.kernels._memory import empty


def take_rows(x: Tensor, index: Tensor) -> Tensor:
    """`x[index]`, faster, for ids that are not negative."""
    if x.dtype in SIGNED:
        return take_rows(x.view(SIGNED[x.dtype]), index).view(x.dtype)
    if x.requires_grad and torch.is_grad_enabled():
        return x[index]
    out = empty((*index.shape, *x.shape[1:]), x.dtype, x.device)
    is_vector = x.ndim == 1 and index.dtype == torch.int64  # on those, index_select has one thread
    select = torch.gather if is_vector else torch.index_select
    select(x, 0, index.reshape(-1), out=out.view(index.numel(), *x.shape[1:]))
    return out


def reduce_rows_(out: Tensor, index: Tensor, rows: Tensor, reduce: str) -> Tensor:
    """Fold `rows[i]` into `out[index[i]]` by "sum", "prod", "amin" or "amax"."""
    if reduce == "sum" and math.prod(out.shape[1:]) == 1:
        out.view(-1).index_add_(0, index, rows.reshape(-1))
        return out
    spread = index.view(-1, *[1] * (rows.ndim - 1)).expand(rows.shape)
    if reduce == "sum":
        return out.scatter_add_(0, spread, rows)
    return out.scatter_reduce_(0, spread, rows, reduce)


def neutral(reduce: str, dtype: torch.dtype) -> float:
    """The value that a reduction ignores."""
    if reduce in ("sum", "prod"):
        return int(reduce == "prod")
    if dtype == torch.bool:
        return reduce == "amin"
    if dtype.is_floating_point:
        return math.inf if reduce == "amin" else -math.inf
    return torch.iinfo(dtype).max if reduce == "amin" else torch.iinfo(dtype).min


def first_column(x: Tensor) -> Tensor:
    """`x[:, 0, ..., 0]`."""
    while x.ndim > 1:
        x = x[:, 0]
    return x


def narrowed(ids: Tensor, total: int) -> Tensor:
    """Ids below `total` in the smallest dtype for sending."""
    return ids.int() if total < 1 << 31 else ids
