"""Random ops. Each draws one seed from torch's generator, and hashes it with global positions.

So ranks that share a torch seed get the same tensor for any rank count, though not the one that
plain torch would give.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from meshdp.core.rows import keep_mask, random_bits, standard_normal, uniform
from meshdp.core.tensor import internals
from meshdp.core.tensor.ops.reductions import summed
from meshdp.core.tensor.rules import aten, dispatch_rule, everywhere, function_rule
from meshdp.core.tensor.subclass import ShardTensor
from meshdp.errors import MeshValueError


def draw_seed(x: Tensor, generator: torch.Generator | None = None) -> Tensor:
    device = x.device if generator is None else generator.device
    options = {} if generator is None else {"generator": generator}
    return torch.randint(1 << 62, (), device=device, **options).to(x.device)  # type: ignore[call-overload]


def _runs(x: ShardTensor) -> tuple[Tensor, int]:
    """The local elements are runs in the dense order: where each starts, and their length."""
    outer, inner, layout = math.prod(x.shape[: x._dim]), math.prod(x.shape[x._dim + 1 :]), x._layout
    return (
        torch.arange(outer, device=x.device) * layout.total + layout.start
    ) * inner, layout.n_local * inner


def _draw(x: ShardTensor, sample: Any, generator: torch.Generator | None = None) -> ShardTensor:
    """A float64 sample for each element of `x`."""
    firsts, length = _runs(x)
    ids = firsts[:, None] + torch.arange(length, device=x.device)
    return ShardTensor(sample(draw_seed(x, generator), ids.view(x._local.shape)), x._layout, x._dim)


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
    if internals.is_traced(input._local):
        keep = _draw(input, uniform) >= p
    else:
        rows = keep_mask(draw_seed(input), *_runs(input), p).view(input._local.shape)
        keep = ShardTensor(rows, input._layout, input._dim)
    return (input.mul_(keep) if inplace else input * keep).mul_(1 / (1 - p) if p < 1 else 0)


@everywhere("multinomial")
def _multinomial(
    input: Any, num_samples: int, replacement: bool = False, *, generator: Any = None
) -> Tensor:
    """Ids along the sharded dimension are plain, as those of `topk` are."""
    weights, most = input.detach().double(), math.inf if replacement else input.shape[-1]
    if input.ndim > 2 or not 0 < num_samples <= most:
        raise MeshValueError(f"can't draw {num_samples} samples from shape {tuple(input.shape)}")
    if not (weights.isfinite() & (weights >= 0)).all() or not (weights.amax(-1) > 0).all():
        raise MeshValueError("multinomial needs finite weights that are not negative, nor all 0")
    if not replacement:  # the first to arrive, of exponential waits
        return (weights / -(-_draw(weights, uniform, generator)).log1p()).topk(num_samples).indices
    if input._dim < input.ndim - 1:
        draws = _draw(weights[:, :1].expand(-1, num_samples), uniform, generator)._local
        ends = weights._local.cumsum(1)
        return ShardTensor(
            torch.searchsorted(ends, draws * ends[:, -1:], right=True), input._layout
        )
    rows = weights.reshape(-1, input.shape[-1])
    shares = (
        (rows / rows.amax(1, keepdim=True) * 2.0 ** (61 - rows.shape[1].bit_length())).ceil().long()
    )
    ends, ids = shares.cumsum(1), torch.arange(len(rows) * num_samples, device=input.device)
    draws = (random_bits(draw_seed(input, generator), ids).view(len(rows), -1) >> 1).abs() % summed(
        shares, 1, True
    )
    return torch.stack(
        [torch.searchsorted(ends[i], x, right=True) for i, x in enumerate(draws)]
    ).view(*input.shape[:-1], -1)
