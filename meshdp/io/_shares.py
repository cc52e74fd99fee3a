"""A rank's share of an array that is to be written."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from meshdp.core.comm import Group
from meshdp.core.tensor import is_sharded, layout_of, unwrap

_SLAB_BYTES = 1 << 23  # bounds the copies that a cast or a device transfer makes


class Share(NamedTuple):
    """The rows `start:stop` of an array that this rank writes, and what gives any range of them."""

    start: int
    stop: int
    rows: Callable[[int, int], Tensor]

    @staticmethod
    def of(x: Tensor, group: Group) -> Share:
        """The first rank writes a tensor that is not sharded."""
        own = torch.atleast_1d(unwrap(x).detach())
        start = layout_of(x).start if is_sharded(x) else 0
        stop = start + len(own) * (is_sharded(x) or group.rank == 0)
        return Share(start, stop, lambda low, high: own[low - start : high - start])

    def slabs(self, row_bytes: int) -> Iterator[tuple[int, Tensor]]:
        """Its rows in turn, each slab after its first row."""
        step = max(_SLAB_BYTES // max(row_bytes, 1), 1)
        for at in range(self.start, self.stop if row_bytes else 0, step):
            yield at, self.rows(at, min(at + step, self.stop))


class Deferred(NamedTuple):
    """An array whose rows are made only when it is written. `share` may communicate."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    share: Callable[[], Share]
