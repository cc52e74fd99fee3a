"""Putting a prediction and the truth on the same cells, in the same order."""

from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor

from meshdp.core import require_choice, warn
from meshdp.core.cells import (
    INTERIOR,
    DomainBase,
    MeshBase,
    fields_of,
    parts_of,
    rebuilt,
    record_of,
    resolve_field,
)
from meshdp.core.fields import Key, KeyPath, Traits, as_paths, is_wall, key_name, leaves
from meshdp.core.simplices import length
from meshdp.core.tensor import select_rows
from meshdp.errors import MeshKeyError, MeshTypeError, MeshValueError
from meshdp.fields import as_cloud
from meshdp.geometry import bounds, cell_centroids
from meshdp.sampling._at_points import transfer_fields
from meshdp.sampling._same_rows import rows_among
from meshdp.transformations import merge_boundaries, shard

_GROUPS = {"points": "point_data", "cells": "cell_data"}
_OF_THE_SHAPE = ("label", "measure", "normal", "position")  # kinds that nobody predicts
_MARGIN = 0.05  # by which a cloud may leave the mesh's box, as a share of its diagonal

Keys = Key | Iterable[Key] | None
Fields = dict[KeyPath, Tensor]


def shared_fields(
    predicted: MeshBase, truth: MeshBase, fields: Keys, data_source: str | None
) -> dict[KeyPath, str]:
    """The fields to compare, each with the truth's rows to compare it on: "points" or "cells"."""
    asked = None if fields is None else as_paths(fields)
    is_carried = _is_carried(predicted, truth)
    found: dict[KeyPath, list[str]] = {}
    for source in [data_source] if data_source and truth.n_manifold_dims else _GROUPS:
        held = dict(leaves(predicted.point_data if is_carried else _data(predicted, source)))
        for path, _, traits in fields_of(truth, _GROUPS[source]):
            if path in held and _is_wanted(path, traits, asked):
                found.setdefault(path, []).append(source)
    return {
        path: sources[0] if len(sources) == 1 else resolve_field(truth, path)[1]
        for path, sources in sorted(found.items())
    }


def paired(
    predicted: Any, truth: Any, fields: Keys = None, data_source: str | None = None
) -> Iterator[tuple[str, Any, Any]]:
    """For each part with fields to compare: its name, and the prediction and the truth on one mesh.

    That is the truth's, unless the prediction is on a subsample of its cells or on their pieces.
    Both have the truth's record, so they are read with the same signs. A collective.
    """
    require_choice(data_source, "data_source", (None, *_GROUPS))
    for name, x in (("predicted", predicted), ("truth", truth)):
        if not isinstance(x, (MeshBase, DomainBase)):
            raise MeshTypeError(f"{name} must be a mesh, a domain or a path, got {x!r:.80}")
    fields = None if fields is None else as_paths(fields)
    partners = _partners(predicted, truth)
    chosen = {name: shared_fields(*pair, fields, data_source) for name, pair in partners.items()}
    paths = [path for own in chosen.values() for path in own]
    missing = [key for key in fields or () if all(p[: len(key)] != key for p in paths)]
    if missing or not paths:
        ours, theirs = (_listed(side) for side in zip(*partners.values()))
        what = f"the field {key_name(missing[0])}" if missing else "a field to compare"
        raise MeshKeyError(
            f"the meshes don't both have {what} on their {data_source or 'points, or cells'}: "
            f"the prediction has {ours}; the truth has {theirs}"
        )
    for name, pair in partners.items():
        if chosen[name]:
            try:
                both = _on_one_mesh(*_on_same_ranks(*pair), chosen[name])
            except MeshValueError as error:
                raise (MeshValueError(f"{name}: {error}") if name else error) from None
            yield name, *both


def _data(mesh: MeshBase, source: str) -> Any:
    return getattr(mesh, _GROUPS[source])


def _is_wanted(path: KeyPath, traits: Traits, asked: list[KeyPath] | None) -> bool:
    if asked is None:
        return traits.kind not in _OF_THE_SHAPE
    return any(path[: len(key)] == key for key in asked)


def _is_carried(predicted: MeshBase, truth: MeshBase) -> bool:
    return predicted.n_manifold_dims == 0 < truth.n_manifold_dims


def _listed(meshes: Iterable[MeshBase]) -> str:
    names = {
        f"{key_name(path)} on {source}": None
        for mesh in meshes
        for source in _GROUPS
        for path, _ in leaves(_data(mesh, source))
    }
    return ", ".join(names) or "no fields"


def _partners(predicted: Any, truth: Any) -> dict[str, tuple[Any, Any]]:
    ours, theirs = parts_of(predicted), parts_of(truth)
    if isinstance(truth, DomainBase) and not isinstance(predicted, DomainBase):
        name, part = _part_like(predicted, truth)
        return {name: (predicted, part)}
    if isinstance(predicted, DomainBase) and not isinstance(truth, DomainBase):
        name, part = _part_like(truth, predicted)
        return {name: (part, truth)}
    if not ours.keys() & theirs.keys():
        raise MeshValueError(
            f"the domains share no part: the prediction has {', '.join(ours) or 'none'}, and the "
            f"truth has {', '.join(theirs) or 'none'}"
        )
    if others := [name for name in ours if name not in theirs]:
        warn(f"the truth lacks these parts of the prediction, left out: {', '.join(others)}")
    return {name: (ours[name], part) for name, part in theirs.items() if name in ours}


