"""What a `*_kernels.py` file is written with. Importing this loads Warp."""

from meshdp.core.kernels.dialect.basics import (
    FLOATS,
    HALF,
    INF,
    INTEGERS,
    NAN,
    ONE,
    PI,
    TWO,
    ZERO,
    Doubles,
    Doubles2,
    DoubleVectors,
    Flags,
    Ints,
    Ints2,
    Longs,
    Longs2,
    Spans,
    array,
    block_size,
    double,
    kernel,
    larger,
    precision,
    smaller,
)
from meshdp.core.kernels.dialect.forest import find_root, unite
from meshdp.core.kernels.dialect.hashing import edge_hash, mixed_bits
from meshdp.core.kernels.dialect.local_arrays import scratch
from meshdp.core.kernels.dialect.sorting import (
    cells_in_reach,
    claim,
    count_if_within,
    global_id,
    next_gap,
    shell_sort,
    short_sort,
    sort_distinct,
)
from meshdp.core.kernels.loading import Variants
