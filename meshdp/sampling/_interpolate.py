"""Choosing the fields to sample, and putting those of points and cells in one place."""

from collections.abc import Collection, Iterable

from torch import Tensor

from meshdp.core.cells import MeshBase, resolve_field
from meshdp.core.fields import Key, KeyPath, Transfer, expand_keys, key_name, leaves
from meshdp.errors import MeshValueError


def chosen_fields(
    mesh: MeshBase, source: str, keys: Iterable[Key] | None = None
) -> dict[KeyPath, Tensor]:
    """The fields on "points" or "cells", or those at `keys`, laid out like their rows."""
    name = f"{source[:-1]}_data"
    data = getattr(mesh, name)
    paths = [p for p, _ in leaves(data)] if keys is None else expand_keys(data, keys, name)
    return {path: resolve_field(mesh, path, source)[0] for path in sorted(set(paths))}


def carried(
    transfer: Transfer, fields: dict[KeyPath, Tensor], labels: Collection[KeyPath] = ()
) -> dict[KeyPath, Tensor]:
    return {path: transfer.field(path, x, labels) for path, x in fields.items()}


def joined(
    of_points: dict[KeyPath, Tensor], of_cells: dict[KeyPath, Tensor]
) -> dict[KeyPath, Tensor]:
    """Both as one set of fields. A cell field whose key is in use moves under "cell_data"."""

    def clashes(path: KeyPath) -> bool:
        return any(path[: len(other)] == other[: len(path)] for other in of_points)

    moved = {("cell_data", *p) if clashes(p) else p: x for p, x in of_cells.items()}
    for path in moved:
        if clashes(path):
            raise MeshValueError(f"a point field is in the way of the cell field {key_name(path)}")
    return of_points | moved
