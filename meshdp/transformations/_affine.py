"""Affine maps of points, and of the fields that turn with them. No rows are sent."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from meshdp.core import require_choice
from meshdp.core.cells import (
    A,
    B,
    DomainBase,
    MeshBase,
    Polytopes,
    as_parameter,
    bare,
    by_part,
    cells_of,
    face_fields_of,
    fields_of,
    first_part,
    groups_of,
    keys_by_part,
    map_parts,
    rebuilt,
    record_of,
    require_cells,
    resolve_field,
    rim_of,
)
from meshdp.core.comm import is_compiling
from meshdp.core.fields import GROUPS, Field, opposite
from meshdp.core.tensor import map_rows
from meshdp.errors import MeshTypeError, MeshValueError
from meshdp.fields import ROW_GROUPS, component_sets, has_shapes, require_slope_free, with_points
from meshdp.transformations._faces import faces_under, turned_over
from meshdp.transformations._turning import Affine, Turning, turned_group


def reversed_cells(cells: Any, n_points: int) -> Any:
    """With the opposite winding, but for curved solids whose type has no mirror image."""
    if isinstance(cells, Tensor):
        return torch.cat([cells[:, :-2], cells[:, -2:].flip(1)], 1)
    return Polytopes.of(cells.own.reversed(), cells.layout, cells.dim, n_points)


def _orientation_under(mesh: MeshBase, affine: Affine, is_reversed: bool) -> str | None:
    """A hypersurface keeps its side. So does a curve in the xy plane, while it stays there."""
    known, matrix, n = record_of(mesh).orientation, affine.matrix, mesh.n_manifold_dims + 1
    if known is None or matrix is None:
        return known
    is_square = len(matrix) == matrix.shape[1]
    if is_square and not (mesh.codimension and has_shapes(mesh, "point_data")):
        return known
    if is_compiling():
        return known if is_square and mesh.codimension == 1 else None
    matrix = matrix.detach()
    if n > min(matrix.shape) or matrix[n:, :n].abs().sum() > 1e-12 * matrix.abs().sum():
        return None
    sign = torch.linalg.slogdet(matrix[:n, :n]).sign
    return None if sign == 0 else opposite(known) if bool(sign < 0) != is_reversed else known


def _mapped_mesh(mesh: B, affine: Affine, turning: Sequence[Turning], may_mirror: bool) -> B:
    matrix, cells, is_reversed = affine.matrix, cells_of(mesh), False
    if may_mirror and mesh.n_manifold_dims and matrix is not None and len(matrix) == len(matrix.T):
        is_mirror = torch.linalg.slogdet(matrix.detach()).sign < 0
        if is_compiling():
            cells = torch.where(is_mirror, reversed_cells(cells, mesh.n_points), cells)
        elif is_reversed := bool(is_mirror):
            cells = reversed_cells(cells, mesh.n_points)
    points = (
        map_rows(affine.on_points, mesh.points) if affine.on_points else affine.places(mesh.points)
    )
    shape = bare(mesh, points.to(mesh.points.dtype), cells)
    data = {n: turned_group(mesh, shape, n, affine, which) for n, which in zip(GROUPS, turning)}
    record = record_of(mesh)._replace(orientation=_orientation_under(mesh, affine, is_reversed))
    has_faces = len(matrix) == matrix.shape[1] if matrix is not None else True
    faces = faces_under(mesh, shape, affine, turning[1], is_reversed) if has_faces else {}
    return rebuilt(shape, record=record, **data, **faces)


def mapped(
    mesh: A, affine: Affine, turning: Sequence[Turning] = (None,) * 3, may_mirror: bool = False
) -> A:
    """A mesh or a domain under the map. With `may_mirror`, a mirror reverses the cells too."""
    if not isinstance(mesh, DomainBase):
        return _mapped_mesh(cast(Any, mesh), affine, turning, may_mirror)
    chosen: list[Mapping[str, Any]] = [
        dict.fromkeys(groups_of(mesh, name), which)
        if which is None or isinstance(which, bool)
        else keys_by_part(mesh, name, which)
        for name, which in zip(GROUPS, turning)
    ]
    domain = map_parts(
        mesh, lambda name, x: _mapped_mesh(x, affine, [which[name] for which in chosen], may_mirror)
    )
    return cast(A, domain.with_data(turned_group(mesh, domain, GROUPS[2], affine, chosen[2][""])))


def _vector(mesh: MeshBase | DomainBase, value: Any, name: str) -> Tensor:
    return as_parameter(first_part(mesh), value, name, (mesh.n_spatial_dims,))


def translate(mesh: A, offset: Any) -> A:
    """Add `offset` (D,) to every point, and to every field that is a position."""
    return mapped(mesh, Affine(None, offset=_vector(mesh, offset, "offset"), factor=1.0))


def displace(mesh: A, displacement: Field | Mapping[str, Field]) -> A:
    """Add a point field (N, D), given as a tensor or key, to the points.

    A domain takes a key that every part has, or a dict with a field for each part that moves.
    """
    if not isinstance(mesh, DomainBase):
        return _displaced(mesh, displacement)
    if isinstance(displacement, Tensor):
        raise MeshTypeError("a domain's displacement is a key, or a dict of fields by part")
    if not isinstance(displacement, Mapping):
        return mesh.apply_to_meshes(lambda part: _displaced(part, displacement))
    given = by_part(mesh, displacement, "displacement")
    return map_parts(mesh, lambda n, part: _displaced(part, given[n]) if n in given else part)


def _displaced(mesh: B, displacement: Any) -> B:
    values, _ = resolve_field(mesh, displacement, "points")
    if values.shape != mesh.points.shape:
        raise MeshValueError(
            f"displacement must have shape {tuple(mesh.points.shape)}, got {tuple(values.shape)}"
        )
    require_slope_free(mesh, values)
    return with_points(mesh, (mesh.points + values).to(mesh.points.dtype))


def transform(
    mesh: A,
    matrix: Any,
    *,
    transform_point_data: Turning = None,
    transform_cell_data: Turning = None,
    transform_global_data: Turning = None,
) -> A:
    """Map the points by `points @ matrix.T`, and each field by the rule of its kind.

    Vectors and tensors turn and mirror with the mesh, but aren't stretched. Positions move as the
    points do, normals stay normal, and measures grow with their cells.

    Parameters
    ----------
    matrix : (D', D)
        A mirror (negative determinant) also reverses each cell's winding, so that normals
        stay outward.
    transform_point_data, transform_cell_data, transform_global_data : bool, keys, or dict of bools
        Overrides the kinds: exactly these fields are mapped, vectors as A v and tensors as A T A^T,
        stretch included. True takes every float field that has the shape of one. The areas,
        normals and centroids that meshdp stored follow the mesh in any case, as do measures. In a
        domain, a key stands for that field in whichever parts have it.
    """
    matrix = as_parameter(first_part(mesh), matrix, "matrix")
    if matrix.ndim != 2 or matrix.shape[1] != mesh.n_spatial_dims:
        raise MeshValueError(
            f"matrix must have shape (D', {mesh.n_spatial_dims}), got {tuple(matrix.shape)}"
        )
    turning = transform_point_data, transform_cell_data, transform_global_data
    return mapped(mesh, Affine(matrix), turning, may_mirror=True)


def rotation_matrix(mesh: MeshBase, angle: Any, axis: Any) -> Tensor:
    angle = as_parameter(mesh, angle, "angle", ())
    cos, sin = angle.cos(), angle.sin()
    if mesh.n_spatial_dims == 2 and axis is None:
        return torch.stack([cos, -sin, sin, cos]).view(2, 2)
    if mesh.n_spatial_dims != 3 or axis is None:
        raise MeshValueError("rotate takes an axis in 3D and none in 2D; otherwise use transform")
    identity = torch.eye(3, dtype=torch.float64, device=mesh.device)
    if isinstance(axis, str):
        require_choice(axis, "axis", ("x", "y", "z"))
        axis = identity["xyz".index(axis)]
    axis = as_parameter(mesh, axis, "axis", (3,))
    if not is_compiling() and not axis.norm() > 0:
        raise MeshValueError(f"axis must have a length, got {axis.tolist()}")
    axis = axis / axis.norm()
    cross = torch.linalg.cross(identity, axis.expand(3, 3))
    return cos * identity + sin * cross + (1 - cos) * torch.outer(axis, axis)


def rotate(
    mesh: A,
    angle: Any,
    axis: Any = None,
    center: Any = None,
    *,
    transform_point_data: Turning = None,
    transform_cell_data: Turning = None,
    transform_global_data: Turning = None,
) -> A:
    """Rotate by `angle` radians, right-handed, about `center` (the origin by default).

    `axis` is a vector, "x", "y" or "z" in 3D, and None in 2D. For fields see `transform`.
    """
    turning = transform_point_data, transform_cell_data, transform_global_data
    matrix = rotation_matrix(first_part(mesh), angle, axis)
    center = None if center is None else _vector(mesh, center, "center")
    return mapped(mesh, Affine(matrix, center, factor=1.0, turn=matrix), turning)


def scale(
    mesh: A,
    factor: Any,
    center: Any = None,
    *,
    transform_point_data: Turning = None,
    transform_cell_data: Turning = None,
    transform_global_data: Turning = None,
) -> A:
    """Scale by one factor, or one for each axis, about `center` (the origin by default).

    For mirrors and fields see `transform`.
    """
    factors = factor if isinstance(factor, (list, tuple)) else [factor]
    is_positive = all(isinstance(x, (int, float)) and x > 0 for x in factors)
    factor = as_parameter(first_part(mesh), factor, "factor", (), (mesh.n_spatial_dims,))
    turning = transform_point_data, transform_cell_data, transform_global_data
    matrix = torch.diag(factor.expand(mesh.n_spatial_dims))
    center = None if center is None else _vector(mesh, center, "center")
    turn = torch.diag(1 - 2 * (matrix.detach().diagonal() < 0).double())
    affine = Affine(matrix, center, None, None if factor.ndim else factor.abs(), turn)
    affine.is_upright = is_positive
    return mapped(mesh, affine, turning, may_mirror=not is_positive)


def flip_normals(mesh: B) -> B:
    """Reverse the winding of every cell, and so the normals, fluxes and orientation."""
    require_cells(mesh, "normals")
    record = record_of(mesh)
    if mesh.codimension:
        record = record._replace(orientation=opposite(record.orientation))
    cells = reversed_cells(cells_of(mesh), mesh.n_points)
    flipped = rebuilt(
        mesh, cells=cells, record=record, **turned_over(mesh, rim_of(mesh), face_fields_of(mesh))
    )
    for group in ROW_GROUPS if mesh.codimension else ():
        parts = [
            p for paths, kind in component_sets(mesh, group) if kind == "normal" for p in paths
        ]
        for path, x, traits in fields_of(mesh, group):
            if traits.kind in ("normal", "flux") or path in parts:
                getattr(flipped, group).set(path, -x)
    return flipped
