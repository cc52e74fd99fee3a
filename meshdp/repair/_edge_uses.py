"""Asking about a few edges of a triangle mesh, without numbering all of them. Tensors are local."""

import torch
from torch import Tensor

from meshdp.core.rows import Halo, Layout, is_leader, leaders, look_up


def edge_uses(
    pairs: Tensor, cells: Tensor, points: Layout, layout: Layout
) -> tuple[Tensor, Tensor]:
    """For `(n, 2)` point ids: how many triangles have that edge, and the sum of their ids."""
    is_asked = look_up(Halo(pairs, points).marked(), points, cells)
    cell, k = (is_asked & is_asked.roll(-1, 1)).nonzero(as_tuple=True)
    edges = torch.cat([pairs, torch.stack([cells[cell, k], cells[cell, (k + 1) % 3]], 1)])
    listed = Layout.of_local(layout.group, len(edges))
    same = Halo(leaders(edges.sort(1).values, listed), listed)
    uses = torch.cat(
        [torch.zeros_like(pairs), torch.stack([torch.ones_like(cell), cell + layout.start], 1)]
    )
    counts, sums = same.take(same.put(uses))[: len(pairs)].unbind(1)
    return counts, sums


def are_new_edges(pairs: Tensor, cells: Tensor, points: Layout, layout: Layout) -> Tensor:
    """Which `(n, 2)` point ids are neither an edge of the triangles nor an earlier pair."""
    listed = Layout.of_local(layout.group, len(pairs))
    is_first = is_leader(leaders(pairs.sort(1).values, listed), listed.start)
    return is_first & (edge_uses(pairs, cells, points, layout)[0] == 0)
