"""One step of relaxation towards the weighted mean of the neighbours."""

import warp as wp

from meshdp.kernels._dialect import Flags, Ints, array, kernel, precision

real, vec3 = precision(__name__)
Reals, Reals2, Vectors = array(real), array(real, 2), array(vec3)


@kernel
def relax_vectors(
    start: int,
    first: int,
    offsets: Ints,
    neighbors: Ints,
    weights: Reals,
    held: Flags,
    factor: real,  # type: ignore[valid-type]
    values: Vectors,
    out: Vectors,
) -> None:
    i = start + wp.tid()
    own = values[first + i]
    pull = vec3()
    total = real(0.0)
    for k in range(offsets[i], offsets[i + 1]):
        pull += (values[neighbors[k]] - own) * weights[k]
        total += weights[k]
    if total > real(0.0) and not held[i]:
        own += pull * (factor / total)
    out[first + i] = own


@kernel
def relax_columns(
    start: int,
    first: int,
    offsets: Ints,
    neighbors: Ints,
    weights: Reals,
    held: Flags,
    factor: real,  # type: ignore[valid-type]
    values: Reals2,
    out: Reals2,
) -> None:
    i = start + wp.tid()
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
