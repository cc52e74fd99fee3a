"""Which rank owns which rows."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from itertools import accumulate

import torch
from torch import Tensor

from meshdp.core.comm import SOLO, Group, Pattern
from meshdp.core.kernels import arange, constant
from meshdp.core.rows.local import positions_outside
from meshdp.errors import MeshValueError


class Layout:
    """Consecutive runs of rows, one for each rank of a group. A dense tensor's group is `SOLO`.

    Attributes
    ----------
    sizes, offsets : tuple of int
        The P row counts and the P + 1 boundaries.
    total : int
        The global row count.
    start, stop, n_local : int
        This rank's run.
    """

    __slots__ = ("group", "n_local", "offsets", "sizes", "start", "stop", "total")

    def __init__(self, group: Group, sizes: Iterable[int]) -> None:
        self.group = group
        self.sizes = tuple(sizes)
        self.offsets = (0, *accumulate(self.sizes))
        self.total = self.offsets[-1]
        self.start, self.stop = self.offsets[group.rank : group.rank + 2]
        self.n_local = self.stop - self.start

    @staticmethod
    def dense(total: int) -> Layout:
        return Layout(SOLO, (total,))

    @staticmethod
    def even(group: Group, total: int) -> Layout:
        """Sizes that differ by at most one, the larger first."""
        base, extra = divmod(total, group.size)
        return Layout(group, (base + (rank < extra) for rank in range(group.size)))

    @staticmethod
    def of_local(group: Group, n_local: int) -> Layout:
        """From each rank's own row count. A collective, and the scan: `start` is the prefix sum."""
        return Layout(group, (n for (n,) in group.all_gather_ints([n_local])))

    @staticmethod
    def requested(group: Group, total: int, sizes: Iterable[int] | None, what: str) -> Layout:
        """From a caller's sizes, checked; None means even."""
        if sizes is None:
            return Layout.even(group, total)
        try:
            counts = [operator.index(n) for n in sizes]
        except TypeError:
            counts = []
        if len(counts) != group.size or sum(counts) != total or min(counts) < 0:
            raise MeshValueError(
                f"{what} must be {group.size} non-negative integers that sum to {total}, "
                f"got {sizes}"
            )
        return Layout(group, counts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and (self.group, self.sizes) == (other.group, other.sizes)

    def __hash__(self) -> int:
        return hash((self.group.name, self.sizes))

    def __repr__(self) -> str:
        return f"Layout({self.group.name!r}, {self.sizes})"

    @property
    def is_sharded(self) -> bool:
        return self.group is not SOLO

    def scaled(self, factor: int) -> Layout:
        """The layout in which each row has become `factor` rows."""
        return Layout(self.group, (n * factor for n in self.sizes))

    def window(self, start: int, stop: int, step: int = 1) -> Layout:
        """The layout of rows `start:stop:step`, each staying where it is."""
        before = [len(range(start, min(stop, offset), step)) for offset in self.offsets]
        return Layout(self.group, map(operator.sub, before[1:], before))

    def ids(self, device: torch.device | str) -> Tensor:
        """The global ids of this rank's rows."""
        return arange(self.start, self.stop, device)

    def owner(self, ids: Tensor) -> Tensor:
        """The rank that owns each global id."""
        inner = constant(self.offsets[1:-1], ids.dtype, ids.device)
        return torch.bucketize(ids.contiguous(), inner, right=True)

    def outside(self, ids: Tensor) -> Tensor:
        """The positions of those of `(n,)` global ids that other ranks own."""
        if self.n_local == self.total:
            return ids.new_empty(0, dtype=torch.int64)
        return positions_outside(ids, self.start, self.stop)

    def evened(self) -> Layout:
        return Layout.even(self.group, self.total)

    def pattern_to(self, target: Layout) -> Pattern:
        """The exchange that moves rows to `target`, keeping their order."""
        send = target.window(self.start, self.stop).sizes
        receive = self.window(target.start, target.stop).sizes
        return Pattern(self.group.rank, send, receive, self.sizes != target.sizes)
