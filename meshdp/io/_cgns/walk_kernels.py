"""Finding the elements of a section that has no offsets, as before version 4."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import INTEGERS, Longs, Variants, array, kernel, precision

VARIANTS = Variants(INTEGERS)
integer, _ = precision(__name__)
Ids: Any = array(integer)


@kernel
def walk(start: int, entry: int, values: Ids, sizes: Longs, starts: Longs, ends: Longs) -> None:
    """Each element begins with its size, or with a mark for which `sizes` gives that. `ends`
    gets their number and where the last ends, or -1 after a bad one. For one thread."""
    at, n = wp.int64(entry), int(0)
    while at >= wp.int64(0) and at < wp.int64(values.shape[0]):
        size = wp.int64(values[int(at)])
        if sizes.shape[0] > 0:
            is_known = size >= wp.int64(0) and size < wp.int64(sizes.shape[0])
            size = sizes[int(wp.where(is_known, size, wp.int64(0)))]
        starts[n] = at
        n += 1
        is_sound = size > wp.int64(0) and size < wp.int64(1 << 30)
        at = wp.where(is_sound, at + size + wp.int64(1), wp.int64(-1))
    ends[0] = wp.int64(n)
    ends[1] = at
