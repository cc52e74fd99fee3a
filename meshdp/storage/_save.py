"""Writing a mesh as a `.mdp` directory."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from tensordict import TensorDict, is_non_tensor
from torch import Tensor

from meshdp._arguments import checked_path
from meshdp.comm._group import Group
from meshdp.errors import MeshOSError, MeshTypeError, MeshValueError
from meshdp.fields._access import GROUPS, key_name
from meshdp.sharded._placement import is_sharded, layout_of, unwrap
from meshdp.storage import _arrays
from meshdp.storage._arrays import NPY_TYPES, Array, dtype_name, npy_header
from meshdp.storage._files import os_errors
from meshdp.storage._manifest import Manifest, Value, encode
from meshdp.storage._transaction import Transaction

if TYPE_CHECKING:
    from meshdp.mesh import Mesh

_OTHER_FORMATS = (".vtp", ".vtu", ".pvtp", ".pvtu", ".vtk", ".stl", ".obj", ".ply", ".pmsh", ".gz")


def save(mesh: Mesh, path: str | os.PathLike, *, overwrite: bool = False) -> None:
    """Write the mesh as a `.mdp` directory, which `Mesh.load` reads on any number of ranks.

    Points, cells, patch names and nested fields of any name, shape and dtype are kept exactly,
    and so is text in `global_data`. If the write fails or is killed, an old mesh stays whole.

    Parameters
    ----------
    path : path
        On a file system that all ranks share. Its folder must exist.
    overwrite : bool
        Whether to replace a `.mdp` mesh. Nothing else is ever replaced.

    Notes
    -----
    Each rank writes its own rows, and only checksums are communicated. The arrays' bytes don't
    depend on the rank count. `global_data` is rank 0's.
    """
    group = mesh._group
    with group.agreed():
        path = checked_path(path)
        if path.suffix.lower() in _OTHER_FORMATS:
            raise MeshValueError(f"save writes .mdp; use meshdp.write for {path}")
        signature = mesh._signature() | {"the path": str(path)}
    group.require_same_entries(signature)
    with torch.no_grad():
        mesh = mesh.replace()  # lays out fields that were assigned as plain tensors
    transaction = Transaction(path)
    token = group.broadcast_object(transaction.token)
    with group.agreed():
        manifest, tensors = _describe(mesh, token)
    try:
        with group.agreed(), os_errors("write", path):
            if group.rank == 0:
                transaction.begin(overwrite)
                transaction.create(tensors)
        folder = group.broadcast_object(transaction.folder)
        _write_arrays(manifest, tensors, folder, path, group)
        with group.agreed(), os_errors("write", path):
            if group.rank == 0:
                transaction.commit(encode(manifest), tensors)
    except MeshOSError:
        transaction.close()
        group.barrier()  # no rank goes on while the failed write's files remain
        raise
    finally:
        transaction.close()


def _describe(mesh: Mesh, token: str) -> tuple[Manifest, dict[str, Tensor]]:
    """The manifest, without its checksums, and the tensor for each file."""
    tensors: dict[str, Tensor] = {}

    def array(x: Tensor, what: str, dtype: torch.dtype | None = None) -> Array:
        dtype, shape, file = dtype or x.dtype, tuple(x.shape), f"{token}-{len(tensors)}.npy"
        if dtype_name(dtype) not in NPY_TYPES or x.layout != torch.strided:
            raise MeshTypeError(f"{what} can't be stored: it is {x.dtype}, {x.layout}")
        tensors[file] = x
        return Array(file, dtype, shape, len(npy_header(dtype, shape)), _arrays.BLOCK_BYTES)

    def tree(data: TensorDict, name: str, path: tuple[str, ...]) -> dict:
        found: dict[str, Any] = {}
        for key in sorted(data.keys()):
            node, what = data.get(key), f"{name}[{key_name((*path, key))}]"
            if isinstance(node, Tensor):
                found[key] = array(node, what)
            elif is_non_tensor(node):
                found[key] = Value(json_value(node.tolist(), what))
            else:
                found[key] = tree(node, name, (*path, key))
        return found

    points = array(mesh.points, "points")
    cells = array(mesh.cells, "cells", torch.int32 if mesh.n_points <= 1 << 31 else torch.int64)
    data = {name: tree(getattr(mesh, name), name, ()) for name in GROUPS}
    return Manifest(points, cells, data, mesh.patch_names), tensors


def json_value(value: Any, what: str) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    try:
        if json.loads(json.dumps(value, allow_nan=False)) == value:
            return value
    except (TypeError, ValueError):
        pass
    raise MeshTypeError(
        f"{what} can't be stored: this {type(value).__name__} is not a tensor, text, or JSON data"
    )


def _write_arrays(
    manifest: Manifest, tensors: dict[str, Tensor], folder: Path, path: Path, group: Group
) -> None:
    """Write this rank's rows, and fill in the manifest's checksums on rank 0."""
    arrays = [array for _, array in manifest.arrays()]
    first, fragments = group.rank == 0, []
    with group.agreed(), os_errors("write", path):
        if not folder.is_dir():
            raise MeshOSError(
                f"can't write {path}: rank {group.rank} doesn't see the folder that rank 0 made. "
                "All ranks must share a file system"
            )
        for array in arrays:
            x, start = tensors[array.file].detach(), 0
            if is_sharded(x):
                x, start = unwrap(x), layout_of(x).start
            elif not first:
                x = x.new_empty(0)
            fragments.append(_arrays.write_rows(folder, array, x, start, first))
    by_rank = group.all_gather_objects(fragments)
    if first:
        for array, parts in zip(arrays, zip(*by_rank)):
            array.checksums = _arrays.join_checksums(array, (f for part in parts for f in part))
