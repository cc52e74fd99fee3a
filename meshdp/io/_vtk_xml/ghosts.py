"""The layer of other ranks' cells around a rank's own, which hides the seams from VTK."""

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase, cell_layout, point_layout, ranks_of
from meshdp.core.rows import Halo, Ragged, Route, enumerate_runs, positions


def ghost_cells_of(mesh: MeshBase, corners: Ragged) -> Tensor:
    """The ascending ids of the remote cells that share a point with one of this rank's.

    A collective, in which only the cells at seams travel.
    """
    halo, layout, group = (
        Halo(corners.values.long(), point_layout(mesh)),
        cell_layout(mesh),
        ranks_of(mesh),
    )
    is_used = torch.zeros(halo.n_rows, dtype=torch.int32, device=mesh.device)
    is_used[halo.index] = 1
    is_shared = halo.gather(halo.collect(is_used)) > 1
    at = positions(is_shared[halo.index])
    cell, point = torch.searchsorted(corners.offsets, at, right=True) - 1, corners.values[at].long()

    # A point's owner offers each of its cells to each other rank that uses it.
    to_owner = Route(point_layout(mesh).owner(point), group)
    point, cell = to_owner.send(point), to_owner.send(cell + layout.start)
    users = (point * group.size + layout.owner(cell)).unique()
    first, stop = (torch.searchsorted(users, (point + i) * group.size) for i in (0, 1))
    pair, nth = enumerate_runs(stop - first)
    rank, cell = users[first[pair] + nth] % group.size, cell[pair]
    is_remote = rank != layout.owner(cell)
    return Route(rank[is_remote], group).send(cell[is_remote]).unique()
