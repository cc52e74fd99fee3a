"""The appended section of a VTK XML file, of which each rank writes its own bytes."""

import zlib
from functools import partial

import numpy as np
from torch import Tensor

from meshdp.core.comm import Group, as_bytes
from meshdp.core.files import SharedFile
from meshdp.core.kernels import in_threads
from meshdp.core.rows import Layout, moved
from meshdp.io._shares import Share

_BLOCK = 1 << 16
_LEVEL = 3


def append_array(file: SharedFile, rows: Tensor | Share, writers: Group, compress: bool) -> None:
    """Append the writers' rows in rank order, after their header. A collective.

    A share is written a slab at a time, and can't be compressed.
    """
    if isinstance(rows, Share):
        none = rows.rows(rows.start, rows.start)
        n_bytes = (rows.stop - rows.start) * (width := none.shape[1:].numel() * none.itemsize)
        file.append_once(np.array([writers.sum(n_bytes)], "<u8"))
        return file.append((as_bytes(x).numpy() for _, x in rows.slabs(width)), n_bytes)
    data = as_bytes(rows).cpu()
    layout = Layout.of_local(writers, len(data))
    if not compress:
        file.append_once(np.array([layout.total], "<u8"))
        return file.append([data.numpy()])
    ends = [min(end + -end % _BLOCK, layout.total) for end in layout.offsets]
    whole = moved(data, layout, Layout(writers, np.diff(ends).tolist())).numpy()
    blocks = [b""] * -(-len(whole) // _BLOCK)

    def pack(i: int) -> None:
        blocks[i] = zlib.compress(whole.data[i * _BLOCK : (i + 1) * _BLOCK], _LEVEL)

    in_threads([partial(pack, i) for i in range(len(blocks))])
    file.append_once(np.array([-(-layout.total // _BLOCK), _BLOCK, layout.total % _BLOCK], "<u8"))
    file.append([np.array([len(block) for block in blocks], "<u8")])
    file.append([b"".join(blocks)])
