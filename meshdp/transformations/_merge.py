"""Joining meshes end to end."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from meshdp.core import require_choice, warn
from meshdp.core.cells import (
    B,
    DomainBase,
    MeshBase,
    as_polytopes,
    bare,
    cell_rows,
    has_polytopes,
    joined_polytopes,
    rebuilt,
    record_of,
    require_one_mesh,
)
from meshdp.core.fields import (
    ID_KEYS,
    MIXED,
    KeyPath,
    Record,
    TensorDict,
    Traits,
    find,
    key_name,
    leaves,
    map_items,
)
from meshdp.core.rows import first_column
from meshdp.core.tensor import check_ids
from meshdp.errors import MeshKeyError, MeshTypeError, MeshValueError
from meshdp.faces import joined_faces
from meshdp.geometry import cell_areas
from meshdp.transformations._distribution import rebalance
from meshdp.transformations._slices import matching_patches

UNNAMED_PATCH = "unnamed"


def _joined(
    groups: Sequence[TensorDict], name: str, join: Callable[[list[Tensor]], Tensor]
) -> dict:
    fields = [dict(leaves(data)) for data in groups]
    for i, other in enumerate(fields):
        for path in sorted(fields[0].keys() ^ other.keys()):
            has, lacks = (i, 0) if path in other else (0, i)
            raise MeshKeyError(f"mesh {has} has {name}[{key_name(path)}], but mesh {lacks} doesn't")

    def join_field(path: tuple[str, ...], _: Tensor) -> Tensor:
        return _join_alike([f[path] for f in fields], f"{name}[{key_name(path)}]", join)

    return map_items(groups[0], join_field)


def _join_alike(parts: list[Tensor], what: str, join: Callable = torch.cat) -> Tensor:
    kinds = [(x.dtype, tuple(x.shape[join is torch.cat :])) for x in parts]
    for i, kind in enumerate(kinds):
        if kind != kinds[0]:
            raise MeshValueError(f"{what} is {kinds[0]} in mesh 0, but {kind} in mesh {i}")
    return join(parts)


def _with_ids(groups: list[TensorDict], rows: list[Tensor]) -> list[TensorDict]:
    """Give the meshes that lack a `source_*` field, which others have, the id -1."""
    groups = [data.copy() for data in groups]
    for key in ("patch_id", "source_cell", "source_point"):
        dtypes = [data[key].dtype for data in groups if key in data]
        for data, like in zip(groups, rows):
            if dtypes and key not in data:
                data[key] = torch.full_like(first_column(like), -1, dtype=dtypes[0])
    return groups


def _unite_patches(meshes: Sequence[MeshBase], group: str, each: list[TensorDict]) -> list[str]:
    """Renumber `patch_id` in each mesh's copy of a data group, and return the united names."""
    if not any(record_of(mesh).patch_names for mesh in meshes):
        return []
    united: dict[str, int] = {}
    for mesh, data in zip(meshes, each):
        own = record_of(mesh).patch_names
        is_named = bool(own) and "patch_id" in getattr(mesh, group)
        names = own if is_named or "patch_id" not in data else [UNNAMED_PATCH]
        table = [united.setdefault(name, len(united)) for name in names]
        if "patch_id" in data:
            old = data["patch_id"].long() * is_named
            check_ids(old, len(table), "patch_id")
            data["patch_id"] = torch.tensor(table, dtype=torch.int64, device=mesh.device)[old]
    return list(united)


def _joined_cells(meshes: Sequence[MeshBase]) -> Any:
    starts = list(accumulate((mesh.n_points for mesh in meshes), initial=0))
    if not any(has_polytopes(mesh) for mesh in meshes):
        return _join_alike([mesh.cells + start for mesh, start in zip(meshes, starts)], "cells")
    for i, mesh in enumerate(meshes):
        if (d := mesh.n_manifold_dims) != meshes[0].n_manifold_dims:
            raise MeshValueError(
                f"cells are {meshes[0].n_manifold_dims}D in mesh 0, but {d}D in mesh {i}"
            )
    return joined_polytopes([as_polytopes(mesh) for mesh in meshes], starts)


