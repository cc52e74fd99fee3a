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
    """Runs of `size` cells, and the range of point ids in each. On a GPU a run is one cell."""

    def __init__(self, cells: Tensor) -> None:
        self.size, self._reach = block_on(cells.device, CELL_BLOCK), None
        self.count = -(-len(cells) // self.size)
        is_split = cells.device.type == "cpu" and torch.get_num_threads() > 1
        self.spans = empty((self.count * is_split, 2), torch.int32, cells.device)
        if len(self.spans):
            ids, width = cells.view(-1), cells.shape[1] * self.size
            launch(
                _KERNELS.find_spans, self.count, ids=ids, size=width, spans=self.spans, grain=1024
            )
            self._reach = float(self.spans.diff().float().mean())

    def scatter(self, kernel: Any, n_targets: int, /, **args: Any) -> None:
        """`launch_scatter` with a block for an item. The kernel also takes `spans`."""
        launch_scatter(
            kernel, self.count, n_targets, spans=self.spans, **args, grain=256, reach=self._reach
        )
