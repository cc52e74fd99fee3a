"""The solution beside a Fluent case as fields, however it was stored."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from meshdp.core.files import (
    Location,
    depends_on,
    naming,
)
from meshdp.errors import MeshFileError, MeshKeyError
from meshdp.io._pieces import Piece, Request
from meshdp.io._times import time_value
from meshdp.io._vtk import area_vectors

_CASE = re.compile(r"(?i)(.*)\.(cas|cas\.(?:t?gz|tar\.gz)|cas\.h5|msh\.h5)")
_SHEAR = re.compile(r"(phase-\d+-)?(wall_shear|SV_WALL_SHEAR)")
_TIME = re.compile(r"\(flow-time\s+(\d+\.?\d*(?:[eE][-+]?\d{1,2})?)\)")


class Values(NamedTuple):
    """A field on rows `start:stop` of the file's faces or cells. `load` reads it."""

    name: str
    on: int  # FACES or CELLS
    start: int
    stop: int
    load: Callable[[], np.ndarray]


@dataclass
class Solution:
    path: Location
    time: float | None = None
    values: list[Values] = field(default_factory=list)

    def mismatch(self, why: str) -> MeshFileError:
        return MeshFileError(f"{self.path.name} is another mesh's: {why}")


def beside(case: Location, suffixes: tuple[str, ...], request: Request) -> Location | None:
    """A case's data file, if it has one and any field is wanted."""
    if not (stem := _CASE.fullmatch(case.name)) or (request.fields, request.time) == ((), None):
        return None
    paths = [case.with_name(stem[1] + suffix) for suffix in suffixes]
    for path in paths:
        depends_on(path)
    found = next((path for path in paths if path.is_file()), None)
    asked = [key[0] for key in request.fields or () if key != ("patch_id",)]
    if found is None and asked and stem[2].lower().startswith("cas"):
        raise MeshKeyError(f"no field {asked[0]!r}: the case's {paths[0].name} is missing")
    return found


def missing_data(case: Location, suffixes: tuple[str, ...], request: Request) -> str | None:
    """Of a case, since a mesh file has no data anyway."""
    stem = _CASE.fullmatch(case.name)
    if not stem or stem[2].lower() == "msh.h5" or beside(case, suffixes, Request(request.group)):
        return None
    return (
        f"its results, {stem[1]}{suffixes[0]}, are missing; an empty fields= takes the mesh alone"
    )


def flow_time(settings: str) -> float | None:
    """A steady run's is 0."""
    return (float(found[1]) or None) if (found := _TIME.search(settings)) else None


def add_fields(
    piece: Piece, solution: Solution, on: int, places: np.ndarray, request: Request
) -> None:
    """`places` has each of the file's rows in the piece, or -1. A field is NaN where it lacks."""
    if solution.time is not None:
        piece.global_data, piece.listing.times = time_value(solution.time), [solution.time]
    fields, n_rows = piece.cell_data, places.max(initial=-1) + 1
    for name, index, start, stop, load in solution.values:
        rows = places[max(start, 0) : stop]
        if index != on or not (is_read := rows >= 0).any():
            continue
        piece.listing.fields.add((name,))
        if not request.wants(name):
            continue
        with naming(solution.path):
            if len(rows) != stop - start:
                raise solution.mismatch(f"{name} has rows that the case lacks")
            table = load()
            table = table[:, 0] if table.shape[1:] == (1,) else table
            if name not in fields:
                fields[name] = np.full((n_rows, *table.shape[1:]), math.nan)
            if fields[name].shape[1:] != table.shape[1:]:
                raise MeshFileError(f"the zones disagree on the components of {name!r}")
        fields[name][rows[is_read]] = table[is_read]


def as_wall_stress(piece: Piece, is_axisymmetric: bool) -> None:
    """Fluent stores each face's force on the fluid, but shows the stress on the wall.

    The force has three components in 2D too. About an axis it is that of one radian.
    """
    points, dim = piece.points, piece.points.shape[1]
    for name in filter(_SHEAR.fullmatch, list(piece.cell_data)):
        ids = piece.connectivity
        sizes = np.full(len(ids), 2) if dim == 2 else piece.sizes
        areas = np.linalg.norm(area_vectors(points, sizes, ids.ravel(), dim - 1), axis=1)
        if is_axisymmetric and dim == 2:
            areas *= abs(points[ids, 1].mean(axis=1))
        force = piece.cell_data[name].reshape(len(areas), -1)[:, :dim]
        piece.cell_data[name] = -force / np.where(areas > 0, areas, math.inf)[:, None]
        piece.record = piece.record.noting("cell_data", (name,), acts_on="wall", named="wall_shear")
