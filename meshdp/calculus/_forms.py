"""Discrete exterior calculus. A k-form holds its integral over each k-simplex."""

from __future__ import annotations

from itertools import combinations
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from meshdp._arguments import checked_count
from meshdp.calculus._elements import couplings, shape_gradients
from meshdp.calculus._integrals import require_cells
from meshdp.errors import MeshTypeError, MeshValueError
from meshdp.fields._access import mean_dtype, wide_dtype
from meshdp.geometry._simplex import measure, safe_divide
from meshdp.kernels._fused import Fused
from meshdp.neighbors._faces import faces_of
from meshdp.sharded._collectives import linear_map
from meshdp.sharded._halo import Halo
from meshdp.sharded._layout import Layout
from meshdp.sharded._placement import is_sharded, map_rows, place, row_ids, unwrap, wrap

if TYPE_CHECKING:
    from meshdp.mesh import Mesh


def simplices(mesh: Mesh, degree: int) -> Tensor:
    """(n, degree + 1): the point ids of the oriented simplices that a form's rows belong to.

    They are the points for degree 0, and the cells for degree d. In between they are the distinct
    faces, with ascending vertices, in lexicographic order.
    """
    degree = checked_count(degree, "degree", 0, mesh.n_manifold_dims)
    if degree == 0:
        return row_ids(mesh.points).unsqueeze(1)
    if degree == mesh.n_manifold_dims:
        return mesh.cells
    faces = faces_of(mesh, degree + 1)
    return wrap(faces.vertices.clone(), faces.layout)


def _layout(mesh: Mesh, degree: int) -> Layout:
    if degree == 0:
        return mesh._point_layout
    return (
        mesh._cell_layout if degree == mesh.n_manifold_dims else faces_of(mesh, degree + 1).layout
    )


def _checked_form(mesh: Mesh, form: Tensor, degree: int) -> Tensor:
    if not isinstance(form, Tensor):
        raise MeshTypeError(f"a form is a tensor, got {type(form).__name__}")
    if is_sharded(form) and not mesh.is_sharded:
        raise MeshValueError("the form is sharded, but the mesh is dense")
    layout = _layout(mesh, degree)
    if form.shape[:1] != (layout.total,):
        raise MeshValueError(
            f"a {degree}-form on this mesh has {layout.total} rows, got shape {tuple(form.shape)}"
        )
    return place(form, layout)


def _incidence(mesh: Mesh, degree: int) -> tuple[Halo, Tensor]:
    """For each own simplex of the next degree, its facets and their signs in its boundary."""

    def build() -> tuple[Halo, Tensor]:
        upper = mesh
        if degree + 1 < mesh.n_manifold_dims:
            upper = mesh.replace(cells=simplices(mesh, degree + 1), point_data={}, cell_data={})
        if degree == 0:
            return upper._halo, torch.tensor([[-1, 1]], dtype=torch.int8, device=mesh.device)
        facets = faces_of(upper, degree + 1)
        return facets.halo, facets.cell_signs

    return mesh._topology(("incidence", degree), build)


