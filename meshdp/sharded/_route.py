"""Sending each row to a rank of its choice."""

from typing import Any, TypeVar

import torch
from torch import Tensor

from meshdp.core.rows import Route, index_range
from meshdp.core.tensor import common_group, is_sharded, layout_of, unwrap, wrap
from meshdp.errors import MeshTypeError, MeshValueError

T = TypeVar("T")


def reshard_by_destination(x: T, ranks: Tensor) -> T:
    """Move row i of a tensor or TensorDict to rank `ranks[i]`. Differentiable.

    Stable: the result is `x[argsort(ranks, stable=True)]`, and dense input gives that too.
    `ranks` is sharded, or plain and of full length. Only rows that change rank are sent.
    """
    data: Any = x
    keys = [] if isinstance(x, Tensor) else sorted(data.keys(True, True), key=str)
    leaves = [data] if isinstance(x, Tensor) else [data[key] for key in keys]
    if not isinstance(ranks, Tensor) or ranks.is_floating_point() or ranks.dtype == torch.bool:
        raise MeshTypeError("ranks must be an integer tensor")
    if ranks.shape != data.shape[:1] or ranks.ndim != 1:
        raise MeshValueError(f"ranks must have shape ({len(data)},), got {tuple(ranks.shape)}")
    group = common_group(*leaves, ranks)
    layout = layout_of(next((y for y in leaves if is_sharded(y)), ranks))
    destination = unwrap(ranks, layout).long()
    low, high = index_range(destination, group)
    if low < 0 or (layout.is_sharded and high >= group.size):
        raise MeshValueError(f"rank {low if low < 0 else high} isn't one of the {group.size} ranks")
    if not layout.is_sharded:
        return data[destination.argsort(stable=True)]
    route = Route(destination, group)
    arrived = [wrap(route.send(unwrap(leaf, layout)), route.layout) for leaf in leaves]
    if isinstance(x, Tensor):
        return arrived[0]
    result = data.empty(recurse=True)
    for key, leaf in zip(keys, arrived):
        result.set(key, leaf)
    return result
