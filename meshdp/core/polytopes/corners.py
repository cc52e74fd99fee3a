"""The distinct points of each cell, and the cells at each point."""

import torch
from torch import Tensor

from meshdp.core.cells import (
    MeshBase,
    cached_topology,
    cell_layout,
    cells_of,
    has_polytopes,
    own_cells,
    point_layout,
)
from meshdp.core.kernels import converted
from meshdp.core.rows import (
    Layout,
    Ragged,
    grouped,
)
from meshdp.core.tensor import wrap
from meshdp.core.topology import cells_at_points, star_of


def corner_lists(mesh: MeshBase, dtype: torch.dtype | None = torch.int64) -> Ragged:
    """The distinct points of each own cell, ascending. With no dtype, in that of the cells."""
    corners = own_cells(cells_of(mesh)).corners
    return corners.with_values(converted(corners.values, dtype or corners.values.dtype)).distinct()


@cached_topology
def corner_pairs(mesh: MeshBase) -> tuple[Tensor, Tensor]:
    """The point and the cell of each distinct corner, as global tensors. They keep their halos."""
    corners, cells = corner_lists(mesh), cell_layout(mesh)
    layout = Layout.of_local(cells.group, len(corners.values))
    return wrap(corners.values, layout), wrap(corners.rows().add_(cells.start), layout)


def cells_round_points(mesh: MeshBase) -> Ragged:
    """The global ids of each own point's cells, ascending."""
    if not has_polytopes(mesh):
        return cells_at_points(star_of(mesh))
    corners = corner_lists(mesh)
    return grouped(corners.values, corners.rows().add_(cell_layout(mesh).start), point_layout(mesh))
