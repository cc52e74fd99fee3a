"""Moving, slicing, merging and reordering meshes."""

from meshdp.transformations._affine import (
    displace,
    flip_normals,
    rotate,
    scale,
    transform,
    translate,
)
from meshdp.transformations._distribution import (
    gather as gather,
    rebalance as rebalance,
    shard as shard,
    split,
)
from meshdp.transformations._merge import merge, merge_boundaries as merge_boundaries
from meshdp.transformations._pad import pad as pad, pad_to_next_power as pad_to_next_power
from meshdp.transformations._repartition import repartition, restore_order
from meshdp.transformations._slices import (
    matching_patches as matching_patches,
    select_patches,
    slice_cells,
    slice_points,
)

__all__ = [
    "displace",
    "flip_normals",
    "merge",
    "repartition",
    "restore_order",
    "rotate",
    "scale",
    "select_patches",
    "slice_cells",
    "slice_points",
    "split",
    "transform",
    "translate",
]
