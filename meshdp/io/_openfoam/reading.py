"""The format module of OpenFOAM cases."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from meshdp.core.cells import rebuilt
from meshdp.core.files import Location
from meshdp.core.tensor import wrap
from meshdp.errors import MeshFileError, MeshValueError
from meshdp.io._openfoam.boundary import Boundary
from meshdp.io._openfoam.case import Case
from meshdp.io._openfoam.conditions import Conditions
from meshdp.io._openfoam.faces import with_faces
from meshdp.io._openfoam.fields import FieldKind, NotEvaluatedError, listed_fields
from meshdp.io._openfoam.parts import Part
from meshdp.io._openfoam.unfinished import History
from meshdp.io._openfoam.whole import Whole
from meshdp.io._pieces import Built, FieldInfo, FileInfo, Request
from meshdp.io._times import TIME
from meshdp.mesh import PolyMesh
from meshdp.transformations import matching_patches


def read(path: Location, request: Request) -> Callable[[], Built]:
    dim = request.manifold_dim
    if dim not in (None, 0, 2, 3):
        raise MeshValueError(f"no cells of dimension {dim}; there are cells of dimension 2 and 3")
    if request.patches and dim not in (None, 2):
        raise MeshValueError("the patches of an OpenFOAM case are of dimension 2")
    whole = Whole(Case(path, request.time, request.region, strict=True), request)
    chosen, is_volume = _chosen_patches(whole), dim != 2 and not request.patches
    whole.read_ahead(is_volume)
    return lambda: Built(
        volume(whole) if is_volume else surface(Boundary(whole, chosen), chosen), whole.listing
    )


def missing_results(path: Location, request: Request) -> str | None:
    case = Case(path, request.time, request.region, strict=True)
    if request.time is None and case.time == 0 and len(case.times) == 1:
        return "it has only the time 0, so it hasn't been solved; to take that, ask for it by time="
    history = History(case)
    if fault := history.fault([name for name in history.lacking()[0] if request.wants(name)]):
        return fault
    if request.time is None and not case.field_names():
        return "it has no results; an empty fields= takes the mesh alone"
    return None


def read_parts(path: Location, request: Request) -> Callable[[], tuple[Built | None, Built]]:
    """The files are read once, for both the volume and the boundary."""
    whole = Whole(Case(path, request.time, request.region, strict=True), request)
    chosen = _chosen_patches(whole)
    whole.read_ahead(request.interior)

    def finish() -> tuple[Built | None, Built]:
        boundary = Boundary(whole, chosen)
        shared = boundary if len(chosen) == len(whole.patches) else None
        inside = Built(volume(whole, shared), whole.listing) if request.interior else None
        return inside, Built(surface(boundary, chosen), whole.listing)

    return finish


def volume(whole: Whole, boundary: Boundary | None = None) -> PolyMesh:
    """A cloud or a subsample has no faces, so they aren't read for one."""
    request = whole.request
    if (request.manifold_dim == 0 or isinstance(request.subsample, int)) and not whole.on("face"):
        return whole.volume()
    return with_faces(whole.volume(), boundary or Boundary(whole, list(range(len(whole.patches)))))


def _chosen_patches(whole: Whole) -> list[int]:
    listing, asked = whole.listing, whole.request.patches
    if asked is None:
        return list(range(len(whole.patches)))
    return matching_patches(listing.patch_names, asked, listing.patch_groups)


def surface(boundary: Boundary, chosen: list[int]) -> PolyMesh:
    """These patches with their values, and the other halves of any cyclic ones. A collective."""
    whole, shape, conditions = boundary.whole, boundary.shape, Conditions(boundary)
    point_data, cell_data = {}, {"patch_id": wrap(boundary.patch_ids, boundary.layout)}
    if sum(boundary.sizes[index] for index in chosen) < sum(boundary.sizes):
        cell_data["source_cell"] = wrap(boundary.source_cells(), boundary.layout)
    for name, kind in whole.on("point").items():
        if (rows := whole.inside(name)) is not None:
            point_data[name] = boundary.on_points(rows.view(len(rows), *kind.shape))
    for name in whole.on("cell", "face"):
        try:
            if (values := conditions.values(name)) is not None:
                cell_data[name] = values
        except NotEvaluatedError as error:
            raise MeshFileError(
                f"{error}: choose other patches with patches=, other fields with fields=, or a "
                "time that the solver wrote"
            ) from None
    return rebuilt(
        shape,
        point_data=point_data,
        cell_data=cell_data,
        global_data=whole.global_data(),
        record=whole.record(whole.patches),
    )


def describe(path: Location, request: Request) -> FileInfo:
    """A decomposed case's points are counted once on each processor that has them."""
    case = Case(path, request.time, request.region, strict=False)
    parts = [Part(case, index) for index in range(case.n_parts)]
    for part in parts if not case.is_whole else ():
        case.require_neighbours(part.index)
    n_points, n_cells = (sum(part.stated_count(k) for part in parts) for k in ("point", "cell"))
    data: dict[str, dict[Any, FieldInfo]] = {"point": {}, "cell": {}, "face": {}}
    for name, kind in listed_fields(case).items():
        if isinstance(kind, FieldKind):
            data[kind.rows][name] = FieldInfo(case.dtype, kind.shape)
    stamp: dict[Any, FieldInfo] = (
        {} if case.time is None else {TIME: FieldInfo(torch.float64, (1,))}
    )
    names = [patch.name for patch in parts[0].named_patches]
    info = FileInfo(n_points, n_cells, data["point"], data["cell"], stamp, names)
    return replace(info, times=case.times, regions=case.regions, face_data=data["face"])
