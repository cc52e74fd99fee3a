"""Reductions and scans over the sharded dimension. A reduction's result is plain and global."""

import math
from typing import Any

import torch
from torch import Tensor

from meshdp.core.rows import Layout
from meshdp.core.tensor import internals
from meshdp.core.tensor.buckets import replicated, sum_over_ranks
from meshdp.core.tensor.collectives import stack_ranks
from meshdp.core.tensor.ops.along import dims_of, wrap_dim
from meshdp.core.tensor.rules import aten, by_name, call, dispatch_rule, everywhere, function_rule
from meshdp.core.tensor.subclass import PLAIN, ShardTensor, is_sharded, place, unwrap, wrap
from meshdp.errors import MeshIndexError

_HALF = (torch.float16, torch.bfloat16)


def widened(x: Tensor) -> Tensor:
    return x.float() if x.dtype in _HALF else x


def _count(x: Tensor, dims: list[int]) -> int:
    return math.prod(x.shape[d] for d in dims)


@everywhere("sum")
def summed(input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    dims = dims_of(dim, input.ndim)
    if input._dim not in dims:
        return NotImplemented
    rows = unwrap(input).to(dtype or input.dtype)
    result = sum_over_ranks(widened(rows).sum(dims, keepdim), input._layout.group)
    return result.to(rows.dtype) if rows.dtype in _HALF or dtype else result


@everywhere("nansum")
def _nansum(input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    return summed(input.masked_fill(input.isnan(), 0), dim, keepdim, dtype=dtype)


@everywhere("mean")
def mean(input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    dims, x = dims_of(dim, input.ndim), input.to(dtype or input.dtype)
    if not is_sharded(input) or input._dim not in dims:
        return NotImplemented
    if not (x.is_floating_point() or x.is_complex()):
        return x._local.mean()  # raises torch's own error
    return (summed(widened(x), dims, keepdim) / _count(x, dims)).to(x.dtype)


@by_name(everywhere, "var", "std", "var_mean", "std_mean")
def _spread(
    name: str,
    input: Any,
    dim: Any = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Any:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    dims = dims_of(dim, input.ndim)
    if input._dim not in dims:
        return NotImplemented
    x = widened(input)
    centre = mean(x, dims, True)
    deviation = (x - centre).abs() if x.is_complex() else x - centre
    lost = (unbiased is not False) if correction is None else correction
    freedom = max(_count(x, dims) - lost, 0)
    if name.startswith("var"):
        spread = summed(deviation * deviation, dims, keepdim) / freedom
    else:
        spread = torch.linalg.vector_norm(deviation, 2, dims, keepdim) / math.sqrt(freedom)
    spread = spread.to(input.dtype) if input.dtype in _HALF else spread
    if not name.endswith("mean"):
        return spread
    return spread, centre.reshape(spread.shape).to(input.dtype)


def _partials(x: ShardTensor, dims: list[int], reduce: Any, dtype: torch.dtype) -> Tensor:
    """`reduce` of each rank that has rows, stacked, with the reduced dimensions kept."""
    shape = [1 if d in dims else n for d, n in enumerate(x.shape)]
    mine = reduce(x._local) if x._layout.n_local else x._local.new_zeros(shape, dtype=dtype)
    parts = stack_ranks(mine, x._layout.group)
    return torch.stack([part for part, n in zip(parts, x._layout.sizes) if n])


def _dropped(y: Tensor, dims: list[int], keepdim: bool) -> Tensor:
    return y if keepdim else y.squeeze(dims).clone()


def _reduction(op: Any, args: tuple, kwargs: dict) -> tuple[Any, dict[str, Any], list[int]] | None:
    named = internals.named_arguments(op, args, kwargs)
    if "other" in named or "out" in named:
        return None
    x = named["self"]
    dims = dims_of(named.get("dim"), x.ndim)
    return (x, named, dims) if x._dim in dims else None


def _when_empty(op: Any, x: ShardTensor, args: tuple, kwargs: dict) -> Any:
    return op(x._local.new_empty(x.shape), *args[1:], **kwargs)


@dispatch_rule("amax", "amin", aten.max.default, aten.min.default, "any", "all", "logsumexp")
def _idempotent(op: Any, *args: Any, **kwargs: Any) -> Any:
    """Reductions that apply unchanged to their own partial results."""
    if (found := _reduction(op, args, kwargs)) is None:
        return NotImplemented
    x, named, dims = found
    if x.numel() == 0:
        return _when_empty(op, x, args, kwargs)
    name = internals.packet(op).__name__
    reduce = getattr(torch, {"max": "amax", "min": "amin"}.get(name, name))
    dtype = reduce(x._local.new_zeros(1), 0).dtype
    parts = _partials(x, dims, lambda rows: reduce(rows, dims, True), dtype)
    return _dropped(reduce(parts, 0), dims, named.get("keepdim", False))


@dispatch_rule("aminmax")
def _aminmax(op: Any, x: ShardTensor, *, dim: Any = None, keepdim: bool = False) -> Any:
    dims = dims_of(dim, x.ndim)
    return (x.amin(dims, keepdim), x.amax(dims, keepdim)) if x._dim in dims else NotImplemented


@dispatch_rule("count_nonzero")
def _count_nonzero(op: Any, x: ShardTensor, dim: Any = None) -> Any:
    return summed(x != 0, dim)


@dispatch_rule("linalg_vector_norm")
def _norm(op: Any, *args: Any, **kwargs: Any) -> Any:
    if (found := _reduction(op, args, kwargs)) is None:
        return NotImplemented
    x, named, dims = found
    if x.numel() == 0:
        return _when_empty(op, x, args, kwargs)
    order, dtype = named["ord"], (named["dtype"] or x.dtype).to_real()
    parts = _partials(x, dims, lambda y: op(y, order, dims, True, dtype=named["dtype"]), dtype)
    return _dropped(op(parts, order or 1, [0]), dims, named["keepdim"])


@dispatch_rule("norm")
def _old_norm(
    op: Any, x: Tensor, p: Any = 2, dim: Any = None, keepdim: bool = False, **options: Any
) -> Tensor:
    return aten.linalg_vector_norm(x, 2 if p is None else p, dim or None, keepdim, **options)


@function_rule("dist")
def _dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    return torch.linalg.vector_norm(call(torch.sub, input, other), p)


@dispatch_rule(aten.histc.default)
def _histc(op: Any, x: ShardTensor, bins: int = 100, low: Any = 0, high: Any = 0) -> Tensor:
    if low == high and x.numel():
        low, high = (end.item() for end in x.aminmax())
        low, high = (low - 1, high + 1) if low == high else (low, high)
    return x._layout.group.all_reduce(op(x._local, bins, low, high))


@everywhere("prod")
def _prod(input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    if input._dim not in dims_of(dim, input.ndim):
        return NotImplemented
    rows = unwrap(input).reshape(-1) if dim is None else unwrap(input).movedim(dim, 0)
    # A row of ones keeps an empty rank's graph like the others'.
    padded = torch.nn.functional.pad(rows.movedim(0, -1), (0, 1), value=1)
    result = _each_ranks(padded.prod(-1, dtype=dtype), input._layout).prod(0, dtype=dtype)
    return result.unsqueeze(dim) if keepdim else result


def _each_ranks(part: Tensor, layout: Layout) -> Tensor:
    """Every rank's `part`, stacked and replicated. Differentiable."""
    return place(wrap(part.unsqueeze(0), Layout(layout.group, [1] * layout.group.size)), PLAIN)


@dispatch_rule("argmax", "argmin", aten.max.dim, aten.min.dim)
def _arg_extreme(op: Any, x: ShardTensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """Ties go to the lowest index, and NaN wins, as in dense torch."""
    if dim is not None and wrap_dim(dim, x.ndim) != x._dim:
        return NotImplemented
    if x._layout.total == 0 or (dim is None and x.numel() == 0):
        raise MeshIndexError(f"{op} needs at least one element along the reduced dimension")
    pick = torch.max if "max" in op.__name__ else torch.min
    layout, rows, dims = x._layout, x._local, dims_of(dim, x.ndim)
    shape = [1 if d in dims else n for d, n in enumerate(x.shape)]
    if not layout.n_local:
        best, at = rows.new_zeros(shape), rows.new_zeros(shape, dtype=torch.int64)
    elif dim is not None:
        best, at = pick(rows, dim, True)
        at = at + layout.start
    else:
        best, at = (y.view(shape) for y in pick(rows.reshape(-1), 0))
        inner = math.prod(x.shape[x._dim + 1 :])
        skipped = at // (layout.n_local * inner) * (layout.total - layout.n_local)
        at = at + (skipped + layout.start) * inner
    held = [rank for rank, n in enumerate(layout.sizes) if n]
    bests, ats = (stack_ranks(y, layout.group)[held] for y in (best, at))
    best = pick(bests, 0).values
    is_best = (bests == best) | (bests != bests)
    at = ats.masked_fill(~is_best, torch.iinfo(torch.int64).max).amin(0)
    at = _dropped(at, dims, keepdim)
    return at if "arg" in op.__name__ else (_dropped(best, dims, keepdim), at)


@everywhere("cumsum")
def cumsum(input: Any, dim: int, *, dtype: Any = None) -> Any:
    if wrap_dim(dim, input.ndim) != input._dim:
        return NotImplemented
    layout, rows = input._layout, unwrap(input).to(dtype or input.dtype)
    wide = rows.double() if rows.is_floating_point() else rows  # as torch accumulates on the CPU
    totals = replicated(_each_ranks(wide.sum(dim, keepdim=True), layout), layout.group)
    result = wide.cumsum(dim) + totals[: layout.group.rank].sum(0)
    exact = rows.is_floating_point() or dtype is not None
    return wrap(result.to(rows.dtype) if exact else result, layout, input._dim)


@everywhere("cumsum_")
def _cumsum_(input: Any, dim: int, *, dtype: Any = None) -> Any:
    result = cumsum(input, dim, dtype=dtype)
    return result if result is NotImplemented else input.copy_(result)


@dispatch_rule("bincount")
def _bincount(op: Any, x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """The counts are plain, as for any reduction."""
    lead: Any = x if isinstance(x, ShardTensor) else weights
    layout = lead._layout
    ids, shares = unwrap(x, layout), None if weights is None else unwrap(weights.detach(), layout)
    with layout.group.agreed():
        counts = op(ids, shares, minlength)
    if shares is not None:  # an empty rank's counts come as int64
        counts = counts.to(torch.float32 if shares.dtype == torch.float32 else torch.float64)
    counts = torch.nn.functional.pad(counts, (0, layout.group.max(len(counts)) - len(counts)))
    return layout.group.all_reduce(counts)


@function_rule(torch.nn.functional.one_hot)
def _one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    low, high = (int(n) for n in tensor.aminmax()) if tensor.numel() else (0, -1)
    num_classes = high + 1 if num_classes < 0 else num_classes
    if low < 0 or high >= num_classes:
        raise MeshIndexError(f"class {low if low < 0 else high} isn't one of {num_classes}")
    return (tensor.unsqueeze(-1) == torch.arange(num_classes, device=tensor.device)).long()
