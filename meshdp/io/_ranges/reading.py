"""Choosing which of a store's arrays and rows to read."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from meshdp.core.cells import INTERIOR, WEIGHT, MeshBase, with_record
from meshdp.core.fields import GROUPS, KeyPath, key_name
from meshdp.core.files import Location, concurrently, located
from meshdp.errors import MeshFileError, MeshValueError
from meshdp.fields import with_inferred_record
from meshdp.io import _deals
from meshdp.io._clouds import wants_centres
from meshdp.io._pieces import Built, FileInfo, Listing, Request, domain_info, file_info
from meshdp.io._ranges.rows import RowReader
from meshdp.io._ranges.stored import RawArray, Span, Stored, StoredMesh, Timed, walk
from meshdp.io._subsamples import block_rows, counts_by_part, even_rows, weighed
from meshdp.io._times import TIME, chosen_time
from meshdp.mesh import DomainMesh
from meshdp.transformations import matching_patches

_SAMPLE_MARKS = {(WEIGHT,), ("source_cell",), ("source_point",)}  # tell one that has no record


def start_stored(place: Location, stored: Stored, request: Request) -> Callable[[], Built]:
    """Read this rank's rows with no collective. The function that this gives builds the mesh."""
    names = {name: name or request.part for name in stored.parts}
    asked = counts_by_part(request.subsample, names.values())
    # Which cells a mesh's patches leave is known only once it is read.
    lone = stored.parts.get("")
    is_picked = lone and (request.patches or "empty" in lone.record.patch_types.values())
    counts = {name: None if is_picked else asked[names[name]] for name in names}
    listing = Listing()
    stored = _at_chosen_times(stored, request)
    _choose_parts(stored, request)
    for mesh, own in stored.meshes():
        if any(asked[names[name]] is not None for name in own):
            mesh.take_their_weights()
        listing.fields |= choose_fields(mesh, request)
        mesh.copies = None if counts[own[0]] is None else mesh.copies
        is_main = own in ([""], [INTERIOR])
        if counts[own[0]] is not None or (is_main and request.manifold_dim == 0):
            if request.fields and (left := _flat(_face_fields(mesh))):
                names_left = ", ".join(map(key_name, left))
                raise MeshValueError(
                    f"{names_left} is on the faces, which a cloud or a subsample lacks"
                )
            mesh.attached = {}
        if is_main:
            _choose_cells(mesh, request, stored.is_domain)
    _check(place, stored)  # all sizes first, before any memory is allocated
    # Splits and weights need all the file's digits. Otherwise an early cast saves memory.
    is_plain = request.subsample is None and not any(x.lists for x in stored.parts.values())
    reader = RowReader(place, request.group, request.dtype if is_plain else None)
    started: list[tuple[list[str], Callable[[], Any]]] = []
    for mesh, own in stored.meshes():
        together = [name for name in own if name in stored.spans and counts[name] is None]
        if together:
            together.sort(
                key=lambda name: (stored.spans[name].points.start, stored.spans[name].cells.start)
            )
            started.append((together, reader.several(mesh, list(map(stored.span, together)))))
        for name in sorted(set(own) - set(together)):
            span, n = stored.span(name), counts[name]
            started.append(([name], _start_part(reader, names[name], mesh, span, n, request)))
    global_data = reader.tree(stored.global_data, None)

    def finish() -> Built:
        sizes = {name: (x.points.shape, x.cells.shape) for name, x in stored.parts.items()}
        seen = f"{stored.checksum:08x}" if stored.checksum else str(sizes)
        request.group.require_same(seen, f"the mesh at {place} (its checksum or sizes)")
        meshes: dict[str, Any] = {}
        while started:
            own, build = started.pop(0)
            meshes |= zip(own, build())
        drawn = frozenset(name for name in meshes if counts[name] is not None)
        if not stored.is_domain:
            return Built(meshes[""], listing, drawn)
        domain = DomainMesh(meshes.pop(INTERIOR, None), meshes, global_data)
        return Built(with_record(domain, stored.record), listing, drawn)

    return finish


def _check(place: Location, stored: Stored) -> None:
    concurrently(place, (array.check for array in stored.arrays()))


def _flat(tree: dict) -> dict[KeyPath, Any]:
    return {key: x for key, x in walk(tree) if not isinstance(x, dict)}


def _start_part(
    reader: RowReader, name: str, mesh: StoredMesh, span: Span, n: int | None, request: Request
) -> Callable[[], list[MeshBase]]:
    is_cloud = mesh.n_manifold_dims == 0 and mesh.cells.shape[0] == 0
    total = len(span.points if is_cloud else span.cells)
    deal = mesh.point_deal if is_cloud else mesh.cell_deal
    choose = partial(even_rows, deal=deal) if deal or total < _deals.DEALT_FROM else block_rows
    runs = None if n is None else choose(total, n, request.seed, name)
    read = reader.whole(mesh, runs) if is_cloud or runs is None else reader.sample(mesh, span, runs)

    def finish() -> list[MeshBase]:
        found = read() if mesh.is_recorded else with_inferred_record(read())
        return [found if n is None else weighed(found, total, request.dtype)]

    return finish


