"""Neural-network layers: softmax, normalisation and embeddings. Parameters stay plain."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from meshdp.core.tensor.indexed import take
from meshdp.core.tensor.ops.along import wrap_dim
from meshdp.core.tensor.ops.reductions import mean, summed, widened
from meshdp.core.tensor.placement import replicated
from meshdp.core.tensor.rules import call, everywhere, function_rule
from meshdp.core.tensor.subclass import ShardTensor, is_sharded, placement_of, unwrap, wrap
from meshdp.errors import MeshValueError


def on_local_rows(
    fn: Callable, rows: Sequence[Tensor], shared: Sequence[Tensor | None] = ()
) -> Tensor:
    """`fn(*local rows, *shared)` with its stock backward, where `fn` keeps the sharded dimension.

    An empty rank runs it on a row of zeros, so that its graph is like the others'.
    """
    layout, dim = placement_of(next(x for x in rows if is_sharded(x)))
    local = [unwrap(x, layout, dim) for x in rows]
    parameters = [p if p is None else replicated(p, layout.group) for p in shared]
    if layout.n_local:
        return wrap(fn(*local, *parameters), layout, dim)
    padded = [F.pad(x, (0, 0) * (x.ndim - 1 - dim) + (0, 1)) for x in local]
    return wrap(fn(*padded, *parameters).narrow(dim, 0, 0), layout, dim)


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


def _is_rowwise(x: Tensor, n_trailing: int, *parameters: Tensor | None) -> bool:
    plain_parameters = not any(map(is_sharded, parameters))
    return isinstance(x, ShardTensor) and x._dim < x.ndim - n_trailing and plain_parameters


@everywhere("layer_norm")
@function_rule(F.layer_norm)
def _layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Any:
    if not _is_rowwise(input, len(normalized_shape), weight, bias):
        return NotImplemented
    return on_local_rows(
        lambda x, w, b: F.layer_norm(x, normalized_shape, w, b, eps), [input], [weight, bias]
    )


@everywhere("rms_norm")
@function_rule(F.rms_norm)
def _rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: Any = None
) -> Any:
    if not _is_rowwise(input, len(normalized_shape), weight):
        return NotImplemented
    return on_local_rows(lambda x, w: F.rms_norm(x, normalized_shape, w, eps), [input], [weight])


@function_rule(F.group_norm)
def _group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Any:
    if not _is_rowwise(input, input.ndim - 1, weight, bias):
        return NotImplemented
    return on_local_rows(
        lambda x, w, b: torch.group_norm(x, num_groups, w, b, eps), [input], [weight, bias]
    )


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
    y = y if weight is None else y * weight.view(shape)
    return (y if bias is None else y + bias.view(shape)).to(input.dtype)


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
