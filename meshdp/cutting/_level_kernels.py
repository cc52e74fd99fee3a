"""The side of a level that each point is on. The block size is the number of columns."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import (
    FLOATS,
    INF,
    ZERO,
    Doubles,
    Variants,
    array,
    block_size,
    double,
    kernel,
    precision,
)
from meshdp.cutting import _level

VARIANTS = Variants(FLOATS, widths=(1, 2, 3))
Reals: Any = array(precision(__name__)[0])
Bytes: Any = array(wp.uint8)
WIDTH = block_size(__name__)
BELOW, ON, ABOVE = (wp.constant(x) for x in (_level.BELOW, _level.ON, _level.ABOVE))
NOT_FINITE = wp.constant(_level.NOT_FINITE)
TURNED = double(2.0**-50)  # the error that a rotation leaves in every coordinate


@kernel
def find_sides(
    start: int,
    values: Reals,
    origin: Doubles,
    direction: Doubles,
    rounding: wp.float64,
    sides: Bytes,
) -> None:
    row = start + wp.tid()
    height, slack = wp.float64(ZERO), wp.float64(ZERO)
    floor = wp.where(rounding > ZERO, TURNED, ZERO)
    for i in range(WIDTH):
        x = wp.float64(values[WIDTH * row + i])
        height += (x - origin[i]) * direction[i]
        slack += wp.abs(x) * (rounding * wp.abs(direction[i]) + floor) + wp.abs(origin[i]) * floor
    side = wp.where(height < -slack, BELOW, wp.where(height > slack, ABOVE, ON))
    sides[row] = wp.uint8(wp.where(wp.abs(height) < INF, side, NOT_FINITE))
