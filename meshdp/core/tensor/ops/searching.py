"""Quantiles, and looking values up in a sharded table."""

from typing import Any

import torch
from torch import Tensor

from meshdp.core.arguments import require_choice
from meshdp.core.rows import Route
from meshdp.core.tensor import internals
from meshdp.core.tensor.batches import on_rows
from meshdp.core.tensor.ops.along import wrap_dim
from meshdp.core.tensor.ops.indexing import index
from meshdp.core.tensor.ops.reductions import summed
from meshdp.core.tensor.ops.scatter import gather
from meshdp.core.tensor.rules import aten, by_name, call, dispatch_rule, function_rule
from meshdp.core.tensor.subclass import ShardTensor, is_sharded, local_rows, placement_of
from meshdp.errors import MeshValueError


def _positions_in(table: Any, values: Tensor, right: bool) -> Tensor:
    """`searchsorted` in a sharded vector. Each value goes to the rank whose run it falls in."""
    layout, dtype = table._layout, torch.promote_types(table.dtype, values.dtype)
    rows, (where, dim) = table._local.detach().to(dtype), placement_of(values)
    held = torch.tensor(
        [rank for rank, n in enumerate(layout.sizes) if n] or [0], device=rows.device
    )
    firsts = layout.group.all_gather(rows[:1] if len(rows) else rows.new_zeros(1))[held[1:], 0]
    own = local_rows(values, where, dim).detach().to(dtype).contiguous()
    if not where.is_sharded:  # every rank has them all
        return layout.group.all_reduce(torch.searchsorted(rows, own, right=right))
    route = Route(held[torch.searchsorted(firsts, own.view(-1), right=right)], layout.group)
    found = route.reply(
        torch.searchsorted(rows, route.send(own.view(-1)), right=right) + layout.start
    )
    return ShardTensor(found.view(own.shape), where, dim)


@dispatch_rule("searchsorted", "bucketize")
def _search(
    op: Any,
    first: Any,
    second: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: Any = None,
    sorter: Any = None,
) -> Any:
    table, values = (
        (first, second) if internals.packet(op) is aten.searchsorted else (second, first)
    )
    if not is_sharded(table) or sorter is not None:
        return NotImplemented
    values = (
        values
        if isinstance(values, Tensor)
        else torch.tensor(
            values, dtype=torch.float64 if isinstance(values, float) else None, device=table.device
        )
    )
    right = right or side == "right"
    if table.ndim == 1:
        found = _positions_in(table, values, right)
    elif table._dim < table.ndim - 1:
        rows = (local_rows(x, table._layout, table._dim).contiguous() for x in (table, values))
        found = ShardTensor(torch.searchsorted(*rows, right=right), table._layout, table._dim)
    else:
        return NotImplemented
    return found.int() if out_int32 else found


@dispatch_rule("isin")
def _isin(
    op: Any, values: Any, table: Any, *, assume_unique: bool = False, invert: bool = False
) -> Any:
    if not is_sharded(table):
        return NotImplemented
    values, table = (
        torch.as_tensor(values, device=table.device),
        table.movedim(table._dim, 0).reshape(-1),
    )
    table = index(table, [table == table]).sort().values
    is_in = _positions_in(table, values, True) > _positions_in(table, values, False)
    return ~is_in if invert else is_in


@by_name(function_rule, "quantile", "nanquantile")
def _quantile(
    name: str,
    input: Any,
    q: Any,
    dim: Any = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Any:
    if not is_sharded(input):
        return NotImplemented
    q = torch.as_tensor(q, dtype=input.dtype, device=input.device)
    if dim is not None and (along := wrap_dim(dim, input.ndim)) != input._dim:
        options = {"dim": dim, "keepdim": keepdim, "interpolation": interpolation}
        out_dim = input._dim - (along < input._dim and not keepdim) + q.ndim
        return on_rows(getattr(torch, name), (input, q), options, {0: input._dim}, out_dim)
    require_choice(
        interpolation, "interpolation", ("linear", "lower", "higher", "nearest", "midpoint")
    )
    if not input.numel() or q.ndim > 1 or not ((q >= 0) & (q <= 1)).all():
        raise MeshValueError(f"{name} needs some values, and a number or a vector q from 0 to 1")
    rows = input.movedim(input._dim, 0)
    rows = rows.reshape(-1) if dim is None else rows
    ordered, n_known = call(torch.sort, rows, 0).values, summed(rows == rows, 0)
    at = q.double().view(-1, *[1] * n_known.ndim) * (n_known - 1).clamp(min=0)
    at = (
        at if name == "nanquantile" else at.masked_fill(n_known < len(rows), len(rows) - 1)
    )  # NaN is last
    ends = {"lower": (at.floor(),) * 2, "higher": (at.ceil(),) * 2, "nearest": (at.round(),) * 2}
    low, high = ends.get(interpolation, (at.floor(), at.ceil()))
    share = torch.full_like(at, 0.5) if interpolation == "midpoint" else at - low
    found = torch.lerp(
        gather(ordered, 0, low.long()), gather(ordered, 0, high.long()), share.to(input.dtype)
    )
    if keepdim:
        found = (
            found.view(-1, *[1] * input.ndim) if dim is None else found.unsqueeze(input._dim + 1)
        )
    return found if q.ndim else found[0]
