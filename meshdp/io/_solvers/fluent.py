"""Fluent's `.msh` and `.cas`, with the `.dat` beside a case."""

import gzip
import zlib
from collections.abc import Iterator
from functools import partial

import numpy as np

from meshdp.core.files import Location
from meshdp.errors import MeshFileError
from meshdp.io._pieces import Piece, Request
from meshdp.io._solvers.fluent_mesh import CELLS, FACES, NODES, Contents, Values, Zone, piece_of
from meshdp.io._solvers.fluent_sections import Section, sections
from meshdp.io._text import spans

_VARIABLES = {
    1: "pressure",
    2: "momentum",
    3: "temperature",
    4: "enthalpy",
    5: "turbulent_kinetic_energy",
    6: "turbulent_dissipation_rate",
    18: "mass_flux",
    19: "wall_shear",
    20: "heat_flux",
    101: "density",
    102: "laminar_viscosity",
    103: "turbulent_viscosity",
    111: "x_velocity",
    112: "y_velocity",
    113: "z_velocity",
}


def read(path: Location, request: Request) -> Piece:
    file = Contents()
    for section in sections(path.read_bytes()):
        _add(file, section)
    return piece_of(file, _solution(request.origin or path, file), request)


def _add(file: Contents, section: Section) -> None:
    if section.kind == 2:
        (file.dim,) = section.numbers(1)
        if file.dim not in (2, 3):
            raise section.damaged("the dimension must be 2 or 3")
    elif section.kind in (39, 45) and len(section.header) > 2:
        file.names[section.numbers(1, 10)[0]] = section.header[2]
    elif section.kind in (59, 61):  # faces that were refined, or that join two that overlap
        first, last = section.numbers(2)
        file.replaced.append((max(first - 1, 0), last))
    elif section.kind in (NODES, CELLS, FACES):
        zone, first, last = section.numbers(3)
        if not zone:
            file.totals[section.kind] = last
        elif section.kind == NODES and section.stop > section.start:
            width = section.numbers(5)[4] if len(section.header) > 4 else file.dim
            file.points[first - 1] = section.floats(last - first + 1, width)[:, : file.dim]
        elif section.kind != NODES and first <= last:
            file.zones[section.kind].append(Zone(zone, first - 1, last, section.numbers(4)[3]))
            if section.kind == FACES:
                file.faces[first - 1] = _faces(section, last - first + 1)


def _faces(section: Section, count: int) -> tuple[np.ndarray, ...]:
    """Their sizes, their points, and the cells in front and behind, all counted from 0."""
    values, size = section.integers(), section.numbers(5)[4]
    if not 0 < 4 * count <= len(values):
        raise section.damaged(f"it is too short for {count} faces")
    if size in (2, 3, 4):
        starts, sizes = np.arange(count) * (size + 2), np.full(count, size)
    else:  # each has its size first; the chain of them is followed in doubling steps
        steps = np.arange(len(values)) + values.clip(0, len(values)) + 3
        steps, heads = np.append(steps.clip(max=len(values)), len(values)), np.zeros(1, np.int64)
        while len(heads) < count:
            heads, steps = np.concatenate([heads, steps[heads]]), steps[steps]
        starts = heads[:count] + 1
        sizes = values[heads[:count].clip(max=len(values) - 1)]
    if starts[-1] + sizes[-1] + 2 != len(values) or sizes.min() < 2:
        raise section.damaged(f"it doesn't hold {count} faces")
    ends = starts + sizes
    return sizes, values[spans(starts, sizes)] - 1, values[ends] - 1, values[ends + 1] - 1


def _solution(case: Location, file: Contents) -> Iterator[Values]:
    stem, suffix = case.name.removesuffix(".gz")[:-4], case.name.removesuffix(".gz")[-4:]
    paths = [case.with_name(stem + end) for end in (".dat", ".dat.gz") if suffix.lower() == ".cas"]
    if not (path := next((path for path in paths if path.is_file()), None)):
        return
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise MeshFileError(f"{path.name} is truncated or damaged: {error}") from None
    zones = {zone.id: (index, zone) for index, listed in file.zones.items() for zone in listed}
    for section in (section for section in sections(data) if section.kind == 300):
        variable, zone_id, width, _, _, first, last = section.numbers(7, 10)
        if zone_id in zones and width and first <= last:
            index, zone = zones[zone_id]
            if last - first + 1 != zone.stop - zone.start:
                raise MeshFileError(f"{path.name} is another mesh's: zone {zone_id} differs")
            name = _VARIABLES.get(variable, f"variable{variable}")
            yield Values(name, index, zone.start, partial(section.floats, last - first + 1, width))
