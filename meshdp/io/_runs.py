"""Runs of consecutive rows, and reading them from a file that holds an array as it is."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from meshdp.core.comm import as_bytes
from meshdp.core.files import Location, Url, read_ranges
from meshdp.core.kernels import empty

PAGE_BYTES = 1 << 12
# Read at a time: what stays in the processor's cache, or what keeps many requests under way.
_LOCAL_BATCH_BYTES, _REMOTE_BATCH_BYTES = 1 << 21, 1 << 26


class Runs(NamedTuple):
    """Rows `starts[i]:stops[i]`. The runs ascend, and don't overlap."""

    starts: np.ndarray
    stops: np.ndarray

    @staticmethod
    def of(starts: Any, stops: Any) -> Runs:
        """From runs that ascend. Empty ones go, and those that touch or overlap are joined."""
        starts, stops = (np.array(x, np.int64, ndmin=1) for x in (starts, stops))
        starts, stops = starts[starts < stops], stops[starts < stops]
        is_first = np.ones(len(starts), bool)
        is_first[1:] = starts[1:] > stops[:-1]
        return Runs(starts[is_first], stops[np.roll(is_first, -1)])

    @staticmethod
    def of_rows(rows: np.ndarray) -> Runs:
        """From distinct rows that ascend."""
        return Runs.of(rows, rows + 1)

    @property
    def sizes(self) -> np.ndarray:
        return self.stops - self.starts

    @property
    def n_rows(self) -> int:
        return int(self.sizes.sum())

    def ids(self) -> Tensor:
        """By NumPy, as on a busy machine torch's threads cost more than such small work."""
        shifts = (self.stops - self.sizes.cumsum()).repeat(self.sizes)
        return torch.from_numpy(shifts + np.arange(len(shifts)))

    def window(self, start: int, stop: int) -> Runs:
        """The runs of `ids()[start:stop]`."""
        ends = self.sizes.cumsum()
        skipped, left = np.maximum(start - ends + self.sizes, 0), np.maximum(ends - stop, 0)
        return Runs.of(self.starts + skipped, self.stops - left)

    def within(self, start: int, stop: int) -> Runs:
        return Runs.of(np.maximum(self.starts, start), np.minimum(self.stops, stop))

    def cut(self, step: int) -> Runs:
        """The same rows, in runs that cross no multiple of `step`."""
        windows = Runs(self.starts // step, -(-self.stops // step))
        firsts, counts = windows.ids().numpy() * step, windows.sizes
        starts, stops = self.starts.repeat(counts), self.stops.repeat(counts)
        return Runs(np.maximum(starts, firsts), np.minimum(stops, firsts + step))


def room_for(array: Any, runs: Runs | None) -> Tensor:
    """An empty tensor for these rows of a stored array, or with None for all of it."""
    shape = array.shape if runs is None else (runs.n_rows, *array.shape[1:])
    return empty(tuple(shape), array.dtype, "cpu")


def read_rows(
    file: Location,
    array: Any,
    runs: Runs | None,
    offset: int = 0,
    block: int = PAGE_BYTES,
    check: Callable[[int, memoryview], None] | None = None,
) -> Tensor:
    """Rows of an array that has a `dtype` and `shape`, and fills the file from `offset`.

    Whole blocks of the file are read. `check` sees each stretch of them, after its position. The
    first row, or an empty array, brings the blocks before `offset` with it.
    """
    out = room_for(array, runs)
    target, size = as_bytes(out).numpy(), offset + math.prod(array.shape) * array.dtype.itemsize
    width = 1 if runs is None else math.prod(array.shape[1:]) * array.dtype.itemsize
    runs = Runs.of(0, len(target)) if runs is None else runs
    if check and size == offset:
        read_ranges(file, [(0, header := memoryview(bytearray(size)))])
        check(0, header)
    if not len(target):
        return out
    if check is None and len(runs.starts) == 1:
        read_ranges(file, [(offset + int(runs.starts[0]) * width, target.data)])
        return out
    most = max(_REMOTE_BATCH_BYTES if isinstance(file, Url) else _LOCAL_BATCH_BYTES, 32 * block)
    runs = runs.cut(max(most // width, 1))
    lows = np.where(runs.starts > 0, offset + runs.starts * width, 0) // block * block
    highs = np.minimum(-(-(offset + runs.stops * width) // block) * block, size)
    needed = (highs - np.maximum(lows, np.append(0, highs[:-1]))).cumsum()
    cuts = np.append(0, np.flatnonzero(np.diff((needed - 1) // most)) + 1)
    scratch = np.empty(0, np.uint8)
    for a, b in pairwise([*cuts.tolist(), len(lows)]):
        rows, spans = Runs(runs.starts[a:b], runs.stops[a:b]), Runs.of(lows[a:b], highs[a:b])
        scratch = scratch if len(scratch) >= spans.n_rows else np.empty(spans.n_rows, np.uint8)
        places = np.append(0, spans.sizes.cumsum())
        parts = [scratch.data[low:high] for low, high in pairwise(places.tolist())]
        read_ranges(file, ranges := list(zip(spans.starts.tolist(), parts)))
        for position, part in ranges if check else ():
            check(position, part)  # type: ignore[misc]
        which = np.searchsorted(spans.starts, lows[a:b], "right") - 1
        shifts = places[which] - spans.starts[which] + offset
        target = target[_copy_rows(scratch, shifts, rows, width, target) :]
    return out


def _copy_rows(
    source: np.ndarray, shifts: np.ndarray, rows: Runs, width: int, target: np.ndarray
) -> int:
    """Row r of run i is at `shifts[i] + r * width`. Returns the number of bytes copied."""
    n = rows.n_rows * width
    if len(shifts) * PAGE_BYTES <= n:
        ends = (shifts + rows.starts * width).tolist(), (shifts + rows.stops * width).tolist()
        np.concatenate([source[low:high] for low, high in zip(*ends)], out=target[:n])
    else:
        records = np.ndarray(len(source) - width + 1, f"V{width}", source, strides=1)
        places = shifts.repeat(rows.sizes) + rows.ids().numpy() * width
        target[:n].view(records.dtype)[:] = records[places]
    return n


class Overlap(NamedTuple):
    """Rows `start:stop` of one of several consecutive runs, which are `rows` of a share."""

    run: int
    start: int
    stop: int
    rows: slice


def overlaps(sizes: Sequence[int], start: int, stop: int) -> Iterator[Overlap]:
    """The parts of the share `start:stop` of runs of these sizes."""
    first = 0
    for run, size in enumerate(sizes):
        if (low := max(start, first)) < (high := min(stop, first + size)):
            yield Overlap(run, low - first, high - first, slice(low - start, high - start))
        first += size
