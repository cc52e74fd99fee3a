"""The angle at which two simplices meet, in any dimension."""

import torch
from torch import Tensor

from meshdp.geometry._simplex import length, safe_divide, unit

_ROUNDING = 16 * torch.finfo(torch.float64).eps


def _across(vector: Tensor, basis: list[Tensor]) -> Tensor:
    """The unit part of each vector normal to an orthonormal basis; zero if that is rounding."""
    rest = vector
    for axis in basis:
        rest = rest - (rest * axis).sum(-1, keepdim=True) * axis
    if not basis:
        return unit(rest)
    size = length(rest)
    return safe_divide(rest, size.masked_fill(size <= _ROUNDING * length(vector), 0).unsqueeze(-1))


def hinge_angle(hinge: list[Tensor], a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The angle in [0, pi] between points a and b, seen along a hinge: a point, an edge, ...

    All are `(n, D)` float64. Also returns where it is defined: where neither lies on the hinge.
    """
    basis: list[Tensor] = []
    for vertex in hinge[1:]:
        basis.append(_across(vertex - hinge[0], basis))
    u, v = _across(a - hinge[0], basis), _across(b - hinge[0], basis)
    is_defined = (u != 0).any(-1) & (v != 0).any(-1)
    for axis in basis:
        is_defined = is_defined & (axis != 0).any(-1)
    angle = 2 * torch.atan2(length(u - v), length(u + v).masked_fill(~is_defined, 1))
    return angle.masked_fill(~is_defined, 0), is_defined
