"""Writing a mesh as a `.mdp` directory."""

import os
import secrets
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDict, is_non_tensor
from torch import Tensor

from meshdp.core import checked_path
from meshdp.core.cells import MeshBase, PolytopeMesh, cells_of, ranks_of, signature_of
from meshdp.core.comm import Group
from meshdp.core.fields import GROUPS, key_name
from meshdp.core.files import NPY_TYPES, OutputKind, dtype_name, json_value, staged
from meshdp.core.tensor import is_sharded, layout_of, unwrap
from meshdp.errors import MeshTypeError, MeshValueError
from meshdp.storage import _arrays
from meshdp.storage._arrays import Array, npy_header
from meshdp.storage._cells import stored_parts
from meshdp.storage._manifest import ARRAY_FILE, NAME, SIGNATURE, Manifest, Value, encode, is_pmsh

_OTHER_FORMATS = (".vtp", ".vtu", ".pvtp", ".pvtu", ".vtk", ".stl", ".obj", ".ply", ".gz")


def save(mesh: MeshBase, path: str | os.PathLike, *, overwrite: bool = False) -> None:
    """Write the mesh as a `.mdp` directory, which `load` reads on any number of ranks.

    Points, cells, patch names and nested fields of any name, shape and dtype are kept exactly,
    and so is text in `global_data`. If the write fails or is killed, an old mesh stays whole.

    Parameters
    ----------
    path : path
        On a file system that all ranks share. Its folder must exist. A `.pmsh` is handed to
        `write`.
    overwrite : bool
        Whether to replace a `.mdp` mesh. Nothing else is ever replaced.

    Notes
    -----
    Each rank writes its own rows, and only checksums are communicated. The arrays' bytes don't
    depend on the rank count. `global_data` is rank 0's.
    """
    if is_pmsh(path):
        return import_module("meshdp.io").write(mesh, path, overwrite=overwrite)
    group = ranks_of(mesh)
    with group.agreed():
        path = checked_path(path)
        if path.suffix.lower() in _OTHER_FORMATS:
            raise MeshValueError(f"save writes .mdp; use meshdp.write for {path}")
        signature = signature_of(mesh) | {"the path": str(path)}
    group.require_same_entries(signature)
    with torch.no_grad():
        mesh = mesh.replace()  # lays out fields that were assigned as plain tensors
    token = group.once(lambda: secrets.token_hex(8))
    parts = stored_parts(cells_of(mesh)) if isinstance(mesh, PolytopeMesh) else {}
    with group.agreed():
        manifest, tensors = _describe(mesh, parts, token)
    with staged(path, group, overwrite, _OUTPUT) as folder:
        group.once(folder.mkdir)
        _write_arrays(manifest, tensors, folder, group)
        group.once(lambda: (folder / NAME).write_bytes(encode(manifest)))


def _our_files(folder: Path) -> list[str]:
    return [name for name in os.listdir(folder) if ARRAY_FILE.fullmatch(name)]


def _is_mdp(folder: Path) -> bool:
    """Whether it has our manifest, or is a damaged mesh: our arrays and nothing foreign."""
    if not folder.is_dir():
        return False
    with suppress(OSError), open(folder / NAME, "rb") as file:
        if SIGNATURE.match(file.read(64)):
            return True
    return set(os.listdir(folder)) - {NAME} == set(_our_files(folder)) != set()


_OUTPUT = OutputKind(".mdp mesh", _is_mdp, _our_files, head=NAME)


def _describe(
    mesh: MeshBase, parts: dict[str, Tensor], token: str
) -> tuple[Manifest, dict[str, Tensor]]:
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
    if isinstance(mesh, PolytopeMesh):
        lists = {name: array(x, name) for name, x in parts.items()}
        cells = lists.pop("types")
    else:
        lists, cells = (
            {},
            array(mesh.cells, "cells", torch.int32 if mesh.n_points <= 1 << 31 else torch.int64),
        )
    data = {name: tree(getattr(mesh, name), name, ()) for name in GROUPS}
    return Manifest(
        points, cells, data, mesh.patch_names, lists=lists, dim=mesh.n_manifold_dims
    ), tensors


def _write_arrays(
    manifest: Manifest, tensors: dict[str, Tensor], folder: Path, group: Group
) -> None:
    """Write this rank's rows, and fill in the manifest's checksums on rank 0."""
    arrays, fragments = [array for _, array in manifest.arrays()], []
    for array in arrays:
        x = tensors[array.file].detach()
        start = layout_of(x).start if is_sharded(x) else 0
        rows = unwrap(x) if is_sharded(x) or group.rank == 0 else x.new_empty(0)
        fragments.append(_arrays.write_array(folder, array, rows, start, group))
    by_rank = group.all_gather_objects(fragments)
    for array, parts in zip(arrays, zip(*by_rank)) if group.rank == 0 else ():
        array.checksums = _arrays.join_checksums(array, (f for part in parts for f in part))
