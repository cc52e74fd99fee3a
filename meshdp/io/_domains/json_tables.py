"""Parsing a table of JSON, and making tensors of its numbers."""

import json
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from meshdp.core.fields import NonTensorData
from meshdp.errors import MeshFileError

_MOST_DEPTH = 32


def repeated_names(names: list[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def parsed_json(text: str) -> dict[str, Any]:
    """One object, in which no key is repeated."""

    def unrepeated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for name in repeated_names([name for name, _ in pairs]):
            raise MeshFileError(f"the key {name!r} is there twice")
        return dict(pairs)

    try:
        found = json.loads(text, object_pairs_hook=unrepeated)
    except MeshFileError:
        raise
    except (ValueError, RecursionError) as error:
        raise MeshFileError(f"not valid JSON: {error}") from None
    if isinstance(found, list) and len(found) == 1:  # a table's one record
        found = found[0]
    if not isinstance(found, dict):
        kind = f"list of {len(found)}" if isinstance(found, list) else "single value"
        raise MeshFileError(f"it must hold one JSON object of names and values, not a {kind}")
    return found


def from_json(value: Any, path: tuple[str, ...] = ()) -> Any:
    name = repr("/".join(path))
    if len(path) > _MOST_DEPTH:
        raise MeshFileError(f"its objects are nested more than {_MOST_DEPTH} deep")
    if isinstance(value, dict):
        return {key: from_json(x, (*path, key)) for key, x in value.items()}
    if isinstance(value, str):
        return value
    try:
        items = np.array(value, dtype=object)
        kinds = set(map(type, items.ravel()))
    except ValueError:
        kinds = {list}
    if kinds == {str}:
        return NonTensorData(value)
    if kinds == {int} and items.ndim == 0 and abs(value) > 1 << 53:
        return str(value)
    if kinds == {bool} or kinds <= {int, float, type(None)}:
        with suppress(OverflowError):  # null is how JSON's writers spell NaN
            return torch.from_numpy(items.astype(bool if kinds == {bool} else np.float64))
    fault = "is ragged: its lists differ in length" if list in kinds else "is no array of numbers"
    raise MeshFileError(f"{name} {fault}")
