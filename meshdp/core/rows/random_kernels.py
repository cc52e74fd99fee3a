"""`uniform(seed, ids) >= chance`, with no temporaries. `random.py` has the formula."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import Longs, array, kernel

Flags2: Any = array(wp.bool, 2)


@wp.func
def word(high: int, middle: int, low: int) -> wp.uint64:
    """From 16, 24 and 24 bits, since Warp's literals have 32."""
    return (
        (wp.uint64(high) << wp.uint64(48)) | (wp.uint64(middle) << wp.uint64(24)) | wp.uint64(low)
    )


@kernel
def keep_mask(
    start: int, state: Longs, firsts: Longs, least: wp.int64, step: int, out: Flags2
) -> None:
    """An item is `step` entries in a row of `out`, whose ids run on from its first."""
    n_parts = (out.shape[1] + step - 1) // step
    row, part = (start + wp.tid()) // n_parts, (start + wp.tid()) % n_parts
    first, seed = firsts[row], wp.uint64(state[0])
    for j in range(part * step, wp.min(part * step + step, out.shape[1])):
        x = wp.uint64(first + wp.int64(j)) * word(0x9E37, 0x79B97F, 0x4A7C15) + seed
        x = (x ^ (x >> wp.uint64(30))) * word(0xBF58, 0x476D1C, 0xE4E5B9)
        x = (x ^ (x >> wp.uint64(27))) * word(0x94D0, 0x49BB13, 0x3111EB)
        out[row, j] = (
            wp.int64(((x ^ (x >> wp.uint64(31))) << wp.uint64(11)) >> wp.uint64(11)) >= least
        )
