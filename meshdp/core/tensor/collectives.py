"""Communication on local tensors that `torch.compile` can see."""

from collections.abc import Sequence

from torch import Tensor

from meshdp.core.comm import Group, all_gather_rows
from meshdp.core.rows import Layout, moved
from meshdp.core.tensor.internals import collective_op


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
    return moved(x.detach(), Layout(ranks, old), Layout(ranks, new))


def all_reduce(x: Tensor, op: str, group: Group) -> Tensor:
    return _all_reduce(x, op, group.name)


def all_gather(rows: Tensor, layout: Layout) -> Tensor:
    return _all_gather(rows, layout.sizes, layout.group.name)


def stack_ranks(x: Tensor, group: Group) -> Tensor:
    """Each rank's `x`, along a new first dimension."""
    return _all_gather(x.unsqueeze(0), (1,) * group.size, group.name)


def redistribute(rows: Tensor, old: Layout, new: Layout) -> Tensor:
    return _redistribute(rows, old.sizes, new.sizes, old.group.name)
