"""`meshdp forces`."""

from fnmatch import fnmatchcase
from typing import Any

from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from meshdp import io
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
from meshdp.cli._values import Default
from meshdp.core.cells import ranks_of
from meshdp.core.tensor import unwrap
from meshdp.errors import MeshValueError


def _chosen_patches(mesh: Any, names: list[str] | None) -> list[int]:
    """Those that were asked for by name, and those that a group's name has brought."""
    if not names:
        return []
    named = {
        k for k, name in enumerate(mesh.patch_names) if any(fnmatchcase(name, x) for x in names)
    }
    held = unwrap(mesh.cell_data["patch_id"]).unique().tolist()
    return sorted(named.union(*ranks_of(mesh).all_gather_objects(held)))


def _in_its_plane(mesh: Any) -> Any:
    """A 2D solver's curve, which VTK's files can only hold with a z, without that."""
    if (mesh.n_manifold_dims, mesh.n_spatial_dims) != (1, 3) or not mesh.n_points:
        return mesh
    if float(mesh.points[:, 2].min()) != float(mesh.points[:, 2].max()):
        return mesh
    point_data, cell_data = (
        {key: x[:, :2] if key == "shear" and x.shape[1:] == (3,) else x for key, x in data.items()}
        for data in (mesh.point_data, mesh.cell_data)
    )
    return mesh.replace(points=mesh.points[:, :2], point_data=point_data, cell_data=cell_data)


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
    if io.is_openfoam(source):
        reading |= {"manifold_dim": reading.get("manifold_dim") or 2, "dtype": "float64"}
        if isinstance(options.get("convention", Default()), Default):
            options["convention"] = "openfoam"
    mesh = own_cells_of(read(source, dm, keys, **reading))
    chosen = _chosen_patches(mesh, reading.get("patches"))
    data: dict[str, dict[str, Tensor]] = {"points": {}, "cells": {}}
    used = {}
    for role, key in zip(names, keys):
        values, rows = field_on(mesh, key, on, "cells")
        data[rows][role], used[f"{role}_on"] = values, rows
    if "patch_id" in mesh.cell_data:
        data["cells"]["patch_id"] = mesh.cell_data["patch_id"]
    progress(dm, f"integrating over {mesh.n_cells:,} cells")
    mesh = _in_its_plane(mesh.with_data(data["points"], data["cells"]))
    if mesh.n_spatial_dims == 2 and len(options.get("center") or ()) == 3:
        options["center"] = options["center"][:2]
    loads = surface_forces(mesh, *names, **options)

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
