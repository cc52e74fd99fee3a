"""Ordering rows along a Hilbert curve, so that any split into runs has small halos."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from meshdp.core.cells import (
    B,
    Cells,
    cell_layout,
    cell_rows,
    cells_of,
    face_fields_of,
    on_each_part,
    own_ids,
    point_layout,
    ranks_of,
    rebuilt,
    resolve_field,
    rim_of,
    taken_cells,
    with_own_ids,
)
from meshdp.core.comm import Group
from meshdp.core.fields import Transfer, with_source_ids
from meshdp.core.kernels import KERNEL_DTYPES, Kernels, block_on, converted, launch, zeros
from meshdp.core.rows import Layout, Route, bounds, look_up, sorting_route, take_rows
from meshdp.core.tensor import evenly, row_ids, unwrap
from meshdp.faces import renumbered

_MOST_AXES = 8


def hilbert_keys(points: Tensor, group: Group) -> Tensor:
    """Each local point's position on a Hilbert curve through all ranks' bounding cube."""
    low, high = bounds(points, group, finite=True)
    points, extent = points if points.dtype in KERNEL_DTYPES else points.double(), high - low
    # A curve through a flat axis would leave the mesh's plane, and come back somewhere else.
    widest = extent.argsort(descending=True, stable=True)[:_MOST_AXES]
    axes = widest[extent[widest] > 0].sort().values
    keys, block = zeros((len(points),), torch.int64, points.device), block_on(points.device, 64)
    if len(axes):
        kernel = Kernels(
            "meshdp.transformations._hilbert_kernels", points.dtype, block
        ).hilbert_keys
        launch(
            kernel,
            -(-len(keys) // block),
            points=points,
            axes=axes,
            low=low,
            extent=float(extent.max()),
            bits=min(62 // len(axes), 52),
            keys=keys,
            grain=64,
        )
    return keys


def middle_points(cells: Any) -> Tensor:
    """(M, 1): each cell's median point id, or one of the middle two, by the parity of their sum.

    Any bias, as with the lowest id, would shift the cuts between cells from those between points
    by the length of a whole seam, which for many ranks outweighs their own seams.
    """
    if not isinstance(cells, Tensor):  # the first has no bias either
        corners = (cells if isinstance(cells, Cells) else cells.own).corners
        return take_rows(corners.values, corners.offsets[:-1]).long()[:, None]
    cells = unwrap(cells)
    width = cells.shape[1]
    if width == 3:
        a, b, c = cells.unbind(1)
        return converted(c, c.dtype).clamp_(torch.minimum(a, b), torch.maximum(a, b))[:, None]
    ordered = cells.sort(1).values
    low, high = ordered[:, (width - 1) // 2], ordered[:, width // 2]
    return torch.where((low + high) % 2 == 0, low, high)[:, None]


def _along(route: Route, source: Layout) -> Transfer:
    return Transfer.of_local(route.send, source, route.layout).then(evenly)


def _sorted(mesh: B, route: Route, cell_keys: Callable[[Any], Tensor]) -> B:
    """The points go along a route, and the cells into the order of their keys, once renumbered."""
    old_points, old_cells = point_layout(mesh), cell_layout(mesh)
    move = _along(route, old_points)
    points, point_data = move.copy(mesh.points), move(mesh.point_data)
    new_ids = route.reply(route.layout.ids(mesh.device))
    ids = look_up(new_ids, old_points, own_ids(cells_of(mesh)))
    cells = with_own_ids(cells_of(mesh), ids, mesh.n_points)
    del ids
    move = _along(sorting_route(cell_keys(cells), ranks_of(mesh)), old_cells)
    has_faces = rim_of(mesh) or face_fields_of(mesh)
    is_table = isinstance(cells, Tensor)
    sources = move.copy(row_ids(cell_rows(mesh))) if has_faces or not is_table else None
    cells = move.copy(cells) if sources is None else taken_cells(cells, sources, mesh.n_points)
    return rebuilt(
        mesh,
        points=points,
        cells=cells,
        point_data=point_data,
        cell_data=move(mesh.cell_data),
        **renumbered(mesh, sources, new_ids, mesh.n_points),
    )


@on_each_part
def repartition(mesh: B) -> B:
    """Reorder points and cells along a Hilbert curve, into even shards with small halos.

    Points follow the curve, and cells follow their middle point. The order is the same for any
    rank count, dense too. `point_data["source_point"]` and `cell_data["source_cell"]` are added if
    absent, and give the old ids. Differentiable. Most rows are sent once.
    """
    points = with_source_ids(mesh.point_data, "source_point", mesh.points)
    cells = with_source_ids(mesh.cell_data, "source_cell", cell_rows(mesh))
    keys = hilbert_keys(unwrap(mesh.points), ranks_of(mesh))[:, None]
    return _sorted(
        mesh.with_data(points, cells), sorting_route(keys, ranks_of(mesh)), middle_points
    )


@on_each_part
def restore_order(mesh: B) -> B:
    """Undo `repartition()`: sort rows by `source_point` and `source_cell`, into even shards.

    Rows with equal ids keep their order, and those with no source go last. Without such a field,
    those rows stay. So a prediction can be written on the cells of the file that was read, with no
    gather. Differentiable.
    """

    def keys(name: str, source: str, layout: Layout) -> Tensor:
        if name not in getattr(mesh, f"{source[:-1]}_data"):
            return layout.ids(mesh.device)[:, None]
        ids = unwrap(resolve_field(mesh, name, source)[0]).long().reshape(layout.n_local, 1)
        return ids.masked_fill(ids < 0, 1 << 62)

    route = sorting_route(keys("source_point", "points", point_layout(mesh)), ranks_of(mesh))
    return _sorted(mesh, route, lambda _: keys("source_cell", "cells", cell_layout(mesh)))
