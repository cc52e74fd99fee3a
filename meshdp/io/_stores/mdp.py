"""The format module of `.mdp`: an array in each file, and a manifest that commits them."""

import secrets
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from meshdp.core.cells import (
    INTERIOR,
    DomainBase,
    MeshBase,
    as_parts,
    face_fields_of,
    first_part,
    parts_of,
    ranks_of,
    record_of,
    rim_of,
    traits_of,
    trusted,
)
from meshdp.core.comm import Group, Progress, as_bytes
from meshdp.core.fields import (
    GROUPS,
    KeyPath,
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
from meshdp.io import _deals
from meshdp.io._pieces import Request, bundled
from meshdp.io._ranges import Copies, Span, Stored, StoredMesh, Timed, Value
from meshdp.io._shares import Deferred, Share
from meshdp.io._stores.arranging import Arrangement, arranged, as_it_is
from meshdp.io._stores.arrays import Array, block_bytes_of, join_checksums, npy_header, write_array
from meshdp.io._stores.manifest import ARRAY_FILE, NAME, SIGNATURE, encode, read_manifest
from meshdp.io._stores.values import json_value, require_storable
from meshdp.mesh import Mesh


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


def write(mesh: MeshBase | DomainBase, path: Location, *, for_sampling: bool = True) -> None:
    write_arranged(mesh, path, {}, arranged if for_sampling else as_it_is)


def write_arranged(
    mesh: MeshBase | DomainBase,
    path: Location,
    on_disk: Mapping[str, Arrangement],
    arrange: Callable[[MeshBase], Arrangement] = arranged,
    group: Group | None = None,
) -> None:
    """The parts that are `on_disk` have their rows there, and the mesh has only models of them."""
    group, parts = group or ranks_of(first_part(mesh)), parts_of(mesh)
    files = _Files(path, group.once(lambda: secrets.token_hex(8)))
    spans: dict[str, Span] = {}
    held = []  # each mesh to store, its parts' names, its arrangement, and what is attached to it
    for names in group.once(lambda: _bundles(parts, on_disk)):
        members = [parts[name] for name in names]
        if len(names) == 1:
            part, order = members[0], on_disk.get(names[0]) or arrange(members[0])
        else:
            part, spans = bundled(members), spans | dict(zip(names, _spans(members)))
            order = as_it_is(part)
        held.append((part, names, order, [(n, x, as_it_is(x)) for n, x in _attached(part).items()]))
    with group.agreed():
        described: dict[str, StoredMesh] = {}
        for part, names, order, attached in held:
            main = files.mesh(part, order)
            main.attached = {name: files.mesh(x, own, main.points) for name, x, own in attached}
            described |= dict.fromkeys(names, main)
        is_domain = isinstance(mesh, DomainBase)
        values = files.tree(mesh, "global_data") if is_domain else {}
        stored = Stored(described, values, 0, record_of(mesh), spans)
    _write(stored, files.sources, group, path)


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


def _bundles(parts: dict[str, MeshBase], alone: Container[str]) -> list[list[str]]:
    """The names of the parts, with those of small boundaries that differ only in rows together."""

    def rows(data: TensorDict) -> list:
        groups = sorted(map(str, data.keys(include_nested=True)))
        return [groups, [(key, x.dtype, x.shape[1:]) for key, x in leaves(data)]]

    def value(x: Any) -> Any:
        is_tensor = isinstance(x, Tensor)
        return (x.dtype, x.shape, as_bytes(x).cpu().numpy().tobytes()) if is_tensor else x.tolist()

    found: dict[Any, list[str]] = {}
    for name, x in parts.items():
        is_small = max(x.n_points, x.n_cells) < _deals.DEALT_FROM
        is_plain = x.n_manifold_dims in (1, 2) and not (rim_of(x) or face_fields_of(x))
        if name in ("", INTERIOR) or name in alone or not (is_small and is_plain):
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
    """Describes tensors as arrays, without their checksums, and keeps what each file is made of."""

    def __init__(self, folder: Location, token: str) -> None:
        self._folder, self._token = folder, token
        self.sources: dict[str, Tensor | Deferred] = {}

    def array(
        self, x: Any, what: str, dtype: torch.dtype | None = None, is_narrow: bool = False
    ) -> Array:
        self.sources[name := f"{self._token}-{len(self.sources)}.npy"] = x
        array = Array(
            self._folder / name, what, dtype or x.dtype, tuple(x.shape), 0, 0, "", is_narrow
        )
        array.block_bytes = block_bytes_of(array.file_bytes)
        array.offset = len(npy_header(array.stored_dtype, array.shape))
        return array

    def tree(
        self, holder: Any, name: str, order: Arrangement | None = None, path: KeyPath = ()
    ) -> dict:
        """Of a data group, or of "copies" of the point data."""
        found: dict[str, Any] = {}
        group = "point_data" if name == "copies" else name
        data = getattr(holder, group)[path] if path else getattr(holder, group)
        for key in sorted(data.keys()):
            node, what = data.get(key), f"{name}[{key_name(own := (*path, key))}]"
            if isinstance(node, Tensor):
                require_storable(node, what)
                is_timed, axis = _is_timed(holder, group, own, node), int(name != "global_data")
                rows = node.unbind(axis) if is_timed else [node]
                rows = [order.rows(name, own, x) for x in rows] if order else rows
                is_narrow = order is not None and own in order.narrow
                arrays = [self.array(x, what, None, is_narrow) for x in rows]
                found[key] = Timed(arrays, axis) if is_timed else arrays[0]
            elif is_non_tensor(node):
                found[key] = Value(json_value(node.tolist(), what))
            else:
                found[key] = self.tree(holder, name, order, own)
        return found

    def mesh(self, mesh: MeshBase, order: Arrangement, points: Any = None) -> StoredMesh:
        require_storable(mesh.points, "points")
        points = points or self.array(order.rows("point_data", (), mesh.points), "points")
        narrow = torch.int32 if points.shape[0] <= 1 << 31 else torch.int64
        lists = {
            n: self.array(x, n, narrow if n == "cells" else None) for n, x in order.cells.items()
        }
        cells = lists.pop("cells" if "cells" in lists else "types")
        data = {
            name: self.tree(mesh, name, None if name == GROUPS[2] else order) for name in GROUPS
        }
        stored = StoredMesh(points, cells, data, record_of(mesh), lists, mesh.n_manifold_dims)
        stored.point_deal, stored.cell_deal = order.point_deal, order.cell_deal
        if order.copy_ends is not None:
            stored.copies = Copies(
                self.array(order.copy_ends, "the copies' ends"),
                self.array(order.rows("copies", (), mesh.points), "the copies' points"),
                self.tree(mesh, "copies", order),
            )
        return stored


def _write(
    stored: Stored, sources: dict[str, Tensor | Deferred], group: Group, folder: Location
) -> None:
    group.once(folder.mkdir)
    arrays, progress = stored.arrays(), Progress(group)
    for nth, array in enumerate(arrays):
        progress.show(f"writing array {nth + 1} of {len(arrays)}")
        x = sources[array.file.name]
        share = x.share() if isinstance(x, Deferred) else Share.of(x, group)
        by_rank = group.all_gather_objects(write_array(folder, array, share, group))
        del share
        if group.rank == 0:
            array.checksums = join_checksums(array, (f for each in by_rank for f in each))
    group.once(lambda: (folder / NAME).write_bytes(encode(stored)))
