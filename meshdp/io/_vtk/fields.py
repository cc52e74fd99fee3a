"""A mesh's fields as VTK's flat tables, and back.

What the tables can't express (nested keys, shapes, dtypes, points in 2D, the record) goes in one
JSON string of field data, which is there only if it is needed.
"""

import json
import math
from typing import Any

import numpy as np
import torch

from meshdp.core import warn
from meshdp.core.cells import MeshBase, record_of
from meshdp.core.fields import GROUPS, entries, is_non_tensor, key_name
from meshdp.core.files import NPY_TYPES, dtype_name
from meshdp.errors import MeshTypeError
from meshdp.io._pieces import Piece
from meshdp.io._sections import own_rows, parsed_note, stored_record
from meshdp.io._vtk.block import NOTES

_PATCH_NAMES = "patch_names"


def tables_of(mesh: MeshBase, slash: str = "/") -> list[dict[str, Any]]:
    """The three data groups by name: this rank's rows in 1 or 2 dimensions, or lists of text.

    `slash` joins a nested key's names, and takes the place of any slash in them.
    """
    notes: dict[str, Any] = {} if mesh.n_spatial_dims == 3 else {"dims": mesh.n_spatial_dims}
    groups = []
    for group in GROUPS:
        is_global = group == "global_data"
        tables: dict[str, Any] = {}
        if is_global and record_of(mesh).patch_names:
            tables[_PATCH_NAMES] = list(mesh.patch_names)
        for key, x in entries(getattr(mesh, group)):
            name = "/".join(key).replace("/", slash) or "_"
            while name in tables or name == NOTES:
                name += "_"
            tables[name], note = _table(x, key, is_global)
            if note := note | ({} if key == (name,) else {"key": key}):
                notes.setdefault(group, {})[name] = note
        groups.append(tables)
    if record := stored_record(mesh):
        notes["record"] = record
    if notes:
        groups[2][NOTES] = [json.dumps(notes)]
    return groups


def _table(x: Any, key: tuple[str, ...], is_global: bool) -> tuple[Any, dict]:
    if is_non_tensor(x):
        value = x.tolist()
        texts = list(value) if isinstance(value, list) else [value]
        if not all(isinstance(text, str) for text in texts):
            raise MeshTypeError(f"VTK can't hold {key_name(key)}: it is not plain text")
        return texts, {"list": True} if len(texts) == 1 and isinstance(value, list) else {}
    if x.is_complex() or 0 in x.shape[1:]:
        raise MeshTypeError(f"VTK can't hold {key_name(key)}, which is complex or has no columns")
    rows = np.atleast_1d(own_rows(x))
    width = math.prod(rows.shape[1:])
    table = rows.reshape((len(rows),) if width == 1 else (len(rows), width))
    table = table.astype(np.uint8) if table.dtype == bool else table
    note: dict[str, Any] = {}
    if table.dtype.name != dtype_name(x.dtype):
        note["dtype"] = dtype_name(x.dtype)
    if table.ndim != x.ndim:
        note["shape"] = list(x.shape if is_global else x.shape[1:])
    return table, note


def notes_in(global_data: dict[str, Any]) -> dict[str, Any]:
    texts = global_data.get(NOTES)
    return parsed_note(texts[0]) if isinstance(texts, list) and texts else {}


def noted_keys(notes: dict[str, Any], group: str) -> dict[str, tuple[str, ...]]:
    """The keys that `restore` gives to tables of other names."""
    return {
        name: tuple(note["key"]) for name, note in notes.get(group, {}).items() if "key" in note
    }


def restore(piece: Piece) -> None:
    """Undo `tables_of` in place, as far as the notes still fit the arrays."""
    notes = notes_in(piece.global_data)
    piece.global_data.pop(NOTES, None)
    piece.take_record(notes)
    if isinstance(piece.global_data.get(_PATCH_NAMES), list):
        piece.patch_names = piece.global_data.pop(_PATCH_NAMES)
    if notes.get("dims") in (1, 2) and not piece.points[:, notes["dims"] :].any():
        piece.points = piece.points[:, : notes["dims"]]
    for group in GROUPS:
        data, is_global = {}, group == "global_data"
        for name, x in getattr(piece, group).items():
            note = notes.get(group, {}).get(name, {})
            key = tuple(note["key"]) if "key" in note else name
            if isinstance(x, list) and not is_global:
                warn(f"{group}[{name!r}] is text, so it is left out")
            elif isinstance(x, list):
                data[key] = x[0] if len(x) == 1 and not note.get("list") else x
            else:
                data[key] = _restored(x, note, () if is_global else x.shape[:1])
        setattr(piece, group, data)


def _restored(x: np.ndarray, note: dict, rows: tuple[int, ...]) -> Any:
    if "shape" in note and math.prod(shape := (*rows, *note["shape"])) == x.size:
        x = x.reshape(shape)
    if note.get("dtype") in NPY_TYPES:
        return torch.tensor(x, device="cpu").to(getattr(torch, note["dtype"]))
    return x
