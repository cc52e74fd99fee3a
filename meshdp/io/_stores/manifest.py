"""The manifest of a `.mdp` directory. docs/reference/mdp-format.md is its specification."""

import json
import re
import zlib
from collections.abc import Iterator
from typing import Any

import torch

from meshdp.core.cells import INTERIOR
from meshdp.core.fields import GROUPS, key_name, record_as_json, record_from_json
from meshdp.core.files import NPY_TYPES, Location, dtype_name
from meshdp.errors import MeshFileError
from meshdp.io._deals import Deal, deal_of
from meshdp.io._ranges import Copies, Span, Stored, StoredMesh, Timed, Value, arrays_in, walk
from meshdp.io._stores.arrays import Array

NAME = "manifest.json"
VERSION = 3  # the newest. A mesh is written in the oldest that can hold it
ARRAY_FILE = re.compile(r"[0-9a-f]{16}-[0-9]+\.npy")
# Every version starts so, which lets any release name a version that it doesn't know.
SIGNATURE = re.compile(rb'\{"format": "mdp", "version": ([0-9]{1,9})[,}]')
_FIRST_LINE = '{{"format": "mdp", "version": {}, "crc32": "{:08x}",'
_LARGEST_BLOCK, _LARGEST_TILE = 1 << 26, 1 << 22


def encode(stored: Stored) -> bytes:
    if stored.is_domain:
        parts = {
            name: _mesh_entries(mesh)
            for name, mesh in stored.parts.items()
            if name not in stored.spans
        }
        content = {"parts": parts, "global_data": _entry(stored.global_data)["group"]}
        for mesh, names in stored.meshes():
            if names[0] in stored.spans:
                members = [_member_entries(name, stored.spans[name]) for name in names]
                content.setdefault("bundles", []).append(_mesh_entries(mesh) | {"members": members})
        content["record"] = record_as_json(stored.record)
    else:
        content = _mesh_entries(stored.parts[""])
    version = 2 if content.keys() & {"parts", "polytopes"} else 1
    is_dealt = any(x.point_deal or x.cell_deal for x in stored.parts.values())
    version = 3 if "bundles" in content or stored.record.n_times or is_dealt else version
    body = json.dumps(content, indent=1).removeprefix("{\n").encode() + b"\n"
    return _FIRST_LINE.format(version, zlib.crc32(body)).encode() + b"\n" + body


def _mesh_entries(mesh: StoredMesh) -> dict:
    content: dict = {"points": _entry(mesh.points)["array"], "cells": _entry(mesh.cells)["array"]}
    if mesh.lists:
        lists = {name: _entry(x)["array"] for name, x in mesh.lists.items()}
        content["polytopes"] = {"dim": mesh.dim} | lists
    for name, deal in (("points", mesh.point_deal), ("cells", mesh.cell_deal)):
        if deal is not None:
            content.setdefault("dealt", {})[name] = {"tile": deal.tile, "clump": deal.clump}
    if mesh.copies is not None:
        ends, points, data = map(_entry, mesh.copies)
        content["copies"] = {"ends": ends["array"], "points": points["array"]}
        content["copies"]["point_data"] = data["group"]
    held = {path for tree in mesh.data.values() for path, _ in walk(tree)}
    for name, part in mesh.attached.items():
        content[name] = {key: x for key, x in _mesh_entries(part).items() if key != "points"}
        held |= {path for path, _ in walk(part.data["cell_data"].get("fields", {}))}
    content |= {group: _entry(mesh.data[group])["group"] for group in GROUPS}
    return content | {
        "patch_names": mesh.record.patch_names,
        "record": record_as_json(mesh.record, held),
    }


def _member_entries(name: str, span: Span) -> dict:
    entries = {"name": name, "n_points": len(span.points), "n_cells": len(span.cells)}
    patches = {"patch_names": span.patch_names, "patch_types": dict(span.patch_types)}
    return entries | {key: x for key, x in patches.items() if x}


def _entry(node: Any) -> dict:
    if isinstance(node, dict):
        return {"group": {key: _entry(child) for key, child in node.items()}}
    if isinstance(node, Value):
        return {"value": node.value}
    if isinstance(node, Timed):
        return {"times": [_entry(x)["array"] for x in node.arrays]}
    array = {
        "file": node.file.name,
        "dtype": dtype_name(node.stored_dtype),
        "shape": node.shape,
        "offset": node.offset,
        "block_bytes": node.block_bytes,
        "crc32": node.checksums,
    }
    return {"array": array | ({"widened": True} if node.is_narrow else {})}


