"""Weighted differences over a stencil, and their adjoints. Own row i is local row `first + i`."""

from typing import Any

import warp as wp

from meshdp.kernels._dialect import Doubles2, DoubleVectors, Ints, array, kernel, precision

real, _ = precision(__name__)
Reals2: Any = array(real, 2)
Reals3: Any = array(real, 3)


@kernel
def by_vectors(
    start: int,
    first: int,
    offsets: Ints,
    neighbors: Ints,
    weights: DoubleVectors,
    values: Reals2,
    out: Reals3,
) -> None:
    i = start + wp.tid()
    for c in range(values.shape[1]):
        own = wp.float64(values[first + i, c])
        total = wp.vec3d()
        for k in range(offsets[i], offsets[i + 1]):
            total += weights[k] * (wp.float64(values[neighbors[k], c]) - own)
        for w in range(3):
            out[i, w, c] = real(total[w])


@kernel
def by_columns(
    start: int,
    first: int,
    offsets: Ints,
    neighbors: Ints,
    weights: Doubles2,
    values: Reals2,
    out: Reals3,
) -> None:
    i = start + wp.tid()
    for c in range(values.shape[1]):
        own = wp.float64(values[first + i, c])
        for w in range(weights.shape[1]):
            total = wp.float64(0.0)
            for k in range(offsets[i], offsets[i + 1]):
                total += weights[k, w] * (wp.float64(values[neighbors[k], c]) - own)
            out[i, w, c] = real(total)


@kernel
def values_adjoint(
    low: int,
    high: int,
    first: int,
    offsets: Ints,
    neighbors: Ints,
    weights: Doubles2,
    gradient: Reals3,
    out: Doubles2,
) -> None:
    i = wp.tid()
    is_ours = first + i >= low and first + i < high
    for k in range(offsets[i], offsets[i + 1]):
        j = neighbors[k]
        reaches = j >= low and j < high
        if is_ours or reaches:
            for c in range(out.shape[1]):
                part = wp.float64(0.0)
                for w in range(weights.shape[1]):
                    part += weights[k, w] * wp.float64(gradient[i, w, c])
                if reaches:
                    wp.atomic_add(out, j, c, part)
                if is_ours:
                    wp.atomic_add(out, first + i, c, -part)


@kernel
def weights_adjoint(
    start: int,
    first: int,
    offsets: Ints,
    neighbors: Ints,
    values: Reals2,
    gradient: Reals3,
    out: Doubles2,
) -> None:
    i = start + wp.tid()
    for k in range(offsets[i], offsets[i + 1]):
        for w in range(out.shape[1]):
            total = wp.float64(0.0)
            for c in range(values.shape[1]):
                step = wp.float64(values[neighbors[k], c]) - wp.float64(values[first + i, c])
                total += step * wp.float64(gradient[i, w, c])
            out[k, w] = total
