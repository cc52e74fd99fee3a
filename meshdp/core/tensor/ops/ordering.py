"""Ops that reorder, select or repeat rows: `sort`, `unique`, `nonzero` and their like."""

from typing import Any

import torch
from torch import Tensor

from meshdp.core.rows import (
    Halo,
    Layout,
    is_leader,
    leaders,
    positions,
    put_rows_,
    sort_keys,
    sorting_route,
    take_rows,
)
from meshdp.core.tensor import internals
from meshdp.core.tensor.indexed import take
from meshdp.core.tensor.ops.along import dims_of, wrap_dim
from meshdp.core.tensor.ops.scatter import gather, index_select
from meshdp.core.tensor.ops.views import reshaped_dim
from meshdp.core.tensor.placement import row_ids, wrap_local
from meshdp.core.tensor.rules import aten, by_name, call, dispatch_rule, everywhere, function_rule
from meshdp.core.tensor.subclass import (
    PLAIN,
    ShardTensor,
    is_sharded,
    local_rows,
    place,
    placement_of,
    unwrap,
    wrap,
)
from meshdp.errors import MeshValueError


def _argsort(x: ShardTensor, descending: bool) -> Tensor:
    """The stable order along the sharded dimension, laid out like `x`. One sort a column."""
    layout, rows = x._layout, x._local.movedim(x._dim, 0)
    keys = sort_keys(rows.reshape(len(rows), rows.shape[1:].numel()))
    order = torch.empty_like(keys)
    for j, column in enumerate((~keys if descending else keys).unbind(1)):
        route = sorting_route(column[:, None], layout.group)
        ids = ShardTensor(route.send(layout.ids(keys.device)), route.layout)
        order[:, j] = local_rows(ids, layout)
    return ShardTensor(order.view(rows.shape).movedim(0, x._dim), layout, x._dim)


@dispatch_rule("sort")
def _sort(
    op: Any, x: ShardTensor, dim: int = -1, descending: bool = False, stable: Any = None
) -> Any:
    if wrap_dim(dim, x.ndim) != x._dim:
        return NotImplemented
    order = _argsort(x, descending)
    with torch.no_grad():
        return gather(x, dim, order), order


