"""An SU2 result on its mesh, from the run's configuration, its restart or its surface CSV."""

from __future__ import annotations

import glob
from dataclasses import replace

import numpy as np

from meshdp.core.files import (
    Location,
    depends_on,
    names_in,
    names_matching,
    naming,
    on_disk,
)
from meshdp.errors import MeshFileError, MeshFileNotFoundError
from meshdp.io._pieces import Piece, Request
from meshdp.io._solvers.su2 import mesh_of, with_types, zones_in
from meshdp.io._solvers.su2_config import Config, configs_beside, configs_in
from meshdp.io._solvers.su2_gas import gas_of, primitive_fields
from meshdp.io._solvers.su2_tables import Values, is_restart, read_values
from meshdp.io._times import chosen_time, time_value

__all__ = ["INCHES", "is_restart", "mesh_file", "read", "restarts", "zones_of"]

_SHEAR = "Skin_Friction_Coefficient"
_ROUNDING = 1e-5  # of the mesh's size, since a spreadsheet may have saved the file
INCHES = 12  # in US units SU2 reads inches, and writes feet


def read(path: Location, request: Request) -> Piece:
    place = request.origin or path
    if place.suffix.lower() != ".cfg":
        return _result(path, place, configs_beside(place), request)
    config, *others = configs_in(path)
    if others:
        raise MeshFileError(
            f"the run has {1 + len(others)} zones, each with its own fields: read a zone's "
            f"restart, such as {config.file('RESTART').stem}_0.dat"
        )
    files = restarts(config, "RESTART") or restarts(config, "SOLUTION")
    if not files and request.fields == ():
        return with_types(mesh_of(zones_of(mesh_file(place, [config])), request), [config])
    if not files:
        raise MeshFileNotFoundError(
            f"its result {config.file('RESTART')} is missing; fields=[] reads the mesh alone"
        )
    times = sorted(time for time in files if time is not None)
    file = files[times[chosen_time(times, request.time)] if times else None]
    depends_on(file)
    with naming(file):
        piece = _result(file, file, [config], request)
    piece.listing.times = times
    return piece


def restarts(config: Config, kind: str) -> dict[float | None, Location]:
    """By time, which is None for a steady run. Of two forms, the one that the run writes."""
    folder, pattern, found = config.file(kind).parent, config.outputs(kind), {}
    outputs = config.words("OUTPUT_FILES")
    is_text = "RESTART" not in outputs and bool({"RESTART_ASCII", "CSV"} & {*outputs})
    depends_on(folder, names_matching, glob.escape(config.stem(kind)) + "*")
    for name in sorted(names_in(folder, False), reverse=is_text):
        named = None if name.endswith(".gz") else pattern.fullmatch(name)
        if named and bool(named[1]) == config.is_unsteady:
            found[config.time_of(int(named[1])) if named[1] else None] = folder / name
    return found


def mesh_file(result: Location, configs: list[Config]) -> Location:
    """The one that the configurations name, or else the only one beside the result."""
    files = {str(file): file for file in (config.file("MESH") for config in configs)}
    if not files:
        depends_on(result.parent, names_matching, "*.[sS][uU]2")
        names = [name for name in names_in(result.parent, False) if name.lower().endswith(".su2")]
        files = {name: result.parent / name for name in names}
    if len(files) != 1:
        found = f"it may be {' or '.join(x.name for x in files.values())}"
        raise MeshFileError(
            f"{found if files else 'it has no .cfg or .su2 beside it'}, so its mesh is unknown. "
            "Read the run's .cfg, or its points alone with manifold_dim=0"
        )
    [file] = files.values()
    depends_on(file)
    if not file.is_file():
        raise MeshFileNotFoundError(
            f"its mesh {file}, which {configs[0].path.name} names, is missing"
        )
    return file


def zones_of(mesh: Location) -> list[Piece]:
    if mesh.suffix.lower() == ".cgns":
        raise MeshFileError(
            f"its mesh {mesh.name} is CGNS, and results are put only on .su2 meshes. Read the "
            "run's .vtu, or the result's points alone with manifold_dim=0"
        )
    with naming(mesh), on_disk(mesh) as local:
        zones = zones_in(local)
        if not all(len(zone.sizes) for zone in zones):
            raise MeshFileError("it has no elements")
    return zones


