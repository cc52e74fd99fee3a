"""Reading other ranks' rows by global id, and adding to them in an order that no split changes."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from meshdp.core.comm import Pattern, Pending, agreed_pattern, exchange, start_exchange
from meshdp.core.kernels import (
    chunk_on,
    constant,
    converted,
    empty,
    full,
    is_float,
    lazy,
    linear_map,
    needs_grad,
    version,
)
from meshdp.core.rows.checks import widest_range
from meshdp.core.rows.layout import Layout
from meshdp.core.rows.local import (
    narrowed,
    neutral,
    positions_outside,
    put_rows_,
    reduce_rows_,
    take_rows,
)
from meshdp.core.rows.unique import sorted_ids
from meshdp.errors import MeshValueError

_CHUNK = 1 << 18  # so many ids are made local at a time
_CROWDED = 32  # with more terms than this for each ghost row, the sums travel and not the terms


class _Seam(NamedTuple):
    leaving: Tensor  # the positions of the terms for other ranks' rows, by row
    pattern: Pattern
    targets: Tensor  # the own row of each term that arrives


class Halo:
    """The rows of `layout` that this rank's global `ids` name. The ids must be in range.

    The local rows are the ghosts of lower ranks, all of this rank's own rows, then the ghosts of
    higher ranks. So they are in global order, and local ids compare as global ids do. Building a
    halo is a collective, and so is each method that takes rows. On one rank there are no ghosts.

    Attributes
    ----------
    n_rows : int
        The number of local rows.
    own : slice
        This rank's own rows among them.
    ghosts : Tensor
        The ascending global ids of the others.
    wanted : Tensor
        The own rows that other ranks hold as ghosts, rank by rank.
    ends : (int, int)
        The range of all ranks' `ends`. If given, they travel with the plan, which saves a round.
    """

    def __init__(self, ids: Tensor, layout: Layout, ends: Sequence[int] = ()) -> None:
        self.layout, self._group = layout, layout.group
        self.ghosts = self.wanted = self._adopt(ids)
        self._ghost: Tensor | None = None  # for each id in `_outside`, until `index` is built
        if self._group.size == 1:
            self.own, self.n_rows = slice(0, layout.total), layout.total
            self._pattern = Pattern(0, (0,), (0,), False)
            self.ends = widest_range([list(ends)]) if ends else (0, -1)
            return
        self.ghosts, self._ghost = sorted_ids(self.ghosts)
        offsets = constant(layout.offsets, self.ghosts.dtype, ids.device)
        starts = torch.searchsorted(self.ghosts, offsets).cpu()
        requests, notes = agreed_pattern(self._group, starts.diff().tolist(), *ends)
        self.ends = widest_range(notes.tolist()) if ends else (0, -1)
        wanted = exchange(self._group, narrowed(self.ghosts, layout.total), requests)
        self.wanted, self._pattern = wanted.long() - layout.start, requests.back
        first = int(starts[self._group.rank])
        self.own = slice(first, first + layout.n_local)
        self.n_rows = layout.n_local + len(self.ghosts)

    def _adopt(self, ids: Tensor) -> Tensor:
        """Keep the ids, and return those that other ranks own."""
        self._ids = ids.long().contiguous()
        self._writes = version(self._ids)
        self._outside = self.layout.outside(self._ids.view(-1))
        return self._ids.view(-1)[self._outside]

    @staticmethod
    def around(ids: Tensor, layout: Layout) -> tuple[Halo, Tensor]:
        """A halo that keeps no copy of these `(n,)` ids, and the ids as its int32 local rows."""
        halo, (rows,) = Halo.around_all([ids], layout)
        return halo, rows

    @staticmethod
    def around_all(parts: Sequence[Tensor], layout: Layout) -> tuple[Halo, list[Tensor]]:
        """`around` several vectors, without joining them."""
        outside = [layout.outside(ids) for ids in parts]
        halo = Halo(torch.cat([ids[at] for ids, at in zip(parts, outside)]), layout)
        if not (layout.start or len(halo.ghosts)):
            return halo, [ids.int() for ids in parts]
        ghosts, shift = halo.index.int().split([*map(len, outside)]), halo.own.start - layout.start
        moved = zip(parts, outside, ghosts)
        return halo, [(ids + shift).int().index_put_((at,), rows) for ids, at, rows in moved]

    def for_part(self, ids: Tensor) -> Halo:
        """The halo, with the same local rows, of ids that are all among those. No communication."""
        part = copy.copy(self)
        vars(part).pop("_seam", None)
        part._ghost = torch.searchsorted(self.ghosts, part._adopt(ids))
        return part

    @property
    def index(self) -> Tensor:
        """The ids, as local rows."""
        return self.renumber(in_place=False)

    def renumber(self, in_place: bool) -> Tensor:
        """`index`. If it is not built yet, it may be built in the memory of the ids."""
        if version(self._ids) != self._writes:
            raise MeshValueError("an index was modified in place before the backward pass used it")
        if self._ghost is not None and (self.layout.start or len(self.ghosts)):
            ids, ghost = self._ids, self._ghost
            with torch.inference_mode(ids.is_inference()):
                out = ids if in_place else empty(tuple(ids.shape), ids.dtype, ids.device)
                self._ids = torch.add(ids, self.own.start - self.layout.start, out=out)
                out.view(-1)[self._outside] = (
                    ghost + (ghost >= self.own.start) * self.layout.n_local
                )
            self._writes, self._outside = version(out), ghost.new_empty(0)
        self._ghost = None
        return self._ids

    @property
    def global_ids(self) -> Tensor:
        """The global id of each local row, ascending."""
        before, after = self.ghosts.tensor_split([self.own.start])
        return torch.cat([before, self.layout.ids(before.device), after])

    @property
    def id_table(self) -> Tensor:
        """`global_ids` for a kernel, to which an empty table means the identity."""
        return self.global_ids if self.layout.start or len(self.ghosts) else self.ghosts

    @property
    def ghost_rows(self) -> Tensor:
        """The local rows that other ranks own."""
        rows = torch.arange(len(self.ghosts), device=self.ghosts.device)
        rows[self.own.start :] += self.layout.n_local
        return rows

    @property
    def seam_rows(self) -> Tensor:
        """The local rows that another rank has too, once each: the ghosts, then the own ones."""
        return torch.cat([self.ghost_rows, self.wanted.unique() + self.own.start])

    def to_global(self, rows: Tensor) -> Tensor:
        """The global ids of local rows. May be `rows` itself."""
        table = self.id_table
        return table[rows] if len(table) else rows

    def owned(self, rows: Tensor) -> Tensor:
        """The own rows of a kernel's result for all local rows."""
        return rows[self.own].detach() if len(self.ghosts) else rows

    def gather(self, own: Tensor, below: int | None = None) -> Tensor:
        """The local rows, from each rank's own. May return `own` itself.

        Its gradient is `collect`, whose rounding depends on the split: `take` has no such fault.
        Ids that are known to be `below` a bound travel in the smallest dtype.
        """
        if not self._pattern.moves:
            return own
        if needs_grad(own):
            return linear_map(own, self.gather, self.collect)
        pending = self.start_ghosts(own, below)
        rows = empty((self.n_rows, *own.shape[1:]), own.dtype, own.device)
        rows[self.own] = own
        self.finish_ghosts(pending, rows)
        return rows

    def start_ghosts(self, own: Tensor, below: int | None = None) -> Pending:
        """Start sending those of this rank's rows that are ghosts elsewhere."""
        rows = take_rows(own, self.wanted)
        rows = rows if below is None else narrowed(rows, below)
        return start_exchange(self._group, rows, self._pattern)

    def finish_ghosts(self, pending: Pending, rows: Tensor) -> None:
        """Write the ghosts into the local `rows`."""
        before, after = pending.wait().tensor_split([self.own.start])
        rows[: self.own.start], rows[self.own.stop :] = before, after

    def collect(self, rows: Tensor, reduce: str = "sum") -> Tensor:
        """Fold every rank's ghost rows into their owners' rows. May return `rows` itself.

        This combines partial results, so it suits integers, "amin" and "amax".
        """
        if not self._pattern.moves:
            return rows
        if reduce == "sum" and needs_grad(rows):
            return linear_map(rows, self.collect, self.gather)
        return self._fold_ghosts(converted(rows[self.own], rows.dtype), rows.detach(), reduce)

    def _fold_ghosts(self, own: Tensor, rows: Tensor, reduce: str) -> Tensor:
        arrived = exchange(self._group, self._ghosts_of(rows), self._pattern.back)
        return reduce_rows_(own, self.wanted, arrived, reduce)

    def _ghosts_of(self, rows: Tensor) -> Tensor:
        return torch.cat([rows[: self.own.start], rows[self.own.stop :]])

    def marked(self, rows: Tensor | None = None) -> Tensor:
        """A mask of the own rows that any rank names, by local `rows` or else by its ids."""
        marks = self.ghosts.new_zeros(self.n_rows, dtype=torch.uint8)
        marks[self.index if rows is None else rows] = 1
        return self.collect(marks, "amax").bool()

    def take(self, own: Tensor) -> Tensor:
        """The row that each id names: `gather(own)[index]`. Its gradient is `put`."""
        if needs_grad(own):
            return linear_map(own, self.take, self.put)
        if self._ghost is None or self._group.size == 1:
            return take_rows(self.gather(own), self.index)
        # Until the index is needed for something else, this saves its memory and that of `gather`.
        pending, ids = self.start_ghosts(own), self._ids.view(-1)
        out = empty((len(ids), *own.shape[1:]), own.dtype, own.device)
        for part, rows in (
            zip(ids.split(chunk_on(own.device, _CHUNK)), out.split(chunk_on(own.device, _CHUNK)))
            if len(own)
            else ()
        ):
            rows.copy_(take_rows(own, (part - self.layout.start).clamp_(0, len(own) - 1)))
        put_rows_(out, self._outside, take_rows(pending.wait(), self._ghost))
        return out.view((*self._ids.shape, *own.shape[1:])).detach()

    def put(self, terms: Tensor, reduce: str = "sum", onto: Tensor | None = None) -> Tensor:
        """This rank's own rows, each the sum, or other reduction, of the terms whose id names it.

        A row starts from that of `onto`, or else from the neutral value. Its owner then adds the
        terms of lower ranks, its own, and those of higher ranks. That is the order of a dense sum,
        so the bits are the same. A plain sum is differentiable, and its gradient is `take`.
        """
        if needs_grad(terms) and reduce == "sum" and onto is None:
            return linear_map(terms, self.put, self.take)
        index = self.index.view(-1)
        terms = terms.detach().reshape(len(index), *terms.shape[self._ids.ndim :])
        start = neutral(reduce, terms.dtype)
        rows = full((self.n_rows, *terms.shape[1:]), start, terms.dtype, terms.device)
        own, add_own = rows[self.own], partial(reduce_rows_, rows, index, terms, reduce)
        if onto is not None:
            own.copy_(onto.detach())
        if not self._pattern.moves:
            return add_own()
        if reduce in ("amin", "amax") or not is_float(terms) or terms.device.type != "cpu":
            self._fold_ghosts(own, add_own(), reduce)  # no order matters, or torch keeps none
        elif self._seam is None:
            self._relay(rows, add_own)
        else:
            leaving, pattern, targets = self._seam
            arrived = exchange(self._group, take_rows(terms, leaving), pattern)
            n_lower = sum(pattern.receive[: self._group.rank])
            reduce_rows_(own, targets[:n_lower], arrived[:n_lower], reduce)
            add_own()
            reduce_rows_(own, targets[n_lower:], arrived[n_lower:], reduce)
        return own.detach()

    @lazy
    def _seam(self) -> _Seam | None:
        """None where so many terms meet in few rows that sending them would be a gather."""
        index, own = self.index.view(-1), self.own
        outside = positions_outside(index, own.start, own.stop)
        if self._group.sum(len(outside) - _CROWDED * len(self.ghosts)) > 0:
            return None
        rows, order = index[outside].sort(stable=True)
        ghost = rows - (rows >= own.stop) * self.layout.n_local
        counts = torch.bincount(ghost, minlength=len(self.ghosts)).int()
        back = self._pattern.back
        arriving = exchange(self._group, counts, back)
        send, receive = (
            tuple(int(x.sum()) for x in y.split(sizes))
            for y, sizes in ((counts, back.send), (arriving, back.receive))
        )
        return _Seam(
            outside[order],
            Pattern(back.rank, send, receive, True),
            self.wanted.repeat_interleave(arriving),
        )

    def _relay(self, rows: Tensor, add_own: Callable[[], Tensor]) -> None:
        """The ranks take turns: each borrows its ghosts' running sums, and adds its terms."""
        group, own, none = self._group, rows[self.own], (0,) * self._group.size
        for turn, lent in enumerate(self.wanted.split(self._pattern.send)):
            is_ours = turn == group.rank
            send = (*none[:turn], len(lent), *none[turn + 1 :])
            pattern = Pattern(group.rank, send, self._pattern.receive if is_ours else none, True)
            pending = start_exchange(group, take_rows(own, lent), pattern)
            if is_ours:
                self.finish_ghosts(pending, rows)
            borrowed = self._ghosts_of(add_own()) if is_ours else pending.wait()
            own[lent] = exchange(group, borrowed, pattern.back)


def look_up(table: Tensor, layout: Layout, ids: Tensor) -> Tensor:
    """`table[ids]`, for own rows that have `layout`, through a halo that is not kept."""
    return Halo(ids, layout).take(table)
