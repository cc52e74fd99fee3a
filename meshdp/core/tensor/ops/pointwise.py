"""Pointwise ops, casts and factories: each rank works on its rows, after broadcasting."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from meshdp.core.kernels import is_float
from meshdp.core.rows import Layout
from meshdp.core.tensor import internals
from meshdp.core.tensor.rules import dispatch_rule, map_tensors, tensors_in
from meshdp.core.tensor.subclass import PLAIN, ShardTensor, local_rows, placement_of
from meshdp.errors import MeshValueError, UnsupportedOpError

_UNTAGGED = """
    _to_copy copy_ copy fill fill_ zero_ masked_fill_ floor_divide floor_divide_ complex polar
    empty_like zeros_like ones_like full_like isclose where relu_ silu_ gelu_ elu_ celu_ mish_
    leaky_relu_ hardtanh_ threshold_ hardswish hardswish_ hardsigmoid_ elu_backward mish_backward
    leaky_relu_backward softplus_backward hardtanh_backward hardswish_backward hardshrink
    hardsigmoid_backward hardshrink_backward softshrink_backward log_sigmoid_backward
    leaky_relu masked_fill rsub
    _prelu_kernel _prelu_kernel_backward native_dropout_backward __and__ __or__ __xor__ __iand__
    __ior__ __ixor__ __lshift__ __rshift__ __ilshift__ __irshift__ eq_ ne_ lt_ le_ gt_ ge_
""".split()  # noqa: SIM905


def _length(x: Tensor, from_right: int) -> int:
    return x.shape[from_right] if x.ndim >= -from_right else 1


def run_locally(op: Any, args: tuple, kwargs: dict, target: Tensor | None) -> Any:
    """Call `op` on local operands, so that a write shows in the local version counter."""
    if target is None:
        return op(*args, **kwargs)
    with internals.tracking_writes():
        return op(*args, **kwargs)


def refuse_plain_target(op: Any, target: Tensor | None) -> None:
    if target is not None and not isinstance(target, ShardTensor):
        raise UnsupportedOpError(
            f"{op} would write a sharded result into a plain tensor, which needs a gather; "
            "allocate the target from a sharded tensor, as with zeros_like"
        )


def wrap_results(result: Any, layout: Layout, dim: int) -> Any:
    if isinstance(result, Tensor):
        return ShardTensor(result, layout, dim)
    return type(result)([ShardTensor(y, layout, dim) for y in result])


def _may_fail_on_values(op: Any, args: tuple) -> bool:
    """Whether one rank's rows could raise an error that the others' don't."""
    name = internals.packet(op).__name__.removesuffix("_")
    if name in ("div", "floor_divide", "remainder", "fmod"):
        divisor = args[1]
        are_integers = not any(is_float(x) for x in tensors_in(args, {}))
        return are_integers and (isinstance(divisor, Tensor) or divisor == 0)
    return name == "binary_cross_entropy"


