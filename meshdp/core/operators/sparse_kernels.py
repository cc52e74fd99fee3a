"""The sums of an `Operator`. Own row i is local row `first + i`."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import (
    FLOATS,
    ZERO,
    Doubles,
    DoubleVectors,
    Ints,
    Variants,
    array,
    kernel,
    precision,
)
from meshdp.core.simplices.dialect import reciprocal

VARIANTS = Variants(FLOATS)
real, _ = precision(__name__)
Reals: Any = array(real)
Reals2: Any = array(real, 2)
Reals3: Any = array(real, 3)
Blocks: Any = array(wp.float64, 3)


@wp.func
def base_value(values: Reals3, row: int, b: int, c: int, is_used: bool) -> wp.float64:
    if is_used:
        return wp.float64(values[row, b, c])
    return ZERO


@wp.func
def triple(values: Reals2, row: int, c: int) -> wp.vec3d:
    x, y, z = values[row, c], values[row, c + 1], values[row, c + 2]
    return wp.vec3d(wp.float64(x), wp.float64(y), wp.float64(z))


@kernel
def gradients(
    start: int,
    first: int,
    offsets: Ints,
    columns: Ints,
    weights: DoubleVectors,
    values: Reals2,
    out: Reals3,
) -> None:
    """`products` for 3 x 1 blocks on differences, faster. Components go three at a time."""
    i, n_together = start + wp.tid(), values.shape[1] // 3 * 3
    for c in range(0, n_together, 3):
        base, sums = triple(values, first + i, c), wp.mat33d()
        for k in range(offsets[i], offsets[i + 1]):
            sums += wp.outer(weights[k], triple(values, columns[k], c) - base)
        for a in range(3):
            for b in range(3):
                out[i, a, c + b] = real(sums[a, b])
    for c in range(n_together, values.shape[1]):
        own = wp.float64(values[first + i, c])
        total = wp.vec3d()
        for k in range(offsets[i], offsets[i + 1]):
            total += weights[k] * (wp.float64(values[columns[k], c]) - own)
        for a in range(3):
            out[i, a, c] = real(total[a])


@kernel
def products(
    start: int,
    first: int,
    offsets: Ints,
    columns: Ints,
    on_differences: bool,
    weights: Blocks,
    diagonal: Blocks,
    values: Reals3,
    out: Reals3,
) -> None:
    i = start + wp.tid()
    for c in range(values.shape[2]):
        for a in range(weights.shape[1]):
            total = wp.float64(0.0)
            for b in range(weights.shape[2]):
                base = base_value(values, first + i, b, c, on_differences)
                for k in range(offsets[i], offsets[i + 1]):
                    total += weights[k, a, b] * (wp.float64(values[columns[k], b, c]) - base)
                if diagonal.shape[0] > 0:
                    total += diagonal[i, a, b] * wp.float64(values[first + i, b, c])
            out[i, a, c] = real(total)


@kernel
def weight_gradients(
    start: int,
    first: int,
    offsets: Ints,
    columns: Ints,
    on_differences: bool,
    values: Reals3,
    gradient: Reals3,
    out: Blocks,
) -> None:
    i = start + wp.tid()
    for k in range(offsets[i], offsets[i + 1]):
        for a in range(out.shape[1]):
            for b in range(out.shape[2]):
                total = wp.float64(0.0)
                for c in range(values.shape[2]):
                    base = base_value(values, first + i, b, c, on_differences)
                    total += (wp.float64(values[columns[k], b, c]) - base) * wp.float64(
                        gradient[i, a, c]
                    )
                out[k, a, b] = total


@kernel
def divide_rows(start: int, offsets: Ints, entries: Doubles, divisors: Reals, out: Doubles) -> None:
    i = start + wp.tid()
    divisor = wp.float64(divisors[i])
    for k in range(offsets[i], offsets[i + 1]):
        out[k] = wp.where(divisor == ZERO, ZERO, entries[k] / divisor)


@kernel
def divide_rows_adjoint(
    start: int,
    offsets: Ints,
    entries: Doubles,
    divisors: Reals,
    gradient: Doubles,
    at_entries: Doubles,
    at_divisors: Reals,
) -> None:
    i = start + wp.tid()
    scale, total = reciprocal(wp.float64(divisors[i])), wp.float64(0)
    for k in range(offsets[i], offsets[i + 1]):
        at_entries[k] = gradient[k] * scale
        total += at_entries[k] * entries[k]
    at_divisors[i] = real(-total * scale)
