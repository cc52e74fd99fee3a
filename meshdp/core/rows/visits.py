"""Taking queries round the ring to the ranks that can answer them. What is searched never moves.

A query is a float64 row whose last value is its limit, the worst answer that it would still accept.
`tops` has a small summary of each rank's part, and `gaps(top, rows)` is a lower bound on that
rank's answer to each row, or inf where that exceeds the limit. Every function is a collective.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor

from meshdp.core.comm import Group, Pending, start_ring_step
from meshdp.core.rows.layout import Layout
from meshdp.core.rows.local import positions
from meshdp.core.rows.ragged import Ragged

Estimate = Callable[[Any, Tensor], Tensor]
Search = Callable[[Tensor], Tensor]

CHUNK_VALUES = 1 << 22  # bounds a message, and a chunk's lists of who asks whom


def _chunks(group: Group, n_rows: int, width: int) -> list[slice]:
    """Runs of local rows whose answers have `width` values each: as many runs on every rank."""
    size = max(CHUNK_VALUES // max(width, group.size, 16), 1)
    return [slice(at, at + size) for at in range(0, max(group.max(n_rows), 1), size)]


def _visit(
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


def _ask(
    group: Group, rows: Tensor, chosen: Sequence[Tensor], search: Search
) -> Iterator[tuple[int, Tensor]]:
    """Yield each rank r that was visited, with its answers to `rows[chosen[r]]`."""
    return _visit(group, chosen, lambda rank: rows.index_select(0, chosen[rank]), search)


def _most_promising(group: Group, tops: Sequence[Any], gaps: Estimate, rows: Tensor) -> Tensor:
    """The rank with the lowest bound for each row, the next on the ring in a tie; -1 if none."""
    probes = rows.clone()
    least = torch.full_like(rows[:, 0], torch.inf)
    best = torch.full_like(least, -1, dtype=torch.int64)
    for shift in range(group.size):
        rank = (group.rank + shift) % group.size
        bound = gaps(tops[rank], probes)
        best.masked_fill_(bound < least, rank)
        least = torch.minimum(least, bound)
        probes[:, -1] = torch.minimum(probes[:, -1], least)
    return best


def best_answers(
    group: Group,
    tops: Sequence[Any],
    gaps: Estimate,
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
        first = _most_promising(group, tops, gaps, part)
        chosen = [positions(first == rank) for rank in range(group.size)]
        for rank, answers in _ask(group, part, chosen, search):
            best[chosen[rank]] = answers
        part[:, -1] = torch.minimum(part[:, -1], limit_of(best))
        chosen = [
            positions((gaps(top, part) < torch.inf) & (first != rank))
            for rank, top in enumerate(tops)
        ]
        for rank, answers in _ask(group, part, chosen, search):
            best[chosen[rank]] = combine(best[chosen[rank]], answers)
    return result


def summed_answers(
    group: Group, tops: Sequence[Any], estimate: Estimate, rows: Tensor, search: Search, width: int
) -> Tensor:
    """`(n, width)`: the sum of all ranks' answers to each row.

    `estimate(top, rows)` stands in for a rank's answer. A row visits where that is NaN.
    """
    if group.size == 1:
        return search(rows)
    result = rows.new_zeros(len(rows), width)
    for chunk in _chunks(group, len(rows), width):
        part, total, chosen = rows[chunk], result[chunk], []
        for top in tops:
            guesses = estimate(top, part)
            chosen.append(positions(guesses.isnan()))
            total += guesses.nan_to_num(0)[:, None]
        for rank, answers in _ask(group, part, chosen, search):
            total[chosen[rank]] += answers
    return result


def listed_answers(
    group: Group,
    tops: Sequence[Any],
    gaps: Estimate,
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
        chosen = [positions(gaps(top, rows[chunk]) < torch.inf) for top in tops]
        counts = [at.new_empty(0) for at in chosen]
        for rank, found in _ask(group, rows[chunk], chosen, count):
            sizes[chunk][chosen[rank]] += found
            chosen[rank], counts[rank] = chosen[rank][found > 0], found[found > 0]
        plans.append((rows[chunk], chosen, counts))
    check_total(int(sizes.sum()))

    def fetch(part: Tensor, chosen: list[Tensor], counts: list[Tensor]) -> Tensor:
        def ask(rank: int) -> Tensor:
            return torch.cat([counts[rank][:, None].double(), part[chosen[rank]]], 1)

        answers = _visit(group, chosen, ask, list_counted, [int(n.sum()) for n in counts])
        pieces = {rank: entries for rank, entries in answers if len(entries)}
        if len(pieces) < 2:
            return next(iter(pieces.values())) if pieces else list_counted(ask(0)[:0])
        row = torch.cat([chosen[rank].int().repeat_interleave(counts[rank]) for rank in pieces])
        return torch.cat(list(pieces.values())).index_select(0, row.argsort(stable=True))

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
