"""Sums of all ranks' rows, whose bits depend on neither the split nor the order.

Where many terms meet in few rows, each is cut into a few integers on a grid that the largest term
sets. Sums of those are exact in float64, so the ranks and threads may add them in any order.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from meshdp.core.kernels import chunk_on, wide_dtype
from meshdp.core.rows.halo import Halo
from meshdp.core.rows.layout import Layout
from meshdp.core.rows.local import reduce_rows_

_CHUNK = 1 << 16  # values at a time, which stay in the cache


def _exact_sums(
    terms: Tensor,
    n_terms: int,
    index: Tensor,
    n_rows: int,
    combine: Callable[[Tensor, str], Tensor],
) -> Tensor:
    """`(n_rows, C)` from float64 `(n, C)`. `combine` folds all ranks' partial results together."""
    step = max(chunk_on(terms.device, _CHUNK) // max(terms.shape[1], 1), 1)
    chunks = [(terms[i : i + step], index[i : i + step]) for i in range(0, len(terms), step)]

    def fold_(out: Tensor, at: Tensor, part: Tensor, reduce: str) -> None:
        if n_rows > 1:
            reduce_rows_(out, at, part, reduce)
        elif reduce == "sum":
            out += part.sum(0)
        else:
            torch.maximum(out, part.amax(0), out=out)

    largest = terms.new_zeros(n_rows, terms.shape[1])
    for part, at in chunks:
        fold_(largest, at, part.abs(), "amax")
    largest = combine(largest, "amax")
    is_finite = largest.isfinite()
    unit = (largest / (2 * largest.frexp().mantissa)).nan_to_num_(2.0**1023)  # a power of two

    bits = 52 - n_terms.bit_length()  # so many for each integer, and their sum fits a mantissa
    n_levels = -(-(54 + n_terms.bit_length()) // bits)
    levels = terms.new_zeros(n_levels, *largest.shape)
    for part, at in chunks:
        rest = (part / (unit if n_rows == 1 else unit[at])).mul_(0.5)
        for level in levels:
            whole = rest.mul_(2.0**bits).round()
            fold_(level, at, whole, "sum")
            rest -= whole
    first, *finer = combine(levels.movedim(0, 1).contiguous(), "sum").unbind(1)
    fraction = torch.zeros_like(first)
    for level in reversed(finer):
        fraction = (fraction + level) * 2.0**-bits
    return torch.where(is_finite, (first + fraction) * 2.0 ** (1 - bits) * unit, first)


def _as_columns(fn: Callable[[Tensor], Tensor], terms: Tensor) -> Tensor:
    terms = terms.detach().to(wide_dtype(terms.dtype))
    real = torch.view_as_real(terms.resolve_conj()) if terms.is_complex() else terms
    sums = fn(real.reshape(len(real), math.prod(real.shape[1:])))
    sums = sums.reshape(len(sums), *real.shape[1:])
    return torch.view_as_complex(sums) if terms.is_complex() else sums


def exact_sums(
    terms: Tensor, layout: Layout, index: Tensor | None = None, n_rows: int = 1
) -> Tensor:
    """`(n_rows, ...)` on every rank: the float64 sums of the terms that `index` gives each row.

    `layout` is that of the terms. Without an index, all go to the one row. A collective.
    """
    index = terms.new_empty(0, dtype=torch.int64) if index is None else index

    def combine(rows: Tensor, reduce: str) -> Tensor:
        return layout.group.all_reduce(rows, reduce.removeprefix("a"))

    return _as_columns(lambda x: _exact_sums(x, layout.total, index, n_rows, combine), terms)


def exact_sums_at(halo: Halo, terms: Tensor, layout: Layout) -> Tensor:
    """`exact_sums` into the rows that a halo's ids name. Each rank gets its own rows."""

    def combine(rows: Tensor, reduce: str) -> Tensor:
        return halo.gather(halo.collect(rows, reduce))

    sums = _as_columns(
        lambda x: _exact_sums(x, layout.total, halo.index, halo.n_rows, combine), terms
    )
    return sums[halo.own]
