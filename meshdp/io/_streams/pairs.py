"""A prediction's file and the truth's, side by side."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any

from torch.distributed.device_mesh import DeviceMesh

from meshdp.core.cells import INTERIOR, DomainBase, record_of
from meshdp.core.comm import group_of
from meshdp.core.fields import Key, as_paths
from meshdp.core.files import agreed_on, located
from meshdp.io import _deals
from meshdp.io._domains import checked_layout, entries, has_parts, one_file_of, read_domain
from meshdp.io._opening import existing_format, joined
from meshdp.io._pieces import Request
from meshdp.io._read import header_of, is_openfoam, read
from meshdp.io._stores import read_manifest
from meshdp.io._streams.flat import Flat
from meshdp.io._streams.pairing import paired_tiles
from meshdp.io._streams.runs import is_on_one_host, large_file, temporary_workshop
from meshdp.io._streams.sources import flat_of_store, is_plain
from meshdp.io._streams.workshop import Workshop
from meshdp.mesh import Mesh
from meshdp.sampling import paired, shared_fields
from meshdp.transformations import select_patches

Keys = Key | Iterable[Key] | None
_IDS = ("source_cell", "source_point")


def paired_chunks(
    predicted: Any,
    truth: Any,
    dm: DeviceMesh | None = None,
    *,
    fields: Keys = None,
    data_source: str | None = None,
    **reading: Any,
) -> Iterator[tuple[str, Mesh, Mesh]]:
    """For each part that both files have: its name, and a prediction and the truth on one mesh.

    A lone mesh's name is empty. A part may come as one pair that is sharded over `dm`, or as dense
    pairs that have each of its cells once, on one rank. `reading` is as for `read_pair`.
    """
    fields = None if fields is None else as_paths(fields)
    group, asked = group_of(dm), {name for name, x in reading.items() if x is not None}
    if asked <= {"layout", "interior"} and reading.get("interior", True) and is_on_one_host(group):
        with temporary_workshop(group) as shop:
            streamed = _streamed(predicted, truth, shop, fields, data_source, reading.get("layout"))
            if streamed is not None:
                yield from streamed
                return
    yield from paired(*read_pair(predicted, truth, dm, fields, **reading), fields, data_source)


def _on_disk(path: Any, shop: Workshop, layout: Any = None) -> tuple[str, Flat] | None:
    """A lone mesh or a domain's interior, with its name, if it is large and can be streamed."""
    place, name, request = located(path), "", Request(shop.group)
    if layout is not None:
        listed = entries(shop.group.once(lambda: checked_layout(layout)), INTERIOR)
        if not listed or listed[0].options:
            return None
        place, name = shop.group.once(lambda: one_file_of(place, listed[0])), INTERIOR
    if found := large_file(place, request, shop):
        return name, found[0]
    with agreed_on(place, shop.group):
        is_store = existing_format(joined(place)).module_name == "_stores.mdp"
        inside = read_manifest(place).parts.get(INTERIOR) if is_store else None
        if inside is None or inside.cells.shape[0] <= _deals.TILE:
            return None
        return (INTERIOR, flat) if is_plain(flat := flat_of_store(inside, place)) else None


def _streamed(
    predicted: Any, truth: Any, shop: Workshop, fields: Any, data_source: str | None, layout: Any
) -> Iterator[tuple[str, Mesh, Mesh]] | None:
    """None unless the truth is large, and the prediction is on as many cells or is a cloud."""
    if (theirs := _on_disk(truth, shop, layout)) is None or not theirs[1].n_cells:
        return None
    (name, flat), dm = theirs, shop.group.device_mesh
    ours: tuple[str, Any] | None = _on_disk(predicted, shop)
    if ours is None or not ours[1].n_cells:
        listed = shop.group.once(lambda: header_of(predicted))
        if listed is None or listed.parts or listed.n_cells not in (0, listed.n_points):
            return None
        ours = "", read(predicted)
        if ours[1].n_manifold_dims or record_of(ours[1]).cloud_dim not in (
            None,
            flat.model.n_manifold_dims,
        ):
            return None
    elif ours[1].n_cells != flat.n_cells:
        return None
    chosen = shared_fields(getattr(ours[1], "model", ours[1]), flat.model, fields, data_source)

    def pairs() -> Iterator[tuple[str, Mesh, Mesh]]:
        for pair in paired_tiles(ours[1], flat, chosen, shop) if chosen else ():
            yield name or ours[0], *pair
        if name and ours[0]:
            yield from _paired_boundaries(predicted, truth, dm, fields, data_source, layout)

    return pairs()


