"""Making proper cells of the polygons and polyhedra that name a point twice."""

import torch
from torch import Tensor

from meshdp.core.cells import B, Cells, MeshBase, cells_of, has_polytopes, ranks_of, rebuilt
from meshdp.core.polytopes import cells_from_sides, corner_lists, plain_polygons
from meshdp.core.rows import Ragged, leaders, positions, random_bits
from meshdp.fields import followed
from meshdp.repair._editing import faces_of_solids, part_of, with_rows


def _tightened(loops: Ragged) -> Ragged:
    """Without the steps that go nowhere, or there and back. A loop keeps 3 or more, or none."""
    while True:
        ids, after = loops.values, loops.following()
        is_idle = ids == ids[after]
        if not is_idle.any():
            is_idle[after] = ids == ids[after[after]]
        if not is_idle.any():
            return loops
        loops = Ragged(torch.bincount(loops.rows()[~is_idle], minlength=len(loops)), ids[~is_idle])


def _polygons(part: MeshBase) -> tuple[Cells, Tensor, Tensor]:
    """The mended cells, which of the part's those are, and which have nothing left."""
    loops = _tightened(plain_polygons(part).corners)
    return Cells.of_polygons(loops.take(positions(loops.sizes))), loops.sizes > 0, loops.sizes == 0


def _solids(part: MeshBase) -> tuple[Cells, Tensor, Tensor]:
    """As `_polygons`. Two faces of a cell that have come to lie on each other cancel.

    A cell of three faces still joins its neighbours. No file takes one, so it keeps its repeats.
    """
    counts, faces = faces_of_solids(part)
    faces, cell = _tightened(faces), torch.repeat_interleave(counts)
    hashes = faces.sums(random_bits(0, faces.values))
    copies = torch.bincount(leaders(torch.stack([cell, hashes], 1)), minlength=len(cell))
    is_face = (copies % 2 == 1) & (faces.sizes > 0)
    counts = torch.bincount(cell[is_face], minlength=len(counts))
    is_left = counts >= 4
    faces = faces.take(positions(is_face & is_left[cell]))
    return cells_from_sides(counts[is_left], faces), is_left, counts < 3


def without_repeats(mesh: B) -> tuple[B, Tensor]:
    """The mesh with the same rows, and the own ones of which nothing is left, which are unchanged.

    A hexahedron may so become a wedge. Neighbours reduce the face that they share alike. A table
    of simplices has nothing to mend, and `cell_leaders` tells which of its cells have collapsed.
    """
    if not has_polytopes(mesh):
        return mesh, torch.empty(0, dtype=torch.int64, device=mesh.device)
    rows = positions(corner_lists(mesh).sizes != cells_of(mesh).own.corners.sizes)
    if not ranks_of(mesh).any(len(rows) > 0):
        return mesh, rows
    mend = _solids if mesh.n_manifold_dims == 3 else _polygons
    cells, is_left, is_gone = mend(part_of(mesh, rows))
    mended = rebuilt(mesh, cells=with_rows(mesh, rows[is_left], cells))
    return followed(mesh, mended), rows[is_gone]
