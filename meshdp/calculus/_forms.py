"""Discrete exterior calculus. A k-form holds its integral over each point, edge, face or cell."""

from itertools import combinations

import torch
from torch import Tensor

from meshdp.calculus._laplacian import require_neighbours
from meshdp.calculus._polytope_forms import incidence, part_uses, point_table, star
from meshdp.core import checked_count
from meshdp.core.cells import (
    MeshBase,
    bare,
    cached_geometry,
    cached_topology,
    cell_layout,
    corner_halo,
    has_polytopes,
    point_layout,
    require_cells,
)
from meshdp.core.fields import mean_dtype, on_columns
from meshdp.core.kernels import Fused, wide_dtype
from meshdp.core.rows import Halo, Layout, by_row, take_rows
from meshdp.core.simplices import couplings, measure, safe_divide, shape_gradients
from meshdp.core.tensor import is_sharded, map_rows, place, row_ids, unwrap, wrap
from meshdp.core.topology import faces_of
from meshdp.errors import MeshTypeError, MeshValueError
from meshdp.geometry import cell_areas, point_areas


def simplices(mesh: MeshBase, degree: int) -> Tensor:
    """(n, k): the point ids of the oriented simplices that a form's rows belong to.

    They are the points for degree 0, and the cells for degree d. In between they are the distinct
    faces, with ascending vertices, in lexicographic order. k is degree + 1.

    Polygons and polyhedra are not split. Their faces are those of `get_facet_mesh`, and a face or
    cell with fewer points than the largest is followed by -1.
    """
    degree = checked_count(degree, "degree", 0, mesh.n_manifold_dims)
    if degree == 0:
        return row_ids(mesh.points).unsqueeze(1)
    if has_polytopes(mesh):
        return point_table(mesh, degree)
    if degree == mesh.n_manifold_dims:
        return mesh.cells
    faces = faces_of(mesh, degree + 1)
    return wrap(faces.vertices.clone(), faces.layout)


def _layout(mesh: MeshBase, degree: int) -> Layout:
    if degree == 0:
        return point_layout(mesh)
    if degree == mesh.n_manifold_dims:
        return cell_layout(mesh)
    return (
        part_uses(mesh, degree).halo if has_polytopes(mesh) else faces_of(mesh, degree + 1)
    ).layout


def _checked_form(mesh: MeshBase, form: Tensor, degree: int) -> Tensor:
    if not isinstance(form, Tensor):
        raise MeshTypeError(f"a form is a tensor, got {type(form).__name__}")
    if is_sharded(form) and not mesh.is_sharded:
        raise MeshValueError("the form is sharded, but the mesh is dense")
    layout = _layout(mesh, degree)
    if form.shape[:1] != (layout.total,):
        raise MeshValueError(
            f"a {degree}-form on this mesh has {layout.total} rows, got shape {tuple(form.shape)}"
        )
    return place(form.to(mesh.device), layout)


@cached_topology
def _incidence(mesh: MeshBase, degree: int) -> tuple[Halo, Tensor]:
    """For each own simplex of the next degree, its facets and their signs in its boundary."""
    upper = (
        mesh
        if degree + 1 == mesh.n_manifold_dims
        else bare(mesh, cells=simplices(mesh, degree + 1))
    )
    if degree == 0:
        return corner_halo(upper), torch.tensor([[-1, 1]], dtype=torch.int8, device=mesh.device)
    facets = faces_of(upper, degree + 1)
    return facets.halo, facets.cell_signs


def _signed_sums(mesh: MeshBase, degree: int, transpose: bool) -> Fused:
    if degree and has_polytopes(mesh):
        (halo, signs, rows), n = incidence(mesh, degree), _layout(mesh, degree + 1).n_local
        if transpose:
            return Fused(lambda x: take_rows(x, rows) * by_row(signs, x), writes=[halo])
        return Fused(
            lambda x: x.new_zeros(n, *x.shape[1:]).index_add(0, rows, x * by_row(signs, x)),
            reads=[halo],
        )
    halo, signs = _incidence(mesh, degree)
    if transpose:
        return Fused(lambda x: x.unsqueeze(1) * signs[(..., *[None] * (x.ndim - 1))], writes=[halo])
    return Fused(lambda x: (x * signs[(..., *[None] * (x.ndim - 2))]).sum(1), reads=[halo])


def exterior_derivative(
    mesh: MeshBase, form: Tensor, degree: int = 0, *, transpose: bool = False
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
    require_neighbours(mesh, "an exterior derivative")
    require_cells(mesh, "exterior derivatives")
    degree = checked_count(degree, "degree", 0, mesh.n_manifold_dims - 1)
    form = _checked_form(mesh, form, degree + transpose)
    is_exact = mean_dtype(form.dtype) != form.dtype
    own = unwrap(form).to(torch.int64 if is_exact else wide_dtype(form.dtype))
    out = _signed_sums(mesh, degree, transpose)(own)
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


@cached_geometry
def _dual_ratios(mesh: MeshBase, degree: int) -> Tensor:
    d = mesh.n_manifold_dims
    if degree == 0:
        return point_areas(mesh)
    if degree == d:
        return map_rows(lambda x: safe_divide(torch.ones_like(x), x.double()), cell_areas(mesh))
    if degree not in (1, d - 1):
        raise MeshValueError(f"the Hodge star takes degree 0, 1, {d - 1} or {d}, got {degree}")
    faces, ratios = faces_of(mesh, degree + 1).halo, _edge_ratios if degree == 1 else _facet_ratios
    sums = Fused(ratios, reads=[corner_halo(mesh)], writes=[faces])(unwrap(mesh.points))
    return wrap(sums, faces.layout)


def hodge_star(mesh: MeshBase, form: Tensor, degree: int = 0, *, inverse: bool = False) -> Tensor:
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

    Notes
    -----
    On the edges and faces of polygons and polyhedra, no such ratio suits a cell that is skewed. So
    there the star also mixes the rows of each cell, which sends ghost rows, and its inverse is an
    iterative solve.
    """
    require_neighbours(mesh, "a Hodge star")
    require_cells(mesh, "Hodge stars")
    degree = checked_count(degree, "degree", 0, mesh.n_manifold_dims)
    form = _checked_form(mesh, form, degree)
    dtype = torch.promote_types(mesh.points.dtype, mean_dtype(form.dtype))
    if 0 < degree < mesh.n_manifold_dims and has_polytopes(mesh):
        layout = _layout(mesh, degree)
        return on_columns(star(mesh, degree, inverse), form, layout, layout, dtype)
    ratios = by_row(_dual_ratios(mesh, degree), form)
    return (safe_divide(form, ratios) if inverse else form * ratios).to(dtype)
