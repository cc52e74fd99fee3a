"""Sending rows to other ranks, and back."""

from __future__ import annotations

import math
from functools import cached_property, partial

import torch
from torch import Tensor

from meshdp.core.comm import Group, agreed_pattern, as_bytes, exchange
from meshdp.core.kernels import empty, linear_map
from meshdp.core.rows.layout import Layout
from meshdp.core.rows.local import counts_of, put_rows_, stable_order, take_rows

_FEW_ROWS = 1 << 18  # packing more would cost more than a round does


def _unpermute(rows: Tensor, order: Tensor) -> Tensor:
    return put_rows_(empty(tuple(rows.shape), rows.dtype, rows.device), order, rows)


class Route:
    """An invertible, differentiable move of local rows: permute, exchange, permute.

    Rows arrive ordered by source rank, then by their order there. With one rank nothing moves.
    Building one is a collective.
    """

    def __init__(self, destination: Tensor, group: Group) -> None:
        order, counts = None, torch.tensor([len(destination)], device="cpu")
        if group.size > 1:
            small = torch.uint8 if group.size <= 256 else torch.int32
            order = destination.to(small).argsort(stable=True)
            counts = counts_of(destination, group.size)
        self._connect(order, counts, group)

    @classmethod
    def from_runs(cls, order: Tensor | None, counts: Tensor, group: Group) -> Route:
        """Send the first `counts[0]` rows of `x[order]` to rank 0, the next to rank 1, ..."""
        route = cls.__new__(cls)
        route._connect(order, counts, group)
        return route

    @classmethod
    def to_owners(cls, ids: Tensor, layout: Layout) -> Route:
        """Send each row to the owner of a global id."""
        return cls(layout.owner(ids) if layout.group.size > 1 else ids, layout.group)

    def _connect(self, order: Tensor | None, counts: Tensor, group: Group) -> None:
        self.group, self.before = group, order
        self.after: Tensor | None = None  # a permutation of the rows that have arrived
        sizes = counts.tolist()
        self.pattern, sent = agreed_pattern(group, sizes, sum(sizes))
        self.n_sent = int(sent.max())  # by any one rank

    @cached_property
    def layout(self) -> Layout:
        """That of the rows that have arrived. Its first use is a collective."""
        return Layout.of_local(self.group, sum(self.pattern.receive))

    def send(self, rows: Tensor) -> Tensor:
        """The rows that arrive here. May be `rows` itself."""
        return linear_map(rows, self._forth, self._back)

    def send_together(self, *tensors: Tensor) -> list[Tensor]:
        """`send` for each, with no gradient. Few rows go in one round, and many one at a time."""
        if self.n_sent > _FEW_ROWS:
            return [self._forth(x.detach()) for x in tensors]
        widths = [math.prod(x.shape[1:]) * x.itemsize for x in tensors]
        packed = torch.cat([as_bytes(x).view(len(x), n) for x, n in zip(tensors, widths)], 1)
        parts = self._forth(packed).split(widths, 1)
        return [
            as_bytes(y).clone().view(x.dtype).view(len(y), *x.shape[1:])
            for x, y in zip(tensors, parts)
        ]

    def sort_by(self, keys: Tensor) -> Tensor:
        """Have rows arrive in stable order of a key that each has, and return the arrived keys."""
        self.after = stable_order(keys := self.send(keys))
        return take_rows(keys, self.after)

    def reply(self, rows: Tensor) -> Tensor:
        """Return one row for each that arrived, to that row's original position."""
        return linear_map(rows, self._back, self._forth)

    def _forth(self, rows: Tensor) -> Tensor:
        rows = rows if self.before is None else take_rows(rows, self.before)
        rows = exchange(self.group, rows, self.pattern)
        return rows if self.after is None else take_rows(rows, self.after)

    def _back(self, rows: Tensor) -> Tensor:
        rows = rows if self.after is None else _unpermute(rows, self.after)
        rows = exchange(self.group, rows, self.pattern.back)
        return rows if self.before is None else _unpermute(rows, self.before)


def moved(rows: Tensor, source: Layout, target: Layout) -> Tensor:
    """Local rows in another layout, in the same order. A differentiable collective."""
    if source == target:
        return rows
    pattern = source.pattern_to(target)
    forth, back = (partial(exchange, source.group, pattern=p) for p in (pattern, pattern.back))
    return linear_map(rows, forth, back)
