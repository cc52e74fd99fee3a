"""Linear maps that are differentiable to any order, through their adjoints."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Map = Callable[[Tensor], Tensor]


def needs_grad(x: Tensor) -> bool:
    return torch.is_grad_enabled() and x.requires_grad


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, apply: Map, adjoint: Map) -> Tensor:
        ctx.maps = adjoint, apply
        return apply(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return linear_map(gradient, *ctx.maps), None, None


def linear_map(x: Tensor, apply: Map, adjoint: Map) -> Any:
    """`apply(x)` for a linear map with the given adjoint: differentiable to any order."""
    return _Linear.apply(x, apply, adjoint) if needs_grad(x) else apply(x)


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which sums accumulate."""
    return torch.complex128 if dtype.is_complex else torch.float64


def is_float(x: Tensor) -> bool:
    return x.is_floating_point() or x.is_complex()
