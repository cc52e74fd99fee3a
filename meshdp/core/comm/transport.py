"""Moving rows between ranks: the ring step, and the exchange over each transport."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from meshdp.core.background import is_background
from meshdp.core.comm.counters import record
from meshdp.core.comm.group import Group, as_bytes, is_debugging
from meshdp.core.comm.pattern import Pattern
from meshdp.core.comm.shared_memory import Inboxes


@dataclass(slots=True)
class Pending:
    """Rows in flight. Compute beside them, then call `wait`."""

    group: Group
    rows: Tensor
    device: torch.device
    works: Sequence[Any]
    sent: Tensor | None = None  # kept alive until the backend has read it

    def wait(self) -> Tensor:
        try:
            for work in self.works:
                work.wait()
        except (RuntimeError, MemoryError) as error:
            raise self.group.explained(error, "an exchange") from error
        self.works, self.sent = (), None
        return self.rows if self.rows.device == self.device else self.rows.to(self.device)


def start_exchange(group: Group, rows: Tensor, pattern: Pattern) -> Pending:
    """Start sending consecutive runs of `rows` to ranks 0, 1, ...; they arrive in rank order.

    Don't write to `rows` before `wait` returns. The result may be `rows` itself.
    """
    if not pattern.moves:
        return Pending(group, rows.detach(), rows.device, ())
    width, (start, place, n_kept, n_rows) = math.prod(rows.shape[1:]) * rows.itemsize, pattern.kept
    source = group.on_wire(rows.detach().resolve_conj().resolve_neg().contiguous())
    out = source.new_empty((n_rows, *rows.shape[1:]))
    if is_debugging():
        group.check_in_step(f"exchange(rows of {width} bytes)")
    transport = "ring" if is_background() else group.transport
    try:
        group.connect(source)
        works = _TRANSPORTS[transport](group, source, out, pattern, width) if width else ()
    except (RuntimeError, MemoryError) as error:
        raise group.explained(error, "an exchange") from error
    if n_kept and transport != "all_to_all":
        out[place : place + n_kept] = source[start : start + n_kept]
    record((len(rows) - n_kept) * width, len(pattern.links[0]) if width else 0)
    return Pending(group, out, rows.device, works, source)


def exchange(group: Group, rows: Tensor, pattern: Pattern) -> Tensor:
    """`start_exchange`, awaited."""
    return start_exchange(group, rows, pattern).wait()


def start_ring_step(group: Group, rows: Tensor, n_incoming: int, shift: int = 1) -> Pending:
    """Start sending `rows` to rank r + shift, and receiving `n_incoming` from rank r - shift."""
    send, receive = [0] * group.size, [0] * group.size
    send[(group.rank + shift) % group.size] = len(rows)
    receive[(group.rank - shift) % group.size] = n_incoming
    return start_exchange(
        group, rows, Pattern(group.rank, tuple(send), tuple(receive), shift % group.size > 0)
    )


def all_gather_rows(group: Group, rows: Tensor, sizes: Sequence[int]) -> Tensor:
    """All ranks' rows in rank order, as a new tensor. Rank r has `sizes[r]` of them."""
    pieces, sources = [rows.detach()] * group.size, [r for r in range(group.size) if any(sizes)]
    shifts = sorted(((group.rank - r) % group.size, r) for r in sources if r != group.rank)
    for rank, step in [(r, start_ring_step(group, rows, sizes[r], shift)) for shift, r in shifts]:
        pieces[rank] = step.wait()
    return torch.cat(pieces)


def agreed_pattern(group: Group, counts: Sequence[int], *notes: int) -> tuple[Pattern, Tensor]:
    """From the rows that this rank sends to each. A collective, in which a rank learns only its
    part.

    Each rank's notes come along, and the second result has them, as `(size, len(notes))`.
    """
    leaves = sum(counts) > counts[group.rank]
    table = torch.tensor([leaves, leaves, *notes], device="cpu").long().repeat(group.size, 1)
    table[:, 0] = torch.tensor(counts, device="cpu")
    table = group.transposed(table)
    return Pattern(
        group.rank, tuple(counts), tuple(table[:, 0].tolist()), bool(table[:, 1].any())
    ), table[:, 2:]


def _all_to_all(group: Group, source: Tensor, out: Tensor, pattern: Pattern, width: int) -> list:
    receive, send = ([n * width for n in counts] for counts in (pattern.receive, pattern.send))
    return [
        dist.all_to_all_single(
            as_bytes(out), as_bytes(source), receive, send, group.backend_for(out), async_op=True
        )
    ]


def _calls(
    source: Tensor, out: Tensor, pattern: Pattern, width: int
) -> list[tuple[bool, int, Tensor]]:
    """Whether each is a send, its other rank and its bytes. Receives come first."""
    runs = (False, as_bytes(out), pattern.links[1]), (True, as_bytes(source), pattern.links[0])
    return [
        (is_sent, rank, flat[start * width : (start + n) * width])
        for is_sent, flat, links in runs
        for rank, start, n in links
    ]


def _ring(group: Group, source: Tensor, out: Tensor, pattern: Pattern, width: int) -> list:
    """Step k is one send to rank r + k and one receive from r - k, where there are rows for them.

    NCCL would run the steps one after another, so a GPU's are posted together.
    """
    if not source.is_cpu:
        return _point_to_point(group, source, out, pattern, width)

    def shift(call: tuple[bool, int, Tensor]) -> int:
        return (call[1] - group.rank) * (1 if call[0] else -1) % group.size

    steps = groupby(sorted(_calls(source, out, pattern, width), key=shift), shift)
    return [work for _, step in steps for work in group.start_calls(list(step))]


def _point_to_point(
    group: Group, source: Tensor, out: Tensor, pattern: Pattern, width: int
) -> list:
    return group.start_calls(_calls(source, out, pattern, width))


@cache
def inboxes_of(group: Group) -> Inboxes:
    return Inboxes(group)


def _one_sided(group: Group, source: Tensor, out: Tensor, pattern: Pattern, width: int) -> list:
    start, (leaving, arriving) = inboxes_of(group).start, pattern.links
    works = [start(True, rank, source, at * width, n * width) for rank, at, n in leaving]
    return works + [start(False, rank, out, at * width, n * width) for rank, at, n in arriving]


_TRANSPORTS = {
    "ring": _ring,
    "all_to_all": _all_to_all,
    "p2p": _point_to_point,
    "one_sided": _one_sided,
}
