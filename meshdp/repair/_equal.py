"""Finding equal rows by hashing, within a rank and across ranks. All tensors are local."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from meshdp.comm._group import Group
from meshdp.kernels._launch import KERNEL_DTYPES, launch, launch_scatter, load
from meshdp.kernels._memory import empty
from meshdp.sharded._route import Route

# Rows that hash to one rank must still spread over that rank's table.
_TABLE_SEED, _RANK_SEED = 1, 2


def _prepared(rows: Tensor) -> tuple[Tensor, Any]:
    rows = rows.detach() if rows.dtype in KERNEL_DTYPES else rows.detach().double()
    return rows.contiguous(), load("meshdp.repair._equal_kernels", rows.dtype)


def _buckets(rows: Tensor, seed: int, n_buckets: int) -> Tensor:
    rows, kernels = _prepared(rows)
    buckets = empty((len(rows),), torch.int32, rows.device)
    launch(kernels.hash_rows, len(rows), rows.view(-1), rows.shape[1], seed, n_buckets, buckets)
    return buckets


def _counting(n: int, device: torch.device) -> Tensor:
    return torch.arange(n, out=empty((n,), torch.int32, device), device=device)


def lowest_equal_here(rows: Tensor) -> Tensor:
    """For each of `(n, k)` rows, the position of the first equal one. -0 is 0, and NaN is unique.

    Integers must be below 2^53. Linear time, and 16 bytes a row.
    """
    (rows, kernels), n, device = _prepared(rows), len(rows), rows.device
    heads, links = (empty((n,), torch.int32, device).fill_(-1) for _ in range(2))
    twins = _counting(n, device)
    launch_scatter(
        kernels.insert,
        n,
        n,
        rows.view(-1),
        rows.shape[1],
        _buckets(rows, _TABLE_SEED, n),
        heads,
        links,
        twins,
    )
    del heads, links
    lowest = empty((n,), torch.int64, device)
    launch(kernels.lowest_twins, n, twins, lowest)
    return lowest


def is_own_lowest(lowest: Tensor, start: int = 0) -> Tensor:
    """Which entries name themselves, in a run of ids that begins at `start`."""
    own = empty((len(lowest),), lowest.dtype, lowest.device)
    return lowest == torch.arange(start, start + len(lowest), out=own, device=own.device)


def route_by_value(rows: Tensor, group: Group) -> Route:
    """A route that brings equal rows to one rank, and spreads distinct ones evenly."""
    ranks = _buckets(rows, _RANK_SEED, group.size)
    return Route(ranks.masked_fill_(ranks < 0, group.rank), group)


def lowest_equal_anywhere(
    rows: Tensor, start: int, group: Group, meeting_rank: Tensor | None = None
) -> Tensor:
    """`lowest_equal_here` over all ranks, as global positions. This rank's rows begin at `start`.

    Each rank sends each of its distinct rows once, so a million copies cost no more than one.
    They go to `meeting_rank`, which must be the same for equal rows, or else to a rank by hash.
    """
    lowest = lowest_equal_here(rows)
    if group.size == 1:
        return lowest
    distinct = is_own_lowest(lowest).nonzero()[:, 0]
    rows = rows.detach() if len(distinct) == len(rows) else rows.detach()[distinct]
    route = (
        route_by_value(rows, group)
        if meeting_rank is None
        else Route(meeting_rank[distinct], group)
    )
    winners = lowest_equal_here(route.send(rows))  # rows arrive in global order
    del rows
    found = torch.empty_like(lowest)
    found[distinct] = route.reply(route.send(distinct + start)[winners])
    return found[lowest]
