"""`x[key]`, `x[key] = value` and `index_put`, by global id."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from meshdp.core.comm import Group
from meshdp.core.rows import check_range, index_range
from meshdp.core.tensor.indexed import put, take
from meshdp.core.tensor.internals import collective_op
from meshdp.core.tensor.ops.views import select_row
from meshdp.core.tensor.placement import place_like, row_ids
from meshdp.core.tensor.rules import call, dispatch_rule, everywhere, function_rule
from meshdp.core.tensor.subclass import (
    INDEX_DTYPES,
    ShardTensor,
    is_sharded,
    place,
    placement_of,
    unwrap,
)
from meshdp.errors import MeshIndexError, MeshTypeError, MeshValueError

Indices = Sequence[Tensor | None]
_MASKS = (torch.bool, torch.uint8)


@collective_op(lambda ids, *rest: ids.new_empty(ids.shape, dtype=torch.int64))
def _checked_ids(ids: Tensor, length: int, negative: bool, group: str) -> Tensor:
    ends = index_range(ids, Group.named(group))
    check_range(ends, length, negative)
    return torch.where(ids < 0, ids + length, ids).long() if ends[0] < 0 else ids.long()


def checked(index: Tensor, length: int, negative: bool = False) -> Tensor:
    """`index` as non-negative int64. One that is out of range raises on every rank."""
    layout, dim = placement_of(index)
    ids = _checked_ids(unwrap(index), length, negative, layout.group.name)
    return ShardTensor(ids, layout, dim) if layout.is_sharded else ids


def require_ids(index: Tensor) -> None:
    if index.dtype not in INDEX_DTYPES:
        raise MeshTypeError(f"an index must be int64 or int32, got {index.dtype}")


class _Advanced:
    """Advanced indices, recast as one index into the rows of a permuted, flattened `x`."""

    def __init__(self, x: Tensor, indices: Indices) -> None:
        by_dim: dict[int, Tensor] = {}
        dim = 0
        for index in indices:
            parts = (
                [index] if index is None or index.dtype not in _MASKS else _unmask(x, dim, index)
            )
            by_dim.update({dim + i: part for i, part in enumerate(parts) if part is not None})
            dim += len(parts)
        if dim > x.ndim:
            raise MeshIndexError(f"too many indices for a tensor of {x.ndim} dimensions")
        # The sharded dimension goes first, so that flattening keeps shards in one run.
        dims = sorted(by_dim, key=lambda d: d != placement_of(x)[1])
        self.order = dims + [d for d in range(x.ndim) if d not in by_dim]
        self.lengths = [x.shape[d] for d in dims]
        self.rows = permuted(x, self.order).flatten(0, len(dims) - 1)
        for index in by_dim.values():
            require_ids(index)
        self.index = by_dim[dims[0]]
        if len(dims) > 1:
            self.index = checked(self.index, x.shape[dims[0]], negative=True)
            for d in dims[1:]:
                self.index = self.index * x.shape[d] + checked(by_dim[d], x.shape[d], negative=True)
        # NumPy's rule: adjacent indices put their dimensions in place, and others put them first.
        at = min(dims) if max(dims) - min(dims) == len(dims) - 1 else 0
        n, rest = self.index.ndim, self.rows.ndim - 1
        self.result_order = [*range(n, n + at), *range(n), *range(n + at, n + rest)]

    def like_x(self, rows: Tensor) -> Tensor:
        unflattened = rows.unflatten(0, self.lengths) if len(self.lengths) > 1 else rows
        return permuted(unflattened, _inverse(self.order))

    def like_rows(self, values: Tensor) -> Tensor:
        """Broadcast values meant for `x[indices]` to the shape of `rows[index]`."""
        shape = [*self.index.shape, *self.rows.shape[1:]]
        wanted = [shape[d] for d in self.result_order]
        while values.ndim > len(wanted) and values.shape[0] == 1:
            values = values.squeeze(0)
        try:
            return permuted(values.expand(wanted), _inverse(self.result_order))
        except RuntimeError:
            raise MeshValueError(
                f"values of shape {tuple(values.shape)} can't be broadcast to {tuple(wanted)}"
            ) from None


def _inverse(order: list[int]) -> list[int]:
    return [order.index(d) for d in range(len(order))]


def permuted(x: Tensor, order: list[int]) -> Tensor:
    return x if order == sorted(order) else x.permute(order)


def _unmask(x: Tensor, dim: int, mask: Tensor) -> Sequence[Tensor]:
    if mask.shape != x.shape[dim : dim + mask.ndim]:
        raise MeshIndexError(
            f"a mask of shape {tuple(mask.shape)} doesn't fit dimension {dim} of {tuple(x.shape)}"
        )
    layout, sharded = placement_of(x)
    if layout.is_sharded and dim <= sharded < dim + mask.ndim:
        mask = place(mask, layout, sharded - dim)
    return mask.nonzero().unbind(1)


def index(x: Tensor, indices: Indices) -> Tensor:
    if not any(map(is_sharded, (x, *indices))):
        return torch.ops.aten.index(x, indices)
    recast = _Advanced(x, indices)
    taken = take(recast.rows, recast.index, negative=True)
    return permuted(taken, recast.result_order).contiguous()


def last_writes(values: Tensor, ids: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
    """Which rows of `like` are written, and with what. Of several writes to a row the last wins.

    As in torch, every write gets its row's gradient.
    """
    if placement_of(like)[1]:  # the rows themselves are whole on every rank
        marks = torch.empty(len(like), dtype=torch.int64, device=like.device)
    else:
        marks = row_ids(like)
    flat, values = ids.reshape(-1), values.reshape(ids.numel(), *like.shape[1:])
    if is_sharded(flat) or is_sharded(marks):
        winner = put(row_ids(flat), flat, marks, "amax", negative=True)
    else:
        positive = checked(flat, len(like), negative=True)
        winner = marks.fill_(-1).scatter_reduce_(0, positive, row_ids(flat), "amax")
    written = (winner >= 0).view(-1, *[1] * (like.ndim - 1))
    if len(flat) == 0:
        return written, torch.zeros_like(like) + call(torch.sum, values).to(like.dtype)

    def forward(source: Tensor) -> Tensor:
        rows = index(source, [winner.clamp(min=0)])
        return torch.where(written, rows, rows.new_zeros(()))

    if not (values.requires_grad and torch.is_grad_enabled()):
        return written, forward(values)
    return written, _LastWrite.apply(values, forward, lambda g: index(g, [flat]))


class _LastWrite(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, apply: Any, backward: Any) -> Tensor:
        ctx.backward_map, ctx.placement = backward, placement_of(values)
        return apply(values)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return place(ctx.backward_map(gradient), *ctx.placement), None, None


@everywhere("index_put_")
def index_put_(input: Tensor, indices: Indices, values: Tensor, accumulate: bool = False) -> Tensor:
    if values.dtype != input.dtype:
        raise MeshTypeError(f"can't write {values.dtype} values into a {input.dtype} tensor")
    mask = indices[0] if len(indices) == 1 else None
    if mask is not None and mask.dtype in _MASKS and values.ndim == 0 and is_sharded(input):
        if mask.shape != input.shape[: mask.ndim]:
            raise MeshIndexError(f"a mask of shape {mask.shape} doesn't fit shape {input.shape}")
        spread = mask.bool().view(*mask.shape, *[1] * (input.ndim - mask.ndim))
        return input.copy_(torch.where(spread, input + values if accumulate else values, input))
    recast = _Advanced(input, indices)
    values = recast.like_rows(values.to(input.device))
    if accumulate:
        sums = put(values, recast.index, recast.rows, negative=True, onto=True)
        return input.copy_(recast.like_x(sums))
    written, rows = last_writes(values, recast.index, recast.rows)
    return input.copy_(
        recast.like_x(torch.where(written, place_like(rows, recast.rows), recast.rows))
    )


@everywhere("index_put")
def _index_put(input: Tensor, indices: Indices, values: Tensor, accumulate: bool = False) -> Tensor:
    return index_put_(input.clone(), indices, values, accumulate)


@dispatch_rule("_index_put_impl_")
def _index_put_impl(op: Any, *args: Any, **kwargs: Any) -> Tensor:
    with torch.no_grad():
        return index_put_(*args[:4])


@dispatch_rule("index", "_unsafe_index")
def _index(op: Any, x: Tensor, indices: Indices) -> Tensor:
    with torch.no_grad():
        return index(x, indices)


@everywhere("masked_select")
def _masked_select(input: Tensor, mask: Tensor) -> Tensor:
    input, mask = torch.broadcast_tensors(input, mask)
    return index(input, [mask])


def _parts(x: Tensor, key: Any) -> list[Any]:
    """A key's entries as ints, slices, None and tensors, with the ellipsis spelt out."""
    parts = []
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, (list, tuple, range, np.ndarray, bool)):
            part = torch.as_tensor(part, device=x.device)
            part = part if part.numel() or part.dtype in _MASKS else part.long()
        if isinstance(part, Tensor):
            if part.ndim == 0 and part.dtype in _MASKS:
                raise MeshTypeError("a single boolean can't index a ShardTensor")
            part = part.to(x.device) if part.ndim else operator.index(part)
        elif not (part is None or part is Ellipsis or isinstance(part, slice)):
            part = operator.index(part)
        parts.append(part)
    spare = x.ndim - sum(map(_width, parts))
    if spare < 0:
        raise MeshIndexError(f"too many indices for a tensor of {x.ndim} dimensions")
    return [p for part in parts for p in ([slice(None)] * spare if part is Ellipsis else [part])]


