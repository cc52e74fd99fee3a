"""The steps of every read: find the format, take its rows, assemble them, and meet the request.

A `start_` function waits for the disk and never communicates, so a loader's thread may run it. It
gives a function that does the rest, once and on all ranks.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from meshdp.boundaries import get_boundary_mesh
from meshdp.core.cells import (
    INTERIOR,
    A,
    DomainBase,
    MeshBase,
    cells_of,
    face_fields_of,
    fastest,
    has_polytopes,
    map_parts,
    parts_of,
    rebuilt,
    record_of,
    rim_of,
)
from meshdp.core.comm import SOLO, on_device
from meshdp.core.fields import GROUPS, find, key_name, leaves
from meshdp.core.files import Location, agreed_on, naming
from meshdp.errors import MeshFileError, MeshKeyError, MeshValueError
from meshdp.fields import at_time, is_moving, stacked_times
from meshdp.io._clouds import cloud_before_sampling, cloud_of
from meshdp.io._formats import Format
from meshdp.io._opening import existing_format, joined, readable_copy
from meshdp.io._pieces import Built, Member, Request, assemble
from meshdp.io._ranges import Stored, start_stored
from meshdp.io._subsamples import counts_by_part, subsampled
from meshdp.io._times import TIME, chosen_time, time_value
from meshdp.transformations import (
    matching_patches,
    select_patches,
    solid_patches,
    split,
    without_empty_patches,
)


def start_request(
    place: Location, request: Request, start: Callable[[], Callable[[], Built]], **same: Any
) -> Callable[[], Any]:
    """A whole read, of what `start` gives. Any rank's error is raised on all of them."""
    group = request.group
    try:
        held = [start()]
    except Exception as error:
        return partial(group.raise_any, error)

    def finish() -> Any:
        group.raise_any(None)
        group.require_same_entries({"path": str(place), **same, **request.arguments})
        with agreed_on(place, group):
            built = [held.pop()()]
        with naming(place):
            return _completed(built, request)

    return finish


def resolved(path: Location, request: Request) -> tuple[Member, Format]:
    """The file to read, which for a series is the one at the chosen time."""
    path = joined(path)
    member, kind = Member(path), existing_format(path)
    if hasattr(kind.module, "member") and (found := kind.module.member(path, request)):
        with naming(found.path):
            member = found._replace(path=joined(found.path))
            kind = existing_format(member.path)
        if hasattr(kind.module, "member"):
            raise MeshFileError("it lists another series")
    if request.region is not None and not kind.has_regions:
        raise MeshValueError(f"no region {request.region!r}: only OpenFOAM cases have regions")
    return member, kind


def for_member(request: Request, member: Member) -> Request:
    """A series has met the time already."""
    return request if member.time is None else replace(request, time=None)


def start_built(path: Location, request: Request) -> Callable[[], Built]:
    """One file's own cells, with the fields that are wanted."""
    if stand_in := request.stand_in:
        plain = replace(request, stand_in=None)
        return lambda: stand_in(path, plain) or read_built(path, plain)
    with naming(path):
        member, kind = resolved(path, request)
        held = [_own_rows(member.path, kind, for_member(request, member))]

    def finish() -> Built:
        with agreed_on(path, request.group):
            found = held.pop()
            found = found() if callable(found) else found
        with naming(path):
            built = found if isinstance(found, Built) else assemble(found, request)
            built.listing.times = list(member.times) or built.listing.times
            return built._replace(mesh=timed(_fastest(built.mesh), request, member))

    return finish


def read_built(path: Location, request: Request) -> Built:
    """Both halves of `start_built`, in a collective. The first may fail on one rank alone."""
    with request.group.agreed():
        finish = start_built(path, request)
    return finish()


def _own_rows(path: Location, kind: Format, request: Request) -> Any:
    """A piece, None, or a function that gives either or a `Built`."""
    if kind.ranged and not kind.gzipped:
        found = kind.module.read(path, request)
        if isinstance(found, Stored):
            return start_stored(path, found, request)
        if found is not None and not callable(found):
            found.choose(request)
        return found
    if request.group.rank:
        return None
    with readable_copy(path, kind) as plain:
        found = kind.module.read(plain, replace(request, group=SOLO, origin=path))
        piece = found() if callable(found) else found
        piece.choose(request)
    return piece


