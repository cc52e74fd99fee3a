"""Making polyhedra sound: winding their faces alike, and recognising the common shapes."""

from dataclasses import replace

import torch
from torch import Tensor

from meshdp.core.cells import POLYHEDRON, Cells
from meshdp.core.kernels import Kernels, launch
from meshdp.core.rows import Layout, Ragged, grouped, offsets_of, positions
from meshdp.errors import MeshValueError

_KERNELS = Kernels("meshdp.core.polytopes.building_kernels")


def wound_alike(cells: Cells) -> Cells:
    """With each polyhedron's faces all outward or all inward. Files don't promise that."""
    if not len(cells.faces):
        return cells
    faces, starts = cells.faces, offsets_of(cells.face_counts)
    is_turned = torch.zeros_like(faces.sizes, dtype=torch.bool)
    arrays = starts, faces.offsets, faces.values.long(), torch.empty_like(faces.sizes), is_turned
    launch(_KERNELS.wind_faces, len(cells), *arrays, grain=1024)
    return replace(cells, faces=faces.reversed(is_turned)) if is_turned.any() else cells


def cells_from_sides(counts: Tensor, sides: Ragged) -> Cells:
    """Polyhedra with `counts` of these outward sides each. Common shapes get their own types."""
    joined = sides.regrouped(counts)
    corners = joined.with_values(joined.values.clone()).distinct()
    types = torch.empty_like(counts, dtype=torch.uint8)
    arrays = offsets_of(counts), sides.offsets, sides.values, corners.offsets, corners.values
    launch(_KERNELS.recognise, len(counts), *arrays, types, grain=1024)
    is_general = types == POLYHEDRON
    faces = sides.take(positions(is_general.repeat_interleave(counts)))
    return Cells(types, corners, counts * is_general, faces)


def cells_from_faces(faces: Ragged, owner: Tensor, neighbour: Tensor, layout: Layout) -> Cells:
    """This rank's cells of `layout`, from each rank's faces. A collective.

    A face points out of its owner, and into its neighbour, which is negative if there is none. A
    cell's sides are in the order of the faces.
    """
    ids = Layout.of_local(layout.group, len(faces)).ids(owner.device)
    cells, codes = (
        torch.stack(pair, 1).view(-1) for pair in ((owner, neighbour), (2 * ids, 2 * ids + 1))
    )
    uses = grouped(cells[cells >= 0], codes[cells >= 0], layout)
    del ids, cells, codes
    with layout.group.agreed():
        for cell in positions(uses.sizes < 4)[:1].tolist():
            raise MeshValueError(
                f"cell {layout.start + cell} has {int(uses.sizes[cell])} faces, but needs 4"
            )
    sides = faces.fetched(uses.values >> 1, Layout.of_local(layout.group, len(faces)))
    launch(_KERNELS.turn_inward_faces, len(sides), uses.values, sides.offsets, sides.values)
    return cells_from_sides(uses.sizes, sides)
