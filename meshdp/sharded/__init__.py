"""Tensors split by rows over ranks. The shards, in rank order, are the dense tensor."""

from meshdp.core import released_as
from meshdp.core.tensor import ShardTensor, unpickle_shard
from meshdp.sharded._halo import Halo
from meshdp.sharded._placement import shard_tensor
from meshdp.sharded._route import reshard_by_destination
from meshdp.sharded._rules import apply_to_rows, register_rule

__all__ = [
    "Halo",
    "ShardTensor",
    "apply_to_rows",
    "register_rule",
    "reshard_by_destination",
    "shard_tensor",
]

released_as("meshdp.sharded._tensor", ShardTensor, _unpickle=unpickle_shard)
