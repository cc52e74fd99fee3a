"""The manifest of a `.mdp` directory. docs/mdp-format.md is its specification."""

import json
import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from meshdp.core.fields import GROUPS, key_name
from meshdp.core.files import NPY_TYPES, dtype_name
from meshdp.errors import MeshFileError, MeshFileNotFoundError
from meshdp.storage._arrays import Array

NAME = "manifest.json"
VERSION = 2  # for polygons and polyhedra; simplices are still written as version 1
ARRAY_FILE = re.compile(r"[0-9a-f]{16}-[0-9]+\.npy")
# Every version starts so, which lets any release name a version that it doesn't know.
SIGNATURE = re.compile(rb'\{"format": "mdp", "version": ([0-9]{1,9})[,}]')
_FIRST_LINE = '{{"format": "mdp", "version": {}, "crc32": "{:08x}",'
_LARGEST_BLOCK = 1 << 26


@dataclass
class Value:
    """Text, or other JSON data, in `global_data`."""

    value: Any


@dataclass
class Manifest:
    """`data` maps each of `GROUPS` to a nested dict, whose leaves are Arrays and Values."""

    points: Array
    cells: Array
    data: dict[str, dict]
    patch_names: list[str]
    checksum: int = 0
    lists: dict[str, Array] = field(default_factory=dict)  # version 2, where `cells` has the types
    dim: int = 0

    def arrays(self) -> Iterator[tuple[str, Array]]:
        """Every array, after its name for messages."""
        yield from (("points", self.points), ("cells", self.cells))
        yield from ((f"the cells' {name}", array) for name, array in self.lists.items())
        for group, tree in self.data.items():
            for path, leaf in walk(tree):
                if isinstance(leaf, Array):
                    yield f"{group}[{key_name(path)}]", leaf


def walk(tree: dict, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Every node below a nested dict, parents first, with its path."""
    for key, node in tree.items():
        yield (*path, key), node
        if isinstance(node, dict):
            yield from walk(node, (*path, key))


def encode(manifest: Manifest) -> bytes:
    def entry(node: Any) -> dict:
        if isinstance(node, dict):
            return {"group": {key: entry(child) for key, child in node.items()}}
        return {"value": node.value} if isinstance(node, Value) else {"array": described(node)}

    def described(array: Array) -> dict:
        return {
            "file": array.file,
            "dtype": dtype_name(array.dtype),
            "shape": array.shape,
            "offset": array.offset,
            "block_bytes": array.block_bytes,
            "crc32": array.checksums,
        }

    content = {"points": described(manifest.points), "cells": described(manifest.cells)}
    if manifest.lists:
        content["polytopes"] = {"dim": manifest.dim} | {
            name: described(x) for name, x in manifest.lists.items()
        }
    content |= {group: entry(manifest.data[group])["group"] for group in GROUPS}
    text = json.dumps({**content, "patch_names": manifest.patch_names}, indent=1)
    body = text.removeprefix("{\n").encode() + b"\n"
    return _FIRST_LINE.format(2 if manifest.lists else 1, zlib.crc32(body)).encode() + b"\n" + body


def read_manifest(folder: Path) -> Manifest:
    """The checked manifest of a `.mdp` directory. Reads no array, and doesn't communicate."""
    if not folder.exists():
        raise MeshFileNotFoundError(f"{folder}: no such file or directory")
    if not (folder / NAME).is_file():
        why = f"it has no {NAME}" if folder.is_dir() else "it is not a directory"
        raise MeshFileError(f"{folder} is not a .mdp mesh: {why}")
    text = (folder / NAME).read_bytes().replace(b"\r", b"")  # as a Windows checkout may add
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
        return _decode(json.loads(text), checksum)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise MeshFileError(f"{folder}: {NAME} is malformed: {why}") from None


def _decode(content: dict, checksum: int) -> Manifest:
    def tree(entries: dict, rows: int | None) -> dict:
        return {key: node(key, entry, rows) for key, entry in entries.items()}

    def node(key: str, entry: dict, rows: int | None) -> Any:
        if "group" in entry:
            return tree(entry["group"], rows)
        if "value" in entry and rows is None:
            return Value(entry["value"])
        array = _array(entry["array"])
        _require(rows is None or array.shape[:1] == (rows,), f"{key!r} doesn't have {rows} rows")
        return array

    points = _array(content["points"])
    cells = _array(content["cells"])
    names = content["patch_names"]
    lists, dim = _polytopes(content, cells)
    _require(
        len(points.shape) == 2 and (lists or len(cells.shape) == 2), "points and cells must be 2-D"
    )
    _require(points.dtype.is_floating_point, "points must be floating point")
    _require(lists or cells.dtype in (torch.int32, torch.int64), "cells must be int32 or int64")
    _require(isinstance(names, list) and all(isinstance(n, str) for n in names), "bad patch_names")
    lengths = points.shape[0], cells.shape[0], None
    data = {group: tree(content[group], rows) for group, rows in zip(GROUPS, lengths)}
    return Manifest(points, cells, data, names, checksum, lists, dim)


def _polytopes(content: dict, types: Array) -> tuple[dict[str, Array], int]:
    if content["version"] < 2:
        return {}, 0
    entries = dict(content["polytopes"])
    dim, lists = entries.pop("dim"), {name: _array(entry) for name, entry in entries.items()}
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


def _array(entry: dict) -> Array:
    file, shape, offset, block = (entry[k] for k in ("file", "shape", "offset", "block_bytes"))
    _require(ARRAY_FILE.fullmatch(file), f"{file!r} is not an array's file name")
    _require(entry["dtype"] in NPY_TYPES, f"{file} has the unknown dtype {entry['dtype']!r}")
    sizes = [*shape, offset, block]
    _require(all(type(n) is int and 0 <= n < 1 << 62 for n in sizes), f"{file} has a bad size")
    _require(0 < block <= _LARGEST_BLOCK, f"{file} has a bad block size")
    array = Array(file, getattr(torch, entry["dtype"]), tuple(shape), offset, block, entry["crc32"])
    _require(len(array.checksums) == 8 * array.n_blocks, f"{file} lacks checksums")
    return array


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def is_pmsh(path: object) -> bool:
    """PhysicsNeMo's programs give such a path to `save` and `load`."""
    return isinstance(path, (str, os.PathLike)) and os.fsdecode(path).rstrip("/").lower().endswith(
        ".pmsh"
    )
