"""Making one object in a store from the bytes of many ranks.

An object can't be written at an offset. So each rank keeps what it writes in a sparse temporary
file, the object is cut into equal parts, and the rank that has the most of a part uploads it. Only
the bytes of parts that ranks share travel between them.
"""

import os
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import torch

from meshdp.core.comm import Group, Pattern, exchange
from meshdp.core.files.urls import Url, side_by_side

PART_BYTES = 1 << 24  # S3 joins parts of at least 5 MiB,
_MOST_PARTS = 10_000  # and at most this many

Span = tuple[int, int]  # a start and a stop


def upload(spool: Path, spans: list[Span], target: Url, group: Group) -> None:
    """`spans` are the bytes of `spool` that this rank wrote. A collective."""
    by_rank = group.all_gather_objects(spans)
    size = max((stop for each in by_rank for _, stop in each), default=0)
    step = max(PART_BYTES, -(-size // _MOST_PARTS))
    parts: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
    for rank, each in enumerate(by_rank):
        for start, stop in each:
            for at in range(start - start % step, stop, step):
                parts[at].append((rank, max(start, at), min(stop, at + step)))
    with open(spool, "r+b", buffering=0) as file:
        owners = {at: _collect(file.fileno(), parts[at], group) for at in sorted(parts)}
        names = {at: target.with_name(f"{target.name}.{at}") for at in owners}

        def send(at: int) -> None:
            n = min(step, size - at)
            names[at].request(lambda fs, name: fs.pipe_file(name, os.pread(file.fileno(), n, at)))

        has_one_owner = len(set(owners.values())) <= 1
        with group.agreed():
            if not has_one_owner:
                side_by_side(partial(send, at) for at, rank in owners.items() if rank == group.rank)
            elif group.rank == owners.get(0, 0):
                target.copy_from(spool)
    if not has_one_owner:
        group.once(lambda: _join(list(names.values()), target))


def _collect(descriptor: int, pieces: list[tuple[int, int, int]], group: Group) -> int:
    """Bring a part's pieces, each a rank with a span, to one rank, which is returned."""
    counts: Counter[int] = Counter()
    for rank, start, stop in pieces:
        counts[rank] += stop - start
    owner = counts.most_common(1)[0][0]
    del counts[owner]
    if not counts:
        return owner
    with group.agreed():
        mine = (x for x in pieces if x[0] == group.rank != owner)
        data = bytearray().join(os.pread(descriptor, stop - at, at) for _, at, stop in mine)
    send = tuple(len(data) * (rank == owner) for rank in range(group.size))
    receive = tuple(counts[rank] * (group.rank == owner) for rank in range(group.size))
    rows = torch.frombuffer(data or bytearray(1), dtype=torch.uint8)[: len(data)]
    rows = exchange(group, rows, Pattern(group.rank, send, receive, True))
    left = rows.numpy().data
    with group.agreed(), open(descriptor, "r+b", closefd=False) as file:
        for rank, start, stop in pieces if group.rank == owner else ():
            if rank != owner:
                file.seek(start)
                left = left[file.write(left[: stop - start]) :]
    return owner


def _join(parts: list[Url], target: Url) -> None:
    """S3 joins objects itself. For other stores they stream through this process, one by one."""
    names = [part.store()[1] for part in parts]

    def join(fs: Any, name: str) -> None:
        if "s3" in fs.protocol:
            return fs.merge(name, names)
        with fs.open(name, "wb") as file:
            for part in names:
                file.write(fs.cat_file(part))

    target.request(join)
    side_by_side(part.unlink for part in parts)