def _united_traits(tables: list[Mapping[KeyPath, Traits]]) -> dict[KeyPath, Traits]:
    united: dict[KeyPath, Traits] = {}
    for i, table in enumerate(tables):
        for path, theirs in table.items():
            ours = united.get(path, theirs)
            if len({ours.kind, theirs.kind} - {None}) > 1:
                raise MeshValueError(
                    f"field {key_name(path)} is of kind {theirs.kind!r} in mesh {i}, but "
                    f"{ours.kind!r} in an earlier one"
                )
            side = _agreed([ours.acts_on, theirs.acts_on]) or ours.acts_on or theirs.acts_on
            united[path] = Traits._make(a or b for a, b in zip(ours, theirs))._replace(acts_on=side)
    return united


def _agreed(sides: Iterable[str | None]) -> str | None:
    """Unknown if any is, unless those that are known disagree."""
    found = set(sides)
    return (
        MIXED
        if MIXED in found or len(found - {None}) > 1
        else None
        if None in found
        else found.pop()
    )


def united_record(records: Sequence[Record]) -> Record:
    """That of meshes, or of domains, once they are joined."""
    keys = {record.weight for record in records} - {None}
    if len(keys) > 1:
        raise MeshValueError(
            f"the meshes have their weights under different keys: {sorted(map(str, keys))}"
        )
    return Record(
        patch_types={name: kind for r in records[::-1] for name, kind in r.patch_types.items()},
        orientation=_agreed(record.orientation for record in records),
        fields=_united_traits([record.fields for record in records]),
        values=_united_traits([record.values for record in records]),
        weight=next(iter(keys), None),
        is_sample=any(record.is_sample for record in records),
        cloud_dim=max((r.cloud_dim for r in records if r.cloud_dim is not None), default=None),
        n_samples=max(record.n_samples for record in records),
        n_copies=max(record.n_copies for record in records),
        n_times=max(record.n_times for record in records),
    )


def _with_weights(meshes: list[B]) -> list[B]:
    """Beside a subsample, each cell of a whole mesh weighs its own measure."""
    if (key := united_record([record_of(x) for x in meshes]).weight) is None:
        return meshes
    like = [x for mesh in meshes if (x := find(mesh.cell_data, key)) is not None]
    return [
        mesh.with_data(cell_data=mesh.cell_data.copy().set(key, cell_areas(mesh).to(like[0].dtype)))
        if like and find(mesh.cell_data, key) is None and not record_of(mesh).is_sample
        else mesh
        for mesh in meshes
    ]


def merge(meshes: Iterable[B], *, global_data_strategy: str = "stack") -> B:
    """Join meshes in order, without welding. If any is sharded, so is the result.

    They must agree on dimensions, dtypes, field keys and kinds. The orientation is theirs if they
    agree. Patches are united by name; if only some meshes have them, the others' cells form the
    patch "unnamed". Rows move, to keep dense order.

    Parameters
    ----------
    global_data_strategy : "stack" or "first"
        Stack global fields along a new first dimension, or keep the first mesh's.
    """
    meshes = list(meshes)
    if not meshes:
        raise MeshValueError("merge needs at least one mesh")
    for i, mesh in enumerate(meshes):
        if not isinstance(mesh, MeshBase | DomainBase):
            raise MeshTypeError(f"merge takes meshes, but item {i} is a {type(mesh).__name__}")
        require_one_mesh(mesh, "merge")
    require_choice(global_data_strategy, "global_data_strategy", ("stack", "first"))
    meshes = _with_weights(meshes)
    point_data = _with_ids([m.point_data for m in meshes], [m.points for m in meshes])
    cell_data = _with_ids([m.cell_data for m in meshes], [cell_rows(m) for m in meshes])
    if "patch_id" in cell_data[0]:
        patch_names = _unite_patches(meshes, "cell_data", cell_data)
    else:  # a cloud or a graph has it on its points
        patch_names = _unite_patches(meshes, "point_data", point_data)
    global_data: Any = meshes[0].global_data
    if global_data_strategy == "stack":
        global_data = _joined([m.global_data for m in meshes], "global_data", torch.stack)
    record = united_record([record_of(x) for x in [x for x in meshes if x.n_points] or meshes])
    types = {name: kind for x in meshes[::-1] for name, kind in record_of(x).patch_types.items()}
    return rebuilt(
        meshes[0],
        points=_join_alike([mesh.points for mesh in meshes], "points"),
        cells=_joined_cells(meshes),
        point_data=_joined(point_data, "point_data", torch.cat),
        cell_data=_joined(cell_data, "cell_data", torch.cat),
        global_data=global_data,
        record=record._replace(patch_names=patch_names, patch_types=types),
        **joined_faces(meshes),
    )


