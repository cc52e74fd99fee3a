"""Finding equal rows by hashing, within a rank and across ranks. All tensors are local."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from meshdp.comm._group import Group
from meshdp.kernels._launch import KERNEL_DTYPES, block_on, launch, launch_scatter, load
from meshdp.kernels._memory import empty, full, zeros
from meshdp.sharded._route import Route

RUN, RECENT = 1 << 17, 1 << 13  # so many rows in a run share so many slots for recent ones
_LEADERS = "meshdp.repair._leader_kernels"
_RANK_SEED = 2  # not the table's, so that the rows that hash to one rank still spread over it


def _block(rows: Tensor) -> int:
    return block_on(rows.device, 512)


def equal_kernels(rows: Tensor) -> Any:
    return load("meshdp.repair._equal_kernels", rows.dtype, _block(rows))


def _prepared(rows: Tensor) -> tuple[Tensor, Any]:
    rows = rows.detach() if rows.dtype in KERNEL_DTYPES else rows.detach().double()
    return rows.contiguous(), equal_kernels(rows)


def lowest_equal_here(rows: Tensor) -> Tensor:
    """For each of `(n, k)` rows, the position of the first equal one. -0 is 0, and NaN is unique.

    Integers must be below 2^53. Linear time, and at most 17 bytes a row.
    """
    (rows, kernels), n, device = _prepared(rows), len(rows), rows.device
    lowest, twins = empty((n,), torch.int64, device), empty((n,), torch.int32, device)
    hashes, links = lowest.view(torch.int32).view(2, n)  # its memory is free until the end
    recent = zeros((-(-n // RUN) * RECENT,), torch.int32, device)
    flat = rows.view(-1), rows.shape[1]
    launch(kernels.find_recent, n, *flat, recent, twins, hashes, links)
    heads = full((int(hashes.count_nonzero()),), -1, torch.int32, device)
    tables, n_blocks = (hashes, heads, links, twins), -(-n // _block(rows))
    launch_scatter(kernels.insert, n_blocks, len(heads), *flat, *tables, grain=32)
    launch(kernels.lowest_twins, n, twins, lowest)
    return lowest


def is_own_lowest(lowest: Tensor, start: int = 0) -> Tensor:
    """Which entries name themselves, in a run of ids that begins at `start`: the leaders."""
    is_leader = empty((len(lowest),), torch.bool, lowest.device)
    launch(load(_LEADERS).find_leaders, len(lowest), lowest, start, is_leader)
    return is_leader


def follow_(lowest: Tensor, start: int, is_leader: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    """Overwrite `lowest` with the value of each row's leader. `rows` lists the leaders.

    A row whose leader is on a lower rank is left as it is.
    """
    lowest.index_copy_(0, rows, values)
    launch(load(_LEADERS).follow_leaders, len(lowest), lowest, start, is_leader)
    return lowest


def route_by_value(rows: Tensor, group: Group) -> Route:
    """A route that brings equal rows to one rank, and spreads distinct ones evenly."""
    rows, kernels = _prepared(rows)
    hashes = empty((len(rows),), torch.int32, rows.device)
    launch(kernels.hash_rows, len(rows), rows.view(-1), rows.shape[1], _RANK_SEED, hashes)
    is_nan = hashes == 0
    return Route(hashes.remainder_(group.size).masked_fill_(is_nan, group.rank), group)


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
    is_distinct = is_own_lowest(lowest)
    distinct = is_distinct.nonzero()[:, 0]
    rows = rows.detach() if len(distinct) == len(rows) else rows.detach()[distinct]
    route = (
        route_by_value(rows, group)
        if meeting_rank is None
        else Route(meeting_rank[distinct], group)
    )
    winners = lowest_equal_here(route.send(rows))  # rows arrive in global order
    del rows
    found = route.reply(route.send(distinct + start)[winners])
    return follow_(lowest, 0, is_distinct, distinct, found)
