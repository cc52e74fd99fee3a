"""The appended section of a VTK XML file, of which each rank writes its own bytes."""

import os
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from meshdp.comm._group import Group, as_bytes
from meshdp.geometry._ragged import moved
from meshdp.kernels._threads import in_threads
from meshdp.sharded._layout import Layout

_BLOCK = 1 << 16
_LEVEL = 3


class Appender:
    """Appends arrays from byte `start` on. Every method is a collective of `everyone`.

    `writers` are the ranks that share this file: all of them, or `SOLO`.
    """

    def __init__(
        self, path: Path, start: int, compress: bool, writers: Group, everyone: Group
    ) -> None:
        self._path, self._start, self._end = path, start, start
        self._compress, self._writers, self._everyone = compress, writers, everyone
        with everyone.agreed():
            if writers.rank == 0:
                path.touch()

    def add(self, rows: Tensor) -> int:
        """Write the writers' rows in rank order, and return the array's offset."""
        data, offset = as_bytes(rows).cpu(), self._end - self._start
        layout = Layout.of_local(self._writers, len(data))
        if self._compress:
            self._add_blocks(data, layout)
        else:
            header = np.array([layout.total], "<u8")
            self._put([(self._end, header)], [(self._end + 8 + layout.start, data.numpy())])
            self._end += 8 + layout.total
        return offset

    def _add_blocks(self, data: Tensor, layout: Layout) -> None:
        ends = [min(end + -end % _BLOCK, layout.total) for end in layout.offsets]
        whole = moved(data, layout, Layout(self._writers, np.diff(ends).tolist())).numpy()
        blocks = [b""] * -(-len(whole) // _BLOCK)

        def pack(i: int) -> None:
            blocks[i] = zlib.compress(whole.data[i * _BLOCK : (i + 1) * _BLOCK], _LEVEL)

        in_threads([partial(pack, i) for i in range(len(blocks))])
        sizes = np.array([len(block) for block in blocks], "<u8")
        table, body = (Layout.of_local(self._writers, int(n)) for n in (len(sizes), sizes.sum()))
        header = np.array([table.total, _BLOCK, layout.total % _BLOCK], "<u8")
        after = self._end + 8 * (3 + table.total)
        mine = [(self._end + 8 * (3 + table.start), sizes), (after + body.start, b"".join(blocks))]
        self._put([(self._end, header)], mine)
        self._end = after + body.total

    def finish(self, head: bytes, tail: bytes) -> None:
        self._put([(0, head), (self._end, tail)], [], sync=True)

    def _put(
        self, shared: list[tuple[int, Any]], own: list[tuple[int, Any]], sync: bool = False
    ) -> None:
        """Write (position, bytes) pairs. The first writer writes those that all have."""
        with self._everyone.agreed(), self._path.open("r+b") as file:
            for position, data in own + (shared if self._writers.rank == 0 else []):
                file.seek(position)
                file.write(data)
            if sync:
                file.flush()
                os.fsync(file.fileno())