def _fastest(mesh: Any) -> Any:
    is_mixed = isinstance(mesh, MeshBase) and has_polytopes(mesh)
    if not is_mixed:
        return mesh
    return rebuilt(
        mesh, cells=fastest(cells_of(mesh)), rim=rim_of(mesh), faces=face_fields_of(mesh)
    )


def timed(mesh: A, request: Request, member: Member | None = None) -> A:
    """With the time that a series gives it, or else at those of its own that were asked for."""
    if member is not None and member.time is not None:
        values = dict(mesh.global_data.items()) | time_value(member.time)
        return mesh.with_data(global_data=values)  # type: ignore[return-value]
    asked = request.times if isinstance(request.times, tuple) else [request.time]
    if None in asked:
        return mesh
    held = (x.global_data.get(TIME, None) for x in (mesh, *parts_of(mesh).values()))
    if not record_of(mesh).n_times:
        times = {float(x) for x in held if isinstance(x, torch.Tensor) and x.numel() == 1}
        for time in asked:
            chosen_time(sorted(times), time)
        return mesh
    own = mesh.global_data[TIME].flatten().tolist()
    chosen = [chosen_time(own, time) for time in asked]
    if not request.times:
        return at_time(mesh, chosen[0])
    is_ready = chosen == list(range(len(own))) and not any(map(is_moving, parts_of(mesh).values()))
    return mesh if is_ready else stacked_times([at_time(mesh, nth) for nth in chosen])


def _completed(held: list[Built], request: Request) -> Any:
    """The rest of the request, for a mesh or a domain. Empties `held`, to free its memory."""
    require_fields(held[0].mesh, held[0].listing.fields, request)
    mesh = chosen_cells(held.pop(), request)
    mesh = split(mesh) if request.split else mesh
    return on_device(mesh if request.dtype is None else mesh.to(request.dtype), request.group)


def chosen_cells(built: Built, request: Request) -> Any:
    """Those of the patches, dimension and subsample that were asked for."""
    mesh, listing, drawn = built
    counts, patches = counts_by_part(request.subsample, parts_of(mesh)), request.patches
    if patches is not None and isinstance(mesh, MeshBase):
        if rim_of(mesh) and not record_of(mesh).patch_names:  # a stored volume
            mesh = get_boundary_mesh(mesh)
        ids = matching_patches(mesh.patch_names, patches, listing.patch_groups)
        patches = tuple(mesh.patch_names[i] for i in ids)
    elif patches is None and isinstance(request.subsample, int) and "" not in drawn:
        if isinstance(mesh, DomainBase):
            mesh = without_empty_patches(mesh)
        elif names := solid_patches(mesh):
            patches = tuple(names)

    def chosen(name: str, part: MeshBase) -> MeshBase:
        is_cloud = request.manifold_dim == 0 and name in ("", INTERIOR)
        if name in ("", INTERIOR):
            request.require_dim(part.n_manifold_dims, name == INTERIOR)
        fields = face_fields_of(part)
        if (
            request.fields
            and fields
            and (is_cloud or counts[name])
            and (left := leaves(fields.data))
        ):
            names = ", ".join(key_name(path) for path, _ in left)
            raise MeshValueError(f"{names} is on the faces, which a cloud or a subsample lacks")
        if name not in drawn:
            part, own = cloud_before_sampling(part) if is_cloud else part, None if name else patches
            if (n := counts[name]) is not None:
                part = subsampled(part, n, request.seed, name, own, request.dtype)
            elif own is not None:
                part = select_patches(part, own)
        return cloud_of(part) if is_cloud else part

    return map_parts(mesh, chosen) if isinstance(mesh, DomainBase) else chosen("", mesh)


def require_fields(mesh: MeshBase | DomainBase, listed: set, request: Request) -> None:
    for key in request.fields or ():
        groups = (getattr(x, group) for x in parts_of(mesh).values() for group in GROUPS)
        if any(path[: len(key)] == key for path in listed) or any(
            find(data, key) is not None for data in (mesh.global_data, *groups)
        ):
            continue
        names = ", ".join(map(key_name, sorted(listed))) or "no fields"
        holder = "the run has" if isinstance(mesh, DomainBase) else "the file has"
        raise MeshKeyError(f"no field {key_name(key)}: {holder} {names}")
