"""A piece's cells as tensors, checked."""

from typing import Any

import torch
from torch import Tensor

from meshdp.core.cells import Cells, as_tensor, check_file_cells
from meshdp.core.rows import Ragged
from meshdp.errors import MeshFileError
from meshdp.io._pieces.piece import Piece


def _longs(value: Any, what: str) -> Tensor:
    x = as_tensor(value, what)
    if x.numel() and x.is_floating_point():
        raise MeshFileError(f"the {what} must be integers, not {x.dtype}")
    return x.long()


def _ids(value: Any, what: str) -> Tensor:
    is_narrow = isinstance(value, Tensor) and value.dtype == torch.int32
    return value if is_narrow else _longs(value, what)


def _ragged(sizes: Tensor, values: Tensor, what: str) -> Ragged:
    low, high = (int(n) for n in torch.aminmax(sizes)) if len(sizes) else (0, 0)
    if low < 0 or high > len(values) or int(sizes.sum()) != len(values):
        raise MeshFileError(f"the sizes of the {what} don't add up to their {len(values)} entries")
    return Ragged(sizes, values)


def _none(device: torch.device) -> Tensor:
    return torch.empty(0, dtype=torch.int64, device=device)


def cells_in(piece: Piece, device: torch.device) -> Cells:
    none = _none(device)
    ids = none if piece.connectivity is None else _ids(piece.connectivity, "point ids")
    if ids.ndim == 2:
        corners = Ragged(none.new_full((1,), ids.shape[1]).expand(len(ids)), ids.reshape(-1))
    else:
        sizes = none if piece.sizes is None else _longs(piece.sizes, "cell sizes")
        corners = _ragged(sizes, ids, "cells")
    types = as_tensor(piece.types, "cell types").to(device)
    if types.dtype != torch.uint8:
        types = _longs(types, "cell types").clamp(-1, 255).to(torch.uint8)
    if types.ndim and len(types) != len(corners):
        raise MeshFileError(f"there are {len(types)} cell types for {len(corners)} cells")
    counts, faces = none.new_zeros(1).expand(len(corners)), Ragged(none, none)
    if piece.faces is not None:
        counts, sizes = (_longs(x, "faces") for x in piece.faces[:2])
        faces = _ragged(sizes, _ids(piece.faces.connectivity, "faces"), "faces")
        _ragged(counts, sizes, "polyhedra")
    return Cells(types.expand(len(corners)).contiguous(), corners, counts, faces)


def checked_cells(piece: Piece, first: int, n_points: int) -> Cells:
    """Those of a piece that starts at the file's cell `first`."""
    check_file_cells(cells := cells_in(piece, torch.device("cpu")), first, n_points)
    return cells if piece.has_types else cells.with_simple_types()
