"""An orthographic camera that frames all ranks' points."""

from collections.abc import Sequence

import torch
from torch import Tensor

from meshdp.core.comm import Group
from meshdp.core.rows import bounds
from meshdp.core.simplices import in_3d
from meshdp.errors import MeshValueError

Direction = str | Sequence[float] | Tensor

_FROM_THE_FRONT_LEFT = (-1.0, -1.5, 0.9)
_MARGIN = 0.04
_NARROWEST = 0.1  # of a picture's sides, as a share of the longer
# Keeps pixel centres off the edges of regular grids, where hidden cells tie with visible ones.
_NUDGE = (0.0137, 0.0071, 0.0)


def vector(name: str, value: Sequence[float] | Tensor, device: torch.device) -> Tensor:
    try:
        x = torch.as_tensor(value, dtype=torch.float64, device=device)
    except (TypeError, ValueError):
        x = torch.empty(0, device=device)
    if x.ndim != 1 or not 1 <= len(x) <= 3 or not x.isfinite().all():
        raise MeshValueError(f"{name} must be up to three finite numbers, got {value!r}")
    return in_3d(x.detach())


def direction(name: str, value: Direction, device: torch.device) -> Tensor:
    """A unit vector, from an axis such as "x" or "-z" or from its components."""
    if isinstance(value, str):
        sign, axis = (-1, value[1:]) if value.startswith("-") else (1, value.removeprefix("+"))
        if axis not in ("x", "y", "z"):
            raise MeshValueError(f"{name} must be x, y, z, -x, -y, -z or a vector, got {value!r}")
        value = [sign * (axis == other) for other in "xyz"]
    x = vector(name, value, device)
    if not x.any():
        raise MeshValueError(f"{name} must not be zero")
    x = x / x.abs().max()
    return x / x.norm()


def view_axes(
    view: Direction | None, up: Direction | None, n_dims: int, device: torch.device
) -> Tensor:
    """(3, 3): the directions that point right, down and away in the picture."""
    default = _FROM_THE_FRONT_LEFT if n_dims == 3 else "z"
    away = -direction("view", default if view is None else view, device)
    if up is None:
        up = "y" if away[:2].norm() < 1e-3 else "z"
    right = torch.linalg.cross(away, direction("up", up, device))
    if right.norm() < 1e-6:
        raise MeshValueError("up must not be parallel to view")
    right = right / right.norm()
    return torch.stack([right, torch.linalg.cross(away, right), away])


class Camera:
    """Maps points to pixels, framing those that are in use. Building one is a collective.

    Attributes
    ----------
    shape : (height, width)
    points : (n, 3) tensor
        The given points in pixels: x right, y down, and z away from the nearest.
    depth : float
        The greatest z.
    extent : (left, right, bottom, top)
        In the mesh's units, along the picture's axes.
    """

    def __init__(
        self,
        points: Tensor,
        is_used: Tensor,
        group: Group,
        axes: Tensor,
        size: int,
        zoom: float,
        center: Tensor | None,
    ) -> None:
        seen = sum(points[:, k, None] * axes[:, k] for k in range(3))  # alike for any row count
        assert isinstance(seen, Tensor)
        low, high = bounds(seen[is_used], group)
        width, height, depth = (high - low).tolist()
        longest = max(width, height, 1e-6 * depth) or 1.0
        scale = zoom * size * (1 - 2 * _MARGIN) / longest
        rows, columns = (
            min(size, round(max(side * scale + 2 * _MARGIN * size, _NARROWEST * size)))
            for side in (height, width)
        )
        self.shape = rows + rows % 2, columns + columns % 2
        middle = (low + high) / 2 if center is None else axes @ center
        middle[2] = low[2]
        origin = seen.new_tensor([(self.shape[1] - 1) / 2, (self.shape[0] - 1) / 2, 0])
        self.points = seen.sub_(middle).mul_(scale).add_(origin + seen.new_tensor(_NUDGE))
        self.depth = depth * scale
        x, y = float(middle[0]), -float(middle[1])
        dy, dx = (side / 2 / scale for side in self.shape)
        self.extent = x - dx, x + dx, y - dy, y + dy
