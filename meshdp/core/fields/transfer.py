"""Carrying fields from a mesh's rows to the rows that an edit makes of them."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache, partial

import torch
from tensordict import TensorDict
from torch import Tensor

from meshdp.core.fields.nested import ID_KEYS, KeyPath, map_items, mean_dtype
from meshdp.core.fields.segments import aggregated, weighted
from meshdp.core.kernels import Map, is_float, linear_map
from meshdp.core.rows import Layout, Subset, by_row, first_column
from meshdp.core.tensor import select_rows, unwrap, wrap

_SOURCE_KEYS = (("source_cell",), ("source_point",))


@dataclass(frozen=True)
class Transfer:
    """A sparse map from old rows to new, on global tensors, with the rule for each kind of field.

    Float fields of any shape, vectors and tensors too, are blended by the map's weights. Ids,
    labels and integers can't be, and take the value of the new row's main parent. A row that is
    not a copy of an old one has no source, so its `source_*` ids are -1. It is differentiable in
    the fields and in the weights.

    Attributes
    ----------
    copy
        Gives each new row its main parent's value, in any dtype.
    blend
        Gives each new row the weighted sum of its parents' values. None if each has one parent.
    trace
        Gives each new row its source's id, or -1 if it has no source. None if all have one.
    """

    copy: Map
    blend: Map | None = None
    trace: Map | None = None

    @staticmethod
    def of_rows(ids: Tensor) -> Transfer:
        """New row i is a copy of old row `ids[i]`."""
        return Transfer(partial(select_rows, ids=ids))

    @staticmethod
    def of_local(move: Map, source: Layout, target: Layout) -> Transfer:
        """Copies, by a function from this rank's old rows to its new ones."""
        return Transfer(lambda x: wrap(move(unwrap(x, source)), target))

    @staticmethod
    def of_subset(kept: Subset) -> Transfer:
        return (
            Transfer.of_local(kept.take, kept.source, kept.layout)
            if kept.n_removed
            else Transfer(lambda x: x)
        )

    @staticmethod
    def of_repeats(layout: Layout, times: int) -> Transfer:
        """Each old row several times in a row, on the same rank."""

        def repeat(rows: Tensor) -> Tensor:
            copies = rows.unsqueeze(1).expand(-1, times, *rows.shape[1:])
            return copies.clone(memory_format=torch.contiguous_format).flatten(0, 1)

        def add_up(rows: Tensor) -> Tensor:
            return rows.unflatten(0, (layout.n_local, times)).sum(1)

        return Transfer.of_local(
            lambda x: linear_map(x, repeat, add_up), layout, layout.scaled(times)
        )

    @staticmethod
    def of_weights(parents: Tensor, weights: Tensor) -> Transfer:
        """New row i has `weights[i, k]` of old row `parents[i, k]`. The heaviest is its main."""

        @cache
        def heaviest() -> Tensor:
            is_lighter = weights != weights.amax(1, keepdim=True)
            return parents.masked_fill(is_lighter, torch.iinfo(torch.int64).max).amin(1)

        def blend(x: Tensor) -> Tensor:
            return weighted(select_rows(x, parents), weights).sum(1).to(mean_dtype(x.dtype))

        return Transfer(lambda x: select_rows(x, heaviest()), blend)

    @staticmethod
    def of_groups(
        parents: Tensor,
        rows: Tensor,
        like: Tensor,
        weights: Tensor | None = None,
        how: str = "mean",
    ) -> Transfer:
        """Old row `parents[k]` counts towards new row `rows[k]`. The lowest is the main one.

        The new rows are those of `like`. `weights` and `how` are as for `aggregated`.
        """
        lowest = cache(lambda: aggregated(parents, rows, like, how="min"))
        return Transfer(
            lambda x: select_rows(x, lowest()),
            lambda x: aggregated(select_rows(x, parents), rows, like, weights, how),
        )

    def then(self, move: Map) -> Transfer:
        """This transfer, and then a function that selects or moves the new rows."""
        copy, blend, trace = self.copy, self.blend, self.trace
        return Transfer(
            lambda x: move(copy(x)),
            blend and (lambda x: move(blend(x))),
            trace and (lambda x: move(trace(x))),
        )

    def new_where(self, is_new: Tensor) -> Transfer:
        """This transfer, where the new rows of a mask have no source."""

        def trace(ids: Tensor) -> Tensor:
            return (copies := self.copy(ids)).masked_fill(by_row(is_new, copies), -1)

        return replace(self, trace=trace)

    def all_new(self, like: Tensor) -> Transfer:
        """This transfer, where none of the new rows, which are those of `like`, has a source."""
        return self.new_where(torch.ones_like(first_column(like), dtype=torch.bool))

    def field(self, path: KeyPath, x: Tensor, labels: Collection[KeyPath] | None = None) -> Tensor:
        """One field on the new rows. If `labels` are listed, other integers blend to float64."""
        is_label = not is_float(x) if labels is None else path in labels
        if self.blend is not None and not (is_label or path in ID_KEYS):
            return self.blend(x)
        if self.trace is None or path not in _SOURCE_KEYS:
            return self.copy(x)
        return self.trace(x if x.dtype.is_signed else x.long())

    def __call__(self, data: TensorDict, labels: Collection[KeyPath] | None = None) -> dict:
        """A nested dict of all the fields on the new rows."""
        return map_items(data, partial(self.field, labels=labels))
