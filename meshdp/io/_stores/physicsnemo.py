"""PhysicsNeMo's meshes and domains as trees of names, which its memmap and Zarr stores share."""

import json
from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.core import warn
from meshdp.core.cells import (
    INTERIOR,
    WEIGHT,
    DomainBase,
    MeshBase,
    first_part,
    parts_of,
    ranks_of,
    record_of,
)
from meshdp.core.fields import (
    GROUPS,
    Record,
    is_non_tensor,
    key_name,
    record_as_json,
    record_from_json,
)
from meshdp.core.files import located
from meshdp.errors import MeshFileError
from meshdp.io._ranges import MEASURE, RawArray, Stored, StoredMesh, Value, rename
from meshdp.io._stores.values import json_value, require_storable
from meshdp.transformations import split

DEEPEST = 32
_PATCH_NAMES, _RECORD, _BOUNDARIES = "patch_names", "meshdp_record", "boundaries"
_MEMBERS = "points", "cells", *GROUPS


class Node(NamedTuple):
    """A level that is to be written. Its entries are Nodes, tensors and Values."""

    entries: dict[str, Any]
    batch_size: list[int]
    kind: str = "TensorDict"  # or "Mesh" or "DomainMesh"


def is_needed(path: tuple[str, ...]) -> bool:
    """Whether a key may hold part of a mesh, unlike a cache."""
    inner = path[1:] if path[0] == INTERIOR else path[2:] if path[0] == _BOUNDARIES else path
    return not inner or inner[0] in _MEMBERS


def tree_of(mesh: MeshBase | DomainBase, renames: bool = True) -> Node:
    """With the cells split. If `renames`, weights go under their name. A collective."""
    parts = {name: split(part) for name, part in parts_of(mesh).items()}
    with ranks_of(first_part(mesh)).agreed():
        nodes = {name: _mesh_node(part, renames) for name, part in parts.items()}
        if not isinstance(mesh, DomainBase):
            return nodes[""]
        entries = {INTERIOR: nodes.pop(INTERIOR)} if INTERIOR in nodes else {}
        entries[_BOUNDARIES] = Node(nodes, [])
        return Node(entries | {"global_data": _global_node(mesh)}, [], "DomainMesh")


def _node(x: Any, path: tuple[str, ...] = ()) -> Any:
    if isinstance(x, Tensor):
        require_storable(x, key_name(path))
        return x
    if is_non_tensor(x):
        return Value(json_value(x.tolist(), key_name(path)))
    return Node({key: _node(x.get(key), (*path, key)) for key in sorted(x.keys())}, [*x.batch_size])


def _global_node(holder: MeshBase | DomainBase) -> Node:
    """The patch names and the record go among the global data, as text."""
    node, record = _node(holder.global_data), record_of(holder)
    if record.patch_names:
        node.entries[_PATCH_NAMES] = Value(record.patch_names)
    if (entries := record_as_json(record)) or WEIGHT in getattr(holder, "cell_data", ()):
        node.entries[_RECORD] = Value(json.dumps(entries))
    return node


def _record_in(values: dict) -> Record:
    """Takes what `_global_node` added out of the global data."""
    names, text = (getattr(values.get(key), "value", None) for key in (_PATCH_NAMES, _RECORD))
    names = (
        [str(name) for name in values.pop(_PATCH_NAMES).value] if isinstance(names, list) else []
    )
    try:
        entries = json.loads(values.pop(_RECORD).value) if isinstance(text, str) else {}
    except ValueError:
        entries = text
    return record_from_json(entries, names)


def _mesh_node(mesh: MeshBase, renames: bool) -> Node:
    groups = {name: _node(getattr(mesh, name)) for name in GROUPS[:2]}
    groups["global_data"] = _global_node(mesh)
    for name in GROUPS[:2] if renames else ():
        rename(groups[name].entries, WEIGHT, MEASURE)
    sizes = {"cell": [mesh.n_cells], "point": [mesh.n_points], "topology": []}
    cache = Node({name: Node({}, size) for name, size in sizes.items()}, [])
    return Node({"points": mesh.points, "cells": mesh.cells, **groups, "_cache": cache}, [], "Mesh")


def stored_of(tree: dict, renames: bool = True) -> Stored:
    """From a nested dict of arrays and Values."""
    if "points" in tree or not {INTERIOR, _BOUNDARIES} & tree.keys():
        stored = Stored({"": _stored_mesh(tree, "not a mesh: it")}, {})
    else:
        boundaries = _group(tree, _BOUNDARIES)
        if {"", INTERIOR} & boundaries.keys():
            raise MeshFileError(f"a boundary can't be named {INTERIOR!r}, or have no name")
        trees = {INTERIOR: tree[INTERIOR]} if isinstance(tree.get(INTERIOR), dict) else {}
        trees |= {name: _group(boundaries, name) for name in sorted(boundaries)}
        if not trees:
            raise MeshFileError("the domain has no interior and no boundaries")
        parts = {name: _stored_mesh(x, f"{name!r} is no mesh: it") for name, x in trees.items()}
        stored = Stored(parts, values := _group(tree, "global_data"), record=_record_in(values))
    for part in stored.parts.values() if renames else ():
        part.take_their_weights()
    return stored


def _group(tree: dict, name: str) -> dict:
    found = tree.get(name, {})
    if isinstance(found, Value) and found.value is None:
        return {}
    if not isinstance(found, dict):
        raise MeshFileError(f"{name!r} is not a group")
    return found


def _stored_mesh(tree: dict, fault: str) -> StoredMesh:
    points = tree.get("points")
    cells = tree.get("cells", RawArray(located("cells"), torch.int64, (0, 1)))
    if points is None or not all(len(getattr(x, "shape", ())) == 2 for x in (points, cells)):
        raise MeshFileError(f"{fault} needs 2-D 'points', and 'cells' or none")
    if not points.shape[1] or not cells.shape[1]:
        raise MeshFileError("the points and the cells need at least one column")
    is_integer = not (cells.dtype.is_floating_point or cells.dtype.is_complex)
    if cells.shape[0] and (cells.dtype == torch.bool or not is_integer):
        raise MeshFileError(f"the cells must be integers, got {cells.dtype}")
    data = {name: _group(tree, name) for name in GROUPS}
    for name, rows in zip(GROUPS, (points, cells)):
        _check_fields(data[name], rows.shape[0], name)
    is_recorded = _RECORD in data["global_data"]
    return StoredMesh(points, cells, data, _record_in(data["global_data"]), is_recorded=is_recorded)


def _check_fields(fields: dict, n_rows: int, where: str) -> None:
    for key, x in list(fields.items()):
        if isinstance(x, dict):
            _check_fields(x, n_rows, f"{where}/{key}")
        elif isinstance(x, Value):
            warn(f"{where}/{key} is no tensor, so it isn't read")
            del fields[key]
        elif x.shape[:1] != (n_rows,):
            raise MeshFileError(f"{f'{where}/{key}'!r} has shape {x.shape}, not {n_rows} rows")