def _shared_fields(meshes: Sequence[MeshBase], group: str) -> list[dict]:
    """Each mesh's ids, and the fields that all which have rows have alike, in one dtype."""
    groups = [getattr(mesh, group) for mesh in meshes]
    held = [dict(leaves(data)) for data in groups]
    filled = [fields for fields, data in zip(held, groups) if data.shape[0]] or held
    shared, left = {}, set()
    for path in sorted(set().union(*filled) - set(ID_KEYS)):
        found = [fields[path] for fields in filled if path in fields]
        if len(found) == len(filled) and len({x.shape[1:] for x in found}) == 1:
            shared[path] = found[0][:0].to(reduce(torch.promote_types, (x.dtype for x in found)))
        else:
            left.add(key_name(path))
    if left:
        warn(f"the boundaries don't all have {group} {', '.join(sorted(left))}, which is left out")
    return [
        {path: fields[path].long() for path in ID_KEYS if path in fields}
        | {path: fields[path].to(x.dtype) if len(data) else x for path, x in shared.items()}
        for fields, data in zip(held, groups)
    ]


def merge_boundaries(
    domain: DomainBase, names: str | Iterable[str] | None = None, *, preserve_data: bool = True
) -> Any:
    """One mesh of the boundaries, in even shards, with a patch for each and the domain's globals.

    Nothing is welded: `clean()` does that.

    Parameters
    ----------
    names : names or glob patterns, optional
        The boundaries to take. All by default.
    preserve_data : bool
        Whether to keep the fields that they all have. A warning names the others.
    """
    chosen = domain.boundary_names
    if names is not None:
        chosen = [chosen[i] for i in matching_patches(chosen, names)]
    if not chosen:
        raise MeshValueError("the domain has no boundaries to merge")
    meshes = [domain.boundaries[name] for name in chosen]
    meshes = _with_weights(meshes) if preserve_data else [bare(mesh) for mesh in meshes]
    dtype = reduce(torch.promote_types, (mesh.points.dtype for mesh in meshes))
    groups = (_shared_fields(meshes, group) for group in ("point_data", "cell_data"))
    patches = []
    for name, mesh, point_data, cell_data in zip(chosen, meshes, *groups):
        ids = torch.zeros_like(first_column(cell_rows(mesh)), dtype=torch.int64)
        kinds = set(mesh.patch_types or record_of(mesh).patch_types.values())
        types = {name: str(*kinds)} if len(kinds) == 1 and all(kinds) else {}
        record = record_of(mesh)._replace(
            patch_names=[name], patch_types=types, values=record_of(domain).values
        )
        patches.append(
            rebuilt(
                mesh,
                points=mesh.points.to(dtype),
                point_data=point_data,
                cell_data=cell_data | {("patch_id",): ids},
                global_data=domain.global_data,
                record=record,
            )
        )
    return rebalance(merge(patches, global_data_strategy="first"))
