"""Moving rows between ranks: the ring step, and the exchange over each transport."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from meshdp.core.comm.counters import record
from meshdp.core.comm.group import Group, as_bytes


@dataclass(frozen=True)
class Pattern:
    """Who sends how many rows to whom, as seen from one rank.

    `shifts` lists each k for which any rank r sends to rank r + k. It is the same on all ranks.
    """

    send: tuple[int, ...]
    receive: tuple[int, ...]
    shifts: tuple[int, ...]

    @staticmethod
    def from_counts(counts: Tensor | Sequence[Sequence[int]], rank: int) -> Pattern:
        """From the matrix whose entry (r, s) is the number of rows that r sends to s."""
        matrix = torch.as_tensor(counts, device="cpu")
        source, target = matrix.nonzero(as_tuple=True)
        shifts = set(((target - source) % len(matrix)).tolist()) - {0}
        send, receive = matrix[rank].tolist(), matrix[:, rank].tolist()
        return Pattern(tuple(send), tuple(receive), tuple(sorted(shifts)))

    def reversed(self) -> Pattern:
        size = len(self.send)
        return Pattern(self.receive, self.send, tuple(sorted(size - k for k in self.shifts)))


@dataclass
class Pending:
    """Rows in flight. Compute beside them, then call `wait`."""

    group: Group
    rows: Tensor
    device: torch.device
    works: list[Any]
    sent: Tensor | None = None  # kept alive until the backend has read it

    def wait(self) -> Tensor:
        with self.group.explaining("an exchange"):
            for work in self.works:
                work.wait()
        self.works, self.sent = [], None
        return self.rows.to(self.device)


def start_exchange(group: Group, rows: Tensor, pattern: Pattern) -> Pending:
    """Start sending consecutive runs of `rows` to ranks 0, 1, ...; they arrive in rank order.

    Don't write to `rows` before `wait` returns. The result may be `rows` itself.
    """
    width = math.prod(rows.shape[1:]) * rows.element_size()
    if not pattern.shifts:
        return Pending(group, rows.detach(), rows.device, [])
    out = rows.new_empty((sum(pattern.receive), *rows.shape[1:]), device=group.wire)
    source, target = as_bytes(rows).to(group.wire), as_bytes(out)
    send, receive = [n * width for n in pattern.send], [n * width for n in pattern.receive]
    with group.collective(f"exchange(rows of {width} bytes, shifts {pattern.shifts})"):
        if group.transport == "all_to_all":
            works = [_all_to_all(group, source, send, target, receive)]
        else:
            outgoing, incoming = _runs(source, send), _runs(target, receive)
            incoming[group.rank].copy_(outgoing[group.rank])
            transport = _ring if group.transport == "ring" else _point_to_point
            works = transport(group, outgoing, incoming, pattern.shifts)
    remote = [n for rank, n in enumerate(send) if n and rank != group.rank]
    record(sum(remote), len(remote))
    return Pending(group, out, rows.device, works, source)


def exchange(group: Group, rows: Tensor, pattern: Pattern) -> Tensor:
    """`start_exchange`, awaited."""
    return start_exchange(group, rows, pattern).wait()


def start_ring_step(group: Group, rows: Tensor, n_incoming: int, shift: int = 1) -> Pending:
    """Start sending `rows` to rank r + shift, and receiving `n_incoming` from rank r - shift."""
    shift %= group.size
    send, receive = [0] * group.size, [0] * group.size
    send[(group.rank + shift) % group.size] = len(rows)
    receive[(group.rank - shift) % group.size] = n_incoming
    shifts = (shift,) if shift else ()
    return start_exchange(group, rows, Pattern(tuple(send), tuple(receive), shifts))


def all_gather_rows(group: Group, rows: Tensor, sizes: Sequence[int]) -> Tensor:
    """All ranks' rows in rank order, as a new tensor. Rank r has `sizes[r]` of them."""
    pieces = [rows.detach()] * group.size
    steps = {
        (group.rank - shift) % group.size: shift for shift in range(1, group.size) if any(sizes)
    }
    pending = {r: start_ring_step(group, rows, sizes[r], shift) for r, shift in steps.items()}
    for rank, step in pending.items():
        pieces[rank] = step.wait()
    return torch.cat(pieces)


def _runs(flat: Tensor, lengths: list[int]) -> list[Tensor]:
    return [flat[stop - n : stop] for n, stop in zip(lengths, accumulate(lengths))]


def _all_to_all(
    group: Group, source: Tensor, send: list[int], target: Tensor, receive: list[int]
) -> Any:
    return dist.all_to_all_single(target, source, receive, send, group.process_group, async_op=True)


def _ring(
    group: Group, outgoing: list[Tensor], incoming: list[Tensor], shifts: Sequence[int]
) -> list[Any]:
    works = []
    for shift in shifts:
        ahead, behind = (group.rank + shift) % group.size, (group.rank - shift) % group.size
        send, receive = [0] * group.size, [0] * group.size
        send[ahead], receive[behind] = len(outgoing[ahead]), len(incoming[behind])
        works.append(_all_to_all(group, outgoing[ahead], send, incoming[behind], receive))
    return works


def _point_to_point(
    group: Group, outgoing: list[Tensor], incoming: list[Tensor], shifts: Sequence[int]
) -> list[Any]:
    calls = []
    for shift in shifts:
        ahead, behind = (group.rank + shift) % group.size, (group.rank - shift) % group.size
        for call, run, peer in ((dist.isend, outgoing, ahead), (dist.irecv, incoming, behind)):
            if len(run[peer]):
                calls.append(
                    dist.P2POp(call, run[peer], group=group.process_group, group_peer=peer)
                )
    return dist.batch_isend_irecv(calls) if calls else []
