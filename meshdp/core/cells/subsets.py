"""Keeping some of a mesh's cells or points, in order and in even shards."""

from torch import Tensor

from meshdp.core.cells.base import B, cell_layout, cells_of, point_layout
from meshdp.core.cells.polytopes import Polytopes, own_ids, with_own_ids
from meshdp.core.fields import Transfer
from meshdp.core.rows import Halo, Subset
from meshdp.core.tensor import wrap


def keep_cells(mesh: B, keep: Tensor) -> tuple[B, Tensor]:
    """The mesh with the cells of a local mask, and the map from old cell ids to new."""
    kept, cells = Subset(keep, cell_layout(mesh)), cells_of(mesh)
    transfer = Transfer.of_subset(kept)
    if isinstance(cells, Tensor):
        cells = transfer.copy(cells)
    elif kept.n_removed:
        own = cells.own.take(kept.rows).moved(kept.in_place, kept.layout)
        cells = Polytopes.of(own, kept.layout, cells.dim, mesh.n_points)
    return mesh.replace(cells=cells, cell_data=transfer(mesh.cell_data)), wrap(
        kept.new_ids, cell_layout(mesh)
    )


def keep_used_points(mesh: B) -> tuple[B, Subset]:
    """Without the points that no cell uses. A point cloud keeps all of its points."""
    halo = Halo(own_ids(cells_of(mesh)), point_layout(mesh))
    kept = Subset(halo.marked() | (mesh.n_manifold_dims == 0 and mesh.n_cells == 0), halo.layout)
    if not kept.n_removed:
        return mesh.replace(), kept
    transfer, cells = (
        Transfer.of_subset(kept),
        with_own_ids(cells_of(mesh), halo.take(kept.new_ids), kept.layout.total),
    )
    return mesh.replace(
        points=transfer.copy(mesh.points), cells=cells, point_data=transfer(mesh.point_data)
    ), kept
