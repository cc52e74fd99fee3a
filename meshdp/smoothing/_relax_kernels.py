"""One step of relaxation towards the weighted mean of the neighbours."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import (
    FLOATS,
    Flags,
    Ints,
    Longs,
    Variants,
    array,
    kernel,
    precision,
)

VARIANTS = Variants(FLOATS)
real, _ = precision(__name__)
Lanes: Any = wp.types.vector(4, real)
Reals: Any = array(real)
Reals2: Any = array(real, 2)
Vectors: Any = array(Lanes)


@wp.func
def row_at(rows: Longs, item: int) -> int:
    """No rows mean all."""
    if rows.shape[0] == 0:
        return item
    return int(rows[item])


@kernel
def relax_vectors(
    start: int,
    rows: Longs,
    first: int,
    offsets: Ints,
    neighbors: Ints,
    weights: Reals,
    held: Flags,
    factor: real,  # type: ignore[valid-type]
    values: Vectors,
    out: Vectors,
) -> None:
    i = row_at(rows, start + wp.tid())
    own = values[first + i]
    pull = Lanes()
    total = real(0.0)
    if weights.shape[0] == 0:  # all are 1, and reading them would take a third of the time
        for k in range(offsets[i], offsets[i + 1]):
            pull += values[neighbors[k]] - own
        total = real(offsets[i + 1] - offsets[i])
    else:
        for k in range(offsets[i], offsets[i + 1]):
            pull += (values[neighbors[k]] - own) * weights[k]
            total += weights[k]
    if total > real(0.0) and not held[i]:
        own += pull * (factor / total)
    out[first + i] = own


@kernel
def relax_columns(
    start: int,
    rows: Longs,
    first: int,
    offsets: Ints,
    neighbors: Ints,
    weights: Reals,
    held: Flags,
    factor: real,  # type: ignore[valid-type]
    values: Reals2,
    out: Reals2,
) -> None:
    i = row_at(rows, start + wp.tid())
    for c in range(values.shape[1]):
        own = values[first + i, c]
        pull = real(0.0)
        total = real(0.0)
        for k in range(offsets[i], offsets[i + 1]):
            pull += (values[neighbors[k], c] - own) * weights[k]
            total += weights[k]
        if total > real(0.0) and not held[i]:
            own += pull * (factor / total)
        out[first + i, c] = own


@kernel
def row_gains(start: int, offsets: Ints, weights: Reals, held: Flags, out: Reals) -> None:
    i, total = start + wp.tid(), real(0.0)
    for k in range(offsets[i], offsets[i + 1]):
        total += weights[k]
    out[i] = wp.where(total > real(0.0) and not held[i], real(1.0) / total, real(0.0))


@kernel
def relax_adjoint(
    start: int,
    first: int,
    offsets: Ints,
    neighbors: Ints,
    weights: Reals,
    gains: Reals,
    factor: real,  # type: ignore[valid-type]
    values: Vectors,
    gradient: Vectors,
    out: Vectors,
    on_weights: Reals,
) -> None:
    """A step back, for four columns. The weights are symmetric. `on_weights` is added to, if
    given."""
    i = start + wp.tid()
    own, gain, pull = gradient[first + i], gains[first + i], Lanes()
    for k in range(offsets[i], offsets[i + 1]):
        pull += gradient[neighbors[k]] * (gains[neighbors[k]] * weights[k])
    out[first + i] = own + (pull - own * wp.where(gain > real(0.0), real(1.0), real(0.0))) * factor
    if on_weights.shape[0] > 0:
        here, share = values[first + i], own * (factor * gain)
        for k in range(offsets[i], offsets[i + 1]):
            on_weights[k] += wp.dot(share, values[neighbors[k]] - here)


@kernel
def centre_rows(
    start: int, first: int, offsets: Ints, weights: Reals, gains: Reals, on_weights: Reals
) -> None:
    """Only the ratios of a row's weights count."""
    i, mean = start + wp.tid(), real(0.0)
    for k in range(offsets[i], offsets[i + 1]):
        mean += weights[k] * on_weights[k]
    for k in range(offsets[i], offsets[i + 1]):
        on_weights[k] -= mean * gains[first + i]
