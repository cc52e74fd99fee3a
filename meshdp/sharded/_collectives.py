"""Communication on local tensors that autograd and `torch.compile` can see."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from meshdp.comm._exchange import all_gather_rows, exchange
from meshdp.comm._group import SOLO, Group
from meshdp.sharded import _placement
from meshdp.sharded._layout import Layout
from meshdp.sharded._torch import collective_op

Map = Callable[[Tensor], Tensor]


def needs_grad(x: Tensor) -> bool:
    return torch.is_grad_enabled() and x.requires_grad


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, apply: Map, adjoint: Map) -> Tensor:
        ctx.maps = adjoint, apply
        return apply(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return linear_map(gradient, *ctx.maps), None, None


def linear_map(x: Tensor, apply: Map, adjoint: Map) -> Any:
    """`apply(x)` for a linear map with the given adjoint: differentiable to any order."""
    return _Linear.apply(x, apply, adjoint) if needs_grad(x) else apply(x)


@collective_op(lambda x, op, group: x.new_empty(x.shape))
def _all_reduce(x: Tensor, op: str, group: str) -> Tensor:
    return Group.named(group).all_reduce(x, op)


@collective_op(lambda x, sizes, group: x.new_empty((sum(sizes), *x.shape[1:])))
def _all_gather(x: Tensor, sizes: Sequence[int], group: str) -> Tensor:
    ranks = Group.named(group)
    if len(set(sizes)) == 1:
        return ranks.all_gather(x).flatten(0, 1)
    return all_gather_rows(ranks, x, sizes)


@collective_op(lambda x, old, new, group: x.new_empty((new[Group.named(group).rank], *x.shape[1:])))
def _redistribute(x: Tensor, old: Sequence[int], new: Sequence[int], group: str) -> Tensor:
    ranks = Group.named(group)
    return exchange(ranks, x, Layout(ranks, old).pattern_to(Layout(ranks, new)))


def all_reduce(x: Tensor, op: str, group: Group) -> Tensor:
    return _all_reduce(x, op, group.name)


def all_gather(rows: Tensor, layout: Layout) -> Tensor:
    return _all_gather(rows, layout.sizes, layout.group.name)


def stack_ranks(x: Tensor, group: Group) -> Tensor:
    """Each rank's `x`, along a new first dimension."""
    return _all_gather(x.unsqueeze(0), (1,) * group.size, group.name)


def redistribute(rows: Tensor, old: Layout, new: Layout) -> Tensor:
    return _redistribute(rows, old.sizes, new.sizes, old.group.name)


def _as_plain(x: Tensor) -> Tensor:
    """A replicated value's gradient can arrive sharded, and must not enter local code so."""
    return _placement.local_rows(x, _placement.PLAIN).view(x.shape)


def sum_over_ranks(x: Tensor, group: Group) -> Tensor:
    """The replicated sum of each rank's part. Differentiable: each part gets the gradient."""
    if group is SOLO:
        return x
    return linear_map(x, lambda part: all_reduce(part, "sum", group), _as_plain)


def replicated(x: Tensor, group: Group) -> Tensor:
    """Admit a replicated value to local code. Its gradient is then summed over the ranks."""
    if group.size == 1 or not needs_grad(x):
        return x
    return linear_map(x, _as_plain, lambda part: all_reduce(part, "sum", group))