def exterior_derivative(
    mesh: Mesh, form: Tensor, degree: int = 0, *, transpose: bool = False
) -> Tensor:
    """The signed sum of a form over the boundary of each simplex of the next degree.

    Parameters
    ----------
    form : (n, ...) tensor
        A row for each of `simplices(mesh, degree)`.
    degree : int
        From 0 to d - 1. On an edge (a, b), the derivative of a 0-form is `u[b] - u[a]`.
    transpose : bool
        Apply the transposed matrix, from degree + 1 to degree. Up to sign, that is the exterior
        derivative on the dual mesh.

    Returns
    -------
    (m, ...) tensor
        Integers give int64, exactly. Only ghost rows are sent.
    """
    require_cells(mesh, "exterior derivatives")
    degree = checked_count(degree, "degree", 0, mesh.n_manifold_dims - 1)
    form = _checked_form(mesh, form, degree + transpose)
    halo, signs = _incidence(mesh, degree)
    index, signs = halo.local_index, signs.view(*signs.shape, *[1] * (form.ndim - 1))

    def forth(rows: Tensor) -> Tensor:
        return (rows[index] * signs).sum(1)

    def back(rows: Tensor) -> Tensor:
        parts = (rows.unsqueeze(1) * signs).flatten(0, 1)
        return rows.new_zeros(halo.n_rows, *rows.shape[1:]).index_add_(0, index.reshape(-1), parts)

    is_exact = mean_dtype(form.dtype) != form.dtype
    own = unwrap(form).to(torch.int64 if is_exact else wide_dtype(form.dtype))
    if transpose:
        out = halo._collect(linear_map(own, back, forth))
    else:
        out = linear_map(halo._spread(own), forth, back)
    return wrap(out if is_exact else out.to(form.dtype), _layout(mesh, degree + 1 - transpose))


def _edge_ratios(corners: Tensor) -> Tensor:
    matrix = couplings(corners)
    return torch.stack([matrix[:, i, j] for i, j in combinations(range(corners.shape[1]), 2)], 1)


def _facet_ratios(corners: Tensor) -> Tensor:
    """The signed distance from the circumcentre to each facet, over the facet's measure."""
    gradients, arms = shape_gradients(corners), corners - corners[:, :1]
    centre = (gradients * (arms * arms).sum(2, keepdim=True)).sum(1, keepdim=True) / 2
    barycentric = 1 + (gradients * (centre - arms)).sum(2)
    scales = (gradients * gradients).sum(2) * measure(corners)[:, None] * (corners.shape[1] - 1)
    return safe_divide(barycentric, scales).flip(1)


def _dual_ratios(mesh: Mesh, degree: int) -> Tensor:
    d = mesh.n_manifold_dims
    if degree == 0:
        return mesh.point_areas
    if degree == d:
        return map_rows(lambda x: safe_divide(torch.ones_like(x), x.double()), mesh.cell_areas)
    if degree not in (1, d - 1):
        raise MeshValueError(f"the Hodge star takes degree 0, 1, {d - 1} or {d}, got {degree}")
    points, faces = mesh._halo, faces_of(mesh, degree + 1).halo
    ratios = _edge_ratios if degree == 1 else _facet_ratios

    def sums(rows: Tensor) -> Tensor:
        parts = ratios(rows.double()[points.local_index]).reshape(-1)
        return parts.new_zeros(faces.n_rows).index_add(0, faces.local_index.reshape(-1), parts)

    return faces.scatter_add(Fused(sums)(points.gather(mesh.points)))


def hodge_star(mesh: Mesh, form: Tensor, degree: int = 0, *, inverse: bool = False) -> Tensor:
    """A form times the ratio of each simplex's dual measure to its own.

    Parameters
    ----------
    form : (n, ...) tensor
        A row for each of `simplices(mesh, degree)`.
    degree : int
        The ratio is `point_areas` for 0, `1 / cell_areas` for d, and on edges the weights of
        `laplacian`. On the faces of tetrahedra, the dual edge joins the circumcentres. Where the
        mesh is not Delaunay, those of edges and faces can be zero or negative.
    inverse : bool
        Divide instead. A ratio of zero gives 0.

    Returns
    -------
    (n, ...) tensor
        The ratios are cached, and then nothing is sent.
    """
    require_cells(mesh, "Hodge stars")
    degree = checked_count(degree, "degree", 0, mesh.n_manifold_dims)
    form = _checked_form(mesh, form, degree)
    ratios = mesh._geometry(("hodge_star", degree), lambda: _dual_ratios(mesh, degree))
    ratios = ratios.reshape(len(ratios), *[1] * (form.ndim - 1))
    dtype = torch.promote_types(mesh.points.dtype, mean_dtype(form.dtype))
    return (safe_divide(form, ratios) if inverse else form * ratios).to(dtype)