def read_manifest(folder: Location) -> Stored:
    """The checked manifest of a `.mdp` directory. Reads no array, and doesn't communicate."""
    try:
        text = (folder / NAME).read_bytes().replace(b"\r", b"")  # as a Windows checkout may add
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        why = f"it has no {NAME}" if folder.is_dir() else "it is not a directory"
        raise MeshFileError(f"{folder} is not a .mdp mesh: {why}") from None
    signature = SIGNATURE.match(text)
    if not signature:
        raise MeshFileError(f"{folder}: {NAME} is damaged, or is not that of a .mdp mesh")
    if (version := int(signature[1])) > VERSION:
        raise MeshFileError(
            f"{folder} has .mdp format version {version}, and this meshdp reads up to version "
            f"{VERSION}: upgrade meshdp"
        )
    first, _, body = text.partition(b"\n")
    checksum = zlib.crc32(body)
    if first != _FIRST_LINE.format(version, checksum).encode():
        raise MeshFileError(f"{folder}: {NAME} is truncated or altered: its checksum is wrong")
    try:
        return _decode(json.loads(text), folder)._replace(checksum=checksum)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise MeshFileError(f"{folder}: {NAME} is malformed: {why}") from None


def _decode(content: dict, folder: Location) -> Stored:
    if content["version"] < 2 or "parts" not in content:
        is_fit = content["version"] > 2 or ("polytopes" in content) == (content["version"] == 2)
        _require(is_fit, "it has the wrong cells")
        return Stored({"": _mesh(content, folder, "")}, {})
    parts = {name: _mesh(x, folder, f" of {name!r}") for name, x in content["parts"].items()}
    spans: dict[str, Span] = {}
    for entries in content.get("bundles", ()) if content["version"] >= 3 else ():
        mesh = _mesh(entries, folder, f" of the bundle with {entries['members'][0]['name']!r}")
        for name, span in _spans(entries["members"], mesh):
            _require(name not in parts and name != INTERIOR, f"{name!r} can't be in a bundle")
            parts[name], spans[name] = mesh, span
    _require(parts and "" not in parts, "a domain needs parts with names")
    parts = {name: parts[name] for name in sorted(parts, key=lambda name: (name != INTERIOR, name))}
    values = _tree(content["global_data"], None, folder, ("global_data", ""))
    return Stored(parts, values, 0, record_from_json(content.get("record", {}), []), spans)


def _spans(members: list[dict], mesh: StoredMesh) -> Iterator[tuple[str, Span]]:
    points = cells = range(0)
    for member in members:
        points, cells = (
            range(rows.stop, rows.stop + member[key])
            for rows, key in ((points, "n_points"), (cells, "n_cells"))
        )
        names, types = member.get("patch_names", []), member.get("patch_types", {})
        texts = [member["name"], *names, *types.values()]
        _require(all(isinstance(text, str) for text in texts), "a bundle has a bad name")
        _require(points.start <= points.stop and cells.start <= cells.stop, "a size is negative")
        yield member["name"], Span(points, cells, list(names), types)
    sizes = mesh.points.shape[0], mesh.cells.shape[0]
    _require((points.stop, cells.stop) == sizes, "a bundle's members don't fill it")
    _require("face_ids" not in mesh.lists, "a bundle holds polyhedra")


def _tree(
    entries: dict, rows: int | None, folder: Location, where: tuple[str, str], path: tuple = ()
) -> dict:
    """`where` has the words before and after a key in a message."""
    tree: dict[str, Any] = {}
    for key, entry in entries.items():
        if "group" in entry:
            tree[key] = _tree(entry["group"], rows, folder, where, (*path, key))
        elif "value" in entry and rows is None:
            tree[key] = Value(entry["value"])
        else:
            what = f"[{key_name((*path, key))}]".join(where)
            arrays = [_array(x, folder, what) for x in entry.get("times") or [entry["array"]]]
            _require(len({(x.dtype, x.shape) for x in arrays}) == 1, f"the times of {key!r} differ")
            x = tree[key] = Timed(arrays, int(rows is not None)) if "times" in entry else arrays[0]
            _require(rows is None or x.shape[:1] == (rows,), f"{key!r} doesn't have {rows} rows")
    return tree


