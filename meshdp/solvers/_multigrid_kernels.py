"""The steps of a multigrid cycle, and of its set-up. Own row i is local row `first + i`."""

import warp as wp

from meshdp.core.kernels.dialect import ONE, ZERO, Doubles, Doubles2, Flags, Ints, double, kernel

SINGULAR = double(1e-15)  # a pivot that keeps no more of its diagonal is rounding
LONG_ROW = 128  # such a row would make the coarse matrix dense, so it interpolates from one cluster


@kernel
def free_rows(
    start: int,
    first: int,
    offsets: Ints,
    columns: Ints,
    weights: Doubles,
    shifts: Doubles,
    is_fixed: Flags,
    new_columns: Ints,
    values: Doubles,
) -> None:
    """A graph Laplacian plus a diagonal, as plain entries. A fixed row is that of the identity."""
    i = start + wp.tid()
    diagonal = shifts[i]
    for k in range(offsets[i], offsets[i + 1]):
        diagonal += weights[k]
        new_columns[k + i + 1] = columns[k]
        values[k + i + 1] = wp.where(is_fixed[first + i] or is_fixed[columns[k]], ZERO, -weights[k])
    new_columns[offsets[i] + i] = first + i
    values[offsets[i] + i] = wp.where(is_fixed[first + i], ONE, diagonal)


@kernel
def row_sizes(
    start: int,
    first: int,
    offsets: Ints,
    columns: Ints,
    values: Doubles,
    diagonal: Doubles,
    others: Doubles,
) -> None:
    """Each row's diagonal, and the sum of its other entries' sizes."""
    i = start + wp.tid()
    own = wp.float64(0.0)
    total = wp.float64(0.0)
    for k in range(offsets[i], offsets[i + 1]):
        own += wp.where(columns[k] == first + i, values[k], ZERO)
        total += wp.where(columns[k] == first + i, ZERO, wp.abs(values[k]))
    diagonal[i] = own
    others[i] = total


@kernel
def jacobi_factors(
    start: int,
    first: int,
    offsets: Ints,
    columns: Ints,
    values: Doubles,
    steps: Doubles,
    weak: wp.float64,
    out: Doubles,
) -> None:
    """`I - steps A`, with the entries below `weak` added to the diagonal."""
    i = start + wp.tid()
    is_long = offsets[i + 1] - offsets[i] > LONG_ROW
    own = wp.float64(1.0)
    for k in range(offsets[i], offsets[i + 1]):
        factor = -steps[i] * values[k]
        if is_long or columns[k] == first + i or wp.abs(factor) < weak:
            own += factor
            factor = ZERO
        out[k] = factor
    for k in range(offsets[i], offsets[i + 1]):
        if columns[k] == first + i:
            out[k] = own


@kernel
def add_product(
    start: int,
    offsets: Ints,
    columns: Ints,
    values: Doubles,
    x: Doubles2,
    sign: wp.float64,
    onto: Doubles2,
    out: Doubles2,
) -> None:
    """`onto + sign A x`. An empty `onto` is zero."""
    i = start + wp.tid()
    for c in range(x.shape[1]):
        total = wp.float64(0.0)
        for k in range(offsets[i], offsets[i + 1]):
            total += values[k] * x[columns[k], c]
        total *= sign
        if onto.shape[0] > 0:
            total += onto[i, c]
        out[i, c] = total


@kernel
def relax(
    start: int,
    first: int,
    offsets: Ints,
    columns: Ints,
    values: Doubles,
    steps: Doubles,
    factor: wp.float64,
    x: Doubles2,
    b: Doubles2,
    out: Doubles2,
) -> None:
    i = start + wp.tid()
    for c in range(x.shape[1]):
        rest = b[i, c]
        for k in range(offsets[i], offsets[i + 1]):
            rest -= values[k] * x[columns[k], c]
        out[i, c] = x[first + i, c] + factor * steps[i] * rest


@wp.func
def reduced(factor: Doubles2, given: wp.float64, i: int, j: int, first: int) -> wp.float64:
    rest = wp.float64(given)
    for k in range(first, j):
        rest -= factor[i, k] * factor[j, k]
    return rest


@kernel
def factorize(start: int, size: int, column: int, a: Doubles2, factor: Doubles2) -> None:
    """Cholesky's L below the diagonal, and the transpose of its inverse in the rest of `factor`.

    An item fills in `size` rows of the `size` columns from `column` on. A column needs all rows of
    those before it, so `size` is one or all. A singular pivot's column is zero.
    """
    item = start + wp.tid()
    for j in range(column, column + size):
        pivot = reduced(factor, a[j, j], j, j, 0)
        scale = wp.where(pivot > SINGULAR * a[j, j], ONE / wp.sqrt(wp.abs(pivot)), ZERO)
        for i in range(item * size, (item + 1) * size):
            if i > j:
                factor[i, j] = reduced(factor, a[i, j], i, j, 0) * scale
            elif i < j:
                factor[i, j] = reduced(factor, ZERO, i, j, i) * scale
            else:
                factor[i, j] = scale


@kernel
def times_inverse(start: int, factor: Doubles2, b: Doubles2, out: Doubles2) -> None:
    """`L⁻¹ b`, with an item for each value."""
    item = start + wp.tid()
    i, c = item // b.shape[1], item % b.shape[1]
    total = wp.float64(0.0)
    for k in range(i + 1):
        total += factor[k, i] * b[k, c]
    out[i, c] = total


@kernel
def times_inverse_transposed(
    start: int, first: int, factor: Doubles2, b: Doubles2, out: Doubles2
) -> None:
    """The rows of `L⁻ᵀ b` from `first` on, with an item for each value."""
    item = start + wp.tid()
    i, c = item // b.shape[1], item % b.shape[1]
    total = wp.float64(0.0)
    for k in range(first + i, b.shape[0]):
        total += factor[first + i, k] * b[k, c]
    out[i, c] = total
