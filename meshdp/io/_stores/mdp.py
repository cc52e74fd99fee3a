"""The format module of `.mdp`: an array in each file, and a manifest that commits them."""

import secrets
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from meshdp.core.cells import (
    INTERIOR,
    DomainBase,
    MeshBase,
    as_parts,
    cells_of,
    face_fields_of,
    first_part,
    has_polytopes,
    parts_of,
    ranks_of,
    record_of,
    rim_of,
    traits_of,
    trusted,
)
from meshdp.core.comm import Group, as_bytes
from meshdp.core.fields import (
    GROUPS,
    Record,
    TensorDict,
    Traits,
    as_path,
    entries,
    is_non_tensor,
    key_name,
    leaves,
    record_as_json,
)
from meshdp.core.files import Location, OutputKind, names_in
from meshdp.core.tensor import is_sharded, layout_of, unwrap
from meshdp.io._pieces import Request, bundled
from meshdp.io._ranges import Span, Stored, StoredMesh, Timed, Value, stored_parts
from meshdp.io._stores.arrays import Array, block_bytes_of, join_checksums, npy_header, write_array
from meshdp.io._stores.manifest import ARRAY_FILE, NAME, SIGNATURE, encode, read_manifest
from meshdp.io._stores.values import json_value, require_storable
from meshdp.mesh import Mesh

MOST_BUNDLED_ROWS = 1 << 20  # of one boundary, as joining them makes a copy


def read(path: Location, request: Request) -> Stored:
    return read_manifest(path)


def _our_files(folder: Location) -> list[str]:
    return [name for name in names_in(folder, folders=False) if ARRAY_FILE.fullmatch(name)]


def _is_mdp(folder: Location) -> bool:
    """Whether it has our manifest, or is a damaged mesh: our arrays and nothing foreign."""
    if not folder.is_dir():
        return False
    with suppress(OSError), (folder / NAME).open("rb") as file:
        if SIGNATURE.match(file.read(64)):
            return True
    return {path.name for path in folder.iterdir()} - {NAME} == set(_our_files(folder)) != set()


OUTPUT = OutputKind(".mdp mesh", _is_mdp, _our_files, head=NAME)


def write(mesh: MeshBase | DomainBase, path: Location) -> None:
    group, parts = ranks_of(first_part(mesh)), parts_of(mesh)
    files = _Files(path, group.once(lambda: secrets.token_hex(8)))
    spans: dict[str, Span] = {}
    held = []  # each mesh to store, with the names of the parts that are in it
    for names in group.once(lambda: _bundles(parts)):
        members = [parts[name] for name in names]
        held.append((members[0] if len(names) == 1 else bundled(members), names))
        spans |= dict(zip(names, _spans(members))) if len(names) > 1 else {}
    # Each mesh and what is attached to it, with the arrays of their polygons or polyhedra.
    meshes = [{"": x} | _attached(x) for x, _ in held]
    lists = [
        {n: stored_parts(cells_of(x)) for n, x in own.items() if has_polytopes(x)} for own in meshes
    ]
    with group.agreed():
        described: dict[str, StoredMesh] = {}
        for (part, names), own, arrays in zip(held, meshes, lists):
            main = files.mesh(part, arrays.get("", {}))
            for name in sorted(own.keys() - {""}):
                main.attached[name] = files.mesh(own[name], arrays.get(name, {}), main.points)
            described |= dict.fromkeys(names, main)
        is_domain = isinstance(mesh, DomainBase)
        values = files.tree(mesh, "global_data") if is_domain else {}
        stored = Stored(described, values, 0, record_of(mesh), spans)
    _write(stored, files.tensors, group, path)


def _attached(mesh: MeshBase) -> dict[str, MeshBase]:
    found: dict[str, MeshBase] = {}
    for name, part in as_parts(rim_of(mesh), face_fields_of(mesh)).items():
        record = Record(part.get("patch_names", []), part.get("patch_types", {}))
        known = record_of(mesh)
        timed = [
            k for k in map(as_path, part["cell_data"]) if known.fields.get(k[1:], Traits()).is_timed
        ]
        record = record._replace(
            n_times=known.n_times, fields=dict.fromkeys(timed, Traits(is_timed=True))
        )
        found[name] = trusted(Mesh, mesh.points, part["cells"], ({}, part["cell_data"], {}), record)
    return found


