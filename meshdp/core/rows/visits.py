"""Routing queries to the ranks that can answer them. What is searched never moves.

A query is a float64 row whose last value is its limit, the worst answer that it would still accept.
`tops` is a small summary of all ranks' parts. `gaps(tops, rows)` lists the ranks that could answer
each row within its limit, and with `first=r` only the most promising, or in a tie the next from r
on. Every function is a collective.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from meshdp.core.comm import Group, start_ring_step
from meshdp.core.rows.layout import Layout
from meshdp.core.rows.local import positions, take_rows
from meshdp.core.rows.ragged import Ragged
from meshdp.core.rows.route import Route

Reach = Callable[..., Ragged]
Search = Callable[[Tensor], Tensor]

CHUNK_VALUES = 1 << 22  # bounds a message, and a chunk's lists of who asks whom


def _chunks(group: Group, n_rows: int, width: int) -> list[slice]:
    """Runs of local rows whose answers have `width` values each: as many runs on every rank."""
    size = max(CHUNK_VALUES // max(width, 16), 1)
    return [slice(at, at + size) for at in range(0, max(group.max(n_rows), 1), size)]


def _answers(group: Group, rows: Tensor, asked: Tensor, ranks: Tensor, search: Search) -> Tensor:
    """The answer of `ranks[i]` to `rows[asked[i]]`. Each rank searches all its visitors at once."""
    route = Route(ranks, group)
    return route.reply(search(route.send(take_rows(rows, asked))))


def _in_turns(lists: Ragged) -> Iterator[tuple[Tensor, Tensor]]:
    """The rows that have a first entry and where that is, then those with a second, and so on."""
    rows, turn = positions(lists.sizes), 0
    while len(rows):
        yield rows, lists.offsets[rows] + turn
        turn += 1
        rows = rows[lists.sizes[rows] > turn]


def best_answers(
    group: Group,
    tops: Any,
    gaps: Reach,
    rows: Tensor,
    search: Search,
    miss: Tensor,
    combine: Callable[[Tensor, Tensor], Tensor],
    limit_of: Callable[[Tensor], Tensor],
) -> Tensor:
    """The best of all ranks' answers to each row, or `miss`.

    A row goes first to its most promising rank. That answer tightens its limit, and it then goes
    only to the ranks that could match or improve it.
    """
    if group.size == 1:
        return search(rows)
    result = miss.expand(len(rows), *miss.shape).clone()
    for chunk in _chunks(group, len(rows), miss.numel()):
        part, best = rows[chunk].clone(), result[chunk]
        first = gaps(tops, part, first=group.rank)
        asked = first.rows()
        best[asked] = _answers(group, part, asked, first.values, search)
        part[:, -1] = torch.minimum(part[:, -1], limit_of(best))
        others = gaps(tops, part)
        is_new = (
            others.values
            != torch.full_like(first.sizes, -1).index_put_((asked,), first.values)[others.rows()]
        )
        asked, ranks = others.rows()[is_new], others.values[is_new]
        answers = _answers(group, part, asked, ranks, search)
        for at, entries in _in_turns(Ragged(torch.bincount(asked, minlength=len(part)), ranks)):
            best[at] = combine(best[at], answers[entries])
    return result


def summed_answers(
    group: Group,
    estimate: Callable[[Tensor], tuple[Any, Ragged]],
    rows: Tensor,
    search: Search,
    width: int,
) -> Tensor:
    """`(n, width)`: the sum of all ranks' answers to each row.

    `estimate(rows)` gives the sum for the ranks that need no visit, and lists the others.
    """
    if group.size == 1:
        return search(rows)
    result = rows.new_zeros(len(rows), width)
    for chunk in _chunks(group, len(rows), width):
        known, near = estimate(rows[chunk])
        asked = near.rows()
        result[chunk].add_(known).index_add_(
            0, asked, _answers(group, rows[chunk], asked, near.values, search)
        )
    return result


def listed_answers(
    group: Group,
    tops: Any,
    gaps: Reach,
    rows: Tensor,
    count: Search,
    list_counted: Search,
    check_total: Callable[[int], None],
) -> Ragged:
    """Every rank's answers to each row. They are counted, and their number checked, first.

    `list_counted` takes rows that have their count in front, and lists their answers row by row.
    """
    sizes, plans = rows.new_zeros(len(rows), dtype=torch.int64), []
    for chunk in _chunks(group, len(rows), 1):
        near = gaps(tops, rows[chunk])
        asked = near.rows()
        counts = _answers(group, rows[chunk], asked, near.values, count).long()
        sizes[chunk].index_add_(0, asked, counts)
        plans.append((rows[chunk], *(x[counts > 0] for x in (asked, near.values, counts))))
    check_total(int(sizes.sum()))

    def fetch(part: Tensor, asked: Tensor, ranks: Tensor, counts: Tensor) -> Tensor:
        route = Route(ranks, group)
        arrived = route.send(torch.cat([counts[:, None].double(), part[asked]], 1))
        return Ragged(arrived[:, 0].long(), list_counted(arrived)).returned(route, counts).values

    parts = [fetch(*plan) for plan in plans]
    return Ragged(sizes, parts[0] if len(parts) == 1 else torch.cat(parts))


def circulate(rows: Tensor, layout: Layout) -> Iterator[tuple[Tensor, int]]:
    """Each rank's rows in turn, and their first id. The next are in flight while some are used."""
    group = layout.group
    for step in range(group.size):
        source, is_last = (group.rank - step) % group.size, step == group.size - 1
        pending = None if is_last else start_ring_step(group, rows, layout.sizes[source - 1])
        yield rows, layout.offsets[source]
        rows = rows if pending is None else pending.wait()
