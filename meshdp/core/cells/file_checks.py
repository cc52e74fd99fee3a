"""What the cells in a file must be, before a kernel may see them."""

import torch
from torch import Tensor

from meshdp.core.cells.cell_types import CELL_TYPES, LAGRANGE, POLYHEDRON
from meshdp.core.cells.mixed import Cells
from meshdp.core.kernels import converted
from meshdp.errors import MeshFileError


def check_file_cells(cells: Cells, first: int, n_points: int) -> None:
    """Refuse unknown types, wrong sizes and ids out of range. Cell 0 is the file's `first`."""
    sizes = cells.corners.sizes

    def refuse(is_bad: Tensor, why: str) -> None:
        if is_bad.view(torch.uint8).amax():
            i = int(is_bad.nonzero()[0])
            raise MeshFileError(f"cell {first + i}, of {int(sizes[i])} points, {why}")

    for kind in LAGRANGE.keys() & cells.kinds():
        for size, fixed in LAGRANGE[kind].items():
            cells.types = cells.types.masked_fill((cells.types == kind) & (sizes == size), fixed)
    few = converted(
        sizes.clamp(max=255) if len(sizes) and sizes.max() > 255 else sizes, torch.uint8
    )
    for kind in cells.kinds():
        is_kind = cells.types == kind
        if kind not in CELL_TYPES:
            refuse(is_kind, f"has the unsupported VTK cell type {kind}")
        known = CELL_TYPES[kind]
        is_wrong = few < known.size if known.varies else few != known.size
        refuse(is_kind & is_wrong, f"is a {known.name}, which needs {known.size}")
        if kind == POLYHEDRON:
            refuse(is_kind & (cells.face_counts < 4), "is a polyhedron with under 4 faces")
    if len(cells.faces) and int(cells.faces.sizes.min()) < 3:
        raise MeshFileError("a polyhedron has a face of under 3 points")
    for ids in (cells.corners.values, cells.faces.values):
        for end in torch.aminmax(ids) if len(ids) else ():
            if not 0 <= int(end) < n_points:
                raise MeshFileError(f"point id {int(end)} is out of range for {n_points} points")
