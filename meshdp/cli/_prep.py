"""`meshdp prep`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tensordict import TensorDict
from torch.distributed.device_mesh import DeviceMesh

from meshdp.cli._steps import (
    FileName,
    keys_in,
    name_of,
    own_cells_of,
    progress,
    read_to_rewrite,
    sizes,
    write,
)
from meshdp.core.cells import cells_of
from meshdp.core.fields import ID_KEYS, Key, KeyPath, expand_keys, leaves
from meshdp.mesh import PolyMesh


def _without_cache(mesh: Any) -> Any:
    data = mesh.point_data, mesh.cell_data, mesh.global_data
    return type(mesh)(mesh.points, cells_of(mesh), *data, patch_names=mesh.patch_names)


def _is_free(data: TensorDict, path: KeyPath) -> bool:
    """Whether a field at `path` would replace no field, and no group of them."""
    return all(taken[: len(path)] != path[: len(taken)] for taken, _ in leaves(data))


def _add_geometry(mesh: Any, on_points: bool) -> None:
    for rows, data in (("cell", mesh.cell_data), ("point", mesh.point_data))[: 1 + on_points]:
        for name in ("areas", "normals") if mesh.codimension == 1 else ("areas",):
            if _is_free(data, (name,)):
                data.set(name, getattr(mesh, f"{rows}_{name}"))


def _add_point_fields(mesh: Any, labels: Sequence[Key]) -> None:
    label_paths = expand_keys(mesh.cell_data, labels, "cell_data")
    for path, x in leaves(mesh.cell_data):
        if path not in ID_KEYS and _is_free(mesh.point_data, path):
            alone = mesh.with_data({}, {"field": x})
            converted = alone.cell_data_to_point_data(labels=["field"] * (path in label_paths))
            mesh.point_data.set(path, converted.point_data["field"])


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
    mesh = own_cells_of(take())
    expand_keys(mesh.cell_data, labels, "cell_data")  # a misspelt one fails before the work
    if split and isinstance(mesh, PolyMesh):
        say("converting cell fields to points, and splitting")
        if point_fields:
            _add_point_fields(mesh, labels)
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
        _add_point_fields(mesh, labels)
    return _without_cache(mesh), result


def prep(
    source: FileName,
    target: FileName,
    dm: DeviceMesh | None = None,
    *,
    overwrite: bool = False,
    labels: Sequence[str] = (),
    split: bool = True,
    **reading: Any,
) -> dict[str, Any]:
    """Read, repartition, add "areas" and "normals", convert cell fields to points, and write.

    Fields are converted on the file's own cells, before those are split. No field of the file is
    replaced.
    """
    label_keys = keys_in(source, dm, labels)
    take = partial(read_to_rewrite, source, target, dm, overwrite, split=False, **reading)
    mesh, result = prepared(take, partial(progress, dm), label_keys, split)
    result |= {"point_data": _names(mesh.point_data), "cell_data": _names(mesh.cell_data)}
    return write(mesh, target, overwrite) | result
