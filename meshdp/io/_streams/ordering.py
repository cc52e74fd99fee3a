"""`repartition` of a mesh on the disk, which gives the same order."""

from dataclasses import replace

import torch
from torch import Tensor

from meshdp.core.cells import cell_rows
from meshdp.core.comm import SOLO
from meshdp.core.fields import with_source_ids
from meshdp.core.rows import bounds, take_rows
from meshdp.io._streams.columns import Column
from meshdp.io._streams.flat import XYZ, Flat, field_item, fields_in
from meshdp.io._streams.sorting import Batch, Sorted, n_tiles, tile
from meshdp.io._streams.workshop import Item, Workshop
from meshdp.transformations import hilbert_keys, middle_points

_ROW = "source row"


def _sorted_points(flat: Flat, shop: Workshop, part: str) -> tuple[dict, Column]:
    """The points and their fields, and each old point's new id."""
    n, xyz = flat.n_points, flat.on_points[XYZ]

    def box(nth: int) -> Item:
        points = xyz.read(tile(nth, n))
        ends = torch.stack(bounds(points, SOLO, finite=True)).to(points.dtype)
        return {"": ends.masked_fill_(~points.isfinite().any(0), torch.nan)}

    boxes = shop.step(f"measuring{part}", n_tiles(n), box)[""].read()
    corners = torch.stack(bounds(boxes, SOLO, finite=True)).to(xyz.dtype)

    def batch(nth: int) -> Batch:
        rows = tile(nth, n)
        fields = {key: x.read(rows) for key, x in flat.on_points.items()}
        fields.setdefault(("source_point",), rows.ids())
        keys = hilbert_keys(torch.cat([fields[XYZ], corners]), SOLO)[:-2]
        return keys, lambda at: field_item(((k, take_rows(x, at)) for k, x in fields.items()))

    found = Sorted(shop, f"the points{part}", n_tiles(n), batch)
    columns = shop.step(f"ordering the points{part}", n_tiles(n), found.gathered)
    found.discard(shop)
    return fields_in(columns), found.ranks


def _sorted_cells(flat: Flat, new_ids: Column, shop: Workshop, part: str) -> dict:
    n = flat.n_cells

    def batch(nth: int) -> Batch:
        cells = flat.cells(rows := tile(nth, n))
        cells = cells.with_ids(new_ids.take(cells.ids()))
        table = cells.corners.values.view(len(cells), -1) if flat.is_table else cells

        def arrays(order: Tensor) -> Item:
            fields = ((key, take_rows(x.read(rows), order)) for key, x in flat.on_cells.items())
            own = {_ROW: order + int(rows.starts[0]), **flat.cell_item(cells.take(order))}
            return own | field_item(fields)

        return middle_points(table)[:, 0], arrays

    def gathered(nth: int) -> Item:
        rows, index = found.tile(nth)
        fields = {k: x for k, x in found.spilled.items() if isinstance(k, tuple) or k == _ROW}
        cells = flat.cell_item(flat.cells_in(found.spilled)(rows).take(index))
        return {key: take_rows(x.read(rows), index) for key, x in fields.items()} | dict(cells)

    found = Sorted(shop, f"the cells{part}", n_tiles(n), batch)
    columns = shop.step(f"ordering the cells{part}", n_tiles(n), gathered)
    found.discard(shop)
    shop.discard({"cells": found.ranks, "points": new_ids})
    return columns


def along_curve(flat: Flat, shop: Workshop, part: str = "") -> tuple[Flat, Column | None]:
    """The mesh in scratch columns, and the old row of each cell. `part` is for the steps' names."""
    points, new_ids = _sorted_points(flat, shop, part)
    model = flat.model.with_data(
        with_source_ids(flat.model.point_data, "source_point", flat.model.points),
        with_source_ids(flat.model.cell_data, "source_cell", cell_rows(flat.model)),
    )
    if not flat.n_cells:
        none = Column(new_ids.file, torch.int64, (0,))
        return replace(flat, model=model, on_points=points, on_cells={("source_cell",): none}), None
    columns = _sorted_cells(flat, new_ids, shop, part)
    fields = {("source_cell",): columns[_ROW]} | fields_in(columns)
    ordered = replace(flat, model=model, on_points=points, on_cells=fields)
    return replace(ordered, cells=flat.cells_in(columns)), columns[_ROW]
