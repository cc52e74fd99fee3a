"""Affine maps of points, and of the fields that turn with them. No rows are sent."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from meshdp.core import require_choice, warn
from meshdp.core.cells import (
    A,
    B,
    DomainBase,
    MeshBase,
    Turning,
    as_parameter,
    by_part,
    cells_of,
    first_part,
    groups_of,
    is_directed,
    keys_by_part,
    map_parts,
    on_each_part,
    require_cells,
    resolve_field,
    reversed_cells,
    times_matrix,
    turned_fields,
    turned_group,
)
from meshdp.core.comm import is_compiling
from meshdp.core.fields import GROUPS, Field, key_name, leaves
from meshdp.core.tensor import for_each_row
from meshdp.errors import MeshTypeError, MeshValueError


def _warn_of_unturned(mesh: Any, matrix: Tensor, turning: Sequence[Turning]) -> None:
    if is_compiling():
        return
    if not (matrix.triu(1).any() or matrix.tril(-1).any() or (matrix.diagonal() < 0).any()):
        return  # a change of units
    is_domain = isinstance(mesh, DomainBase)
    for name, which in zip(GROUPS if is_domain else GROUPS[:2], turning):
        skip = int(name != "global_data")
        keys = {
            key_name(path): None
            for data in (groups_of(mesh, name).values() if is_domain else [getattr(mesh, name)])
            for path, x in leaves(data)
            if which is None and x.ndim <= 2 + skip and is_directed(x, skip, matrix.shape)
        }
        if keys:
            warn(
                f"{name} {', '.join(keys)} may be vectors or tensors, but did not turn with the "
                f"mesh. Pass transform_{name}=True, False or a list of keys."
            )


def _mapped(
    mesh: Any, matrix: Tensor, center: Any, turning: Sequence[Turning], may_mirror: bool = True
) -> Any:
    _warn_of_unturned(mesh, matrix, turning)
    if not isinstance(mesh, DomainBase):
        return _mapped_mesh(mesh, matrix, center, turning, may_mirror)
    chosen: list[Mapping[str, Any]] = [
        dict.fromkeys(groups_of(mesh, name), which)
        if which is None or isinstance(which, bool)
        else keys_by_part(mesh, name, which)
        for name, which in zip(GROUPS, turning)
    ]
    domain = map_parts(
        mesh,
        lambda name, part: _mapped_mesh(
            part, matrix, center, [which[name] for which in chosen], may_mirror
        ),
    )
    return domain.with_data(turned_group(mesh.global_data, "global_data", matrix, chosen[2][""]))


def _mapped_mesh(
    mesh: B, matrix: Tensor, center: Any, turning: Sequence[Turning], may_mirror: bool
) -> B:
    points, cells = mesh.points.double(), cells_of(mesh)
    if center is None:
        points = times_matrix(points, matrix)
    else:
        center = for_each_row(as_parameter(mesh, center, "center", (mesh.n_spatial_dims,)), points)
        points = times_matrix(points - center, matrix) + center
    d, is_square = mesh.n_manifold_dims, len(matrix) == matrix.shape[1]
    if may_mirror and d and is_square:
        is_mirror = torch.linalg.slogdet(matrix.detach()).sign < 0
        if is_compiling():
            cells = torch.where(is_mirror, reversed_cells(cells, mesh.n_points), cells)
        elif is_mirror:
            cells = reversed_cells(cells, mesh.n_points)
    data = turned_fields(mesh, matrix, turning)
    return mesh.replace(points=points.to(mesh.points.dtype), cells=cells, **data)


@on_each_part
def translate(mesh: B, offset: Any) -> B:
    """Add `offset` (D,) to every point."""
    offset = as_parameter(mesh, offset, "offset", (mesh.n_spatial_dims,))
    return mesh.replace(
        points=(mesh.points + for_each_row(offset, mesh.points)).to(mesh.points.dtype)
    )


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


def _displaced(mesh: Any, displacement: Any) -> Any:
    values, _ = resolve_field(mesh, displacement, "points")
    if values.shape != mesh.points.shape:
        raise MeshValueError(
            f"displacement must have shape {tuple(mesh.points.shape)}, got {tuple(values.shape)}"
        )
    return mesh.replace(points=(mesh.points + values).to(mesh.points.dtype))


def transform(
    mesh: A,
    matrix: Any,
    *,
    transform_point_data: Turning = None,
    transform_cell_data: Turning = None,
    transform_global_data: Turning = None,
) -> A:
    """Map the points by `points @ matrix.T`.

    Parameters
    ----------
    matrix : (D', D)
        A mirror (negative determinant) also reverses each cell's winding, so that normals
        stay outward.
    transform_point_data, transform_cell_data, transform_global_data : bool, keys, or dict of bools
        The fields that map as vectors (A v) and tensors (A T A^T). True takes every float field
        whose trailing dimensions are all D, and in 3D the tensors that files store flat: 9
        components, or 6 in the order xx, yy, zz, xy, yz, xz. If the first two are not given and the
        matrix turns or mirrors, such fields stay as they are, with a warning. In a domain, a key
        stands for that field in whichever parts have it, and global vectors are warned of too.
    """
    matrix = as_parameter(first_part(mesh), matrix, "matrix")
    if matrix.ndim != 2 or matrix.shape[1] != mesh.n_spatial_dims:
        raise MeshValueError(
            f"matrix must have shape (D', {mesh.n_spatial_dims}), got {tuple(matrix.shape)}"
        )
    turning = transform_point_data, transform_cell_data, transform_global_data
    return _mapped(mesh, matrix, None, turning)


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
    return _mapped(mesh, matrix, center, turning, may_mirror=False)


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
    return _mapped(mesh, matrix, center, turning, may_mirror=not is_positive)


def flip_normals(mesh: B) -> B:
    """Reverse the winding of every cell, and so its normal. Fields stay as they are."""
    require_cells(mesh, "normals")
    return mesh.replace(cells=reversed_cells(cells_of(mesh), mesh.n_points))
