"""Halo plans: which remote rows an index needs, and who sends them."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from meshdp.comm._exchange import Pattern, Pending, exchange, start_exchange
from meshdp.comm._group import Group
from meshdp.errors import MeshIndexError
from meshdp.kernels._memory import converted, empty
from meshdp.sharded import _torch
from meshdp.sharded._layout import Layout
from meshdp.sharded._rows import narrowed, reduce_rows_, take_rows

_PLANS_PER_TENSOR = 32


def index_range(ids: Tensor, group: Group) -> tuple[int, int]:
    """The lowest and highest of all ranks' ids; (0, -1) if there are none. A collective."""
    mine = [int(n) for n in torch.aminmax(ids)] if ids.numel() else [0, -1]
    found = [ends for ends in group.all_gather_ints(mine) if ends != [0, -1]] or [[0, -1]]
    return min(low for low, _ in found), max(high for _, high in found)


def check_range(ends: tuple[int, int], total: int, negative: bool, what: str = "index") -> None:
    low, high = ends
    if high >= total or low < (-total if negative else 0):
        raise MeshIndexError(
            f"{what} {high if high >= total else low} is out of range for {total} rows"
        )


def _unique(ids: Tensor) -> tuple[Tensor, Tensor]:
    if len(ids):
        low, high = (int(n) for n in torch.aminmax(ids))
        if high - low < 4 * len(ids):  # marking a table beats sorting
            ids = ids - low
            seen = torch.zeros(high - low + 1, dtype=torch.bool, device=ids.device)
            seen[ids] = True
            return seen.nonzero()[:, 0] + low, seen.cumsum(0).sub_(1)[ids]
    return torch.unique(ids, return_inverse=True)


def _request(ghosts: Tensor, target: Layout) -> tuple[int, Tensor, Pattern]:
    """Ask the owners for ascending remote ids. A collective.

    Returns how many are on lower ranks, the own rows that others want, and how to send those.
    """
    group = target.group
    bounds = torch.searchsorted(ghosts, ghosts.new_tensor(target.offsets)).cpu()
    requests = Pattern.from_counts(group.all_gather(bounds.diff()), group.rank)
    wanted = exchange(group, narrowed(ghosts, target.total), requests).long() - target.start
    return int(bounds[group.rank]), wanted, requests.reversed()


def remote_rows(own: Tensor, target: Layout, ids: Tensor) -> Tensor:
    """Other ranks' rows of `own`, by `(n,)` global ids. Each is sent once, and no plan is kept."""
    ghosts, ghost = _unique(ids)
    _, wanted, pattern = _request(ghosts, target)
    return take_rows(exchange(target.group, take_rows(own, wanted), pattern), ghost)


