"""Finding equal rows by hashing, within a rank and across ranks.

Of some equal rows, the one with the lowest id is their leader.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from meshdp.core.comm import Group
from meshdp.core.kernels import (
    KERNEL_DTYPES,
    Kernels,
    block_on,
    empty,
    full,
    launch,
    launch_scatter,
    zeros,
)
from meshdp.core.rows.checks import bounds
from meshdp.core.rows.layout import Layout
from meshdp.core.rows.local import positions, take_rows
from meshdp.core.rows.route import Route

RUN, RECENT = 1 << 17, 1 << 13  # so many rows in a run share so many slots for recent ones
WORTH_SCREENING = 1 << 18  # rows a rank; with fewer, its rounds cost more than it saves
_BIN_BITS = 21
_LEADERS = Kernels("meshdp.core.rows.link_kernels")
_RANK_SEED = 2  # not the table's, so that the rows that hash to one rank still spread over it


def _block(rows: Tensor) -> int:
    return block_on(rows.device, 512)


def _prepared(rows: Tensor) -> tuple[Tensor, Any]:
    wide = torch.float64 if rows.is_floating_point() else torch.int64
    rows = rows.detach().to(rows.dtype if rows.dtype in KERNEL_DTYPES else wide).contiguous()
    return rows, Kernels("meshdp.core.rows.unique_kernels", rows.dtype, _block(rows))


def _leaders_here(rows: Tensor) -> Tensor:
    """In linear time, and at most 17 bytes a row."""
    (rows, kernels), n, device = _prepared(rows), len(rows), rows.device
    lowest, twins = empty((n,), torch.int64, device), empty((n,), torch.int32, device)
    hashes, links = lowest.view(torch.int32).view(2, n)  # its memory is free until the end
    recent = zeros((-(-n // RUN) * RECENT,), torch.int32, device)
    table: dict[str, Any] = dict(
        rows=rows.view(-1), width=rows.shape[1], hashes=hashes, links=links, twins=twins
    )
    launch(kernels.find_recent, n, **table, recent=recent)
    heads = full((int(hashes.count_nonzero()),), -1, torch.int32, device)
    n_blocks = -(-n // _block(rows))
    launch_scatter(kernels.insert, n_blocks, len(heads), **table, heads=heads, grain=32)
    launch(kernels.lowest_twins, n, twins=twins, lowest=lowest)
    return lowest


def is_leader(lowest: Tensor, start: int = 0) -> Tensor:
    """Which entries name themselves, in a run of ids that begins at `start`."""
    found = empty((len(lowest),), torch.bool, lowest.device)
    launch(_LEADERS.find_leaders, len(lowest), lowest=lowest, first=start, is_leader=found)
    return found


def follow_(lowest: Tensor, start: int, leads: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    """Overwrite `lowest` with the value of each row's leader. `rows` lists the leaders.

    A row whose leader is on a lower rank is left as it is.
    """
    lowest.index_copy_(0, rows, values)
    launch(_LEADERS.follow_leaders, len(lowest), values=lowest, first=start, is_leader=leads)
    return lowest


def route_by_value(rows: Tensor, group: Group) -> Route:
    """A route that brings equal rows to one rank, and spreads distinct ones evenly."""
    rows, kernels = _prepared(rows)
    hashes = empty((len(rows),), torch.int32, rows.device)
    launch(
        kernels.hash_rows,
        len(rows),
        rows=rows.view(-1),
        width=rows.shape[1],
        seed=_RANK_SEED,
        hashes=hashes,
    )
    is_nan = hashes == 0
    return Route(hashes.remainder_(group.size).masked_fill_(is_nan, group.rank), group)


def _are_in_shared_bins(rows: Tensor, group: Group) -> Tensor:
    """Which rows lie where another rank has rows too, on a coarse grid. Others can't have a copy
    there, and in an ordered mesh they are nearly all. Ids are binned by their first column."""
    rows, kernels = _prepared(rows)
    low, high = bounds(rows[:, : 3 if rows.is_floating_point() else 1], group, finite=True)
    bins, steps = empty((len(rows),), torch.int32, rows.device), 1 << _BIN_BITS // len(low)
    marks = zeros((1 << _BIN_BITS,), torch.bool, rows.device)
    launch(
        kernels.mark_bins,
        len(rows),
        rows=rows.view(-1),
        width=rows.shape[1],
        low=low,
        scale=steps / (high - low),
        steps=steps,
        bins=bins,
        marks=marks,
    )
    used = positions(marks)
    route = Route(used % group.size, group)
    _, bin_of, n_ranks = route.send(used.int()).unique(return_inverse=True, return_counts=True)
    marks[used] = route.reply(n_ranks[bin_of] > 1)
    return marks.index_select(0, bins)


def leaders(
    rows: Tensor, layout: Layout | None = None, near: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    """For each of `(n, k)` rows, the id of the first equal one. -0 is 0, and NaN equals nothing.

    With the rows' `layout` the ids are global, and this is a collective. Each rank sends each of
    its distinct rows at most once, so a million copies cost no more than one. They meet on the rank
    that `near(rows)` gives for each, which must be the same for equal ones, or else on a rank by
    hash.
    """
    lowest = _leaders_here(rows)
    if layout is None or layout.group.size == 1:
        return lowest
    is_distinct, group = is_leader(lowest), layout.group
    is_few = layout.total < WORTH_SCREENING * group.size
    distinct = positions(is_distinct if is_few else _are_in_shared_bins(rows, group) & is_distinct)
    rows = rows.detach() if len(distinct) == len(rows) else take_rows(rows.detach(), distinct)
    route = route_by_value(rows, group) if near is None else Route(near(rows), group)
    rows, ids = route.send_together(rows, distinct + layout.start)  # they arrive in global order
    winners = _leaders_here(rows)
    del rows
    found = route.reply(ids[winners])
    return follow_(lowest.add_(layout.start), layout.start, is_distinct, distinct, found)


def found_in(table: Tensor, layout: Layout, rows: Tensor) -> Tensor:
    """For each of `(n, k)` rows, the id of the first equal one in all ranks' `table`, or -1."""

    def here(held: Tensor, ids: Tensor, asked: Tensor) -> Tensor:
        first = _leaders_here(torch.cat([held, asked]))[len(held) :]
        return take_rows(torch.cat([ids, ids.new_full((1,), -1)]), first.clamp(max=len(ids)))

    ids, group = layout.ids(table.device), layout.group
    if group.size == 1:
        return here(table, ids, rows)
    held, asking = route_by_value(table, group), route_by_value(rows, group)
    return asking.reply(here(held.send(table.detach()), held.send(ids), asking.send(rows.detach())))


_PAGE_BITS = 8


def sorted_ids(ids: Tensor) -> tuple[Tensor, Tensor]:
    """`torch.unique` of local ids, with its inverse."""
    if len(ids):
        low, high = (int(n) for n in torch.aminmax(ids))
        if high - low < 4 * len(ids):  # marking a table beats sorting
            ids = ids - low
            seen = torch.zeros(high - low + 1, dtype=torch.bool, device=ids.device)
            seen[ids] = True
            return seen.nonzero()[:, 0] + low, seen.cumsum(0).sub_(1)[ids]
        if high >> _PAGE_BITS < len(ids):  # and so it does without the pages that no id is on
            pages, page = sorted_ids(ids >> _PAGE_BITS)
            if len(pages) << _PAGE_BITS < 4 * len(ids):
                low_bits = (1 << _PAGE_BITS) - 1
                found, index = sorted_ids((page << _PAGE_BITS).bitwise_or_(ids & low_bits))
                return pages[found >> _PAGE_BITS] << _PAGE_BITS | found & low_bits, index
    return torch.unique(ids, return_inverse=True)
