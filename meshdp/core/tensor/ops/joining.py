"""`cat`, `stack`, `repeat` and padding."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from meshdp.core.rows import Layout
from meshdp.core.tensor.ops.along import wrap_dim
from meshdp.core.tensor.placement import common_group
from meshdp.core.tensor.rules import aten, dispatch_rule, function_rule
from meshdp.core.tensor.subclass import ShardTensor, anchor, local_rows
from meshdp.errors import MeshValueError


@dispatch_rule(aten.cat.default)
def _cat(op: Any, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    group, ndim = common_group(*tensors), max(x.ndim for x in tensors)
    tensors = [x for x in tensors if x.ndim == ndim or x.shape != (0,)]  # torch skips these
    if any(x.ndim != ndim for x in tensors):
        raise MeshValueError(f"can't join shapes {[tuple(x.shape) for x in tensors]}")
    dim = wrap_dim(dim, ndim)
    lead = next((x for x in tensors if isinstance(x, ShardTensor)), None)
    if lead is None:
        return op(tensors, dim)
    if dim != lead._dim:
        pieces = [local_rows(x, lead._layout, lead._dim) for x in tensors]
        return ShardTensor(op(pieces, dim), lead._layout, lead._dim)
    # Each rank ends with as many rows as it had, but in dense order, so rows move.
    held = [
        (x._layout if isinstance(x, ShardTensor) else Layout.even(group, x.shape[dim])).sizes
        for x in tensors
    ]
    layout, pieces, start = Layout(group, map(sum, zip(*held))), [], 0
    for x in tensors:
        pieces.append(local_rows(x, layout.window(start, start + x.shape[dim]), dim))
        start += x.shape[dim]
    return ShardTensor(op(pieces, dim), layout, dim)


@function_rule("cat", "concat", "concatenate")
def _cat_anchored(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return torch.cat([anchor(x) for x in tensors], dim)


@dispatch_rule(aten.stack.default)
def _stack(op: Any, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    if len({x.shape for x in tensors}) > 1:
        raise MeshValueError(f"can't stack shapes {[tuple(x.shape) for x in tensors]}")
    lead = next(x for x in tensors if isinstance(x, ShardTensor))
    pieces = [local_rows(x, lead._layout, lead._dim) for x in tensors]
    out = lead._dim + (wrap_dim(dim, lead.ndim + 1) <= lead._dim)
    return ShardTensor(op(pieces, dim), lead._layout, out)


@dispatch_rule("repeat")
def _repeat(op: Any, x: ShardTensor, repeats: list[int]) -> Tensor:
    dim = x._dim + len(repeats) - x.ndim
    once = ShardTensor(op(x._local, [*repeats[:dim], 1, *repeats[dim + 1 :]]), x._layout, dim)
    if repeats[dim] == 1:
        return once
    return torch.cat([once] * repeats[dim] or [once.narrow(dim, 0, 0)], dim)


@function_rule(Tensor.repeat)
def _repeat_by_cat(x: ShardTensor, *repeats: Any) -> Any:
    """The stock backward reshapes the repeats into a dimension before the sharded one."""
    counts = list(repeats[0] if repeats and isinstance(repeats[0], Sequence) else repeats)
    dim = x._dim + len(counts) - x.ndim
    if len(counts) < x.ndim or counts[dim] <= 1:
        return NotImplemented
    return _cat_anchored([x.repeat(*counts[:dim], 1, *counts[dim + 1 :])] * counts[dim], dim)


@dispatch_rule("constant_pad_nd")
def _pad(op: Any, x: ShardTensor, pad: list[int], value: Any = 0) -> Tensor:
    at = 2 * (x.ndim - 1 - x._dim)
    before, after = pad[at : at + 2] or (0, 0)
    others = [0 if at <= i < at + 2 else n for i, n in enumerate(pad)]
    inner = ShardTensor(op(x._local, others, value), x._layout, x._dim)
    if not (before or after):
        return inner
    start, stop = max(-before, 0), x._layout.total - max(-after, 0)
    shape = list(inner.shape)

    def filler(n: int) -> Tensor:
        shape[x._dim] = max(n, 0)
        return x._local.new_full((), value).expand(shape)

    return torch.cat(
        [filler(before), inner.narrow(x._dim, start, stop - start), filler(after)], x._dim
    )
