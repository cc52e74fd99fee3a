"""PhysicsNeMo's Zarr stores, which hold a TensorDict's groups and arrays.

The zarr library decodes and encodes. It writes into memory, from where the chunks go to the draft,
and reads through `_zarr_source`. What Zarr has no place for goes in the attribute "meshdp".
"""

import json
import math
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor

from meshdp.core import warn
from meshdp.core.cells import first_part, ranks_of
from meshdp.core.comm import Group, as_bytes
from meshdp.core.files import NPY_TYPES, Location, OutputKind, concurrently, dtype_name
from meshdp.core.kernels import free_bytes
from meshdp.core.rows import Layout, moved
from meshdp.core.tensor import is_sharded, layout_of, unwrap
from meshdp.errors import MeshError, MeshFileError, MeshMemoryError, MeshOSError
from meshdp.storage._physicsnemo import DEEPEST, Node, is_needed, stored_of, tree_of
from meshdp.storage._runs import Runs, room_for
from meshdp.storage._stored import RawArray, Stored, Value

_ROOT, _OLD_ROOT = "zarr.json", ".zgroup"
_NOTE, _TEXT = "meshdp", "__tensordict_non_tensor__"
_PLAIN = {"name": "bytes", "configuration": {"endian": "little"}}
# A subsample reads a few hundred chunks, and each chunk costs the library some time.
_MOST_CHUNKS, _LEAST_CHUNK_ROWS = 4096, 1024
SHARD_BYTES = 1 << 23  # of the chunks that share a file
_STEP_BYTES = 1 << 26  # decoded or encoded at a time

OUTPUT = OutputKind(
    "Zarr store", lambda path: (path / _ROOT).exists() or (path / _OLD_ROOT).exists(), marker=_ROOT
)


def _library() -> Any:
    try:
        return import_module("zarr")
    except ImportError:
        raise MeshOSError("this format needs zarr: pip install 'meshdp[zarr]'") from None


@contextmanager
def _decoding(what: str) -> Iterator[None]:
    """zarr and its codecs report damage with errors of any type."""
    try:
        yield
    except Exception as error:
        if isinstance(error, (MeshError, MemoryError)) or getattr(error, "errno", None):
            raise
        said = " ".join(str(error).split())[:200] or type(error).__name__
        raise MeshFileError(f"{what} is truncated or damaged. zarr says: {said}") from None


