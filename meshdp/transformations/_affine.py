"""Affine maps of points, and of the fields that turn with them. No rows are sent."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from tensordict import TensorDict
from torch import Tensor

from meshdp._arguments import require_choice
from meshdp.errors import MeshValueError
from meshdp.fields._access import (
    GROUPS,
    Field,
    Key,
    expand_keys,
    key_name,
    leaves,
    map_items,
    resolve_field,
    wide_dtype,
)
from meshdp.sharded._placement import full_tensor

if TYPE_CHECKING:
    from meshdp.mesh import Mesh

Turning = bool | Sequence[Key] | None


def as_parameter(mesh: Mesh, value: Any, name: str, *shapes: tuple[int, ...]) -> Tensor:
    """`value` as float64, with its gradient kept even inside a list."""
    if isinstance(value, (list, tuple)) and any(isinstance(x, Tensor) for x in value):
        value = torch.stack([as_parameter(mesh, x, name) for x in value])
    if isinstance(value, Tensor):
        value = full_tensor(value)
    tensor = torch.as_tensor(value, dtype=torch.float64, device=mesh.device)
    if shapes and tuple(tensor.shape) not in shapes:
        expected = " or ".join(map(str, shapes))
        raise MeshValueError(f"{name} must have shape {expected}, got {tuple(tensor.shape)}")
    return tensor


def _is_directed(x: Tensor, skip: int, n_dims: int) -> bool:
    is_float = x.is_floating_point() or x.is_complex()
    return is_float and x.ndim > skip and all(n == n_dims for n in x.shape[skip:])


def turned_fields(data: TensorDict, name: str, matrix: Tensor, which: Turning) -> Any:
    skip, n_dims = int(name != "global_data"), matrix.shape[1]
    if which is None or which is False:
        return data
    asked = None if which is True else expand_keys(data, which, name)

    def turn(path: tuple[str, ...], x: Tensor) -> Tensor:
        if asked is not None and path not in asked:
            return x
        if not _is_directed(x, skip, n_dims):
            if asked is None:
                return x
            raise MeshValueError(
                f"{name}[{key_name(path)}] can't turn as a vector or tensor in {n_dims}D: "
                f"it is {x.dtype} of shape {tuple(x.shape)}"
            )
        turned = x.to(wide_dtype(x.dtype))
        for _ in range(x.ndim - skip):  # each index in turn, until they are back in order
            turned = turned.movedim(skip, -1) @ matrix.T.to(turned.dtype)
        return turned.to(x.dtype)

    return map_items(data, turn)


def _warn_of_unturned(mesh: Mesh, turning: Sequence[Turning]) -> None:
    if torch.compiler.is_compiling():
        return
    for name, which in zip(GROUPS[:2], turning):
        keys = [
            key_name(path)
            for path, x in leaves(getattr(mesh, name))
            if which is None and x.ndim <= 3 and _is_directed(x, 1, mesh.n_spatial_dims)
        ]
        if keys:
            warnings.warn(
                f"{name} {', '.join(keys)} may be vectors or tensors, but did not turn with the "
                f"mesh. Pass transform_{name}=True, False or a list of keys.",
                stacklevel=3,
            )


def _mapped(
    mesh: Mesh, matrix: Tensor, center: Any, turning: Sequence[Turning], may_mirror: bool = True
) -> Mesh:
    points, cells = mesh.points.double(), mesh.cells
    if center is None:
        points = points @ matrix.T
    else:
        center = as_parameter(mesh, center, "center", (mesh.n_spatial_dims,))
        points = (points - center) @ matrix.T + center
    d = mesh.n_manifold_dims
    if (
        may_mirror
        and d
        and len(matrix) == matrix.shape[1]
        and torch.linalg.slogdet(matrix).sign < 0
    ):
        cells = torch.cat([cells[:, : d - 1], cells[:, d - 1 :].flip(1)], 1)
    data = {
        n: turned_fields(getattr(mesh, n), n, matrix, which) for n, which in zip(GROUPS, turning)
    }
    return mesh.replace(points=points.to(mesh.points.dtype), cells=cells, **data)


def translate(mesh: Mesh, offset: Any) -> Mesh:
    """Add `offset` (D,) to every point."""
    offset = as_parameter(mesh, offset, "offset", (mesh.n_spatial_dims,))
    return mesh.replace(points=(mesh.points + offset).to(mesh.points.dtype))


def displace(mesh: Mesh, displacement: Field) -> Mesh:
    """Add a point field (N, D), given as a tensor or key, to the points."""
    values, _ = resolve_field(mesh, displacement, "points")
    if values.shape != mesh.points.shape:
        raise MeshValueError(
            f"displacement must have shape {tuple(mesh.points.shape)}, got {tuple(values.shape)}"
        )
    return mesh.replace(points=(mesh.points + values).to(mesh.points.dtype))


def transform(
    mesh: Mesh,
    matrix: Any,
    *,
    transform_point_data: Turning = None,
    transform_cell_data: Turning = None,
    transform_global_data: Turning = None,
) -> Mesh:
    """Map the points by `points @ matrix.T`.

    Parameters
    ----------
    matrix : (D', D)
        A mirror (negative determinant) also swaps each cell's last two vertices, so that normals
        stay outward.
    transform_point_data, transform_cell_data, transform_global_data : bool or list of keys
        The fields that map as vectors (A v) and tensors (A T A^T). True takes every float field
        whose trailing dimensions are all D. If the first two are not given and the matrix is not
        diagonal, such fields stay as they are, with a warning.
    """
    matrix = as_parameter(mesh, matrix, "matrix")
    if matrix.ndim != 2 or matrix.shape[1] != mesh.n_spatial_dims:
        raise MeshValueError(
            f"matrix must have shape (D', {mesh.n_spatial_dims}), got {tuple(matrix.shape)}"
        )
    turning = transform_point_data, transform_cell_data, transform_global_data
    if matrix.triu(1).any() or matrix.tril(-1).any():
        _warn_of_unturned(mesh, turning)
    return _mapped(mesh, matrix, None, turning)


def rotation_matrix(mesh: Mesh, angle: Any, axis: Any) -> Tensor:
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
    if not torch.compiler.is_compiling() and not axis.norm() > 0:
        raise MeshValueError(f"axis must have a length, got {axis.tolist()}")
    axis = axis / axis.norm()
    cross = torch.linalg.cross(identity, axis.expand(3, 3))
    return cos * identity + sin * cross + (1 - cos) * torch.outer(axis, axis)


def rotate(
    mesh: Mesh,
    angle: Any,
    axis: Any = None,
    center: Any = None,
    *,
    transform_point_data: Turning = None,
    transform_cell_data: Turning = None,
    transform_global_data: Turning = None,
) -> Mesh:
    """Rotate by `angle` radians, right-handed, about `center` (the origin by default).

    `axis` is a vector, "x", "y" or "z" in 3D, and None in 2D. For fields see `transform`.
    """
    turning = transform_point_data, transform_cell_data, transform_global_data
    matrix = rotation_matrix(mesh, angle, axis)
    _warn_of_unturned(mesh, turning)
    return _mapped(mesh, matrix, center, turning, may_mirror=False)


def scale(
    mesh: Mesh,
    factor: Any,
    center: Any = None,
    *,
    transform_point_data: Turning = None,
    transform_cell_data: Turning = None,
    transform_global_data: Turning = None,
) -> Mesh:
    """Scale by one factor, or one for each axis, about `center` (the origin by default).

    For mirrors and fields see `transform`.
    """
    is_positive = isinstance(factor, (int, float)) and factor > 0
    factor = as_parameter(mesh, factor, "factor", (), (mesh.n_spatial_dims,))
    turning = transform_point_data, transform_cell_data, transform_global_data
    matrix = torch.diag(factor.expand(mesh.n_spatial_dims))
    return _mapped(mesh, matrix, center, turning, may_mirror=not is_positive)
