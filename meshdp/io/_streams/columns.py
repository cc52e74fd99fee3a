"""An array in a scratch file."""

import math
import mmap
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from meshdp.core.rows import own_range, put_rows_, take_rows
from meshdp.io._runs import Runs, read_rows, room_for

_WINDOW_BYTES = 1 << 27  # the most of a file that is mapped at once


@dataclass
class Column:
    file: Path
    dtype: torch.dtype
    shape: tuple[int, ...]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def read(self, runs: Runs | None = None) -> Tensor:
        return read_rows(self.file, self, runs)

    def take(self, ids: Tensor) -> Tensor:
        """Any rows, in any order. Only the pages that hold them are read."""
        (low, high), step = own_range(ids), _WINDOW_BYTES // max(self.row_bytes, 1) + 1
        if not (len(ids) and self.row_bytes):
            return room_for(self, Runs.of(0, len(ids)))
        if high - low < step:
            return self._take_between(ids, low, high + 1)
        windows = ((ids - low) // step).numpy()
        order = torch.from_numpy(np.argsort(windows.astype(np.uint16), kind="stable"))
        out = room_for(self, Runs.of(0, len(ids)))
        for start, stop in pairwise(np.unique([0, *np.bincount(windows).cumsum()])):
            first, last = own_range(own := take_rows(ids, order[start:stop]))
            put_rows_(out, order[start:stop], self._take_between(own, first, last + 1))
        return out

    def _take_between(self, ids: Tensor, start: int, stop: int) -> Tensor:
        skipped = start * self.row_bytes % mmap.ALLOCATIONGRANULARITY
        size, offset = (stop - start) * self.row_bytes + skipped, start * self.row_bytes - skipped
        with self.file.open("rb") as file:
            window = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_COPY, offset=offset)
        rows = torch.frombuffer(window, dtype=self.dtype, offset=skipped)
        return take_rows(rows.view(-1, *self.shape[1:]), ids.long() - start)
