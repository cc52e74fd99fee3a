"""Keeping some of a mesh's points or cells."""

from typing import Any

from meshdp.core.cells import M, selected_ids
from meshdp.core.fields import Transfer, aggregated
from meshdp.core.tensor import row_ids, select_rows


def slice_cells(mesh: M, indices: Any) -> M:
    """Keep the cells that an int, slice, mask or list of ids selects, in that order.

    All points stay. With a mask or a forward slice no rows move, so shards may become uneven:
    see `rebalance`.
    """
    ids = selected_ids(indices, mesh.cells, "cell")
    return mesh.replace(cells=mesh.cells[ids], cell_data=Transfer.of_rows(ids)(mesh.cell_data))


def slice_points(mesh: M, indices: Any) -> M:
    """Keep the points that an int, slice, mask or list of ids selects, in that order.

    Cells are renumbered, and those that lose a vertex are dropped. Of a point that is listed
    twice, cells use the first copy.
    """
    ids = selected_ids(indices, mesh.points, "point")
    old_to_new = aggregated(row_ids(ids) + 1, ids, mesh.points, how="min") - 1
    cells = old_to_new[mesh.cells]
    kept = (cells >= 0).all(1).nonzero()[:, 0]
    return mesh.replace(
        points=select_rows(mesh.points, ids),
        cells=cells[kept],
        point_data=Transfer.of_rows(ids)(mesh.point_data),
        cell_data=Transfer.of_rows(kept)(mesh.cell_data),
    )
