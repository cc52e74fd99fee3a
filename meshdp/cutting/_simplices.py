"""Cutting simplices, and polygons by way of their triangles.

A corner of a piece is a *pair* of point ids: the ends of the edge that it lies on, the one below
the level first, or an old point twice.

With p corners below the level and q others, the cut through a simplex is a product of two
simplices, with a corner for each of the p q edges that cross. So is the part below, with one more
column for the corners themselves. Each path that steps right or down through that table is a
piece. Rows and columns are in the order of the point ids, so neighbours cut a shared face alike. A
point on the level counts as above it, and the pieces that then collapse are left out.
"""

from functools import cache
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase, has_polytopes, point_layout, safe_cells
from meshdp.core.kernels import empty, launch
from meshdp.core.polytopes import pieces_of
from meshdp.core.rows import Halo, positions, take_rows
from meshdp.core.tensor import unwrap
from meshdp.cutting._level import BELOW, KERNELS, ON, cells_in

_FLAT = 1e-12  # of the product of its edges' lengths, below which a volume has no sign


class Pieces(NamedTuple):
    pairs: Tensor  # (n, corners, 2) global ids
    parents: Tensor  # the own cell of each


def _paths(d: int, n_below: int, is_solid: bool) -> list[list[tuple[int, int]]]:
    """The pieces, as pairs of corners, oriented like the simplex or to face up."""
    n_columns, found = d + 1 - n_below + is_solid, []
    n_steps, corners = n_below + n_columns - 2, torch.eye(d + 1, device="cpu")
    for downs in combinations(range(n_steps), n_below - 1) if n_below and n_columns else ():
        rows = [sum(down < step for down in downs) for step in range(n_steps + 1)]
        columns = [step - row - is_solid for step, row in enumerate(rows)]
        path = [(i, i if j < 0 else n_below + j) for i, j in zip(rows, columns)]
        shares = [corners[i] + corners[j] for i, j in [(0, 0)] * (not is_solid) + path]
        if torch.linalg.det(torch.stack(shares)) < 0:
            path[:2] = path[1::-1]
        found.append(path)
    return found


@cache
def _steps(d: int, is_solid: bool) -> list:
    rows = [_paths(d, n_below, is_solid) for n_below in range(d + 2)]
    nothing, most = [(-1, -1)] * (d + is_solid), max(map(len, rows))
    return [paths + [nothing] * (most - len(paths)) for paths in rows]


class Simplices:
    """Some own cells as simplices, with their points' sides. Building one is a collective."""

    def __init__(self, mesh: MeshBase, rows: Tensor, sides: Tensor) -> None:
        if has_polytopes(mesh):
            pieces = pieces_of(cells_in(mesh.detach(), rows))
            self.ids, rows = unwrap(pieces.simplices), rows.repeat_interleave(unwrap(pieces.counts))
        else:
            self.ids = take_rows(safe_cells(mesh), rows)
        self._mesh, self._parents = mesh, rows
        self._halo = Halo(self.ids, point_layout(mesh))
        self._sides = self._halo.gather(sides)

    def edges(self) -> Tensor:
        """`(n, 2)` global ids, with repeats."""
        width = self.ids.shape[1]
        return self.ids[:, torch.triu_indices(width, width, 1, device=self.ids.device).T].flatten(
            0, 1
        )

    def _is_turned(self) -> Tensor:
        """Where a cut that faces up by the order of the corners has to be turned over."""
        if self._mesh.codimension:  # a surface's section runs anticlockwise about the normal
            return torch.full_like(self._parents, self.ids.shape[1] == 3, dtype=torch.bool)
        corners = self._halo.take(unwrap(self._mesh.points.detach())).double()
        edges = corners[:, 1:] - corners[:, :1]
        return torch.linalg.det(edges) < -_FLAT * edges.norm(dim=2).prod(1)

    def _cut(self, cells: Tensor, sides: Tensor, is_turned: Tensor, is_solid: bool) -> Pieces:
        steps = sides.new_tensor(_steps(cells.shape[1] - 1, is_solid), dtype=torch.int32)
        n_slots, device = len(cells) * steps.shape[1], cells.device
        pairs = empty((n_slots, *steps.shape[2:]), torch.int32, device)
        is_kept = empty((n_slots,), torch.bool, device)
        launch(
            KERNELS.cut_simplices,
            len(cells),
            cells=cells,
            sides=sides,
            is_turned=is_turned,
            steps=steps,
            pieces=pairs,
            is_kept=is_kept,
            grain=4096,
        )
        kept = positions(is_kept)
        return Pieces(self._halo.to_global(take_rows(pairs, kept).long()), kept // steps.shape[1])

    def below(self) -> Pieces:
        """The simplices that fill what is below the level."""
        is_turned = torch.zeros_like(self._parents, dtype=torch.bool)
        pairs, rows = self._cut(self._halo.index, self._sides, is_turned, True)
        return Pieces(pairs, self._parents[rows])

    def across(self) -> tuple[Pieces, Pieces, Tensor]:
        """The pieces of the level inside cells, and the facets that lie in it.

        A facet comes from each cell that has it. Last is whether that cell is above it.
        """
        cells, is_turned = self._halo.index, self._is_turned()
        at_corners = take_rows(self._sides, cells)
        has_facet = (at_corners == ON).sum(1) == cells.shape[1] - 1
        pairs, rows = self._cut(cells, self._sides, is_turned, False)
        inside = positions(~has_facet[rows])
        crossing = Pieces(pairs[inside], self._parents[rows[inside]])

        chosen = positions(has_facet)
        is_above = (at_corners[chosen] != BELOW).all(1)
        sides = self._sides.clone().index_fill_(0, cells[chosen][at_corners[chosen] != ON], BELOW)
        pairs, rows = self._cut(cells[chosen], sides, is_turned[chosen] ^ is_above, False)
        return crossing, Pieces(pairs, self._parents[chosen[rows]]), is_above[rows]
