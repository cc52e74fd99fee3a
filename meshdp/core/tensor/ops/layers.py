"""Neural-network layers: softmax, normalisation and embeddings. Parameters stay plain."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from meshdp.core.tensor.indexed import take
from meshdp.core.tensor.ops.along import wrap_dim
from meshdp.core.tensor.ops.reductions import mean, summed, widened
from meshdp.core.tensor.rules import call, everywhere, function_rule
from meshdp.core.tensor.subclass import PLAIN, ShardTensor, place, placement_of
from meshdp.errors import MeshValueError


def _softmax_rule(is_log: bool) -> Callable:
    def rule(input: Any, dim: Any = None, dtype: Any = None, _stacklevel: int = 0) -> Any:
        if dim is None or wrap_dim(dim, input.ndim) != input._dim or input.numel() == 0:
            return NotImplemented
        if not isinstance(dtype, torch.dtype):  # aten's flag for half to float
            dtype = torch.float32 if dtype else input.dtype
        x = widened(input.to(dtype))
        shifted = x - x.detach().amax(dim, keepdim=True)
        weights = shifted.exp()
        sums = summed(weights, dim, True)
        return (shifted - sums.log() if is_log else weights / sums).to(dtype)

    return rule


everywhere("softmax")(function_rule(F.softmax)(_softmax_rule(is_log=False)))
everywhere("log_softmax")(function_rule(F.log_softmax)(_softmax_rule(is_log=True)))


@function_rule(F.softmin)
def _softmin(input: Tensor, dim: Any = None, _stacklevel: int = 3, dtype: Any = None) -> Tensor:
    return call(F.softmax, -input, dim, dtype=dtype)


def _standardised(x: Tensor, dims: list[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """With the mean and the variance, over all ranks' rows."""
    x = widened(x)
    centre = call(torch.mean, x, dims, True)
    deviation = call(torch.sub, x, centre)
    spread = call(torch.mean, deviation.square(), dims, True)
    return call(torch.mul, deviation, (spread + eps).rsqrt()), centre, spread


def _affine(y: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    shape = [-1, *[1] * (y.ndim - 2)]
    y = y if weight is None else call(torch.mul, y, weight.view(shape))
    return y if bias is None else call(torch.add, y, bias.view(shape))


@function_rule(F.group_norm)
def _group_norm(
    input: Any,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Any:
    if placement_of(input)[1] < 2:
        return NotImplemented
    y = _standardised(input.unflatten(1, (num_groups, -1)), [*range(2, input.ndim + 1)], eps)[0]
    return _affine(y.flatten(1, 2), weight, bias).to(input.dtype)


@function_rule(F.instance_norm)
def _instance_norm(
    input: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    if not use_input_stats:
        return _batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    if (count := input.shape[2:].numel()) < 2:
        raise MeshValueError(
            f"instance_norm needs several values in a channel, got shape {tuple(input.shape)}"
        )
    y, centre, spread = _standardised(input, [*range(2, input.ndim)], eps)
    for running, new in ((running_mean, centre), (running_var, spread * count / (count - 1))):
        if running is not None:
            running.lerp_(
                place(call(torch.mean, new.detach(), 0), PLAIN).view(-1).to(running.dtype), momentum
            )
    return _affine(y, weight, bias).to(input.dtype)


@function_rule(F.batch_norm)
def _batch_norm(
    input: Any,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """The statistics are those of all ranks' rows."""
    if not isinstance(input, ShardTensor) or input._dim == 1:
        return NotImplemented
    if input.numel() == 0:
        return input.clone()
    if input.ndim < 2:
        raise MeshValueError(f"batch_norm needs rows and channels, got shape {tuple(input.shape)}")
    x, dims = widened(input), [d for d in range(input.ndim) if d != 1]
    count, shape = input.numel() // input.shape[1], [-1, *[1] * (input.ndim - 2)]
    centre, spread = running_mean, running_var
    if training:
        if count <= 1:
            raise MeshValueError("batch_norm needs more than one value for each channel to train")
        centre = mean(x, dims)
        spread = mean((x - centre.view(shape)).square(), dims)
        for running, new in ((running_mean, centre), (running_var, spread * count / (count - 1))):
            if running is not None:
                running.lerp_(new.detach().to(running.dtype), momentum)
    if centre is None or spread is None:
        raise MeshValueError("batch_norm needs running statistics unless it is training")
    y = (x - centre.view(shape)) * (spread + eps).rsqrt().view(shape)
    return _affine(y, weight, bias).to(input.dtype)


@function_rule(F.embedding)
def _embedding(
    input: Tensor, weight: Tensor, padding_idx: int | None = None, *args: Any, **options: Any
) -> Any:
    if any(args) or options.get("max_norm") or options.get("scale_grad_by_freq"):
        return NotImplemented
    rows = take(weight, input)
    if padding_idx is None:
        return rows
    is_padding = (input == padding_idx % len(weight)).unsqueeze(-1)
    return call(torch.where, is_padding, rows.detach(), rows)
