"""Sums of radial functions about some centres.

A row of the table is a centre and its coefficient. Wendland's function has radius 1, and then the
rows are in order along `axis`. An axis of -1 means the thin-plate function, which reaches all.
"""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import HALF, ONE, ZERO, DoubleVectors, array, double, kernel

Table: Any = array(wp.vec3d, 2)
Shares: Any = array(wp.vec3d, 3)
FOUR, TWENTY = double(4), double(20)


@wp.func
def n_below(table: Table, axis: int, value: wp.float64) -> int:
    low = int(0)
    high = table.shape[0]
    while low < high:
        middle = (low + high) // 2
        if table[middle, 0][axis] < value:
            low = middle + 1
        else:
            high = middle
    return low


@wp.func
def rows_near(table: Table, axis: int, x: wp.vec3d) -> wp.vec2i:
    if axis < 0:
        return wp.vec2i(0, table.shape[0])
    return wp.vec2i(n_below(table, axis, x[axis] - ONE), n_below(table, axis, x[axis] + ONE))


@wp.func
def radial(square: wp.float64, is_compact: bool) -> wp.vec2d:
    """The function, and its derivative over the distance."""
    if is_compact:
        r = wp.sqrt(square)
        cube = (ONE - r) * (ONE - r) * (ONE - r)
        return wp.vec2d(cube * (ONE - r) * (FOUR * r + ONE), -TWENTY * cube)
    if square == ZERO:
        return wp.vec2d()
    log = wp.log(square)
    return wp.vec2d(HALF * square * log, log + ONE)


@kernel
def blend(start: int, axis: int, table: Table, places: DoubleVectors, out: DoubleVectors) -> None:
    i = start + wp.tid()
    x = places[i]
    rows = rows_near(table, axis, x)
    total = wp.vec3d()
    for j in range(rows[0], rows[1]):
        square = wp.length_sq(x - table[j, 0])
        if axis < 0 or square < ONE:
            total += table[j, 1] * radial(square, axis >= 0)[0]
    out[i] = total


@kernel
def blend_adjoint(
    start: int,
    axis: int,
    table: Table,
    places: DoubleVectors,
    gradient: DoubleVectors,
    size: int,
    at_places: DoubleVectors,
    shares: Shares,
) -> None:
    block = start + wp.tid()
    for i in range(block * size, wp.min((block + 1) * size, places.shape[0])):
        x = places[i]
        rows = rows_near(table, axis, x)
        total = wp.vec3d()
        for j in range(rows[0], rows[1]):
            offset = x - table[j, 0]
            square = wp.length_sq(offset)
            if axis < 0 or square < ONE:
                found = radial(square, axis >= 0)
                pull = offset * (found[1] * wp.dot(table[j, 1], gradient[i]))
                total += pull
                shares[block, j, 0] = shares[block, j, 0] - pull
                shares[block, j, 1] = shares[block, j, 1] + gradient[i] * found[0]
        at_places[i] = total


@kernel
def places_adjoint(
    start: int,
    axis: int,
    table: Table,
    places: DoubleVectors,
    gradient: DoubleVectors,
    at_places: DoubleVectors,
) -> None:
    """One half of `blend_adjoint`, with an item for each place."""
    i = start + wp.tid()
    x = places[i]
    rows = rows_near(table, axis, x)
    total = wp.vec3d()
    for j in range(rows[0], rows[1]):
        offset = x - table[j, 0]
        square = wp.length_sq(offset)
        if axis < 0 or square < ONE:
            total += offset * (radial(square, axis >= 0)[1] * wp.dot(table[j, 1], gradient[i]))
    at_places[i] = total


@kernel
def table_adjoint(
    start: int,
    axis: int,
    table: Table,
    places: DoubleVectors,
    gradient: DoubleVectors,
    size: int,
    shares: Shares,
) -> None:
    """The other half, with an item for each block and centre."""
    item = start + wp.tid()
    block, j = item // table.shape[0], item % table.shape[0]
    at_centre, at_coefficient = wp.vec3d(), wp.vec3d()
    for i in range(block * size, wp.min((block + 1) * size, places.shape[0])):
        offset = places[i] - table[j, 0]
        square = wp.length_sq(offset)
        if axis < 0 or square < ONE:
            found = radial(square, axis >= 0)
            at_centre -= offset * (found[1] * wp.dot(table[j, 1], gradient[i]))
            at_coefficient += gradient[i] * found[0]
    shares[block, j, 0] = at_centre
    shares[block, j, 1] = at_coefficient
