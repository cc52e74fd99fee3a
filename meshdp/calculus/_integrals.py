"""Integrals of fields, in plain torch on the global view."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from meshdp._arguments import require_choice
from meshdp.errors import MeshValueError
from meshdp.fields._access import Field, mean_dtype, resolve_field, select_rows, wide_dtype
from meshdp.geometry._quantities import require_hypersurface

if TYPE_CHECKING:
    from meshdp.mesh import Mesh

_NAN_POLICIES = ("propagate", "omit", "raise")


def result_dtype(mesh: Mesh, values: Tensor) -> torch.dtype:
    """The wider of the points' and the field's dtypes. Integers count as float64."""
    return torch.promote_types(mesh.points.dtype, mean_dtype(values.dtype))


def require_cells(mesh: Mesh, what: str) -> None:
    if mesh.n_manifold_dims == 0:
        raise MeshValueError(f"{what} need segments, triangles or tetrahedra, not a point cloud")


def require_vectors(mesh: Mesh, values: Tensor, what: str) -> None:
    if values.shape[1:2] != (mesh.n_spatial_dims,):
        raise MeshValueError(
            f"{what} needs a field of shape (n, {mesh.n_spatial_dims}, ...), "
            f"got {tuple(values.shape)}"
        )


def area_vectors(mesh: Mesh) -> Tensor:
    """(M, D) normals times areas, in float64, so that they cancel over a closed surface."""

    def build() -> Tensor:
        wide = mesh.replace(points=mesh.points.double(), point_data={}, cell_data={})
        return wide.cell_normals * wide.cell_areas.unsqueeze(1)

    return mesh._geometry("area_vectors", build)


def at_corners(mesh: Mesh, values: Tensor) -> Tensor:
    """(M, d + 1, ...) from a point field, in the dtype of sums."""
    return select_rows(values, mesh.cells).to(wide_dtype(values.dtype))


def _cell_means(mesh: Mesh, values: Tensor, source: str, nan_policy: str) -> Tensor:
    require_choice(nan_policy, "nan_policy", _NAN_POLICIES)
    on_points = source == "points"
    means = at_corners(mesh, values).mean(1) if on_points else values.to(wide_dtype(values.dtype))
    if nan_policy == "raise" and (count := int(means.isnan().sum())):
        raise MeshValueError(f"the field has {count} NaN values on its cells")
    return means


def _weighted_sum(means: Tensor, weights: Tensor) -> Tensor:
    return (means * weights.reshape(*weights.shape, *[1] * (means.ndim - weights.ndim))).sum(0)


def integrate(
    mesh: Mesh, field: Field, data_source: str | None = None, *, nan_policy: str = "propagate"
) -> Tensor:
    """The integral of a field over the mesh.

    Exact for a cell field that is constant, or a point field that is linear, on each cell.

    Parameters
    ----------
    field : key, or (n, ...) tensor
    data_source : "points", "cells" or None
        None takes whichever matches.
    nan_policy : "propagate", "omit" or "raise"
        "omit" leaves out, for each component, the cells on which it has a NaN.

    Returns
    -------
    (...) tensor
        Summed in float64, and the same on every rank. Only ghost rows and the sum are sent.
    """
    require_cells(mesh, "integrals")
    values, source = resolve_field(mesh, field, data_source)
    means = _cell_means(mesh, values, source, nan_policy)
    if nan_policy == "omit":
        means = means.masked_fill(means.isnan(), 0)
    return _weighted_sum(means, mesh.cell_areas.double()).to(result_dtype(mesh, values))


def integrate_flux(
    mesh: Mesh, field: Field, data_source: str | None = None, *, nan_policy: str = "propagate"
) -> Tensor:
    """The integral of `field · normal` over a surface in 3D or a curve in 2D.

    Parameters
    ----------
    field : key, or (n, D, ...) tensor
        The normal contracts with its first index, as the derivative does in `divergence`.
    data_source, nan_policy
        As for `integrate`. "omit" leaves out a cell if any component of its vector is NaN.

    Returns
    -------
    (...) tensor
        Positive for a flow along the normals, and the same on every rank.
    """
    require_hypersurface(mesh, "fluxes")
    values, source = resolve_field(mesh, field, data_source)
    require_vectors(mesh, values, "a flux")
    means = _cell_means(mesh, values, source, nan_policy)
    if nan_policy == "omit":
        means = means.masked_fill(means.isnan().any(1, keepdim=True), 0)
    return _weighted_sum(means, area_vectors(mesh)).sum(0).to(result_dtype(mesh, values))
