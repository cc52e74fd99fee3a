"""Gradient, divergence, curl and the Laplace-Beltrami operator."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

import torch
from tensordict import TensorDict
from torch import Tensor

from meshdp._arguments import require_choice
from meshdp.calculus._apply import apply, apply_local, on_columns
from meshdp.calculus._elements import cotangent_weights, mean_gradient_weights, shape_gradients
from meshdp.calculus._fit import fit_weights
from meshdp.calculus._integrals import require_cells, require_vectors, result_dtype
from meshdp.calculus._stencil import Stencil, cell_stencil, point_stencil
from meshdp.calculus._tangents import cell_tangents, point_tangents, projected
from meshdp.errors import MeshValueError
from meshdp.fields._access import (
    ID_KEYS,
    Field,
    Key,
    Path,
    expand_keys,
    find,
    key_name,
    leaves,
    resolve_field,
)
from meshdp.geometry._simplex import safe_divide
from meshdp.kernels._fused import Fused
from meshdp.sharded._placement import unwrap

if TYPE_CHECKING:
    from meshdp.mesh import Mesh


def _check_options(mesh: Mesh, method: str, gradient_type: str) -> None:
    require_cells(mesh, "derivatives")
    require_choice(method, "method", ("lsq", "dec"))
    require_choice(gradient_type, "gradient_type", ("intrinsic", "extrinsic"))


def _point_weights(mesh: Mesh, stencil: Stencil, method: str, intrinsic: bool) -> Tensor:
    if method == "dec" and not intrinsic:
        return mean_gradient_weights(mesh)
    points = stencil.halo.gather(mesh.points)
    tangents = point_tangents(mesh, points)
    if method == "lsq":
        return fit_weights(mesh, stencil, points, tangents, intrinsic)
    project = Fused(lambda spaces, weights: projected(spaces[stencil.entry_rows()], weights))
    return project(tangents, mean_gradient_weights(mesh))


def _cell_weights(mesh: Mesh, stencil: Stencil, intrinsic: bool) -> Tensor:
    centroids = stencil.halo.gather(mesh.cell_centroids)
    return fit_weights(mesh, stencil, centroids, cell_tangents(mesh), intrinsic)


def _green_gauss(mesh: Mesh, stencil: Stencil, weights: Tensor, own: Tensor) -> Tensor:
    """Carry each cell's value along its slope to its vertices, and differentiate their means."""
    halo, cells = mesh._halo, mesh._halo.local_index

    def sums(values: Tensor, slopes: Tensor, points: Tensor, centroids: Tensor) -> Tensor:
        arms = points.double()[cells] - centroids.unsqueeze(1)
        guesses = values.unsqueeze(1) + arms @ slopes
        parts = torch.cat([guesses, torch.ones_like(arms[:, :, :1])], 2).flatten(0, 1)
        return parts.new_zeros(len(points), parts.shape[1]).index_add(0, cells.reshape(-1), parts)

    def differentiate(totals: Tensor, points: Tensor) -> Tensor:
        means = (totals[:, :-1] / totals[:, -1:].clamp(min=1))[cells]
        return shape_gradients(points.double()[cells]).mT @ (means - means[:, :1])

    points, wide = halo.gather(mesh.points), own.double()
    slopes = apply_local(stencil, weights, wide)
    totals = Fused(sums)(wide, slopes, points, unwrap(mesh.cell_centroids))
    return Fused(differentiate)(halo._spread(halo._collect(totals)), points).to(own.dtype)


def _gradients(
    mesh: Mesh, fields: list[Tensor], source: str, method: str, gradient_type: str
) -> list[Tensor]:
    """The weights are built once, also where `points` needs a gradient and nothing is cached."""
    intrinsic = gradient_type == "intrinsic" and mesh.codimension > 0
    if source == "points":
        stencil = point_stencil(mesh)
        weights = mesh._geometry(
            ("point_gradient", method, intrinsic),
            lambda: _point_weights(mesh, stencil, method, intrinsic),
        )
    else:
        # Facet neighbours alone are too few at a corner, and on a stretched cell none of them lies
        # in the thin direction.
        stencil = cell_stencil(mesh, mesh.n_manifold_dims)
        intrinsic = intrinsic or (method == "dec" and mesh.codimension > 0)
        weights = mesh._geometry(
            ("cell_gradient", intrinsic), lambda: _cell_weights(mesh, stencil, intrinsic)
        )

    def operator(own: Tensor) -> Tensor:
        if source == "cells" and method == "dec":
            return _green_gauss(mesh, stencil, weights, own)
        return apply_local(stencil, weights, own)

    return [on_columns(operator, stencil, x, result_dtype(mesh, x)) for x in fields]


def gradient(
    mesh: Mesh,
    field: Field,
    method: str = "lsq",
    gradient_type: str = "intrinsic",
    data_source: str | None = None,
) -> Tensor:
    """The gradient of a point or cell field: `g[n, i, ...] = ∂u[n, ...]/∂x_i`.

    Parameters
    ----------
    field : key, or (n, ...) tensor
    method : "lsq" or "dec"
        "lsq" fits the rows that share a cell with a point, or a vertex with a cell, weighted by
        1/distance². "dec" differentiates the field that is linear on each cell, and for a point
        field averages over the cells at each point. Both are exact for linear fields on flat and
        volume meshes.
    gradient_type : "intrinsic" or "extrinsic"
        An intrinsic gradient is tangent to a curve or surface. An extrinsic one also has the
        normal slope, as far as the surface's bending reveals it.
    data_source : "points", "cells" or None
        None takes whichever matches.

    Returns
    -------
    (n, D, ...) tensor
        Zero along directions in which a row has no neighbours. The weights are cached, and then a
        call sends only the field's ghost rows.
    """
    _check_options(mesh, method, gradient_type)
    values, source = resolve_field(mesh, field, data_source)
    return _gradients(mesh, [values], source, method, gradient_type)[0]


