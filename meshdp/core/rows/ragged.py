"""Rows of different lengths: a cell's points, a point's neighbours, a face's cells."""

from __future__ import annotations

from dataclasses import replace
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from meshdp.core.comm import exchange
from meshdp.core.kernels import (
    Kernels,
    converted,
    empty,
    launch,
    launch_on_rows,
    launch_scatter,
    lazy,
    longs,
    zeros,
)
from meshdp.core.rows.checks import require_room
from meshdp.core.rows.halo import Halo
from meshdp.core.rows.layout import Layout
from meshdp.core.rows.local import narrowed, put_rows_, take_rows
from meshdp.core.rows.route import Route, moved

_KERNELS = Kernels("meshdp.core.rows.ragged_kernels")
_KEEP_ALL = -(1 << 31)  # as a first row id, it makes no row's id equal to any value


def offsets_of(sizes: Tensor, dtype: torch.dtype = torch.int64) -> Tensor:
    """`(n + 1,)`: where each of n consecutive runs starts, and where the last ends."""
    offsets = empty((len(sizes) + 1,), dtype, sizes.device)
    offsets[0], ends = 0, offsets[1:]
    torch.cumsum(sizes if sizes.dtype == dtype else ends.copy_(sizes), 0, dtype=dtype, out=ends)
    return offsets


def runs(starts: Tensor, sizes: Tensor) -> Tensor:
    """`arange(start, start + size)` for each pair, concatenated."""
    shifts = (starts - offsets_of(sizes)[:-1]).repeat_interleave(sizes)
    return shifts + torch.arange(len(shifts), device=starts.device)


def enumerate_runs(sizes: Tensor) -> tuple[Tensor, Tensor]:
    """For each item of consecutive runs, its run and its position in that run."""
    return torch.repeat_interleave(sizes), runs(torch.zeros_like(sizes), sizes)


class Filing:
    """The one array of a counting sort into n rows.

    A kernel adds to `counts`, and after `total` another claims its places from `cursors`. That
    leaves each cursor at the end of its row, so the array then holds the `offsets`.
    """

    def __init__(self, n: int, device: torch.device, dtype: torch.dtype = torch.int64) -> None:
        table = zeros((n + 2,), dtype, device)
        self.offsets, self.cursors, self.counts = table[:-1], table[1:], table[2:]

    def total(self) -> int:
        return int(self.cursors.cumsum_(0)[-1])


