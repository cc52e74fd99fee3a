"""Pressure and shear loads on a surface, in plain torch on the global view."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from meshdp.calculus._integrals import at_corners
from meshdp.core import require_choice
from meshdp.core.cells import (
    MeshBase,
    PolytopeMesh,
    as_parameter,
    cell_layout,
    cell_rows,
    require_hypersurface,
    resolve_field,
    result_dtype,
)
from meshdp.core.comm import is_compiling
from meshdp.core.fields import Field
from meshdp.core.polytopes import measures_of
from meshdp.core.tensor import for_each_row, total, totals, wrap
from meshdp.errors import MeshTypeError, MeshValueError
from meshdp.geometry import area_vectors, cell_areas

_SIGNS = {"body": 1, "openfoam": -1}


class SurfaceForces(NamedTuple):
    """Loads on a body. Plain tensors, the same on every rank.

    Attributes
    ----------
    force : (D,) tensor
    moment : (3,) tensor, or in 2D a scalar, positive anticlockwise
    patch_force, patch_moment
        The same with a row for each `patch_id`, and no rows if the mesh has no patches.
    """

    force: Tensor
    moment: Tensor
    patch_force: Tensor
    patch_moment: Tensor


def _load(
    mesh: MeshBase,
    field: Field,
    data_source: str | None,
    name: str,
    shapes: list[tuple[int, ...]],
) -> tuple[Tensor, torch.dtype]:
    """A field on each cell, `(M, d + 1, C)` at its corners or `(M, 1, C)` if constant."""
    values, source = resolve_field(mesh, field, data_source)
    if tuple(values.shape[1:]) not in shapes:
        raise MeshValueError(
            f"{name} must have shape {(len(values), *shapes[0])}, got {tuple(values.shape)}"
        )
    if values.is_complex():
        raise MeshTypeError(f"{name} must be real, got {values.dtype}")
    rows = values.unsqueeze(1) if values.ndim == 1 else values
    on_cells = at_corners(mesh, rows) if source == "points" else rows.double().unsqueeze(1)
    return on_cells, result_dtype(mesh, values)


def _constant(mesh: MeshBase, value: object, name: str, shape: tuple[int, ...]) -> Tensor:
    """A caller's number or vector, shaped to broadcast over the corners of all cells."""
    return for_each_row(as_parameter(mesh, value, name, shape).reshape(1, -1), cell_rows(mesh))


def _cross(a: Tensor, b: Tensor) -> Tensor:
    if a.shape[-1] == 3:
        return torch.linalg.cross(a, b)
    return a[..., :1] * b[..., 1:] - a[..., 1:] * b[..., :1]


def _by_patch(mesh: MeshBase, loads: Tensor) -> Tensor:
    ids, count = mesh.cell_data.get("patch_id", None), len(mesh.patch_names)
    if ids is None:
        return torch.zeros(0, loads.shape[1], dtype=loads.dtype, device=mesh.device)
    if ids.ndim != 1 or ids.is_floating_point():
        raise MeshTypeError(f"patch_id must be one integer for each cell, got {ids.dtype}")
    ids = ids.long()
    if mesh.n_cells and not is_compiling():
        count = max(count, int(ids.max()) + 1)
    return totals(loads, ids.masked_fill(ids < 0, count), count + 1)[:count]


def surface_forces(
    mesh: MeshBase,
    pressure: Field,
    shear: Field | None = None,
    *,
    data_source: str | None = None,
    reference_pressure: float | Tensor = 0,
    center: Sequence[float] | Tensor | None = None,
    convention: str = "body",
) -> SurfaceForces:
    """The force and moment on a body: the sum of `(-(p - p_ref) n + shear) dA`.

    Parameters
    ----------
    mesh : Mesh or PolyMesh
        A surface in 3D, or a curve in 2D.
    pressure : key, or (n,) tensor
    shear : key, or (n, D) tensor, optional
        The fluid's traction on the wall. One field may be on points and the other on cells.
    data_source : "points", "cells" or None
    reference_pressure : float or scalar tensor
        It has no effect on a closed surface's total.
    center : (D,) sequence or tensor, optional
        The point that moments are about. The origin by default.
    convention : "body" or "openfoam"
        For "body" the normals point into the fluid. OpenFOAM's patches have normals that point out
        of it, and a `wallShearStress` of the opposite sign.

    Returns
    -------
    SurfaceForces
        Exact, moments too, for fields that are constant or linear on each simplex. A polygon's load
        acts at its centroid. Summed in float64. Cells with a negative `patch_id` count in the
        totals alone. Only ghost rows and the sums are sent.
    """
    require_hypersurface(mesh, "surface forces")
    n_dims = mesh.n_spatial_dims
    if n_dims not in (2, 3):
        raise MeshValueError(f"surface forces need 2D or 3D points, got {n_dims}D")
    require_choice(convention, "convention", _SIGNS)
    p, dtype = _load(mesh, pressure, data_source, "pressure", [(), (1,)])
    deficit = _constant(mesh, reference_pressure, "reference_pressure", ()) - p
    forces = deficit * area_vectors(mesh).unsqueeze(1)
    if shear is not None:
        traction, shear_dtype = _load(mesh, shear, data_source, "shear", [(n_dims,)])
        forces = forces + traction * cell_areas(mesh).double()[:, None, None]
        dtype = torch.promote_types(dtype, shear_dtype)
    if isinstance(mesh, PolytopeMesh):
        arms = wrap(measures_of(mesh)[1], cell_layout(mesh)).unsqueeze(1)
    else:
        arms = at_corners(mesh, mesh.points)
    if center is not None:
        arms = arms - _constant(mesh, center, "center", (n_dims,))
    force, arm = forces.mean(1), arms.mean(1)
    moment = _cross(arm, force)
    if forces.shape[1] > 1:  # a load that varies over a cell acts away from its centroid
        moment = moment + _cross(arms - arm.unsqueeze(1), forces).mean(1) / (n_dims + 1)
    loads = torch.cat([force, moment], 1) * _SIGNS[convention]
    whole, patches = total(loads).to(dtype), _by_patch(mesh, loads).to(dtype)
    turning = slice(3, None) if n_dims == 3 else 2
    return SurfaceForces(whole[:n_dims], whole[turning], patches[:, :n_dims], patches[:, turning])
