"""Sorting and deduplicating rows across ranks, by sample sort."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from meshdp.comm._group import Group
from meshdp.sharded._layout import Layout
from meshdp.sharded._route import Route
from meshdp.sharded._rows import take_rows

_SAMPLES = 64  # from each rank; a rank's share is then within about 1/64 of all rows


def sort_keys(x: Tensor) -> Tensor:
    """int64 keys that order as `x` does: -0 equals 0, and NaN comes last."""
    if not x.is_floating_point():
        return x.view(torch.int64) ^ -(1 << 63) if x.dtype == torch.uint64 else x.long()
    x = x.detach() + 0.0
    integer = torch.int64 if x.dtype == torch.float64 else torch.int32
    bits = (x if x.dtype == torch.float64 else x.float()).contiguous().view(integer)
    top = torch.iinfo(integer).max
    return torch.where(bits < 0, bits ^ top, bits).masked_fill_(x.isnan(), top).long()


def lexsort(keys: Tensor) -> Tensor:
    """The stable order of local int64 rows `(n, k)`, first column first."""
    order = None
    for column in _packed(keys) if len(keys) else []:
        step = (column if order is None else column[order]).argsort(stable=True)
        order = step if order is None else order[step]
    return torch.arange(len(keys), device=keys.device) if order is None else order


def _packed(keys: Tensor) -> list[Tensor]:
    """Columns, last first, with neighbours joined where their ranges fit in one int64."""
    columns: list[Tensor] = []
    used = 1 << 63
    for column in reversed(keys.unbind(1)):
        low, high = (int(n) for n in torch.aminmax(column))
        span = high - low + 1
        if used * span < 1 << 63:
            columns[-1].add_(column - low, alpha=used)
            used *= span
        else:
            columns.append(column - low if span < 1 << 63 else column.contiguous())
            used = span
    return columns


def _rows_before(keys: Tensor, order: Tensor, splitters: Tensor, start: int) -> list[int]:
    """How many rows, as (keys, global position), sort before each splitter."""
    counts = []
    first = keys[:, 0][order]
    for splitter in splitters:
        low, high = 0, len(keys)
        for j, value in enumerate(splitter):
            run = order[low:high]
            column = first if j == 0 else run + start if j == keys.shape[1] else keys[run, j]
            left, right = (int(torch.searchsorted(column, value, right=r)) for r in (False, True))
            low, high = low + left, low + right
        counts.append(low)
    return counts


def sorting_route(keys: Tensor, group: Group, *, together: bool = False) -> Route:
    """The route that puts local int64 rows `(n, k)` into stable, ascending global order.

    Shares are near even. With `together`, equal rows end on one rank.
    """
    order = lexsort(keys)
    n, device = len(keys), keys.device
    if group.size == 1:
        return Route.from_runs(order, torch.tensor([n], device="cpu"), group)
    layout = Layout.of_local(group, n)
    n_samples = max(_SAMPLES, 2 * group.size)
    samples = keys.new_zeros(n_samples, keys.shape[1] + 1)
    if n:
        chosen = order[(torch.arange(n_samples, device=device) * 2 + 1) * n // (2 * n_samples)]
        samples = torch.cat([keys[chosen], chosen[:, None] + layout.start], 1)
    samples = group.all_gather(samples).flatten(0, 1)
    ranked = lexsort(samples)
    weight = keys.new_tensor(layout.sizes).repeat_interleave(n_samples)[ranked].cumsum(0)
    shares = torch.arange(1, group.size, device=device) * (layout.total * n_samples) // group.size
    at = torch.searchsorted(weight, shares, right=True).clamp_(max=len(ranked) - 1)
    splitters = samples[ranked[at], : keys.shape[1] + (not together)]
    bounds = torch.tensor([0, *_rows_before(keys, order, splitters, layout.start), n], device="cpu")
    route = Route.from_runs(order, bounds.diff(), group)
    route.after = lexsort(route.send(keys))
    return route


class Unique(NamedTuple):
    """The distinct rows in ascending order. All tensors are local."""

    layout: Layout  # of `first` and `counts`
    first: Tensor  # the lowest global position at which each distinct row occurs
    counts: Tensor
    inverse: Tensor  # for each input row, the global id of its distinct row


def _runs(ordered: Tensor) -> tuple[Tensor, Tensor]:
    """Where each run of equal rows starts, and each row's run."""
    is_first = torch.ones(len(ordered), dtype=torch.bool, device=ordered.device)
    is_first[1:] = (ordered[1:] != ordered[:-1]).any(1)
    return is_first.nonzero()[:, 0], is_first.cumsum(0).sub_(1)


def unique_rows(keys: Tensor, layout: Layout) -> Unique:
    """Deduplicate local int64 rows `(n, k)`, which have `layout`. A collective."""
    order = lexsort(keys)
    starts, run = _runs(take_rows(keys, order))
    inverse = torch.empty_like(order)
    inverse[order] = run
    first, counts = order[starts], starts.diff(append=starts.new_tensor([len(keys)]))
    if layout.group.size == 1:
        return Unique(Layout(layout.group, [len(first)]), first, counts, inverse)
    # Copies within a rank are gone, so a row that occurs a million times travels P times.
    distinct = take_rows(keys, first)
    route = sorting_route(distinct, layout.group, together=True)
    starts, run = _runs(route.send(distinct))
    result = Layout.of_local(layout.group, len(starts))
    first = route.send(first + layout.start)[starts]
    counts = torch.zeros_like(first).index_add_(0, run, route.send(counts))
    return Unique(result, first, counts, route.reply(run + result.start)[inverse])
