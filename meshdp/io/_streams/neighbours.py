"""Finding the cells round some points, in a mesh on the disk whose rows follow a curve."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from meshdp.core.cells import Cells
from meshdp.core.rows import positions, sorted_ids
from meshdp.io import _deals
from meshdp.io._runs import Runs
from meshdp.io._streams.flat import Flat
from meshdp.io._streams.sorting import n_tiles, tile
from meshdp.io._streams.workshop import Item, Workshop

_BLOCK = 256  # cells


class Neighbours:
    """It holds which blocks of cells touch each `page` of consecutive points."""

    def __init__(self, flat: Flat, shop: Workshop, page: int, part: str = "") -> None:
        self._flat, self._page, self._n_blocks = flat, page, flat.n_cells // _BLOCK + 1

        def pairs(nth: int) -> Item:
            corners = flat.cells(tile(nth, flat.n_cells)).corners
            blocks = (corners.rows() + nth * _deals.TILE) // _BLOCK
            keys = blocks.add_(corners.values // page, alpha=self._n_blocks).numpy()
            return {"": torch.from_numpy(np.unique(keys[np.diff(keys, prepend=-1) != 0]))}

        found = shop.step(f"indexing the cells{part}", n_tiles(flat.n_cells), pairs)
        self._pairs = found[""].read().numpy()
        self._pairs.sort()

    def around(self, pages: np.ndarray, is_named: Callable[[Tensor], Tensor]) -> tuple[Runs, Cells]:
        """The cells with a point that `is_named`, all of which are on these ascending pages."""
        ends = (np.searchsorted(self._pairs, x * self._n_blocks) for x in (pages, pages + 1))
        blocks = np.unique(self._pairs[Runs.of(*ends).ids().numpy()] % self._n_blocks)
        near = Runs.of(blocks * _BLOCK, np.minimum((blocks + 1) * _BLOCK, self._flat.n_cells))
        rows, found = [np.empty(0, np.int64)], []
        for at in range(0, max(near.n_rows, 1), _deals.TILE):
            cells = self._flat.cells(runs := near.window(at, at + _deals.TILE))
            kept = positions(cells.corners.sums(is_named(cells.corners.values)))
            rows.append(runs.ids()[kept].numpy())
            found.append(cells.take(kept))
        return Runs.of_rows(np.concatenate(rows)), Cells.end_to_end(found)

    def with_ring(self, cells: Cells) -> tuple[Runs, Cells]:
        """These cells, and all that share a point with one of them."""
        points = sorted_ids(cells.corners.values.long())[0]
        pages = np.unique(points.numpy() // self._page)
        return self.around(
            pages, lambda ids: torch.from_numpy(np.isin(ids.numpy(), points.numpy()))
        )
