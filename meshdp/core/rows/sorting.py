"""Sorting rows across ranks, by sample sort."""

import torch
from torch import Tensor

from meshdp.core.comm import Group
from meshdp.core.rows.layout import Layout
from meshdp.core.rows.local import stable_order, take_rows
from meshdp.core.rows.route import Route

_SAMPLES = 64  # from each rank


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
        step = stable_order(column if order is None else take_rows(column, order))
        order = step if order is None else take_rows(order, step)
    return torch.arange(len(keys), device=keys.device) if order is None else order


def _packed(keys: Tensor) -> list[Tensor]:
    """Columns, last first, with neighbours joined where their ranges fit in one int64."""
    if keys.shape[1] == 1:
        return [keys[:, 0]]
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
    """How many rows, as (keys, global position), sort before each splitter. All bisect at once."""
    counts = torch.zeros_like(splitters[:, 0])
    for bit in reversed(range(len(keys).bit_length())):
        trial = counts + (1 << bit)
        at = order[(trial - 1).clamp_(max=len(keys) - 1)]
        rows = torch.cat([keys[at], at[:, None] + start], 1)
        first = (rows != splitters).byte().argmax(1, keepdim=True)
        counts = torch.where(
            (rows < splitters).gather(1, first)[:, 0] & (trial <= len(keys)), trial, counts
        )
    return counts.tolist()


def sorting_route(keys: Tensor, group: Group) -> Route:
    """The route that puts local int64 rows `(n, k)` into stable, ascending global order.

    Shares are near even.
    """
    order = lexsort(keys)
    n, device = len(keys), keys.device
    if group.size == 1:
        return Route.from_runs(order, torch.tensor([n], device="cpu"), group)
    samples = keys.new_zeros(_SAMPLES, keys.shape[1] + 2)
    if n:  # each rank's are at other fractions, so that alike ranks don't all pick the same keys
        places = torch.arange(_SAMPLES, device=device) * group.size + group.rank
        chosen = order[(2 * places + 1) * n // (2 * _SAMPLES * group.size)]
        samples = torch.cat([keys[chosen], chosen[:, None], torch.full_like(chosen[:, None], n)], 1)
    samples, sizes = group.all_gather(samples).split([keys.shape[1] + 1, 1], 2)
    layout = Layout(group, sizes[:, 0, 0].tolist())
    samples[:, :, -1] += keys.new_tensor(layout.offsets[:-1])[:, None]
    samples = samples.flatten(0, 1)
    ranked = lexsort(samples)
    weight = sizes.flatten()[ranked].cumsum(0)
    shares = torch.arange(1, group.size, device=device) * (layout.total * _SAMPLES) // group.size
    at = torch.searchsorted(weight, shares, right=True).clamp_(max=len(ranked) - 1)
    splitters = samples[ranked[at]]
    bounds = torch.tensor([0, *_rows_before(keys, order, splitters, layout.start), n], device="cpu")
    route = Route.from_runs(order, bounds.diff(), group)
    route.after = lexsort(route.send(keys))
    return route
