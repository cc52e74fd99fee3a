"""Turning a solver's boundary cells to face the fluid. SU2 lists them either way."""

import numpy as np

from meshdp.io._pieces import Piece
from meshdp.io._text import spans


def face_markers_inward(piece: Piece) -> None:
    """In place. The cells with a `patch_id` of -1 are the fluid. A marker that has fluid on both
    sides, or on neither, stays as it is."""
    points, ids, sizes = piece.points, piece.connectivity, piece.sizes
    starts, is_marker = np.cumsum(sizes) - sizes, piece.cell_data["patch_id"] >= 0
    is_rim = np.zeros(len(points), bool)
    is_rim[ids[np.repeat(is_marker, sizes)]] = True
    corners = np.flatnonzero(is_rim[ids] & np.repeat(~is_marker, sizes))
    n = len(sizes)
    uses = np.unique(ids[corners] * n + np.searchsorted(starts, corners, "right") - 1)
    for size in (2,) if points.shape[1] == 2 else (3, 4):
        places = starts[is_marker & (sizes == size), None] + np.arange(size)
        faces = ids[places]
        low, high = (np.searchsorted(uses, (faces + k) * n) for k in (0, 1))
        fewest = np.arange(len(faces)), (high - low).argmin(axis=1)  # the point with fewest cells
        counts = (high - low)[fewest]
        face, cell = np.repeat(np.arange(len(faces)), counts), uses[spans(low[fewest], counts)] % n
        is_side = np.isin(faces[face] * n + cell[:, None], uses).all(axis=1)
        face, cell = face[is_side], cell[is_side]
        is_alone = np.bincount(face, minlength=len(faces))[face] == 1
        face, cell = face[is_alone], cell[is_alone]
        if not len(face):
            continue
        with np.errstate(all="ignore"):
            around = points[ids[spans(starts[cell], sizes[cell])]]
            centres = np.add.reduceat(around, np.cumsum(sizes[cell]) - sizes[cell])
            shape = points[faces[face]]
            inward = centres / sizes[cell, None] - shape.mean(axis=1)
            turned = face[(_normals(shape) * inward).sum(axis=1) < 0]
        ids[places[turned]] = faces[turned][
            :, [1, 0] if size == 2 else [0, *range(size - 1, 0, -1)]
        ]


def _normals(shape: np.ndarray) -> np.ndarray:
    """As `cell_normals` points, but of any length."""
    if shape.shape[1] == 2:
        return (shape[:, 1] - shape[:, 0])[:, ::-1] * [1, -1]
    return np.cross(shape[:, 2] - shape[:, 0], shape[:, -1] - shape[:, 1])
