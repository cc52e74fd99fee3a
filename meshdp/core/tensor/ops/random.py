"""Random ops. Each draws one seed from torch's generator, and hashes it with global positions.

So ranks that share a torch seed get the same tensor for any rank count, though not the one that
plain torch would give.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from meshdp.core.rows import random_bits, standard_normal, uniform
from meshdp.core.tensor import internals
from meshdp.core.tensor.rules import aten, dispatch_rule, function_rule
from meshdp.core.tensor.subclass import ShardTensor
from meshdp.errors import MeshValueError


def _draw(x: ShardTensor, sample: Any, generator: torch.Generator | None = None) -> ShardTensor:
    """A float64 sample for each element of `x`."""
    device = x.device if generator is None else generator.device
    options = {} if generator is None else {"generator": generator}
    seed = torch.randint(1 << 62, (), device=device, **options).to(x.device)  # type: ignore[call-overload]
    outer, inner = math.prod(x.shape[: x._dim]), math.prod(x.shape[x._dim + 1 :])
    layout = x._layout
    rows = torch.arange(layout.start * inner, layout.stop * inner, device=x.device)
    ids = torch.arange(outer, device=x.device)[:, None] * (layout.total * inner) + rows
    return ShardTensor(sample(seed, ids.view(x._local.shape)), layout, x._dim)


def _unit(x: ShardTensor, dtype: torch.dtype, generator: Any) -> Tensor:
    """Uniform in [0, 1), on a grid that `dtype` holds exactly."""
    steps = 2 / torch.finfo(dtype).eps
    return ((_draw(x, uniform, generator) * steps).floor() / steps).to(dtype)


@dispatch_rule("rand_like", "randn_like", "randint_like")
def _like(op: Any, x: ShardTensor, *bounds: int, **options: Any) -> Any:
    dtype, generator = options.get("dtype") or x.dtype, options.get("generator")
    if dtype.is_complex:
        return NotImplemented
    if internals.packet(op) is aten.rand_like:
        values = _unit(x, dtype, generator)
    elif internals.packet(op) is aten.randn_like:
        values = _draw(x, standard_normal, generator)
    else:
        low, high = (0, *bounds)[-2:]
        values = _draw(x, random_bits, generator).remainder(high - low) + low
    return values.to(options.get("device") or x.device, dtype)


@dispatch_rule("uniform_")
def _uniform_(
    op: Any, x: ShardTensor, low: float = 0, high: float = 1, generator: Any = None
) -> Any:
    return x.copy_(_unit(x, x.dtype, generator) * (high - low) + low)


@dispatch_rule("normal_")
def _normal_(
    op: Any, x: ShardTensor, mean: float = 0, std: float = 1, generator: Any = None
) -> Any:
    return x.copy_(_draw(x, standard_normal, generator) * std + mean)


@dispatch_rule("bernoulli_", "bernoulli")
def _bernoulli(op: Any, x: Tensor, p: Any = None, generator: Any = None) -> Any:
    if not isinstance(x, ShardTensor):
        return NotImplemented
    in_place = internals.packet(op) is aten.bernoulli_
    chance = p if p is not None else 0.5 if in_place else x
    hits = _draw(x, uniform, generator) < chance
    return x.copy_(hits) if in_place else hits.to(x.dtype)


@function_rule(F.dropout)
def _dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    if not 0 <= p <= 1:
        raise MeshValueError(f"the dropout probability must be from 0 to 1, got {p}")
    if not training or p == 0:
        return input
    scale = (_draw(input, uniform) >= p).to(input.dtype) * (1 / (1 - p) if p < 1 else 0)
    return input.mul_(scale) if inplace else input * scale
