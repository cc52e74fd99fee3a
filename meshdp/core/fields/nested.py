"""Finding, listing and mapping a mesh's nested fields."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from meshdp.core.fields.containers import TensorDict, TensorDictBase, is_non_tensor
from meshdp.core.tensor import row_ids
from meshdp.errors import MeshKeyError, MeshTypeError, MeshValueError

Key = str | tuple[str, ...]
KeyPath = tuple[str, ...]
Field = Tensor | Key

GROUPS = ("point_data", "cell_data", "global_data")
# These fields are ids: carried, never averaged, and skipped by conversions.
ID_KEYS = (("batch",), ("patch_id",), ("source_cell",), ("source_point",))


def as_path(key: Key) -> KeyPath:
    path = (key,) if isinstance(key, str) else key
    if not (isinstance(path, tuple) and path and all(isinstance(part, str) for part in path)):
        raise MeshTypeError(f"a field's key is a string or a tuple of strings, got {key!r}")
    return path


def as_paths(keys: Key | Iterable[Key]) -> list[KeyPath]:
    """A string is one key. Any other iterable, a tuple too, is several.

    A mapping, which may be nested, gives the keys whose value is not False.
    """
    if not isinstance(keys, Mapping):
        return [as_path(key) for key in ([keys] if isinstance(keys, str) else keys)]
    paths = []
    for key, x in keys.items():
        below = as_paths(x) if isinstance(x, Mapping) else [()] * (x is not False)
        paths += [(*as_path(key), *rest) for rest in below]
    return paths


def short_key(key: Key) -> Key:
    """A top-level field's key as a string, and a nested one's as a tuple."""
    return key[0] if isinstance(key, tuple) and len(key) == 1 else key


def key_name(key: Key) -> str:
    return repr(short_key(key))


def entries(data: TensorDict, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Every tensor and text with its path, in sorted order, which all ranks share."""
    for key in sorted(data.keys()):
        x = data.get(key)
        is_leaf = isinstance(x, Tensor) or is_non_tensor(x)
        yield from [((*path, key), x)] if is_leaf else entries(x, (*path, key))


def leaves(data: TensorDict) -> list[tuple[KeyPath, Tensor]]:
    """The `entries` that are tensors."""
    return [(path, x) for path, x in entries(data) if isinstance(x, Tensor)]


def map_items(data: TensorDict, fn: Callable[[KeyPath, Tensor], Any], path: KeyPath = ()) -> dict:
    """A nested dict of `fn(path, leaf)`, called in sorted order. A None result is left out."""
    result = {}
    for key in sorted(data.keys()):
        value = data.get(key)
        if isinstance(value, Tensor):
            value = fn((*path, key), value)
        elif not is_non_tensor(value):
            value = map_items(value, fn, (*path, key))
        if value is not None:
            result[key] = value
    return result


def map_fields(data: TensorDict, fn: Callable[[Tensor], Any]) -> dict:
    """`map_items`, where the path doesn't matter."""
    return map_items(data, lambda _, x: fn(x))


def find(data: TensorDict, key: Key) -> Any:
    """The leaf or group at `key`, or None."""
    node = data
    for part in as_path(key):
        if node is None or isinstance(node, Tensor) or is_non_tensor(node):
            return None
        node = node.get(part, None)
    return node


def expand_keys(data: TensorDict, keys: Key | Iterable[Key], name: str) -> list[KeyPath]:
    """The paths of the leaves at or under each key. A missing key raises."""
    paths = []
    for path in as_paths(keys):
        if find(data, path) is None:
            raise missing_key(path, {name: data})
        paths += [p for p, _ in leaves(data) if p[: len(path)] == path]
    return paths


def missing_key(key: Key, groups: dict[str, TensorDict]) -> MeshKeyError:
    known = "; ".join(
        f"{name} has {', '.join(key_name(p) for p, _ in leaves(data)) or 'no fields'}"
        for name, data in groups.items()
    )
    return MeshKeyError(f"no field {key_name(key)}: {known}")


def mean_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype of an average: integers and booleans give float64."""
    return dtype if dtype.is_floating_point or dtype.is_complex else torch.float64


def with_fields(
    data: TensorDict,
    name: str,
    fields: Mapping[Any, Any],
    overwrite: bool,
    advice: str = "pass overwrite_keys=True",
) -> TensorDict:
    """A copy of the container `data` with these fields. One that would replace another raises."""
    result = data.copy()
    for key, value in fields.items():
        path = as_path(key)
        for taken in (path[:n] for n in range(1, len(path) + 1)):
            existing = find(result, taken)
            is_group = isinstance(existing, TensorDictBase) and not is_non_tensor(existing)
            if existing is not None and (taken == path or not is_group):
                if not overwrite:
                    raise MeshValueError(f"{name} already has {key_name(taken)}: {advice}")
                result.del_(taken)
        result.set(path, value)
    return result


def with_source_ids(data: TensorDict, key: str, rows: Tensor) -> TensorDict:
    """`data`, with the row ids under `key` unless it has that key."""
    return data if key in data else data.copy().set(key, row_ids(rows))