def _bundles(parts: dict[str, MeshBase]) -> list[list[str]]:
    """The names of the parts, with those of small boundaries that differ only in rows together."""

    def rows(data: TensorDict) -> list:
        groups = sorted(map(str, data.keys(include_nested=True)))
        return [groups, [(key, x.dtype, x.shape[1:]) for key, x in leaves(data)]]

    def value(x: Any) -> Any:
        is_tensor = isinstance(x, Tensor)
        return (x.dtype, x.shape, as_bytes(x).cpu().numpy().tobytes()) if is_tensor else x.tolist()

    found: dict[Any, list[str]] = {}
    for name, x in parts.items():
        is_small = max(x.n_points, x.n_cells) <= MOST_BUNDLED_ROWS
        is_plain = x.n_manifold_dims in (1, 2) and not (rim_of(x) or face_fields_of(x))
        if name in ("", INTERIOR) or not (is_small and is_plain):
            found[name,] = [name]
            continue
        record = record_as_json(record_of(x)._replace(patch_types={}))
        values = [(key, value(own)) for key, own in entries(x.global_data)]
        shape = x.points.dtype, x.n_manifold_dims, rows(x.point_data), rows(x.cell_data)
        groups = sorted(map(str, x.global_data.keys(include_nested=True)))
        found.setdefault(repr((shape, record, values, groups)), []).append(name)
    return list(found.values())


def _spans(meshes: list[MeshBase]) -> Iterator[Span]:
    points = cells = range(0)
    for mesh in meshes:
        points = range(points.stop, points.stop + mesh.n_points)
        cells = range(cells.stop, cells.stop + mesh.n_cells)
        yield Span(points, cells, mesh.patch_names, record_of(mesh).patch_types)


def _is_timed(holder: Any, group: str, path: tuple[str, ...], x: Tensor) -> bool:
    record = record_of(holder)
    is_apart = record.n_times and not (group == "global_data" and record.n_samples)
    return bool(is_apart) and traits_of(holder, group, path, x).is_timed


class _Files:
    """Describes tensors as arrays, without their checksums, and keeps each file's tensor."""

    def __init__(self, folder: Location, token: str) -> None:
        self._folder, self._token = folder, token
        self.tensors: dict[str, Tensor] = {}

    def array(self, x: Tensor, what: str, dtype: torch.dtype | None = None) -> Array:
        require_storable(x, what)
        dtype, shape = dtype or x.dtype, tuple(x.shape)
        self.tensors[name := f"{self._token}-{len(self.tensors)}.npy"] = x
        offset, block = len(npy_header(dtype, shape)), block_bytes_of(x.numel() * dtype.itemsize)
        return Array(self._folder / name, what, dtype, shape, offset, block)

    def tree(self, holder: Any, name: str, path: tuple[str, ...] = ()) -> dict:
        found: dict[str, Any] = {}
        data = getattr(holder, name)[path] if path else getattr(holder, name)
        for key in sorted(data.keys()):
            node, what = data.get(key), f"{name}[{key_name((*path, key))}]"
            if isinstance(node, Tensor) and _is_timed(holder, name, (*path, key), node):
                axis = int(name != "global_data")
                found[key] = Timed([self.array(x, what) for x in node.unbind(axis)], axis)
            elif isinstance(node, Tensor):
                found[key] = self.array(node, what)
            elif is_non_tensor(node):
                found[key] = Value(json_value(node.tolist(), what))
            else:
                found[key] = self.tree(holder, name, (*path, key))
        return found

    def mesh(self, mesh: MeshBase, parts: dict[str, Tensor], points: Any = None) -> StoredMesh:
        points = points or self.array(mesh.points, "points")
        lists = {name: self.array(x, name) for name, x in parts.items()}
        narrow = torch.int32 if mesh.n_points <= 1 << 31 else torch.int64
        cells = lists.pop("types") if lists else self.array(mesh.cells, "cells", narrow)
        data = {name: self.tree(mesh, name) for name in GROUPS}
        return StoredMesh(points, cells, data, record_of(mesh), lists, mesh.n_manifold_dims)


def _write(stored: Stored, tensors: dict[str, Tensor], group: Group, folder: Location) -> None:
    group.once(folder.mkdir)
    for array in stored.arrays():
        x = tensors[array.file.name]
        start = layout_of(x).start if is_sharded(x) else 0
        rows = unwrap(x) if is_sharded(x) or group.rank == 0 else x.new_empty(0)
        by_rank = group.all_gather_objects(write_array(folder, array, rows, start, group))
        if group.rank == 0:
            array.checksums = join_checksums(array, (f for each in by_rank for f in each))
    group.once(lambda: (folder / NAME).write_bytes(encode(stored)))
