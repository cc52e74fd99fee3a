"""The cells of a mesh that pass through each other."""

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase, cell_layout, corner_halo
from meshdp.core.kernels import longs
from meshdp.core.rows import Ragged, listed_answers, offsets_of, take_rows, tightest_memory
from meshdp.errors import MeshMemoryError
from meshdp.spatial._bvh import CellTree, cell_tree, check_mesh
from meshdp.spatial._tree import kernels, least_gaps, walk

_ULPS = 4  # of two cells' largest coordinate: cells that overlap by less only touch
_BYTES_A_PAIR = 64
_BATCH = 1 << 19  # cells of a rank that ask at a time


def _queries(corners: Tensor, ids: Tensor) -> Tensor:
    """A row for each cell: its centre, its id, its corners, and its squared radius."""
    centres = (corners.amin(1) + corners.amax(1)) / 2
    limits = (corners.amax(1) - corners.amin(1) + centres.abs() * 1e-15).square().sum(1, True) / 3
    return torch.cat([centres, ids[:, None].double(), corners.flatten(1), limits], 1)


def crossing_cells(mesh: MeshBase) -> Ragged:
    """For each own cell, the global ids of the later cells that cross it, in any order.

    A collective. A cell visits the ranks whose top boxes it touches.
    """
    check_mesh(mesh)
    bvh = cell_tree(mesh)
    bvh = CellTree(mesh, distinct=False) if bvh.is_thinned else bvh
    group, kernel = bvh.group, kernels("crossing", bvh.points).crossings
    rounding = _ULPS * torch.finfo(bvh.points.dtype).eps
    search = dict(bvh.arrays, ids=bvh.ids, rounding=rounding)
    cells, ids = corner_halo(mesh).index, cell_layout(mesh).ids(mesh.device)

    def count(rows: Tensor) -> Tensor:
        counts = longs(len(rows), rows)
        walk(kernel, rows, **search, places=counts, found=counts[:0])
        return counts

    def list_counted(rows: Tensor) -> Tensor:
        places = offsets_of(rows[:, 0].long())
        found = longs(int(places[-1]), rows)
        walk(kernel, rows[:, 1:].contiguous(), **search, places=places, found=found)
        return found

    def check_total(n_pairs: int) -> None:
        need, room = tightest_memory(group, mesh.device, n_pairs * _BYTES_A_PAIR)
        if need > room:
            raise MeshMemoryError(
                f"so many cells cross that their pairs would need {need / 1e9:.1f} GB, and "
                f"{room / 1e9:.1f} GB are free: remove duplicate cells first, with clean()"
            )

    parts = []
    for at in range(0, max(*cell_layout(mesh).sizes, 1), _BATCH):
        batch = slice(at, at + _BATCH)
        rows = _queries(take_rows(bvh.points, cells[batch]).double(), ids[batch])
        parts.append(
            listed_answers(group, bvh.tops, least_gaps, rows, count, list_counted, check_total)
        )
    return Ragged(torch.cat([x.sizes for x in parts]), torch.cat([x.values for x in parts]))
