"""Fluent's `.cas.h5` and `.msh.h5`, with the `.dat.h5` beside a case."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import h5py
import numpy as np

from meshdp.core.files import Location, naming
from meshdp.errors import MeshFileError
from meshdp.io._hdf import data_set, integers, members, opened, rows, text_of
from meshdp.io._pieces import Piece, Request
from meshdp.io._solvers.fluent_data import Solution, Values, beside, flow_time, missing_data
from meshdp.io._solvers.fluent_mesh import CELLS, FACES, NODES, Contents, Zone, piece_of

_ON_WHOLE_ZONES = "SV_P", "SV_U", "SV_T", "SV_DENSITY", "SV_WALL_SHEAR"
_DATA_SUFFIXES = (".dat.h5",)


def _number(item: Any, name: str) -> int:
    values = np.ravel(item.attrs[name])
    if len(values) != 1 or not 0 <= int(values[0]) < 1 << 40:
        raise MeshFileError(f"damaged: {item.name!r} has no valid {name}")
    return int(values[0])


def missing_results(path: Location, request: Request) -> str | None:
    return missing_data(path, _DATA_SUFFIXES, request)


def read(path: Location, request: Request) -> Piece:
    with opened(path, "meshes/1") as mesh:
        file = Contents(_number(mesh, "dimension"))
        file.totals = {NODES: _number(mesh, "nodeCount"), FACES: _number(mesh, "faceCount")}
        for data in members(mesh, "nodes/coords").values():
            file.points[_number(data, "minId") - 1] = rows(data).astype(float).reshape(-1, file.dim)
        _add_faces(file, mesh["faces"])
        for index, name in ((CELLS, "cells"), (FACES, "faces")):
            _add_zones(file, index, mesh[name]["zoneTopology"])
        file.take_settings(_settings(mesh, "Rampant Variables"))
    if not (data := beside(path, _DATA_SUFFIXES, request)):
        return piece_of(file, None, request)
    with ExitStack() as stack:
        with naming(data):
            solution = _solution(data, stack.enter_context(opened(data, "results/1")), file)
        return piece_of(file, solution, request)


def _settings(group: Any, name: str) -> str:
    found = members(group.file, "settings").get(name)
    return "" if found is None else "".join(map(text_of, rows(found).ravel()))


def _add_faces(file: Contents, faces: Any) -> None:
    runs = {
        _number(run, "minId") - 1: (integers(run, "nnodes").ravel(), integers(run, "nodes").ravel())
        for run in faces["nodes"].values()
    }
    runs_in_order = file.in_order(runs, FACES, lambda run: len(run[0]))
    if any(sizes.sum() != len(ids) for sizes, ids in runs_in_order):
        raise MeshFileError("damaged: the faces' sizes don't add up to their nodes")
    sizes, ids = map(np.concatenate, zip(*runs_in_order))
    sides = np.zeros((2, len(sizes)), np.int64)
    for side, group in zip(sides, ("c0", "c1")):
        for name, data in members(faces, group).items():
            side[_number(data, "minId") - 1 : _number(data, "maxId")] = integers(faces[group], name)
    file.faces = {0: (sizes, ids - 1, *(sides - 1))}
    for tree in faces.get("tree", {}).values():
        file.replaced.append((_number(tree, "minId") - 1, _number(tree, "maxId")))
    if "interface/nciTopology" in faces:
        table = integers(faces, "interface/nciTopology")
        table = table.reshape(-1, _number(faces["interface"], "nData"))
        file.replaced += [(first - 1, last) for _, first, last, *_ in table.tolist()]


def _add_zones(file: Contents, index: int, zones: Any) -> None:
    ids, firsts, lasts = (integers(zones, key).ravel().tolist() for key in ("id", "minId", "maxId"))
    kinds = integers(zones, "zoneType").ravel().tolist() if index == FACES else [1] * len(ids)
    for number, first, last, kind in zip(ids, firsts, lasts, kinds):
        if 0 < first <= last:
            file.zones[index].append(Zone(number, first - 1, last, kind))
    if "name" in zones:
        file.names |= zip(ids, ";".join(map(text_of, np.ravel(zones["name"][()]))).split(";"))


def _solution(path: Location, results: Any, file: Contents) -> Solution:
    """The fields of a second phase, and of later ones, have its name before their own."""
    solution = Solution(path, flow_time(_settings(results, "Data Variables")))
    for phase in (name for name in results if text_of(name).startswith("phase-")):
        for index, kind in ((CELLS, "cells"), (FACES, "faces")):
            fields = results[phase].get(kind, {})
            bounds = {row for zone in file.zones[index] for row in (zone.start, zone.stop)}
            for name in (name for name, x in fields.items() if isinstance(x, h5py.Group)):
                label, ends = text_of(name if phase == "phase-1" else f"{phase}-{name}"), set[int]()
                for run in members(fields, name):
                    data = data_set(fields[name], run)
                    start = _number(data, "minId") - 1
                    stop, load = start + len(data), partial(rows, data)
                    ends ^= {start} ^ {stop}  # but for those at which two runs meet
                    solution.values.append(Values(label, index, start, stop, load))
                # The format stores no sizes of the mesh here.
                if ends - bounds and name in _ON_WHOLE_ZONES:
                    raise solution.mismatch(
                        f"{label} is on {kind} {min(ends) + 1} to {max(ends)}, which are not whole "
                        f"zones of the case's {max(bounds, default=0)}"
                    )
    return solution
