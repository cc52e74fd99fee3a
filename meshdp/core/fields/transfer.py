"""Carrying fields from a mesh's rows to the rows that an edit makes of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import torch
from torch import Tensor

from meshdp.core.fields.containers import TensorDict
from meshdp.core.fields.nested import ID_KEYS, KeyPath, map_items, mean_dtype
from meshdp.core.fields.segments import aggregated, weighted
from meshdp.core.kernels import Map, is_float, linear_map
from meshdp.core.rows import Layout, Subset, by_row, first_column
from meshdp.core.tensor import evenly, row_ids, select_rows, unwrap, wrap

_SOURCE_KEYS = (("source_cell",), ("source_point",))


@dataclass(frozen=True)
class Transfer:
    """A sparse map from old rows to new, on global tensors. It is differentiable.

    Fields of any shape are blended by the map's weights. Labels can't be, and take the value of
    the new row's main parent. A row that is not a copy of an old one has no source, so its
    `source_*` ids are -1. `fields.remade` applies the rules of the kinds that need geometry.

    Attributes
    ----------
    copy
        Gives each new row its main parent's value, in any dtype.
    blend
        Gives each new row the weighted sum of its parents' values. None if each has one parent.
    trace
        Gives each new row its source's id, or -1 if it has no source. None if all have one.
    share
        Deals out a measure so that its total holds. None if it just follows the rows' sizes.
    blends_labels
        For a blend that is no mean, such as a maximum.
    """

    copy: Map
    blend: Map | None = None
    trace: Map | None = None
    share: Map | None = None
    blends_labels: bool = False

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
        return Transfer.of_local(kept.take, kept.source, kept.layout) if kept.n_removed else SAME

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

    @staticmethod
    def of_clusters(labels: Tensor, like: Tensor) -> Transfer:
        """Each old row goes into the new row that it names: a mean, or of a measure the sum."""
        means = Transfer.of_groups(row_ids(labels), labels, like).all_new(like)
        return replace(means, share=lambda x: aggregated(x, labels, like, how="sum"))

    def then(self, move: Map) -> Transfer:
        """This transfer, and then a function that selects or moves the new rows."""

        def moved(first: Map | None) -> Map | None:
            return first and (lambda x: move(first(x)))

        blend, trace, share = map(moved, (self.blend, self.trace, self.share))
        return Transfer(lambda x: move(self.copy(x)), blend, trace, share, self.blends_labels)

    def appending(self, more: Transfer, join: Map = evenly) -> Transfer:
        """This transfer's rows, and after them those that `more` makes of these."""

        def both(way: Callable[[Transfer, Tensor], Tensor]) -> Map:
            def carry(x: Tensor) -> Tensor:
                new = way(more, x := way(self, x))
                return join(torch.cat([x.to(new.dtype), new]))

            return carry

        return Transfer(
            both(lambda t, x: t.copy(x)),
            both(lambda t, x: (t.blend or t.copy)(x)),
            both(lambda t, x: (t.trace or t.copy)(x)),
        )

    def new_where(self, is_new: Tensor) -> Transfer:
        """This transfer, where the new rows of a mask have no source."""

        def trace(ids: Tensor) -> Tensor:
            return (copies := self.copy(ids)).masked_fill(by_row(is_new, copies), -1)

        return replace(self, trace=trace)

    def all_new(self, like: Tensor) -> Transfer:
        """This transfer, where none of the new rows, which are those of `like`, has a source."""
        return self.new_where(torch.ones_like(first_column(like), dtype=torch.bool))

    def field(self, path: KeyPath, x: Tensor, is_label: bool | None = None) -> Tensor:
        """One field on the new rows. Integers are labels by default, or else blend to float64."""
        is_label = not is_float(x) if is_label is None else is_label
        if self.blend is not None and path not in ID_KEYS and (self.blends_labels or not is_label):
            return self.blend(x)
        if self.trace is None or path not in _SOURCE_KEYS:
            return self.copy(x)
        return self.trace(x if x.dtype.is_signed else x.long())

    def __call__(self, data: TensorDict) -> dict:
        """A nested dict of all the fields, on new rows that are copies of the old ones."""
        return map_items(data, self.field)


SAME = Transfer(lambda x: x)
