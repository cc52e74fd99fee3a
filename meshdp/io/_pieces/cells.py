"""A piece's cells as tensors, checked."""

from typing import Any

import torch
from torch import Tensor

from meshdp.core.cells import as_tensor
from meshdp.core.rows import Ragged, offsets_of
from meshdp.core.topology import CELL_TYPES, LAGRANGE, POLYHEDRON, Cells
from meshdp.errors import MeshFileError
from meshdp.io._pieces.piece import MOST_POLYHEDRON_CORNERS, Piece


def _longs(value: Any, what: str) -> Tensor:
    x = as_tensor(value, what)
    if x.numel() and x.is_floating_point():
        raise MeshFileError(f"the {what} must be integers, not {x.dtype}")
    return x.long()


def _ragged(sizes: Tensor, values: Tensor, what: str) -> Ragged:
    low, high = (int(n) for n in torch.aminmax(sizes)) if len(sizes) else (0, 0)
    if low < 0 or high > len(values) or int(sizes.sum()) != len(values):
        raise MeshFileError(f"the sizes of the {what} don't add up to their {len(values)} entries")
    return Ragged(sizes, values)


def _none(device: torch.device) -> Tensor:
    return torch.empty(0, dtype=torch.int64, device=device)


def cells_of(piece: Piece, device: torch.device) -> Cells:
    none = _none(device)
    ids = none if piece.connectivity is None else _longs(piece.connectivity, "point ids")
    if ids.ndim == 2:
        corners = Ragged(ids.new_full((1,), ids.shape[1]).expand(len(ids)), ids.reshape(-1))
    else:
        sizes = none if piece.sizes is None else _longs(piece.sizes, "cell sizes")
        corners = _ragged(sizes, ids, "cells")
    types = as_tensor(piece.types, "cell types").to(device)
    if types.dtype != torch.uint8:
        types = _longs(types, "cell types").clamp(-1, 255).to(torch.uint8)
    if types.ndim and len(types) != len(corners):
        raise MeshFileError(f"there are {len(types)} cell types for {len(corners)} cells")
    counts, faces = ids.new_zeros(1).expand(len(corners)), Ragged(none, none)
    if piece.faces is not None:
        counts, sizes, ids = (_longs(x, "faces") for x in piece.faces)
        faces = _ragged(sizes, ids, "faces")
        _ragged(counts, sizes, "polyhedra")
    return Cells(types.expand(len(corners)).contiguous(), corners, counts, faces)


def check_file_cells(cells: Cells, first: int, n_points: int) -> None:
    """Refuse unknown types, wrong sizes and ids out of range. Cell 0 is the file's `first`."""
    sizes = cells.corners.sizes

    def refuse(is_bad: Tensor, why: str) -> None:
        for i in is_bad.nonzero()[:1, 0].tolist():
            raise MeshFileError(f"cell {first + i}, of {int(sizes[i])} points, {why}")

    for kind in LAGRANGE.keys() & cells.kinds():
        for size, fixed in LAGRANGE[kind].items():
            cells.types = cells.types.masked_fill((cells.types == kind) & (sizes == size), fixed)
    for kind in cells.kinds():
        is_kind = cells.types == kind
        if kind not in CELL_TYPES:
            refuse(is_kind, f"has the unsupported VTK cell type {kind}")
        known = CELL_TYPES[kind]
        is_wrong = sizes < known.size if known.varies else sizes != known.size
        refuse(is_kind & is_wrong, f"is a {known.name}, which needs {known.size}")
        if kind == POLYHEDRON:
            refuse(is_kind & (cells.face_counts < 4), "is a polyhedron with under 4 faces")
            n_corners = cells.faces.offsets[offsets_of(cells.face_counts)].diff()
            limit = MOST_POLYHEDRON_CORNERS
            refuse(n_corners > limit, f"has more than {limit} corners on its faces")
    if len(cells.faces) and int(cells.faces.sizes.min()) < 3:
        raise MeshFileError("a polyhedron has a face of under 3 points")
    for ids in (cells.corners.values, cells.faces.values):
        for end in torch.aminmax(ids) if len(ids) else ():
            if not 0 <= int(end) < n_points:
                raise MeshFileError(f"point id {int(end)} is out of range for {n_points} points")
