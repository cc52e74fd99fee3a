"""`meshdp forces`."""

from typing import Any

from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from meshdp.calculus import surface_forces
from meshdp.cli._steps import FileName, field_on, keys_in, progress, read


def forces(
    source: FileName,
    dm: DeviceMesh | None = None,
    *,
    pressure: str,
    shear: str | None = None,
    on: str | None = None,
    manifold_dim: int | None = None,
    **options: Any,
) -> dict[str, Any]:
    """The force and moment on a surface, and on each of its patches."""
    names = {"pressure": pressure} | ({} if shear is None else {"shear": shear})
    keys = keys_in(source, dm, list(names.values()))
    mesh = read(source, dm, keys, manifold_dim)
    data: dict[str, dict[str, Tensor]] = {"points": {}, "cells": {}}
    used = {}
    for role, key in zip(names, keys):
        values, rows = field_on(mesh, key, on, "cells")
        data[rows][role], used[f"{role}_on"] = values, rows
    if "patch_id" in mesh.cell_data:
        data["cells"]["patch_id"] = mesh.cell_data["patch_id"]
    progress(dm, f"integrating over {mesh.n_cells:,} cells")
    loads = surface_forces(mesh.with_data(data["points"], data["cells"]), *names, **options)

    patches = {}
    for k, (force, moment) in enumerate(zip(loads.patch_force, loads.patch_moment)):
        name = mesh.patch_names[k] if k < len(mesh.patch_names) else f"patch {k}"
        name = f"{name} ({k})" if name in patches else name
        patches[name] = {"force": force.tolist(), "moment": moment.tolist()}
    totals = {"force": loads.force.tolist(), "moment": loads.moment.tolist()}
    return totals | used | {"patches": patches}