class Ragged:
    """This rank's rows. Row i is `values[offsets[i] : offsets[i + 1]]`, of length `sizes[i]`.

    Give the sizes, the offsets or both: the other is derived when it is first needed.
    """

    def __init__(self, sizes: Tensor | None, values: Tensor, offsets: Tensor | None = None) -> None:
        self.values, self._n_rows = values, len(offsets) - 1 if sizes is None else len(sizes)  # type: ignore[arg-type]
        vars(self).update(
            {k: x for k, x in (("sizes", sizes), ("offsets", offsets)) if x is not None}
        )

    def __len__(self) -> int:
        return self._n_rows

    @lazy
    def sizes(self) -> Tensor:
        return torch.diff(self.offsets.long(), out=longs(len(self), self.values))

    @lazy
    def offsets(self) -> Tensor:
        return offsets_of(self.sizes)

    def rows(self) -> Tensor:
        """The row of each value."""
        return torch.repeat_interleave(self.sizes, output_size=len(self.values))

    def positions(self, rows: Tensor) -> Tensor:
        """Where the values of these rows are."""
        return runs(self.offsets[rows], self.sizes[rows])

    def with_values(self, values: Tensor) -> Ragged:
        return Ragged(vars(self).get("sizes"), values, vars(self).get("offsets"))

    def window(self, start: int, stop: int) -> Ragged:
        return Ragged(self.sizes[start:stop], self.values[self.offsets[start] : self.offsets[stop]])

    def take(self, rows: Tensor) -> Ragged:
        starts, ends = (take_rows(x, rows).long() for x in (self.offsets, self.offsets[1:]))
        return self._copy(starts, Ragged(ends.sub_(starts), self.values))

    def fronts(self, sizes: Tensor, ids: Tensor | None = None) -> Ragged:
        """The first `sizes[i]` ids of each row. A halo's `id_table` makes int32 ids global."""
        if ids is None and int(sizes.sum()) == len(self.values):
            return Ragged(sizes, self.values, self.offsets.long())
        return self._copy(self.offsets.long(), Ragged(sizes, self.values), ids)

    def _copy(self, starts: Tensor, shape: Ragged, ids: Tensor | None = None) -> Ragged:
        """Rows of the sizes of `shape`, from the int32 or int64 values at `starts`."""
        kernels, dtype = _KERNELS[self.values.dtype], self.values.dtype
        kernel = kernels.copy_rows if ids is None else kernels.copy_as_global
        table: dict[str, Any] = {} if ids is None else dict(ids=ids)
        out = empty((int(shape.offsets[-1]),), torch.int64 if table else dtype, starts.device)
        launch(
            kernel,
            len(shape),
            starts=starts,
            values=self.values,
            **table,
            offsets=shape.offsets,
            out=out,
        )
        return shape.with_values(out)

    def distinct(self, first: int = _KEEP_ALL, ids: Tensor | None = None) -> Ragged:
        """Each row's distinct ids in ascending order, but for `first + i` in row i.

        It overwrites the values. `ids` is as for `fronts`.
        """
        kernel, sizes = _KERNELS[self.values.dtype].sort_rows, longs(len(self), self.values)
        launch_on_rows(
            kernel, len(self), offsets=self.offsets, values=self.values, first=first, counts=sizes
        )
        return self.fronts(sizes, ids)

    def moved(self, source: Layout, target: Layout) -> Ragged:
        """The rows in another layout. A collective."""
        if source == target:
            return self
        sizes = moved(self.sizes, source, target)
        old, new = (Layout.of_local(source.group, int(n.sum())) for n in (self.sizes, sizes))
        return Ragged(sizes, moved(self.values, old, new))

    def gathered(self, halo: Halo) -> Ragged:
        """A row for each of the halo's local rows, from each rank's own. Sends only ghost rows."""
        if halo.layout.group.size == 1:
            return self
        entries, ghosts = Layout.of_local(halo.layout.group, len(self.values)), halo.ghost_rows
        sizes, starts = halo.gather(self.sizes), halo.gather(self.offsets[:-1] + entries.start)
        return Ragged(sizes, Halo(runs(starts[ghosts], sizes[ghosts]), entries).gather(self.values))

    def fetched(self, ids: Tensor, layout: Layout) -> Ragged:
        """The rows with these global ids, where each rank's own have `layout`. A collective."""
        if layout.group.size == 1:
            return self.take(ids)
        route = Route.to_owners(ids, layout)
        asked = self.take(route.send(ids) - layout.start)
        return asked.returned(route, route.reply(asked.sizes))

    def returned(self, route: Route, sizes: Tensor) -> Ragged:
        """`route.reply` for these rows, whose `sizes` the askers know. A collective."""
        if route.before is None:
            return self
        counts, order = self.offsets[[0, *accumulate(route.pattern.receive)]].diff(), route.before
        lengths = offsets_of(sizes[order])
        expected = lengths[[0, *accumulate(route.pattern.send)]].diff()
        pattern = replace(
            route.pattern, send=tuple(counts.tolist()), receive=tuple(expected.tolist())
        )
        rows, starts = (
            Ragged(sizes, exchange(route.group, self.values, pattern)),
            put_rows_(torch.empty_like(sizes), order, lengths[:-1]),
        )
        if rows.values.ndim == 1 and not rows.values.is_floating_point():
            return rows._copy(starts, rows)
        return rows.with_values(take_rows(rows.values, runs(starts, sizes)))

    def joined(self, other: Ragged) -> Ragged:
        """These rows, and then the other's."""
        return Ragged(torch.cat([self.sizes, other.sizes]), torch.cat([self.values, other.values]))

    def with_rows(self, rows: Tensor, new: Ragged) -> Ragged:
        """A copy in which these rows are the new ones."""
        ends = offsets_of(self.offsets.diff().index_put_((rows,), new.sizes.to(self.offsets.dtype)))
        starts = converted(self.offsets[:-1], torch.int64)
        starts[rows] = len(self.values) + new.offsets[:-1]
        dtype = torch.promote_types(self.values.dtype, new.values.dtype)
        out = empty((int(ends[-1]),), dtype, ends.device)
        launch(
            _KERNELS[dtype].copy_rows_of_two,
            len(self),
            starts=starts,
            values=self.values.to(dtype),
            more=new.values.to(dtype),
            offsets=ends,
            out=out,
        )
        return Ragged(None, out, ends)

    def sums(self, values: Tensor) -> Tensor:
        """Of an integer for each entry. They may wrap round."""
        return offsets_of(values)[self.offsets.long()].diff()

    def n_marked(self, is_marked: Tensor) -> Tensor:
        """How many of each row's ids are set in this mask, where the offsets are int32."""
        out = empty((len(self),), torch.int32, is_marked.device)
        launch(
            _KERNELS[self.values.dtype].count_in_rows,
            len(self),
            offsets=self.offsets,
            values=self.values,
            is_marked=is_marked,
            out=out,
        )
        return out

    def inverted(self, is_marked: Tensor) -> Ragged:
        """For each id, the int32 rows that have it, or none unless it is set in this mask.

        The offsets must be int32. On a GPU the rows come in any order.
        """
        kernels, n = _KERNELS[self.values.dtype], len(is_marked)
        given: dict[str, Any] = dict(offsets=self.offsets, values=self.values, is_marked=is_marked)
        rows = Filing(n, is_marked.device)
        launch_scatter(kernels.count_marked, len(self), n, **given, counts=rows.counts)
        out = empty((rows.total(),), torch.int32, is_marked.device)
        launch_scatter(kernels.list_marked, len(self), n, **given, cursors=rows.cursors, out=out)
        return Ragged(None, out, rows.offsets)

    def regrouped(self, counts: Tensor) -> Ragged:
        """Runs of `counts` consecutive rows, each joined into one."""
        return Ragged(None, self.values, self.offsets[offsets_of(counts)])

    def following(self) -> Tensor:
        """The position of the next value in each value's row, which is taken as a loop."""
        after, is_filled = (
            torch.arange(1, len(self.values) + 1, device=self.values.device),
            self.sizes > 0,
        )
        return after.index_put_(
            (self.offsets[1:][is_filled] - 1,), self.offsets[:-1][is_filled].long()
        )

    def reversed(self, where: Tensor | None = None) -> Ragged:
        """Each row, or each of a mask, as a loop in the other direction from the same start."""
        row, nth = enumerate_runs(self.sizes)
        back = (self.sizes[row] - nth) % self.sizes[row]
        nth = back if where is None else torch.where(where[row], back, nth)
        return self.with_values(self.values[self.offsets[row] + nth])


def grouped(ids: Tensor, values: Tensor, layout: Layout) -> Ragged:
    """For each own row of `layout`, all ranks' values that have its id, in order. A collective."""
    route = Route.to_owners(ids, layout)
    rows = route.sort_by(narrowed(ids, layout.total)) - layout.start
    sizes = zeros((layout.n_local,), torch.int64, ids.device)
    return Ragged(
        sizes.index_add_(0, rows, sizes.new_ones(1).expand(len(rows))), route.send(values)
    )


def two_steps(first: Ragged, second: Ragged, layout: Layout, what: str) -> Ragged:
    """For each row of `first`, the rows of `second` that it names, joined. A collective.

    `second` has each rank's own rows of `layout`. The result may repeat values.
    """
    halo = Halo(first.values, layout)
    near = second.gathered(halo)
    require_room(int(take_rows(near.sizes, halo.index).sum()), layout.group, what)
    return near.take(halo.index).regrouped(first.sizes)
