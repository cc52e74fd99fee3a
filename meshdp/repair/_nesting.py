"""Counting the closed components that each one lies wholly inside. All tensors are local."""

import math
from typing import Any

import torch
from torch import Tensor

from meshdp.core.cells import (
    MeshBase,
    bare,
    corner_halo,
    has_polytopes,
    local_points,
    noting,
    ranks_of,
)
from meshdp.core.kernels import Kernels, launch
from meshdp.core.polytopes import pieces_of, simplices_of
from meshdp.core.rows import Halo, Layout, Ragged, circulate, enumerate_runs, look_up, offsets_of
from meshdp.core.tensor import unwrap, wrap, wrap_local
from meshdp.errors import MeshValueError
from meshdp.spatial import encloses, signed_distance_field

_TOUCHING = 1e-6  # of the outer component's size: a point this near its surface is not outside
_LEAST_PIECE = 64  # boxes that a thread compares
_SMALLER = 1 - 1e-9
_DEEPEST = 64  # each component is tested against each one whose box holds its own


def _boxes(points: Tensor, cells: Tensor, members: Halo) -> Tensor:
    """Each own component's low corner and negated high corner."""
    boxes = points.new_full((2 * points.shape[1], members.n_rows), torch.inf)
    for axis, coordinates in enumerate(points.unbind(1)):
        low, high = torch.aminmax(coordinates[cells], dim=1)
        boxes[axis].scatter_reduce_(0, members.index, low, "amin")
        boxes[axis + points.shape[1]].scatter_reduce_(0, members.index, -high, "amin")
    return members.collect(boxes.T.contiguous(), "amin")


