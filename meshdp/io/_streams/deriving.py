"""New fields of a mesh on the disk, by functions that are given a tile at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from meshdp.core.cells import bare, is_cloud
from meshdp.core.fields import KeyPath, leaves
from meshdp.core.rows import positions, put_rows_
from meshdp.geometry import cell_centroids
from meshdp.io import _deals
from meshdp.io._runs import Runs
from meshdp.io._streams.columns import Column
from meshdp.io._streams.flat import XYZ, Flat, field_item, fields_in
from meshdp.io._streams.neighbours import Neighbours
from meshdp.io._streams.sorting import n_tiles, tile
from meshdp.io._streams.workshop import Item, Workshop
from meshdp.io._subsamples import even_rows
from meshdp.mesh import Mesh
from meshdp.spatial import Walls

Adding = Callable[[Mesh], Mesh]


def in_columns(flat: Flat, shop: Workshop, part: str) -> Flat:
    """Any row of a column is quick to reach."""
    groups = []
    for name, arrays, n in (
        ("points", flat.on_points, flat.n_points),
        ("cells", flat.on_cells, flat.n_cells),
    ):
        left = {key: x for key, x in arrays.items() if not isinstance(x, Column)}

        def copied(nth: int, left: dict = left, n: int = n) -> Item:
            return field_item(((key, x.read(tile(nth, n))) for key, x in left.items()))

        columns = shop.step(f"copying the {name}{part}", n_tiles(n), copied) if left else {}
        groups.append(arrays | fields_in(columns))
    return replace(flat, on_points=groups[0], on_cells=groups[1])


def _added(model: Mesh, add: Adding, group: str) -> tuple[Mesh, list[KeyPath]]:
    held, after = dict(leaves(getattr(model, group))), add(model.replace())
    return after, [path for path, _ in leaves(getattr(after, group)) if path not in held]


def with_cell_fields(flat: Flat, shop: Workshop, name: str, add: Adding) -> Flat:
    """With those that `add` works out from each cell's own shape."""
    model, new = _added(flat.model, add, "cell_data")

    def fields(nth: int) -> Item:
        data = add(flat.mesh(tile(nth, flat.n_cells), (), ())[0]).cell_data
        return field_item((path, data[path]) for path in new)

    columns = shop.step(name, n_tiles(flat.n_cells), fields) if new else {}
    return replace(flat, model=model, on_cells=flat.on_cells | fields_in(columns))


def with_point_fields(flat: Flat, shop: Workshop, part: str, add: Adding) -> Flat:
    """With those that `add` works out from the cells round each point, and from their fields."""
    model, new = _added(flat.model, add, "point_data")
    if not new:
        return replace(flat, model=model)
    near, size = Neighbours(flat, shop, _deals.TILE, part), _deals.TILE
    used = [path for path in new if path in flat.on_cells]

    def fields(nth: int) -> Item:
        own = tile(nth, flat.n_points).ids()
        rows, cells = near.around(np.array([nth]), lambda ids: ids // size == nth)
        mesh, ids = flat.mesh(rows, (), used, cells=cells, more_points=own)
        data, first = add(mesh).point_data, int(torch.searchsorted(ids, nth * size))
        return field_item((path, data[path][first : first + len(own)]) for path in new)

    columns = shop.step(f"converting fields to points{part}", n_tiles(flat.n_points), fields)
    return replace(flat, model=model, on_points=flat.on_points | fields_in(columns))


def places_of(mesh: Mesh) -> Tensor:
    """The centroids in float64, or the points of a cloud."""
    wide = bare(mesh, mesh.points.double())
    return wide.points if is_cloud(mesh) else cell_centroids(wide)


def wall_pieces(wall: Flat) -> list[Runs]:
    """First some faces from all over, which bound any distance well. Then each tile."""
    tiles = [tile(nth, wall.n_cells) for nth in range(n_tiles(wall.n_cells))]
    return [even_rows(wall.n_cells, _deals.TILE, 0, "")] * (len(tiles) > 1) + tiles


def wall_distances(flat: Flat, walls: Sequence[Flat], shop: Workshop) -> Column:
    """From each cell, or each point of a cloud. One piece of a wall is in memory at a time.

    The first piece gives every row a distance. Each other lists only the rows that it is nearer to.
    """
    n, dtype = flat.n_cells or flat.n_points, flat.on_points[XYZ].dtype
    pieces = [(wall, rows) for wall in walls for rows in wall_pieces(wall)]
    held: dict[int, Walls] = {}

    def search(piece: int) -> Walls:
        if piece not in held:
            held.clear()
            held[piece] = Walls(pieces[piece][0].mesh(pieces[piece][1], (), ())[0])
        return held[piece]

    def start(nth: int) -> Item:
        rows = tile(nth, n)
        at = (
            places_of(flat.mesh(rows, (), ())[0])
            if flat.n_cells
            else flat.on_points[XYZ].read(rows)
        )
        gaps = search(0).distances(at := at.double())
        box = torch.stack([at.amin(0) - gaps.max(), at.amax(0) + gaps.max()])
        return {"gaps": gaps, "at": at[: len(at) * (len(pieces) > 1)], "reach": box[None]}

    first = shop.step("distances to the walls", n_tiles(n), start)
    reach, nearer = first["reach"].read(), []
    for piece in range(1, len(pieces)):

        def improve(nth: int, piece: int = piece) -> Item:
            (low, high), rows = search(piece).bounds, tile(nth, n)
            is_far = (reach[nth, 0] > high).any() or (reach[nth, 1] < low).any()
            at, bound = (first[x].read(Runs.of(0, 0) if is_far else rows) for x in ("at", "gaps"))
            kept = positions((gaps := search(piece).distances(at, bound)) < bound)
            return {"rows": kept, "gaps": gaps[kept], "size": kept.new_tensor([len(kept)])}

        name = f"distances to piece {piece} of {len(pieces) - 1} of the walls"
        found = shop.step(name, n_tiles(n), improve)
        nearer.append((found, np.append(0, found["size"].read().numpy().cumsum())))
    held.clear()

    def least(nth: int) -> Item:
        gaps = first["gaps"].read(tile(nth, n))
        for found, ends in nearer:
            rows, own = (found[x].read(Runs.of(*ends[nth : nth + 2])) for x in ("rows", "gaps"))
            put_rows_(gaps, rows, torch.minimum(gaps[rows], own))
        return {"": gaps.to(dtype)}

    distances = shop.step("the least distances", n_tiles(n), least)[""]
    spent = [first["at"], first["gaps"], *(x[key] for x, _ in nearer for key in ("rows", "gaps"))]
    shop.discard(dict(enumerate(spent)))
    return distances
