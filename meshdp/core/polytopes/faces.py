"""Which sides are one face, and so which cells are neighbours.

Sides match if they have the same lowest point and the same 64-bit hash of their points. Faces are
in the order of their first sides, so a face's owner is the lowest of its cells.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.core.cells import (
    POLYGON,
    QUAD,
    TRIANGLE,
    Cells,
    MeshBase,
    Polytopes,
    cached_topology,
    cells_of,
    has_polytopes,
    own_cells,
    point_layout,
    ranks_of,
)
from meshdp.core.kernels import empty, full, launch, launch_scatter
from meshdp.core.polytopes.measures import measures_of
from meshdp.core.polytopes.sides import SIDE_KERNELS, sides_of
from meshdp.core.rows import (
    Halo,
    Layout,
    Ragged,
    is_leader,
    leaders,
    positions,
    put_rows_,
    take_rows,
)
from meshdp.core.tensor import wrap

MOST_USES = 127


def _side_keys(mesh: MeshBase) -> tuple[Tensor, Tensor, Tensor]:
    sides = sides_of(mesh)
    lows, hashes, senses = (
        empty((sides.layout.n_local,), dtype, mesh.device)
        for dtype in (torch.int32, torch.int64, torch.int8)
    )
    marks = empty((sides.halo.n_rows,), torch.int64, mesh.device)
    launch(SIDE_KERNELS.point_marks, len(marks), ids=sides.halo.id_table, marks=marks)
    launch(
        SIDE_KERNELS.side_keys,
        sides.n_cells,
        table=sides.table,
        marks=marks,
        dim=sides.dim,
        lows=lows,
        hashes=hashes,
        senses=senses,
    )
    return lows, hashes, senses


def _leaders(mesh: MeshBase, lows: Tensor, hashes: Tensor, layout: Layout) -> Tensor:
    keys = torch.stack([sides_of(mesh).halo.to_global(lows.long()), hashes], 1)
    return leaders(keys, layout, lambda rows: point_layout(mesh).owner(rows[:, 0]))


def side_leaders(mesh: MeshBase) -> tuple[Tensor, Tensor]:
    """For each own side, the first side of its face, and the sense in which it goes round that."""
    lows, hashes, senses = _side_keys(mesh)
    return _leaders(mesh, lows, hashes, sides_of(mesh).layout), senses


class Joins(NamedTuple):
    """A value for each own side."""

    across: Tensor  # the global id of another cell that has its face, or else of its own cell
    uses: Tensor  # int8: how many sides its face has, up to `MOST_USES`, or 0 if it has collapsed


@cached_topology
def joins_of(mesh: MeshBase) -> Joins:
    """A kernel pairs most sides. Those at seams and at crowded points are matched as equal rows."""
    sides, (lows, hashes, senses) = sides_of(mesh), _side_keys(mesh)
    halo, n, device = sides.halo, len(lows), mesh.device
    uses, across = senses.abs_(), empty((n,), torch.int32, device)
    is_hard = full((halo.n_rows,), device.type != "cpu", torch.bool, device)
    is_hard[halo.seam_rows] = True
    chains: dict[str, Any] = dict(starts=sides.table.starts, uses=uses, links=across)
    launch_scatter(
        SIDE_KERNELS.pair_sides,
        sides.n_cells,
        halo.n_rows,
        **chains,
        lows=lows,
        hashes=hashes,
        heads=full((halo.n_rows,), -1, torch.int32, device),
        is_hard=is_hard,
    )
    launch(SIDE_KERNELS.name_own_cells, sides.n_cells, **chains)
    launch(SIDE_KERNELS.swap_cells, sides.n_cells, **chains)
    across = (across if sides.cells.total < 1 << 31 else across.long()).add_(sides.cells.start)
    if not ranks_of(mesh).any(is_hard.any()):
        return Joins(across, uses)
    hard = positions(take_rows(is_hard, lows) & (uses != 0))
    layout = Layout.of_local(ranks_of(mesh), len(hard))
    lowest = _leaders(mesh, lows[hard], hashes[hard], layout)
    cells = (sides.cells_of(hard) + sides.cells.start).to(across.dtype)
    later = positions(~is_leader(lowest, layout.start))
    firsts = Halo(lowest[later], layout)
    counts = firsts.put(torch.ones_like(later)).add_(1).clamp_(max=MOST_USES).char()
    others = firsts.put(cells[later], "amax", onto=cells)
    uses[hard] = put_rows_(counts, later, firsts.take(counts))
    across[hard] = put_rows_(others, later, firsts.take(cells))
    return Joins(across, uses)


@cached_topology
def outer_sides(mesh: MeshBase) -> Tensor:
    """The own sides that are on the boundary."""
    return positions(joins_of(mesh).uses == 1)


def n_outer_sides(mesh: MeshBase) -> Tensor:
    """For each own cell."""
    starts = sides_of(mesh).table.starts
    counts = empty((len(starts) - 1,), torch.int32, mesh.device)
    launch(
        SIDE_KERNELS.count_outer, len(counts), starts=starts, uses=joins_of(mesh).uses, out=counts
    )
    return counts


def outward_sides(mesh: MeshBase, chosen: Tensor) -> Ragged:
    """The points of these own sides, wound to face out of a cell that fills its space."""
    sides = sides_of(mesh)
    points = sides.points_of(chosen)
    if mesh.codimension:
        return points
    is_inverted = measures_of(mesh)[0].detach()[sides.cells_of(chosen), -1] < 0
    if sides.dim == 3:
        return points.reversed(is_inverted)
    edges = points.values.view(-1, 2)
    return points.with_values(torch.where(is_inverted[:, None], edges.flip(1), edges).view(-1))


def edge_uses(mesh: MeshBase) -> tuple[Tensor, Tensor]:
    """Each own cell's edges, once each: the cell's global id, and `(n, 2)` ascending point ids."""
    sides, found = sides_of(mesh), []
    for cells, _, block in sides.blocks():
        ids = sides.halo.to_global(block.sides.values)
        ends = torch.stack(
            [block.cell[block.side] + cells.start + sides.cells.start, ids, ids[block.following]], 1
        )
        found.append(ends[ends[:, 1] < ends[:, 2]])  # the cell walks each edge once each way
    table = torch.cat(found)
    return table[:, 0].contiguous(), table[:, 1:].contiguous()


def part_cells(mesh: MeshBase, points: Ragged, dim: int) -> Any:
    """The connectivity of a mesh whose cells are these faces, edges or points. A collective."""
    layout = Layout.of_local(ranks_of(mesh), len(points))
    if dim < 2:
        return wrap(points.values.view(-1, dim + 1), layout)
    is_new = points.values != points.values[points.following()]  # a collapsed cell repeats points
    points = Ragged(
        torch.bincount(points.rows()[is_new], minlength=len(points)), points.values[is_new]
    )
    return Polytopes.of(Cells.of_polygons(points), layout, 2, mesh.n_points)


def plain_polygons(mesh: MeshBase) -> Cells:
    """The own cells, with pixels and curved cells as the polygons that go round them."""
    cells = own_cells(cells_of(mesh))
    is_odd = mesh.n_manifold_dims == 2 and bool(set(cells.kinds()) - {TRIANGLE, QUAD, POLYGON})
    if not has_polytopes(mesh) or not ranks_of(mesh).any(is_odd):
        return cells
    sides = sides_of(mesh)
    edges = sides.points_of()
    return Cells.of_polygons(Ragged(sides.counts().long(), edges.values[::2].contiguous()))
