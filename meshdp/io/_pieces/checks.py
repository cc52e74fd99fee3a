"""Turning what a format module returned into tensors that all ranks agree on."""

import pickle
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from meshdp.core.cells import CELL_TYPES, as_tensor
from meshdp.core.comm import pickled
from meshdp.core.fields import KeyPath, NonTensorData, as_path, is_non_tensor, key_name
from meshdp.errors import MeshFileError
from meshdp.io._pieces.piece import Piece, Request

Fields = dict[KeyPath, Tensor]


def agreed_piece(piece: Piece | None, request: Request) -> Piece:
    """The piece with tensors for fields, or an empty one like the other ranks'."""
    group, sample = request.group, b""
    with group.agreed():
        if piece is not None:
            points = as_tensor(piece.points, "the points")
            piece.points = points if points.is_floating_point() else points.double()
            piece.choose(request)
            piece.point_data, piece.cell_data = (
                _tensors(piece.point_data),
                _tensors(piece.cell_data),
            )
            piece.global_data = {key: _global_value(x) for key, x in piece.global_data.items()}
            sample = pickled(_without_rows(piece)) if group.size > 1 else b""
    if group.size == 1 and piece is not None:
        return piece
    holders = [r for r, (n,) in enumerate(group.all_gather_ints([piece is not None])) if n]
    if not holders:
        raise MeshFileError("the file holds no mesh")
    first = pickle.loads(group.broadcast_object(sample, holders[0]))
    if piece is None:
        piece = first
    assert piece is not None
    piece.global_data, piece.patch_names = first.global_data, first.patch_names
    piece.weld, piece.seams, piece.listing = first.weld, first.seams, first.listing
    piece.record, piece.origin, piece.is_recorded = first.record, first.origin, first.is_recorded
    groups = {"points": {(): piece.points}, "point": piece.point_data, "cell": piece.cell_data}
    group.require_same_entries(
        {
            f"{name} field {key_name(key)}" if key else name: (x.dtype, tuple(x.shape[1:]))
            for name, fields in groups.items()
            for key, x in fields.items()
        }
    )
    return piece


def _tensors(fields: dict[Any, Any]) -> Fields:
    return {as_path(key): as_tensor(fields.pop(key), f"field {key!r}") for key in list(fields)}


def _global_value(x: Any) -> Any:
    if isinstance(x, list) and all(isinstance(text, str) for text in x):
        return NonTensorData(x)
    return x if isinstance(x, (str, dict)) or is_non_tensor(x) else as_tensor(x, "global data")


def _without_rows(piece: Piece) -> Piece:
    def none(x: Tensor) -> Tensor:
        return x.new_empty((0, *x.shape[1:]))

    ids = torch.empty((0, *getattr(piece.connectivity, "shape", ())[1:]), dtype=torch.int64)
    return replace(
        piece,
        points=none(piece.points),
        connectivity=None if piece.connectivity is None else ids,
        types=piece.types if isinstance(piece.types, int) else 0,
        sizes=None,
        faces=None,
        boundary=None,
        markers=piece.markers and piece.markers._replace(ids=torch.empty(0, dtype=torch.int64)),
        point_data={key: none(x) for key, x in piece.point_data.items()},
        cell_data={key: none(x) for key, x in piece.cell_data.items()},
        point_ids=None if piece.point_ids is None else ids.new_empty(0),
    )


def declared_dim(piece: Piece) -> int:
    """The dimension that a file keeps even if it has no cells, or -1."""
    if piece.connectivity is None or not isinstance(piece.types, int):
        return -1
    is_table = len(getattr(piece.connectivity, "shape", ())) == 2
    return CELL_TYPES[piece.types].dim if is_table and piece.types in CELL_TYPES else -1


def check_lengths(piece: Piece, n_cells: int) -> None:
    if piece.points.ndim != 2:
        raise MeshFileError(f"the points have shape {tuple(piece.points.shape)}")
    for fields, n, rows in (
        (piece.point_data, len(piece.points), "points"),
        (piece.cell_data, n_cells, "cells"),
    ):
        for key, x in fields.items():
            if x.shape[:1] != (n,):
                raise MeshFileError(
                    f"field {key_name(key)} has shape {tuple(x.shape)} for {n} {rows}"
                )
