"""Matching faces with the sides of cells, which tells each face's cell and which way it faces."""

from typing import NamedTuple

import torch
from torch import Tensor

from meshdp.core.cells import Cells, Polytopes, check_file_cells
from meshdp.core.polytopes import outward_sides, sides_of
from meshdp.core.rows import (
    Halo,
    Layout,
    Ragged,
    bounds,
    leaders,
    look_up,
    positions,
    random_bits,
)
from meshdp.core.tensor import wrap
from meshdp.io._cgns.body import Body
from meshdp.io._cgns.element_types import straight
from meshdp.mesh import PolyMesh


class Sides(NamedTuple):
    loops: Ragged  # the corners of each, wound to face out of its cell
    cells: Tensor
    face_outward: bool  # or else the cells are a curved surface, whose edges face no way


def sides_on(body: Body, ids: Tensor) -> Sides:
    """The sides of own cells all of whose corners are among any rank's `ids`. A collective."""
    (cells, codes), points, group = body.cells, body.point_layout, body.group
    is_marked = Halo(ids, points).marked()
    corners = cells.corners
    near = positions(corners.sums(look_up(is_marked, points, corners.values)) >= body.dim)
    cells, layout = straight(cells.take(near), codes[near]), Layout.of_local(group, len(near))
    with group.agreed():
        check_file_cells(cells, body.cell_layout.start, points.total)
    is_flat = body.dim == 2 and torch.equal(*bounds(body.points[:, 2:], group))
    places = body.points[:, :2].contiguous() if is_flat else body.points
    mesh = PolyMesh(wrap(places, points), Polytopes.of(cells, layout, body.dim, points.total))
    sides = sides_of(mesh)
    loops = sides.points_of()
    chosen = positions(loops.sums(look_up(is_marked, points, loops.values)) == loops.sizes)
    owners = near[sides.cells_of(chosen)] + body.cell_layout.start
    return Sides(outward_sides(mesh, chosen), owners, body.dim == 3 or is_flat)


def _turns(loops: Ragged, dim: int) -> Tensor:
    """A hash of each loop's edges, whose sign changes with its direction. 0 if it has collapsed."""
    a, b = (random_bits(0, loops.values.long(), stream) for stream in (0, 1))
    after = loops.following()
    terms = a * b[after] - a[after] * b
    return terms[loops.offsets[:-1]] if dim == 2 else loops.sums(terms)


class Matches:
    """Sets of equal faces and sides. The rows are this rank's faces, and then its sides.

    Attributes
    ----------
    senses : Tensor
        1 or -1 for the two directions round a loop, and 0 for one that has collapsed.
    """

    def __init__(self, faces: Cells, sides: Sides, body: Body) -> None:
        loops, self.n_faces = faces.corners.joined(sides.loops), len(faces)
        turns, ids = _turns(loops, body.dim), loops.values.long()
        lowest = torch.zeros_like(turns).scatter_reduce_(
            0, loops.rows(), ids, "amin", include_self=False
        )
        layout = Layout.of_local(body.group, len(loops))
        self._halo = Halo(leaders(torch.stack([lowest, turns.abs()], 1), layout), layout)
        self.senses, self._cells = turns.sign(), sides.cells

    def over_faces(self, values: Tensor, reduce: str) -> Tensor:
        """For each row, the sum or the greatest of its set's faces' values. A collective."""
        return self._spread(values, torch.full_like(self._cells, -(reduce != "sum")), reduce)

    def _spread(self, of_faces: Tensor, of_sides: Tensor, reduce: str) -> Tensor:
        return self._halo.take(self._halo.put(torch.cat([of_faces.long(), of_sides]), reduce))

    def n_cells(self) -> Tensor:
        return self._spread(torch.zeros(self.n_faces), torch.ones_like(self._cells), "sum")

    def cells_round(self) -> tuple[Tensor, Tensor]:
        """For each face, the cell that it faces and the one behind it, or -1."""
        none, senses = torch.full((self.n_faces,), -1), self.senses[self.n_faces :]
        plus, minus = (
            self._spread(none, self._cells.masked_fill(senses == sense, -1), "amax")[: self.n_faces]
            for sense in (-1, 1)
        )
        is_plus = self.senses[: self.n_faces] > 0
        return torch.where(is_plus, minus, plus), torch.where(is_plus, plus, minus)
