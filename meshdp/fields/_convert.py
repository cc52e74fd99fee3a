"""Cell fields to points and back."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from meshdp.core import require_choice
from meshdp.core.cells import (
    B,
    MeshBase,
    cell_rows,
    fields_of,
    has_polytopes,
    rebuilt,
    record_of,
)
from meshdp.core.fields import (
    ID_KEYS,
    Key,
    expand_keys,
    find,
    mean_dtype,
    packed,
    weighted,
    with_fields,
)
from meshdp.core.polytopes import (
    corner_pairs,
    means_at_cells,
    shared_out,
    sums_at_points,
)
from meshdp.core.rows import by_row
from meshdp.core.simplices import unit
from meshdp.core.tensor import select_rows
from meshdp.faces import at_points, condition_of
from meshdp.fields._following import ROW_GROUPS, own_geometry
from meshdp.fields._labels import commonest, commonest_in_rows, voters
from meshdp.fields._sources import piece_shares, whole_areas
from meshdp.fields._times import over_times
from meshdp.geometry import cell_areas


def _mean_at_points(
    mesh: MeshBase, values: Tensor, weighting: str, shares: Tensor | None
) -> Tensor:
    sums, counts = sums_at_points(mesh, values, shares)
    means = sums.div_(by_row(counts.clamp_(min=0.5), sums))
    if weighting == "area":
        areas = cell_areas(mesh).double() if shares is None else whole_areas(mesh)
        sums = sums_at_points(mesh, weighted(values, areas), shares)[0]
        sizes = by_row(sums_at_points(mesh, areas, shares)[0], sums)
        # A point whose cells all lack area keeps the plain mean.
        means = torch.where(sizes == 0, means, sums / sizes.masked_fill(sizes == 0, 1))
    return packed(means, mean_dtype(values.dtype))


def _converted(
    mesh: B,
    source: str,
    overwrite: bool,
    labels: Iterable[Key],
    convert: Callable[[Tensor, bool], Tensor],
) -> B:
    """With the fields of one group in the other too. `convert` is told which are labels."""
    target = ROW_GROUPS[source == ROW_GROUPS[0]]
    label_paths, record, fields = (
        expand_keys(getattr(mesh, source), labels, source),
        record_of(mesh),
        {},
    )
    for path, x, traits in fields_of(mesh, source):
        if path in ID_KEYS:
            continue
        if traits.is_geometry and (fresh := own_geometry(mesh, target, x, traits)) is not None:
            fields[path] = fresh
        elif traits.adds_up:
            fields[path] = shared_out(mesh, x, target == "point_data").to(x.dtype)
            record = record.noting(source, path, kind=traits.kind, is_geometry=traits.is_geometry)
        else:
            y = convert(x, traits.kind == "label" or path in label_paths)
            fields[path] = unit(y.double()).to(y.dtype) if traits.kind == "normal" else y
        if source == "point_data" and find(mesh.cell_data, path) is None:
            record = record.noting(source, path, source="points")
    data = with_fields(getattr(mesh, target), target, fields, overwrite)
    return rebuilt(mesh, record=record, **{target: data})


@over_times("x")
def _by_distance(mesh: MeshBase, x: Tensor) -> Tensor:
    return at_points(mesh, x, condition_of(mesh, x)).to(mean_dtype(x.dtype))


def cell_data_to_point_data(
    mesh: B,
    overwrite_keys: bool = False,
    *,
    weighting: str | None = None,
    labels: Iterable[Key] = (),
) -> B:
    """Add each cell field's mean over the cells at each point. The cell fields stay.

    Parameters
    ----------
    overwrite_keys : bool
        Whether to replace point fields of the same key. Otherwise they raise.
    weighting : "unweighted", "area" or "inverse_distance", optional
        By default a field that has boundary conditions gets "inverse_distance", and others
        "unweighted". With conditions, that is OpenFOAM's interpolation: a point on a patch takes
        the values of the boundary faces that touch it.
    labels : list of keys
        More fields to take as labels, as integers are by default. A label takes the commonest
        value instead of the mean, and the lowest on a tie.

    Notes
    -----
    Measures are shared out, unused points get 0, and ids such as `patch_id` are skipped.
    Simplices with one `source_cell` count as one cell, but by distance each by itself.
    Only the values of cells at seams are sent.
    """
    require_choice(weighting, "weighting", (None, "unweighted", "area", "inverse_distance"))
    shares = None
    if not has_polytopes(mesh) and "source_cell" in mesh.cell_data:
        shares = piece_shares(mesh.cells, mesh.cell_data["source_cell"])

    def convert(x: Tensor, is_label: bool) -> Tensor:
        if is_label:
            return commonest(x, *voters(mesh, shares), mesh.points)
        if weighting == "inverse_distance" or (weighting is None and condition_of(mesh, x)):
            return _by_distance(mesh, x)
        return _mean_at_points(mesh, x, weighting or "unweighted", shares)

    return _converted(mesh, "cell_data", overwrite_keys, labels, convert)


def point_data_to_cell_data(
    mesh: B, overwrite_keys: bool = False, *, labels: Iterable[Key] = ()
) -> B:
    """Add each point field's mean over each cell's vertices. The point fields stay.

    The options and rules are those of `cell_data_to_point_data`. Only ghost rows are sent.
    """

    def convert(x: Tensor, is_label: bool) -> Tensor:
        if not is_label:
            return means_at_cells(mesh, x)
        if has_polytopes(mesh):
            return commonest(x, *corner_pairs(mesh), cell_rows(mesh))
        return commonest_in_rows(select_rows(x, mesh.cells))

    return _converted(mesh, "point_data", overwrite_keys, labels, convert)