def _in_pieces(firsts: Tensor, lasts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each piece's run and its ends. One box may hold all the others, and a piece has one thread.

    No piece is much longer than the mean run, so there are at most twice as many as runs.
    """
    sizes = (lasts - firsts).clamp_(min=0)
    step = sizes.sum() // max(len(sizes), 1) + _LEAST_PIECE
    counts = (sizes + step - 1) // step
    run, nth = enumerate_runs(counts)
    starts = firsts[run] + nth * step
    return run, starts, torch.minimum(starts + step, lasts[run])


def _candidates(boxes: Tensor, volumes: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    """Pairs of an own component's row and the id of a larger one whose box holds its box.

    The boxes go round the ring, and each is compared with those that start within its x range.
    """
    group, n_dims = layout.group, boxes.shape[1] // 2
    rows = (volumes > 0).nonzero()[:, 0]
    rows = rows[boxes[rows, 0].argsort()]
    inner = torch.cat([boxes[rows], -volumes[rows, None]], 1)
    travelling = torch.cat([inner, rows[:, None].double() + layout.start], 1)
    travelling[:, -2] *= _SMALLER
    lows = inner[:, 0].contiguous()
    kernel, pairs = Kernels("meshdp.repair._orient_kernels").boxes_inside, []
    for arrived, _ in circulate(travelling, Layout.of_local(group, len(rows))):
        outer = arrived[:, :-1].contiguous()
        firsts = torch.searchsorted(lows, outer[:, 0].contiguous())
        lasts = torch.searchsorted(lows, -outer[:, n_dims], right=True)
        box, firsts, lasts = _in_pieces(firsts, lasts)
        outer, ids = outer[box], arrived[box, -1].long()
        search: dict[str, Any] = dict(outer=outer, inner=inner, firsts=firsts, lasts=lasts)
        counts = torch.zeros_like(firsts)
        launch(kernel, len(outer), **search, slots=counts, found=rows[:0], grain=256)
        slots = offsets_of(counts)
        found = rows.new_empty(int(slots[-1]))
        launch(
            kernel, len(outer) if len(found) else 0, **search, slots=slots, found=found, grain=256
        )
        pairs.append(torch.stack([rows[found], ids.repeat_interleave(counts)]))
    inside, around = torch.cat(pairs, 1)
    inside, order = inside.sort(stable=True)
    return inside, around[order]


def _set_apart(x: Tensor, component: Tensor, boxes: Tensor, layout: Layout) -> Tensor:
    """Move `(n, k, D)` points by the map that gives each component its own cell of a grid."""
    n_dims = x.shape[2]
    box = look_up(boxes, layout, component)[:, None]
    low, size = box[..., :n_dims], -(box[..., :n_dims] + box[..., n_dims:]).amin(2, keepdim=True)
    width = math.ceil(layout.total ** (1 / n_dims)) + 1
    slot = torch.stack([component // width**axis % width for axis in range(n_dims)], 1)
    return (x - low).div_(size).add_(2 * slot[:, None])


def _samples(points: Tensor, cells: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct vertices and the centroids of cells, with the component row of each."""
    n = max(len(points), 1)
    vertices = (rows[:, None] * n + cells).unique()
    return torch.cat([points[vertices % n], points[cells].mean(1)]), torch.cat(
        [vertices // n, rows]
    )


def nesting_depths(mesh: MeshBase, members: Halo, volumes: Tensor, is_inward: Tensor) -> Tensor:
    """For each own component, the number of others that hold all its vertices and centroids.

    Parameters
    ----------
    mesh : Mesh
        A float64 surface in 3D or curve in 2D.
    members : Halo
        Of each cell's component.
    volumes : Tensor
        Each own component's: positive if it is closed, and otherwise 0.
    is_inward : Tensor
        The own cells that must flip to face out of their component.
    """
    layout, group = members.layout, ranks_of(mesh)
    if has_polytopes(mesh):
        counts, mesh = unwrap(pieces_of(mesh).counts), simplices_of(mesh)
        members = members.for_part(members.to_global(members.index).repeat_interleave(counts))
        is_inward = is_inward.repeat_interleave(counts)
    points, cells = local_points(mesh), corner_halo(mesh).index
    boxes = _boxes(points, cells, members)
    inside, around = _candidates(boxes, volumes, layout)
    pairs = Layout.of_local(group, len(inside))
    if pairs.total > _DEEPEST * max(layout.total, 2 * _DEEPEST):
        raise MeshValueError(
            f"the {layout.total:,} closed components lie within over {_DEEPEST} others each, on "
            "average, which is too deep to look for cavities: pass nested=False"
        )
    if not pairs.total:
        return torch.zeros_like(volumes, dtype=torch.int64)

    # With the outer components set apart in one mesh, one query tests every pair.
    row = members.index
    is_outer = members.gather(Halo(around, layout).marked())[row]
    shells = points[cells[is_outer]]
    shells[:, -2:] = torch.where(
        is_inward[is_outer, None, None], shells[:, -2:].flip(1), shells[:, -2:]
    )
    shells = _set_apart(shells, members.global_ids[row[is_outer]], boxes, layout)
    soup = Layout.of_local(group, len(shells))
    corners = soup.scaled(shells.shape[1])
    ids = wrap(corners.ids(mesh.device).view(shells.shape[:2]), soup)
    outer = noting(bare(mesh, wrap(shells.flatten(0, 1), corners), ids), orientation=None)

    counts = torch.bincount(inside, minlength=layout.n_local)
    tests = Ragged(counts, pairs.ids(mesh.device)).gathered(members)
    is_inner = tests.sizes[row] > 0
    samples, row = _samples(points, cells[is_inner], row[is_inner])
    pair = tests.take(row).values
    samples = samples.repeat_interleave(tests.sizes[row], 0)[:, None]
    samples = _set_apart(samples, look_up(around, pairs, pair), boxes, layout)[:, 0]

    is_outside = ~encloses(outer, samples)
    near = signed_distance_field(outer, wrap_local(samples[is_outside], group), _TOUCHING).cell
    escapes = Halo(pair[is_outside], pairs).put((unwrap(near) < 0).long())
    return torch.bincount(inside[escapes == 0], minlength=layout.n_local)
