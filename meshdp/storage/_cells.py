"""Polygons and polyhedra as the arrays of format version 2."""

from collections.abc import Callable

import torch
from torch import Tensor

from meshdp.core.cells import Cells, Polytopes
from meshdp.core.rows import Ragged
from meshdp.errors import MeshFileError

# Each flat array, and the one that has the end of each of its runs.
_ENDS = {"ids": "ends", "face_id_ends": "face_ends", "face_ids": "face_id_ends"}


def stored_parts(cells: Polytopes) -> dict[str, Tensor]:
    """Ends stand in for sizes, so that a rank can find its own part of each array."""
    names = {"sizes": "ends", "face_counts": "face_ends", "face_sizes": "face_id_ends"}
    return {
        names.get(name, name): x.long().cumsum(0) if name in names else x
        for name, x in cells.parts.items()
    }


def own_part(read: Callable[[str, range], Tensor], lengths: dict[str, int], rows: range) -> Cells:
    """Some of the cells, where `read` gives rows of an array, and `lengths` has those that
    exist."""

    def runs_of(name: str, rows: range) -> tuple[Tensor, range]:
        ends = read(_ENDS[name], range(max(rows.start - 1, 0), rows.stop)).long()
        ends = ends if rows.start else torch.cat([ends.new_zeros(1), ends])
        if ends[0] < 0 or ends[-1] > lengths[name] or (ends.diff() < 0).any():
            raise MeshFileError(f"the cells' array {_ENDS[name]!r} doesn't ascend within {name!r}")
        return ends.diff(), range(int(ends[0]), int(ends[-1]))

    def lists(name: str, rows: range) -> Ragged:
        sizes, values = runs_of(name, rows)
        return Ragged(sizes, read(name, values))

    types, corners = read("types", rows), lists("ids", rows)
    if "face_ids" not in lengths:
        return Cells.without_faces(types, corners)
    counts, faces = runs_of("face_id_ends", rows)
    return Cells(types, corners, counts, lists("face_ids", faces))
