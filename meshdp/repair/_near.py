"""Clustering distinct points by true distance, across ranks. All tensors are local.

Points meet on the rank that their grid cell hashes to. A point near a cell's wall visits the cells
on both sides, so the grid decides only who is compared, and never who merges.
"""

import math
from typing import Any

import torch
from torch import Tensor

from meshdp.core.comm import Group
from meshdp.core.kernels import Kernels, launch
from meshdp.core.rows import (
    Halo,
    Layout,
    components,
    is_leader,
    leaders,
    look_up,
    offsets_of,
    route_by_value,
)

_MARGIN = 1 + 1e-9  # covers rounding in every test that rules a pair out
_SCREEN = 32  # screening cells are this much wider, so that few points are near a wall


def in_company(lowest: Tensor, layout: Layout) -> Tensor:
    """Which of this rank's rows share their lowest id with another row. A collective."""
    is_later = lowest != layout.ids(lowest.device)
    return is_later | Halo(lowest[is_later], layout).marked()


def _cell_side(tolerance: float) -> float:
    """A power of two from 4 to 8 tolerances. Dividing by it is exact."""
    return math.ldexp(4, math.frexp(tolerance * _MARGIN)[1])


def _snapped(x: Tensor, side: float) -> Tensor:
    """The nearest multiples of `side`."""
    return torch.where(x.abs() >= side * 2.0**52, x, (x / side).round_().mul_(side))


def _visits(points: Tensor, reach: Tensor | float, side: float) -> tuple[Tensor, Tensor]:
    """Each grid cell that the cube around a point touches: the points' rows, and the centres."""
    cells, upper = _snapped(points - reach, side), _snapped(points + reach, side)
    rows = torch.arange(len(points), device=points.device)
    for axis, beyond in enumerate(upper.unbind(1)):
        crossing = (beyond[rows] != cells[:, axis]).nonzero()[:, 0]
        if len(crossing):
            copies = cells[crossing]
            copies[:, axis] = beyond[rows[crossing]]
            rows, cells = torch.cat([rows, rows[crossing]]), torch.cat([cells, copies])
    return rows, cells


def _finely_spaced(points: Tensor, tolerance: float, group: Group) -> Tensor:
    """The rows with a coordinate so small that another float lies within the tolerance of it.

    Distinct points can be near only by such coordinates, and zeros don't differ from each other.
    """
    kind = torch.finfo(points.dtype)
    bound = max(4 * tolerance / kind.eps, kind.smallest_normal)
    rows, axes = (points.abs() <= min(bound, kind.max)).nonzero(as_tuple=True)
    has_nonzero = torch.zeros(points.shape[1], dtype=torch.bool, device=points.device)
    has_nonzero[axes[points[rows, axes] != 0]] = True
    return rows[group.all_reduce(has_nonzero, "max")[axes]].unique_consecutive()


def _crowded(points: Tensor, tolerance: float, group: Group) -> Tensor:
    """The rows that share a wide grid cell with another point."""
    rows, cells = _visits(points, tolerance / 2 * _MARGIN, _SCREEN * _cell_side(tolerance))
    layout = Layout.of_local(group, len(rows))
    return rows[in_company(leaders(cells, layout), layout)].unique()


def _united(labels: Tensor, layout: Layout, *pairs: tuple[Tensor, Tensor]) -> Tensor:
    edges = torch.cat([torch.stack(pair, 1) for pair in pairs])
    edges = edges[edges[:, 0] != edges[:, 1]]
    return look_up(components(edges, layout).root, layout, labels)


def _cluster(points: Tensor, layout: Layout, tolerance: float) -> Tensor:
    """The lowest id in each point's cluster.

    Points in one box of a finer grid are all within the tolerance, so one of them stands for the
    rest, as a ball that holds them. Only balls that may or may not reach another cluster are split
    for a further round. So dense clumps cost neither n² comparisons nor one rank's memory.
    """
    kernels, device = Kernels("meshdp.repair._near_kernels"), points.device
    side = _cell_side(tolerance)
    reach, box = tolerance / side, side / 16
    while box * math.sqrt(points.shape[1]) * _MARGIN > tolerance:
        box /= 2
    labels, active = layout.ids(device), torch.arange(len(points), device=device)
    while layout.group.any(len(active) > 0):
        rows = points[active]
        leader = leaders(_snapped(rows, box))
        radii = torch.zeros_like(rows[:, 0])
        radii.scatter_reduce_(0, leader, ((rows - rows[leader]) / side).norm(dim=1), "amax")
        balls = is_leader(leader).nonzero()[:, 0]
        extent = ((radii[balls, None] * side).clamp_(max=box) + tolerance / 2) * _MARGIN
        visitors, cells = _visits(rows[balls], extent, side)
        visitors = balls[visitors]

        route = route_by_value(cells, layout.group)
        cell, route.after = leaders(route.send(cells)).sort(stable=True)
        sizes = cell.unique_consecutive(return_counts=True)[1]
        centres, old = route.send(rows[visitors]), route.send(labels[active[visitors]])
        runs: dict[str, Any] = dict(
            starts=offsets_of(sizes), points=centres, side=side, grain=64, chunks_per_thread=4
        )
        new = old.clone()
        launch(kernels.join_labels, len(sizes), **runs, reach=reach, labels=new)
        labels = _united(labels, layout, (old, new), (labels[active], labels[active[leader]]))

        unsure = torch.zeros_like(new, dtype=torch.bool)
        arrived = route.send(radii[visitors]) * _MARGIN
        new = route.send(labels[active[visitors]])
        launch(
            kernels.mark_unsure,
            len(sizes),
            **runs,
            radii=arrived,
            reach=reach * _MARGIN,
            labels=new,
            unsure=unsure,
        )
        to_split = torch.zeros_like(active, dtype=torch.bool)
        to_split[visitors[route.reply(unsure)]] = True
        active, box = active[to_split[leader]], box / 4
    return labels


def near_clusters(points: Tensor, tolerance: float, group: Group) -> tuple[Tensor, Layout, Tensor]:
    """Cluster finite points, distinct over all ranks, by chains of steps within `tolerance`.

    Returns the local rows that may be in a cluster, their layout, and for each the position, in
    that layout, of its cluster's first point.
    """
    rows = _finely_spaced(points, tolerance, group)
    if group.any(len(rows) > 0):
        rows = rows[_crowded(points[rows].double(), tolerance, group)]
    layout = Layout.of_local(group, len(rows))
    return (
        rows,
        layout,
        _cluster(points[rows].double(), layout, tolerance) if layout.total else rows,
    )
