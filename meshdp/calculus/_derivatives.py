"""Gradient, divergence, curl and the Laplace-Beltrami operator."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, cast

import torch
from tensordict import TensorDict
from torch import Tensor

from meshdp.calculus._cell_gradient import fitted_slopes, green_gauss
from meshdp.calculus._finite_volume import (
    boundary_gradient,
    fit_inputs,
    fitted_gradient,
    gauss_gradient,
)
from meshdp.calculus._fit import MOST_KEPT, fit_weights, fitted_in_runs
from meshdp.calculus._tangents import point_tangents, projected
from meshdp.core import require_choice, warn
from meshdp.core.cells import (
    B,
    MeshBase,
    PolytopeMesh,
    SimplexMesh,
    cached_geometry,
    cell_layout,
    point_layout,
    require_cells,
    require_vectors,
    resolve_field,
    result_dtype,
)
from meshdp.core.fields import (
    ID_KEYS,
    Field,
    Key,
    KeyPath,
    expand_keys,
    find,
    leaves,
    on_columns,
    with_fields,
)
from meshdp.core.kernels import Fused, Map, needs_grad
from meshdp.core.operators import (
    Operator,
    Stencil,
    cotangent_weights,
    divided_by_row,
    face_stencil,
    if_fast,
    mean_gradient_weights,
    point_stencil,
)
from meshdp.core.tensor import unwrap
from meshdp.errors import MeshValueError
from meshdp.fields import is_copied_to_pieces
from meshdp.geometry import point_areas


def _check_options(mesh: MeshBase, method: str, gradient_type: str) -> None:
    require_cells(mesh, "derivatives")
    require_choice(method, "method", ("lsq", "gauss" if isinstance(mesh, PolytopeMesh) else "dec"))
    require_choice(gradient_type, "gradient_type", ("intrinsic", "extrinsic"))


@cached_geometry
def _point_gradient(mesh: Any, method: str, intrinsic: bool) -> Operator:
    stencil = point_stencil(mesh)
    if method == "lsq":
        weights = fit_weights(mesh, stencil, unwrap(mesh.points), point_tangents(mesh), intrinsic)
    else:
        weights = mean_gradient_weights(mesh)
        if intrinsic:
            project = Fused(lambda spaces, x: projected(spaces[stencil.columns.rows()], x))
            weights = project(point_tangents(mesh), weights)
    return Operator(stencil, weights.unsqueeze(2), on_differences=True)


def _kept_if_few(
    mesh: MeshBase, stencil: Stencil, kept: Callable[[], Operator], inputs: Callable[[], tuple]
) -> Map:
    """The weights of a very large fit aren't kept, unless a gradient needs them."""
    in_runs = if_fast(mesh, fitted_in_runs)
    if in_runs is None or needs_grad(mesh.points) or stencil.most_entries <= MOST_KEPT:
        return kept()
    whole, shape = cache(kept), (mesh, stencil, *inputs())
    return lambda own: whole()(own) if needs_grad(own) else in_runs(*shape, own)


def _point_slopes(mesh: Any, method: str, intrinsic: bool) -> Map:
    kept = partial(_point_gradient, mesh, method, intrinsic)
    if method != "lsq":
        return kept()
    return _kept_if_few(
        mesh,
        point_stencil(mesh),
        kept,
        lambda: (unwrap(mesh.points), point_tangents(mesh), intrinsic, None),
    )


def _slopes(mesh: Any, source: str, method: str, intrinsic: bool) -> Map:
    """From own rows `(n, 1, C)` to `(n, D, C)`."""
    if source == "points":
        if method == "gauss":
            raise MeshValueError("method 'gauss' takes a cell field")
        return _point_slopes(mesh, method, intrinsic)
    if isinstance(mesh, PolytopeMesh):
        if method == "gauss":
            return gauss_gradient(mesh)
        kept = partial(fitted_gradient, mesh, intrinsic)
        return _kept_if_few(mesh, face_stencil(mesh), kept, partial(fit_inputs, mesh, intrinsic))
    slope = fitted_slopes(mesh, intrinsic or (method == "dec" and mesh.codimension > 0))
    return slope if method == "lsq" else lambda own: green_gauss(mesh, slope, own.squeeze(1))


def _gradients(
    mesh: MeshBase, fields: list[Tensor], source: str, method: str, gradient_type: str
) -> list[Tensor]:
    """The weights are built once, also where `points` needs a gradient and nothing is cached."""
    is_split = source == "cells" and isinstance(mesh, SimplexMesh)
    if is_split and any(is_copied_to_pieces(mesh, x) for x in fields):
        warn(
            "this field has one value on all the simplices of a source cell, so its derivative on "
            "them is wrong. Read the mesh with split=False, and differentiate on its own cells"
        )
    slopes = _slopes(mesh, source, method, gradient_type == "intrinsic" and mesh.codimension > 0)
    layout = point_layout(mesh) if source == "points" else cell_layout(mesh)
    return [
        on_columns(lambda own: slopes(own.unsqueeze(1)), x, layout, layout, result_dtype(mesh, x))
        for x in fields
    ]


