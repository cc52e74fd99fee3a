"""Moving, slicing, merging and reordering meshes."""

from meshdp.core import released_as
from meshdp.transformations._affine import (
    displace,
    flip_normals,
    mapped as mapped,
    rotate,
    scale,
    transform,
    translate,
)
from meshdp.transformations._batches import (
    each_sample as each_sample,
    numbered as numbered,
    unbatch as unbatch,
)
from meshdp.transformations._distribution import (
    gather as gather,
    rebalance as rebalance,
    shard as shard,
)
from meshdp.transformations._merge import (
    UNNAMED_PATCH as UNNAMED_PATCH,
    merge,
    merge_boundaries as merge_boundaries,
    united_record as united_record,
)
from meshdp.transformations._pad import pad as pad, pad_to_next_power as pad_to_next_power
from meshdp.transformations._repartition import (
    hilbert_keys as hilbert_keys,
    middle_points as middle_points,
    repartition,
    restore_order,
)
from meshdp.transformations._slices import (
    matching_patches as matching_patches,
    select_patches,
    slice_cells,
    slice_points,
    solid_patches as solid_patches,
    without_empty_patches as without_empty_patches,
)
from meshdp.transformations._split import split, split_in_place as split_in_place
from meshdp.transformations._subsets import (
    keep_cells as keep_cells,
    keep_used_points as keep_used_points,
)
from meshdp.transformations._turning import (
    Affine as Affine,
    Turning as Turning,
)
from meshdp.transformations._welding import (
    collapse_points as collapse_points,
    survivors as survivors,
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

released_as("meshdp.transformations._distribution", split)
