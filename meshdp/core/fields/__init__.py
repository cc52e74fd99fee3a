"""Nested fields: their keys, their sums over groups of rows, and `Transfer`."""

from meshdp.core.fields.containers import NonTensorData, TensorDict, TensorDictBase, is_non_tensor
from meshdp.core.fields.nested import (
    GROUPS,
    ID_KEYS,
    Field,
    Key,
    KeyPath,
    as_path,
    as_paths,
    entries,
    expand_keys,
    find,
    key_name,
    leaves,
    map_fields,
    map_items,
    mean_dtype,
    missing_key,
    short_key,
    with_fields,
    with_source_ids,
)
from meshdp.core.fields.record import (
    INTO_FLUID,
    KINDS,
    MIXED,
    OUT_OF_FLUID,
    Record,
    Traits,
    is_wall,
    needed_fields,
    opposite,
    record_as_json,
    record_from_json,
)
from meshdp.core.fields.segments import (
    aggregated,
    on_columns,
    packed,
    to_columns,
    to_rows,
    weighted,
)
from meshdp.core.fields.transfer import SAME, Transfer
