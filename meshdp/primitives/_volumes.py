"""Tetrahedral meshes."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from meshdp.core import checked_count
from meshdp.mesh import Mesh
from meshdp.primitives._build import Blocks, Device, Target, columns, length, per_axis

# A cube's six tetrahedra, positively oriented, all on the diagonal from corner 0 to corner 7.
# Corner 4i + 2j + k is at (i, j, k).
_SPLIT = ((0, 4, 6, 7), (0, 2, 3, 7), (0, 1, 5, 7), (0, 5, 4, 7), (0, 6, 2, 7), (0, 3, 1, 7))


def _lattice(
    target: Target, steps: Sequence[int], place: Callable[[Tensor], Tensor], mirrored: bool = False
) -> Mesh:
    """Split a grid on the unit cube, and move its points by `place`.

    With `mirrored`, each octant reflects the next, so that all diagonals lead from the centre.
    """
    nx, ny, nz = steps
    split, k = torch.tensor(_SPLIT, device=target.device), target.ids(nz)
    corner = target.ids(8)
    offsets = ((corner >> 2) * (ny + 1) + (corner >> 1 & 1)) * (nz + 1) + (corner & 1)
    by_octant = offsets[split ^ corner[:, None, None]]
    odd = (corner ^ corner >> 1 ^ corner >> 2) & 1 == 1
    by_octant = torch.where(odd[:, None, None], by_octant[..., [0, 1, 3, 2]], by_octant)

    def points(column: Tensor) -> Tensor:
        i, j = column[:, None] // (ny + 1), column[:, None] % (ny + 1)
        return place(columns(i.double() / nx, j.double() / ny, target.steps(nz)))

    def cells(column: Tensor) -> Tensor:
        i, j = column[:, None] // ny, column[:, None] % ny
        octant = 4 * (2 * i < nx) + 2 * (2 * j < ny) + (2 * k < nz) if mirrored else 0
        return ((i * (ny + 1) + j) * (nz + 1) + k)[..., None, None] + by_octant[octant]

    return target.mesh(
        (3, 3), [Blocks((nx + 1) * (ny + 1), nz + 1, points)], [Blocks(nx * ny, 6 * nz, cells)]
    )


def tetrahedral_box(
    n: int | Sequence[int] = 4,
    size: float | Sequence[float] = 1.0,
    *,
    dtype: torch.dtype | None = None,
    device: Device = None,
    device_mesh: DeviceMesh | None = None,
) -> Mesh:
    """The box from the origin to `size`, as `n` cubes along each axis of 6 equal tetrahedra each.

    `n` and `size` are one number or three. Points are ordered by x, then y, then z.
    """
    target = Target(dtype, device, device_mesh)
    extent = target.floats(per_axis(length, "size", size, 3))
    return _lattice(
        target, per_axis(partial(checked_count, low=1), "n", n, 3), lambda x: x * extent
    )


def tetrahedral_ball(
    n: int = 4,
    radius: float = 1.0,
    *,
    dtype: torch.dtype | None = None,
    device: Device = None,
    device_mesh: DeviceMesh | None = None,
) -> Mesh:
    """A ball about the origin, of `48 n³` tetrahedra in `n` shells of equal thickness."""
    n, radius = checked_count(n, "n", 1), length(radius, "radius")

    def place(unit: Tensor) -> Tensor:
        x = 2 * unit - 1
        shell = x.abs().amax(-1, keepdim=True)
        direction = (math.pi / 4 * x / shell).tan()  # equal angles along each face of the cube
        direction = direction / direction.square().sum(-1, keepdim=True).sqrt()
        return torch.where(shell > 0, radius * shell * direction, 0)

    return _lattice(Target(dtype, device, device_mesh), [2 * n] * 3, place, mirrored=True)
