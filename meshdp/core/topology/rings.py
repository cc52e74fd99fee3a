"""The ring of points round each point of a triangle mesh, and how often its edges are used.

A corner has a *next* point and a *previous* one. Inside a consistently wound surface, a point's
corners have the same points as next and as previous ones, and the point is *balanced*. So only the
next ones are filed, which halves the table and leaves no repeats. The others file both.

Balance is told by a sum of 64-bit hashes. That is exact for a point with one gap in its fan, and
wrong for any other with a chance of 2^-64.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase, cached_topology
from meshdp.core.kernels import CellBlocks, Kernels, converted, empty, launch_on_rows, zeros
from meshdp.core.rows import Filing, Ragged, require_room
from meshdp.core.topology.star import star_of

_KERNELS = Kernels("meshdp.core.topology.ring_kernels")


class Rings(NamedTuple):
    points: Ragged  # ascending int32 rows of the star's points, with int32 offsets
    has_lone_edge: Tensor  # whether each own point has an edge with one side
    has_crowded_edge: Tensor  # or one with more than two


@cached_topology
def rings_of(mesh: MeshBase) -> Rings:
    star, device = star_of(mesh), mesh.device
    cells, points, n = star.vertices, star.points, star.points.layout.n_local
    require_room(max(2 * cells.numel(), points.n_rows), points.layout.group, "the adjacency")
    blocks, rows = CellBlocks(cells), Filing(n, device, torch.int32)
    given: dict[str, Any] = dict(size=blocks.size, flat=cells.view(-1), first=points.own.start)
    balances = zeros((n,), torch.int64, device)
    blocks.scatter(_KERNELS.count_corners, n, **given, counts=rows.counts, balances=balances)
    files_both = balances.bool()
    rows.counts.bitwise_left_shift_(files_both)
    values = empty((rows.total(),), torch.int32, device)
    blocks.scatter(
        _KERNELS.file_corners, n, **given, files_both=files_both, cursors=rows.cursors, out=values
    )
    sizes = balances.view(torch.int32)[:n]
    is_lone, is_crowded = (zeros((n,), torch.bool, device) for _ in range(2))
    launch_on_rows(
        _KERNELS.sort_rings,
        n,
        offsets=rows.offsets,
        values=values,
        first=points.own.start,
        files_both=files_both,
        sizes=sizes,
        is_lone=is_lone,
        is_crowded=is_crowded,
    )
    rings = Ragged(None, values, rows.offsets)
    if int(sizes.sum(dtype=torch.int32)) < len(values):
        kept = rings.fronts(sizes)
        rings = Ragged(None, kept.values, converted(kept.offsets, torch.int32))
    return Rings(rings, is_lone, is_crowded)
