"""The smoothing filters: their weights, the rows that they hold still, and their options."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from meshdp._arguments import checked_count, require_choice
from meshdp.boundaries import feature_vertices, get_boundary_cells, get_boundary_vertices
from meshdp.calculus._apply import on_columns
from meshdp.calculus._elements import cotangent_weights
from meshdp.calculus._integrals import require_cells
from meshdp.calculus._stencil import Stencil, cell_stencil, point_stencil
from meshdp.errors import MeshValueError
from meshdp.fields._access import Field, mean_dtype, resolve_field
from meshdp.geometry._quantities import require_hypersurface
from meshdp.kernels._fused import Fused
from meshdp.kernels._memory import converted
from meshdp.sharded._placement import unwrap
from meshdp.smoothing._relax import relaxation

if TYPE_CHECKING:
    from meshdp.mesh import Mesh

_LARGEST_COTANGENT_WEIGHT = 10.0


def _require_between(name: str, value: float, low: float, high: float = math.inf) -> None:
    if not (isinstance(value, Real) and math.isfinite(value) and low <= value <= high):
        allowed = f"from {low} to {high}" if math.isfinite(high) else f"of at least {low}"
        raise MeshValueError(f"{name} must be a finite number {allowed}, got {value!r}")


def _point_weights(mesh: Mesh, stencil: Stencil, weighting: str, dtype: torch.dtype) -> Tensor:
    if weighting == "uniform":
        return _uniform_weights(stencil, dtype)
    # Only on triangles are the weights pure numbers, for which an upper limit has a meaning.
    limit = _LARGEST_COTANGENT_WEIGHT if mesh.n_manifold_dims == 2 else None

    def formula(weights: Tensor) -> Tensor:
        return weights[:, 0].clamp(0, limit).to(dtype)

    def kernel(weights: Tensor) -> Tensor:
        return converted(weights[:, 0], dtype).clamp_(0, limit)

    return mesh._geometry(
        ("smoothing", dtype), lambda: Fused(formula, kernel)(cotangent_weights(mesh))
    )


def _uniform_weights(stencil: Stencil, dtype: torch.dtype) -> Tensor:
    return torch.ones_like(stencil.neighbors, dtype=dtype)


def _held_points(mesh: Mesh, boundaries: bool, angle: float | None) -> Tensor:
    held = torch.zeros(mesh._point_layout.n_local, dtype=torch.bool, device=mesh.device)
    if boundaries:
        held |= unwrap(get_boundary_vertices(mesh))
    if angle is not None:
        held |= mesh._geometry(
            ("feature_points", angle),
            lambda: unwrap(feature_vertices(mesh, angle, non_manifold=True)),
        )
    return held


def _cell_weights(mesh: Mesh, stencil: Stencil, angle: float | None, dtype: torch.dtype) -> Tensor:
    if angle is None:
        return _uniform_weights(stencil, dtype)
    require_hypersurface(mesh, "features between cells")

    def build() -> Tensor:
        normals = stencil.halo.gather(mesh.cell_normals.detach()).double()
        chords = stencil.differences(normals, stencil.entry_rows()).norm(dim=1)
        return (chords <= 2 * math.sin(math.radians(angle) / 2)).to(dtype)

    return mesh._geometry(("cell_smoothing", angle, dtype), build)


def _smoothed(
    mesh: Mesh,
    values: Tensor,
    source: str,
    factors: Sequence[float],
    n_iter: int,
    convergence: float,
    feature_angle: float,
    preserve_boundaries: bool,
    preserve_features: bool,
    weighting: str,
) -> Tensor:
    require_cells(mesh, "smoothing filters")
    n_iter = checked_count(n_iter, "n_iter")
    _require_between("relaxation_factor", factors[0], 0)
    _require_between("convergence", convergence, 0)
    _require_between("feature_angle", feature_angle, 0, 180)
    weightings = ("cotangent", "uniform") if source == "points" else ("uniform",)
    require_choice(weighting, f"weighting on {source}", weightings)
    angle, dtype = feature_angle if preserve_features else None, mean_dtype(values.dtype)
    real = torch.promote_types(dtype.to_real(), torch.float32)
    if source == "points":
        stencil = point_stencil(mesh)
        weights = _point_weights(mesh, stencil, weighting, real)
        held = _held_points(mesh, preserve_boundaries, angle)
    else:
        stencil = cell_stencil(mesh, 1)
        weights = _cell_weights(mesh, stencil, angle, real)
        held = torch.zeros(stencil.n_own, dtype=torch.bool, device=mesh.device)
        if preserve_boundaries:
            held |= unwrap(get_boundary_cells(mesh), stencil.layout)
    relax = relaxation(stencil, weights, held, [float(x) for x in factors], n_iter, convergence)
    return on_columns(relax, stencil, values, dtype)


def smooth_laplacian(
    mesh: Mesh,
    n_iter: int = 20,
    relaxation_factor: float = 0.01,
    convergence: float = 0.0,
    feature_angle: float = 45.0,
    preserve_boundaries: bool = True,
    preserve_features: bool = False,
    *,
    weighting: str = "cotangent",
) -> Mesh:
    """Move all points at once by `x += relaxation_factor · Σw(x_j - x) / Σw`, `n_iter` times.

    Parameters
    ----------
    n_iter : int
    relaxation_factor : float
        Stable up to 1.
    convergence : float
        Stop after an iteration that moves every point, on every rank, less than this length.
    feature_angle : float
        In degrees: how far a surface or curve must bend for a crease or a corner.
    preserve_boundaries, preserve_features : bool
        Whether to hold the points on the boundary, and those on creases, corners and junctions.
    weighting : "cotangent" or "uniform"
        The input's cotangent weights, clipped to [0, 10], leave a flat Delaunay mesh as it is.
        Curves and tetrahedra have theirs clipped at 0 alone. Uniform weights also even out cells.

    Returns
    -------
    Mesh
        With new points, and the same cells and data. Each iteration sends the ghost points once,
        and one number if `convergence` is set.
    """
    options = convergence, feature_angle, preserve_boundaries, preserve_features, weighting
    points = _smoothed(mesh, mesh.points, "points", [relaxation_factor], n_iter, *options)
    return mesh.replace(points=points)


def smooth_taubin(
    mesh: Mesh,
    n_iter: int = 20,
    relaxation_factor: float = 0.5,
    convergence: float = 0.0,
    feature_angle: float = 45.0,
    preserve_boundaries: bool = True,
    preserve_features: bool = False,
    *,
    weighting: str = "cotangent",
    pass_band: float = 0.1,
) -> Mesh:
    """Smooth with little shrinkage: each iteration is a Laplacian step by λ, then one by μ < -λ.

    λ is `relaxation_factor`, and `1/λ + 1/μ = pass_band`. Shapes whose frequency, from 0 to 2, is
    below `pass_band` are kept, and rougher ones fade. The other options are those of
    `smooth_laplacian`. Each of an iteration's two steps sends the ghost points once.
    """
    _require_between("relaxation_factor", relaxation_factor, 0)
    _require_between("pass_band", pass_band, 0, 2)
    if pass_band * relaxation_factor >= 1:
        raise MeshValueError(
            f"pass_band × relaxation_factor must be under 1, got {pass_band} × {relaxation_factor}"
        )
    factors = relaxation_factor, relaxation_factor / (pass_band * relaxation_factor - 1)
    options = convergence, feature_angle, preserve_boundaries, preserve_features, weighting
    return mesh.replace(points=_smoothed(mesh, mesh.points, "points", factors, n_iter, *options))


def smooth_field(
    mesh: Mesh,
    field: Field,
    n_iter: int = 20,
    relaxation_factor: float = 0.5,
    convergence: float = 0.0,
    feature_angle: float = 45.0,
    preserve_boundaries: bool = False,
    preserve_features: bool = False,
    *,
    weighting: str | None = None,
    data_source: str | None = None,
) -> Tensor:
    """Relax a point or cell field as `smooth_laplacian` does points. The mesh stays as it is.

    Parameters
    ----------
    field : key, or (n, ...) tensor
    convergence : float
        In the field's units: the norm of a row's change.
    preserve_boundaries : bool
        Whether to hold the values at boundary points, or on boundary cells.
    preserve_features : bool
        Whether to hold the values at points on creases, or to keep cells from mixing across them.
    weighting : "cotangent", "uniform" or None
        By default cotangent for points. Cells weigh their facet neighbours uniformly.

    Returns
    -------
    (n, ...) tensor
        Of the field's dtype; integers give float64. Each iteration sends the ghost rows once.
    """
    values, source = resolve_field(mesh, field, data_source)
    if weighting is None:
        weighting = "cotangent" if source == "points" else "uniform"
    options = convergence, feature_angle, preserve_boundaries, preserve_features, weighting
    return _smoothed(mesh, values, source, [relaxation_factor], n_iter, *options)
