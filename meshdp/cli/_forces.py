"""`meshdp forces`."""

from typing import Any

from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from meshdp.calculus import force_coefficients, surface_forces
from meshdp.cli._steps import (
    FileName,
    field_on,
    keys_in,
    own_cells_of,
    progress,
    read,
    reading_options,
)
from meshdp.errors import MeshValueError
from meshdp.transformations import matching_patches


def forces(
    source: FileName,
    dm: DeviceMesh | None = None,
    *,
    pressure: str,
    shear: str | None = None,
    on: str | None = None,
    speed: float | None = None,
    area: float | None = None,
    length: float | None = None,
    density: float = 1.0,
    drag_axis: Any = "x",
    lift_axis: Any = "z",
    **options: Any,
) -> dict[str, Any]:
    """The force and moment on a surface, and on each of its patches."""
    scales: dict[str, Any] = {"speed": speed, "reference_area": area, "reference_length": length}
    if 0 < list(scales.values()).count(None) < len(scales):
        raise MeshValueError("coefficients need all of --speed, --area and --length")
    names = {"pressure": pressure} | ({} if shear is None else {"shear": shear})
    keys = keys_in(source, dm, list(names.values()))
    reading = reading_options(options)
    mesh = own_cells_of(read(source, dm, keys, **reading))
    chosen = matching_patches(mesh.patch_names, reading.get("patches") or ())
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
        if chosen and k not in chosen:
            continue
        name = mesh.patch_names[k] if k < len(mesh.patch_names) else f"patch {k}"
        name = f"{name} ({k})" if name in patches else name
        patches[name] = {"force": force.tolist(), "moment": moment.tolist()}
    totals: dict[str, Any] = {"force": loads.force.tolist(), "moment": loads.moment.tolist()}
    if speed is not None:
        found = force_coefficients(
            loads, **scales, density=density, drag_axis=drag_axis, lift_axis=lift_axis
        )
        totals["coefficients"] = {name: float(x) for name, x in found._asdict().items()}
    return totals | used | {"patches": patches}
