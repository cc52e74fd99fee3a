"""`read`, `load` and `describe`."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh

from meshdp.core.cells import DomainBase, MeshBase, face_fields_of, parts_of, record_of
from meshdp.core.comm import SOLO, group_of
from meshdp.core.fields import GROUPS, Key, entries
from meshdp.core.files import Location, located, naming
from meshdp.errors import MeshFileError, MeshFileNotFoundError, MeshTypeError
from meshdp.io._formats import format_of, is_bare_archive, store_of
from meshdp.io._many_times import start_times
from meshdp.io._opening import readable_copy
from meshdp.io._pieces import Built, FieldInfo, FileInfo, Request, domain_info, file_info
from meshdp.io._pipeline import for_member, resolved, start_built, start_request
from meshdp.io._ranges import start_stored, stored_info
from meshdp.io._requests import Times, checked_request, seed_for
from meshdp.io._subsamples import Subsample
from meshdp.io._times import TIME

_LOOK_ELSEWHERE = {True: "a domain: use DomainMesh.load", False: "one mesh: use Mesh.load"}


def read(
    path: str | os.PathLike,
    device_mesh: DeviceMesh | None = None,
    *,
    fields: Key | Iterable[Key] | None = None,
    dtype: torch.dtype | None = None,
    manifold_dim: int | str | None = None,
    split: bool = False,
    patches: str | Iterable[str] | None = None,
    time: Times = None,
    region: str | None = None,
    subsample: Subsample = None,
    seed: int | None = None,
) -> Any:
    """Read a mesh, dense or in even shards on the device of `device_mesh`.

    Parameters
    ----------
    path : path or URL
        The extension, in any case and with or without ".gz", gives the format.
    device_mesh : DeviceMesh, optional
        Every rank calls with the same arguments. In a ranged format each reads only its rows; in
        the others rank 0 reads the file and deals them out.
    fields : list of keys, optional
        The point and cell fields to read; all by default. A group's key reads all under it, and a
        missing key raises. "patch_id" and global data are always read.
    dtype : torch.dtype, optional
        Of the points and float fields. By default the file's, or float64 for text formats.
    manifold_dim : int, optional
        Which cells to read where the file mixes dimensions; the highest by default, or for "auto".
        0 gives a point cloud if the file has no vertex cells: of its points, or of its cells'
        centres if only the cells have fields.
    split : bool
        True gives triangles or tetrahedra in place of the file's own polygons or polyhedra.
    patches : list of str, optional
        Names, glob patterns or OpenFOAM's patch groups. Only the cells of these patches are kept,
        with the points they use.
    time : float, list of them, or "all"
        One of the file's times, which `describe` lists; the last by default.
        `global_data["TimeValue"]` says which was read. Several give the fields the shape
        `(rows, T, ...)`. A mesh that moves then has its first points, and a "displacement".
    region : str, optional
        One of the regions of an OpenFOAM case.
    subsample : int or dict, optional
        Keep this many of the file's cells, counted before any split, or of a cloud's points. They
        are spread evenly over the file's rows, and the same for any rank count. The field "weight"
        makes `(weight * f).sum()` an unbiased estimate of the integral of f, as after
        `SubsampleMesh`. Of a large `.mdp`, `.pmsh`, `.pdmsh` or Zarr store little more than these
        rows is read. For a domain it is a number for every part, or a dict by part.
    seed : int, optional
        Chooses the subsample. By default it is drawn from rank 0's torch generator.

    Returns
    -------
    Mesh, or DomainMesh from a store that holds one
        In file order, and the same for any rank count. Exactly equal points are welded in STL
        and at the seams between pieces. Ghost and hidden cells are left out. Where cells are split
        or left out, `cell_data["source_cell"]` gives the file's cell.
    """
    return start_read(
        path,
        device_mesh,
        fields=fields,
        dtype=dtype,
        manifold_dim=manifold_dim,
        split=split,
        patches=patches,
        time=time,
        region=region,
        subsample=subsample,
        seed=seed_for(group_of(device_mesh), subsample, seed),
    )()


def start_read(
    path: str | os.PathLike, device_mesh: DeviceMesh | None = None, **options: Any
) -> Callable[[], Any]:
    """The half of `read` that waits for the disk. It never communicates, so a thread may run it.

    The function that it returns does the rest, once, and raises any error on all ranks.
    """
    group = group_of(device_mesh)
    try:
        file, request = located(path), checked_request(group, **options)
    except Exception as error:
        return partial(group.raise_any, error)
    return start_any(file, request, lambda x: start_request(file, x, partial(start_built, file, x)))


def start_any(place: Any, request: Request, start: Callable[[Request], Any]) -> Any:
    """`start`, for as many times as are asked for."""
    if request.times is None:
        return start(request)
    is_store = is_readable(place) and format_of(place).is_store
    return start_times(
        place, request, start, lambda: describe(place, region=request.region).times, is_store
    )


def load(
    path: str | os.PathLike, device_mesh: DeviceMesh | None, is_domain: bool, **options: Any
) -> Any:
    """`read` of a store, under any name that `save` takes."""
    group = group_of(device_mesh)
    options["seed"] = seed_for(group, options["subsample"], options["seed"])
    with group.agreed():
        place, request = located(path), checked_request(group, **options)

    def start() -> Callable[[], Built]:
        with naming(place):
            if not place.exists():
                raise MeshFileNotFoundError(f"{place}: no such file or directory")
            stored = store_of(place).module.read(place, request)
            if stored.is_domain != is_domain:
                raise MeshTypeError(f"{place} holds {_LOOK_ELSEWHERE[stored.is_domain]}")
            return start_stored(place, stored, request)

    return start_request(place, request, start)()


def is_readable(path: Any) -> bool:
    """Whether the name is that of a mesh, among the other things in a folder."""
    try:
        return not is_bare_archive(located(path).name) and format_of(located(path)).listed
    except MeshFileError:
        return False


def is_openfoam(path: Any) -> bool:
    return is_readable(path) and format_of(located(path)).has_regions


def describe(
    path: str | os.PathLike,
    device_mesh: DeviceMesh | None = None,
    *,
    time: float | None = None,
    region: str | None = None,
) -> FileInfo:
    """List a file's sizes, fields, patches, times and regions, without reading the mesh.

    Formats with no header that tells them are read whole. With `device_mesh`, rank 0 looks and
    all ranks get its answer. The sizes and fields are those at `time` and in `region`, as for
    `read`.

    Returns
    -------
    FileInfo
        `n_points`, `n_cells`, `patch_names`, and `point_data`, `cell_data` and `global_data`,
        which map each key to a `FieldInfo(dtype, shape)`. Counts from a header are those before
        welding and splitting. Also `times` and `regions`, which are empty if there is no choice.
    """
    file, request = located(path), checked_request(SOLO, time=time, region=region)
    if request.times:
        raise MeshTypeError("describe takes one time, and lists them all")
    return group_of(device_mesh).once(
        lambda: header_of(file, request.time, region) or _described_whole(file, request)
    )


def _described_whole(path: Location, request: Request) -> FileInfo:
    mesh, listing, _ = start_built(path, request)()
    info = describe_mesh(mesh)
    names = dict.fromkeys(info.patch_names + listing.patch_names)
    times = mesh.global_data[TIME].tolist() if record_of(mesh).n_times else listing.times
    return replace(info, patch_names=list(names), times=times)


def describe_mesh(mesh: MeshBase | DomainBase) -> FileInfo:
    if isinstance(mesh, DomainBase):
        parts = {name: describe_mesh(part) for name, part in parts_of(mesh).items()}
        return domain_info(parts, dict(entries(mesh.global_data)))
    groups = [dict(entries(getattr(mesh, name))) for name in GROUPS]
    groups += [dict(entries(fields.data))] if (fields := face_fields_of(mesh)) else []
    return file_info((mesh.n_points, mesh.n_cells), groups, mesh.patch_names)


def header_of(path: Any, time: float | None = None, region: str | None = None) -> FileInfo | None:
    """The file's contents, if they can be told without reading it."""
    path, request = located(path), Request(SOLO, time=time, region=region)
    with naming(path):
        member, kind = resolved(path, request)
        request = for_member(request, member)
        if kind.is_store:
            info = stored_info(member.path, kind.module.read(member.path, request))
        elif hasattr(kind.module, "describe"):
            with readable_copy(member.path, kind) as plain:
                info = kind.module.describe(
                    plain, *[replace(request, origin=member.path)] * kind.timed
                )
        else:
            return None
    if info is None or member.time is None:
        # Only the file's data can say whether it is of the time that was asked for.
        return None if request.time is not None and not kind.timed else info
    stamp = {TIME: FieldInfo(torch.float64, (1,))}
    return replace(info, times=list(member.times), global_data=info.global_data | stamp)
