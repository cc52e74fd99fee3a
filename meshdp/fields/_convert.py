"""Cell fields to points and back, in plain torch on the global view."""

from collections.abc import Callable, Iterable

import torch
from tensordict import TensorDict
from torch import Tensor

from meshdp.core import require_choice
from meshdp.core.cells import M, SimplexMesh, cached_topology
from meshdp.core.comm import SIGNED
from meshdp.core.fields import (
    ID_KEYS,
    Key,
    aggregated,
    corner_means,
    expand_keys,
    leaves,
    mean_dtype,
    packed,
    segment_sums,
    segment_totals,
    to_columns,
    to_rows,
    weighted,
    with_fields,
)
from meshdp.core.kernels import wide_dtype
from meshdp.core.rows import by_row
from meshdp.core.tensor import select_rows
from meshdp.geometry import cell_areas


@cached_topology
def _corners(mesh: SimplexMesh) -> Tensor:
    """`cells.T`. It is kept, so that the halos of its rows are."""
    if torch.compiler.is_compiling():  # there, only views of an input have cached halos
        return mesh.cells.T
    return packed(mesh.cells.T, torch.int64)


@cached_topology
def _cells_per_point(mesh: SimplexMesh) -> Tensor:
    return segment_totals(list(_corners(mesh).unbind(0)), mesh.points).clamp_(min=1)


def _mean_at_points(mesh: SimplexMesh, values: Tensor, weighting: str) -> Tensor:
    corners = list(_corners(mesh).unbind(0))
    wide = wide_dtype(values.dtype)
    trailing = values.shape[1:]
    means = segment_sums(to_columns(values, wide), corners, mesh.points).div_(
        _cells_per_point(mesh)
    )
    if weighting == "unweighted":
        return to_rows(means, trailing, mean_dtype(values.dtype))
    areas = cell_areas(mesh).double()
    terms = to_columns(weighted(values, areas), wide)
    sums = to_rows(segment_sums(terms, corners, mesh.points), trailing, wide)
    sizes = by_row(segment_totals(corners, mesh.points, areas)[0], sums)
    # A point whose cells all lack area keeps the plain mean.
    means = torch.where(
        sizes == 0, to_rows(means, trailing, wide), sums / sizes.masked_fill(sizes == 0, 1)
    )
    return means.to(mean_dtype(values.dtype))


def _as_sortable(labels: Tensor) -> Tensor:
    return labels.long() if labels.dtype in (*SIGNED, torch.bool) else labels


def _commonest_at_points(mesh: SimplexMesh, labels: Tensor) -> Tensor:
    columns = []
    for column in to_columns(labels, _as_sortable(labels[:0]).dtype):
        values, codes = column.detach().unique(return_inverse=True)
        n_values = max(len(values), 1)
        pairs, votes = (mesh.cells * n_values + codes[:, None]).unique(return_counts=True)
        point, code = pairs // n_values, pairs % n_values
        wins = votes == aggregated(votes, point, mesh.points, how="max")[point]
        winners = values[code[wins]]
        columns.append(aggregated(winners, point[wins], mesh.points, how="min"))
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
    mesh: M,
    overwrite_keys: bool = False,
    *,
    weighting: str = "unweighted",
    labels: Iterable[Key] = (),
) -> M:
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
    the values of cells at seams are sent.
    """
    require_choice(weighting, "weighting", ("unweighted", "area"))

    def convert(x: Tensor, is_label: bool) -> Tensor:
        return _commonest_at_points(mesh, x) if is_label else _mean_at_points(mesh, x, weighting)

    names = "cell_data", "point_data"
    data = _converted(mesh.cell_data, mesh.point_data, names, overwrite_keys, labels, convert)
    return mesh.replace(point_data=data)


def point_data_to_cell_data(
    mesh: M, overwrite_keys: bool = False, *, labels: Iterable[Key] = ()
) -> M:
    """Add each point field's mean over each cell's vertices. The point fields stay.

    The options and rules are those of `cell_data_to_point_data`. Only ghost rows are sent.
    """

    def convert(x: Tensor, is_label: bool) -> Tensor:
        return commonest(select_rows(x, mesh.cells)) if is_label else corner_means(x, mesh.cells)

    names = "point_data", "cell_data"
    data = _converted(mesh.point_data, mesh.cell_data, names, overwrite_keys, labels, convert)
    return mesh.replace(cell_data=data)
