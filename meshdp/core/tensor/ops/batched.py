"""Which dimensions are a batch, for convolutions, pooling, resampling, recurrent cells and FFTs."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from meshdp.core.tensor.batches import batch_rule, on_rows
from meshdp.core.tensor.internals import builtin_pad
from meshdp.core.tensor.ops.along import dims_of
from meshdp.core.tensor.ops.reductions import mean
from meshdp.core.tensor.rules import call, function_rule
from meshdp.core.tensor.subclass import is_sharded, placement_of


def _family(*patterns: str) -> Iterator[tuple[int, Any]]:
    """The functions for 1, 2 and 3 spatial dimensions, each after that number."""
    return ((n, getattr(F, pattern.format(n))) for pattern in patterns for n in (1, 2, 3))


def _along(value: Any, axis: int) -> Any:
    """An option that is given once, or for each spatial dimension."""
    return value[axis % len(value)] if isinstance(value, (list, tuple)) and value else value


def _convolution(
    n: int,
    x: Tensor,
    dim: int,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    *more: Any,
    **options: Any,
) -> bool:
    if (axis := dim - x.ndim + n) < 0:
        return axis < -1
    return (weight.shape[2 + axis], _along(stride, axis)) == (1, 1) and _along(padding, axis) in (
        0,
        "same",
        "valid",
    )


def _pooling(
    n: int,
    x: Tensor,
    dim: int,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    *more: Any,
    **options: Any,
) -> bool:
    if (axis := dim - x.ndim + n) < 0:
        return True
    is_single = _along(kernel_size, axis) == 1 == _along(
        stride or kernel_size, axis
    ) and not _along(padding, axis)
    return is_single and not options.get("return_indices")


def _before(n: int, x: Tensor, dim: int, *args: Any, **options: Any) -> bool:
    return dim < x.ndim - n


def _global_pooling(function: Any, n: int, input: Any, *args: Any, **options: Any) -> Any:
    """A window that spans all rows is a reduction, and then a window of one."""
    name = "output_size" if "adaptive" in function.__name__ else "kernel_size"
    size, args = (args[0], args[1:]) if args else (options.pop(name), ())
    axis, padding = (
        input._dim - input.ndim + n,
        args[1] if len(args) > 1 else options.get("padding", 0),
    )
    is_whole = _along(size, axis) == (1 if name == "output_size" else input._layout.total)
    is_plain = name == "output_size" or not (
        _along(padding, axis) or options.get("divisor_override") or args[2:]
    )
    if axis < 0 or not is_whole or not is_plain or options.get("return_indices"):
        return NotImplemented
    if "max" in function.__name__:
        reduced = call(torch.max, input, input._dim, True).values
    else:
        reduced = mean(input, input._dim, True)
    return function(
        reduced, [1 if i == axis else _along(size, i) for i in range(n)], *args, **options
    )


for _n, _function in _family("conv{}d", "conv_transpose{}d"):
    batch_rule(_function)(partial(_convolution, _n))
for _n, _function in _family(
    "max_pool{}d", "avg_pool{}d", "adaptive_max_pool{}d", "adaptive_avg_pool{}d"
):
    function_rule(_function)(partial(_global_pooling, _function, _n))
    batch_rule(_function)(partial(_before if "adaptive" in _function.__name__ else _pooling, _n))
for _n, _function in _family(
    "lp_pool{}d", "max_pool{}d_with_indices", "adaptive_max_pool{}d_with_indices"
):
    batch_rule(_function)(partial(_before, _n))
batch_rule(F.pixel_shuffle, F.pixel_unshuffle, F.unfold)(partial(_before, 3))
batch_rule(F.fold)(partial(_before, 2))
batch_rule(F.bilinear, rows=("input1", "input2"))(partial(_before, 1))
batch_rule(
    torch.gru_cell, torch.lstm_cell, torch.rnn_tanh_cell, torch.rnn_relu_cell, rows=("input", "hx")
)(partial(_before, 1))


@batch_rule(F.layer_norm, F.rms_norm, torch.layer_norm, torch.rms_norm)
def _normalising(
    x: Tensor, dim: int, normalized_shape: Sequence[int], *args: Any, **options: Any
) -> bool:
    return dim < x.ndim - len(normalized_shape)


@batch_rule(F.group_norm, F.local_response_norm, F.channel_shuffle)
def _by_sample(x: Tensor, dim: int, *args: Any, **options: Any) -> bool:
    return dim == 0


@batch_rule(F.interpolate)
def _resizing(x: Tensor, dim: int, *args: Any, **options: Any) -> bool:
    return dim < 2


@batch_rule(F.pad, builtin_pad)
def _padding(
    x: Tensor, dim: int, pad: Sequence[int], mode: str = "constant", value: Any = None
) -> bool:
    return mode != "constant" and dim < x.ndim - len(pad) // 2


@function_rule(F.grid_sample)
def _grid_sample(input: Tensor, grid: Tensor, *args: Any, **options: Any) -> Any:
    """Sharded queries read an image that every rank has, or each sample reads its own."""
    dim = placement_of(grid if is_sharded(grid) else input)[1]
    if dim == 0:
        return on_rows(F.grid_sample, (input, grid, *args), options, {0: 0, 1: 0})
    if is_sharded(input) or dim == grid.ndim - 1:
        return NotImplemented
    return on_rows(F.grid_sample, (input, grid, *args), options, {1: dim}, dim + 1)


def _transform(
    default: Any,
    x: Tensor,
    sharded: int,
    n: Any = None,
    dim: Any = None,
    norm: Any = None,
    s: Any = None,
) -> bool:
    sizes = n if s is None else s
    if dim is None and default is None and sizes is not None:
        dim = range(-len(sizes), 0)
    dim = default if dim is None else dim
    return sharded not in dims_of([*dim] if isinstance(dim, range) else dim, x.ndim)


for _end, _dims in (("", -1), ("2", (-2, -1)), ("n", None)):
    _functions = (
        getattr(torch.fft, f"{kind}fft{_end}") for kind in ("", "i", "r", "ir", "h", "ih")
    )
    batch_rule(*_functions)(partial(_transform, _dims))
