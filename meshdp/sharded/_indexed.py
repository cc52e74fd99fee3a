"""Gather and scatter by global row id, each the other's adjoint. All indexing is built on them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from meshdp.comm._group import Group
from meshdp.errors import MeshValueError, UnsupportedOpError
from meshdp.sharded._collectives import linear_map
from meshdp.sharded._layout import Layout
from meshdp.sharded._placement import (
    PLAIN,
    common_group,
    is_sharded,
    local_rows,
    place,
    placement_of,
)
from meshdp.sharded._plan import cached_plan, check_range, index_range, view_key
from meshdp.sharded._rows import neutral, reduce_rows_, take_rows
from meshdp.sharded._tensor import ShardTensor
from meshdp.sharded._torch import collective_op, version


def _fake_take(x: Tensor, ids: Tensor, *rest: Any) -> Tensor:
    return x.new_empty((*ids.shape, *x.shape[1:]))


def _fake_put(rows: Tensor, ids: Tensor, *rest: Any) -> Tensor:
    _, _, sizes, target, *_ = rest
    return rows.new_empty((sizes[Group.named(target).rank], *rows.shape[ids.ndim :]))


@collective_op(_fake_take)
def _take(
    x: Tensor,
    ids: Tensor,
    token: Tensor | None,
    key: Sequence[int],
    sizes: Sequence[int],
    target: str,
    group: str,
    negative: bool,
) -> Tensor:
    plan = cached_plan(ids, token, key, Layout(Group.named(target), sizes), Group.named(group))
    check_range(plan.ends, plan.target.total, negative)
    return take_rows(plan.gather(x), plan.local_index.view(ids.shape))


@collective_op(_fake_put)
def _put(
    rows: Tensor,
    ids: Tensor,
    token: Tensor | None,
    key: Sequence[int],
    sizes: Sequence[int],
    target: str,
    group: str,
    negative: bool,
    reduce: str,
) -> Tensor:
    plan = cached_plan(ids, token, key, Layout(Group.named(target), sizes), Group.named(group))
    check_range(plan.ends, plan.target.total, negative)
    return plan.reduce(
        _scattered(rows, plan.local_index, ids.ndim, plan.n_rows, reduce), reduce, True
    )


def _scattered(rows: Tensor, ids: Tensor, ndim: int, n_out: int, reduce: str) -> Tensor:
    trailing = rows.shape[ndim:]
    out = rows.new_full((n_out, *trailing), neutral(reduce, rows.dtype))
    return reduce_rows_(out, ids.reshape(-1), rows.reshape(ids.numel(), *trailing), reduce)


class _Indexer:
    """The pair of maps between a tensor of `n_rows` rows, placed as given, and `x[index]`."""

    def __init__(
        self, index: Tensor, n_rows: int, placement: tuple[Layout, int], negative: bool
    ) -> None:
        self.index, self.n_rows, self.negative = index, n_rows, negative
        self.layout, self.dim = placement
        self.writes = version(index)
        if self.dim and is_sharded(index):
            raise UnsupportedOpError(
                f"a sharded index can't be applied to a tensor that is sharded along another "
                f"dimension ({self.dim})"
            )

    def _arguments(self, *more: str) -> tuple:
        index: Any = self.index
        if version(index) != self.writes:
            raise MeshValueError("an index was modified in place before the backward pass used it")
        target = self.layout if self.layout.is_sharded else Layout.dense(self.n_rows)
        token = None if index._token.__dict__.get("is_temporary") else index._token
        groups = target.group.name, index._layout.group.name
        return index._local, token, view_key(index), target.sizes, *groups, self.negative, *more

    def _plain_ids(self) -> Tensor:
        if self.negative:
            return torch.where(self.index < 0, self.index + self.n_rows, self.index).long()
        return self.index.long()

    def take(self, x: Tensor) -> Tensor:
        rows = local_rows(x, self.layout, self.dim).detach()
        if isinstance(self.index, ShardTensor):
            return ShardTensor(_take(rows, *self._arguments()), *placement_of(self.index))
        ids = self._plain_ids()
        taken = rows.index_select(0, ids.reshape(-1)).view(*ids.shape, *rows.shape[1:])
        return ShardTensor(taken, self.layout, self.dim + ids.ndim - 1)

    def put(self, source: Tensor, reduce: str = "sum") -> Tensor:
        if isinstance(self.index, ShardTensor):
            rows = local_rows(source, *placement_of(self.index)).detach()
            out = _put(rows, *self._arguments(reduce))
        else:
            rows = local_rows(source, self.layout, self.dim + self.index.ndim - 1).detach()
            out = _scattered(rows, self._plain_ids(), self.index.ndim, self.n_rows, reduce)
        return ShardTensor(out, self.layout, self.dim) if self.layout.is_sharded else out


def _spread(index: Tensor, group: Group) -> Tensor:
    return place(index, Layout.even(group, len(index)))


def take(x: Tensor, index: Tensor, negative: bool = False) -> Any:
    """`x[index]`, placed like `index` if that indexes the sharded dimension or is sharded.

    At least one of them is sharded. `negative` allows ids that count from the end.
    """
    group, (layout, dim) = common_group(x, index), placement_of(x)
    if dim == 0 and not is_sharded(index):
        rows = take(x, _spread(index.reshape(-1), group), negative)
        return place(rows, PLAIN).reshape(*index.shape, *x.shape[1:]).clone()
    indexer = _Indexer(index, len(x), (layout, dim), negative)
    return linear_map(x, indexer.take, indexer.put)


def put(
    source: Tensor, index: Tensor, like: Tensor, reduce: str = "sum", negative: bool = False
) -> Any:
    """Reduce `source[i]` into row `index[i]` of a new tensor that is placed like `like`.

    `source` has the shape of `like[index]`. Rows that get nothing hold the reduction's neutral
    value. Only "sum" is differentiable.
    """
    group, placement = common_group(source, index, like), placement_of(like)
    layout, dim = placement_of(source)
    if not layout.is_sharded or dim < index.ndim:
        if placement[1] == 0 and not is_sharded(index):
            if layout.is_sharded:
                index = place(index, layout, dim)
            else:
                source = source.reshape(index.numel(), *like.shape[1:])
                index = _spread(index.reshape(-1), group)
    elif not is_sharded(like):
        raise UnsupportedOpError("a sharded tensor can't be scattered by column into a plain one")
    indexer = _Indexer(index, len(like), placement, negative)
    if reduce != "sum":
        return indexer.put(source, reduce)
    where = (
        placement_of(index) if is_sharded(index) else (placement[0], placement[1] + index.ndim - 1)
    )
    return linear_map(place(source, *where), indexer.put, indexer.take)


def check_ids(ids: Tensor, total: int, what: str, negative: bool = False) -> None:
    """Raise on every rank if any id, dense or sharded, is out of range."""
    layout, dim = placement_of(ids)
    check_range(index_range(local_rows(ids, layout, dim), layout.group), total, negative, what)