@dispatch_rule("topk")
def _topk(
    op: Any, x: ShardTensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Any:
    """The k winners are a reduction's result: plain."""
    if wrap_dim(dim, x.ndim) != x._dim:
        return NotImplemented
    if not 0 <= k <= x._layout.total:
        raise MeshValueError(f"k must be from 0 to {x._layout.total}, got {k}")
    layout = Layout(x._layout.group, (min(n, k) for n in x._layout.sizes))
    best, at = x._local.sort(dim=dim, descending=largest, stable=True)
    best, at = (
        local_rows(ShardTensor(y.narrow(dim, 0, layout.n_local), layout, x._dim), PLAIN)
        for y in (best, at + x._layout.start)
    )
    order = best.argsort(dim=dim, descending=largest, stable=True).narrow(dim, 0, k)
    return best.gather(dim, order), at.gather(dim, order)


@dispatch_rule("kthvalue", aten.median.dim)
def _kth(op: Any, x: ShardTensor, *args: Any) -> Any:
    is_median = op is aten.median.dim
    named = internals.named_arguments(op, (x, *args), {})
    dim, keepdim = named["dim"], named["keepdim"]
    if wrap_dim(dim, x.ndim) != x._dim:
        return NotImplemented
    total = x._layout.total
    k = (total + 1) // 2 if is_median else args[0]
    if not 1 <= k <= total:
        raise MeshValueError(f"there is no element number {k} among {total}")
    both = _sort(op, x, dim)
    value, at = (local_rows(y.narrow(dim, k - 1, 1), PLAIN) for y in both)
    if is_median:  # NaN sorts last, and spreads
        last, last_at = (local_rows(y.narrow(dim, total - 1, 1), PLAIN) for y in both)
        value, at = torch.where(last != last, last, value), torch.where(last != last, last_at, at)
    return (value, at) if keepdim else (value.squeeze(dim), at.squeeze(dim))


@dispatch_rule(aten.median.default)
def _median(op: Any, x: ShardTensor) -> Tensor:
    flat: Any = x.movedim(x._dim, 0).reshape(-1)
    return _kth(aten.median.dim, flat, 0)[0] if len(flat) else op(flat._local)


@by_name(function_rule, "max", "min", "median", "sort", "topk", "kthvalue", "mode")
def _values_by_gather(name: str, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Take the values of `max`, `sort` and their like by `gather`, whose backward is sharded."""
    pairwise = "other" in kwargs or (args and isinstance(args[0], Tensor))
    if pairwise or not (input.requires_grad and torch.is_grad_enabled()):
        return NotImplemented
    position = int(name in ("topk", "kthvalue"))
    if len(args) <= position and "dim" not in kwargs and name in ("max", "min", "median"):
        return NotImplemented
    dim = args[position] if len(args) > position else kwargs.get("dim", -1)
    found = getattr(torch, name)(input.detach(), *args, **kwargs)
    kept = found.indices.ndim == input.ndim
    indices = found.indices if kept else found.indices.unsqueeze(dim)
    values = call(torch.gather, input, dim, indices)
    return type(found)((values if kept else values.squeeze(dim).clone(), found.indices))


def _rows_of(input: Any, dim: int | None) -> Any:
    rows = input.detach().reshape(-1) if dim is None else input.detach().movedim(dim, 0)
    return rows if rows._dim == 0 else NotImplemented


def _unique_results(
    input: Tensor, dim: int | None, values: Tensor, inverse: Tensor | None, counts: Tensor | None
) -> Any:
    if dim is None and inverse is not None:
        inverse = inverse.view(input.shape)
    found = [values if dim is None else values.movedim(0, dim), inverse, counts]
    found = [y for y in found if y is not None]
    return tuple(found) if len(found) > 1 else found[0]


@function_rule("unique")
def _unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    if (rows := _rows_of(input, dim)) is NotImplemented:
        return NotImplemented
    layout = rows._layout
    local = rows._local.reshape(layout.n_local, rows.shape[1:].numel())
    lowest = leaders(local if local.is_floating_point() else sort_keys(local), layout)
    firsts = positions(is_leader(lowest, layout.start))
    route = sorting_route(sort_keys(take_rows(local, firsts)), layout.group)
    values = wrap(route.send(take_rows(rows._local, firsts)), route.layout)
    inverse = counts = None
    copies = Halo(lowest if return_inverse or return_counts else lowest[:0], layout)
    if return_inverse:
        places = route.reply(route.layout.ids(lowest.device))
        inverse = wrap(copies.take(put_rows_(torch.empty_like(lowest), firsts, places)), layout)
    if return_counts:
        counts = wrap(route.send(copies.put(torch.ones_like(lowest))[firsts]), route.layout)
    return _unique_results(input, dim, values, inverse, counts)


@function_rule("unique_consecutive")
def _unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    if (rows := _rows_of(input, dim)) is NotImplemented:
        return NotImplemented
    ids = row_ids(rows)
    differs = rows != take(rows, (ids - 1).clamp(min=0))
    is_first = differs.reshape(len(rows), rows.shape[1:].numel()).any(1) | (ids == 0)
    starts = is_first.nonzero()[:, 0]
    inverse = is_first.cumsum(0) - 1 if return_inverse else None
    counts = None
    if return_counts:
        counts = -starts + torch.cat([starts, ids._local.new_tensor([len(rows)])])[1:]
    return _unique_results(input, dim, take(rows, starts), inverse, counts)


@dispatch_rule("nonzero")
def _nonzero(op: Any, x: ShardTensor) -> Tensor:
    found, group = op(x._local), x._layout.group
    found[:, x._dim] += x._layout.start
    if x.shape[: x._dim].numel() > 1:  # rank order isn't row-major order
        found = sorting_route(found, group).send(found)
    return wrap_local(found, group)


@dispatch_rule(aten.repeat_interleave.Tensor)
def _repeated_ids(op: Any, repeats: ShardTensor, output_size: int | None = None) -> Tensor:
    group = repeats._layout.group
    with group.agreed():
        ids = op(repeats._local) + repeats._layout.start
    result = wrap_local(ids, group)
    if output_size not in (None, len(result)):
        raise MeshValueError(f"output_size is {output_size}, but the repeats sum to {len(result)}")
    return result


@function_rule("repeat_interleave")
def _repeat_interleave(
    input: Tensor, repeats: Any = None, dim: int | None = None, *, output_size: int | None = None
) -> Any:
    if not isinstance(repeats, Tensor):
        return NotImplemented
    if repeats.numel() == 1:
        return input.repeat_interleave(int(repeats), dim, output_size=output_size)
    input, dim = (input.reshape(-1), 0) if dim is None else (input, wrap_dim(dim, input.ndim))
    if repeats.shape != (input.shape[dim],):
        raise MeshValueError(f"repeats must have shape ({input.shape[dim]},), got {repeats.shape}")
    if is_sharded(input) and placement_of(input)[1] == dim:
        repeats = place(repeats, placement_of(input)[0])
    return index_select(input, dim, torch.repeat_interleave(repeats, output_size=output_size))


def _interleaved(x: Any, shape: torch.Size) -> Any:
    """A reshape that merges earlier dimensions into the sharded one, and so reorders its rows."""
    if x.numel() == 0 or x._layout.total == 1 or reshaped_dim(x.shape, x._dim, shape) is not None:
        return NotImplemented
    length, inner = x._layout.total, x.shape[x._dim + 1 :].numel()
    layout = Layout.even(x._layout.group, shape[0] if shape[0] > 1 else x.numel())
    flat = layout.scaled(x.numel() // layout.total)
    at = flat.ids(x.device)
    outer, row = at // (length * inner), at // inner % length
    source = row * (x.numel() // length) + outer * inner + at % inner
    return take(x.movedim(x._dim, 0).reshape(-1), wrap(source, flat)).view(shape)


@by_name(function_rule, "reshape", "flatten", "ravel")
def _reshaping(name: str, input: Any, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(input, ShardTensor) or input._dim == 0:
        return NotImplemented
    with internals.shapes_only():
        shape = getattr(internals.skeleton(input), name)(*args, **kwargs).shape
    return _interleaved(input, shape)


def _positions(x: ShardTensor) -> Tensor:
    return wrap(x._layout.ids(x.device), x._layout)


@everywhere("flip")
def _flip(input: Any, *args: Any, dims: Any = None) -> Any:
    dims = dims if dims is not None else args if isinstance(args[0], int) else args[0]
    flipped = dims_of(dims, input.ndim) if len(dims) else []
    if input._dim not in flipped:
        return NotImplemented
    others = [d for d in flipped if d != input._dim]
    input = wrap(unwrap(input).flip(others), *placement_of(input)) if others else input
    return index_select(input, input._dim, input._layout.total - 1 - _positions(input))


@everywhere("roll")
def _roll(input: Any, shifts: Any, dims: Any = ()) -> Any:
    shifts, dims = ([n] if isinstance(n, int) else list(n or ()) for n in (shifts, dims))
    if not dims:
        return _roll(input.reshape(-1), shifts, 0).view(input.shape)
    if input._dim not in dims_of(dims, input.ndim):
        return NotImplemented
    for shift, dim in zip(shifts, dims, strict=True):
        if wrap_dim(dim, input.ndim) == input._dim:
            input = index_select(input, dim, (_positions(input) - shift) % max(input.shape[dim], 1))
        else:
            input = input.roll(shift, dim)
    return input
