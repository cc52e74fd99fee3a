"""Keeping some of a mesh's points or cells."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from meshdp.errors import MeshIndexError, MeshTypeError, MeshValueError
from meshdp.fields._access import map_fields, select_rows
from meshdp.fields._aggregate import scatter_aggregate
from meshdp.sharded._indexed import check_ids
from meshdp.sharded._layout import Layout
from meshdp.sharded._placement import is_sharded, layout_of, place, row_ids, wrap

if TYPE_CHECKING:
    from meshdp.mesh import Mesh


def selected_ids(indices: Any, rows: Tensor, what: str) -> Tensor:
    """An int, slice, mask or list of ids as a vector of ids, sharded if `rows` is."""
    layout = layout_of(rows)
    if indices is None or indices is Ellipsis:
        return row_ids(rows)
    if isinstance(indices, slice):
        kept = range(len(rows))[indices]
        if kept.step > 0:
            return row_ids(rows)[kept.start : kept.stop : kept.step].contiguous()
        even = Layout.even(layout.group, len(kept))
        return wrap(kept.start + kept.step * even.ids(rows.device), even)
    ids = indices if isinstance(indices, Tensor) else torch.tensor(indices, device=rows.device)
    if is_sharded(ids) and not layout.is_sharded:
        raise MeshValueError("the indices are sharded, but the mesh is dense")
    if ids.ndim > 1 or (ids.is_floating_point() and ids.numel()):
        raise MeshTypeError(
            f"indices must be a slice, or a vector of booleans or integers; "
            f"got {ids.dtype} of shape {tuple(ids.shape)}"
        )
    ids = ids.to(rows.device).reshape(-1)
    if ids.dtype == torch.bool:
        if len(ids) != len(rows):
            raise MeshIndexError(f"the mask has {len(ids)} entries, for {len(rows)} {what}s")
        return place(ids, layout).nonzero()[:, 0]
    ids = ids.long() if is_sharded(ids) else place(ids.long(), Layout.even(layout.group, len(ids)))
    check_ids(ids, len(rows), f"{what} id", negative=True)
    return torch.where(ids < 0, ids + len(rows), ids)


def slice_cells(mesh: Mesh, indices: Any) -> Mesh:
    """Keep the cells that an int, slice, mask or list of ids selects, in that order.

    All points stay. With a mask or a forward slice no rows move, so shards may become uneven:
    see `rebalance`.
    """
    ids = selected_ids(indices, mesh.cells, "cell")
    data = map_fields(mesh.cell_data, lambda x: select_rows(x, ids))
    return mesh.replace(cells=mesh.cells[ids], cell_data=data)


def slice_points(mesh: Mesh, indices: Any) -> Mesh:
    """Keep the points that an int, slice, mask or list of ids selects, in that order.

    Cells are renumbered, and those that lose a vertex are dropped. Of a point that is listed
    twice, cells use the first copy.
    """
    ids = selected_ids(indices, mesh.points, "point")
    old_to_new = scatter_aggregate(row_ids(ids) + 1, ids, mesh.points, aggregation="min") - 1
    cells = old_to_new[mesh.cells]
    kept = (cells >= 0).all(1).nonzero()[:, 0]
    return mesh.replace(
        points=mesh.points[ids],
        cells=cells[kept],
        point_data=map_fields(mesh.point_data, lambda x: select_rows(x, ids)),
        cell_data=map_fields(mesh.cell_data, lambda x: select_rows(x, kept)),
    )
