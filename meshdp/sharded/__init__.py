"""Tensors split by rows over ranks. The shards, in rank order, are the dense tensor."""

from meshdp.sharded import ops as ops
from meshdp.sharded._halo import Halo
from meshdp.sharded._placement import shard_tensor
from meshdp.sharded._route import reshard_by_destination
from meshdp.sharded._tensor import ShardTensor

__all__ = ["Halo", "ShardTensor", "reshard_by_destination", "shard_tensor"]