def _result(path: Location, place: Location, configs: list[Config], request: Request) -> Piece:
    """`path` is a plain copy of the file at `place`."""
    values = read_values(path)
    matches = [
        (config, kind, found[1])
        for config in configs
        for kind in ("RESTART", "SOLUTION", "SURFACE")
        if (found := config.outputs(kind).fullmatch(place.name))
    ]
    own = [config for config, _, _ in matches]
    if request.manifold_dim == 0:
        piece = Piece(values.points)
    else:
        mesh = mesh_file(place, own or configs)
        zone = _fitting_zone(zones_of(mesh), values, mesh, own or configs)
        kinds = {kind == "SURFACE" for _, kind, _ in matches}
        if kinds.pop() if len(kinds) == 1 else len(values.ids) < len(zone.points):
            piece = _on_markers(zone, values, mesh, own, request)
        else:
            piece = _on_volume(zone, values, mesh, request)
        piece = with_types(piece, own or configs)
    piece.point_data = dict(values.fields)
    if len(gases := {gas_of(config) for config in own or configs}) == 1 and (gas := gases.pop()):
        # A file under another name may be of another free stream.
        gas = gas if own else gas._replace(pressure=None)
        piece.point_data = primitive_fields(gas, values.fields) | piece.point_data
    if _SHEAR in values.fields:
        piece.record = piece.record.noting("point_data", (_SHEAR,), acts_on="wall")
    times = {x.time_of(int(step)) for x, _, step in matches if step and x.is_unsteady}
    if len(times) == 1:
        piece.listing.times = [*times]
        piece.global_data = time_value(times.pop())
    return piece


def _fitting_zone(
    zones: list[Piece], values: Values, mesh: Location, configs: list[Config]
) -> Piece:
    """The one whose points are where the result has them, unless the run moves them."""
    if len(zones) > 1 and len(stated := {x.zone for x in configs} - {None}) == 1:
        zones = zones[stated.pop() :][:1]
    for zone in zones:
        points = zone.points
        if values.ids.max(initial=0) >= len(points) or values.points.shape[1] != points.shape[1]:
            continue
        most = _ROUNDING * np.abs(points).max()
        gaps = (np.abs(values.points * k - points[values.ids]).max(initial=0) for k in (1, INCHES))
        if any(config.moves for config in configs) or any(gap <= most for gap in gaps):
            return zone
    raise MeshFileError(
        f"it is of another mesh than {mesh.name}, whose points are not where it has its "
        f"{len(values.ids):,}; manifold_dim=0 reads those alone"
    )


def _on_volume(zone: Piece, values: Values, mesh: Location, request: Request) -> Piece:
    if not np.array_equal(values.ids, np.arange(len(zone.points))):
        raise MeshFileError(
            f"it is cut short, or is of another mesh: it has {len(values.ids):,} rows, and not one "
            f"for each of the {len(zone.points):,} points of {mesh.name} in turn"
        )
    zone.points = values.points
    return mesh_of([zone], request)


def _on_markers(
    zone: Piece, values: Values, mesh: Location, configs: list[Config], request: Request
) -> Piece:
    """Those that the run plots, or else those of which the file has all the points."""
    rows = np.full(len(zone.points), -1)
    rows[values.ids] = np.arange(len(values.ids))
    piece = mesh_of([zone], replace(request, manifold_dim=zone.points.shape[1] - 1, patches=None))
    markers, names = piece.cell_data["patch_id"], piece.patch_names
    ids, of_corners = rows[piece.connectivity], np.repeat(markers, piece.sizes)
    chosen = np.setdiff1d(np.arange(len(names)), of_corners[ids < 0])
    plotted = {name for config in configs for name in config.words("MARKER_PLOTTING")}
    if len(configs) == 1 and plotted & {*names}:
        chosen = np.flatnonzero([name in plotted for name in names])
    is_kept, ids = np.isin(markers, chosen), ids[np.isin(of_corners, chosen)]
    if not np.array_equal(np.unique(ids), np.arange(len(values.ids))):
        raise MeshFileError(
            f"it is cut short, or is of another mesh: its {len(values.ids):,} points are neither "
            f"all those of {mesh.name}, nor those of the markers that are plotted"
        )
    surface = Piece(values.points, ids, piece.types[is_kept], piece.sizes[is_kept])
    surface.cell_data["patch_id"] = np.searchsorted(chosen, markers[is_kept])
    surface.patch_names, surface.record = [names[i] for i in chosen], piece.record
    return surface
