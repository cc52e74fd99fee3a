"""Integrals of fields, in plain torch on the global view."""

from torch import Tensor

from meshdp.core import require_choice
from meshdp.core.cells import (
    MeshBase,
    PolytopeMesh,
    require_cells,
    require_hypersurface,
    require_vectors,
    resolve_field,
    result_dtype,
)
from meshdp.core.fields import Field
from meshdp.core.kernels import wide_dtype
from meshdp.core.polytopes import at_centroids
from meshdp.core.rows import by_row
from meshdp.core.tensor import select_rows, total
from meshdp.errors import MeshValueError
from meshdp.geometry import area_vectors, cell_areas

_NAN_POLICIES = ("propagate", "omit", "raise")


def at_corners(mesh: MeshBase, values: Tensor) -> Tensor:
    """(M, d + 1, ...) from a point field, in the dtype of sums.

    A polygon or polyhedron has one row there instead, with the value at its centroid.
    """
    if isinstance(mesh, PolytopeMesh):
        return at_centroids(mesh, values).unsqueeze(1)
    return select_rows(values, mesh.cells).to(wide_dtype(values.dtype))


def _cell_means(mesh: MeshBase, values: Tensor, source: str, nan_policy: str) -> Tensor:
    require_choice(nan_policy, "nan_policy", _NAN_POLICIES)
    on_points = source == "points"
    means = at_corners(mesh, values).mean(1) if on_points else values.to(wide_dtype(values.dtype))
    if nan_policy == "raise" and (count := int(means.isnan().sum())):
        raise MeshValueError(f"the field has {count} NaN values on its cells")
    return means


def integrate(
    mesh: MeshBase,
    field: Field,
    data_source: str | None = None,
    *,
    nan_policy: str = "propagate",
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
    return total(means * by_row(cell_areas(mesh).double(), means)).to(result_dtype(mesh, values))


def integrate_flux(
    mesh: MeshBase,
    field: Field,
    data_source: str | None = None,
    *,
    nan_policy: str = "propagate",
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
    return total(means * by_row(area_vectors(mesh), means)).sum(0).to(result_dtype(mesh, values))