def _paired_boundaries(
    predicted: Any, truth: Any, dm: Any, fields: Any, data_source: str | None, layout: Any
) -> Iterator[tuple[str, Mesh, Mesh]]:
    listed = group_of(dm).once(
        lambda: [header_of(x) for x in (predicted, truth)[: 1 + (not layout)]]
    )
    if all(x and x.patch_names for x in listed):
        ours, theirs = read_pair(predicted, truth, dm, None, layout=layout, interior=False)
        for name in (x for x in theirs.boundary_names if x in ours.boundary_names):
            both = ours.boundaries[name], theirs.boundaries[name]
            if shared := shared_fields(*both, fields, data_source):
                yield name, *next(paired(*both, list(shared), data_source))[1:]


def read_pair(
    predicted: Any, truth: Any, dm: DeviceMesh | None, fields: Keys, **reading: Any
) -> tuple[Any, Any]:
    """Both whole. `reading` has options of `read_domain` for the truth.

    The prediction follows them as far as it can, as it may have only the patches, the time or the
    region that they choose.
    """
    theirs = read_run(truth, dm, fields, **reading)
    listed = group_of(dm).once(lambda: header_of(predicted))
    own = {name: x for name, x in reading.items() if name not in ("layout", "patches")}
    for name in ("time", "region"):
        if not (listed and getattr(listed, f"{name}s")):
            own.pop(name, None)
    if reading.get("patches") and group_of(dm).once(lambda: is_openfoam(predicted)):
        return read_run(predicted, dm, fields, patches=reading["patches"], **own), theirs
    ours = read_run(predicted, dm, fields, **own)
    if patches := reading.get("patches"):  # a group's name may be known to the truth alone
        ours = _with_patches(
            ours, theirs.boundary_names if isinstance(theirs, DomainBase) else patches
        )
    return ours, theirs


def _with_patches(run: Any, patches: Any) -> Any:
    """Only those among these that it has. Whole if it has none, as when it names no patches."""
    names = run.boundary_names if isinstance(run, DomainBase) else run.patch_names
    patterns = [patches] if isinstance(patches, str) else patches
    kept = [name for name in names if any(name == x or fnmatchcase(name, x) for x in patterns)]
    if isinstance(run, DomainBase):
        return run.replace(boundaries={name: run.boundaries[name] for name in kept or names})
    return select_patches(run, kept) if kept and "patch_id" in run.cell_data else run


def read_run(path: Any, dm: DeviceMesh | None, fields: Keys, **reading: Any) -> Any:
    """A domain if the file has parts, and otherwise a mesh. A lone file's ids come too."""

    def look() -> tuple[bool, list[Key] | None]:
        if reading.get("layout") is not None:
            return True, None if fields is None else [*as_paths(fields)]
        listed = header_of(path, reading.get("time"), reading.get("region"))
        is_split_up = has_parts(path) and reading.get("manifold_dim") is None
        is_domain = is_split_up or bool(listed and listed.parts)
        if fields is None or listed is None:  # with no header, only a read of all finds the ids
            return is_domain, None
        parts = listed, *listed.parts.values()
        held = {key for part in parts for key in (*part.cell_data, *part.point_data)}
        return is_domain, [*as_paths(fields), *(key for key in _IDS if key in held)]

    is_domain, keys = group_of(dm).once(look)
    if is_domain:
        return read_domain(path, dm, fields=keys, **reading)
    own = {name: x for name, x in reading.items() if name not in ("layout", "interior")}
    return read(path, dm, fields=keys, **own)
