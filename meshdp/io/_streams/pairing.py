"""A large truth a tile at a time, beside a prediction on its cells or on a cloud."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from meshdp.core.cells import rebuilt, record_of
from meshdp.core.fields import KeyPath, needed_fields
from meshdp.core.rows import take_rows
from meshdp.core.simplices import length
from meshdp.errors import MeshValueError
from meshdp.geometry import bounds
from meshdp.io._runs import Runs
from meshdp.io._streams.deriving import in_columns
from meshdp.io._streams.flat import XYZ, Flat, field_item, fields_in
from meshdp.io._streams.sorting import Batch, Sorted, n_tiles, tile
from meshdp.io._streams.workshop import Item, Workshop
from meshdp.mesh import Mesh
from meshdp.sampling import carried, places_of_rows, require_within, shaped_like

# From a tile of the truth and the rows of its cells or points, the predicted fields there.
LookUp = Callable[[Mesh, Tensor], dict[KeyPath, Tensor]]
_SOURCES = "cells", "points"


def _ids_key(source: str) -> KeyPath:
    return (f"source_{source[:-1]}",)


def _data(mesh: Mesh, source: str) -> Any:
    return mesh.cell_data if source == "cells" else mesh.point_data


def _in_reach(flat: Flat, paths: dict[str, list[KeyPath]], shop: Workshop, whose: str) -> Flat:
    """With only these fields, its ids and its weights. Its points go into columns."""
    needed = needed_fields(record_of(flat.model))
    cells, points = (
        {
            key: x
            for key, x in arrays.items()
            if key in (XYZ, _ids_key(source), *needed, *paths[source])
        }
        for source, arrays in zip(_SOURCES, (flat.on_cells, flat.on_points))
    )
    columns = in_columns(replace(flat, on_points=points, on_cells={}), shop, whose)
    return replace(columns, on_cells=cells)


def _matching(ours: Flat, truth: Flat, source: str, paths: list[KeyPath], shop: Workshop) -> LookUp:
    """Rows are partners if they are in one order, or else if they have one source."""
    arrays, n = (
        (ours.on_cells, ours.n_cells) if source == "cells" else (ours.on_points, ours.n_points)
    )
    dtype = min((x.model.points.dtype for x in (ours, truth)), key=lambda x: x.itemsize)
    key = _ids_key(source)

    def listed(nth: int) -> Item:
        rows = tile(nth, n)
        if source == "cells":
            places = places_of_rows(ours.mesh(rows, (), ())[0], source, dtype)[0]
        else:
            places = arrays[XYZ].read(rows).to(dtype).double()
        return field_item([(XYZ, places), *((path, arrays[path].read(rows)) for path in paths)])

    def batch(nth: int) -> Batch:
        rows, held = tile(nth, n), in_order.items()
        keys = arrays[key].read(rows).long().view(-1)
        return keys, lambda at: field_item(((k, take_rows(x.read(rows), at)) for k, x in held))

    by_source = in_order = fields_in(shop.step(f"listing the {source}", n_tiles(n), listed))
    if key in arrays:
        found = Sorted(shop, f"the predicted {source}", n_tiles(n), batch)
        by_source = fields_in(shop.step(f"matching the {source}", n_tiles(n), found.gathered))
        found.discard(shop)

    def look_up(mesh: Mesh, rows: Tensor) -> dict[KeyPath, Tensor]:
        places, allowed = places_of_rows(mesh, source, dtype)
        ids = _data(mesh, source).get(key, rows).long().view(-1)
        for columns, at in ((in_order, rows), (by_source, ids), (by_source, rows)):
            is_there = at.min() >= 0 and at.max() < n
            if is_there and (length(columns[XYZ].take(at) - places) <= allowed).all():
                return {path: columns[path].take(at) for path in paths}
        raise MeshValueError(
            f"the meshes don't have the same {source}: some of the truth's have no partner in the "
            "same place, by their order or by their source. sampling.transfer_fields carries "
            "fields from one mesh to another"
        )

    return look_up


def paired_tiles(
    ours: Flat | Mesh, truth: Flat, chosen: dict[KeyPath, str], shop: Workshop
) -> Iterator[tuple[Mesh, Mesh]]:
    """This rank's share of the tiles. `chosen` has the fields, each with the rows that it is on.

    A prediction that is in memory is a dense cloud.
    """
    paths = {source: [path for path in chosen if chosen[path] == source] for source in _SOURCES}
    truth, group, n = _in_reach(truth, paths, shop, " of the truth"), shop.group, truth.n_cells
    look_ups: dict[str, LookUp] = {}
    if isinstance(ours, Flat):
        ours = _in_reach(ours, paths, shop, " of the prediction")
        sources = [x for x in _SOURCES if paths[x] or x == "cells"]
        look_ups = {x: _matching(ours, truth, x, paths[x], shop) for x in sources}
    else:
        xyz = truth.on_points[XYZ]

        def box(nth: int) -> Item:
            return {"": bounds(Mesh(xyz.read(tile(nth, truth.n_points))))}

        ends = shop.step("measuring", n_tiles(truth.n_points), box)[""].read()
        require_within(ours, torch.stack(ends.aminmax(dim=0)))
        for source in (x for x in _SOURCES if paths[x]):
            look_ups[source] = lambda mesh, _, x=source: carried(ours, mesh, x, paths[x])  # type: ignore[misc]

    def pair(rows: Runs) -> tuple[Mesh, Mesh]:
        mesh, used = truth.mesh(rows)
        predicted: dict[str, Any] = {}
        for source, at in zip(_SOURCES, (rows.ids(), used)):
            found = look_ups[source](mesh, at) if source in look_ups else {}
            fields = {k: shaped_like(x, _data(mesh, source)[k], k) for k, x in found.items()}
            predicted[f"{source[:-1]}_data"] = fields
        return rebuilt(mesh, **predicted), mesh

    for first in range(0, n_tiles(n), group.size):
        with group.agreed():
            own = [pair(tile(x, n)) for x in [first + group.rank] if x < n_tiles(n)]
        yield from own