def gradient(
    mesh: MeshBase,
    field: Field,
    method: str = "lsq",
    gradient_type: str = "intrinsic",
    data_source: str | None = None,
    *,
    boundary_values: Any = None,
) -> Tensor:
    """The gradient of a point or cell field: `g[n, i, ...] = ∂u[n, ...]/∂x_i`.

    Parameters
    ----------
    field : key, or (n, ...) tensor
    method : "lsq", and "dec" on a Mesh or "gauss" on a PolyMesh
        "lsq" fits the rows that share a cell with a point, or a vertex with a cell, weighted by
        1/distance². A vertex of over 256 cells, such as the hub of a fan, doesn't count.
        "dec" differentiates the field that is linear on each cell, and for a point
        field averages over the cells at each point. Both are exact for linear fields on flat and
        volume meshes. On a PolyMesh, "lsq" fits the cells that share a face, or for a cell on the
        boundary a point. "gauss" is Green-Gauss with linear interpolation, as in OpenFOAM.
    gradient_type : "intrinsic" or "extrinsic"
        An intrinsic gradient is tangent to a curve or surface. An extrinsic one also has the
        normal slope, as far as the surface's bending reveals it.
    data_source : "points", "cells" or None
        None takes whichever matches.
    boundary_values : tensor, optional
        For "gauss": the field on each cell of `get_boundary_mesh()`, or one value for all of them.
        By default a boundary face has its cell's value.

    Returns
    -------
    (n, D, ...) tensor
        Zero along directions in which a row has no neighbours. The weights are cached, and then a
        call sends only the field's ghost rows.
    """
    _check_options(mesh, method, gradient_type)
    values, source = resolve_field(mesh, field, data_source)
    if boundary_values is not None and method != "gauss":
        raise MeshValueError("boundary_values needs method='gauss', on a PolyMesh")
    (slopes,) = _gradients(mesh, [values], source, method, gradient_type)
    if boundary_values is None:
        return slopes
    return (slopes + boundary_gradient(cast(PolytopeMesh, mesh), values, boundary_values)).to(
        slopes.dtype
    )


def divergence(
    mesh: MeshBase,
    field: Field,
    method: str = "lsq",
    gradient_type: str = "intrinsic",
    data_source: str | None = None,
    *,
    boundary_values: Any = None,
) -> Tensor:
    """(n, ...) from a field (n, D, ...): `Σ_i ∂u[n, i, ...]/∂x_i`, the trace of `gradient`.

    The options are those of `gradient`, so on a surface it is the surface divergence by default.
    """
    values, source = resolve_field(mesh, field, data_source)
    require_vectors(mesh, values, "divergence")
    slopes = gradient(mesh, values, method, gradient_type, source, boundary_values=boundary_values)
    return torch.stack([slopes[:, i, i] for i in range(mesh.n_spatial_dims)], 1).sum(1)


def curl(
    mesh: MeshBase,
    field: Field,
    method: str = "lsq",
    gradient_type: str = "intrinsic",
    data_source: str | None = None,
    *,
    boundary_values: Any = None,
) -> Tensor:
    """The curl of a field (n, D, ...): (n, 3, ...) in 3D, and `∂v/∂x - ∂u/∂y` (n, ...) in 2D.

    The options are those of `gradient`. On a surface, the part of the intrinsic curl along the
    normal is the surface vorticity.
    """
    if mesh.n_spatial_dims not in (2, 3):
        raise MeshValueError(f"curl needs 2D or 3D points, got {mesh.n_spatial_dims}D")
    values, source = resolve_field(mesh, field, data_source)
    require_vectors(mesh, values, "curl")
    slopes = gradient(mesh, values, method, gradient_type, source, boundary_values=boundary_values)
    if mesh.n_spatial_dims == 2:
        return slopes[:, 0, 1] - slopes[:, 1, 0]
    return torch.stack([slopes[:, i, j] - slopes[:, j, i] for i, j in ((1, 2), (2, 0), (0, 1))], 1)


def q_criterion(
    mesh: MeshBase,
    velocity: Field,
    method: str = "lsq",
    gradient_type: str = "intrinsic",
    data_source: str | None = None,
    *,
    boundary_values: Any = None,
) -> Tensor:
    """(n,): `((tr G)² - tr G²) / 2` for the velocity's gradient G, as in OpenFOAM.

    It is positive in a vortex, where rotation outweighs strain. The options are those of
    `gradient`.
    """
    values, source = resolve_field(mesh, velocity, data_source)
    if values.shape[1:] != (n := mesh.n_spatial_dims,):
        raise MeshValueError(f"velocity must have shape (n, {n}), got {tuple(values.shape)}")
    slopes = gradient(mesh, values, method, gradient_type, source, boundary_values=boundary_values)
    g = slopes.double()
    minors = (g[:, i, i] * g[:, j, j] - g[:, i, j] * g[:, j, i] for i in range(n) for j in range(i))
    return sum(minors, torch.zeros_like(g[:, 0, 0])).to(slopes.dtype)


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
    weights = divided_by_row(stencil, cotangent_weights(mesh), unwrap(point_areas(mesh)))
    return Operator(stencil, weights[:, None, None], on_differences=True)


def _with_gradients(
    mesh: MeshBase,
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
    mesh: B,
    keys: Key | Iterable[Key] | None = None,
    method: str = "lsq",
    gradient_type: str = "intrinsic",
    *,
    overwrite_keys: bool = False,
) -> B:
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
    mesh: B,
    keys: Key | Iterable[Key] | None = None,
    method: str = "lsq",
    gradient_type: str = "intrinsic",
    *,
    overwrite_keys: bool = False,
) -> B:
    """`compute_point_derivatives`, for cell fields."""
    data = _with_gradients(mesh, "cells", keys, method, gradient_type, overwrite_keys)
    return mesh.replace(cell_data=data)
