"""A mesh's fields at other points."""

from collections.abc import Collection, Iterable
from typing import Any

import torch
from torch import Tensor

from meshdp import spatial
from meshdp.core import require_choice
from meshdp.core.cells import (
    B,
    MeshBase,
    rebuilt,
    record_of,
    require_one_sample,
    resolve_field,
    traits_of,
)
from meshdp.core.fields import (
    ID_KEYS,
    Key,
    KeyPath,
    TensorDict,
    Traits,
    as_paths,
    find,
    mean_dtype,
    missing_key,
    with_fields,
)
from meshdp.core.rows import by_row
from meshdp.errors import MeshValueError
from meshdp.fields import (
    ROW_GROUPS,
    at_time,
    density_of,
    has_shapes,
    is_moving,
    sizes_of,
    with_own_geometry,
)
from meshdp.geometry import cell_centroids
from meshdp.sampling._from_cloud import CloudReader
from meshdp.sampling._interpolate import (
    beside,
    chosen_fields,
    copied,
    interpolated,
    joined,
    labels_among,
)

Fields = dict[KeyPath, Tensor]


def _with_misses(fields: Fields, is_miss: Tensor) -> Fields:
    def marked(path: KeyPath, x: Tensor) -> Tensor:
        if path in ID_KEYS:
            return (x if x.dtype.is_signed else x.long()).masked_fill(by_row(is_miss, x), -1)
        return x.to(mean_dtype(x.dtype)).masked_fill(by_row(is_miss, x), torch.nan)

    return {path: marked(path, x) for path, x in fields.items()}


def _values(
    mesh: MeshBase,
    cells: spatial.Searched,
    hits: spatial.Hits,
    of_points: Fields,
    of_cells: Fields,
    labels: Collection[KeyPath],
) -> tuple[Fields, Fields]:
    """The fields at the hits, as rows. Those of a miss are arbitrary, and get no gradient."""
    cell, weights = hits.cell.reshape(-1), hits.barycentric.reshape(-1, hits.barycentric.shape[-1])
    ids = cell.clamp(min=0)
    if mesh.n_cells == 0:
        of_points, of_cells = (
            copied({path: x.new_zeros(1, *x.shape[1:]) for path, x in fields.items()}, ids)
            for fields in (of_points, of_cells)
        )
        return of_points, of_cells
    if of_points:
        transfer = cells.transfer(ids, weights.masked_fill((cell < 0)[:, None], 0))
        of_points = interpolated(mesh, transfer, of_points, labels)
    return of_points, copied(of_cells, cells.cells(ids)) if of_cells else {}


def _held(mesh: MeshBase, keys: Iterable[Key] | None) -> tuple[Fields, Fields]:
    """The point fields and the cell fields at these keys, or all."""
    if keys is None:
        return chosen_fields(mesh, "points"), chosen_fields(mesh, "cells")
    paths, groups = as_paths(keys), {group: getattr(mesh, group) for group in ROW_GROUPS}
    held = [[p for p in paths if find(data, p) is not None] for data in groups.values()]
    for path in paths:
        if not any(path in found for found in held):
            raise missing_key(path, groups)
    return chosen_fields(mesh, "points", held[0]), chosen_fields(mesh, "cells", held[1])


def _to_sample(
    mesh: MeshBase, source: str | None, keys: Iterable[Key] | None
) -> tuple[Fields, Fields]:
    """The point fields and the cell fields, with each key in only one of them."""
    if source is not None:
        fields = chosen_fields(mesh, source, keys)
        return (fields, {}) if source == "points" else ({}, fields)
    of_points, of_cells = _held(mesh, keys)
    for path in of_points.keys() & of_cells.keys():
        del (of_cells if resolve_field(mesh, path)[1] == "points" else of_points)[path]
    return of_points, of_cells


