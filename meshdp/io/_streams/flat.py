"""A mesh that stays on the disk, and is read a tile at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.core.cells import Cells, Polytopes, record_of, trusted
from meshdp.core.fields import KeyPath, leaves
from meshdp.core.files import Location, naming
from meshdp.core.kernels import in_dtype
from meshdp.core.rows import Layout, narrowed, sorted_ids
from meshdp.io._pieces import nested
from meshdp.io._ranges import cells_in_arrays
from meshdp.io._runs import Runs
from meshdp.io._streams.columns import Column
from meshdp.io._streams.workshop import Ends, Item
from meshdp.mesh import Mesh

XYZ: KeyPath = ()  # the key of the points among their fields


class Rows(NamedTuple):
    """An array that is read by runs of rows."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    read: Callable[[Runs], Tensor]


def _cast(array: Any, dtype: torch.dtype) -> Any:
    if array.dtype == dtype:
        return array
    return Rows(dtype, array.shape, lambda runs: in_dtype(array.read(runs), dtype))


def _rows_at(arrays: Mapping[KeyPath, Any], ids: Tensor) -> dict[KeyPath, Tensor]:
    """For distinct ids that ascend."""
    is_mapped = all(isinstance(x, Column) for x in arrays.values())
    runs = None if is_mapped else Runs.of_rows(ids.numpy())
    return {k: x.take(ids) if isinstance(x, Column) else x.read(runs) for k, x in arrays.items()}


@dataclass(frozen=True)
class Flat:
    """`model` is a dense mesh of a few of its cells, with its record, fields and global data."""

    model: Mesh
    on_points: dict[KeyPath, Any]
    on_cells: dict[KeyPath, Any]
    cells: Callable[[Runs], Cells]
    n_cells: int
    n_ids: int  # that its cells and their faces hold
    is_table: bool  # of simplices
    has_faces: bool

    @property
    def n_points(self) -> int:
        return self.on_points[XYZ].shape[0]

    @property
    def n_bytes(self) -> int:
        """About those of all its arrays."""
        arrays = *self.on_points.values(), *self.on_cells.values()
        fields = sum(math.prod(x.shape) * x.dtype.itemsize for x in arrays)
        return fields + 6 * self.n_ids + 17 * self.n_cells * (not self.is_table)

    def like(self, model: Mesh) -> Flat:
        """With the fields, dtypes and record of another model of it."""
        points = [(XYZ, model.points), *leaves(model.point_data)]
        flat = replace(
            self,
            model=model,
            on_points={k: _cast(self.on_points[k], x.dtype) for k, x in points},
            on_cells={k: _cast(self.on_cells[k], x.dtype) for k, x in leaves(model.cell_data)},
        )
        if model.n_cells:
            return flat
        none = Cells.of_simplices(torch.empty(0, 1, dtype=torch.int64))
        return replace(flat, n_cells=0, n_ids=0, is_table=True, cells=lambda _: none)

    def naming(self, path: Location) -> Flat:
        """With the path in the errors of reading it."""

        def named(read: Callable[[Runs], Any]) -> Callable[[Runs], Any]:
            def call(runs: Runs) -> Any:
                with naming(path):
                    return read(runs)

            return call

        points, cells = (
            {key: Rows(x.dtype, x.shape, named(x.read)) for key, x in arrays.items()}
            for arrays in (self.on_points, self.on_cells)
        )
        return replace(self, on_points=points, on_cells=cells, cells=named(self.cells))

    def cell_item(self, cells: Cells) -> Item:
        """The arrays of some cells, under the names that a store has for them."""
        ids = narrowed(cells.corners.values, self.n_points)
        if self.is_table:
            return {"cells": ids.view(len(cells), self.model.n_manifold_dims + 1)}
        arrays: dict[Any, Any] = {
            "types": cells.types,
            "ends": Ends(cells.corners.sizes),
            "ids": ids,
        }
        if self.has_faces:
            arrays |= {
                "face_ends": Ends(cells.face_counts),
                "face_id_ends": Ends(cells.faces.sizes),
            }
            arrays["face_ids"] = narrowed(cells.faces.values, self.n_points)
        return arrays

    def cells_in(self, columns: Mapping[Any, Column]) -> Callable[[Runs], Cells]:
        """What reads the columns that `cell_item` has given."""
        if self.is_table:
            return lambda runs: Cells.of_simplices(columns["cells"].read(runs))
        return partial(cells_in_arrays, dict(columns))

    def mesh(
        self,
        rows: Runs,
        point_keys: Iterable[KeyPath] | None = None,
        cell_keys: Iterable[KeyPath] | None = None,
        *,
        cells: Cells | None = None,
        more_points: Tensor | None = None,
    ) -> tuple[Mesh, Tensor]:
        """Some cells as a dense mesh with these fields, or all, and the ids of its points.

        `cells` are those rows, if they have been read.
        """
        cells = self.cells(rows) if cells is None else cells
        ids = cells.ids().long()
        used, index = sorted_ids(ids if more_points is None else torch.cat([ids, more_points]))
        cells, dim = cells.with_ids(index[: len(ids)]), self.model.n_manifold_dims
        shape: Any = (
            cells.corners.values.view(len(cells), dim + 1)
            if self.is_table
            else Polytopes.of(cells, Layout.dense(len(cells)), dim, len(used))
        )
        point_keys = self.on_points if point_keys is None else [XYZ, *point_keys]
        points = _rows_at({key: self.on_points[key] for key in point_keys}, used)
        fields = {
            k: self.on_cells[k].read(rows)
            for k in (self.on_cells if cell_keys is None else cell_keys)
        }
        xyz, values = points.pop(XYZ), self.model.global_data.copy()
        data = nested(points), nested(fields), values
        return trusted(Mesh, xyz, shape, data, record_of(self.model)), used


def field_item(fields: Iterable[tuple[KeyPath, Tensor]]) -> dict[Any, Tensor]:
    return {("", *path): x for path, x in fields}


def fields_in(columns: Mapping[Any, Column]) -> dict[KeyPath, Column]:
    """The columns that `field_item` has given."""
    return {k[1:]: x for k, x in columns.items() if isinstance(k, tuple) and k[0] == ""}
