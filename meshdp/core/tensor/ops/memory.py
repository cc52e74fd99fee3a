"""Functions of a tensor's memory. The wrapper has none of its own, so torch's would crash."""

from typing import Any, NoReturn

from torch import Tensor

from meshdp.core.tensor import internals
from meshdp.core.tensor.rules import by_name, dispatch_rule, function_rule
from meshdp.core.tensor.subclass import ShardTensor, local_rows, place, placement_of
from meshdp.errors import UnsupportedOpError


@dispatch_rule("is_pinned")
def _is_pinned(op: Any, x: ShardTensor, *args: Any) -> bool:
    return op(x._local, *args)


@dispatch_rule("_pin_memory")
def _pin(op: Any, x: ShardTensor, *args: Any) -> Tensor:
    return ShardTensor(op(x._local, *args), x._layout, x._dim)


@function_rule(Tensor.data.__set__)  # type: ignore[attr-defined]
def _set_data(x: Tensor, data: Tensor) -> None:
    if not isinstance(x, ShardTensor):
        raise UnsupportedOpError("a plain tensor's data can't be set to a ShardTensor")
    new = data if isinstance(data, ShardTensor) else place(data.detach(), x._layout, x._dim)
    x.data = new
    x._local, x._layout, x._dim, x._token = new._local, new._layout, new._dim, new._token
    x._writes, x._copy_of = new._writes, new._copy_of


@function_rule(Tensor.requires_grad_, Tensor.requires_grad.__set__)  # type: ignore[attr-defined]
def _requires_grad_(x: ShardTensor, requires_grad: bool = True) -> Tensor:
    """A leaf's gradient is laid out like the leaf, whatever ops it came through."""
    x.requires_grad_(requires_grad)
    if requires_grad and x.is_leaf and not x._places_gradient and not internals.is_traced(x._local):
        layout, dim = placement_of(x)
        x.register_hook(lambda g: g if g is None else place(g, layout, dim))
        x._places_gradient = True
    return x


@function_rule(Tensor.share_memory_)
def _share_memory_(x: ShardTensor) -> Tensor:
    x._local.share_memory_()
    return x


@function_rule(Tensor.is_shared)
def _is_shared(x: ShardTensor) -> bool:
    return x._local.is_shared()


@by_name(function_rule, "apply_", "map_", "map2_")
def _by_element(name: str, x: Tensor, *args: Any) -> Tensor:
    *others, fn = args
    if not isinstance(x, ShardTensor):
        raise UnsupportedOpError(f"{name} would write sharded values into a plain tensor")
    rows = [local_rows(y.expand_as(x), x._layout, x._dim) for y in others]
    with x._layout.group.agreed():
        result = getattr(x._local.clone().requires_grad_(x.requires_grad), name)(*rows, fn)
    return x.copy_(ShardTensor(result, x._layout, x._dim))


@by_name(function_rule, "set_", "resize_", "resize_as_")
def _reallocate(name: str, *args: Any, **kwargs: Any) -> NoReturn:
    raise UnsupportedOpError(f"{name} can't change the memory of a ShardTensor: make a new one")
