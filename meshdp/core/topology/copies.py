"""Cells that have the same vertices."""

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase, cell_layout, cells_of, has_polytopes, point_layout
from meshdp.core.kernels import Kernels, empty, launch
from meshdp.core.rows import leaders, random_bits
from meshdp.core.tensor import unwrap


def cell_leaders(mesh: MeshBase) -> tuple[Tensor, Tensor]:
    """For each own cell, the first cell with the same vertices, and the sign of its own winding.

    The sign is that of `permutation_signs`. Polytopes, whose winding no such order tells, all have
    1, and match by a 64-bit hash of their points. Copies meet at the owner of their lowest point,
    so few cells of an ordered mesh travel.
    """
    signs = torch.ones(cell_layout(mesh).n_local, dtype=torch.int8, device=mesh.device)
    if has_polytopes(mesh):
        corners = cells_of(mesh).own.corners
        corners = corners.with_values(corners.values.to(torch.int64, copy=True)).distinct()
        hashes = corners.sums(random_bits(0, corners.values))
        keys = torch.stack([corners.values[corners.offsets[:-1]], hashes], 1)
    else:
        cells = unwrap(mesh.cells)
        keys = empty(tuple(cells.shape), torch.int64, mesh.device)
        launch(
            Kernels("meshdp.core.topology.copy_kernels").sort_cells,
            len(cells),
            cells=cells,
            keys=keys,
            signs=signs,
        )
    return leaders(
        keys, cell_layout(mesh), lambda rows: point_layout(mesh).owner(rows[:, 0])
    ), signs
