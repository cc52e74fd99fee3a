"""Asking about a few edges of a triangle mesh, without numbering all of them. Tensors are local."""

from __future__ import annotations

import torch
from torch import Tensor

from meshdp.repair._equal import (
    is_own_lowest,
    lowest_equal_anywhere,
    lowest_equal_here,
    route_by_value,
)
from meshdp.repair._subset import referred_to
from meshdp.sharded._layout import Layout
from meshdp.sharded._look_up import look_up


def edge_uses(
    pairs: Tensor, cells: Tensor, point_layout: Layout, cell_layout: Layout
) -> tuple[Tensor, Tensor]:
    """For `(n, 2)` point ids: how many triangles have that edge, and the sum of their ids."""
    group = cell_layout.group
    is_asked = look_up(referred_to(pairs, point_layout), point_layout, cells)
    cell, k = (is_asked & is_asked.roll(-1, 1)).nonzero(as_tuple=True)
    sides = torch.stack([cells[cell, k], cells[cell, (k + 1) % 3]], 1).sort(1).values
    pairs = pairs.sort(1).values
    asking, telling = route_by_value(pairs, group), route_by_value(sides, group)
    pairs = asking.send(pairs)
    edge = lowest_equal_here(torch.cat([pairs, telling.send(sides)]))
    uses = telling.send(torch.stack([torch.ones_like(cell), cell + cell_layout.start], 1))
    totals = uses.new_zeros(len(edge), 2).index_add_(0, edge[len(pairs) :], uses)
    counts, sums = asking.reply(totals[edge[: len(pairs)]]).unbind(1)
    return counts, sums


def are_new_edges(
    pairs: Tensor, cells: Tensor, point_layout: Layout, cell_layout: Layout
) -> Tensor:
    """Which `(n, 2)` point ids are neither an edge of the triangles nor an earlier pair."""
    start = Layout.of_local(cell_layout.group, len(pairs)).start
    lowest = lowest_equal_anywhere(pairs.sort(1).values, start, cell_layout.group)
    return is_own_lowest(lowest, start) & (
        edge_uses(pairs, cells, point_layout, cell_layout)[0] == 0
    )
