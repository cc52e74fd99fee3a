"""Replicated values in local code, whose gradients are summed over the ranks, alone or in buckets.

A bucket is two nodes of the graph. The later one starts the sum once all its parameters' uses have
their gradients. The earlier one awaits it. Autograd runs the nodes that were made first last, so
those are made at the start of the forward pass.
"""

import threading
from collections.abc import Sequence
from itertools import accumulate, groupby
from typing import Any

import torch
from torch import Tensor

from meshdp.core.comm import SOLO, Group
from meshdp.core.kernels import linear_map, needs_grad
from meshdp.core.tensor.collectives import all_reduce
from meshdp.core.tensor.subclass import PLAIN, local_rows

_open = threading.local()


def _as_plain(x: Tensor) -> Tensor:
    """A replicated value's gradient can arrive sharded, and must not enter local code so."""
    return local_rows(x, PLAIN).view(x.shape)


def sum_over_ranks(x: Tensor, group: Group) -> Tensor:
    """The replicated sum of each rank's part. Differentiable: each part gets the gradient."""
    if group is SOLO:
        return x
    return linear_map(x, lambda part: all_reduce(part, "sum", group), _as_plain)


class _Bucket:
    def __init__(self, parameters: list[Tensor]) -> None:
        self.sums: dict[str, Any] = {}  # the one in flight
        self.waiting, self.stand_ins = _Await.apply(self.sums, *parameters), dict[Group, Any]()

    def stand_in(self, position: int, group: Group) -> Tensor | None:
        if not self.stand_ins:
            self.stand_ins[group] = _Start.apply(self.sums, group, *self.waiting)
        return self.stand_ins[group][position] if group in self.stand_ins else None


class _Await(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, sums: dict, *parameters: Tensor) -> tuple[Tensor, ...]:
        ctx.sums = sums
        ctx.set_materialize_grads(False)
        return tuple(p.view_as(p) for p in parameters)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple:
        if "finish" not in ctx.sums:
            return None, *gradients
        flat = ctx.sums.pop("finish")()
        parts = iter(flat.split([g.numel() for g in gradients if g is not None]))
        return None, *(g if g is None else next(parts).view(g.shape).to(g.dtype) for g in gradients)


class _Start(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, sums: dict, group: Group, *parameters: Tensor) -> tuple[Tensor, ...]:
        ctx.sums, ctx.group = sums, group
        ctx.set_materialize_grads(False)
        return tuple(p.view_as(p) for p in parameters)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple:
        if torch.is_grad_enabled():  # for a second derivative
            return (
                None,
                None,
                *(g if g is None else sum_over_ranks(g, ctx.group) for g in gradients),
            )
        parts = [
            g.reshape(-1).to(torch.promote_types(g.dtype, torch.float32))
            for g in gradients
            if g is not None
        ]
        if parts:
            ctx.sums["finish"] = ctx.group.start_sum(torch.cat(parts))
        return None, None, *gradients


def open_buckets(parameters: Sequence[Tensor], n_bytes: int) -> None:
    """Until `close_buckets`, this thread's uses of these parameters go through buckets."""
    places: dict[int, tuple[_Bucket, int]] = {}
    ends = accumulate(p.nbytes for p in parameters)
    for _, run in groupby(
        zip(parameters, ends),
        lambda pair: ((pair[1] - 1) // n_bytes, pair[0].dtype, pair[0].device),
    ):
        members = [p for p, _ in run]
        bucket = _Bucket(members)
        places |= {id(p): (bucket, i) for i, p in enumerate(members)}
    vars(_open).setdefault("passes", []).append(places)


def close_buckets() -> None:
    _open.passes.pop()


def _bucketed(x: Tensor, group: Group) -> Tensor | None:
    """What to use for a parameter in local code, if an open bucket has it."""
    for places in getattr(_open, "passes", ()):
        if id(x) in places:
            return places[id(x)][0].stand_in(places[id(x)][1], group)
    return None


def replicated(x: Tensor, group: Group) -> Tensor:
    """Admit a replicated value to local code. Its gradient is then summed over the ranks."""
    if group.size == 1 or not needs_grad(x):
        return x
    if (stand_in := _bucketed(x, group)) is not None:
        return stand_in
    return linear_map(x, _as_plain, lambda part: all_reduce(part, "sum", group))
