"""Scattering from blocks of cells, where a thread skips the blocks that miss its rows."""

from typing import Any

import torch
from torch import Tensor

from meshdp.core.kernels.launching import launch, launch_scatter
from meshdp.core.kernels.loading import Kernels, block_on
from meshdp.core.kernels.memory import empty

_KERNELS = Kernels("meshdp.core.kernels.span_kernels")
CELL_BLOCK = 64


class CellBlocks:
    """Runs of `size` cells, and the range of point ids in each. On a GPU a run is one cell.

    The cells are an int64 table, or with `offsets` lists of int32 ids.
    """

    def __init__(self, cells: Tensor, offsets: Tensor | None = None) -> None:
        self.size, self._reach = block_on(cells.device, CELL_BLOCK), None
        self.count = -(-(len(cells) if offsets is None else len(offsets) - 1) // self.size)
        is_split = cells.device.type == "cpu" and torch.get_num_threads() > 1
        self.spans = empty((self.count * is_split, 2), torch.int32, cells.device)
        if not len(self.spans):
            return
        given: dict[str, Any] = dict(ids=cells.view(-1), spans=self.spans, grain=1024)
        if offsets is None:
            launch(_KERNELS.find_spans, self.count, size=cells.shape[1] * self.size, **given)
        else:
            launch(_KERNELS.find_list_spans, self.count, offsets=offsets, size=self.size, **given)
        self._reach = float(self.spans.diff().float().mean())

    def scatter(self, kernel: Any, n_targets: int, /, **args: Any) -> None:
        """`launch_scatter` with a block for an item. The kernel also takes `spans`."""
        launch_scatter(
            kernel, self.count, n_targets, spans=self.spans, **args, grain=256, reach=self._reach
        )
