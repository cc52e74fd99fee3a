"""Cell fields to points and back, in plain torch on the global view."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import torch
from tensordict import TensorDict
from torch import Tensor

from meshdp._arguments import require_choice
from meshdp.comm._unsigned import SIGNED
from meshdp.fields._access import (
    ID_KEYS,
    Key,
    expand_keys,
    leaves,
    mean_dtype,
    select_rows,
    wide_dtype,
    with_fields,
)
from meshdp.fields._aggregate import (
    packed,
    scatter_aggregate,
    segment_sums,
    segment_totals,
    to_columns,
    to_rows,
)

if TYPE_CHECKING:
    from meshdp.mesh import Mesh


def _corners(mesh: Mesh) -> list[Tensor]:
    """Each column of `cells`. Kept, so that their halo plans are."""
    if torch.compiler.is_compiling():  # there, only views of an input have cached plans
        return list(mesh.cells.unbind(1))
    return list(mesh._topology("corners", lambda: packed(mesh.cells.T, torch.int64)).unbind(0))


def cell_mean_at_points(mesh: Mesh, values: Tensor, weighting: str = "unweighted") -> Tensor:
    corners, columns = _corners(mesh), to_columns(values, wide_dtype(values.dtype))
    counts = mesh._topology(
        "cells_per_point", lambda: segment_totals(corners, mesh.points).clamp_(min=1)
    )
    means = segment_sums(columns, corners, mesh.points).div_(counts)
    if weighting == "area":  # a point whose cells all lack area keeps the plain mean
        areas = mesh.cell_areas.double()
        totals = segment_totals(corners, mesh.points, areas)
        sums = segment_sums(columns * areas, corners, mesh.points)
        means = torch.where(totals == 0, means, sums / totals.masked_fill(totals == 0, 1))
    return to_rows(means, values.shape[1:], mean_dtype(values.dtype))


def point_mean_at_cells(mesh: Mesh, values: Tensor) -> Tensor:
    at_corners = select_rows(values, mesh.cells)
    return at_corners.to(wide_dtype(values.dtype)).mean(1).to(mean_dtype(values.dtype))


def _as_sortable(labels: Tensor) -> Tensor:
    return labels.long() if labels.dtype in (*SIGNED, torch.bool) else labels


def _commonest_at_points(mesh: Mesh, labels: Tensor) -> Tensor:
    columns = []
    for column in to_columns(labels, _as_sortable(labels[:0]).dtype):
        values, codes = column.detach().unique(return_inverse=True)
        n_values = max(len(values), 1)
        pairs, votes = (mesh.cells * n_values + codes[:, None]).unique(return_counts=True)
        point, code = pairs // n_values, pairs % n_values
        wins = votes == scatter_aggregate(votes, point, mesh.points, aggregation="max")[point]
        winners = values[code[wins]]
        columns.append(scatter_aggregate(winners, point[wins], mesh.points, aggregation="min"))
    return to_rows(torch.stack(columns), labels.shape[1:], labels.dtype)


def commonest(candidates: Tensor) -> Tensor:
    """The commonest value along dimension 1, and the lowest on a tie."""
    ordered = _as_sortable(candidates).sort(1).values
    votes = (ordered.unsqueeze(1) == ordered.unsqueeze(2)).sum(1)
    return ordered.gather(1, votes.argmax(1, keepdim=True)).squeeze(1).to(candidates.dtype)


def _converted(
    source: TensorDict,
    target: TensorDict,
    names: tuple[str, str],
    overwrite: bool,
    labels: Iterable[Key],
    convert: Callable[[Tensor, bool], Tensor],
) -> TensorDict:
    label_paths = expand_keys(source, labels, names[0])
    fields = {
        path: convert(x, path in label_paths) for path, x in leaves(source) if path not in ID_KEYS
    }
    return with_fields(target, names[1], fields, overwrite)


def cell_data_to_point_data(
    mesh: Mesh,
    overwrite_keys: bool = False,
    *,
    weighting: str = "unweighted",
    labels: Iterable[Key] = (),
) -> Mesh:
    """Add each cell field's mean over the cells at each point. The cell fields stay.

    Parameters
    ----------
    overwrite_keys : bool
        Whether to replace point fields of the same key. Otherwise they raise.
    weighting : "unweighted" or "area"
    labels : list of keys
        These fields take the commonest value instead, the lowest on a tie.

    Notes
    -----
    Integer means are float64, unused points get 0, and ids such as `patch_id` are skipped. Only
    partial sums at ghost points are sent.
    """
    require_choice(weighting, "weighting", ("unweighted", "area"))

    def convert(x: Tensor, is_label: bool) -> Tensor:
        return (
            _commonest_at_points(mesh, x) if is_label else cell_mean_at_points(mesh, x, weighting)
        )

    names = "cell_data", "point_data"
    data = _converted(mesh.cell_data, mesh.point_data, names, overwrite_keys, labels, convert)
    return mesh.replace(point_data=data)


def point_data_to_cell_data(
    mesh: Mesh, overwrite_keys: bool = False, *, labels: Iterable[Key] = ()
) -> Mesh:
    """Add each point field's mean over each cell's vertices. The point fields stay.

    The options and rules are those of `cell_data_to_point_data`. Only ghost rows are sent.
    """

    def convert(x: Tensor, is_label: bool) -> Tensor:
        return commonest(select_rows(x, mesh.cells)) if is_label else point_mean_at_cells(mesh, x)

    names = "point_data", "cell_data"
    data = _converted(mesh.point_data, mesh.cell_data, names, overwrite_keys, labels, convert)
    return mesh.replace(cell_data=data)
