"""A mesh's fields at other points."""

from collections.abc import Iterable
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from meshdp import spatial
from meshdp.core import require_choice
from meshdp.core.cells import B, MeshBase
from meshdp.core.fields import (
    ID_KEYS,
    Key,
    KeyPath,
    Transfer,
    as_paths,
    expand_keys,
    find,
    mean_dtype,
    missing_key,
    with_fields,
)
from meshdp.core.polytopes import on_piece_points, simplices_of, whole_cells
from meshdp.core.rows import by_row
from meshdp.errors import MeshValueError
from meshdp.geometry import cell_centroids
from meshdp.sampling._interpolate import carried, chosen_fields, joined

Fields = dict[KeyPath, Tensor]


def _with_misses(fields: Fields, is_miss: Tensor) -> Fields:
    def marked(path: KeyPath, x: Tensor) -> Tensor:
        if path in ID_KEYS:
            return (x if x.dtype.is_signed else x.long()).masked_fill(by_row(is_miss, x), -1)
        return x.to(mean_dtype(x.dtype)).masked_fill(by_row(is_miss, x), torch.nan)

    return {path: marked(path, x) for path, x in fields.items()}


def _values(
    mesh: MeshBase,
    source: str,
    fields: Fields,
    cell: Tensor,
    weights: Tensor,
    labels: list[KeyPath],
) -> Fields:
    """The fields in these cells of `simplices_of(mesh)`. Rows for the cell -1 are arbitrary, and
    get no gradient."""
    if mesh.n_cells == 0:
        blank = torch.zeros_like(cell)
        return {path: x.new_zeros(1, *x.shape[1:])[blank] for path, x in fields.items()}
    if source == "cells":
        return carried(Transfer.of_rows(whole_cells(mesh, cell.clamp(min=0))), fields)
    weights = weights.masked_fill((cell < 0)[:, None], 0)
    fields = {path: on_piece_points(mesh, path, x) for path, x in fields.items()}
    return carried(
        Transfer.of_weights(simplices_of(mesh).cells[cell.clamp(min=0)], weights), fields, labels
    )


def sample_data_at_points(
    mesh: MeshBase,
    query_points: Any,
    data_source: str = "cells",
    *,
    keys: Iterable[Key] | None = None,
    labels: Iterable[Key] = (),
    tolerance: float | None = None,
    project_onto_nearest_cell: bool = False,
) -> TensorDict:
    """The fields at each query point, from the cell that contains it.

    Parameters
    ----------
    query_points : (..., D) tensor, plain or sharded
    data_source : "cells" or "points"
        Cell fields are constant in each cell, and point fields linear: in a PolyMesh, on each
        simplex of `split()`.
    keys : list of keys, optional
        The fields to read; all by default.
    labels : list of keys
        Point fields that take the value at the vertex of highest barycentric weight instead.
    tolerance : float, optional
        How far from a cell a query may lie, as in `find_containing_cells`.
    project_onto_nearest_cell : bool
        Read at the closest point of the mesh instead, however far away that is.

    Returns
    -------
    TensorDict
        Laid out like the queries. A miss is NaN, so integer fields become float64, except that ids
        such as `patch_id` stay integers and are -1. On a shared face the lowest cell counts.
        Differentiable. Queries travel round the ring, and the rows that they hit come back.
    """
    require_choice(data_source, "data_source", ("cells", "points"))
    fields = chosen_fields(mesh, data_source, keys)
    label_paths = list(chosen_fields(mesh, data_source, labels))
    if project_onto_nearest_cell:
        _, _, cell, weights = spatial.closest_points(simplices_of(mesh), query_points)
    else:
        cell, weights = spatial.find_containing_cells(
            simplices_of(mesh), query_points, tolerance=tolerance
        )
    shape, cell, weights = cell.shape, cell.reshape(-1), weights.reshape(-1, weights.shape[-1])
    found = _with_misses(_values(mesh, data_source, fields, cell, weights, label_paths), cell < 0)
    shaped = {path: x.reshape((*shape, *x.shape[1:])) for path, x in found.items()}
    return with_fields(TensorDict({}, batch_size=shape), "the result", shaped, False)


def _to_transfer(source: MeshBase, keys: Iterable[Key] | None) -> tuple[Fields, Fields]:
    groups = {"point_data": source.point_data, "cell_data": source.cell_data}
    if keys is None:
        of_points, of_cells = (
            {p: x for p, x in chosen_fields(source, rows).items() if p not in ID_KEYS}
            for rows in ("points", "cells")
        )
        return of_points, of_cells
    paths = as_paths(keys)
    held = [[p for p in paths if find(data, p) is not None] for data in groups.values()]
    for path in paths:
        if not any(path in found for found in held):
            raise missing_key(path, groups)
    return chosen_fields(source, "points", held[0]), chosen_fields(source, "cells", held[1])


def transfer_fields(
    source: MeshBase,
    target: B,
    *,
    keys: Iterable[Key] | None = None,
    labels: Iterable[Key] = (),
    max_dist: float | None = None,
    overwrite_keys: bool = False,
) -> B:
    """`target`, with the fields of `source` read at the closest points of `source`.

    Point fields are interpolated at the target's points, and cell fields are read at its cell
    centroids. Either mesh may be dense, or sharded in any way. Integrals are not conserved.

    A source with no cells gives the values at its nearest point. A target with no cells takes the
    cell fields at its points, under "cell_data" where a point field has the same key.

    Parameters
    ----------
    keys : list of keys, optional
        By default all fields but the ids, such as `patch_id`.
    labels : list of keys
        Point fields that take the value at the vertex of highest barycentric weight, and keep
        their dtype. Other integer point fields are interpolated as float64.
    max_dist : float, optional
        Rows that lie farther from the source are misses, as in `sample_data_at_points`.
    overwrite_keys : bool
        Whether to replace the target's fields of the same key. Otherwise they raise.

    Notes
    -----
    Differentiable. The target's points travel round the ring, and the rows they hit come back.
    """
    if source.n_points == 0:
        raise MeshValueError("the source mesh is empty")
    if max_dist is not None and not max_dist >= 0:
        raise MeshValueError(f"max_dist must be at least 0, got {max_dist}")
    of_points, of_cells = _to_transfer(source, keys)
    label_paths = expand_keys(source.point_data, labels, "point_data")

    def read(queries: Tensor, of_points: Fields, of_cells: Fields) -> Fields:
        if not (of_points or of_cells):
            return {}
        if source.n_cells:
            distance, _, hit, weights = spatial.closest_points(simplices_of(source), queries)
            found = joined(
                _values(source, "points", of_points, hit, weights, label_paths),
                _values(source, "cells", of_cells, hit, weights, []),
            )
        else:
            hit, distance = (x[:, 0] for x in spatial.knn(source.points, queries, 1))
            found = carried(Transfer.of_rows(hit.clamp(min=0)), of_points)
        if max_dist is not None:
            return _with_misses(found, ~(distance <= max_dist))
        if (hit < 0).any():
            raise MeshValueError(
                "the target has points that aren't finite: max_dist gives them NaN"
            )
        return found

    if source.n_cells == 0:
        of_cells = {}  # they have no rows
    new: tuple[Fields, Fields]
    if target.n_cells == 0:
        new = read(target.points, of_points, of_cells), {}
    else:
        centroids = cell_centroids(target) if of_cells else target.points
        new = read(target.points, of_points, {}), read(centroids, {}, of_cells)
    return target.with_data(
        with_fields(target.point_data, "the target's point_data", new[0], overwrite_keys),
        with_fields(target.cell_data, "the target's cell_data", new[1], overwrite_keys),
    )
