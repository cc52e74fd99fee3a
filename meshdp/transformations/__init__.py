"""Moving, slicing, merging and reordering meshes."""

from meshdp.transformations._affine import displace, rotate, scale, transform, translate
from meshdp.transformations._distribution import (
    gather as gather,
    rebalance as rebalance,
    shard as shard,
)
from meshdp.transformations._merge import merge
from meshdp.transformations._pad import pad as pad, pad_to_next_power as pad_to_next_power
from meshdp.transformations._repartition import repartition
from meshdp.transformations._slices import slice_cells, slice_points

__all__ = [
    "displace",
    "merge",
    "repartition",
    "rotate",
    "scale",
    "slice_cells",
    "slice_points",
    "transform",
    "translate",
]
