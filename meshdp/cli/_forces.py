"""`meshdp forces`."""

import re
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh

from meshdp import io
from meshdp.calculus import force_coefficients, surface_forces
from meshdp.cli._steps import FileName, keys_in, progress, read, reading_options
from meshdp.core.cells import DomainBase, ranks_of, resolve_field
from meshdp.core.comm import group_of
from meshdp.core.fields import is_wall
from meshdp.core.tensor import unwrap
from meshdp.errors import MeshValueError
from meshdp.mesh import Mesh
from meshdp.spatial import frontal_area
from meshdp.transformations import merge_boundaries, select_patches

_OPENING = re.compile(r"(?i)inlet|outlet|inflow|outflow|far.?field|freestream|symm|periodic|cyclic")


def _held_patches(mesh: Mesh) -> set[int]:
    ids = mesh.cell_data.get("patch_id", None)
    held = [] if ids is None else unwrap(ids).unique().tolist()
    return {
        k
        for each in ranks_of(mesh).all_gather_objects(held)
        for k in each
        if 0 <= k < len(mesh.patch_names)
    }


def _chosen_patches(mesh: Mesh, names: list[str] | None) -> list[int]:
    """Those that were asked for by name, and those that a group's name has brought."""
    if not names:
        return []
    named = {
        k for k, name in enumerate(mesh.patch_names) if any(fnmatchcase(name, x) for x in names)
    }
    return sorted(named | _held_patches(mesh))


def _walls(mesh: Mesh, is_whole_boundary: bool) -> list[str] | None:
    """The patches to sum over, or None for all of a surface that is plainly one body."""
    names, types = mesh.patch_names, mesh.patch_types
    if len(names) < 2:
        return None
    if all(types) and (walls := [n for n, x in zip(names, types) if is_wall(x)]):
        held = {names[k] for k in _held_patches(mesh)}
        if walls := [name for name in walls if name in held]:
            return walls
    if not (any(types) or is_whole_boundary or any(map(_OPENING.search, names))):
        return None
    raise MeshValueError(
        f"the file doesn't say that any of its patches are the walls: choose among "
        f"{', '.join(names)} with --patches"
    )


def wall_names(run: Any, is_whole_boundary: bool) -> list[str] | None:
    """`_walls`, of a domain too."""
    if isinstance(run, DomainBase):  # without its fields, as only the walls need have a shear
        return _walls(merge_boundaries(run, preserve_data=False), True)
    return _walls(run, is_whole_boundary)


def _surface(source: FileName, dm: DeviceMesh | None, keys: list, reading: dict) -> Any:
    """The patches that were asked for, or else the walls, and their names if those were chosen."""
    has_parts = group_of(dm).once(lambda: io.has_parts(source))
    if io.is_openfoam(source):
        reading |= {"manifold_dim": reading.get("manifold_dim") or 2}
    if has_parts and not reading.get("patches") and reading.get("manifold_dim") is None:
        mesh: Any = io.read_domain(source, dm, fields=keys, interior=False, **reading)
    else:
        mesh = read(source, dm, keys, takes_domain=True, **reading)
    walls = None if reading.get("patches") else wall_names(mesh, has_parts)
    if isinstance(mesh, DomainBase):
        return merge_boundaries(mesh, walls), walls or reading.get("patches")
    return (mesh, reading.get("patches")) if walls is None else (select_patches(mesh, walls), walls)


def check_scales(*scales: Any) -> None:
    if 0 < scales.count(None) < len(scales):
        raise MeshValueError("coefficients need all of --speed, --area and --length")


def forces(
    source: FileName,
    dm: DeviceMesh | None = None,
    *,
    pressure: str,
    shear: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """The force and moment on the walls or the chosen patches, and on each of those."""
    check_scales(*map(options.get, ("speed", "area", "length")))
    keys = keys_in(source, dm, [pressure] if shear is None else [pressure, shear])
    mesh, patch_names = _surface(source, dm, keys, reading_options(options))
    return loads_on(mesh, patch_names, keys, **options)


def loads_on(
    mesh: Mesh,
    patch_names: list[str] | None,
    keys: list,
    *,
    on: str | None = None,
    speed: float | None = None,
    area: float | str | None = None,
    length: float | None = None,
    density: float = 1.0,
    drag_axis: Any = "x",
    lift_axis: Any = "z",
    **options: Any,
) -> dict[str, Any]:
    """Those of the pressure at the first key, and of the shear at any second."""
    scales: dict[str, Any] = {"speed": speed, "reference_area": area, "reference_length": length}
    chosen = _chosen_patches(mesh, patch_names)
    rows = [resolve_field(mesh, key, on)[1] for key in keys]
    used = {f"{role}_on": where for role, where in zip(("pressure", "shear"), rows)}
    progress(mesh.device_mesh, f"integrating over {mesh.n_cells:,} cells")
    loads = surface_forces(mesh.to(torch.float64), *keys, data_source=on, **options)

    patches = {}
    for k, (force, moment) in enumerate(zip(loads.patch_force, loads.patch_moment)):
        if chosen and k not in chosen:
            continue
        name = mesh.patch_names[k] if k < len(mesh.patch_names) else f"patch {k}"
        name = f"{name} ({k})" if name in patches else name
        patches[name] = {"force": force.tolist(), "moment": moment.tolist()}
    totals: dict[str, Any] = {"force": loads.force.tolist(), "moment": loads.moment.tolist()}
    if area == "frontal":
        totals["frontal_area"] = float(frontal_area(mesh.to(torch.float64), drag_axis))
        scales["reference_area"] = totals["frontal_area"]
    if speed is not None:
        found = force_coefficients(
            loads, **scales, density=density, drag_axis=drag_axis, lift_axis=lift_axis
        )
        totals["coefficients"] = {name: float(x) for name, x in found._asdict().items()}
    return totals | used | {"patches": patches}
