"""Making polyhedra sound: winding their faces alike, and recognising the common shapes."""

from dataclasses import replace

import torch
from torch import Tensor

from meshdp.core.cells import POLYHEDRON, Cells
from meshdp.core.kernels import Kernels, launch
from meshdp.core.rows import (
    Layout,
    Ragged,
    components,
    grouped,
    is_leader,
    leaders,
    offsets_of,
    positions,
)
from meshdp.errors import MeshValueError

_KERNELS = Kernels("meshdp.core.polytopes.building_kernels")


def _are_turned(faces: Ragged, cells: Tensor) -> Tensor:
    """Which faces are wound against the first one that they are joined to, within their cells."""
    face, tails, heads = faces.rows(), faces.values.long(), faces.values[faces.following()].long()
    edges = torch.stack([cells[face], torch.minimum(tails, heads), torch.maximum(tails, heads)], 1)
    first = leaders(edges)
    is_pair = (torch.bincount(first)[first] == 2) & (tails != heads)
    later = positions(is_pair & ~is_leader(first))
    pairs = torch.stack([face[first[later]], face[later]], 1)
    return components(pairs, Layout.dense(len(faces)), tails[first[later]] == tails[later]).parity


def wound_alike(cells: Cells) -> Cells:
    """With each polyhedron's faces all outward or all inward. Files don't promise that."""
    if not len(cells.faces):
        return cells
    faces, is_closed = cells.faces, torch.empty_like(cells.types, dtype=torch.bool)
    launch(
        _KERNELS[faces.values.dtype].find_closed,
        len(cells),
        starts=offsets_of(cells.face_counts),
        offsets=faces.offsets,
        ids=faces.values,
        out=is_closed,
        grain=1024,
    )
    if is_closed.all():
        return cells
    is_turned = torch.zeros_like(faces.sizes, dtype=torch.bool)
    cell = torch.repeat_interleave(cells.face_counts)
    chosen = positions(~is_closed[cell])
    is_turned[chosen] = _are_turned(faces.take(chosen), cell[chosen])
    return replace(cells, faces=faces.reversed(is_turned))


def cells_from_sides(counts: Tensor, sides: Ragged) -> Cells:
    """Polyhedra with `counts` of these outward sides each. Common shapes get their own types."""
    joined = sides.regrouped(counts)
    corners = joined.with_values(joined.values.clone()).distinct()
    types = torch.empty_like(counts, dtype=torch.uint8)
    launch(
        _KERNELS[sides.values.dtype].recognise,
        len(counts),
        starts=offsets_of(counts),
        offsets=sides.offsets,
        ids=sides.values,
        corner_offsets=corners.offsets,
        corners=corners.values,
        types=types,
        grain=1024,
    )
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
    launch(
        _KERNELS[sides.values.dtype].turn_inward_faces,
        len(sides),
        codes=uses.values,
        offsets=sides.offsets,
        ids=sides.values,
    )
    return cells_from_sides(uses.sizes, sides)
