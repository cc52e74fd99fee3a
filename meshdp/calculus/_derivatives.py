"""Gradient, divergence and curl."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import count
from typing import Any, cast

import torch
from torch import Tensor

from meshdp.calculus._cell_gradient import fitted_slopes, green_gauss
from meshdp.calculus._cell_stencils import face_stencil
from meshdp.calculus._cloud import cloud_gradient
from meshdp.calculus._conditioned import conditioned_gradient
from meshdp.calculus._face_values import face_field, flux_divergence, is_on_faces
from meshdp.calculus._finite_volume import (
    boundary_gradient,
    fit_inputs,
    fitted_gradient,
    gauss_gradient,
)
from meshdp.calculus._fit import ALWAYS_KEPT, MOST_KEPT, fit_weights, fitted_in_runs
from meshdp.calculus._integrals import require_vectors
from meshdp.calculus._tangents import point_tangents, projected
from meshdp.core import require_choice
from meshdp.core.cells import (
    B,
    MeshBase,
    cached_geometry,
    cell_layout,
    fields_of,
    has_polytopes,
    is_graph,
    point_layout,
    ranks_of,
    rebuilt,
    record_of,
    require_cells,
    require_whole,
    resolve_field,
    result_dtype,
    traits_of,
)
from meshdp.core.comm import is_compiling
from meshdp.core.fields import (
    Field,
    Key,
    KeyPath,
    Traits,
    expand_keys,
    find,
    on_columns,
    with_fields,
)
from meshdp.core.kernels import Fused, Map, needs_grad
from meshdp.core.operators import Operator, Stencil, if_fast, mean_gradient_weights, point_stencil
from meshdp.core.polytopes import on_piece_points, simplices_of
from meshdp.core.tensor import place_like, unwrap
from meshdp.errors import MeshValueError
from meshdp.faces import condition_of
from meshdp.fields import is_copied_to_pieces, over_times


def _is_network(mesh: MeshBase) -> bool:
    """Whether segments are the edges of a graph, along which no field has one tangent slope."""
    if mesh.n_manifold_dims != 1 or is_graph(mesh) or is_compiling():
        return is_graph(mesh)
    sizes, group = point_stencil(mesh).columns.sizes, ranks_of(mesh)
    return 2 * group.sum((sizes > 2).sum()) > group.sum((sizes > 0).sum())


def _check_options(mesh: MeshBase, method: str | None, gradient_type: str) -> None:
    require_choice(method, "method", (None, "lsq", "gauss", "dec"))
    require_choice(gradient_type, "gradient_type", ("intrinsic", "extrinsic"))
    if mesh.n_manifold_dims == 0:  # its neighbours are found afresh, so it may be a subsample
        if method not in (None, "lsq"):
            raise MeshValueError(f"method {method!r} needs cells, and a point cloud takes 'lsq'")
        return
    require_whole(mesh, "a derivative")
    if mesh.codimension and _is_network(mesh):
        raise MeshValueError(
            "a derivative would be wrong on a graph, whose edges are no curve: compute it first, "
            "on the mesh's own cells"
        )


@cached_geometry
def _point_gradient(mesh: MeshBase, method: str, intrinsic: bool) -> Operator:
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
def _fits_made(mesh: MeshBase, stencil: Stencil) -> Iterator[int]:
    return count()


def _kept_if_few(
    mesh: MeshBase, stencil: Stencil, kept: Callable[[], Operator], inputs: Callable[[], tuple]
) -> Map:
    """Weights take more room than the mesh, so unless a gradient needs them, those of a large fit
    on a CPU are kept only once it is repeated, and those of a very large one never."""
    in_runs = if_fast(mesh, fitted_in_runs)
    few = ALWAYS_KEPT if mesh.device.type == "cpu" else MOST_KEPT
    if in_runs is None or needs_grad(mesh.points) or stencil.most_entries <= min(few, MOST_KEPT):
        return kept()
    whole, shape, made = cache(kept), cache(inputs), _fits_made(mesh, stencil)

    def slopes(own: Tensor) -> Tensor:
        if needs_grad(own) or (next(made) and stencil.most_entries <= MOST_KEPT):
            return whole()(own)
        return in_runs(mesh, stencil, *shape(), own)

    return slopes


def _point_slopes(mesh: MeshBase, method: str, intrinsic: bool) -> Map:
    kept = partial(_point_gradient, mesh, method, intrinsic)
    if method != "lsq":
        return kept()
    return _kept_if_few(
        mesh,
        point_stencil(mesh),
        kept,
        lambda: (unwrap(mesh.points), point_tangents(mesh), intrinsic, None),
    )


def _slopes(mesh: MeshBase, source: str, method: str, intrinsic: bool) -> Map:
    """From own rows `(n, 1, C)` to `(n, D, C)`."""
    if mesh.n_manifold_dims == 0 and (source, method) == ("points", "lsq"):
        return cloud_gradient(mesh, intrinsic)
    require_cells(mesh, "derivatives of cell fields, and boundary values,")
    if method == "gauss":
        if source == "points" or not 2 <= mesh.n_manifold_dims <= mesh.n_spatial_dims <= 3:
            raise MeshValueError("method 'gauss' takes a cell field of a surface or a volume")
        return gauss_gradient(mesh)
    if source == "points":
        return _point_slopes(mesh, method, intrinsic)
    if has_polytopes(mesh):
        kept = partial(fitted_gradient, mesh, intrinsic)
        return _kept_if_few(mesh, face_stencil(mesh), kept, partial(fit_inputs, mesh, intrinsic))
    slope = fitted_slopes(mesh, intrinsic or (method == "dec" and mesh.codimension > 0))
    return slope if method == "lsq" else lambda own: green_gauss(mesh, slope, own.squeeze(1))


def _gradients(
    mesh: MeshBase, fields: list[Tensor], source: str, method: str, gradient_type: str
) -> list[Tensor]:
    """The weights are built once, also where `points` needs a gradient and nothing is cached."""
    if source == "cells" and any(is_copied_to_pieces(mesh, x) for x in fields):
        raise MeshValueError(
            "this field was copied onto the pieces of split cells, so its derivative on them would "
            "be wrong: compute it first, on the mesh's own cells, and then split"
        )
    if source == "points" and method == "dec" and (pieces := simplices_of(mesh)) is not mesh:
        fields = [on_piece_points(mesh, (), x, is_label=False) for x in fields]
        found = _gradients(pieces, fields, source, method, gradient_type)
        return [place_like(x[: mesh.n_points], mesh.points) for x in found]
    slopes = _slopes(mesh, source, method, gradient_type == "intrinsic" and mesh.codimension > 0)
    layout = point_layout(mesh) if source == "points" else cell_layout(mesh)
    return [
        on_columns(lambda own: slopes(own.unsqueeze(1)), x, layout, layout, result_dtype(mesh, x))
        for x in fields
    ]


@over_times("field", "boundary_values")
def gradient(
    mesh: MeshBase,
    field: Field,
    method: str | None = None,
    gradient_type: str = "intrinsic",
    data_source: str | None = None,
    *,
    boundary_values: Any = None,
    like: Key | None = None,
) -> Tensor:
    """The gradient of a point or cell field: `g[n, i, ...] = ∂u[n, ...]/∂x_i`.

    Parameters
    ----------
    field : key, or (n, ...) tensor
    method : "lsq", "gauss" or "dec", optional
        By default it is "gauss" for a field that has boundary conditions, which gives the solver's
        own gradient, and otherwise "lsq". Both use the values that the conditions give.
        "lsq" fits the rows that share a cell with a point, or a vertex with a cell, weighted by
        1/distance². A vertex of over 256 cells, such as the hub of a fan, doesn't count.
        "dec" differentiates the field that is linear on each cell, and for a point
        field averages over the cells at each point. Both are exact for linear fields on flat and
        volume meshes. For a field on polygons or polyhedra, both fit the cells that share a face,
        or for a cell on the boundary a point. "gauss" is Green-Gauss with linear interpolation, as
        in OpenFOAM, for a cell field. On a point cloud "lsq" fits the nearest points of the same
        sample.
    gradient_type : "intrinsic" or "extrinsic"
        An intrinsic gradient is tangent to a curve or surface. An extrinsic one also has the
        normal slope, as far as the surface's bending reveals it.
    data_source : "points", "cells" or None
        None takes whichever has the field, or of both the one that the solver wrote.
    boundary_values : tensor, optional
        For "gauss": the field on each cell of `get_boundary_mesh()`, or one value for all of them.
        It overrides the conditions. With neither, a boundary face has its cell's value.
    like : key, optional
        A cell field that lends its boundary conditions, as the solver's "U" does to a prediction.

    Returns
    -------
    (n, D, ...) tensor
        Zero along directions in which a row has no neighbours. The weights are cached, and then a
        call sends only the field's ghost rows.

    Raises
    ------
    MeshValueError
        On a subsample of cells, on a graph, or for a cell field that was copied onto split cells.
    """
    _check_options(mesh, method, gradient_type)
    values, source = resolve_field(mesh, field, data_source)
    if boundary_values is not None and (method not in (None, "gauss") or like is not None):
        raise MeshValueError("boundary_values needs method='gauss', and no like=")
    if like is not None and (source == "points" or method == "dec"):
        raise MeshValueError("like= takes a cell field, and the method 'gauss' or 'lsq'")
    if (
        boundary_values is None
        and method != "dec"
        and (condition := condition_of(mesh, values, like))
    ):
        return conditioned_gradient(mesh, condition, values, method or "gauss")
    method = method or ("lsq" if boundary_values is None else "gauss")
    (slopes,) = _gradients(mesh, [values], source, method, gradient_type)
    if boundary_values is None:
        return slopes
    return (slopes + boundary_gradient(mesh, values, boundary_values)).to(slopes.dtype)


@over_times("field", "boundary_values")
def divergence(
    mesh: MeshBase,
    field: Field,
    method: str | None = None,
    gradient_type: str = "intrinsic",
    data_source: str | None = None,
    *,
    boundary_values: Any = None,
    like: Key | None = None,
) -> Tensor:
    """(n, ...) from a field (n, D, ...): `Σ_i ∂u[n, i, ...]/∂x_i`, the trace of `gradient`.

    The options are those of `gradient`, so on a surface it is the surface divergence by default.
    Of a flux, which has a row for each of `mesh.faces`, it is the sum over a cell's faces over its
    volume. `data_source="faces"` says that a field is one, should its length not tell.
    """
    if data_source == "faces" or (data_source is None and is_on_faces(mesh, field)):
        return flux_divergence(mesh, face_field(mesh, field))
    values, source = resolve_field(mesh, field, data_source)
    require_vectors(mesh, values, "divergence")
    slopes = gradient(
        mesh, values, method, gradient_type, source, boundary_values=boundary_values, like=like
    )
    return torch.stack([slopes[:, i, i] for i in range(mesh.n_spatial_dims)], 1).sum(1)


@over_times("field", "boundary_values")
def curl(
    mesh: MeshBase,
    field: Field,
    method: str | None = None,
    gradient_type: str = "intrinsic",
    data_source: str | None = None,
    *,
    boundary_values: Any = None,
    like: Key | None = None,
) -> Tensor:
    """The curl of a field (n, D, ...): (n, 3, ...) in 3D, and `∂v/∂x - ∂u/∂y` (n, ...) in 2D.

    The options are those of `gradient`. On a surface, the part of the intrinsic curl along the
    normal is the surface vorticity.
    """
    if mesh.n_spatial_dims not in (2, 3):
        raise MeshValueError(f"curl needs 2D or 3D points, got {mesh.n_spatial_dims}D")
    values, source = resolve_field(mesh, field, data_source)
    require_vectors(mesh, values, "curl")
    slopes = gradient(
        mesh, values, method, gradient_type, source, boundary_values=boundary_values, like=like
    )
    if mesh.n_spatial_dims == 2:
        return slopes[:, 0, 1] - slopes[:, 1, 0]
    return torch.stack([slopes[:, i, j] - slopes[:, j, i] for i, j in ((1, 2), (2, 0), (0, 1))], 1)


@over_times("velocity", "boundary_values")
def q_criterion(
    mesh: MeshBase,
    velocity: Field,
    method: str | None = None,
    gradient_type: str = "intrinsic",
    data_source: str | None = None,
    *,
    boundary_values: Any = None,
    like: Key | None = None,
) -> Tensor:
    """(n,): `((tr G)² - tr G²) / 2` for the velocity's gradient G, as in OpenFOAM.

    It is positive in a vortex, where rotation outweighs strain. The options are those of
    `gradient`.
    """
    values, source = resolve_field(mesh, velocity, data_source)
    if values.shape[1:] != (n := mesh.n_spatial_dims,):
        raise MeshValueError(f"velocity must have shape (n, {n}), got {tuple(values.shape)}")
    slopes = gradient(
        mesh, values, method, gradient_type, source, boundary_values=boundary_values, like=like
    )
    g = slopes.double()
    minors = (g[:, i, i] * g[:, j, j] - g[:, i, j] * g[:, j, i] for i in range(n) for j in range(i))
    return sum(minors, torch.zeros_like(g[:, 0, 0])).to(slopes.dtype)


def _of_gradient(path: KeyPath, traits: Traits) -> Traits:
    """The first index of a gradient turns, and the others turn as those of its field do."""
    kind = {"position": "vector", "normal": "vector", "measure": "scalar", "label": "scalar"}
    units, si_powers = (
        x and (x[0], x[1] - 1, *x[2:]) for x in (traits.dimensions, traits.si_powers)
    )
    return Traits(
        kind.get(traits.kind or "", traits.kind),
        n_gradients=traits.n_gradients + 1,
        dimensions=units,
        si_powers=si_powers,
        is_timed=traits.is_timed,
        named=f"grad({traits.named or path[-1]})",
    )


def _with_gradients(
    mesh: B,
    source: str,
    keys: Key | Iterable[Key] | None,
    method: str | None,
    gradient_type: str,
    overwrite: bool,
) -> B:
    _check_options(mesh, method, gradient_type)
    name = f"{source[:-1]}_data"
    data = getattr(mesh, name)
    if keys is None:
        paths = [
            p
            for p, x, traits in fields_of(mesh, name)
            if x.is_floating_point() and traits.kind != "label"
        ]
    else:
        is_path = isinstance(keys, tuple) and keys and all(isinstance(part, str) for part in keys)
        path = cast(KeyPath, keys)  # a tuple of names is one nested key, if there is such a field
        paths = expand_keys(
            data, [path] if is_path and find(data, path) is not None else keys, name
        )
    targets = [(*path[:-1], f"{path[-1]}_gradient") for path in paths]
    fields = [resolve_field(mesh, path, source)[0] for path in paths]
    traits = [_of_gradient(path, traits_of(mesh, name, path, x)) for path, x in zip(paths, fields)]
    are_plain = [not (own.is_timed or condition_of(mesh, x)) for own, x in zip(traits, fields)]
    plain = [x for x, is_plain in zip(fields, are_plain) if is_plain]
    found = iter(_gradients(mesh, plain, source, method or "lsq", gradient_type) if plain else ())
    slopes = [
        next(found) if is_plain else gradient(mesh, path, method, gradient_type, source)
        for path, is_plain in zip(paths, are_plain)
    ]
    record = record_of(mesh).with_traits(name, dict(zip(targets, traits)))
    data = with_fields(data, name, dict(zip(targets, slopes)), overwrite)
    return rebuilt(mesh, record=record, **{name: data})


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
    return _with_gradients(mesh, "points", keys, method, gradient_type, overwrite_keys)


def compute_cell_derivatives(
    mesh: B,
    keys: Key | Iterable[Key] | None = None,
    method: str | None = None,
    gradient_type: str = "intrinsic",
    *,
    overwrite_keys: bool = False,
) -> B:
    """`compute_point_derivatives`, for cell fields."""
    return _with_gradients(mesh, "cells", keys, method, gradient_type, overwrite_keys)