def sample_data_at_points(
    mesh: MeshBase,
    query_points: Any,
    data_source: str | None = None,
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
    data_source : "cells", "points" or None
        None takes each field from whichever has it, or of both from the one that the solver wrote.
        Cell fields are constant in each cell, and point fields linear: in a polygon or polyhedron,
        on each simplex of `split()`.
    keys : list of keys, optional
        The fields to read; all by default.
    labels : list of keys
        More point fields to take as labels, which have the value at the vertex of highest
        barycentric weight.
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
    require_choice(data_source, "data_source", (None, "cells", "points"))
    if is_moving(mesh):  # so a query is in another cell at each time
        options: Any = {"labels": list(labels), "tolerance": tolerance}
        options |= {"project_onto_nearest_cell": project_onto_nearest_cell}
        options |= {"keys": keys if keys is None or isinstance(keys, str) else list(keys)}
        steps = [at_time(mesh, nth) for nth in range(record_of(mesh).n_times)]
        first, *later = (
            sample_data_at_points(x, query_points, data_source, **options) for x in steps
        )
        return first.apply(lambda *each: torch.stack(each, first.ndim), *later)
    of_points, of_cells = _to_sample(mesh, data_source, keys)
    label_paths = labels_among(mesh, of_points, labels if data_source != "cells" else ())
    cells = spatial.searched(mesh)
    if project_onto_nearest_cell:
        hits = spatial.closest_simplices(cells, query_points)
    else:
        hits = spatial.containing_simplices(cells, query_points, tolerance)
    found = joined(*_values(mesh, cells, hits, of_points, of_cells, label_paths))
    shape, found = hits.cell.shape, _with_misses(found, hits.cell.reshape(-1) < 0)
    shaped = {path: x.reshape((*shape, *x.shape[1:])) for path, x in found.items()}
    return with_fields(TensorDict({}, batch_size=shape), "the result", shaped, False)


def _to_transfer(source: MeshBase, keys: Iterable[Key] | None) -> dict[str, Fields]:
    """By group. Ids, and a subsample's weights, say nothing of another mesh."""
    left_out = {*ID_KEYS, record_of(source).weight} if keys is None else ()
    of_points, of_cells = (
        {path: x for path, x in fields.items() if path not in left_out}
        for fields in _held(source, keys)
    )
    return {"point_data": of_points, "cell_data": of_cells if source.n_cells else {}}


def transfer_fields(
    source: MeshBase,
    target: B,
    *,
    data_target: str | None = None,
    keys: Iterable[Key] | None = None,
    labels: Iterable[Key] = (),
    max_dist: float | None = None,
    overwrite_keys: bool = False,
) -> B:
    """`target`, with the fields of `source` read at the closest points of `source`.

    Point fields are interpolated at the target's points, and cell fields are read at its cell
    centroids. Either mesh may be dense, or sharded in any way. Integrals are not conserved.

    A source with no cells gives the value at its nearest point, continued along the slope there and
    kept within the range of the points around. Its labels and measures are the nearest point's.

    Parameters
    ----------
    data_target : "points", "cells" or None
        Where all the fields go. None keeps each on its kind of row, or takes "points" if the target
        has no cells. A cell field goes under "cell_data" if it meets a point field of its key.
    keys : list of keys, optional
        By default all fields but the ids, such as `patch_id`, and a subsample's weights. The
        source's stored areas, normals and centroids become the target's own. Other measures keep
        their density, or become scalars if the target has another dimension.
    labels : list of keys
        More point fields to take as labels, as integers are by default. A label has the value at
        the vertex of highest barycentric weight.
    max_dist : float, optional
        Rows that lie farther from the source are misses, as in `sample_data_at_points`.
    overwrite_keys : bool
        Whether to replace the target's fields of the same key. Otherwise they raise.

    Notes
    -----
    Differentiable. The target's points travel round the ring, and the rows they hit come back.
    """
    require_one_sample(source, "transfer_fields")
    require_choice(data_target, "data_target", (None, "cells", "points"))
    if target.n_cells == 0:
        if data_target == "cells" and target.n_manifold_dims == 0:
            raise MeshValueError("data_target is 'cells', but the target is a point cloud")
        data_target = data_target or "points"
    if source.n_points == 0:
        raise MeshValueError("the source mesh is empty")
    if max_dist is not None and not max_dist >= 0:
        raise MeshValueError(f"max_dist must be at least 0, got {max_dist}")
    groups = _to_transfer(source, keys)
    of_points, of_cells = groups.values()
    label_paths = labels_among(source, of_points, labels)

    def read(queries: Tensor, of_points: Fields, of_cells: Fields) -> Fields:
        if source.n_cells:
            hits = spatial.closest_simplices(cells := spatial.searched(source), queries)
            found = joined(*_values(source, cells, hits, of_points, of_cells, label_paths))
            hit, distance = hits.cell, hits.distance
        else:
            reader = CloudReader(source, queries)
            found = reader.read(of_points, label_paths)
            hit, distance = reader.nearest, reader.distance
        if max_dist is not None:
            return _with_misses(found, ~(distance <= max_dist))
        if (hit < 0).any():
            raise MeshValueError(
                "the target has points that aren't finite: max_dist gives them NaN"
            )
        return found

    # A measure is read as a density, where the target's rows have sizes to multiply that by.
    is_sized = source.n_manifold_dims == target.n_manifold_dims and all(
        mesh.n_cells and has_shapes(mesh, "point_data") for mesh in (source, target)
    )
    measures, traits, known = [], {}, record_of(source).fields
    homes = {group: f"{data_target[:-1]}_data" if data_target else group for group in groups}
    for group, fields in groups.items():
        for path, x in fields.items():
            own, home = traits_of(source, group, path, x), homes[group]
            key = beside(of_points, path) if data_target and fields is of_cells else path
            traits[key] = known.get(path, Traits())
            if own.adds_up and is_sized:
                measures.append((home, key, x.dtype))
                fields[path] = density_of(source, group, x)
            elif own.adds_up and not (own.is_geometry and has_shapes(target, home)):
                traits[key] = own._replace(kind="scalar", is_geometry=False)
    new = {}
    for home in groups:
        going = [fields if homes[group] == home else {} for group, fields in groups.items()]
        if any(going):
            new[home] = read(
                target.points if home == "point_data" else cell_centroids(target), *going
            )
    for home, key, dtype in measures:
        x = new[home][key]
        new[home][key] = (x * by_row(sizes_of(target, home), x)).to(dtype)
    record = record_of(target).with_traits("cell_data", traits)
    data = {
        g: with_fields(getattr(target, g), f"the target's {g}", new[g], overwrite_keys) for g in new
    }
    return with_own_geometry(rebuilt(target, record=record, **data))
