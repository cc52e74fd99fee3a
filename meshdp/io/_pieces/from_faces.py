"""Cells from the faces that one rank holds. Most are hexahedra, which have their own kernel."""

import torch
from torch import Tensor

from meshdp.core.cells import HEXAHEDRON, Cells
from meshdp.core.kernels import Kernels, empty, launch, launch_on_rows
from meshdp.core.polytopes import cells_from_faces, wound_alike
from meshdp.core.rows import (
    Layout,
    Ragged,
    narrowed,
    offsets_of,
    positions,
    stable_order,
    take_rows,
)
from meshdp.errors import MeshFileError

_KERNELS = Kernels("meshdp.io._pieces.from_faces_kernels")
_MOST_IDS = 1 << 31


def cells_of_faces(
    faces: Ragged, owner: Tensor, neighbour: Tensor, n_cells: int, keys: Tensor | None = None
) -> Cells:
    """Cells `0:n_cells`, as `cells_from_faces` makes them. Other cells' sides are ignored.

    `neighbour` may end early. A cell's sides are in the order of the faces, or of their `keys`.
    """
    if len(faces.values) >= _MOST_IDS:
        raise MeshFileError("one rank's faces have over 2^31 corners; use more ranks")
    owner, neighbour = owner.int(), neighbour.int()
    counts = owner.new_zeros(n_cells)
    for side in (owner, neighbour):
        launch(_KERNELS.count_sides, len(side), cells=side, counts=counts, grain=len(side))
    if n_cells and (fewest := int(counts.min())) < 4:
        raise MeshFileError(f"the faces are damaged: a cell has {fewest} faces")
    starts = offsets_of(counts, torch.int32)
    codes = empty((int(starts[-1]),), torch.int32, owner.device)
    launch(
        _KERNELS.list_sides,
        len(owner),
        owner=owner,
        neighbour=neighbour,
        ends=counts.copy_(starts[:-1]),
        codes=codes,
        grain=len(owner),
    )

    corners = empty((n_cells, 8), torch.int32, owner.device)
    is_found = torch.zeros_like(counts, dtype=torch.bool)
    faces = Ragged(None, ids := faces.values, offsets_of(faces.sizes, torch.int32))
    if keys is not None and not _fits(keys):
        keys = stable_order(stable_order(keys))
    if _fits(ids):
        order = codes[:0] if keys is None else keys.int()
        launch_on_rows(
            _KERNELS.find_hexahedra,
            n_cells,
            starts=starts,
            codes=codes,
            keys=order,
            offsets=faces.offsets,
            ids=ids.int(),
            out=corners,
            is_found=is_found,
        )
    types = torch.full_like(counts, HEXAHEDRON, dtype=torch.uint8)
    hexahedra = Ragged(torch.full((1,), 8, device=owner.device).expand(n_cells), corners.view(-1))
    if is_found.all():
        return Cells.without_faces(types, hexahedra)

    rest = positions(~is_found)
    sides = Ragged(None, codes, starts).take(rest)
    others = _other_cells(faces, sides if keys is None else _in_order(sides, keys))
    values = narrowed(others.corners.values, int(others.corners.values.max()) + 1)
    lists = hexahedra.with_values(hexahedra.values.to(values.dtype))
    return Cells(
        types.index_put_((rest,), others.types),
        lists.with_rows(rest, others.corners.with_values(values)),
        rest.new_zeros(n_cells).index_put_((rest,), others.face_counts),
        others.faces.with_values(others.faces.values.to(values.dtype)),
    )


def _fits(values: Tensor) -> bool:
    return values.dtype == torch.int32 or not len(values) or int(values.max()) < _MOST_IDS


def _in_order(codes: Ragged, keys: Tensor) -> Ragged:
    """Each row by the keys of its faces, which fit in 31 bits."""
    words = take_rows(keys, codes.values >> 1).long() << 32 | codes.values
    return (ordered := codes.with_values(words).distinct()).with_values(ordered.values.int())


def _other_cells(faces: Ragged, codes: Ragged) -> Cells:
    sides = faces.take(codes.values.long() >> 1)
    sides = sides.with_values(sides.values.long())
    cells, is_inward = codes.rows(), codes.values & 1 == 1
    owner, neighbour = (cells.masked_fill(mask, -1) for mask in (is_inward, ~is_inward))
    return wound_alike(cells_from_faces(sides, owner, neighbour, Layout.dense(len(codes))))
