"""What the commands share: progress, field names, and reading and writing."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from meshdp import io
from meshdp.core.cells import DomainBase, resolve_field
from meshdp.core.comm import Progress, group_of
from meshdp.core.fields import Key, as_path, find
from meshdp.errors import MeshTypeError
from meshdp.mesh import AnyMesh, Mesh

READING = ("manifold_dim", "split", "patches", "time", "region")
FileName = str | os.PathLike


def progress(dm: DeviceMesh | None, doing: str) -> None:
    Progress(group_of(dm), patience=0).show(doing)


def name_of(key: Key) -> str:
    """A key as the command line spells it."""
    return "/".join(as_path(key))


def keys_in(source: FileName, dm: DeviceMesh | None, names: Sequence[str]) -> list[Key]:
    """The keys that these names spell. A slash may be part of a name, or lead into a group."""
    if not any("/" in name for name in names):
        return list(names)
    listed = io.describe(source, dm)
    parts = listed, *listed.parts.values()
    paths = [as_path(key) for part in parts for key in (*part.cell_data, *part.point_data)]
    known = {name_of(path[:n]): path[:n] for path in paths for n in range(1, len(path) + 1)}
    return [known.get(name, name) for name in names]


def field_on(mesh: Mesh, key: Key, on: str | None, preferred: str) -> tuple[Tensor, str]:
    """A field and where it is. `preferred` settles it if the points and the cells both have it."""
    is_on_both = all(find(data, key) is not None for data in (mesh.point_data, mesh.cell_data))
    return resolve_field(mesh, key, on or (preferred if is_on_both else None))


def read(
    source: FileName,
    dm: DeviceMesh | None,
    fields: Iterable[Key] | None,
    dtype: str | None = None,
    takes_domain: bool = False,
    **choices: Any,
) -> Any:
    """`choices` are the options of every command that go to `io.read`."""
    progress(dm, f"reading {source}")
    precision = None if dtype is None else getattr(torch, dtype)
    mesh = io.start_read(source, dm, fields=fields, dtype=precision, **choices)()
    if isinstance(mesh, DomainBase) and not takes_domain:
        raise MeshTypeError(
            f"{source} holds a domain, and this command takes one mesh, such as its .interior"
        )
    return mesh


def reading_options(options: dict[str, Any]) -> dict[str, Any]:
    """Take those that go to `io.read` out of a command's options."""
    return {name: options.pop(name) for name in READING if name in options}


def read_to_rewrite(
    source: FileName,
    target: FileName,
    dm: DeviceMesh | None,
    overwrite: bool,
    fields: Sequence[str] | None = None,
    **reading: Any,
) -> Any:
    """Read `source`, unless it is clear already that `target` will be refused."""
    group_of(dm).once(lambda: io.check_writable(target, overwrite))
    keys = None if fields is None else keys_in(source, dm, fields)
    return read(source, dm, keys, **reading)


def sizes(mesh: Mesh) -> dict[str, Any]:
    if isinstance(mesh, DomainBase):
        return {"parts": {name: sizes(part) for name, part in mesh.all_meshes()}}
    measure = float(mesh.cell_areas.sum(dtype=torch.float64)) if mesh.n_cells else 0.0
    return {"n_points": mesh.n_points, "n_cells": mesh.n_cells, "measure": measure}


def write(mesh: AnyMesh, target: FileName, overwrite: bool) -> dict[str, Any]:
    progress(mesh.device_mesh, f"writing {target}")
    io.write(mesh, target, overwrite=overwrite)
    return {"output": str(target)}
