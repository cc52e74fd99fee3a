"""Ragged rows of ids on one rank: building, sorting, and fetching those of other ranks."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.kernels._launch import launch, load
from meshdp.kernels._memory import converted, empty
from meshdp.neighbors._star import ghost_rows, halo_of
from meshdp.sharded._halo import Halo
from meshdp.sharded._layout import Layout

_KEEP_ALL = -(1 << 31)  # as a first row id, it makes no row's id equal to any value


class Rows(NamedTuple):
    """Local CSR. Row i is `values[offsets[i] : offsets[i + 1]]`, of length `counts[i]`."""

    counts: Tensor
    offsets: Tensor
    values: Tensor


def row_kernels() -> Any:
    return load("meshdp.neighbors._row_kernels")


def longs(n: int, like: Tensor) -> Tensor:
    return empty((n,), torch.int64, like.device)


def offsets_of(counts: Tensor) -> Tensor:
    offsets = longs(len(counts) + 1, counts)
    offsets[0] = 0
    torch.cumsum(counts, 0, out=offsets[1:])
    return offsets


def runs(starts: Tensor, counts: Tensor) -> Tensor:
    """`arange(start, start + count)` for each pair, concatenated."""
    shifts = (starts - offsets_of(counts)[:-1]).repeat_interleave(counts)
    return shifts + torch.arange(len(shifts), device=starts.device)


def copy_runs(values: Tensor, starts: Tensor, counts: Tensor) -> Rows:
    """`values[runs(starts, counts)]`, as rows."""
    offsets = offsets_of(counts)
    out = longs(int(offsets[-1]), values)
    source = starts.contiguous(), values.contiguous()
    launch(row_kernels().copy_global_rows, len(counts), *source, offsets, out)
    return Rows(counts, offsets, out)


def distinct_global(offsets: Tensor, values: Tensor, first: int) -> Rows:
    """Sort each row of int64 ids and drop repeats; row i drops `first + i` too. Reuses `values`."""
    counts = longs(len(offsets) - 1, values)
    launch(row_kernels().sort_global_rows, len(counts), offsets, values, first, counts)
    return packed(offsets, values, counts)


def packed(offsets: Tensor, values: Tensor, counts: Tensor) -> Rows:
    """The first `counts[i]` values of each row, with the gaps closed."""
    if int(counts.sum()) == len(values):
        return Rows(counts, offsets, values)
    return copy_runs(values, offsets, counts)


def _sorted_in_place(offsets: Tensor, values: Tensor, first: int) -> tuple[Tensor, Tensor]:
    """Move each row's distinct int32 values to its front. Gives their counts, and offsets."""
    counts = longs(len(offsets) - 1, values)
    launch(row_kernels().sort_local_rows, len(counts), offsets, values, first, counts)
    return counts, offsets_of(counts)


def distinct_local(offsets: Tensor, values: Tensor, ids: Tensor, first: int = _KEEP_ALL) -> Rows:
    """`distinct_global` for int32 local ids, which the table `ids` then makes global."""
    counts, kept = _sorted_in_place(offsets, values, first)
    out = longs(int(kept[-1]), values)
    launch(row_kernels().copy_local_rows, len(counts), offsets, values, ids, kept, out)
    return Rows(counts, kept, out)


def distinct_narrow(offsets: Tensor, values: Tensor, first: int) -> tuple[Tensor, Tensor]:
    """`distinct_local` as int32 offsets and values, with the ids left local."""
    counts, kept = _sorted_in_place(offsets, values, first)
    out = empty((int(kept[-1]),), torch.int32, values.device)
    launch(row_kernels().copy_narrow_rows, len(counts), offsets, values, kept, out)
    return converted(kept, torch.int32), out


def spread_rows(own: Rows, halo: Halo) -> Rows:
    """A row for each of the halo's local rows, from each rank's own. Sends only ghost rows."""
    group = halo._layout.group
    if group.size == 1:
        return own
    entries = Layout.of_local(group, len(own.values))
    counts, starts = halo._spread(own.counts), halo._spread(own.offsets[:-1] + entries.start)
    ghosts = ghost_rows(halo)
    values = halo_of(runs(starts[ghosts], counts[ghosts]), entries)._spread(own.values)
    return Rows(counts, offsets_of(counts), values)
