"""Rows of different lengths, on one rank."""

from __future__ import annotations

from functools import cached_property

import torch
from torch import Tensor

from meshdp.neighbors._rows import offsets_of, runs
from meshdp.sharded._layout import Layout
from meshdp.sharded._placement import unwrap, wrap


def enumerate_runs(sizes: Tensor) -> tuple[Tensor, Tensor]:
    """For each item of consecutive runs, its run and its position in that run."""
    run = torch.repeat_interleave(sizes)
    return run, torch.arange(len(run), device=sizes.device).sub_(offsets_of(sizes)[run])


def moved(rows: Tensor, source: Layout, target: Layout) -> Tensor:
    """Local rows in another layout. A collective."""
    return rows if source == target else unwrap(wrap(rows, source), target)


class Ragged:
    """Row i is the next `sizes[i]` of `values`."""

    def __init__(self, sizes: Tensor, values: Tensor) -> None:
        self.sizes, self.values = sizes, values

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def offsets(self) -> Tensor:
        return offsets_of(self.sizes)

    def window(self, start: int, stop: int) -> Ragged:
        return Ragged(self.sizes[start:stop], self.values[self.offsets[start] : self.offsets[stop]])

    def positions(self, rows: Tensor) -> Tensor:
        """Where the values of these rows are."""
        return runs(self.offsets[rows], self.sizes[rows])

    def take(self, rows: Tensor) -> Ragged:
        return Ragged(self.sizes[rows], self.values[self.positions(rows)])

    def moved(self, source: Layout, target: Layout) -> Ragged:
        """The rows in another layout. A collective."""
        if source == target:
            return self
        sizes = moved(self.sizes, source, target)
        old, new = (Layout.of_local(source.group, int(n.sum())) for n in (self.sizes, sizes))
        return Ragged(sizes, moved(self.values, old, new))
