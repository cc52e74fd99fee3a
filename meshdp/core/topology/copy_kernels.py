"""The keys by which copies of a cell are found."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import Longs2, array, kernel

Signs: Any = array(wp.int8)


@kernel
def sort_cells(start: int, cells: Longs2, keys: Longs2, signs: Signs) -> None:
    """Each cell's ids in ascending order, and the sign of that permutation: 0 if one repeats."""
    cell = start + wp.tid()
    sign = int(1)
    for i in range(cells.shape[1]):
        place = int(0)
        for j in range(cells.shape[1]):
            ours, theirs = cells[cell, i], cells[cell, j]
            place += wp.where(theirs < ours or (theirs == ours and j < i), 1, 0)
            sign *= wp.where(j <= i or theirs > ours, 1, wp.where(theirs < ours, -1, 0))
        keys[cell, place] = cells[cell, i]
    signs[cell] = wp.int8(sign)
