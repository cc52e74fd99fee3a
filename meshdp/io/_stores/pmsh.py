"""PhysicsNeMo's `.pmsh`, a TensorDict memmap directory, read and written by range.

Each level is a folder. Its `meta.json` gives the dtype and shape of each raw `KEY.memmap` file,
and the type of each subfolder. A tensorclass keeps its fields one level down, in `_tensordict`.
TensorDict's own loader maps whole files and skips missing ones, so it isn't used.
"""

import json
import math
import re
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from tensordict import NonTensorData, is_non_tensor
from torch import Tensor

from meshdp.core.cells import ranks_of
from meshdp.core.comm import as_bytes
from meshdp.core.fields import GROUPS
from meshdp.core.files import NPY_TYPES, OutputKind, agreed_on, json_value
from meshdp.core.rows import Layout
from meshdp.core.tensor import is_sharded, unwrap, wrap
from meshdp.errors import MeshFileError, MeshValueError
from meshdp.io._pieces import FileInfo, Request, file_info, nested
from meshdp.io._sections import Rows, write_sections
from meshdp.mesh import Mesh

_META, _INNER, _PATCH_NAMES = "meta.json", "_tensordict", "patch_names"
_MESH_TYPE = "<class 'physicsnemo.mesh.mesh.Mesh'>"
_GROUP_TYPE = "<class 'tensordict._td.TensorDict'>"
_TEXT_TYPE = "<class 'tensordict.tensorclass.NonTensorData'>"
_RESERVED = "shape", "device", "_type", _META
_DEEPEST = 32


class _Stored(NamedTuple):
    file: Path
    dtype: torch.dtype
    shape: tuple[int, ...]

    def read(self, rows: Layout | None = None) -> Tensor:
        if rows is not None and self.shape[:1] != (rows.total,):
            raise MeshFileError(f"{self.file.name} has shape {self.shape}, not {rows.total} rows")
        shape = self.shape if rows is None else (rows.n_local, *self.shape[1:])
        out = torch.empty(shape, dtype=self.dtype, device="cpu")
        if out.numel():
            with open(self.file, "rb") as file:
                file.seek(0 if rows is None else rows.start * out[0].nbytes)
                if file.readinto(as_bytes(out).numpy().data) != out.nbytes:
                    raise MeshFileError(f"{self.file.name} is truncated")
        return out.view(torch.uint8) != 0 if self.dtype == torch.bool else out


def _file_name(key: str) -> str:
    """TensorDict's escapes, after which no key leads out of its folder."""
    if key in ("", ".", ".."):
        return "%2E" * len(key) or "%"
    return re.sub(r'[\x00-\x20\x7f/<>:"|?*\\%]', lambda found: f"%{ord(found[0]):02X}", key)


def _child(folder: Path, key: str, suffix: str = "") -> Path:
    """Older TensorDict releases didn't escape keys."""
    escaped = folder / (_file_name(key) + suffix)
    is_plain = re.fullmatch(r"[^/\\\0]+", key) and key not in (".", "..")
    plain = folder / (key + suffix)
    return plain if is_plain and not escaped.exists() and plain.exists() else escaped


def _meta(folder: Path) -> dict:
    if not (folder / _META).is_file():
        raise MeshFileError(f"not a whole TensorDict directory: {folder.name}/{_META} is missing")
    try:
        meta = json.loads((folder / _META).read_bytes())
    except ValueError as error:
        raise MeshFileError(f"{folder.name}/{_META} is truncated or damaged: {error}") from None
    if not isinstance(meta, dict):
        raise MeshFileError(f"{folder.name}/{_META} is not a JSON object")
    return meta


