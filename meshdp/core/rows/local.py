"""Fast row gathers and scatters on local tensors of any dtype."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from meshdp.core.background import is_compiling
from meshdp.core.comm import SIGNED
from meshdp.core.kernels import (
    KERNEL_DTYPES,
    Kernels,
    arange,
    converted,
    empty,
    launch,
    launch_scatter,
    longs,
    needs_grad,
    zeros,
)

ORDER_KERNELS = Kernels("meshdp.core.rows.order_kernels")
_WORTH_A_KERNEL, _BLOCK = 1 << 16, 256
_COPIED_ROWS = 1 << 17  # a kernel takes contiguous rows, and so many are made so at a time


def _is_moved_by_kernel(name: str, x: Tensor, index: Tensor, out: Tensor) -> bool:
    """torch moves a row by a call of `memcpy`, or value by value, in three times as long."""
    width, words = math.prod(x.shape[1:]), {4: torch.int32, 8: torch.int64}.get(x.itemsize)
    if is_compiling() or not (words and type(x) is type(out) is Tensor is type(index) and x.is_cpu):
        return False
    is_plain = all(y.is_contiguous() and not (y.is_conj() or y.is_neg()) for y in (x, out))
    fits = index.numel() >= _WORTH_A_KERNEL and max(x.numel(), out.numel()) < 1 << 31
    if not (is_plain and fits and 1 < width <= 16 and index.dtype == torch.int64):
        return False
    rows, moved = (y.detach().view(-1, width).view(words) for y in (x, out))
    strays = index.new_zeros(1, dtype=torch.int32)  # for torch to report
    kernel = getattr(ORDER_KERNELS[words], name)
    launch(kernel, index.numel(), rows=rows, index=index.reshape(-1), out=moved, strays=strays)
    return not strays.item()


def take_rows(x: Tensor, index: Tensor) -> Tensor:
    """`x[index]` for ids that are not negative: faster, and its gradient is summed in order."""
    if x.dtype in SIGNED:
        return take_rows(x.view(SIGNED[x.dtype]), index).view(x.dtype)
    if needs_grad(x):
        return x.index_select(0, index.reshape(-1)).view((*index.shape, *x.shape[1:]))
    out = empty((*index.shape, *x.shape[1:]), x.dtype, x.device)
    if _is_moved_by_kernel("take_rows", x, index, out):
        return out
    is_vector = x.ndim == 1 and index.dtype == torch.int64  # on those, index_select has one thread
    select = torch.gather if is_vector else torch.index_select
    select(x, 0, index.reshape(-1), out=out.view(index.numel(), *x.shape[1:]))
    return out


def put_rows_(out: Tensor, index: Tensor, rows: Tensor) -> Tensor:
    """`out[index] = rows`, for every dtype."""
    is_alike = rows.dtype == out.dtype and rows.shape == (index.numel(), *out.shape[1:])
    has_graph = needs_grad(rows) or needs_grad(out)
    if is_alike and not has_graph and _is_moved_by_kernel("put_rows", rows, index, out):
        return out
    bits = SIGNED.get(out.dtype)
    (out.view(bits) if bits else out)[index] = rows.view(bits) if bits else rows
    return out


def positions(mask: Tensor) -> Tensor:
    """Where a vector is not zero."""
    return mask.nonzero()[:, 0]


def positions_outside(ids: Tensor, low: int, high: int) -> Tensor:
    """Where an int32 or int64 vector is not in `range(low, high)`. Quick where that is rare."""
    is_plain = type(ids) is Tensor and ids.is_cpu and not is_compiling()
    if not (is_plain and _WORTH_A_KERNEL <= len(ids) < 1 << 31):
        return positions((ids < low).logical_or_(ids >= high))
    kernels, n_blocks = ORDER_KERNELS[ids.dtype], -(-len(ids) // _BLOCK)
    offsets = ids.new_zeros(n_blocks + 1, dtype=torch.int32)
    test: dict[str, Any] = dict(ids=ids, size=_BLOCK, low=low, high=high)
    launch(kernels.count_outside, n_blocks, **test, counts=offsets[1:], grain=1024)
    out = longs(int(offsets.cumsum_(0)[-1]), ids)
    launch(kernels.list_outside, n_blocks, **test, offsets=offsets, out=out, grain=1024)
    return out


def by_row(values: Tensor, like: Tensor) -> Tensor:
    """`values`, shaped to broadcast over the trailing dimensions of `like`."""
    if like.ndim <= values.ndim:
        return values
    shape, values = (
        (*values.shape, *like.shape[values.ndim :]),
        values[(..., *[None] * (like.ndim - values.ndim))],
    )
    if needs_grad(values) and not is_compiling():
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
        kernel = Kernels("meshdp.core.rows.sum_kernels", out.dtype).add_rows
        width = math.prod(out.shape[1:])
        step = len(index) if rows.is_contiguous() else _COPIED_ROWS
        for ids, part in zip(index.split(step), rows.split(step)):
            terms = part.reshape(-1, width)
            launch_scatter(
                kernel, len(ids), len(out), index=ids.long(), rows=terms, out=out.view(-1, width)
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
    if total >= 1 << 31 or ids.dtype == torch.int32:
        return ids
    return converted(ids, torch.int32) if type(ids) is Tensor else ids.int()


def stable_order(keys: Tensor) -> Tensor:
    """`keys.argsort(stable=True)` for an int32 or int64 vector. A narrow range is counted."""
    n = len(keys)
    if not (keys.is_cpu and _WORTH_A_KERNEL <= n < 1 << 29):
        return keys.argsort(stable=True)
    least, most = (int(end) for end in torch.aminmax(keys))
    if (span := most - least + 1) > 4 * n:
        return _order_by_words(keys, least, span) if span < 1 << 63 else keys.argsort(stable=True)
    kernels, order = ORDER_KERNELS[keys.dtype], longs(n, keys)
    cursors = zeros((span + 1,), torch.int32, keys.device)
    launch_scatter(kernels.count_keys, n, span, keys=keys, least=least, counts=cursors)
    launch_scatter(
        kernels.place_keys, n, span, keys=keys, least=least, cursors=cursors.cumsum_(0), order=order
    )
    return order


def _order_by_words(keys: Tensor, least: int, span: int) -> Tensor:
    """NumPy sorts bare words fastest. Each has a key's high bits above its position."""
    bits = len(keys).bit_length()
    dropped = max(span.bit_length() + bits - 63, 0)
    words = converted(keys, torch.int64).sub_(least).bitwise_right_shift_(dropped)
    order = arange(0, len(keys), keys.device)
    words.bitwise_left_shift_(bits).bitwise_or_(order).numpy().sort()
    torch.bitwise_and(words, (1 << bits) - 1, out=order)
    if dropped:  # rows that tie in the high bits are sorted again, among their places
        is_tied = words.bitwise_right_shift_(bits)[1:] == words[:-1]
        places = positions(F.pad(is_tied, (1, 0)) | F.pad(is_tied, (0, 1)))
        order[places] = order[places][keys[order[places]].argsort(stable=True)]
    return order


def counts_of(ids: Tensor, n: int) -> Tensor:
    """How often each of 0 to n - 1 occurs. On a GPU, `bincount` would wait to learn the largest."""
    if ids.is_cpu:
        return torch.bincount(ids, minlength=n)
    counts = ids.new_zeros(n, dtype=torch.int64)
    return counts.index_add_(0, ids, counts.new_ones(1).expand(len(ids)))


def distinct_bytes(x: Tensor) -> list[int]:
    """The values of a uint8 vector, ascending. For a few, a pass for each beats `bincount`."""
    if not x.is_cpu or len(x) < _WORTH_A_KERNEL:
        return positions(torch.bincount(x)).tolist()
    found, most = [int(x.amin())], int(x.amax())
    while found[-1] < most:  # lower ones wrap round, to the top
        found.append(found[-1] + 1 + int((x - (found[-1] + 1)).amin()))
    return found
