"""Getting rid of flat triangles without opening the surface.

A flat triangle has a vertex m on its longest edge ab. Splitting the neighbour across ab at m covers
the same area with two proper triangles, the second of which takes the flat one's row.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from meshdp.fields._access import map_fields, select_rows
from meshdp.repair._degenerate import is_flat
from meshdp.repair._edge_uses import are_new_edges, edge_uses
from meshdp.repair._subset import reduced_at
from meshdp.sharded._look_up import look_up
from meshdp.sharded._placement import place, unwrap, wrap
from meshdp.sharded._route import Route

if TYPE_CHECKING:
    from meshdp.mesh import Mesh


def _coordinates(mesh: Mesh, ids: Tensor) -> Tensor:
    return look_up(unwrap(mesh.points.detach()), mesh._point_layout, ids).double()


def _splits(mesh: Mesh, cells: Tensor, flat: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Splits that share no cell: the flat cells' local rows, their neighbours' ids, the `(n, 2, 3)`
    halves, and which of those are flat.

    Each lowers the number of flat cells, or else the length of the edges, so rounds come to an end.
    """
    layout, layouts = mesh._cell_layout, (mesh._point_layout, mesh._cell_layout)
    rows = flat.nonzero()[:, 0]
    corners = _coordinates(mesh, cells[rows])
    longest, side = (corners.roll(-1, 1) - corners).norm(dim=2).max(1)
    a, b, m = (cells[rows, (side + k) % 3, None] for k in range(3))
    uses, sums = edge_uses(torch.cat([a, b], 1), cells, *layouts)
    own = rows + layout.start
    other = torch.where(uses == 2, sums - own, own)
    parent = look_up(cells, layout, other)
    halves = torch.stack([torch.where(parent == end, m, parent) for end in (a, b)], 1)
    diagonal = torch.cat([m, parent.sum(1, keepdim=True) - a - b], 1)

    are_flat = is_flat(_coordinates(mesh, halves).flatten(0, 1)).view(-1, 2)
    is_shorter = _coordinates(mesh, diagonal).diff(dim=1).norm(dim=(1, 2)) < longest
    before, after = 1 + look_up(flat, layout, other), are_flat.sum(1)
    chosen = (after < before) | ((after == before) & is_shorter)
    chosen &= diagonal[:, 0] != diagonal[:, 1]
    chosen[chosen.clone()] = are_new_edges(diagonal[chosen], cells, *layouts)
    both = torch.stack([own, other], 1)[chosen]
    claims = reduced_at(both.view(-1), both[:, 0].repeat_interleave(2), layout, "amin")
    chosen[chosen.clone()] = (look_up(claims, layout, both) == both[:, :1]).all(1)
    return rows[chosen], other[chosen], halves[chosen], are_flat[chosen]


def mend_slivers(mesh: Mesh, flat: Tensor) -> tuple[Mesh, Tensor]:
    """Mend what can be of a clean triangle mesh's flat cells, given as a local mask.

    Returns the mesh, in which both halves of a split cell have its winding and data, and the mask
    of the cells that are still flat.
    """
    layout, group = mesh._cell_layout, mesh._group
    cells, flat, source = unwrap(mesh.cells).clone(), flat.clone(), layout.ids(mesh.device)
    while True:
        rows, other, halves, are_flat = _splits(mesh, cells, flat)
        if not group.any(len(rows) > 0):
            break
        source[rows] = look_up(source, layout, other)
        cells[rows], flat[rows] = halves[:, 1], are_flat[:, 1]
        route = Route(layout.owner(other), group)
        rows = route.send(other) - layout.start
        cells[rows], flat[rows] = route.send(halves[:, 0]), route.send(are_flat[:, 0])
    ids = wrap(source, layout)
    cell_data = map_fields(mesh.cell_data, lambda x: select_rows(place(x, layout), ids))
    return mesh.replace(cells=wrap(cells, layout), cell_data=cell_data), flat
