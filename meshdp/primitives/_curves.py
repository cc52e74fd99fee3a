"""Curves."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from meshdp.core import checked_count, checked_number
from meshdp.errors import MeshValueError
from meshdp.mesh import Mesh
from meshdp.primitives._build import Blocks, Device, Target, columns, length, per_axis


def _curve(
    target: Target, n: int, n_dims: int, at: Callable[[Tensor], Tensor], closed: bool = False
) -> Mesh:
    """n segments through `at(t)`, for t from 0 to 1."""
    n_points = n if closed else n + 1
    points = Blocks(n_points, 1, lambda i: at(i.double() / n))
    return target.mesh(
        (1, n_dims), [points], [Blocks(n, 1, lambda i: columns(i, (i + 1) % n_points))]
    )


def line(
    n: int = 10,
    start: Sequence[float] = (0.0, 0.0, 0.0),
    end: Sequence[float] = (1.0, 0.0, 0.0),
    *,
    dtype: torch.dtype | None = None,
    device: Device = None,
    device_mesh: DeviceMesh | None = None,
) -> Mesh:
    """`n` equal segments from `start` to `end`, which may have any number of coordinates."""
    target = Target(dtype, device, device_mesh)
    a, b = (
        target.floats(per_axis(checked_number, name, ends, len(start)))
        for name, ends in (("start", start), ("end", end))
    )
    if not len(a):
        raise MeshValueError("start and end need at least one coordinate")
    return _curve(target, checked_count(n, "n", 1), len(a), lambda t: torch.lerp(a, b, t[:, None]))


def circle(
    n: int = 64,
    radius: float = 1.0,
    *,
    dtype: torch.dtype | None = None,
    device: Device = None,
    device_mesh: DeviceMesh | None = None,
) -> Mesh:
    """A regular `n`-gon in 2D, anticlockwise from (radius, 0), so its normals point outward."""
    radius = length(radius, "radius")

    def at(t: Tensor) -> Tensor:
        return radius * columns((math.tau * t).cos(), (math.tau * t).sin())

    return _curve(Target(dtype, device, device_mesh), checked_count(n, "n", 3), 2, at, closed=True)


def helix(
    n: int = 128,
    radius: float = 1.0,
    pitch: float = 0.5,
    turns: float = 3.0,
    *,
    dtype: torch.dtype | None = None,
    device: Device = None,
    device_mesh: DeviceMesh | None = None,
) -> Mesh:
    """`n` segments that wind anticlockwise round the z axis, rising by `pitch` in each turn."""
    radius, pitch, turns = (
        length(radius, "radius"),
        checked_number(pitch, "pitch"),
        length(turns, "turns"),
    )

    def at(t: Tensor) -> Tensor:
        angle = math.tau * turns * t
        return columns(radius * angle.cos(), radius * angle.sin(), pitch * turns * t)

    return _curve(Target(dtype, device, device_mesh), checked_count(n, "n", 1), 3, at)
