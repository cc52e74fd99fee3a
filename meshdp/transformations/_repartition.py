"""Ordering rows along a Hilbert curve, so that any split into runs has small halos."""

import torch
from torch import Tensor

from meshdp.core.cells import M, cell_layout, point_layout, ranks_of
from meshdp.core.comm import Group
from meshdp.core.fields import Transfer, with_source_ids
from meshdp.core.kernels import converted, launch, load
from meshdp.core.rows import Layout, Route, bounds, look_up, sorting_route
from meshdp.core.tensor import evenly, unwrap, wrap

_MOST_AXES = 8


def hilbert_keys(points: Tensor, group: Group) -> Tensor:
    """Each local point's position on a Hilbert curve through all ranks' bounding cube."""
    low, high = bounds(points, group, finite=True)
    points, extent = converted(points, torch.float64), high - low
    points.nan_to_num_(-torch.inf, -torch.inf, -torch.inf)
    # A curve through a flat axis would leave the mesh's plane, and come back somewhere else.
    widest = extent.argsort(descending=True, stable=True)[:_MOST_AXES]
    axes = widest[extent[widest] > 0].sort().values
    keys = torch.zeros(len(points), dtype=torch.int64, device=points.device)
    if len(axes):
        bits = min(62 // len(axes), 52)
        points = points if len(axes) == points.shape[1] else points[:, axes]
        grid = points.sub_(low[axes]).div_(extent.max()).clamp_(0, 1).mul_(2**bits - 1).long()
        kernel = load("meshdp.transformations._hilbert_kernels").hilbert_keys
        launch(kernel, len(keys), grid.contiguous(), bits, keys)
    return keys


def _middle_points(cells: Tensor) -> Tensor:
    """(M, 1): each cell's median point id, or one of the middle two, by the parity of their sum.

    Any bias, as with the lowest id, would shift the cuts between cells from those between points
    by the length of a whole seam, which for many ranks outweighs their own seams.
    """
    width = cells.shape[1]
    if width == 3:
        return (cells.sum(1) - cells.amin(1) - cells.amax(1))[:, None]
    ordered = cells.sort(1).values
    low, high = ordered[:, (width - 1) // 2], ordered[:, width // 2]
    return torch.where((low + high) % 2 == 0, low, high)[:, None]


def _along(route: Route, source: Layout) -> Transfer:
    return Transfer.of_local(route.send, source, route.layout).then(evenly)


def repartition(mesh: M) -> M:
    """Reorder points and cells along a Hilbert curve, into even shards with small halos.

    Points follow the curve, and cells follow their middle point. The order is the same for any
    rank count, dense too. `point_data["source_point"]` and `cell_data["source_cell"]` are added if
    absent, and give the old ids. Differentiable. Most rows are sent once.
    """
    group, old_points, old_cells = ranks_of(mesh), point_layout(mesh), cell_layout(mesh)
    route = sorting_route(hilbert_keys(unwrap(mesh.points), group)[:, None], group)
    move = _along(route, old_points)
    points = move.copy(mesh.points)
    point_data = move(with_source_ids(mesh.point_data, "source_point", mesh.points))

    old_to_new = route.reply(route.layout.ids(mesh.device))
    cells = look_up(old_to_new, old_points, unwrap(mesh.cells))
    del old_to_new
    move = _along(sorting_route(_middle_points(cells), group), old_cells)
    cells = move.copy(wrap(cells, old_cells))
    cell_data = move(with_source_ids(mesh.cell_data, "source_cell", mesh.cells))
    return mesh.replace(points=points, cells=cells, point_data=point_data, cell_data=cell_data)
