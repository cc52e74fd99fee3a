"""Ragged lists of neighbours, dense or sharded."""

from itertools import pairwise

import torch
from torch import Tensor

from meshdp.core.cells import HandedOut
from meshdp.core.rows import Layout, Ragged
from meshdp.core.tensor import common_group, full_tensor, layout_of, place, unwrap, wrap
from meshdp.errors import MeshTypeError, MeshValueError


class Adjacency(HandedOut):
    """A list of global ids for each of n rows, as CSR.

    Parameters
    ----------
    offsets : (n + 1,) integer tensor
        Ascending from 0 to `len(indices)`.
    indices : (E,) integer tensor
        Row i is `indices[offsets[i] : offsets[i + 1]]`.

    Attributes
    ----------
    offsets, indices : int64 tensors
        When sharded they gather to the dense arrays. A rank holds the indices of its own rows, and
        the last rank holds the extra offset.
    counts : (n,) int64 tensor
        The length of each row, laid out like the rows.
    """

    offsets: Tensor
    indices: Tensor
    counts: Tensor

    def __init__(self, offsets: Tensor, indices: Tensor) -> None:
        for name, x in (("offsets", offsets), ("indices", indices)):
            if not isinstance(x, Tensor) or x.dtype not in (torch.int32, torch.int64):
                kind = getattr(x, "dtype", type(x).__name__)
                raise MeshTypeError(f"{name} must be an int64 or int32 tensor, got {kind}")
            if x.ndim != 1:
                raise MeshValueError(f"{name} must be a vector, got shape {tuple(x.shape)}")
        group = common_group(offsets, indices)
        if layout_of(offsets).group is not group:
            offsets = place(offsets, Layout.even(group, len(offsets)))
        counts = (offsets[:-1] - offsets[1:]).neg().long()
        ends = (int(offsets.min()), int(offsets.max())) if len(offsets) else None
        if ends != (0, len(indices)) or bool((counts < 0).any()):
            raise MeshValueError(f"offsets must ascend from 0 to len(indices) = {len(indices)}")
        local = unwrap(counts)
        values = unwrap(indices.long(), Layout.of_local(group, int(local.sum())))
        vars(self).update(vars(adjacency_of(Ragged(local, values), layout_of(counts))))

    @property
    def n_sources(self) -> int:
        """n, over all ranks."""
        return len(self.counts)

    @property
    def n_total_neighbors(self) -> int:
        """E, over all ranks."""
        return len(self.indices)

    def __len__(self) -> int:
        return self.n_sources

    def __repr__(self) -> str:
        return f"Adjacency(n_sources={self.n_sources}, n_total_neighbors={self.n_total_neighbors})"

    def to_list(self) -> list[list[int]]:
        """Every row as a Python list. This gathers all rows on every rank."""
        indices = full_tensor(self.indices).tolist()
        return [indices[a:b] for a, b in pairwise(full_tensor(self.offsets).tolist())]

    def expand_to_pairs(self) -> tuple[Tensor, Tensor]:
        """The row and the id of each entry: two `(E,)` tensors, laid out like `indices`."""
        counts, entries = unwrap(self.counts), layout_of(self.indices)
        sources = torch.repeat_interleave(counts, output_size=entries.n_local)
        return wrap(sources.add_(layout_of(self.counts).start), entries), self.indices


def adjacency_of(rows: Ragged, layout: Layout) -> Adjacency:
    """From this rank's int64 rows, which have `layout`. A collective."""
    adjacency = Adjacency.__new__(Adjacency)
    entries = Layout.of_local(layout.group, len(rows.values))
    ends = Layout(layout.group, (*layout.sizes[:-1], layout.sizes[-1] + 1))
    offsets = rows.offsets[: ends.n_local]
    adjacency.offsets = wrap(offsets + entries.start if entries.start else offsets, ends)
    adjacency.indices, adjacency.counts = wrap(rows.values, entries), wrap(rows.sizes, layout)
    return adjacency


def own_lists(adjacency: Adjacency) -> Ragged:
    return Ragged(unwrap(adjacency.counts), unwrap(adjacency.indices))