def _without_overlap(target: Tensor, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
    """Local operands, with a copy of those that the write to the first could change under it."""
    if any(step == 0 and n > 1 for n, step in zip(target.shape, target.stride())):
        raise MeshValueError("can't write to an expanded tensor, whose elements share memory")
    rest, kwargs = map_tensors(
        lambda x: x.clone() if internals.are_aliases(x, args[0]) else x, args[1:], kwargs
    )
    return (args[0], *rest), kwargs


@dispatch_rule(torch.Tag.pointwise, *_UNTAGGED)
def pointwise(op: Any, *args: Any, **kwargs: Any) -> Any:
    if op is torch.ops.aten.where.default:
        return NotImplemented
    if kwargs.get("device") == torch.device("meta"):  # how autograd asks for a result's shape
        return op(
            torch.empty(args[0].shape, dtype=args[0].dtype, device="meta"), *args[1:], **kwargs
        )
    tensors = list(tensors_in(args, kwargs))
    target = internals.writes_to(op, args, kwargs)

    def is_stretched(x: ShardTensor) -> bool:
        side = x._dim - x.ndim
        return x._layout.total == 1 and any(_length(y, side) != 1 for y in tensors)

    candidates = tensors if target is None else [target, *tensors]
    leads = [x for x in candidates if isinstance(x, ShardTensor) and not is_stretched(x)]
    if not leads or (leads[0]._layout.total == 1 and type(target) is Tensor):
        args, kwargs = map_tensors(lambda x: local_rows(x, PLAIN), args, kwargs)
        return op(*args, **kwargs)
    refuse_plain_target(op, target)
    layout, side = leads[0]._layout, leads[0]._dim - leads[0].ndim

    is_fallible = _may_fail_on_values(op, args) and not internals.is_traced(leads[0]._local)

    def localize(x: Tensor) -> Tensor:
        if isinstance(x, ShardTensor):
            if x._layout.total != 1 or (x._dim - x.ndim == side and layout.total == 1):
                return local_rows(x, layout, x.ndim + side)
            x = local_rows(x, PLAIN)  # a single row, which is broadcast
        is_broadcast = x.ndim < -side or x.shape[side] == 1 != layout.total
        return x if is_broadcast else local_rows(x, layout, x.ndim + side)

    args, kwargs = map_tensors(localize, args, kwargs)
    if kwargs.get("memory_format") is not None:
        kwargs["memory_format"] = torch.contiguous_format
    if target is not None and not internals.is_traced(leads[0]._local):
        args, kwargs = _without_overlap(target, args, kwargs)
    with layout.group.agreed() if is_fallible else nullcontext():
        result = run_locally(op, args, kwargs, target)
    if target is not None:
        return target
    return wrap_results(result, layout, max(x.ndim for x in tensors) + side)


@dispatch_rule(*(name for name in internals.aten_names() if name.startswith("_foreach_")))
def _one_by_one(op: Any, *args: Any, **kwargs: Any) -> Any:
    """Ops on lists of tensors, which TensorDict's arithmetic and optimizers use."""
    name = internals.packet(op).__name__.removeprefix("_foreach_")
    if not hasattr(Tensor, name):
        return NotImplemented
    n = next(len(arg) for arg in args if isinstance(arg, list))
    columns = [arg if isinstance(arg, list) else [arg] * n for arg in args]
    function = getattr(torch.ops.aten, name)
    if name.startswith(("addcdiv", "addcmul")) and len(args) > 3:
        columns[3] = args[3].tolist() if isinstance(args[3], Tensor) else columns[3]
        function = lambda *row: getattr(torch.ops.aten, name)(*row[:3], value=row[3])  # noqa: E731
    with torch.no_grad():
        results = [function(*row, **kwargs) for row in zip(*columns)]
    return None if name.endswith("_") else results


@dispatch_rule("_fused_adam_", "_fused_adamw_", "_fused_sgd_", "_fused_adagrad_")
def _fused_step(op: Any, parameters: list[Tensor], *args: Any, **kwargs: Any) -> None:
    """An optimiser's step. Each list has a tensor for each parameter, or is empty."""

    def localized(tensors: Any) -> Any:
        if not isinstance(tensors, list):
            return tensors
        return [
            local_rows(x, *placement_of(p)) if x.ndim else x for x, p in zip(tensors, parameters)
        ]

    for x in parameters:
        if isinstance(x, ShardTensor):
            x._writes[0] += 1
    op(*map(localized, (parameters, *args)), **kwargs)


@dispatch_rule("log_sigmoid_forward")
def _log_sigmoid(op: Any, x: ShardTensor) -> Any:
    value, buffer = op(x._local)
    buffer = buffer if buffer.shape == value.shape else torch.empty_like(value)
    return wrap_results((value, buffer), *placement_of(x))


@dispatch_rule("new_zeros", "new_ones", "new_full", "new_empty", "new_empty_strided")
def _new(op: Any, x: ShardTensor, size: list[int], *args: Any, **kwargs: Any) -> Tensor:
    """Sharded like `x` if as long as `x` along its sharded dimension, and otherwise plain."""
    if len(size) <= x._dim or size[x._dim] != x._layout.total:
        return op(x._local, size, *args, **kwargs)
    shape = [*size[: x._dim], x._layout.n_local, *size[x._dim + 1 :]]
    if op is not torch.ops.aten.new_empty_strided.default:
        return ShardTensor(op(x._local, shape, *args, **kwargs), x._layout, x._dim)
    order = sorted(range(len(size)), key=lambda d: -args[0][d])
    rows = x._local.new_empty([shape[d] for d in order], **kwargs)
    local = rows.permute([order.index(d) for d in range(len(size))])
    return ShardTensor(local, x._layout, x._dim, (size, args[0], 0))


@dispatch_rule("bucketize", "isin", "searchsorted")
def _lookup(op: Any, first: Any, second: Any, **kwargs: Any) -> Any:
    """Sharded values looked up in a plain table."""
    is_search = internals.packet(op) is torch.ops.aten.searchsorted
    values, table = (second, first) if is_search else (first, second)
    if isinstance(table, ShardTensor) or "out" in kwargs or (is_search and table.ndim != 1):
        return NotImplemented
    operands = (table, values._local) if is_search else (values._local, table)
    return ShardTensor(op(*operands, **kwargs), values._layout, values._dim)


@dispatch_rule("_local_scalar_dense")
def _item(op: Any, x: ShardTensor) -> Any:
    return op(local_rows(x, PLAIN))


@dispatch_rule("equal")
def _equal(op: Any, a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and bool((a == b).all())


@dispatch_rule("allclose")
def _allclose(op: Any, *args: Any, **kwargs: Any) -> bool:
    return bool(torch.isclose(*args, **kwargs).all())


@dispatch_rule("is_same_size")
def _is_same_size(op: Any, a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape
