"""Reading a table by global ids once, in less memory than a halo takes."""

from torch import Tensor

from meshdp.kernels._memory import empty
from meshdp.sharded._layout import Layout
from meshdp.sharded._plan import remote_rows
from meshdp.sharded._rows import take_rows

_CHUNK = 1 << 18  # so many ids are made local at a time


def look_up(table: Tensor, layout: Layout, ids: Tensor) -> Tensor:
    """`table[ids]`, for local rows that have `layout` and valid global ids of any shape.

    A collective, with no gradient.
    """
    table = table.detach()
    if layout.group.size == 1:
        return take_rows(table, ids)
    flat = ids.reshape(-1).long()
    outside = layout.outside(flat)
    remote = remote_rows(table, layout, flat[outside])
    out = empty((len(flat), *table.shape[1:]), table.dtype, table.device)
    if len(outside) < len(flat):
        for part, rows in zip(flat.split(_CHUNK), out.split(_CHUNK)):
            rows.copy_(take_rows(table, (part - layout.start).clamp_(0, len(table) - 1)))
    return out.index_put_((outside,), remote).view(*ids.shape, *table.shape[1:])
