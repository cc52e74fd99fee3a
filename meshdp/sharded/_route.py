"""Sending each row to a rank of its choice, and back."""

from __future__ import annotations

from typing import Any, TypeVar

import torch
from torch import Tensor

from meshdp.comm._exchange import Pattern, exchange
from meshdp.comm._group import Group
from meshdp.comm._unsigned import SIGNED
from meshdp.errors import MeshTypeError, MeshValueError
from meshdp.sharded._collectives import linear_map
from meshdp.sharded._layout import Layout
from meshdp.sharded._placement import common_group, is_sharded, layout_of, unwrap, wrap
from meshdp.sharded._plan import index_range
from meshdp.sharded._rows import take_rows

T = TypeVar("T")


def _unpermute(rows: Tensor, order: Tensor) -> Tensor:
    bits = rows.view(SIGNED[rows.dtype]) if rows.dtype in SIGNED else rows
    out = torch.empty_like(bits, memory_format=torch.contiguous_format)
    out[order] = bits
    return out.view(rows.dtype) if rows.dtype in SIGNED else out


class Route:
    """An invertible, differentiable move of local rows: permute, exchange, permute.

    Rows arrive ordered by source rank, then by their order there. With one rank nothing moves.
    Building one is a collective.

    Attributes
    ----------
    layout : Layout
        That of the rows that have arrived.
    """

    def __init__(self, destination: Tensor, group: Group) -> None:
        order, counts = None, destination.new_tensor([len(destination)])
        if group.size > 1:
            small = torch.uint8 if group.size <= 256 else torch.int32
            order = destination.to(small).argsort(stable=True)
            counts = torch.bincount(destination, minlength=group.size)
        self._connect(order, counts, group)

    @classmethod
    def from_runs(cls, order: Tensor | None, counts: Tensor, group: Group) -> Route:
        """Send the first `counts[0]` rows of `x[order]` to rank 0, the next to rank 1, ..."""
        route = cls.__new__(cls)
        route._connect(order, counts, group)
        return route

    def _connect(self, order: Tensor | None, counts: Tensor, group: Group) -> None:
        matrix = group.all_gather(counts.cpu())
        self.group, self.before = group, order
        self.after: Tensor | None = None  # a permutation of the rows that have arrived
        self.pattern = Pattern.from_counts(matrix, group.rank)
        self.layout = Layout(group, matrix.sum(0).tolist())

    def send(self, rows: Tensor) -> Tensor:
        """The rows that arrive here. May be `rows` itself."""
        return linear_map(rows, self._forth, self._back)

    def reply(self, rows: Tensor) -> Tensor:
        """Return one row for each that arrived, to that row's original position."""
        return linear_map(rows, self._back, self._forth)

    def _forth(self, rows: Tensor) -> Tensor:
        rows = rows if self.before is None else take_rows(rows, self.before)
        rows = exchange(self.group, rows, self.pattern)
        return rows if self.after is None else take_rows(rows, self.after)

    def _back(self, rows: Tensor) -> Tensor:
        rows = rows if self.after is None else _unpermute(rows, self.after)
        rows = exchange(self.group, rows, self.pattern.reversed())
        return rows if self.before is None else _unpermute(rows, self.before)


def reshard_by_destination(x: T, ranks: Tensor) -> T:
    """Move row i of a tensor or TensorDict to rank `ranks[i]`. Differentiable.

    Stable: the result is `x[argsort(ranks, stable=True)]`, and dense input gives that too.
    `ranks` is sharded, or plain and of full length. Only rows that change rank are sent.
    """
    data: Any = x
    keys = [] if isinstance(x, Tensor) else sorted(data.keys(True, True), key=str)
    leaves = [data] if isinstance(x, Tensor) else [data[key] for key in keys]
    if not isinstance(ranks, Tensor) or ranks.is_floating_point() or ranks.dtype == torch.bool:
        raise MeshTypeError("ranks must be an integer tensor")
    if ranks.shape != data.shape[:1] or ranks.ndim != 1:
        raise MeshValueError(f"ranks must have shape ({len(data)},), got {tuple(ranks.shape)}")
    group = common_group(*leaves, ranks)
    layout = layout_of(next((y for y in leaves if is_sharded(y)), ranks))
    destination = unwrap(ranks, layout).long()
    low, high = index_range(destination, group)
    if low < 0 or (layout.is_sharded and high >= group.size):
        raise MeshValueError(f"rank {low if low < 0 else high} isn't one of the {group.size} ranks")
    if not layout.is_sharded:
        return data[destination.argsort(stable=True)]
    route = Route(destination, group)
    moved = [wrap(route.send(unwrap(leaf, layout)), route.layout) for leaf in leaves]
    if isinstance(x, Tensor):
        return moved[0]
    result = data.empty(recurse=True)
    for key, leaf in zip(keys, moved):
        result.set(key, leaf)
    return result
