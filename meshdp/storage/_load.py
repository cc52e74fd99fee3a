"""Reading a `.mdp` directory, each rank its own rows."""

import os
from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from tensordict import NonTensorData
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from meshdp.core import checked_path
from meshdp.core.cells import (
    KINDS,
    QUADRATIC_POLYGON,
    STRIP,
    B,
    PolytopeMesh,
    Polytopes,
    as_poly_mesh,
    cells_of,
    check_file_cells,
    map_cells,
)
from meshdp.core.comm import Group, group_of
from meshdp.core.fields import Key, KeyPath, as_paths, key_name
from meshdp.core.files import naming
from meshdp.core.rows import Layout
from meshdp.core.tensor import wrap
from meshdp.errors import MeshFileError, MeshIndexError, MeshKeyError, MeshTypeError, MeshValueError
from meshdp.storage._arrays import Array, check_size, read_rows
from meshdp.storage._cells import own_part
from meshdp.storage._manifest import Manifest, Value, is_pmsh, read_manifest, walk
from meshdp.transformations import split


def load(
    cls: type[B],
    path: str | os.PathLike,
    device_mesh: DeviceMesh | None = None,
    *,
    fields: Key | Iterable[Key] | None = None,
    dtype: torch.dtype | None = None,
) -> B:
    """Read a `.mdp` directory, as `save` writes it. All that is read is verified by checksum.

    `Mesh.load` splits stored polygons and polyhedra, and `PolyMesh.load` keeps them. A `.pmsh` is
    handed to `read`.

    Parameters
    ----------
    path : path
    device_mesh : DeviceMesh, optional
        Shards the mesh evenly over these ranks, on their device. Each reads only its own rows,
        and no rows are communicated.
    fields : list of keys, optional
        The point and cell fields to read; all by default. A group's key takes all that is under
        it. `patch_id` and `global_data` are always read.
    dtype : torch.dtype, optional
        Casts the points and the float fields.
    """
    if is_pmsh(path):
        mesh = import_module("meshdp.io").read(path, device_mesh, fields=fields, dtype=dtype)
    else:
        mesh = start_load(path, device_mesh, fields=fields, dtype=dtype)()
    mesh = as_poly_mesh(mesh) if issubclass(cls, PolytopeMesh) else split(mesh)
    if type(mesh) is cls:
        return mesh
    if not issubclass(cls, type(mesh)):
        raise MeshTypeError(f"{path} holds no polygons or polyhedra: use Mesh.load")
    return cls(
        mesh.points,
        cells_of(mesh),
        mesh.point_data,
        mesh.cell_data,
        mesh.global_data,
        patch_names=mesh.patch_names,
    )


def start_load(
    path: str | os.PathLike,
    device_mesh: DeviceMesh | None = None,
    *,
    fields: Key | Iterable[Key] | None = None,
    dtype: torch.dtype | None = None,
) -> Callable[[], Any]:
    """Read this rank's rows with no collective, so in any thread. Call the result to finish.

    Errors are kept for that call, which raises them on every rank.
    """
    group = group_of(device_mesh)
    failure = None
    try:
        folder = checked_path(path)
        if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
            raise MeshTypeError(f"dtype must be a floating-point torch.dtype, got {dtype!r}")
        with naming(folder):
            manifest = read_manifest(folder)
            _select(manifest, fields, folder)
            parts = _read_parts(folder, manifest, group, dtype)
    except Exception as error:
        failure = error

    def finish() -> Any:
        group.raise_any(failure)
        group.require_same(f"{manifest.checksum:08x}", f"the mesh at {folder} (its checksum)")
        layouts = [Layout.even(group, a.shape[0]) for a in (manifest.points, manifest.cells)]
        placed = [_place(part, layout, group) for part, layout in zip(parts, [*layouts * 2, None])]
        if manifest.lists:
            cells = Polytopes.of(parts[1], layouts[1], manifest.dim, layouts[0].total)
            placed[1] = map_cells(cells, lambda x: x.to(group.device))
        try:
            return KINDS[bool(manifest.lists)](*placed, patch_names=manifest.patch_names)
        except (MeshIndexError, MeshValueError) as error:
            raise MeshFileError(f"{folder}: {error}") from None

    return finish