def _mesh(content: dict, folder: Location, of_part: str) -> StoredMesh:
    points, cells = (_array(content[name], folder, name + of_part) for name in ("points", "cells"))
    names = content["patch_names"]
    lists, dim = _polytopes(content, cells, folder, of_part) if "polytopes" in content else ({}, 0)
    _require(
        len(points.shape) == 2 and (lists or len(cells.shape) == 2), "points and cells must be 2-D"
    )
    _require(points.dtype.is_floating_point, "points must be floating point")
    _require(lists or cells.dtype in (torch.int32, torch.int64), "cells must be int32 or int64")
    _require(isinstance(names, list) and all(isinstance(n, str) for n in names), "bad patch_names")
    lengths = points.shape[0], cells.shape[0], None
    data = {
        group: _tree(content[group], rows, folder, (group, of_part))
        for group, rows in zip(GROUPS, lengths)
    }
    record = record_from_json(content.get("record", {}), names)
    attached = {
        name: _mesh(
            content[name] | {"points": content["points"]}, folder, f" of the {name}{of_part}"
        )
        for name in ("boundary", "faces")
        if name in content
    }
    mesh = StoredMesh(points, cells, data, record, lists, dim, "record" in content, attached)
    dealt = content.get("dealt", {})
    mesh.point_deal = _deal(dealt.get("points"), points, data["point_data"])
    mesh.cell_deal = _deal(dealt.get("cells"), cells, data["cell_data"])
    if "copies" in content:
        mesh.copies = _copies(content["copies"], mesh, folder, of_part)
    return mesh


def _deal(entry: dict | None, first: Array, fields: dict) -> Deal | None:
    """The order of these arrays, which each of them is told."""
    if entry is None:
        return None
    tile, clump = entry["tile"], entry["clump"]
    is_fit = type(tile) is type(clump) is int and 0 < clump <= tile <= _LARGEST_TILE
    _require(is_fit and tile % clump == 0, "its rows are dealt in a bad order")
    deal = deal_of(first.shape[0], clump, tile)
    for array in (first, *arrays_in(fields)):
        array.deal = deal
    return deal


def _copies(entries: dict, mesh: StoredMesh, folder: Location, of_part: str) -> Copies:
    ends, points = (
        _array(entries[name], folder, f"the copies' {name}{of_part}") for name in ("ends", "points")
    )
    where = "the copies' point_data", of_part
    data = _tree(entries["point_data"], points.shape[0], folder, where)

    def kinds(first: Array, fields: dict) -> dict:
        arrays = [(path, x) for path, x in walk(fields) if not isinstance(x, dict)]
        return {path: (x.dtype, x.shape[1:]) for path, x in [((), first), *arrays]}

    n_clumps = mesh.cell_deal and -(-mesh.cell_deal.total // mesh.cell_deal.clump)
    is_fit = ends.shape == (n_clumps,) and ends.dtype in (torch.int32, torch.int64)
    is_alike = kinds(points, data) == kinds(mesh.points, mesh.data["point_data"])
    _require(is_fit and is_alike, "the copies don't match the points and the cells")
    return Copies(ends, points, data)


def _polytopes(
    content: dict, types: Array, folder: Location, of_part: str
) -> tuple[dict[str, Array], int]:
    entries = dict(content["polytopes"])
    dim = entries.pop("dim")
    lists = {name: _array(x, folder, f"the cells' {name}{of_part}") for name, x in entries.items()}
    has_faces = "face_ids" in lists
    names = ["ends", "ids"] + ["face_ends", "face_id_ends", "face_ids"] * has_faces
    _require(dim in (2, 3) and set(names) == set(lists), "it has the wrong arrays of cells")
    _require(types.dtype == torch.uint8 and len(types.shape) == 1, "the cell types must be bytes")
    for name, x in lists.items():
        is_flat = len(x.shape) == 1 and x.dtype in (torch.int32, torch.int64)
        _require(
            is_flat and (name not in ("ends", "face_ends") or x.shape == types.shape),
            f"the cells' {name} have the wrong shape or dtype",
        )
    return lists, dim


def _array(entry: dict, folder: Location, what: str) -> Array:
    file, shape, offset, block = (entry[k] for k in ("file", "shape", "offset", "block_bytes"))
    _require(ARRAY_FILE.fullmatch(file), f"{file!r} is not an array's file name")
    _require(entry["dtype"] in NPY_TYPES, f"{file} has the unknown dtype {entry['dtype']!r}")
    sizes = [*shape, offset, block]
    _require(all(type(n) is int and 0 <= n < 1 << 62 for n in sizes), f"{file} has a bad size")
    _require(0 < block <= _LARGEST_BLOCK, f"{file} has a bad block size")
    dtype, sums = getattr(torch, entry["dtype"]), entry["crc32"]
    is_narrow = dtype == torch.int32 and entry.get("widened") is True
    dtype = torch.int64 if is_narrow else dtype
    array = Array(folder / file, what, dtype, tuple(shape), offset, block, sums, is_narrow)
    _require(isinstance(sums, str) and len(sums) == 8 * array.n_blocks, f"{file} lacks checksums")
    return array


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)
