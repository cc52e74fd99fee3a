"""Gradient, divergence, curl and the Laplace-Beltrami operator."""

from collections.abc import Iterable
from typing import cast

import torch
from tensordict import TensorDict
from torch import Tensor

from meshdp.calculus._fit import fit_weights
from meshdp.calculus._tangents import cell_tangents, point_tangents, projected
from meshdp.core import require_choice
from meshdp.core.cells import (
    M,
    SimplexMesh,
    bare,
    cached_geometry,
    corner_halo,
    point_layout,
    require_cells,
    require_vectors,
    resolve_field,
    result_dtype,
)
from meshdp.core.fields import ID_KEYS, Field, Key, KeyPath, expand_keys, find, leaves, with_fields
from meshdp.core.kernels import Fused
from meshdp.core.operators import (
    Operator,
    cell_stencil,
    cotangent_weights,
    mean_gradient_weights,
    on_columns,
    point_stencil,
)
from meshdp.core.simplices import safe_divide, shape_gradients
from meshdp.core.tensor import unwrap
from meshdp.errors import MeshValueError
from meshdp.geometry import cell_centroids, point_areas


def _check_options(mesh: SimplexMesh, method: str, gradient_type: str) -> None:
    require_cells(mesh, "derivatives")
    require_choice(method, "method", ("lsq", "dec"))
    require_choice(gradient_type, "gradient_type", ("intrinsic", "extrinsic"))


@cached_geometry
def _point_gradient(mesh: SimplexMesh, method: str, intrinsic: bool) -> Operator:
    stencil = point_stencil(mesh)
    if method == "lsq":
        weights = fit_weights(mesh, stencil, unwrap(mesh.points), point_tangents(mesh), intrinsic)
    else:
        weights = mean_gradient_weights(mesh)
        if intrinsic:
            project = Fused(lambda spaces, x: projected(spaces[stencil.columns.rows()], x))
            weights = project(point_tangents(mesh), weights)
    return Operator(stencil, weights.unsqueeze(2), on_differences=True)


@cached_geometry
def _cell_gradient(mesh: SimplexMesh, intrinsic: bool) -> Operator:
    # Facet neighbours alone are too few at a corner, and on a stretched cell none of them lies in
    # the thin direction. So the stencil has all cells that share a vertex.
    stencil = cell_stencil(mesh, 1)
    wide = bare(
        mesh, mesh.points.double()
    )  # rounded centroids would be off by much of a small cell
    weights = fit_weights(
        wide, stencil, unwrap(cell_centroids(wide)), cell_tangents(wide), intrinsic
    )
    return Operator(stencil, weights.unsqueeze(2), on_differences=True)


def _green_gauss(mesh: SimplexMesh, slope: Operator, own: Tensor) -> Tensor:
    """Carry each cell's value along its slope to its vertices, and differentiate their means."""

    def guesses(corners: Tensor, values: Tensor, slopes: Tensor) -> Tensor:
        arms = corners - corners.mean(1, keepdim=True)
        found = values.unsqueeze(1) + (arms.unsqueeze(3) * slopes.unsqueeze(1)).sum(2)
        return torch.cat([found, torch.ones_like(arms[:, :, :1])], 2)

    def differentiate(corners: Tensor, sums: Tensor) -> Tensor:
        means = sums[:, :, :-1] / sums[:, :, -1:]
        return (shape_gradients(corners).unsqueeze(3) * (means - means[:, :1]).unsqueeze(2)).sum(1)

    halo, points, wide = corner_halo(mesh), unwrap(mesh.points), own.double()
    inputs = points, wide, slope(wide.unsqueeze(1))
    sums = Fused(guesses, reads=[halo], writes=[halo])(*inputs)
    return Fused(differentiate, reads=[halo, halo])(points, sums).to(own.dtype)


