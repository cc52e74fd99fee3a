"""Choosing the fields to sample, and putting those of points and cells in one place."""

from collections.abc import Collection, Iterable

from torch import Tensor

from meshdp.core.cells import MeshBase, resolve_field, traits_of
from meshdp.core.fields import Key, KeyPath, Traits, Transfer, expand_keys, key_name, leaves
from meshdp.core.polytopes import on_piece_points
from meshdp.core.tensor import select_rows
from meshdp.errors import MeshValueError
from meshdp.fields import carried


def chosen_fields(
    mesh: MeshBase, source: str, keys: Iterable[Key] | None = None
) -> dict[KeyPath, Tensor]:
    """The fields on "points" or "cells", or those at `keys`, laid out like their rows."""
    name = f"{source[:-1]}_data"
    data = getattr(mesh, name)
    paths = [p for p, _ in leaves(data)] if keys is None else expand_keys(data, keys, name)
    return {path: resolve_field(mesh, path, source)[0] for path in sorted(set(paths))}


def labels_among(
    mesh: MeshBase, fields: dict[KeyPath, Tensor], listed: Iterable[Key]
) -> set[KeyPath]:
    """The point fields that are labels, and those that the caller lists."""
    known = {p for p, x in fields.items() if traits_of(mesh, "point_data", p, x).kind == "label"}
    return known | set(expand_keys(mesh.point_data, listed, "point_data"))


def interpolated(
    mesh: MeshBase, transfer: Transfer, fields: dict[KeyPath, Tensor], labels: Collection[KeyPath]
) -> dict[KeyPath, Tensor]:
    """Point fields, through a transfer from the points of `simplices_of(mesh)`."""

    def carry(path: KeyPath, x: Tensor) -> Tensor:
        traits = Traits("label") if path in labels else traits_of(mesh, "point_data", path, x)
        return carried(transfer, path, on_piece_points(mesh, path, x, path in labels), traits)

    return {path: carry(path, x) for path, x in fields.items()}


def copied(fields: dict[KeyPath, Tensor], ids: Tensor) -> dict[KeyPath, Tensor]:
    return {path: select_rows(x, ids) for path, x in fields.items()}


def _clashes(of_points: Collection[KeyPath], path: KeyPath) -> bool:
    return any(path[: len(other)] == other[: len(path)] for other in of_points)


def beside(of_points: Collection[KeyPath], path: KeyPath) -> KeyPath:
    """A cell field's key among these point fields: under "cell_data" if its own is in use."""
    return ("cell_data", *path) if _clashes(of_points, path) else path


def joined(
    of_points: dict[KeyPath, Tensor], of_cells: dict[KeyPath, Tensor]
) -> dict[KeyPath, Tensor]:
    """Both as one set of fields."""
    moved = {beside(of_points, path): x for path, x in of_cells.items()}
    for path in moved:
        if _clashes(of_points, path):
            raise MeshValueError(f"a point field is in the way of the cell field {key_name(path)}")
    return of_points | moved