def _width(part: Any) -> int:
    if isinstance(part, Tensor) and part.dtype in _MASKS:
        return part.ndim
    return int(part is not None and part is not Ellipsis)


def _row_part(x: Tensor, parts: list[Any]) -> int | None:
    """The position of an int that picks one row along the sharded dimension."""
    dim = 0
    for at, part in enumerate(parts):
        if isinstance(x, ShardTensor) and dim == x._dim and isinstance(part, int):
            return at
        dim += _width(part)
    return None


def _split(x: Tensor, parts: list[Any]) -> tuple[Tensor, list[Tensor | None]]:
    """Apply the basic parts of a key, leaving the advanced ones."""
    basic: list[Any] = []
    for part in parts:
        basic += [slice(None)] * _width(part) if isinstance(part, Tensor) else [part]
    advanced = [p if isinstance(p, Tensor) else None for p in parts if not isinstance(p, int)]
    if not any(p is not None for p in advanced):
        return x[tuple(basic)], []
    return x if all(p == slice(None) for p in basic) else x[tuple(basic)], advanced


@function_rule(Tensor.__getitem__)
def getitem(x: Any, key: Any) -> Tensor:
    parts = _parts(x, key)
    if (at := _row_part(x, parts)) is not None:
        return getitem(select_row(x, x._dim, parts[at]), (*parts[:at], *parts[at + 1 :]))
    view, advanced = _split(x, parts)
    return index(view, advanced) if advanced else view


@function_rule(Tensor.__setitem__)
def setitem(x: Any, key: Any, value: Any) -> None:
    parts = _parts(x, key)
    if not isinstance(value, Tensor):
        value = torch.as_tensor(value, dtype=x.dtype, device=x.device)
    if (at := _row_part(x, parts)) is not None:
        row = select_row(x, x._dim, parts[at]).clone()
        setitem(row, (*parts[:at], *parts[at + 1 :]), value)
        x.narrow(x._dim, parts[at], 1).copy_(row.unsqueeze(x._dim))
        return
    view, advanced = _split(x, parts)
    if not advanced:
        while value.ndim > view.ndim and value.shape[0] == 1:
            value = value.squeeze(0)
        call(Tensor.copy_, view, value)
    elif any(map(is_sharded, (view, value, *advanced))):
        index_put_(view, advanced, value.to(x.dtype) if value.ndim == 0 else value)
    else:
        torch.ops.aten.index_put_(view, advanced, value)