def _times_in(stored: Stored) -> list[float]:
    """If it holds a mesh or a domain that has several."""
    lone = stored.parts.get("")
    record, values = (
        (lone.record, lone.data["global_data"]) if lone else (stored.record, stored.global_data)
    )
    if not record.n_times or record.n_samples or TIME not in values:
        return []
    return values[TIME].read(None).flatten().tolist()


def _at_chosen_times(stored: Stored, request: Request) -> Stored:
    """Without the arrays of the other times, where each time has its own."""
    asked = request.times if isinstance(request.times, tuple) else [request.time]
    meshes = [x for mesh, _ in stored.meshes() for x in (mesh, *mesh.attached.values())]
    trees = [stored.global_data, *(tree for mesh in meshes for tree in mesh.data.values())]
    timed = [node for tree in trees for _, node in walk(tree) if isinstance(node, Timed)]
    if None in asked or not timed or not (times := _times_in(stored)):
        return stored
    chosen = [chosen_time(times, time) for time in asked]
    for node in timed:
        if len(node.arrays) != len(times):
            raise MeshFileError(f"a field has {len(node.arrays)} of its {len(times)} times")
        node.arrays = [node.arrays[nth] for nth in chosen]
    for mesh in meshes:
        mesh.record = mesh.record._replace(n_times=len(chosen) * bool(mesh.record.n_times))
    return stored._replace(record=stored.record._replace(n_times=len(chosen)))


def _choose_parts(stored: Stored, request: Request) -> None:
    if stored.is_domain and request.patches is not None:
        names = [name for name in stored.parts if name != INTERIOR]
        for name in set(names) - {names[i] for i in matching_patches(names, request.patches)}:
            del stored.parts[name]
    if not request.interior:
        stored.parts.pop(INTERIOR, None)


def choose_fields(mesh: StoredMesh, request: Request) -> set[KeyPath]:
    """Keep only the arrays that are wanted, and give the keys of all that it had."""
    trees = *(mesh.data[group] for group in GROUPS[:2]), _face_fields(mesh)
    offered = {path for tree in trees for path in _flat(tree)}
    held = {path for tree in mesh.data.values() for path, _ in walk(tree)}
    marks = _SAMPLE_MARKS if not mesh.is_recorded and held >= _SAMPLE_MARKS else ()

    def pruned(tree: dict, path: KeyPath) -> dict:
        kept = {}
        for key, node in tree.items():
            if request.wants(own := (*path, key), mesh.record) or own in marks:
                kept[key] = node
            elif isinstance(node, dict) and (inner := pruned(node, own)):
                kept[key] = inner
        return kept

    mesh.data |= {group: pruned(mesh.data[group], ()) for group in GROUPS[:2]}
    mesh.copies = mesh.copies and mesh.copies._replace(data=pruned(mesh.copies.data, ()))
    for part in mesh.attached.values():
        data = part.data["cell_data"]
        data |= {key: pruned(x, ()) for key, x in data.items() if isinstance(x, dict)}
    if not _face_fields(mesh):
        mesh.attached.pop("faces", None)
    return offered


def _face_fields(mesh: StoredMesh) -> dict:
    return (
        mesh.attached["faces"].data["cell_data"].get("fields", {})
        if "faces" in mesh.attached
        else {}
    )


def _choose_cells(mesh: StoredMesh, request: Request, is_interior: bool) -> None:
    """A cloud of the points needs none."""
    request.require_dim(mesh.n_manifold_dims, is_interior)
    if request.manifold_dim != 0 or not mesh.n_manifold_dims:
        return
    if not wants_centres(*(_flat(mesh.data[group]) for group in GROUPS[:2])):
        mesh.record = mesh.record._replace(patch_names=[], cloud_dim=mesh.n_manifold_dims)
        mesh.cells, mesh.lists = RawArray(located("cells"), torch.int64, (0, 1)), {}
        mesh.data["cell_data"], mesh.cell_deal, mesh.copies = {}, None, None


def stored_info(place: Location, stored: Stored) -> FileInfo:
    _check(place, stored)
    parts = {
        name: file_info(
            (len((span := stored.span(name)).points), len(span.cells)),
            [*(_flat(mesh.data[group]) for group in GROUPS), _flat(_face_fields(mesh))],
            span.patch_names
            or mesh.attached.get("boundary", mesh).record.patch_names * (name not in stored.spans),
        )
        for name, mesh in stored.parts.items()
    }
    info = domain_info(parts, _flat(stored.global_data)) if stored.is_domain else parts[""]
    return replace(info, times=_times_in(stored))
