"""Fast row gathers and scatters on local tensors of any dtype."""

import math

import torch
from torch import Tensor

from meshdp.core.comm import SIGNED
from meshdp.core.kernels import KERNEL_DTYPES, empty, launch_scatter, load, needs_grad

_WORTH_A_KERNEL = 1 << 16


def take_rows(x: Tensor, index: Tensor) -> Tensor:
    """`x[index]` for ids that are not negative: faster, and its gradient is summed in order."""
    if x.dtype in SIGNED:
        return take_rows(x.view(SIGNED[x.dtype]), index).view(x.dtype)
    if needs_grad(x):
        return x.index_select(0, index.reshape(-1)).view((*index.shape, *x.shape[1:]))
    out = empty((*index.shape, *x.shape[1:]), x.dtype, x.device)
    is_vector = x.ndim == 1 and index.dtype == torch.int64  # on those, index_select has one thread
    select = torch.gather if is_vector else torch.index_select
    select(x, 0, index.reshape(-1), out=out.view(index.numel(), *x.shape[1:]))
    return out


def put_rows_(out: Tensor, index: Tensor, rows: Tensor) -> Tensor:
    """`out[index] = rows`, for every dtype."""
    bits = SIGNED.get(out.dtype)
    (out.view(bits) if bits else out)[index] = rows.view(bits) if bits else rows
    return out


def positions(mask: Tensor) -> Tensor:
    """Where a vector is not zero."""
    return mask.nonzero()[:, 0]


def by_row(values: Tensor, like: Tensor) -> Tensor:
    """`values`, shaped to broadcast over the trailing dimensions of `like`."""
    if like.ndim <= values.ndim:
        return values
    shape, values = (
        (*values.shape, *like.shape[values.ndim :]),
        values[(..., *[None] * (like.ndim - values.ndim))],
    )
    if needs_grad(values) and not torch.compiler.is_compiling():
        # How torch rounds the gradient's sum depends on its strides. This makes it contiguous.
        return values.expand(shape).reshape(-1).view(shape)
    return values


def reduce_rows_(out: Tensor, index: Tensor, rows: Tensor, reduce: str) -> Tensor:
    """Fold `rows[i]` into `out[index[i]]` by "sum", "prod", "amin" or "amax", in order."""
    if reduce == "sum" and math.prod(out.shape[1:]) == 1:
        out.view(-1).index_add_(0, index, rows.reshape(-1))
        return out
    is_long = (
        type(rows) is Tensor
        and len(index) >= _WORTH_A_KERNEL
        and max(rows.numel(), out.numel()) < 1 << 31
    )
    if (
        reduce == "sum"
        and is_long
        and out.is_cpu
        and out.dtype in KERNEL_DTYPES
        and out.is_contiguous()
        and not needs_grad(rows)
    ):
        kernel, width = (
            load("meshdp.core.rows.sum_kernels", out.dtype).add_rows,
            math.prod(out.shape[1:]),
        )
        launch_scatter(
            kernel, len(index), len(out), index.long(), rows.reshape(-1, width), out.view(-1, width)
        )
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
