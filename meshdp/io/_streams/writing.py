"""Writing meshes that are on the disk, as `.mdp` or as one VTK XML file."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from xml.etree.ElementTree import SubElement

import torch
from torch import Tensor

from meshdp.core.cells import Cells
from meshdp.core.comm import Group
from meshdp.core.fields import KeyPath
from meshdp.core.files import Location, OutputKind, agreed_on, staged
from meshdp.core.polytopes import plain_polygons
from meshdp.core.rows import Layout, narrowed, own_range
from meshdp.io import _deals
from meshdp.io._deals import Deal, deal_of
from meshdp.io._ranges import clump_points
from meshdp.io._runs import Runs
from meshdp.io._shares import Deferred, Share
from meshdp.io._stores import (
    MDP_OUTPUT,
    SOURCE_IDS,
    Arrangement,
    best_clump,
    point_deal_for,
    probes,
    write_arranged,
)
from meshdp.io._streams.columns import Column
from meshdp.io._streams.deriving import in_columns
from meshdp.io._streams.flat import XYZ, Flat
from meshdp.io._streams.sorting import n_tiles, tile
from meshdp.io._streams.workshop import Ends, Item, Workshop
from meshdp.io._vtk_xml import new_document

SUFFIXES = ".mdp", ".vtu", ".vtp"


def _share(group: Group, n: int, rows: Callable[[int, int], Tensor]) -> Share:
    layout = Layout.even(group, n)
    return Share(layout.start, layout.stop, rows)


def _in_order(array: Any, start: int, stop: int) -> Tensor:
    return array.read(Runs.of(start, stop))


def _deferred(group: Group, array: Any, n: int, rows: Callable[[int, int], Tensor]) -> Deferred:
    return Deferred(array.dtype, (n, *array.shape[1:]), partial(_share, group, n, rows))


def _as_it_is(group: Group, array: Any) -> Deferred:
    return _deferred(group, array, array.shape[0], partial(_in_order, array))


def _fits_int32(column: Column) -> bool:
    n = column.shape[0]
    ends = (end for nth in range(n_tiles(n)) for end in own_range(column.read(tile(nth, n))))
    return column.dtype == torch.int64 and all(abs(end) < 1 << 31 for end in ends)


def _arrangement(flat: Flat, shop: Workshop, part: str) -> Arrangement:
    flat, group, n = in_columns(flat, shop, part), shop.group, flat.n_cells
    ids = [x for x in (*flat.on_points.items(), *flat.on_cells.items()) if x[0] in SOURCE_IDS]
    narrow = frozenset(SOURCE_IDS) - group.once(lambda: {k for k, x in ids if not _fits_int32(x)})
    deal, has_copies = None, False
    if n >= _deals.DEALT_FROM:

        def choose() -> tuple[int, bool]:
            runs = [flat.cells(Runs.of(*ends)) for ends in zip(*probes(n))]
            return best_clump(flat.model, (flat.n_points, n), Cells.end_to_end(runs), narrow)

        clump, has_copies = group.once(choose)
        deal = deal_of(n, clump, _deals.TILE)

    def dealt(nth: int) -> Item:
        cells, start = flat.cells(tile(nth, n)), nth * _deals.TILE
        if deal is not None:
            cells = cells.take(deal.rows_between(start, start + len(cells)) - start)
        if deal is None or not has_copies:
            return flat.cell_item(cells)
        copies = clump_points(cells, deal.clump)
        own: dict = {
            "copies": narrowed(copies.values, flat.n_points),
            "copy ends": Ends(copies.sizes),
        }
        return own | dict(flat.cell_item(cells))

    columns = shop.step(f"dealing the cells{part}", n_tiles(n), dealt) if n else {}
    copies = columns.pop("copies", None)
    ends: Any = columns.pop("copy ends", None)
    deals: dict[str, Deal | None] = {"point_data": point_deal_for(flat.n_points), "cell_data": deal}

    def rows(name: str, path: KeyPath, _: Tensor) -> Deferred:
        array = (flat.on_cells if name == "cell_data" else flat.on_points)[path]
        index: Callable[[int, int], Tensor]
        if name == "copies":
            assert copies is not None
            index, total = partial(_in_order, copies), copies.shape[0]
        elif (order := deals[name]) is None:
            return _as_it_is(group, array)
        else:
            index, total = order.rows_between, array.shape[0]
        return _deferred(group, array, total, lambda start, stop: array.take(index(start, stop)))

    arrays: dict[str, Any] = {name: _as_it_is(group, x) for name, x in columns.items()}
    arrays, ends = arrays or {"cells": flat.model.cells}, ends and _as_it_is(group, ends)
    return Arrangement(arrays, rows, deals["point_data"], deal, ends, narrow)


def _write_vtk_xml(flat: Flat, shop: Workshop, path: Location) -> None:
    (document, _), group = new_document(flat.model, path, False), shop.group
    is_polydata = document.dataset.tag == "PolyData"
    section = ("Verts", "Lines", "Polys")[flat.model.n_manifold_dims] if is_polydata else "Cells"
    flat = in_columns(flat, shop, "") if is_polydata else flat

    def lists(nth: int) -> Item:
        cells = flat.cells(rows := tile(nth, flat.n_cells))
        if is_polydata:
            mesh, used = flat.mesh(rows, (), (), cells=cells)
            cells = (local := plain_polygons(mesh)).with_ids(used[local.ids().long()])
        found: dict[Any, Any] = {} if is_polydata else {"types": cells.types}
        named = [("connectivity", "offsets", cells.corners)]
        named += [("faces", "faceoffsets", cells.face_stream())] if flat.has_faces else []
        for values, ends, ragged in named:
            found |= {values: narrowed(ragged.values, flat.n_points), ends: Ends(ragged.sizes, -1)}
        return found

    def add(parent: Any, key: KeyPath, array: Any) -> None:
        document.add(parent, key, array.dtype, array.shape[1:], _as_it_is(group, array).share)

    def in_3d(start: int, stop: int) -> Tensor:
        points = _in_order(xyz, start, stop)
        return torch.nn.functional.pad(points, (0, 3 - points.shape[1]))

    piece, xyz = SubElement(document.dataset, "Piece"), flat.on_points[XYZ]
    piece.attrib |= {"NumberOfPoints": str(flat.n_points), f"NumberOf{section}": str(flat.n_cells)}
    for tag, arrays in (("PointData", flat.on_points), ("CellData", flat.on_cells)):
        parent = SubElement(piece, tag)
        for key in sorted(arrays.keys() - {XYZ}):
            add(parent, key, arrays[key])
    points = partial(_share, group, flat.n_points, in_3d)
    document.add(SubElement(piece, "Points"), ("Points",), xyz.dtype, (3,), points)
    parent = SubElement(piece, section)
    for name, column in shop.step("listing the cells", n_tiles(flat.n_cells), lists).items():
        add(parent, (name,), column)
    document.save(path, group, group)


def of_part(name: str) -> str:
    """For the names of steps."""
    return f" of {name!r}" * bool(name)


def write_flats(
    run: Any, flats: Mapping[str, Flat], shop: Workshop, path: Location, overwrite: bool
) -> None:
    """A mesh or a domain on the workshop's ranks, in which these parts are only models."""
    is_store = path.suffix.lower() == ".mdp"
    orders = {
        name: _arrangement(flat, shop, f"{of_part(name)} for {path.name}")
        for name, flat in (flats.items() if is_store else ())
    }
    kind = MDP_OUTPUT if is_store else OutputKind()
    with staged(path, shop.group, overwrite, kind) as draft, agreed_on(path, shop.group):
        if is_store:
            write_arranged(run, draft, orders, group=shop.group)
        else:
            _write_vtk_xml(flats[""], shop, draft)
