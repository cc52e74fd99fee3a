"""Gather and scatter by global row id, each the other's adjoint. All indexing is built on them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from meshdp.core.comm import SOLO, Group
from meshdp.core.kernels import linear_map, needs_grad, version
from meshdp.core.rows import Layout, check_range, index_range, neutral, reduce_rows_
from meshdp.core.tensor import internals
from meshdp.core.tensor.collectives import all_gather
from meshdp.core.tensor.internals import collective_op
from meshdp.core.tensor.placement import common_group
from meshdp.core.tensor.plans import cached_plan, view_key
from meshdp.core.tensor.subclass import (
    PLAIN,
    ShardTensor,
    is_sharded,
    local_rows,
    place,
    placement_of,
)
from meshdp.errors import MeshValueError, UnsupportedOpError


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
    layout = Layout(Group.named(target), sizes)
    ends, halo = cached_plan(ids, token, key, layout, Group.named(group))
    check_range(ends, layout.total, negative)
    return halo.take(x).reshape((*ids.shape, *x.shape[1:]))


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
    onto: Tensor | None,
) -> Tensor:
    """The rows of a plain target are dealt out to owners, and then all ranks get them."""
    ranks, given = Group.named(group), Layout(Group.named(target), sizes)
    layout = given if given.is_sharded else Layout.even(ranks, given.total)
    ends, halo = cached_plan(ids, token, key, layout, ranks)
    check_range(ends, layout.total, negative)
    if onto is not None and not given.is_sharded:
        onto = onto[layout.start : layout.stop]
    own = halo.put(rows.reshape((*halo.index.shape, *rows.shape[ids.ndim :])), reduce, onto)
    return own if given.is_sharded else all_gather(own, layout)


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

    def _arguments(self, *more: Any) -> tuple:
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
        taken = rows.index_select(0, ids.reshape(-1)).view((*ids.shape, *rows.shape[1:]))
        return ShardTensor(taken, self.layout, self.dim + ids.ndim - 1)

    def put(self, source: Tensor, reduce: str = "sum", onto: Tensor | None = None) -> Tensor:
        onto = None if onto is None else local_rows(onto, self.layout, self.dim).detach()
        if isinstance(self.index, ShardTensor):
            rows = local_rows(source, *placement_of(self.index)).detach()
            out = _put(rows, *self._arguments(reduce, onto))
        else:
            rows = local_rows(source, self.layout, self.dim + self.index.ndim - 1).detach()
            rows = rows.reshape(self.index.numel(), *rows.shape[self.index.ndim :])
            out = rows.new_full((self.n_rows, *rows.shape[1:]), neutral(reduce, rows.dtype))
            out = out if onto is None else out.copy_(onto)
            if not internals.is_traced(rows):
                check_range(index_range(self.index, SOLO), self.n_rows, self.negative)
            reduce_rows_(out, self._plain_ids().reshape(-1), rows, reduce)
        return ShardTensor(out, self.layout, self.dim) if self.layout.is_sharded else out


class _AddOnto(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, onto: Tensor, source: Tensor, indexer: _Indexer) -> Tensor:
        ctx.indexer = indexer
        return indexer.put(source, "sum", onto)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        indexer, is_wanted = ctx.indexer, ctx.needs_input_grad[1]
        gradient = place(gradient, indexer.layout, indexer.dim)
        return (
            gradient,
            linear_map(gradient, indexer.take, indexer.put) if is_wanted else None,
            None,
        )


def _spread(index: Tensor, group: Group) -> Tensor:
    return place(index, Layout.even(group, len(index)))


def take(x: Tensor, index: Tensor, negative: bool = False) -> Any:
    """`x[index]`, placed like `index` if that indexes the sharded dimension or is sharded.

    At least one of them is sharded. `negative` allows ids that count from the end.
    """
    group, (layout, dim) = common_group(x, index), placement_of(x)
    if dim == 0 and not is_sharded(index):
        rows = take(x, _spread(index.reshape(-1), group), negative)
        return place(rows, PLAIN).reshape((*index.shape, *x.shape[1:])).clone()
    indexer = _Indexer(index, len(x), (layout, dim), negative)
    return linear_map(x, indexer.take, indexer.put)


def put(
    source: Tensor,
    index: Tensor,
    like: Tensor,
    reduce: str = "sum",
    negative: bool = False,
    onto: bool = False,
) -> Any:
    """Reduce `source[i]` into row `index[i]` of a new tensor that is placed like `like`.

    `source` has the shape of `like[index]`. Each row starts from the reduction's neutral value, or
    with `onto` from that of `like`. Only "sum" is differentiable.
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
        return indexer.put(source, reduce, like if onto else None)
    where = (
        placement_of(index) if is_sharded(index) else (placement[0], placement[1] + index.ndim - 1)
    )
    source = place(source, *where)
    if not onto:
        return linear_map(source, indexer.put, indexer.take)
    if needs_grad(like) or needs_grad(source):
        return _AddOnto.apply(like, source, indexer)
    return indexer.put(source, reduce, like)


def check_ids(ids: Tensor, total: int, what: str, negative: bool = False) -> None:
    """Raise on every rank if any id, dense or sharded, is out of range."""
    layout, dim = placement_of(ids)
    check_range(index_range(local_rows(ids, layout, dim), layout.group), total, negative, what)
