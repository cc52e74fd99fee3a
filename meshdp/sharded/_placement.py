"""Sharding a tensor that every rank holds."""

from collections.abc import Sequence

from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from meshdp.core.comm import group_of, on_device
from meshdp.core.tensor import ShardTensor, agree_on_tensor, agreed_layout, place


def shard_tensor(
    full: Tensor, dm: DeviceMesh, sizes: Sequence[int] | None = None, *, dim: int = 0
) -> ShardTensor:
    """Keep a copy of this rank's rows of a tensor that every rank passes.

    Parameters
    ----------
    full : Tensor
        The same on every rank. If it needs a gradient, each rank gets the dense one.
    dm : DeviceMesh
    sizes : sequence of int, optional
        Each rank's row count. Even by default, the larger shards first.
    dim : int
        The dimension to split.
    """
    group = group_of(dm)
    dim = agree_on_tensor(full, group, dim, skip_dim=False)
    layout = agreed_layout(group, full.shape[dim], sizes)
    sharded = place(full, layout, dim)
    return on_device(sharded, group)
