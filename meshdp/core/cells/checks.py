"""Turning a caller's arrays into a Mesh's tensors, or refusing them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from meshdp.core.cells.polytopes import Polytopes, map_cells, rows_of
from meshdp.core.fields import (
    Record,
    TensorDict,
    TensorDictBase,
    is_non_tensor,
    key_name,
    record_as_json,
)
from meshdp.core.tensor import is_sharded, place_like
from meshdp.errors import MeshTypeError, MeshValueError


def as_tensor(value: Any, what: str) -> Tensor:
    if isinstance(value, Tensor):
        return value
    try:
        if isinstance(value, np.ndarray):  # torch takes neither reversed nor big-endian arrays
            value = np.require(value, value.dtype.newbyteorder("="), ["C", "W"])
        return torch.as_tensor(value, device="cpu")
    except (TypeError, ValueError, RuntimeError) as error:
        raise MeshTypeError(f"{what} must be a tensor or numeric array: {error}") from None


def checked_points(value: Any) -> Tensor:
    points = as_tensor(value, "points")
    if points.ndim != 2 or points.shape[1] == 0:
        raise MeshValueError(f"points must have shape (N, D), got {tuple(points.shape)}")
    if not points.is_floating_point():
        if isinstance(value, (Tensor, np.ndarray)):
            raise MeshTypeError(f"points must be floating point, got {points.dtype}")
        points = points.to(torch.get_default_dtype())
    return points


def checked_cells(cells: Any, points: Tensor) -> Tensor | Polytopes:
    """A caller's cells as a mesh holds them, on the points' device."""
    if isinstance(cells, Polytopes):
        if cells.dim > 1 and not cells.dim <= points.shape[1] <= 3:
            where = "3D" if cells.dim == 3 else "2D or 3D"
            raise MeshValueError(f"these cells need points in {where}, got {points.shape[1]}D")
        is_there = rows_of(cells).device == points.device
        return cells if is_there else map_cells(cells, lambda x: x.to(points.device))
    if cells is None:
        return torch.empty((0, 1), dtype=torch.int64, device=points.device)
    cells = (
        as_tensor(cells, "cells").clone()
        if isinstance(cells, np.ndarray)
        else as_tensor(cells, "cells")
    )
    if cells.ndim != 2 or not 1 <= cells.shape[1] <= points.shape[1] + 1:
        raise MeshValueError(
            f"cells must have shape (M, d + 1) with d <= {points.shape[1]}, the points' dimension; "
            f"got {tuple(cells.shape)}. PolyMesh.from_polygons takes polygons"
        )
    if (cells.is_floating_point() or cells.is_complex() or cells.dtype == torch.bool) and len(
        cells
    ):
        raise MeshTypeError(f"cells must be integers, got {cells.dtype}")
    return cells.to(points.device, torch.int64)


def _as_mapping(data: Any) -> Any:
    """PyVista's `point_data` and the like have a mapping's methods, but not its type."""
    is_alike = (
        not isinstance(data, (Mapping, TensorDictBase))
        and hasattr(data, "keys")
        and hasattr(data, "items")
    )
    return dict(data.items()) if is_alike else data


def checked_data(data: Any, name: str, rows: Tensor | None, device: torch.device) -> TensorDict:
    """A new TensorDict of the same leaves, laid out like `rows`, or global if that is None."""
    data = _as_mapping(data)
    if data is not None and not isinstance(data, (Mapping, TensorDictBase)):
        raise MeshTypeError(f"{name} must be a dict or TensorDict, got {type(data).__name__}")

    def convert(node: Any, path: tuple[str, ...]) -> Any:
        if rows is None and (isinstance(node, str) or is_non_tensor(node)):
            return node
        if isinstance(node, (Mapping, TensorDictBase)) and not is_non_tensor(node):
            out = TensorDict({}, batch_size=[] if rows is None else [len(rows)])
            for key in sorted(node.keys(), key=str):
                if not all(isinstance(k, str) for k in (key if isinstance(key, tuple) else (key,))):
                    raise MeshTypeError(f"{name} keys must be strings, got {key!r}")
                child = node.get(key)
                out.set(key, convert(child, (*path, key)))
            return out
        what = f"{name}[{key_name(path)}]"
        field = as_tensor(node, what).to(device)
        if rows is not None and (field.ndim == 0 or len(field) != len(rows)):
            raise MeshValueError(f"{what} must have {len(rows)} rows, got {tuple(field.shape)}")
        if is_sharded(field) and not is_sharded(rows):
            raise MeshValueError(f"{what} is sharded, but belongs to rows that are not")
        return field if rows is None else place_like(field, rows)

    return convert({} if data is None else data, ())


def checked_patch_names(names: Sequence[str] | None) -> list[str]:
    if isinstance(names, str) or not all(isinstance(name, str) for name in names or ()):
        raise MeshTypeError(f"patch_names must be a list of strings, got {names!r}")
    return list(names or ())


def signature(
    points: Tensor, cells: Any, data: Sequence[Any], record: Record, by_row: bool = False
) -> dict:
    """What all ranks' parts of one mesh must agree on. With `by_row`, row counts may differ."""
    found = {"patch_names": str(record.patch_names)}
    found["the kinds of fields and orientation"] = str(record_as_json(record))

    def add(what: str, node: Any, by_row: bool) -> None:
        if isinstance(node, str) or is_non_tensor(node):
            found[what] = "text"
        elif isinstance(node, (Mapping, TensorDictBase)):
            for key in node.keys():  # noqa: SIM118
                add(f"{what}[{key!r}]", node.get(key), by_row)
        elif node is not None:
            x = as_tensor(node, what)
            shape = ", ".join(["*"] * by_row + [str(n) for n in x.shape[by_row:]])
            gradient = " with requires_grad" if x.requires_grad and torch.is_grad_enabled() else ""
            found[what] = f"{x.dtype} of shape ({shape}){gradient}"

    if isinstance(cells, Polytopes):
        found["cells"], cells = f"of dimension {cells.dim}", {"types": rows_of(cells)}
    names = "points", "cells", "point_data", "cell_data", "global_data"
    for name, node in zip(names, (points, cells, *map(_as_mapping, data))):
        add(name, node, by_row and name != "global_data")
    return found
