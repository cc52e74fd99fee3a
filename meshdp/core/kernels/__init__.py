"""Local computation on plain tensors: Warp launches, and their derivatives. It has no ranks."""

from meshdp.core.kernels.catalogue import kernel_variants
from meshdp.core.kernels.digests import digest, is_exposed
from meshdp.core.kernels.fused import Fused, pulled_back
from meshdp.core.kernels.launching import ROW_BLOCK, launch, launch_on_rows, launch_scatter
from meshdp.core.kernels.linear import Map, is_float, linear_map, needs_grad, wide_dtype
from meshdp.core.kernels.loading import KERNEL_DTYPES, Kernels, block_on, chunk_on, imported
from meshdp.core.kernels.memory import (
    arange,
    constant,
    converted,
    empty,
    full,
    in_dtype,
    lazy,
    longs,
    on_huge_pages,
    return_freed,
    version,
    zeros,
)
from meshdp.core.kernels.room import free_bytes
from meshdp.core.kernels.signatures import compile_variant
from meshdp.core.kernels.spans import CELL_BLOCK, CellBlocks
from meshdp.core.kernels.threads import in_threads