def _select(manifest: Manifest, fields: Key | Iterable[Key] | None, folder: Path) -> None:
    """Take the point and cell fields that weren't asked for out of the manifest."""
    if fields is None:
        return
    wanted = as_paths(fields)
    known = {path: node for tree in manifest.data.values() for path, node in walk(tree)}
    for path in wanted:
        if path not in known:
            names = [key_name(p) for p, node in known.items() if not isinstance(node, dict)]
            raise MeshKeyError(
                f"{folder} has no field {key_name(path)}; it has {', '.join(names) or 'none'}"
            )

    def pruned(tree: dict, paths: list[tuple[str, ...]]) -> dict:
        kept = {}
        for key, node in tree.items():
            rests = [path[1:] for path in paths if path[0] == key]
            if () in rests:
                kept[key] = node
            elif isinstance(node, dict) and (inner := pruned(node, rests)):
                kept[key] = inner
        return kept

    manifest.data["point_data"] = pruned(manifest.data["point_data"], wanted)
    manifest.data["cell_data"] = pruned(manifest.data["cell_data"], [*wanted, ("patch_id",)])


def _read_parts(
    folder: Path, manifest: Manifest, group: Group, dtype: torch.dtype | None
) -> list[Any]:
    """This rank's points, cells and three data groups, in the order that Mesh takes them."""
    names = {}
    for what, array in manifest.arrays():  # all sizes first, before any memory is allocated
        check_size(folder, array, what)
        names[array.file] = what

    def read(node: Any, rows: range | None) -> Any:
        if isinstance(node, dict):
            return {key: read(child, rows) for key, child in node.items()}
        if isinstance(node, Value):
            return NonTensorData(node.value)
        x = read_rows(folder, node, rows, names[node.file])
        return x.to(dtype) if dtype and x.is_floating_point() else x

    def own(array: Array) -> range:
        layout = Layout.even(group, array.shape[0])
        return range(layout.start, layout.stop)

    points, cells = own(manifest.points), own(manifest.cells)
    data = map(read, manifest.data.values(), (points, cells, None))
    if not manifest.lists:
        return [read(manifest.points, points), read(manifest.cells, cells).long(), *data]
    arrays = manifest.lists | {"types": manifest.cells}
    lists = own_part(
        lambda name, rows: read(arrays[name], rows),
        {name: x.shape[0] for name, x in arrays.items()},
        cells,
    )
    check_file_cells(lists, cells.start, manifest.points.shape[0])
    if (lists.dims() != manifest.dim).any() or {STRIP, QUADRATIC_POLYGON} & set(lists.kinds()):
        raise MeshFileError(
            f"its cells are not all polygons or polyhedra of dimension {manifest.dim}"
        )
    return [read(manifest.points, points), lists, *data]


def _place(node: Any, layout: Layout | None, group: Group) -> Any:
    if isinstance(node, dict):
        return {key: _place(child, layout, group) for key, child in node.items()}
    if not isinstance(node, Tensor):
        return node
    node = node.to(group.device)
    return node if layout is None else wrap(node, layout)


def listed_contents(folder: Path) -> tuple[tuple[int, int], list[dict[KeyPath, Any]], list[str]]:
    """The sizes, each group's arrays and texts by key, and the patch names."""
    manifest = read_manifest(folder)
    for what, array in manifest.arrays():
        check_size(folder, array, what)
    trees = manifest.data.values()
    groups = [{key: x for key, x in walk(tree) if not isinstance(x, dict)} for tree in trees]
    return (manifest.points.shape[0], manifest.cells.shape[0]), groups, manifest.patch_names