def _listed(folder: Path, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each leaf with its key: a `_Stored` of checked size, or NonTensorData."""
    meta = _meta(folder)
    if len(path) > _DEEPEST:
        raise MeshFileError(f"fields are nested over {_DEEPEST} deep")
    if "NonTensor" in str(meta.get("_type")):
        if "data" in meta and meta["data"] != "pickle.pkl":
            yield path, NonTensorData(meta["data"])
        else:
            warnings.warn(f"{'/'.join(path)} is pickled, so it isn't read", stacklevel=2)
        return
    if _INNER not in meta and (folder / _INNER).is_dir():
        folder, meta = folder / _INNER, _meta(folder / _INNER)
    for key, entry in meta.items():
        if not isinstance(entry, dict) or not (path or key in ("points", "cells", *GROUPS)):
            continue
        if "type" in entry:
            yield from _listed(_child(folder, key), (*path, key))
        else:
            yield (*path, key), _stored(_child(folder, key, ".memmap"), entry)


def _stored(file: Path, entry: dict) -> _Stored:
    name, shape = str(entry.get("dtype")).removeprefix("torch."), entry.get("shape")
    is_shape = isinstance(shape, list) and all(type(n) is int and n >= 0 for n in shape)
    if name not in NPY_TYPES or not is_shape or entry.get("is_nested"):
        raise MeshFileError(f"{file.name} is not a plain tensor: {entry}")
    stored = _Stored(file, getattr(torch, name), tuple(entry["shape"]))
    expected = math.prod(stored.shape) * stored.dtype.itemsize
    if expected and not file.is_file():
        raise MeshFileError(f"{file.name} is missing")
    if expected and (size := file.stat().st_size) != expected:
        raise MeshFileError(f"{file.name} is truncated or damaged: {size} bytes, not {expected}")
    return stored


def _contents(path: Path) -> tuple[_Stored, _Stored, list[dict], list[str]]:
    """The points, the cells, the three groups by flat keys, and the patch names."""
    found = dict(_listed(path))
    points = found.get(("points",))
    cells = found.get(("cells",), _Stored(path, torch.int64, (0, 1)))
    if not all(isinstance(x, _Stored) and len(x.shape) == 2 for x in (points, cells)):
        raise MeshFileError("not a mesh: it needs 2-D 'points', and 'cells' or none")
    assert points is not None
    if not points.shape[1] or not cells.shape[1]:
        raise MeshFileError("the points and the cells need at least one column")
    data = [{key[1:]: x for key, x in found.items() if key[0] == g and key[1:]} for g in GROUPS]
    for name, fields in zip(GROUPS[:2], data):
        for key in [key for key, x in fields.items() if not isinstance(x, _Stored)]:
            warnings.warn(f"{name}/{'/'.join(key)} is no tensor, so it isn't read", stacklevel=2)
            del fields[key]
    entry: Any = data[2].get((_PATCH_NAMES,))
    names = entry.tolist() if is_non_tensor(entry) else None
    if not isinstance(names, list):
        return points, cells, data, []
    del data[2][_PATCH_NAMES,]
    return points, cells, data, [str(name) for name in names]


def start(path: Path, request: Request) -> Callable[[], Mesh]:
    points, cells, data, names = _contents(path)
    rows = [Layout.even(request.group, x.shape[0]) for x in (points, cells)]
    shape = [wrap(x.read(layout), layout) for x, layout in zip((points, cells), rows)]
    fields = [
        {key: wrap(x.read(layout), layout) for key, x in each.items() if request.wants(key)}
        for each, layout in zip(data, rows)
    ]
    fields.append({key: x.read() if isinstance(x, _Stored) else x for key, x in data[2].items()})
    return partial(Mesh, *shape, *map(nested, fields), patch_names=names)


def describe(path: Path) -> FileInfo:
    points, cells, data, names = _contents(path)
    return file_info((points.shape[0], cells.shape[0]), data, names)


def write(mesh: Mesh, path: Path) -> None:
    """Patch names go in `global_data["patch_names"]`."""
    metas: dict[Path, dict] = {path: {"_type": _MESH_TYPE}}
    tensors: dict[Path, Tensor] = {}

    def add(folder: Path, entries: dict[str, Any], batch: list[int]) -> None:
        meta = metas[folder] = {"shape": batch, "device": "cpu", "_type": _GROUP_TYPE}
        for key, x in sorted(entries.items()):
            if key in _RESERVED:
                raise MeshValueError(f".pmsh can't hold a field named {key!r}; rename it")
            if isinstance(x, Tensor):
                meta[key] = {"device": "cpu", "shape": list(x.shape), "dtype": str(x.dtype)}
                tensors[folder / f"{_file_name(key)}.memmap"] = x
            elif is_non_tensor(x):
                meta[key], value = {"type": "NonTensorData"}, json_value(x.tolist(), repr(key))
                metas[folder / _file_name(key)] = {"_type": _TEXT_TYPE, "data": value}
            else:
                meta[key] = {"type": "TensorDict"}
                add(
                    folder / _file_name(key), {k: x.get(k) for k in list(x.keys())}, [*x.batch_size]
                )

    global_data = mesh.global_data.copy()
    if mesh.patch_names:
        global_data[_PATCH_NAMES] = NonTensorData(mesh.patch_names)
    parts = mesh.points, mesh.cells, mesh.point_data, mesh.cell_data, global_data
    group = ranks_of(mesh)
    with agreed_on(path.name, group):
        add(path / _INNER, dict(zip(("points", "cells", *GROUPS), parts)), [])
        for folder, meta in metas.items() if group.rank == 0 else ():
            folder.mkdir()
            (folder / _META).write_text(json.dumps(meta))
    for file, x in tensors.items():
        if x.numel():
            data: Any = as_bytes(unwrap(x)).cpu().numpy().data
            section = Rows([data], len(data)) if is_sharded(x) or group.rank == 0 else Rows([], 0)
            write_sections(file, group, [section])


OUTPUT = OutputKind(".pmsh mesh", lambda path: (path / _META).exists() or (path / _INNER).is_dir())