@dataclass
class _Chunked:
    array: Any
    dtype: torch.dtype
    shape: tuple[int, ...]

    def check(self) -> None:
        """A chunk that is all zeros need not be stored, so there is no size to check."""

    def read(self, runs: Runs | None) -> Tensor:
        width = math.prod(self.shape[1:]) * self.dtype.itemsize
        rows = Runs.of(0, min(math.prod(self.shape[:1]), 1 << 62)) if runs is None else runs
        most = max(rows.n_rows * width, math.prod(self.array.chunks) * self.dtype.itemsize)
        if most > _STEP_BYTES and most > free_bytes(torch.device("cpu")):
            raise MeshMemoryError(f"{self.array.path!r} needs {most:,} bytes, more than are free")
        out = room_for(self, runs)
        target = as_bytes(out).numpy()
        for selection in self._selections(rows, width) if len(target) else ():
            with _decoding(repr(self.array.path)):
                values = np.asarray(self.array.oindex[selection])
            data = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).view(np.uint8)
            target[: data.size] = data.reshape(-1)
            target = target[data.size :]
        return out.view(torch.uint8) != 0 if self.dtype == torch.bool else out

    def _selections(self, rows: Runs, width: int) -> Iterator[Any]:
        if not self.shape:
            yield ()
        elif len(rows.starts) > 1:
            yield from (ids.numpy() for ids in rows.ids().split(max(_STEP_BYTES // width, 1)))
        else:
            chunk = (self.array.shards or self.array.chunks)[0]
            steps = rows.cut(chunk * max(_STEP_BYTES // (chunk * width), 1))
            yield from map(slice, steps.starts.tolist(), steps.stops.tolist())


def opened(path: Location) -> Stored:
    zarr = _library()
    if not OUTPUT.is_one(path):
        raise MeshFileError(f"not a whole Zarr store: it has no {_ROOT}")
    from meshdp.storage._zarr_source import Source

    with _decoding("the metadata"):
        version = 3 if (path / _ROOT).exists() else 2
        tree = _listed(zarr.open_group(Source(path), mode="r", zarr_format=version), path, ())
    return stored_of(tree)


def _listed(group: Any, root: Location, path: tuple[str, ...]) -> dict:
    if len(path) > DEEPEST:
        raise MeshFileError(f"fields are nested over {DEEPEST} deep")
    tree = {}
    for name, member in group.members():
        key = str(member.attrs.get(_NOTE, {}).get("name", name))
        if not is_needed(inner := (*path, key)):
            continue
        tree[key] = (_leaf if hasattr(member, "shape") else _listed)(member, root, inner)
    return {key: tree[key] for key in sorted(tree) if tree[key] is not None}


def _leaf(array: Any, root: Location, path: tuple[str, ...]) -> Any:
    note, text = array.attrs.get(_NOTE, {}), array.attrs.get(_TEXT)
    if text is not None and text.get("encoding") != "json":
        return warn(f"{'/'.join(path)} is pickled, so it isn't read")
    name = note.get("dtype", array.dtype.name)
    if name not in NPY_TYPES or np.dtype(NPY_TYPES[name]) != array.dtype.newbyteorder("<"):
        if array.dtype.kind in "UT" and array.size <= 1 << 20:
            return Value(np.asarray(array[...]).tolist())
        return warn(f"{'/'.join(path)} holds {array.dtype}, so it isn't read")
    if not all(0 <= n < 1 << 48 for n in array.shape) or (array.size and 0 in array.chunks):
        raise MeshFileError(f"{array.path!r} has shape {array.shape}, in chunks of {array.chunks}")
    # Zarr takes a missing chunk for zeros. meshdp writes every chunk, and no cell is all zeros.
    if note.get("has_all_chunks") or (path[-1] == "cells" and array.shape[1:] > (1,)):
        array.store.whole_arrays.add(array.path)
    stored: Any = _Chunked(array, getattr(torch, name), tuple(array.shape))
    if text is not None:
        return Value(json.loads(stored.read(None).numpy().tobytes()))
    codecs = [codec.to_dict() for codec in getattr(array.metadata, "codecs", ())]
    if array.chunks == array.shape and codecs in ([{"name": "bytes"}], [_PLAIN]):
        file = root / array.path / array.metadata.encode_chunk_key((0,) * array.ndim)
        if file.is_file():  # one plain chunk, as TensorDict writes by default
            return RawArray(file, stored.dtype, stored.shape)
    return stored


def prepared(mesh: Any, path: Location) -> Callable[[Location], None]:
    group = ranks_of(first_part(mesh))
    with group.agreed():
        _library()
    return partial(_write, tree_of(mesh), group)


def _name(key: str) -> str:
    """A name that Zarr and every file system allow."""
    unsafe = r"[\x00-\x1f\x7f/\\%]|^\.|^_(?=_)|^z(?=arr\.json$)"
    return re.sub(unsafe, lambda found: f"%{ord(found[0]):02X}", key) or "%"


def _level(node: Node) -> dict:
    return {"__tensordict__": {"batch_size": node.batch_size, "version": 1}}


def _created(parent: Any, node: Node) -> Iterator[tuple[Any, Tensor]]:
    """Describe all that is below `node`, and yield each empty array with its tensor."""
    for key, x in node.entries.items():
        note: dict[str, Any] = {} if _name(key) == key else {"name": key}
        if isinstance(x, Node):
            attributes = _level(x) | ({_NOTE: note} if note else {})
            yield from _created(parent.create_group(_name(key), attributes=attributes), x)
            continue
        attributes = {_NOTE: note}
        if isinstance(x, Value):
            attributes[_TEXT] = {"encoding": "json"}
            x = torch.frombuffer(bytearray(json.dumps(x.value).encode()), dtype=torch.uint8)
        dtype = np.dtype(NPY_TYPES[name := dtype_name(x.dtype)])
        note |= {"has_all_chunks": True} | ({} if dtype.name == name else {"dtype": name})
        codec = {"name": "zstd", "configuration": {"level": 1, "checksum": True}}
        options = {"attributes": attributes, "config": {"write_empty_chunks": True}, **_grid(x)}
        shape = tuple(x.shape)
        yield (
            parent.create_array(_name(key), shape=shape, dtype=dtype, compressors=codec, **options),
            x,
        )


def _grid(x: Tensor) -> dict[str, tuple[int, ...]]:
    """Small chunks for subsamples, packed into shards so that there are few files."""
    if not x.ndim:
        return {"chunks": ()}
    rest = tuple(max(n, 1) for n in x.shape[1:])
    most = max(SHARD_BYTES // (math.prod(rest) * x.itemsize), 1)
    chunk = min(max(-(-len(x) // _MOST_CHUNKS), _LEAST_CHUNK_ROWS), most, max(len(x), 1))
    count = min(most // chunk, -(-len(x) // chunk))
    return {"chunks": (chunk, *rest)} | ({"shards": (chunk * count, *rest)} if count > 1 else {})


def _write(tree: Node, group: Group, root: Location) -> None:
    zarr = _library()
    files: dict[str, Any] = {}

    def store(name: str, data: Any) -> None:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data.to_bytes())

    def flush(is_wanted: bool = True) -> None:
        concurrently(root, (partial(store, *item) for item in files.items() if is_wanted))
        files.clear()

    with group.agreed(), warnings.catch_warnings(action="ignore"):  # that consolidation is new
        top = zarr.create_group(
            files, attributes=_level(tree) | {"physicsnemo_mesh_type": tree.kind}
        )
        arrays = list(_created(top, tree))
        zarr.consolidate_metadata(top.store)
        flush(group.rank == 0)
    for array, x in arrays:
        rows, start = _whole_files(x, (array.shards or array.chunks or (1,))[0], group)
        with group.agreed():
            for selection, values in _steps(array, rows, start):
                array[selection] = values
                flush()


def _whole_files(x: Tensor, step: int, group: Group) -> tuple[Tensor, int]:
    """The rows of the files that this rank writes, and where they start. Only seams travel."""
    if not is_sharded(x):
        return (x if group.rank == 0 else x.new_empty(0)), 0
    source = layout_of(x)
    cuts = [min((at + step // 2) // step * step, source.total) for at in source.offsets[:-1]]
    target = Layout(group, np.diff([*cuts, source.total]).tolist())
    return moved(unwrap(x), source, target), target.start


def _steps(array: Any, rows: Tensor, start: int) -> Iterator[tuple[Any, np.ndarray]]:
    def values(x: Tensor) -> np.ndarray:
        return as_bytes(x).cpu().numpy().view(array.dtype).reshape(x.shape)

    if not rows.ndim:
        yield (), values(rows)
    elif rows.numel():
        step = (array.shards or array.chunks)[0] * max(_STEP_BYTES // SHARD_BYTES, 1)
        for at in range(0, len(rows), step):
            yield slice(start + at, start + min(at + step, len(rows))), values(rows[at : at + step])
