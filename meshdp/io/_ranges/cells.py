"""A store's cells: polygons and polyhedra as flat arrays, and the points of each clump."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from meshdp.core.cells import QUADRATIC_POLYGON, STRIP, Cells, Polytopes, check_file_cells
from meshdp.core.kernels import in_dtype
from meshdp.core.rows import Ragged
from meshdp.errors import MeshFileError
from meshdp.io._ranges.stored import StoredMesh
from meshdp.io._runs import Runs

# Each flat array, and the one that has the end of each of its runs.
_ENDS = {"ids": "ends", "face_id_ends": "face_ends", "face_ids": "face_id_ends"}


def stored_parts(cells: Polytopes) -> dict[str, Tensor]:
    """Ends stand in for sizes, so that a rank can find its own part of each array."""
    names = {"sizes": "ends", "face_counts": "face_ends", "face_sizes": "face_id_ends"}
    return {
        names.get(name, name): x.long().cumsum(0) if name in names else x
        for name, x in cells.parts.items()
    }


def runs_ending_at(ends: Callable[[Runs], Tensor], rows: Runs, most: int) -> tuple[Tensor, Runs]:
    """The sizes of these rows of a ragged array, and where their values are, of `most` in all.

    Each run's ends come after the one before it, which is where the run's values start.
    """
    found = ends(Runs.of(np.maximum(rows.starts - 1, 0), rows.stops)).long()
    found = torch.cat([found.new_zeros(int(0 in rows.starts)), found])
    sizes = found.diff()
    if len(found) and (found[0] < 0 or found[-1] > most or sizes.min() < 0):
        raise MeshFileError("an array of the cells' ends doesn't ascend within their values")
    lasts = (rows.sizes + 1).cumsum() - 1
    values = Runs.of(found.numpy()[lasts - rows.sizes], found.numpy()[lasts])
    if len(lasts) > 1:
        sizes = torch.from_numpy(np.delete(sizes.numpy(), lasts[:-1]))
    return sizes, values


def cells_in_arrays(arrays: dict, rows: Runs) -> Cells:
    """Some cells, from arrays that are named as `stored_parts` names them."""

    def runs_of(name: str, rows: Runs) -> tuple[Tensor, Runs]:
        return runs_ending_at(arrays[_ENDS[name]].read, rows, arrays[name].shape[0])

    def lists(name: str, rows: Runs) -> Ragged:
        sizes, values = runs_of(name, rows)
        return Ragged(sizes, arrays[name].read(values))

    types, corners = arrays["types"].read(rows), lists("ids", rows)
    if "face_ids" not in arrays:
        return Cells.without_faces(types, corners)
    counts, faces = runs_of("face_id_ends", rows)
    return Cells(types, corners, counts, lists("face_ids", faces))


def cells_at_places(mesh: StoredMesh, places: Runs) -> Cells:
    """As they are stored. Polygons and polyhedra are checked, so that a kernel may see them."""
    first = mesh.cells if mesh.cell_deal is None else replace(mesh.cells, deal=None)
    if not mesh.lists:
        return Cells.of_simplices(first.read(places))
    cells = cells_in_arrays(mesh.lists | {"types": first}, places)
    check_file_cells(cells, int(places.starts[:1].sum()), mesh.points.shape[0])
    if (cells.dims() != mesh.dim).any() or {STRIP, QUADRATIC_POLYGON} & set(cells.kinds()):
        raise MeshFileError(f"not all cells are polygons or polyhedra of dimension {mesh.dim}")
    return cells


def stored_cells(mesh: StoredMesh, rows: Runs) -> Cells | Tensor:
    """Simplices come as an int64 table."""
    if not mesh.lists:
        return in_dtype(mesh.cells.read(rows), torch.int64)
    if mesh.cell_deal is None or not rows.n_rows:
        return cells_at_places(mesh, rows)
    plan = mesh.cell_deal.plan(rows)
    return Cells.end_to_end([cells_at_places(mesh, places).take(index) for places, index in plan])


def clump_points(cells: Cells, clump: int) -> Ragged:
    """The distinct points of each run of `clump` cells, in ascending order."""
    offsets = cells.corners.offsets.long()
    offsets = torch.cat([offsets[: len(cells) : clump], offsets[-1:]])
    return Ragged(None, cells.corners.values.clone(), offsets).distinct()
