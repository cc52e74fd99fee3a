"""Fluent's `.msh` and `.cas`, with the `.dat` beside a case."""

import gzip
import re
import zlib
from functools import partial

import numpy as np

from meshdp.core.files import Location, naming
from meshdp.errors import MeshFileError
from meshdp.io._pieces import Piece, Request
from meshdp.io._solvers.cell_lists import chain
from meshdp.io._solvers.fluent_data import Solution, Values, beside, flow_time, missing_data
from meshdp.io._solvers.fluent_mesh import CELLS, FACES, NODES, Contents, Zone, piece_of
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
_DATA_SUFFIXES = (".dat", ".dat.gz", ".DAT")


def missing_results(path: Location, request: Request) -> str | None:
    return missing_data(path, _DATA_SUFFIXES, request)


def read(path: Location, request: Request) -> Piece:
    file = Contents()
    for section in sections(path.read_bytes()):
        _add(file, section)
    data = beside(request.origin or path, _DATA_SUFFIXES, request)
    with naming(data or path):
        solution = _solution(data, file) if data else None
    return piece_of(file, solution, request)


def _add(file: Contents, section: Section) -> None:
    if section.kind == 2:
        (file.dim,) = section.numbers(1)
        if file.dim not in (2, 3):
            raise section.damaged("the dimension must be 2 or 3")
    elif section.kind in (39, 45) and len(section.header) > 2:
        zone = section.numbers(1, 10)[0]
        file.conditions[zone], file.names[zone] = section.header[1:3]
    elif section.kind in (37, 38):
        file.take_settings(section.text())
    elif section.kind == 58:  # cells that were refined
        first, last = section.numbers(2)
        file.parents.append((max(first - 1, 0), last))
    elif section.kind == 62:  # the zone of the faces into which an old interface was cut
        file.unused_zones.add(section.numbers(1, 10)[0])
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
    if not 0 < 3 * count <= len(values):
        raise section.damaged(f"it is too short for {count} faces")
    if size in (2, 3, 4):
        starts, sizes = np.arange(count) * (size + 2), np.full(count, size)
    else:  # each has its size first, which is 0 for some where two zones overlap
        heads = chain(np.arange(len(values)) + values.clip(0, len(values)) + 3, count)
        starts, sizes = heads + 1, values[heads.clip(max=len(values) - 1)]
    if starts[-1] + sizes[-1] + 2 != len(values) or sizes.min() < 0:
        raise section.damaged(f"it doesn't hold {count} faces")
    ends = starts + sizes
    return sizes, values[spans(starts, sizes)] - 1, values[ends] - 1, values[ends + 1] - 1


def _solution(path: Location, file: Contents) -> Solution:
    """The fields of a second phase, and of later ones, have its name before their own."""
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise MeshFileError(f"the gzip stream is truncated or damaged: {error}") from None
    zones = {zone.id: (index, zone) for index, listed in file.zones.items() for zone in listed}
    solution, phase, n_fields = Solution(path), "", 0
    for section in sections(data):
        if section.kind == 0:  # as in "SV_P, domain 1, cell zone 2, 100 cells:"
            domain = re.match(r'"SV_\S+ domain (\d+)', " ".join(section.header))
            phase = f"phase-{domain[1]}-" if domain and domain[1] != "1" else ""
        elif section.kind == 37:
            solution.time = flow_time(section.text())
        elif section.kind == 33 and not (file.replaced or file.unused_zones):
            n_nodes = sum(map(len, file.points.values()))
            if (theirs := section.numbers(3, 10)[2]) != n_nodes:
                raise solution.mismatch(f"it is for {theirs} nodes, and the case has {n_nodes}")
        elif section.kind == 300:
            variable, zone_id, width, _, _, first, last = section.numbers(7, 10)
            index, zone = zones.get(zone_id, (0, None))
            n_fields += 1
            if zone and width and first <= last and not file.is_unused(zone, index):
                if last - first + 1 != zone.stop - zone.start:
                    raise solution.mismatch(f"the size of zone {zone_id} differs")
                name = phase + _VARIABLES.get(variable, f"variable{variable}")
                load = partial(section.floats, last - first + 1, width)
                solution.values.append(Values(name, index, zone.start, zone.stop, load))
    if n_fields and not solution.values:
        raise solution.mismatch("they have no zone in common")
    return solution
