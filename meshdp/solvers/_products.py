"""Products of sparse matrices on sharded rows. Nothing here is differentiable."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.core.kernels import Kernels, empty, launch, longs
from meshdp.core.operators import Stencil
from meshdp.core.rows import Ragged, offsets_of

_KERNELS = Kernels("meshdp.solvers._product_kernels")
_TERMS = 1 << 20  # so many are merged at a time, which bounds the scratch memory
_KEEP_ALL = -(1 << 62)


class Entries(NamedTuple):
    """This rank's rows of a sparse matrix, with global int64 columns and float64 values.

    A row may name a column twice, and an entry in column -1 counts for nothing.
    """

    columns: Ragged
    values: Tensor

    @staticmethod
    def of(stencil: Stencil, values: Tensor, renamed: Tensor | None = None) -> Entries:
        """`renamed` has a new id for each own row of the columns' layout, and is a collective."""
        columns = stencil.columns
        if renamed is None:
            ids = stencil.halo.to_global(columns.values.long())
        else:
            ids = stencil.at_columns(renamed)
        return Entries(Ragged(None, ids, columns.offsets.long()), values)


def product(stencil: Stencil, factors: Tensor, right: Entries, diagonal: bool = True) -> Entries:
    """The matrix that has `factors` on `stencil`, times `right`, perhaps without its diagonal.

    A row has each column once, in order of first appearance, and each sum is in the order of its
    terms. So the bits don't depend on the split. Only the ghost rows of `right` are sent.
    """
    near = right.columns.gathered(stencil.halo)
    values = right.columns.with_values(right.values).gathered(stencil.halo).values
    n_rows = len(stencil.columns)
    terms: dict[str, Any] = dict(stencil.pattern, factors=factors, starts=near.offsets)
    counts = longs(n_rows, values)
    launch(_KERNELS.count_terms, n_rows, **terms, counts=counts)
    room = offsets_of(counts)
    marks = torch.arange(_TERMS, max(int(room[-1]), _TERMS), _TERMS, device=room.device)
    cuts = [0, *torch.searchsorted(room, marks).tolist(), n_rows]
    most = max(int(room[b] - room[a]) for a, b in pairwise(cuts))
    slots = empty((2 * most,), torch.int32, room.device)
    ids, sums = longs(most, values), empty((most,), torch.float64, room.device)
    first = _KEEP_ALL if diagonal else stencil.layout.start
    parts: list[list[Tensor]] = []
    for a, b in pairwise(cuts):
        starts, sizes = room[a : b + 1] - room[a], counts[a:b]
        launch(
            _KERNELS.merge_rows,
            b - a,
            first_row=a,
            first_id=first,
            **terms,
            ids=near.values,
            values=values,
            room=starts,
            slots=slots,
            merged=ids,
            sums=sums,
            sizes=sizes,
            grain=1024,
        )
        ends = offsets_of(sizes)
        parts.append([longs(int(ends[-1]), ids), sums.new_empty(int(ends[-1]))])
        launch(
            _KERNELS.copy_fronts,
            b - a,
            room=starts,
            ids=ids,
            sums=sums,
            ends=ends,
            out=parts[-1][0],
            values=parts[-1][1],
        )
    ids, sums = (torch.cat(x) for x in zip(*parts))
    return Entries(Ragged(counts, ids), sums)