def divergence(
    mesh: Mesh,
    field: Field,
    method: str = "lsq",
    gradient_type: str = "intrinsic",
    data_source: str | None = None,
) -> Tensor:
    """(n, ...) from a field (n, D, ...): `Σ_i ∂u[n, i, ...]/∂x_i`, the trace of `gradient`.

    The options are those of `gradient`, so on a surface it is the surface divergence by default.
    """
    values, source = resolve_field(mesh, field, data_source)
    require_vectors(mesh, values, "divergence")
    slopes = gradient(mesh, values, method, gradient_type, source)
    return torch.stack([slopes[:, i, i] for i in range(mesh.n_spatial_dims)], 1).sum(1)


def curl(
    mesh: Mesh,
    field: Field,
    method: str = "lsq",
    gradient_type: str = "intrinsic",
    data_source: str | None = None,
) -> Tensor:
    """The curl of a field (n, D, ...): (n, 3, ...) in 3D, and `∂v/∂x - ∂u/∂y` (n, ...) in 2D.

    The options are those of `gradient`. On a surface, the part of the intrinsic curl along the
    normal is the surface vorticity.
    """
    if mesh.n_spatial_dims not in (2, 3):
        raise MeshValueError(f"curl needs 2D or 3D points, got {mesh.n_spatial_dims}D")
    values, source = resolve_field(mesh, field, data_source)
    require_vectors(mesh, values, "curl")
    slopes = gradient(mesh, values, method, gradient_type, source)
    if mesh.n_spatial_dims == 2:
        return slopes[:, 0, 1] - slopes[:, 1, 0]
    return torch.stack([slopes[:, i, j] - slopes[:, j, i] for i, j in ((1, 2), (2, 0), (0, 1))], 1)


def laplacian(mesh: Mesh, field: Field) -> Tensor:
    """The Laplace-Beltrami operator on a point field (N, ...), for each component.

    `Σ_j w_ij (u_j - u_i) / point_areas[i]`, with cotangent weights on triangles and their
    finite-element counterpart on curves and tetrahedra. It is negative semi-definite. At a
    boundary point it includes the flux that is missing there, as a zero-Neumann condition does.
    A point with no area gets 0. The weights are cached, and then only ghost rows are sent.
    """
    require_cells(mesh, "derivatives")
    values, _ = resolve_field(mesh, field, "points")
    stencil = point_stencil(mesh)

    def per_area(weights: Tensor, areas: Tensor) -> Tensor:
        return safe_divide(weights, areas.double()[stencil.entry_rows(), None])

    weights = mesh._geometry(
        "laplacian", lambda: Fused(per_area)(cotangent_weights(mesh), unwrap(mesh.point_areas))
    )
    return apply(stencil, weights, values, result_dtype(mesh, values)).squeeze(1)


def _with_gradients(
    mesh: Mesh,
    source: str,
    keys: Key | Iterable[Key] | None,
    method: str,
    gradient_type: str,
    overwrite: bool,
) -> TensorDict:
    _check_options(mesh, method, gradient_type)
    name = f"{source[:-1]}_data"
    data = getattr(mesh, name).copy()
    if keys is None:
        paths = [path for path, x in leaves(data) if x.is_floating_point() and path not in ID_KEYS]
    else:
        is_path = isinstance(keys, tuple) and keys and all(isinstance(part, str) for part in keys)
        path = cast(Path, keys)  # a tuple of names is one nested key, if there is such a field
        paths = expand_keys(
            data, [path] if is_path and find(data, path) is not None else keys, name
        )
    targets = [(*path[:-1], f"{path[-1]}_gradient") for path in paths]
    for target in targets:
        if find(data, target) is not None and not overwrite:
            raise MeshValueError(f"{name} already has {key_name(target)}: pass overwrite_keys=True")
    fields = [resolve_field(mesh, path, source)[0] for path in paths]
    for target, slopes in zip(targets, _gradients(mesh, fields, source, method, gradient_type)):
        data.set(target, slopes)
    return data


def compute_point_derivatives(
    mesh: Mesh,
    keys: Key | Iterable[Key] | None = None,
    method: str = "lsq",
    gradient_type: str = "intrinsic",
    *,
    overwrite_keys: bool = False,
) -> Mesh:
    """A mesh that also has the gradient of each named point field, as "<name>_gradient" beside it.

    Parameters
    ----------
    keys : key or list of keys, optional
        A group stands for all its fields. By default, every floating-point field.
    method, gradient_type
        As for `gradient`.
    overwrite_keys : bool
        Whether to replace fields of those names. Otherwise they raise.
    """
    data = _with_gradients(mesh, "points", keys, method, gradient_type, overwrite_keys)
    return mesh.replace(point_data=data)


def compute_cell_derivatives(
    mesh: Mesh,
    keys: Key | Iterable[Key] | None = None,
    method: str = "lsq",
    gradient_type: str = "intrinsic",
    *,
    overwrite_keys: bool = False,
) -> Mesh:
    """`compute_point_derivatives`, for cell fields."""
    data = _with_gradients(mesh, "cells", keys, method, gradient_type, overwrite_keys)
    return mesh.replace(cell_data=data)
