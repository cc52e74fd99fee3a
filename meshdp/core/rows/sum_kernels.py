"""Adding rows into others, in order."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import FLOATS, Longs, Variants, array, kernel, precision

VARIANTS = Variants(FLOATS)
real, vec3 = precision(__name__)
Reals2: Any = array(real, 2)


@kernel
def add_rows(low: int, high: int, index: Longs, rows: Reals2, out: Reals2) -> None:
    i = wp.tid()
    at = int(index[i])
    if at >= low and at < high:
        if rows.shape[1] == 3:
            for k in range(3):
                out[at, k] = out[at, k] + rows[i, k]
        elif rows.shape[1] == 4:
            for k in range(4):
                out[at, k] = out[at, k] + rows[i, k]
        else:
            for c in range(rows.shape[1]):
                out[at, c] = out[at, c] + rows[i, c]