class Plan:
    """The rows of `target` that this rank's `ids` need, held in global order.

    Those are the ghosts of lower ranks, all of its own rows, then the ghosts of higher ranks.
    `group` is that of the ids; the target may be dense, which means replicated. With `overwrite`,
    the ids' memory may become the local index.
    """

    def __init__(
        self,
        ids: Tensor,
        target: Layout,
        group: Group,
        ends: tuple[int, int] | None = None,
        overwrite: bool = False,
    ) -> None:
        self.target, self.group = target, group
        self.ends = index_range(ids, group) if ends is None else ends
        check_range(self.ends, target.total, negative=True)
        ids = self._positive(ids)
        self.ghosts = self.wanted = ids.new_empty(0)
        self.local_index, self.n_before = ids, 0
        self.pattern = Pattern((0,), (0,), ())
        if target.group.size > 1:
            self._request_ghosts(ids, overwrite)
        self.own = slice(self.n_before, self.n_before + target.n_local)
        self.n_rows = target.n_local + len(self.ghosts)

    def _positive(self, ids: Tensor) -> Tensor:
        ids = ids.long().contiguous()
        return torch.where(ids < 0, ids + self.target.total, ids) if self.ends[0] < 0 else ids

    def _renumber(
        self, ids: Tensor, outside: Tensor, ghost: Tensor, overwrite: bool = False
    ) -> None:
        self.local_index = ids if overwrite else empty(tuple(ids.shape), ids.dtype, ids.device)
        torch.add(ids, self.n_before - self.target.start, out=self.local_index)
        self.local_index.view(-1)[outside] = ghost + (ghost >= self.n_before) * self.target.n_local

    def _request_ghosts(self, ids: Tensor, overwrite: bool) -> None:
        outside = self.target.outside(ids.view(-1))
        self.ghosts, ghost = _unique(ids.view(-1)[outside])
        self.n_before, self.wanted, self.pattern = _request(self.ghosts, self.target)
        self._renumber(ids, outside, ghost, overwrite)

    def for_subset(self, ids: Tensor) -> Plan:
        """The plan for ids that are all among this plan's. No communication."""
        plan, ids = copy.copy(self), self._positive(ids)
        plan.local_index = ids
        if self.target.group.size > 1:
            outside = self.target.outside(ids.view(-1))
            plan._renumber(ids, outside, torch.searchsorted(self.ghosts, ids.view(-1)[outside]))
        return plan

    def gather(self, own: Tensor, below: int | None = None) -> Tensor:
        """Add the ghost rows to this rank's own. May return `own` itself.

        Ids that are known to be `below` a bound travel in the smallest dtype.
        """
        if not self.pattern.shifts:
            return own
        pending = self.start_ghosts(own, below)
        rows = empty((self.n_rows, *own.shape[1:]), own.dtype, own.device)
        rows[self.own] = own
        self.finish_ghosts(pending, rows)
        return rows

    def start_ghosts(self, own: Tensor, below: int | None = None) -> Pending:
        """Start sending those of this rank's rows that are ghosts elsewhere."""
        rows = take_rows(own, self.wanted)
        rows = rows if below is None else narrowed(rows, below)
        return start_exchange(self.target.group, rows, self.pattern)

    def finish_ghosts(self, pending: Pending, rows: Tensor) -> None:
        """Write the ghosts into the local `rows`."""
        rows[: self.own.start], rows[self.own.stop :] = pending.wait().tensor_split([self.n_before])

    def reduce(self, rows: Tensor, reduce: str, overwrite: bool = False) -> Tensor:
        """Fold every rank's ghost rows into their owners' rows. May return `rows` itself."""
        if not self.target.is_sharded and self.group.size > 1:
            if reduce == "prod":
                return self.group.all_gather(rows).prod(0).to(rows.dtype)
            return self.group.all_reduce(rows, reduce.removeprefix("a"))
        if not self.pattern.shifts:
            return rows
        ghosts = torch.cat([rows[: self.own.start], rows[self.own.stop :]])
        pending = start_exchange(self.target.group, ghosts, self.pattern.reversed())
        own = rows[self.own].detach()
        own = own if overwrite else converted(own, own.dtype)
        return reduce_rows_(own, self.wanted, pending.wait(), reduce)


def view_key(index: Tensor) -> list[int]:
    """What tells an index tensor from other views of its memory, the same on every rank."""
    if index.is_contiguous():
        return [int(index.storage_offset()), int(index.numel()), 1]
    return [int(n) for n in (index.storage_offset(), *index.shape, *index.stride())]


def _covers(whole: Sequence[int], part: Sequence[int]) -> bool:
    ndim = len(part) // 2
    shape, stride = part[1 : 1 + ndim], part[1 + ndim :]
    last = part[0] + sum((n - 1) * step for n, step in zip(shape, stride))
    is_run = len(whole) == 3 and whole[2] == 1
    return is_run and math.prod(shape) > 0 and whole[0] <= part[0] and last < whole[0] + whole[1]


def cached_plan(
    ids: Tensor, token: Tensor | None, key: Sequence[int], target: Layout, group: Group
) -> Plan:
    """The plan for `ids`, kept on its tensor's token until that is written to or freed."""
    with torch.inference_mode(False), torch.no_grad():
        if token is None:
            return Plan(ids, target, group)
        root = token.__dict__.get("root")
        stamp = int(token), None if root is None else _torch.version(root)
        if token.__dict__.get("stamp") != stamp:
            token.__dict__.update(stamp=stamp, plans={})
        plans, name = token.__dict__["plans"], (tuple(key), target)
        if name not in plans:
            wider = (p for (k, to), p in plans.items() if to == target and _covers(k, key))
            # Negative ids elsewhere in the tensor say nothing about this part of it.
            whole = next((plan for plan in wider if plan.ends[0] >= 0), None)
            plans[name] = whole.for_subset(ids) if whole else Plan(ids, target, group)
            if len(plans) > _PLANS_PER_TENSOR:
                del plans[next(iter(plans))]
        return plans[name]
