"""`ShardTensor`, its torch rules, and what lets one piece of code serve it and a dense tensor."""

from meshdp.core.tensor import ops
from meshdp.core.tensor.batches import on_rows
from meshdp.core.tensor.buckets import close_buckets, open_buckets, replicated
from meshdp.core.tensor.compiler import allow_in_graph, assume_constant_result, never_compiled
from meshdp.core.tensor.indexed import check_ids
from meshdp.core.tensor.internals import collective_op
from meshdp.core.tensor.placement import (
    blank_like,
    common_group,
    evenly,
    layout_of,
    map_rows,
    on_one_group,
    place_like,
    row_ids,
    select_rows,
    stamp,
    wrap_local,
)
from meshdp.core.tensor.plans import index_halo
from meshdp.core.tensor.rules import user_rule
from meshdp.core.tensor.subclass import (
    INDEX_DTYPES,
    PLAIN,
    ShardTensor,
    agree_on_tensor,
    agreed_layout,
    full_tensor,
    is_sharded,
    place,
    placement_of,
    unpickle_shard,
    unwrap,
    wrap,
)
from meshdp.core.tensor.summing import for_each_row, total, totals
