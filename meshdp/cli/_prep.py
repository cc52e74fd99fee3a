"""`meshdp prep`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch.distributed.device_mesh import DeviceMesh

from meshdp.cli._steps import FileName, keys_in, name_of, progress, read_to_rewrite, sizes, write
from meshdp.core.cells import as_type, fields_of, has_polytopes, rebuilt, record_of, with_record
from meshdp.core.fields import ID_KEYS, Key, KeyPath, TensorDict, expand_keys, leaves
from meshdp.mesh import Mesh


def _without_cache(mesh: Mesh) -> Mesh:
    return as_type(type(mesh), mesh)


def _is_free(data: TensorDict, path: KeyPath) -> bool:
    """Whether a field at `path` would replace no field, and no group of them."""
    return all(taken[: len(path)] != path[: len(taken)] for taken, _ in leaves(data))


def _add_geometry(mesh: Mesh, on_points: bool) -> None:
    for rows, data in (("cell", mesh.cell_data), ("point", mesh.point_data))[: 1 + on_points]:
        for name in ("areas", "normals") if mesh.codimension == 1 else ("areas",):
            if _is_free(data, (name,)):
                data.set(name, getattr(mesh, f"{rows}_{name}"))


def _add_point_fields(mesh: Mesh, labels: Sequence[Key]) -> Mesh:
    """One at a time, so that only one field's temporaries are held."""
    label_paths = expand_keys(mesh.cell_data, labels, "cell_data")
    for path, x, traits in fields_of(mesh, "cell_data"):
        if path not in ID_KEYS and _is_free(mesh.point_data, path):
            record = record_of(mesh).with_traits("cell_data", {path: traits})
            alone = rebuilt(mesh, point_data={}, cell_data={path: x}, record=record)
            converted = alone.cell_data_to_point_data(labels=[path] * (path in label_paths))
            mesh.point_data.set(path, converted.point_data[path])
            mesh = with_record(mesh, record) if traits.kind == "measure" else mesh
    return mesh


def _names(data: TensorDict) -> list[str]:
    return [name_of(path) for path, _ in leaves(data)]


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
    expand_keys(mesh.cell_data, labels, "cell_data")  # a misspelt one fails before the work
    if split and has_polytopes(mesh):
        say("converting cell fields to points, and splitting")
        if point_fields:
            mesh = _add_point_fields(mesh, labels)
        mesh = mesh.split()
    say(f"repartitioning {mesh.n_points:,} points and {mesh.n_cells:,} cells")
    mesh = _without_cache(mesh)
    mesh = mesh.repartition()
    result = sizes(mesh)
    if mesh.n_manifold_dims:
        say("adding areas and normals")
        _add_geometry(mesh, point_fields)
    if point_fields:
        say("converting cell fields to points")
        mesh = _without_cache(mesh)
        mesh = _add_point_fields(mesh, labels)
    return _without_cache(mesh), result


def prep(
    source: FileName,
    target: FileName,
    dm: DeviceMesh | None = None,
    *,
    overwrite: bool = False,
    labels: Sequence[str] = (),
    split: bool = False,
    **reading: Any,
) -> dict[str, Any]:
    """Read, repartition, add "areas" and "normals", convert cell fields to points, and write.

    Fields are converted on the file's own cells, before any `split`. No field of the file is
    replaced.
    """
    label_keys = keys_in(source, dm, labels)
    take = partial(read_to_rewrite, source, target, dm, overwrite, split=False, **reading)
    mesh, result = prepared(take, partial(progress, dm), label_keys, split)
    result |= {"point_data": _names(mesh.point_data), "cell_data": _names(mesh.cell_data)}
    return write(mesh, target, overwrite) | result
