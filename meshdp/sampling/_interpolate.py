"""Fields at barycentric coordinates, in plain torch on the global view."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from meshdp.errors import MeshValueError
from meshdp.fields._access import (
    ID_KEYS,
    Key,
    Path,
    expand_keys,
    key_name,
    leaves,
    mean_dtype,
    resolve_field,
    select_rows,
    wide_dtype,
)

if TYPE_CHECKING:
    from meshdp.mesh import Mesh


def chosen_fields(mesh: Mesh, source: str, keys: Iterable[Key] | None = None) -> dict[Path, Tensor]:
    """The fields on "points" or "cells", or those at `keys`, laid out like their rows."""
    name = f"{source[:-1]}_data"
    data = getattr(mesh, name)
    paths = [p for p, _ in leaves(data)] if keys is None else expand_keys(data, keys, name)
    return {path: resolve_field(mesh, path, source)[0] for path in sorted(set(paths))}


def by_row(values: Tensor, like: Tensor) -> Tensor:
    """`values`, shaped to broadcast over the trailing dimensions of `like`."""
    return values[(..., *[None] * (like.ndim - values.ndim))] if like.ndim > values.ndim else values


def blend(x: Tensor, corners: Tensor, weights: Tensor) -> Tensor:
    """The sum over k of `weights[i, k] * x[corners[i, k]]`, in float64. Integers give float64."""
    rows = select_rows(x, corners).to(wide_dtype(x.dtype))
    return (rows * by_row(weights.double(), rows)).sum(1).to(mean_dtype(x.dtype))


def at_barycentric(
    fields: dict[Path, Tensor], corners: Tensor, weights: Tensor, labels: Iterable[Path]
) -> dict[Path, Tensor]:
    """Point fields, interpolated. Ids and labels take the value at the heaviest vertex."""
    carried, nearest = {*labels, *ID_KEYS} & fields.keys(), corners
    if carried:
        is_heaviest = weights == weights.amax(1, keepdim=True)
        nearest = corners.masked_fill(~is_heaviest, torch.iinfo(torch.int64).max).amin(1)
    return {
        path: select_rows(x, nearest) if path in carried else blend(x, corners, weights)
        for path, x in fields.items()
    }


def at_cells(fields: dict[Path, Tensor], cells: Tensor) -> dict[Path, Tensor]:
    return {path: select_rows(x, cells) for path, x in fields.items()}


def joined(of_points: dict[Path, Tensor], of_cells: dict[Path, Tensor]) -> dict[Path, Tensor]:
    """Both as one set of fields. A cell field whose key is in use moves under "cell_data"."""

    def clashes(path: Path) -> bool:
        return any(path[: len(other)] == other[: len(path)] for other in of_points)

    moved = {("cell_data", *p) if clashes(p) else p: x for p, x in of_cells.items()}
    for path in moved:
        if clashes(path):
            raise MeshValueError(f"a point field is in the way of the cell field {key_name(path)}")
    return of_points | moved
