"""Taking queries to the ranks that can answer them. The geometry never moves.

A query is a float64 row: its place, anything else, and last its limit, the worst answer that it
would still accept. Every function here is a collective.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest

import torch
from torch import Tensor

from meshdp.comm._exchange import Pending, start_ring_step
from meshdp.comm._group import Group
from meshdp.spatial._tree import Tree, least_gaps

Search = Callable[[Tensor], Tensor]

CHUNK_VALUES = 1 << 22  # bounds a message, and a chunk's lists of who asks whom


def chunks(group: Group, n_rows: int, width: int) -> list[slice]:
    """Runs of local rows whose answers have `width` values each: as many runs on every rank."""
    size = max(CHUNK_VALUES // max(width, group.size, 16), 1)
    return [slice(at, at + size) for at in range(0, max(group.max(n_rows), 1), size)]


def visit(
    group: Group,
    chosen: Sequence[Tensor],
    ask: Callable[[int], Tensor],
    search: Search,
    answer_counts: Sequence[int] | None = None,
) -> Iterator[tuple[int, Tensor]]:
    """Have each rank r `search` the rows `ask(r)`, one for each of `chosen[r]`. Yield (r, answers).

    The next ring step, and the last one's answers, travel while a step is searched. Steps that no
    rank needs are skipped. Rank r gives `answer_counts[r]` rows, or else one for each query.
    """
    rank, size = group.rank, group.size
    counts = group.all_gather_ints([len(x) for x in chosen])
    expected = counts[rank] if answer_counts is None else answer_counts
    shifts = [k for k in range(size) if any(counts[r][(r + k) % size] for r in range(size))]

    def send(shift: int) -> Pending:
        n_incoming = counts[(rank - shift) % size][rank]
        return start_ring_step(group, ask((rank + shift) % size), n_incoming, shift)

    if not shifts:
        return
    queries, returning = send(shifts[0]), None
    for shift, following in zip_longest(shifts, shifts[1:]):
        arrived = queries.wait()
        if following is not None:
            queries = send(following)
        source = (rank + shift) % size
        answers = start_ring_step(group, search(arrived), expected[source], -shift)
        if returning is not None:
            yield returning[0], returning[1].wait()
        returning = source, answers
    assert returning is not None
    yield returning[0], returning[1].wait()


def ask_ranks(
    group: Group, rows: Tensor, chosen: Sequence[Tensor], search: Search
) -> Iterator[tuple[int, Tensor]]:
    """Yield each rank r that was visited, with its answers to `rows[chosen[r]]`."""
    return visit(group, chosen, lambda rank: rows.index_select(0, chosen[rank]), search)


def positions(mask: Tensor) -> Tensor:
    return mask.nonzero()[:, 0]


def within_reach(tops: Sequence[Tree], rows: Tensor) -> list[Tensor]:
    """For each rank, the rows within whose limit it may have something."""
    if not tops:
        return [torch.arange(len(rows), device=rows.device)]
    return [positions(least_gaps(top, rows) < torch.inf) for top in tops]


def _most_promising(group: Group, tops: Sequence[Tree], rows: Tensor, is_ray: bool) -> Tensor:
    """The rank with the lowest bound for each row, the next on the ring in a tie; -1 if none."""
    probes = rows.clone()
    least = torch.full_like(rows[:, 0], torch.inf)
    best = torch.full_like(least, -1, dtype=torch.int64)
    for shift in range(group.size):
        rank = (group.rank + shift) % group.size
        gaps = least_gaps(tops[rank], probes, is_ray)
        best.masked_fill_(gaps < least, rank)
        least = torch.minimum(least, gaps)
        probes[:, -1] = torch.minimum(probes[:, -1], least)
    return best


def best_answers(
    group: Group,
    tops: Sequence[Tree],
    rows: Tensor,
    search: Search,
    miss: Tensor,
    combine: Callable[[Tensor, Tensor], Tensor],
    limit_of: Callable[[Tensor], Tensor],
    is_ray: bool = False,
) -> Tensor:
    """The best of all ranks' answers to each row, or `miss`.

    A row goes first to its most promising rank. That answer tightens its limit, and it then goes
    only to the ranks whose boxes say that they could match or improve it.
    """
    if group.size == 1:
        return search(rows)
    result = miss.expand(len(rows), *miss.shape).clone()
    for chunk in chunks(group, len(rows), miss.numel()):
        part, best = rows[chunk].clone(), result[chunk]
        first = _most_promising(group, tops, part, is_ray)
        chosen = [positions(first == rank) for rank in range(group.size)]
        for rank, answers in ask_ranks(group, part, chosen, search):
            best[chosen[rank]] = answers
        part[:, -1] = torch.minimum(part[:, -1], limit_of(best))
        chosen = [
            positions((least_gaps(top, part, is_ray) < torch.inf) & (first != rank))
            for rank, top in enumerate(tops)
        ]
        for rank, answers in ask_ranks(group, part, chosen, search):
            best[chosen[rank]] = combine(best[chosen[rank]], answers)
    return result
