"""Sorting rows that don't fit in memory, by an integer key and then by their order."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from meshdp.core.rows import put_rows_, stable_order, take_rows
from meshdp.io import _deals
from meshdp.io._runs import Runs
from meshdp.io._streams.columns import Column
from meshdp.io._streams.workshop import Item, Workshop

# A batch's keys, and what gives its other arrays in the order of some of its rows.
Batch = tuple[Tensor, Callable[[Tensor], Item]]
_MARKS = 1024  # of a tile's keys, so many tell where buckets should end


def n_tiles(n_rows: int) -> int:
    return max(-(-n_rows // _deals.TILE), 1)


def tile(nth: int, n_rows: int) -> Runs:
    return Runs.of(nth * _deals.TILE, min((nth + 1) * _deals.TILE, n_rows))


def _inverse(order: Tensor, values: Tensor) -> Tensor:
    return put_rows_(torch.empty_like(values), order, values)


class Sorted:
    """Each batch is sorted and spilled. A tile of the result is then one run of each batch.

    Attributes
    ----------
    spilled : dict of Column
        The batches' arrays.
    ranks : Column
        For each row as it came, its position in the result.
    """

    def __init__(
        self,
        shop: Workshop,
        what: str,
        n: int,
        batch: Callable[[int], Batch],
        costly_step: str = "",
    ) -> None:
        def spill(nth: int) -> Item:
            keys, arrays = batch(nth)
            keys = take_rows(keys, order := stable_order(keys))
            marks = keys[:: max(_deals.TILE // _MARKS, 1)]
            sizes = torch.tensor([len(keys)], device="cpu")
            return {
                "keys": keys,
                "marks": marks,
                "size": sizes,
                "row": order.int(),
                **arrays(order),
            }

        self.spilled = shop.step(costly_step or f"reading {what}", n, spill, bool(costly_step))
        keys, self._rows, self._sizes, marks = (
            self.spilled.pop(name) for name in ("keys", "row", "size", "marks")
        )
        self.total = keys.shape[0]
        by_batch = self._rank(shop, what, keys, marks)
        shop.discard({"keys": keys})
        self._places, self._cuts, self.ranks = (by_batch[x] for x in ("places", "cuts", "ranks"))

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.append(0, self._sizes.read().numpy().cumsum())

    def _batch(self, nth: int) -> Runs:
        return Runs.of(*self._starts[nth : nth + 2])

    def _rank(self, shop: Workshop, what: str, keys: Column, marks: Column) -> dict:
        """Buckets of about a tile's rows are sorted in turn, and each batch collects its ranks."""
        step, n = min(_MARKS, _deals.TILE), len(self._starts) - 1
        splitters = marks.read().sort().values[step::step].contiguous()

        def cut(nth: int) -> Item:
            own = keys.read(self._batch(nth))
            ends = own.new_tensor([0, len(own)], dtype=torch.int64)
            return {"": torch.cat([ends[:1], torch.searchsorted(own, splitters), ends[1:]])[None]}

        cuts = shop.step(f"cutting {what}", n, cut)[""].read().numpy()
        firsts, counts = cuts.sum(0), np.diff(cuts)

        def bucket(nth: int) -> Item:
            own = keys.read(Runs.of(*(self._starts[:-1] + cuts[:, nth + i] for i in (0, 1))))
            ranks = torch.arange(*firsts[nth : nth + 2], device="cpu")
            return {"": _inverse(stable_order(own), ranks)}

        by_bucket = shop.step(f"sorting {what}", len(splitters) + 1, bucket)
        starts = firsts[:-1] + counts.cumsum(0) - counts
        edges = torch.arange(n_tiles(self.total) + 1, device="cpu") * _deals.TILE

        def collect(nth: int) -> Item:
            places = by_bucket[""].read(Runs.of(starts[nth], starts[nth] + counts[nth]))
            ranks = _inverse(self._rows.read(self._batch(nth)).long(), places)
            return {
                "places": places,
                "cuts": torch.searchsorted(places, edges)[None],
                "ranks": ranks,
            }

        found = shop.step(f"numbering {what}", n, collect)
        shop.discard(by_bucket)
        return found

    @cached_property
    def _tile_cuts(self) -> np.ndarray:
        return self._starts[:-1, None] + self._cuts.read().numpy()

    def tile(self, nth: int) -> tuple[Runs, Tensor]:
        """The spilled rows of a tile of the result, and where each of its rows is among those."""
        runs = Runs.of(*self._tile_cuts[:, nth : nth + 2].T)
        places = self._places.read(runs) - nth * _deals.TILE
        return runs, _inverse(places, torch.arange(len(places), device="cpu"))

    def gathered(self, nth: int) -> Item:
        """A tile of the result, where each array has a row for each key."""
        rows, index = self.tile(nth)
        return {key: take_rows(x.read(rows), index) for key, x in self.spilled.items()}

    def discard(self, shop: Workshop) -> None:
        """All but `ranks`."""
        shop.discard(self.spilled | {"places": self._places, "rows": self._rows})