def _gradients(
    mesh: SimplexMesh, fields: list[Tensor], source: str, method: str, gradient_type: str
) -> list[Tensor]:
    """The weights are built once, also where `points` needs a gradient and nothing is cached."""
    intrinsic = gradient_type == "intrinsic" and mesh.codimension > 0
    if source == "points":
        slope = _point_gradient(mesh, method, intrinsic)
    else:
        slope = _cell_gradient(mesh, intrinsic or (method == "dec" and mesh.codimension > 0))

    def apply(own: Tensor) -> Tensor:
        if source == "cells" and method == "dec":
            return _green_gauss(mesh, slope, own)
        return slope(own.unsqueeze(1))

    layout = slope.stencil.layout
    return [on_columns(apply, x, layout, layout, result_dtype(mesh, x)) for x in fields]


def gradient(
    mesh: SimplexMesh,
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
        1/distance². A vertex of over 256 cells, such as the hub of a fan, doesn't count.
        "dec" differentiates the field that is linear on each cell, and for a point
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
    mesh: SimplexMesh,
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
    mesh: SimplexMesh,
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


def laplacian(mesh: SimplexMesh, field: Field) -> Tensor:
    """The Laplace-Beltrami operator on a point field (N, ...), for each component.

    `Σ_j w_ij (u_j - u_i) / point_areas[i]`, with cotangent weights on triangles and their
    finite-element counterpart on curves and tetrahedra. It is negative semi-definite. At a
    boundary point it includes the flux that is missing there, as a zero-Neumann condition does.
    A point with no area gets 0. The weights are cached, and then only ghost rows are sent.
    """
    require_cells(mesh, "derivatives")
    values, _ = resolve_field(mesh, field, "points")
    operator, layout, dtype = _laplacian(mesh), point_layout(mesh), result_dtype(mesh, values)
    return on_columns(
        lambda own: operator(own.unsqueeze(1)).squeeze(1), values, layout, layout, dtype
    )


@cached_geometry
def _laplacian(mesh: SimplexMesh) -> Operator:
    stencil = point_stencil(mesh)
    per_area = Fused(lambda x, areas: safe_divide(x, areas.double()[stencil.columns.rows()]))
    weights = per_area(cotangent_weights(mesh), unwrap(point_areas(mesh)))
    return Operator(stencil, weights[:, None, None], on_differences=True)


def _with_gradients(
    mesh: SimplexMesh,
    source: str,
    keys: Key | Iterable[Key] | None,
    method: str,
    gradient_type: str,
    overwrite: bool,
) -> TensorDict:
    _check_options(mesh, method, gradient_type)
    name = f"{source[:-1]}_data"
    data = getattr(mesh, name)
    if keys is None:
        paths = [path for path, x in leaves(data) if x.is_floating_point() and path not in ID_KEYS]
    else:
        is_path = isinstance(keys, tuple) and keys and all(isinstance(part, str) for part in keys)
        path = cast(KeyPath, keys)  # a tuple of names is one nested key, if there is such a field
        paths = expand_keys(
            data, [path] if is_path and find(data, path) is not None else keys, name
        )
    targets = [(*path[:-1], f"{path[-1]}_gradient") for path in paths]
    fields = [resolve_field(mesh, path, source)[0] for path in paths]
    slopes = _gradients(mesh, fields, source, method, gradient_type)
    return with_fields(data, name, dict(zip(targets, slopes)), overwrite)


def compute_point_derivatives(
    mesh: M,
    keys: Key | Iterable[Key] | None = None,
    method: str = "lsq",
    gradient_type: str = "intrinsic",
    *,
    overwrite_keys: bool = False,
) -> M:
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
    mesh: M,
    keys: Key | Iterable[Key] | None = None,
    method: str = "lsq",
    gradient_type: str = "intrinsic",
    *,
    overwrite_keys: bool = False,
) -> M:
    """`compute_point_derivatives`, for cell fields."""
    data = _with_gradients(mesh, "cells", keys, method, gradient_type, overwrite_keys)
    return mesh.replace(cell_data=data)