def _part_like(mesh: MeshBase, domain: DomainBase) -> tuple[str, Any]:
    """What a lone mesh stands for: the interior, one boundary, the walls or all boundaries."""
    parts = parts_of(domain)
    interior, dim = parts.pop(INTERIOR, None), mesh.n_manifold_dims or record_of(mesh).cloud_dim
    if interior is not None and (
        not parts or dim in (None, interior.n_manifold_dims or record_of(interior).cloud_dim)
    ):
        return INTERIOR, interior
    walls = [name for name, part in parts.items() if is_wall(record_of(part).patch_type)]
    sets = {name: [name] for name in parts} | {"walls": walls, "boundaries": list(parts)}
    fitting: dict[tuple[str, ...], str] = {}
    for name, members in sets.items():
        if mesh.n_manifold_dims and not record_of(mesh).is_sample:
            fits = sum(parts[x].n_cells for x in members) == mesh.n_cells
        else:
            fits = members == (walls or list(parts))
        if fits and members:
            fitting.setdefault(tuple(members), name)
    if len(fitting) != 1:
        sizes = ", ".join(f"{name} ({part.n_cells:,} cells)" for name, part in parts.items())
        raise MeshValueError(
            f"a lone mesh of {mesh.n_cells:,} cells fits {'several' if fitting else 'none'} of "
            f"the other's boundaries, which are {sizes or 'missing'}: choose among them, as with "
            "patches="
        )
    ((chosen, name),) = fitting.items()
    return name, parts[chosen[0]] if len(chosen) == 1 else merge_boundaries(domain, chosen)


def _on_same_ranks(predicted: Any, truth: Any) -> tuple[Any, Any]:
    if predicted.is_sharded and not truth.is_sharded:
        return predicted, shard(truth.to(predicted.device), predicted.device_mesh)
    if truth.is_sharded and not predicted.is_sharded:
        return shard(predicted.to(truth.device), truth.device_mesh), truth
    return predicted, truth if truth.device == predicted.device else truth.to(predicted.device)


def _on_one_mesh(predicted: Any, truth: Any, chosen: dict[KeyPath, str]) -> tuple[Any, Any]:
    is_carried = _is_carried(predicted, truth)
    dims = [(x.n_manifold_dims, x.n_spatial_dims) for x in (predicted, truth)]
    if dims[0][is_carried:] != dims[1][is_carried:]:
        shapes = [f"{d}D cells in {n}D" if d else f"a cloud in {n}D" for d, n in dims]
        raise MeshValueError(f"the prediction has {shapes[0]}, and the truth has {shapes[1]}")
    is_finer = record_of(predicted).is_sample or predicted.n_cells > truth.n_cells
    base = predicted if is_finer and not (is_carried or record_of(truth).is_sample) else truth
    sides: list[dict[str, Fields]] = []
    for mesh in (predicted, truth):
        side = {}
        for source in reversed(_GROUPS):
            paths = [path for path in chosen if chosen[path] == source]
            side[_GROUPS[source]] = _on_rows_of(base, mesh, source, paths)
        sides.append(side)
    for group, fields in sides[0].items():
        for path, x in fields.items():
            fields[path] = shaped_like(x, sides[1][group][path], path)
    kept = {
        group: {
            path: x
            for path, x, traits in fields_of(base, group)
            if traits.kind in _OF_THE_SHAPE and path not in chosen
        }
        for group in _GROUPS.values()
    }
    own, known = record_of(base), record_of(truth)
    record = own._replace(
        fields={**own.fields, **known.fields}, orientation=known.orientation or own.orientation
    )
    groups: list[dict[str, Any]] = [{x: kept[x] | side[x] for x in kept} for side in sides]
    first, second = (rebuilt(base, record=record, **each) for each in groups)
    return first, second


def _on_rows_of(base: Any, mesh: Any, source: str, paths: list[KeyPath]) -> Fields:
    """These fields of `mesh`. Its cells must be those of `base`, even if no field is on them."""
    if _is_carried(mesh, base):
        if mesh.n_points and base.n_points:
            require_within(mesh, bounds(base.detach()))
        return carried(mesh, base, source, paths) if paths else {}
    fields = {path: resolve_field(mesh, path, source)[0] for path in paths}
    if mesh is base or not (paths or (source == "cells" and base.n_manifold_dims)):
        return fields
    rows = rows_among(base, mesh, source)
    return {path: select_rows(x, rows) for path, x in fields.items()}


def require_within(cloud: Any, box: Tensor) -> None:
    """That a predicted cloud is where the truth, which has these bounds, is."""
    (low, high), own = box.double(), bounds(cloud.detach()).double()
    margin = _MARGIN * length(high - low)
    if (own[0] < low - margin).any() or (own[1] > high + margin).any():
        raise MeshValueError(
            f"the predicted cloud spans {own.tolist()}, which is outside the truth's "
            f"{[low.tolist(), high.tolist()]}: has it been moved or scaled?"
        )


def carried(cloud: Any, mesh: Any, source: str, paths: list[KeyPath]) -> Fields:
    """These fields of a cloud, on the "cells" or "points" of a mesh."""
    target = as_cloud(mesh, cell_centroids(mesh) if source == "cells" else mesh.points, {})
    return dict(leaves(transfer_fields(cloud, target, keys=paths).point_data))


def shaped_like(x: Tensor, like: Tensor, path: KeyPath) -> Tensor:
    """A model often gives `(n, 1)` for a scalar."""
    if [n for n in x.shape[1:] if n != 1] != [n for n in like.shape[1:] if n != 1]:
        raise MeshValueError(
            f"a row of {key_name(path)} has shape {tuple(x.shape[1:])} in the prediction, and "
            f"{tuple(like.shape[1:])} in the truth"
        )
    return x if x.shape == like.shape else x.reshape(like.shape)
