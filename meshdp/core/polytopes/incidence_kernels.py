"""The sums of `incidence.py`, over the corners of cells of any kind."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import (
    FLOATS,
    ONE,
    ZERO,
    Doubles,
    DoubleVectors,
    Ints,
    Longs,
    Spans,
    Variants,
    array,
    cells_in_reach,
    kernel,
    precision,
)
from meshdp.core.simplices.dialect import reciprocal

VARIANTS = Variants(FLOATS)
real, _ = precision(__name__)
Reals2: Any = array(real, 2)
Doubles2: Any = array(wp.float64, 2)


@wp.func
def corners_of(offsets: Longs, width: int, cell: int) -> wp.vec2i:
    if width > 0:
        return wp.vec2i(cell * width, cell * width + width)
    return wp.vec2i(int(offsets[cell]), int(offsets[cell + 1]))


@wp.func
def weight_of(weights: Doubles, corner: int) -> wp.float64:
    if weights.shape[0] == 0:
        return ONE
    return weights[corner]


def adder(n: int) -> Any:
    """Adds columns `c` to `c + n` of a block's cells. A fixed n lets them stay in registers."""
    Terms: Any = wp.types.vector(n, wp.float64)

    @wp.func
    def add(
        cells: wp.vec2i,
        rows: wp.vec3i,
        c: int,
        offsets: Longs,
        width: int,
        ids: Ints,
        step: int,
        weights: Doubles,
        values: Reals2,
        sums: Doubles2,
        totals: Doubles,
    ) -> None:
        is_counted = c == 0 and totals.shape[0] > 0
        for cell in range(cells[0], cells[1]):
            run, terms = corners_of(offsets, width, cell), Terms()
            for i in range(n):
                terms[i] = wp.float64(values[cell, c + i])
            for at in range(run[0], run[1]):
                row, weight = ids[at * step] - rows[0], weight_of(weights, at)
                if row >= rows[1] and row < rows[2] and weight != ZERO:
                    for i in range(n):
                        wp.atomic_add(sums, row, c + i, weight * terms[i])
                    if is_counted:
                        wp.atomic_add(totals, row, weight)

    return add


add_one, add_three, add_four = map(adder, (1, 3, 4))


@kernel
def add_at_points(
    low: int,
    high: int,
    spans: Spans,
    size: int,
    offsets: Longs,
    width: int,
    ids: Ints,
    step: int,
    weights: Doubles,
    first: int,
    values: Reals2,
    sums: Doubles2,
    totals: Doubles,
) -> None:
    """`totals`, unless it is empty, gets the sums of the weights."""
    cells = cells_in_reach(wp.tid(), size, values.shape[0], spans, first + low, first + high)
    c, rows = int(0), wp.vec3i(first, low, high)
    while c < values.shape[1]:
        if values.shape[1] - c >= 4:
            add_four(cells, rows, c, offsets, width, ids, step, weights, values, sums, totals)
            c += 4
        elif values.shape[1] - c == 3:
            add_three(cells, rows, c, offsets, width, ids, step, weights, values, sums, totals)
            c += 3
        else:
            add_one(cells, rows, c, offsets, width, ids, step, weights, values, sums, totals)
            c += 1


@kernel
def add_at_cells(
    start: int,
    offsets: Longs,
    width: int,
    ids: Ints,
    step: int,
    weights: Doubles,
    first: int,
    values: Reals2,
    sums: Doubles2,
) -> None:
    row = start + wp.tid()
    run = corners_of(offsets, width, first + row)
    for c in range(values.shape[1]):
        total = wp.float64(0.0)
        for at in range(run[0], run[1]):
            weight = weight_of(weights, at)
            if weight != ZERO:
                total += weight * wp.float64(values[ids[at * step], c])
        sums[row, c] = total


@kernel
def inverse_distances(
    start: int,
    offsets: Longs,
    width: int,
    ids: Ints,
    step: int,
    points: DoubleVectors,
    centres: DoubleVectors,
    weights: Doubles,
) -> None:
    cell = start + wp.tid()
    run = corners_of(offsets, width, cell)
    for at in range(run[0], run[1]):
        weights[at] = reciprocal(wp.length(centres[cell] - points[ids[at * step]]))
