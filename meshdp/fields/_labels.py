"""The commonest label among a point's cells, or a cell's points."""

import torch
from torch import Tensor

from meshdp.core.cells import (
    MeshBase,
    has_polytopes,
)
from meshdp.core.comm import SIGNED
from meshdp.core.fields import (
    aggregated,
    to_columns,
    to_rows,
)
from meshdp.core.polytopes import (
    corner_pairs,
)
from meshdp.core.tensor import row_ids
from meshdp.fields._sources import first_pieces


def _as_sortable(labels: Tensor) -> Tensor:
    return labels.long() if labels.dtype in (*SIGNED, torch.bool) else labels


def commonest(labels: Tensor, sources: Tensor, targets: Tensor, like: Tensor) -> Tensor:
    """For each row of `like`, the commonest label of the `sources` that name it in `targets`."""
    columns = []
    for column in to_columns(labels, _as_sortable(labels[:0]).dtype):
        values, codes = column.detach().unique(return_inverse=True)
        n_values = max(len(values), 1)
        pairs, votes = (targets * n_values + codes[sources]).unique(return_counts=True)
        row, code = pairs // n_values, pairs % n_values
        wins = votes == aggregated(votes, row, like, how="max")[row]
        columns.append(aggregated(values[code[wins]], row[wins], like, how="min"))
    return to_rows(torch.stack(columns), labels.shape[1:], labels.dtype)


def voters(mesh: MeshBase, shares: Tensor | None) -> tuple[Tensor, Tensor]:
    """Cells and their points, with one piece of each source cell at a point."""
    if has_polytopes(mesh):
        return corner_pairs(mesh)[::-1]
    cells = row_ids(mesh.cells)[:, None]
    if shares is None:
        return cells, mesh.cells
    is_first = first_pieces(mesh)
    return cells.expand_as(mesh.cells)[is_first], mesh.cells[is_first]


def commonest_in_rows(candidates: Tensor) -> Tensor:
    """The commonest value along dimension 1, and the lowest on a tie."""
    ordered = _as_sortable(candidates).sort(1).values
    votes = (ordered.unsqueeze(1) == ordered.unsqueeze(2)).sum(1)
    return ordered.gather(1, votes.argmax(1, keepdim=True)).squeeze(1).to(candidates.dtype)
