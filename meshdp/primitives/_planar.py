"""Flat triangle meshes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from meshdp.core import checked_count
from meshdp.errors import MeshValueError
from meshdp.mesh import Mesh
from meshdp.primitives._build import Blocks, Device, Target, columns, length, per_axis, strips


def _grid(target: Target, nx: int, ny: int, size: float | Sequence[float], n_dims: int) -> Mesh:
    nx, ny = checked_count(nx, "nx", 1), checked_count(ny, "ny", 1)
    width, height = per_axis(length, "size", size, 2)
    y, z = height * target.steps(ny), target.floats(0)
    first = strips(target.ids(ny + 1), target.ids(ny + 1) + ny + 1).view(-1)

    def points(i: Tensor) -> Tensor:
        return columns(*(width * (i[:, None].double() / nx), y, z)[:n_dims])

    cells = Blocks(nx, 2 * ny, lambda i: first + (ny + 1) * i[:, None])
    return target.mesh((2, n_dims), [Blocks(nx + 1, ny + 1, points)], [cells])


def rectangle(
    nx: int = 10,
    ny: int = 10,
    size: float | Sequence[float] = 1.0,
    *,
    dtype: torch.dtype | None = None,
    device: Device = None,
    device_mesh: DeviceMesh | None = None,
) -> Mesh:
    """The rectangle from the origin to `size` in 2D, as `nx` by `ny` pairs of triangles.

    Point `i * (ny + 1) + j` is the i-th along x and the j-th along y.
    """
    return _grid(Target(dtype, device, device_mesh), nx, ny, size, 2)


def plane(
    nx: int = 10,
    ny: int = 10,
    size: float | Sequence[float] = 1.0,
    *,
    dtype: torch.dtype | None = None,
    device: Device = None,
    device_mesh: DeviceMesh | None = None,
) -> Mesh:
    """`rectangle` in 3D, at z = 0 and facing +z."""
    return _grid(Target(dtype, device, device_mesh), nx, ny, size, 3)


def disk(
    n_rings: int = 8,
    radius: float = 1.0,
    *,
    n_spatial_dims: int = 2,
    dtype: torch.dtype | None = None,
    device: Device = None,
    device_mesh: DeviceMesh | None = None,
) -> Mesh:
    """A disk about the origin, of `6 n_rings²` well-shaped triangles. In 3D it faces +z.

    Point 0 is the centre, and the k-th ring round it has 6k points.
    """
    n, radius = checked_count(n_rings, "n_rings", 1), length(radius, "radius")
    if n_spatial_dims not in (2, 3):
        raise MeshValueError(f"n_spatial_dims must be 2 or 3, got {n_spatial_dims!r}")
    target = Target(dtype, device, device_mesh)
    rings = target.ids(n + 1)
    first_point, ring_size = (1 + 3 * rings * (rings - 1)) * (rings > 0), (6 * rings).clamp(min=1)

    def points(i: Tensor) -> Tensor:
        k = torch.bucketize(i, first_point, right=True) - 1
        r = radius * (k.double() / n)
        angle = math.tau * (i - first_point[k]).double() / ring_size[k]
        return columns(*(r * angle.cos(), r * angle.sin(), 0 * r)[:n_spatial_dims])

    def cells(i: Tensor) -> Tensor:
        k = torch.bucketize(i, 6 * rings**2, right=True)  # between rings k - 1 and k
        within = i - 6 * (k - 1) ** 2
        sector, step = within // (2 * k - 1), within % (2 * k - 1)

        def on(ring: Tensor, place: Tensor) -> Tensor:
            return first_point[ring] + (sector * ring + place) % ring_size[ring]

        j = step // 2
        outward = columns(on(k - 1, j), on(k, j), on(k, j + 1))
        inward = columns(on(k - 1, j), on(k, j + 1), on(k - 1, j + 1))
        return torch.where(step[:, None] % 2 == 0, outward, inward)

    return target.mesh(
        (2, n_spatial_dims), [Blocks(1 + 3 * n * (n + 1), 1, points)], [Blocks(6 * n * n, 1, cells)]
    )
