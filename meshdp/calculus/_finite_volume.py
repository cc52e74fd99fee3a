"""Gradients of cell fields by the finite-volume rules."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from meshdp.boundaries import get_boundary_mesh
from meshdp.calculus._cell_stencils import face_stencil, side_stencil
from meshdp.calculus._fit import fit_weights
from meshdp.core.cells import MeshBase, as_tensor, bare, cached_geometry, cell_layout, cell_rows
from meshdp.core.fields import aggregated
from meshdp.core.kernels import Fused, empty, launch, wide_dtype
from meshdp.core.operators import Operator
from meshdp.core.polytopes import (
    SIDE_KERNELS,
    Block,
    joins_of,
    measures_of,
    n_outer_sides,
    side_measures,
    sides_of,
    wide_points,
)
from meshdp.core.rows import by_row
from meshdp.core.simplices import cross, dot, length, safe_divide, unit
from meshdp.core.tensor import for_each_row, is_sharded, place, row_ids, select_rows
from meshdp.errors import MeshValueError
from meshdp.faces import baffle_sides
from meshdp.geometry import area_vectors, cell_areas, cell_normals


def fit_inputs(mesh: MeshBase, intrinsic: bool) -> tuple[Tensor, Tensor, bool, Tensor]:
    """What `fit_weights` takes after the stencil."""
    sizes, centres = measures_of(mesh)
    d, n_dims = mesh.n_manifold_dims, mesh.n_spatial_dims
    is_layer = (n_outer_sides(mesh) > 1) & (sides_of(mesh).counts() > d + 1)
    normals = (
        Fused(unit)(sizes)
        if mesh.codimension
        else centres.new_zeros(1, n_dims).expand(len(centres), -1)
    )
    return centres[:, :n_dims], normals, intrinsic, is_layer


@cached_geometry
def fitted_gradient(mesh: MeshBase, intrinsic: bool) -> Operator:
    stencil = face_stencil(mesh)
    weights = fit_weights(mesh, stencil, *fit_inputs(mesh, intrinsic))
    return Operator(stencil, weights.unsqueeze(2), on_differences=True)


def _gauss_formula(
    block: Block, corners: Tensor, sizes: Tensor, centres: Tensor, beyond: Tensor, is_inner: Tensor
) -> Tensor:
    """For each side, its area vector over the volume, times the share that the far value has in it.

    That share is by the two centroids' distances along the normal, and 1 on the boundary.
    """
    vectors, middles = side_measures(block, corners, sizes)
    near, far = (dot(vectors, x - middles).abs() for x in (block.of_cell(centres), beyond))
    shares = torch.where(is_inner[:, None], safe_divide(near, near + far), 1)
    return vectors * safe_divide(shares, block.of_cell(length(sizes))[:, None])


def gauss_gradient(mesh: MeshBase) -> Operator:
    """With each boundary face at its cell's value."""
    operator = _gauss_gradient(mesh)
    if (is_baffle := baffle_sides(mesh)) is None:
        return operator
    weights = Fused(lambda x: x.masked_fill(is_baffle[:, None, None], 0))(operator.weights)
    return replace(operator, weights=weights)


@cached_geometry
def _gauss_gradient(mesh: MeshBase) -> Operator:
    """A cell's area vectors add up to zero, so the sum over its faces can be one of differences."""
    stencil, sides, (sizes, centres) = side_stencil(mesh), sides_of(mesh), measures_of(mesh)

    def kernel(
        points: Tensor, sizes: Tensor, centres: Tensor, beyond: Tensor, across: Tensor
    ) -> Tensor:
        out = empty((sides.layout.n_local, 3), points.dtype, points.device)
        launch(
            SIDE_KERNELS.gauss_weights,
            sides.n_cells,
            table=sides.table,
            points=points,
            sizes=sizes,
            centres=centres,
            beyond=beyond,
            across=across,
            out=out,
            grain=2048,
        )
        return out

    inputs = sizes, centres, stencil.at_columns(centres), joins_of(mesh).uses != 1
    weights = sides.evaluate(_gauss_formula, kernel, wide_points(mesh), *inputs)
    return Operator(stencil, weights[:, : mesh.n_spatial_dims, None], on_differences=True)


def boundary_gradient(mesh: MeshBase, values: Tensor, given: Any) -> Tensor:
    """What values on the boundary faces add to the gradient that has the cells' own values
    there."""
    wide = bare(mesh, mesh.points.double())
    rim = get_boundary_mesh(wide.with_data(cell_data={"source_cell": row_ids(cell_rows(mesh))}))
    cells, faces = rim.cell_data["source_cell"], cell_layout(rim)
    given = as_tensor(given, "boundary_values").to(mesh.device)
    if given.shape != (faces.total, *values.shape[1:]):
        if is_sharded(given) or given.shape not in ((), values.shape[1:]):
            raise MeshValueError(
                f"boundary_values must be one value, or have a row for each cell of "
                f"get_boundary_mesh(), as {(faces.total, *values.shape[1:])}; got "
                f"{tuple(given.shape)}"
            )
        given = given.to(wide_dtype(values.dtype))
    inside = select_rows(values, cells).to(wide_dtype(values.dtype))
    jumps = (
        place(given, faces) if given.ndim == inside.ndim else for_each_row(given, inside)
    ) - inside
    if mesh.codimension:  # an edge's vector lies in its polygon's plane
        ends = select_rows(wide.points, rim.cells)
        vectors = cross(ends[:, 1] - ends[:, 0], select_rows(cell_normals(wide), cells))
    else:
        vectors = area_vectors(rim)
    weights = safe_divide(vectors, select_rows(cell_areas(wide), cells)[:, None])
    terms = jumps.unsqueeze(1)
    return aggregated(
        terms * by_row(weights, terms.expand(-1, weights.shape[1], *jumps.shape[1:])),
        cells,
        cell_rows(mesh),
        how="sum",
    )
