"""Keeping an index's halo with the index, so that later gathers and scatters send only rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from meshdp.core.comm import Group
from meshdp.core.kernels import version
from meshdp.core.rows import Halo, Layout, check_range, index_range, own_range
from meshdp.core.tensor.subclass import ShardTensor

_PLANS_PER_TENSOR = 32


class Plan(NamedTuple):
    ends: tuple[int, int]  # the range of all ranks' ids, as they were given
    halo: Halo


def _plan(ids: Tensor, target: Layout, group: Group) -> Plan:
    low, high = mine = own_range(ids)
    if low < -target.total or high >= target.total:  # all ranks are about to raise
        ids = ids.new_empty(0)
    halo = Halo(torch.where(ids < 0, ids + target.total, ids) if low < 0 else ids, target, mine)
    ends = (
        halo.ends
        if target.group is group
        else index_range(ids.new_tensor(mine if high >= low else [], dtype=torch.int64), group)
    )
    check_range(ends, target.total, negative=True)
    return Plan(ends, halo)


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
    """The plan for `ids`, kept on its tensor's token until that is written to or freed.

    `group` is that of the ids. The target may be dense, which means replicated.
    """
    with torch.inference_mode(False), torch.no_grad():
        if token is None or token.__dict__.get("is_temporary"):
            return _plan(ids, target, group)
        root = token.__dict__.get("root")
        if root is not None and root.is_inference() and group.any("has_alias" in token.__dict__):
            return _plan(ids, target, group)  # nothing would tell of a write through the alias
        stamp = int(token), None if root is None else version(root)
        if token.__dict__.get("stamp") != stamp:
            token.__dict__.update(stamp=stamp, plans={})
        plans, name = token.__dict__["plans"], (tuple(key), target)
        if name not in plans:
            wider = (p for (k, to), p in plans.items() if to == target and _covers(k, key))
            # Negative ids elsewhere in the tensor say nothing about this part of it.
            whole = next((plan for plan in wider if plan.ends[0] >= 0), None)
            plans[name] = (
                Plan(whole.ends, whole.halo.for_part(ids)) if whole else _plan(ids, target, group)
            )
            if len(plans) > _PLANS_PER_TENSOR:
                del plans[next(iter(plans))]
        return plans[name]


def index_halo(index: Tensor, layout: Layout, group: Group) -> Halo:
    """The halo of a global index, which is checked for range. `x[index]` uses the same one."""
    token, rows = (index._token, index._local) if isinstance(index, ShardTensor) else (None, index)
    ends, halo = cached_plan(rows, token, view_key(index), layout, group)
    check_range(ends, layout.total, negative=False)
    return halo
