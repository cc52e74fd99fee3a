"""`read_domain`: choosing a source's or a layout's parts, and joining them as a domain."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh

from meshdp.core import warn
from meshdp.core.cells import INTERIOR, DomainBase, record_of, with_record
from meshdp.core.comm import SOLO, group_of
from meshdp.core.fields import Key, Record, entries as fields_in
from meshdp.core.files import Location, located, naming
from meshdp.errors import MeshError, MeshFileError, MeshTypeError, MeshValueError
from meshdp.io._domains import layouts
from meshdp.io._domains.sources import Parts, lists_parts, start_parts, whole
from meshdp.io._domains.tables import known_traits
from meshdp.io._formats import format_of
from meshdp.io._opening import joined
from meshdp.io._pieces import ALL_TIMES, Built, Listing, Request, nested
from meshdp.io._pipeline import chosen_cells, start_built, start_request, timed
from meshdp.io._read import header_of, is_readable, start_any
from meshdp.io._requests import Times, checked_request, seed_for
from meshdp.io._subsamples import Subsample
from meshdp.io._times import TIME, same_time
from meshdp.mesh import DomainMesh
from meshdp.transformations import matching_patches


def read_domain(
    source: str | os.PathLike | Mapping[str, Any],
    device_mesh: DeviceMesh | None = None,
    *,
    layout: Mapping[str, Any] | str | os.PathLike | None = None,
    split: bool = False,
    fields: Key | Iterable[Key] | None = None,
    dtype: torch.dtype | None = None,
    manifold_dim: int | str | None = None,
    interior: bool = True,
    patches: str | Iterable[str] | None = None,
    time: Times = None,
    region: str | None = None,
    subsample: Subsample = None,
    seed: int | None = None,
) -> DomainMesh:
    """Read one CFD run as a `DomainMesh`, with each part dense or in even shards.

    Parameters
    ----------
    source : path, URL or layout
        An OpenFOAM case, a `.vtm`, EnSight, CGNS or a solver's mesh, whose volume is the interior
        and whose patches are the boundaries; or a stored domain. With `layout`, a run's folder. A
        layout given here, as a dict or a JSON file, is of the current folder or of that file's.
    layout : dict, or path of a JSON file
        The run's files by glob pattern, as in `{"interior": "volume_*.vtu", "boundaries":
        {"car": "boundary_*.vtp"}, "global_data": ["force*.csv"]}`. The rules are in
        docs/guides/datasets.md.
    split : bool
        True gives simplices in place of the solver's own cells.
    fields : list of keys, optional
        The point and cell fields to read, in whichever parts have them. One that none has raises.
    manifold_dim : int, optional
        0 gives the interior as a cloud, as in `read`.
    interior : bool
        False leaves the interior out, and where the format allows, unread.
    patches : list of str, optional
        The boundaries to keep, by name, glob pattern or OpenFOAM's patch group.
    subsample : int, or dict of them by part
        Keep only this many cells of each part, or of those named. See `read`.
    dtype, time, region, seed
        As in `read`.

    Returns
    -------
    DomainMesh
        Its global data has the layout's tables, and what the parts agree on, such as "TimeValue".
        Normals point as the source has them, and each boundary's `orientation` says which way.
    """
    seed = seed_for(group_of(device_mesh), subsample, seed)
    options: dict[str, Any] = {
        "split": split,
        "fields": fields,
        "dtype": dtype,
        "manifold_dim": manifold_dim,
    }
    options |= {"interior": interior, "patches": patches, "time": time, "region": region}
    return start_domain(source, device_mesh, layout, subsample=subsample, seed=seed, **options)()


def has_parts(path: Any) -> bool:
    """Whether this is of a format that keeps a volume and its boundaries together."""
    with naming(path := located(path)):
        return lists_parts(format_of(file := joined(path)), file)


def missing_results(
    run: Location, layout: Mapping | None, options: Mapping[str, Any]
) -> str | None:
    """Why a run is no sample, if it is plain without reading it that its solver hasn't finished.

    `options` are those of a read. Any other fault is left for that read to tell.
    """
    with suppress(MeshError, OSError):
        request = checked_request(SOLO, **{x: options[x] for x in ("fields", "time", "region")})
        if isinstance(request.times, tuple):
            request = replace(request, time=max(request.times))
        sources: list[tuple[Location, dict]] = [] if layout else [(run, {})]
        for key in ("domain", *[INTERIOR] * options["interior"]) if layout else ():
            listed = layouts.entries(layout or {}, key)
            sources += [(layouts.one_file_of(run, entry), entry.options) for entry in listed]
        for path, own in sources if request.fields != () else ():
            if check := getattr(format_of(path).module, "missing_results", None):
                return check(path, _with_options(request, path, own))
    return None


def _place_and_layout(source: Any, layout: Any) -> tuple[Location, dict | None]:
    if isinstance(source, Mapping):
        if layout is not None:
            raise MeshTypeError("with a layout, the source must be the run's folder")
        return Path(), layouts.checked_layout(source)
    place = located(source)
    if layout is None and place.suffix.lower() == ".json":
        return place.parent, layouts.checked_layout(place)
    if layout is None and place.is_dir() and not is_readable(place):
        raise MeshFileError(f"{place} is no case or store: pass layout= to name the files in it")
    return place, None if layout is None else layouts.checked_layout(layout)


def start_domain(
    source: Any, device_mesh: DeviceMesh | None = None, layout: Any = None, **options: Any
) -> Callable[[], Any]:
    """The half of `read_domain` that never communicates, as `start_read` is of `read`."""
    group = group_of(device_mesh)
    try:
        place, layout = _place_and_layout(source, layout)
        request = checked_request(group, **options)
    except Exception as error:
        return partial(group.raise_any, error)

    def start(request: Request) -> Callable[[], Built]:
        if layout is not None:
            return _start_layout(place, layout, request)
        if is_readable(place) and format_of(place).is_store and _is_domain(place):
            return start_built(place, request)
        finish = start_parts(place, request)
        return lambda: _joined(finish())

    if layout is not None and request.times == ALL_TIMES:
        return partial(group.raise_any, MeshValueError("with a layout, time= must list the times"))
    return start_any(
        place, request, lambda x: start_request(place, x, partial(start, x), layout=layout)
    )


def _is_domain(store: Location) -> bool:
    return bool(getattr(header_of(store), "parts", None))


def _with_options(request: Request, path: Location, options: dict[str, Any]) -> Request:
    """A layout's entry overrides the call, whose time and region are for files that have them."""
    kind = format_of(path := joined(path))
    chosen: dict[str, Any] = {
        "time": request.time if kind.timed or lists_parts(kind, path) else None,
        "region": request.region if kind.has_regions else None,
    }
    own = checked_request(request.group, **chosen | options)
    names = "time", "region", "patches", "manifold_dim"
    return replace(request, **{name: getattr(own, name) for name in names})


def _start_part(
    name: str, path: Location, request: Request, may_draw: bool
) -> Callable[[Parts], Built]:
    """One file of a layout, with that entry's `patches` and `manifold_dim`."""
    n = request.subsample.get(name) if isinstance(request.subsample, Mapping) else request.subsample
    own = whole(request, part=name, patches=request.patches, manifold_dim=request.manifold_dim)
    drawing = replace(own, subsample={name: n} if n else own.subsample, stand_in=request.stand_in)
    finish = start_built(path, drawing if may_draw else own)

    def part(parts: Parts) -> Built:
        built = finish()
        if isinstance(parts.take(built), DomainBase):
            raise MeshValueError('a part\'s file holds a whole domain: name it as the "domain"')
        with naming(path):
            return built._replace(mesh=chosen_cells(built, replace(own, subsample=None)))

    return part


def _start_layout(folder: Location, layout: dict, request: Request) -> Callable[[], Built]:
    def start(name: str, path: Location, options: dict) -> Callable[[Parts], Built]:
        with naming(path):
            own = _with_options(request, path, options)
        is_alone = len(files.get(name, ())) < 2
        return _start_part(name, path, own, is_alone and request.manifold_dim is None)

    files, source = layouts.boundary_files(folder, layout), None
    for entry in layouts.entries(layout, "domain"):
        with naming(path := layouts.one_file_of(folder, entry)):
            source = start_parts(path, _with_options(request, path, entry.options))
    if request.patches is not None and source is None:
        names = list(files)
        files = {names[i]: files[names[i]] for i in matching_patches(names, request.patches)}
    inside = {
        str(path): start(INTERIOR, path, entry.options)
        for entry in (layouts.entries(layout, INTERIOR) if request.interior else ())
        for path in [layouts.one_file_of(folder, entry)]
    }
    held = {name: {str(x[0]): start(name, *x) for x in listed} for name, listed in files.items()}
    values = layouts.global_values(folder, layout, request.time)

    def finish() -> Built:
        request.group.require_same(
            {n: list(paths) for n, paths in held.items()}, "the layout's files"
        )
        parts, drawn = source() if source else Parts(), set()
        for name in [None] * bool(inside) + list(held):
            own = inside if name is None else held.pop(name)
            built = {path: own.pop(path)(parts) for path in list(own)}
            parts.meshes.append((name, _merged({path: x.mesh for path, x in built.items()})))
            drawn |= {name or INTERIOR for x in built.values() if x.drawn}
        if source:
            parts.choose(request)
        parts.values |= values
        domain, listing, _ = _joined(parts)
        return Built(timed(domain, request), listing, frozenset(drawn))

    return finish


def _merged(meshes: dict[str, Any]) -> Any:
    """Several files of one boundary are its patches."""
    if len(meshes) == 1:
        return next(iter(meshes.values()))
    times = {p: float(x.global_data[TIME]) for p, x in meshes.items() if TIME in x.global_data}
    for path, time in times.items():
        if not same_time(time, first := next(iter(times.values()))):
            raise MeshFileError(
                f"one boundary's files are of different times: {next(iter(times))} is at "
                f"{first:g}, and {path} at {time:g}"
            )
    stems = [layouts.stem_of(located(path)) for path in meshes]
    names = stems if len({*stems, INTERIOR}) > len(stems) else list(meshes)
    patches = dict(zip(names, meshes.values()))
    return DomainMesh(None, patches, _agreed_values(patches.values())).merge_boundaries()


def _agreed_values(meshes: Iterable[Any]) -> dict:
    """The global values that are the same in all the meshes that have them."""
    found: dict[Any, list] = {}
    for mesh in meshes:
        for path, x in fields_in(mesh.global_data):
            found.setdefault(path, []).append(x)
    return nested(
        {
            k: xs[0]
            for k, xs in found.items()
            if all(layouts.is_same_value(x, xs[0]) for x in xs[1:])
        }
    )


def _joined(parts: Parts) -> Built:
    interior, boundaries = None, {}
    for name, mesh in parts.meshes:
        if name is None:
            interior = mesh
            continue
        if name == INTERIOR:
            warn(f"the boundary {name!r} is named {(name := 'interior_boundary')!r} in the domain")
        if name in boundaries:
            raise MeshValueError(f"two boundaries are named {name!r}")
        boundaries[name] = mesh
    meshes = [mesh for _, mesh in parts.meshes]
    domain = DomainMesh(interior, boundaries, _agreed_values(meshes) | parts.values)
    known = {path: x for mesh in meshes for path, x in record_of(mesh).values.items()}
    return Built(
        with_record(domain, Record(values=known_traits(parts.values) | known)),
        Listing(parts.fields),
    )
