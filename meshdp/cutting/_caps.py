"""Closing a clipped surface or curve in the plane of its cut.

A cap is one flat region, whose rim has about the square root of the mesh's number of cells. Its
loops nest in each other, so one rank is sent all of them. It fills them on the host, since each
bridge between loops and each flip of an edge depends on the one before.
"""

import torch
from torch import Tensor

from meshdp.core.cells import (
    B,
    MeshBase,
    cell_layout,
    cell_rows,
    cells_of,
    has_polytopes,
    placed_cells,
    point_layout,
    ranks_of,
)
from meshdp.core.fields import SAME, Transfer
from meshdp.core.polytopes import sides_of
from meshdp.core.rows import Route, look_up, positions, runs
from meshdp.core.tensor import evenly, layout_of, row_ids, unwrap, wrap_local
from meshdp.cutting._level import cells_in
from meshdp.cutting._regions import fill_region
from meshdp.errors import MeshValueError
from meshdp.fields import remade
from meshdp.repair import with_more


def _facets_in_plane(mesh: MeshBase, is_on: Tensor) -> Tensor:
    """Rows of the own cells' edges in the plane: tail, head and cell. A curve's have its ends."""
    layout, start = point_layout(mesh), cell_layout(mesh).start
    if has_polytopes(mesh):
        corners = cells_of(mesh).own.corners
        rows = corners.rows()[look_up(is_on, layout, corners.values)].unique()
        sides = sides_of(cells_in(mesh, rows))
        edges = sides.points_of().values
        edges, cells = edges.view(-1, 2), rows.repeat_interleave(sides.counts())
    else:
        ids = unwrap(mesh.cells)
        cells = positions(look_up(is_on, layout, ids).any(1))
        if mesh.n_manifold_dims == 1:
            return torch.cat([ids[cells], cells[:, None] + start], 1)
        edges = torch.stack([ids[cells], ids[cells].roll(-1, 1)], 2).view(-1, 2)
        cells = cells.repeat_interleave(3)
    is_in_plane = look_up(is_on, layout, edges).all(1) & (edges[:, 0] != edges[:, 1])
    return torch.cat([edges, cells[:, None] + start], 1)[is_in_plane]


def _unmatched(keys: Tensor, signs: Tensor) -> Tensor:
    """The rows that are left, once those with one key and opposite signs have cancelled."""
    keys, group = keys.unique(return_inverse=True)
    net = torch.zeros_like(keys).index_add_(0, group, signs)
    rows = positions(signs * net[group] > 0)
    rows = rows[group[rows].argsort(stable=True)]
    counts = torch.bincount(group[rows], minlength=len(keys))
    return rows[runs(counts.cumsum(0) - counts, net.abs())].sort().values


def _flattened(xyz: Tensor, normal: Tensor) -> Tensor:
    """Two of the coordinates, which need no rounding."""
    axis = int(normal.abs().argmax())
    return xyz[..., [i for i in range(len(normal)) if i != axis]].double()


def _fill_region(rim: Tensor, xyz: Tensor, normal: Tensor) -> tuple[Tensor, Tensor, int]:
    """Triangles, the lowest cell at each one's rim, and how many edges are in no loop."""
    ids, ends = rim[:, :2].unique(return_inverse=True)
    keys = ends.amin(1) * len(ids) + ends.amax(1)
    left = _unmatched(keys, (ends[:, 0] - ends[:, 1]).sign())
    if not len(left):
        return rim[:0], rim[:0, 0], 0
    (heads, tails), cells = ends[left].unbind(1), rim[left, 2]  # a cap runs against its rim
    xyz = xyz[left].flip(1)
    corners, firsts, n_open = fill_region(tails, heads, xyz[:, 0], _flattened(xyz, normal))
    triangles, sources = ids[tails[corners]], cells[firsts]
    is_proper = (triangles != triangles.roll(1, 1)).all(1)
    return triangles[is_proper], sources[is_proper], n_open


def _fill_line(
    rim: Tensor, xy: Tensor, is_on: Tensor, normal: Tensor
) -> tuple[Tensor, Tensor, int]:
    """Segments from each of a curve's ends to the start beside it."""
    ids, cells = rim[:, :2][is_on], rim[:, 2:].expand(-1, 2)[is_on]
    signs = rim.new_tensor([-1, 1]).expand(len(rim), 2)[is_on]
    left = _unmatched(ids, signs)
    left = left[_flattened(xy[is_on][left], normal)[:, 0].argsort(stable=True)]
    ends, starts = left[signs[left] > 0], left[signs[left] < 0]
    if len(ends) != len(starts):
        return rim[:0, :2], rim[:0, 0], len(left)
    return torch.stack([ids[ends], ids[starts]], 1), torch.minimum(cells[ends], cells[starts]), 0


def capped(mesh: B, is_on: Tensor, normal: Tensor) -> B:
    """The clipped mesh with caps, given a global mask of its points that lie in the plane."""
    group, layout, is_on = ranks_of(mesh), point_layout(mesh), unwrap(is_on, point_layout(mesh))
    rim = _facets_in_plane(mesh, is_on)
    rim = Route(torch.zeros_like(rim[:, 0]), group).send(rim)
    xyz = look_up(unwrap(mesh.points.detach()), layout, rim[:, :2])
    if mesh.n_manifold_dims == 1:
        caps, sources, n_open = _fill_line(rim, xyz, look_up(is_on, layout, rim[:, :2]), normal)
    else:
        caps, sources, n_open = _fill_region(rim.cpu(), xyz.cpu(), normal.cpu())
        caps, sources = caps.to(rim.device), sources.to(rim.device)
    if n_open := group.sum(n_open):
        raise MeshValueError(
            f"{n_open} {'ends' if mesh.n_manifold_dims == 1 else 'edges'} of the cut are in no "
            "closed loop, so it can't be capped: the mesh is open there, not welded, or not wound "
            "one way. Mend it first with repair.repair_mesh, whose max_hole_edges=None closes "
            "holes of any size, or pass cap=False"
        )

    cells = with_more(mesh, caps, mesh.n_points)
    parents = evenly(torch.cat([row_ids(cell_rows(mesh)), wrap_local(sources, group)]))
    to_cells = Transfer.of_rows(parents).new_where(row_ids(parents) >= mesh.n_cells)
    return remade(mesh, None, placed_cells(cells, layout_of(parents)), SAME, to_cells)
