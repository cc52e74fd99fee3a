"""`meshdp prep`."""

from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh

from meshdp import io
from meshdp.cli._steps import FileName, keys_in, name_of, progress, read_to_rewrite, sizes
from meshdp.cli._walls import with_own_wall_distances
from meshdp.core.cells import (
    as_type,
    fields_of,
    has_polytopes,
    rebuilt,
    record_of,
    with_record,
)
from meshdp.core.comm import group_of
from meshdp.core.fields import ID_KEYS, Key, KeyPath, TensorDict, expand_keys, leaves
from meshdp.core.files import located
from meshdp.io import streams
from meshdp.mesh import Mesh

_CENTROIDS = ("centroids",)


def _without_cache(mesh: Mesh) -> Mesh:
    return as_type(type(mesh), mesh)


def _is_free(data: TensorDict, path: KeyPath) -> bool:
    """Whether a field at `path` would replace no field, and no group of them."""
    return all(taken[: len(path)] != path[: len(taken)] for taken, _ in leaves(data))


def _add_geometry(mesh: Mesh, rows: str) -> Mesh:
    """To the "cell" or the "point" data."""
    data = getattr(mesh, f"{rows}_data")
    names = ["areas", *["normals"] * (mesh.codimension == 1)]
    names += ["centroids"] * (rows == "cell" and mesh.codimension == 0)
    for name in names if mesh.n_manifold_dims else ():
        if _is_free(data, (name,)):
            data.set(name, getattr(mesh, f"{rows}_{name}"))
    return mesh


def _add_point_fields(
    mesh: Mesh, labels: Container[KeyPath], left_out: Container[KeyPath] = ()
) -> Mesh:
    """One at a time, so that only one field's temporaries are held."""
    for path, x, traits in fields_of(mesh, "cell_data"):
        if path not in ID_KEYS and path not in left_out and _is_free(mesh.point_data, path):
            record = record_of(mesh).with_traits("cell_data", {path: traits})
            alone = rebuilt(mesh, point_data={}, cell_data={path: x}, record=record)
            converted = alone.cell_data_to_point_data(labels=[path] * (path in labels))
            mesh.point_data.set(path, converted.point_data[path])
            mesh = with_record(mesh, record) if traits.kind == "measure" else mesh
    return mesh


def _names(data: TensorDict) -> list[str]:
    return [name_of(path) for path, _ in leaves(data)]


def _choices(mesh: Mesh, labels: Sequence[Key]) -> tuple[list[KeyPath], list[KeyPath]]:
    """The labels, of which a misspelt one fails before the work, and what stays on the cells."""
    paths = expand_keys(mesh.cell_data, labels, "cell_data")
    return list(paths), [_CENTROIDS] * _is_free(mesh.cell_data, _CENTROIDS)


def prepared(
    take: Callable[[], Any],
    say: Callable[[str], None],
    labels: Sequence[Key],
    split: bool,
    point_fields: bool = True,
) -> tuple[Any, dict[str, Any]]:
    """The mesh that `take` gives, as `prep` writes it, and its sizes.

    Each stage's input and cache are freed before the next, so nothing else may refer to the mesh.
    """
    mesh = take()
    paths, left_out = _choices(mesh, labels)
    if split and has_polytopes(mesh):
        say("converting cell fields to points, and splitting")
        if point_fields:
            mesh = _add_point_fields(mesh, paths)
        mesh = mesh.split()
    say(f"repartitioning {mesh.n_points:,} points and {mesh.n_cells:,} cells")
    mesh = _without_cache(mesh)
    mesh = mesh.repartition()
    result = sizes(mesh)
    say("adding areas and normals")
    _add_geometry(mesh, "cell")
    if point_fields:
        say("converting cell fields to points")
        mesh = _add_point_fields(_without_cache(_add_geometry(mesh, "point")), paths, left_out)
    return _without_cache(mesh), result


def prepared_on_disk(
    work: streams.Run, name: str, labels: Sequence[Key], point_fields: bool = True
) -> Mesh:
    """`prepared` for a part that is streamed, with the same result. Gives its new model."""
    shop, part = work.shop, streams.of_part(name)
    paths, left_out = _choices(work.flats[name].model, labels)

    def on_points(mesh: Mesh) -> Mesh:
        return _add_point_fields(_add_geometry(mesh, "point"), paths, left_out)

    flat, _ = streams.along_curve(work.flats[name], shop, part)
    on_cells = partial(_add_geometry, rows="cell")
    flat = streams.with_cell_fields(flat, shop, f"measuring the cells{part}", on_cells)
    if point_fields:
        flat = streams.with_point_fields(flat, shop, part, on_points)
    work.flats[name] = flat
    return work.model(name)


def _sizes_on_disk(work: streams.Run) -> dict[str, Any]:
    flat = work.flats[""]

    def measure(nth: int) -> dict:
        mesh, _ = flat.mesh(streams.tile(nth, flat.n_cells), (), ())
        return {"": torch.as_tensor([mesh.cell_areas.double().numpy().sum()])}

    sums = (
        work.shop.step("adding up", streams.n_tiles(flat.n_cells), measure) if flat.n_cells else {}
    )
    total = float(sums[""].read().numpy().sum()) if sums else 0.0
    return {"n_points": flat.n_points, "n_cells": flat.n_cells, "measure": total}


def prep(
    source: FileName,
    target: FileName,
    dm: DeviceMesh | None = None,
    *,
    overwrite: bool = False,
    labels: Sequence[str] = (),
    split: bool = False,
    memory: int | None = None,
    walls: Sequence[str] | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """Read, repartition, add "areas" and other geometry, convert cell fields to points, and write.

    Fields are converted on the file's own cells, before any `split`. No field of the file is
    replaced.
    """
    group, label_keys, output = group_of(dm), keys_in(source, dm, labels), located(target)
    group.once(lambda: io.check_writable(target, overwrite))
    with streams.workshop_for(output, group, [label_keys, reading]) as shop:
        work = streams.Run(shop, output, memory, may_stream=not split)
        options: dict[str, Any] = reading | {"split": False, "stand_in": work.stand_in}
        held = [work.read(partial(read_to_rewrite, source, target, dm, overwrite, **options))]
        if work.flats:
            mesh, result = prepared_on_disk(work, "", label_keys), _sizes_on_disk(work)
        else:
            mesh, result = prepared(held.pop, partial(progress, dm), label_keys, split)
        mesh = with_own_wall_distances(mesh, walls)
        result |= {"point_data": _names(mesh.point_data), "cell_data": _names(mesh.cell_data)}
        progress(dm, f"writing {target}")
        work.write(mesh, overwrite)
    return {"output": str(target)} | result
