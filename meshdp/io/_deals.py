"""The order in which a large array's rows are stored, so that a few ranges are an even sample.

The rows are cut into *tiles*, and those into *clumps* of a few rows. A tile's clumps are stored in
the order of the fractional part of their number times the golden ratio. Any range of that order is
spread evenly over the tile. A row's *place* is its position in the file.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from meshdp.core.rows import take_rows
from meshdp.io._runs import Runs

TILE = 1 << 18
DEALT_FROM = 1 << 16  # rows; with fewer it costs little to read them all
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)

Plan = list[tuple[Runs, Tensor]]  # runs of places, and where each wanted row is among those


@lru_cache(8)
def _shifts(n_clumps: int) -> np.ndarray:
    """How many clumps it is from each place to its clump, and from each clump to its place.

    The last column is for the rows that fill no clump, which stay last.
    """
    order = np.argsort(np.arange(n_clumps, dtype=np.uint64) * _GOLDEN)
    shifts = np.zeros((2, n_clumps + 1), np.int32)
    shifts[0, :-1] = order - np.arange(n_clumps)
    shifts[1, order] = -shifts[0, :-1]
    return shifts


class Deal:
    """The order of `total` rows. `deal_of` makes one, which the arrays of a mesh then share."""

    def __init__(self, total: int, clump: int, tile: int) -> None:
        self.total, self.clump, self.tile = total, clump, tile
        whole, last = _shifts(tile * (total >= tile) // clump), _shifts(total % tile // clump)
        self._to_rows, self._to_places = np.concatenate([whole, last], 1).astype(np.int64) * clump
        self._n_whole = whole.shape[1]
        self._last: tuple[Runs | None, Plan] = None, []

    def _mapped(self, shifts: np.ndarray, ids: np.ndarray) -> np.ndarray:
        is_in_last = ids >= self.total - self.total % self.tile
        return ids + shifts[ids % self.tile // self.clump + self._n_whole * is_in_last]

    def places(self, rows: np.ndarray) -> np.ndarray:
        return self._mapped(self._to_places, rows)

    def rows(self, places: np.ndarray) -> np.ndarray:
        return self._mapped(self._to_rows, places)

    def rows_between(self, start: int, stop: int) -> Tensor:
        """`rows` of a range of places."""
        rows, tiles = np.arange(start, stop), np.split(self._to_rows, [self._n_whole])
        for low, high in zip(*Runs.of(start, stop).cut(self.tile)):
            first = low - low % self.tile
            shifts = tiles[int(first + self.tile > self.total)].repeat(self.clump)
            rows[low - start : high - start] += shifts[low - first : high - first]
        return torch.from_numpy(rows)

    @cached_property
    def _places_in_tile(self) -> Tensor:
        return torch.from_numpy(self.places(np.arange(self.tile)))

    def tiles(self) -> Iterator[tuple[int, int]]:
        return ((at, min(at + self.tile, self.total)) for at in range(0, self.total, self.tile))

    def _step(self, runs: Runs) -> tuple[Runs, Tensor]:
        if len(runs.starts) == 1 and runs.n_rows == self.tile and not runs.starts[0] % self.tile:
            return runs, self._places_in_tile
        places = self.places(runs.ids().numpy())
        order = np.argsort(places)
        index = np.empty_like(order)
        index[order] = np.arange(len(order))
        return Runs.of_rows(places[order]), torch.from_numpy(index)

    def plan(self, runs: Runs) -> Plan:
        """How to read these rows, about a tile at a time. The last plan is kept."""
        known, plan = self._last
        if known is not runs:
            if len(runs.starts) == 1:
                steps = [Runs.of(*ends) for ends in zip(*runs.cut(self.tile))]
            else:
                steps = [runs.window(at, at + self.tile) for at in range(0, runs.n_rows, self.tile)]
            self._last = runs, (plan := [self._step(step) for step in steps])
        return plan

    def read(self, at_places: Callable[[Runs], Tensor], runs: Runs, out: Tensor) -> Tensor:
        """Fill `out` with these rows."""
        start = 0
        for places, index in self.plan(runs):
            out[start : start + len(index)] = take_rows(at_places(places), index)
            start += len(index)
        return out


_IN_USE = WeakValueDictionary[tuple[int, int, int], Deal]()


def deal_of(total: int, clump: int, tile: int) -> Deal:
    key = total, clump, tile
    return _IN_USE.get(key) or _IN_USE.setdefault(key, Deal(*key))
