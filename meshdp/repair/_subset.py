"""Keeping some of a tensor's rows, in order, and renumbering what refers to them."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from meshdp.kernels._memory import full
from meshdp.neighbors._components import marked
from meshdp.neighbors._star import halo_of
from meshdp.repair._equal import follow_
from meshdp.sharded._collectives import linear_map
from meshdp.sharded._layout import Layout
from meshdp.sharded._look_up import look_up
from meshdp.sharded._placement import layout_of, place, unwrap, wrap
from meshdp.sharded._plan import remote_rows
from meshdp.sharded._rows import neutral, reduce_rows_, take_rows


def reduced_at(ids: Tensor, rows: Tensor, layout: Layout, reduce: str = "sum") -> Tensor:
    """This rank's part of all ranks' `rows[i]`, folded into global row `ids[i]` of `layout`."""
    halo = halo_of(ids, layout)
    out = rows.new_full((halo.n_rows, *rows.shape[1:]), neutral(reduce, rows.dtype))
    return halo._collect(reduce_rows_(out, halo.local_index, rows, reduce), reduce)


def referred_to(ids: Tensor, layout: Layout) -> Tensor:
    """Which of this rank's rows of `layout` are among any rank's global ids. A collective."""
    return marked(halo_of(ids, layout))


def in_company(lowest: Tensor, layout: Layout) -> Tensor:
    """Which of this rank's rows share their lowest id with another row. A collective."""
    is_later = lowest != layout.ids(lowest.device)
    return is_later | referred_to(lowest[is_later], layout)


def composed(first: Tensor, second: Tensor) -> Any:
    """The global map from old ids to new that two successive ones make. -1 stays -1."""
    if len(second) == 0:
        return first
    ids = unwrap(first)
    is_gone = ids < 0
    found = look_up(unwrap(second), layout_of(second), ids.clamp(min=0))
    return wrap(found.masked_fill_(is_gone, -1), layout_of(first))


class Subset:
    """The rows of `source` that a local mask keeps. Building one is a collective.

    If any rows go, the rest are spread evenly: the first copies of welded points, for one, are
    mostly on the first ranks.

    Attributes
    ----------
    rows : Tensor
        The local rows that are kept.
    n_removed : int
        Over all ranks.
    layout : Layout
        That of the results of `take`.
    """

    def __init__(self, keep: Tensor, source: Layout) -> None:
        self._source, self._keep, self.rows = source, keep, keep.nonzero()[:, 0]
        self._in_place = Layout.of_local(source.group, len(self.rows))
        self.n_removed = source.total - self._in_place.total
        self.layout = Layout.even(source.group, self._in_place.total) if self.n_removed else source

    @cached_property
    def new_ids(self) -> Tensor:
        """The new global id of each of this rank's old rows, or -1."""
        ids = full((self._source.n_local,), -1, torch.int64, self.rows.device)
        return ids.index_copy_(0, self.rows, self._in_place.ids(ids.device))

    def renumber_(self, lowest: Tensor) -> Tensor:
        """`new_ids[lowest]` in place, where the kept rows are those that name themselves."""
        source, new_ids = self._source, self._in_place.ids(lowest.device)
        if source.group.size == 1:
            return follow_(lowest, 0, self._keep, self.rows, new_ids)
        outside = source.outside(lowest)
        follow_(lowest, source.start, self._keep, self.rows, new_ids)
        return lowest.index_put_((outside,), remote_rows(lowest, source, lowest[outside]))

    def take(self, x: Tensor) -> Any:
        """The kept rows of a global tensor. Differentiable."""
        if not self.n_removed:
            return x
        kept, n_rows = self.rows, self._source.n_local

        def put_back(rows: Tensor) -> Tensor:
            return rows.new_zeros((n_rows, *rows.shape[1:])).index_put_((kept,), rows)

        rows = linear_map(unwrap(x, self._source), lambda y: take_rows(y, kept), put_back)
        return place(wrap(rows, self._in_place), self.layout)
