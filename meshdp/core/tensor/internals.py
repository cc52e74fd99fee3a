"""Every use of torch's private APIs."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, wraps
from types import FunctionType
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from wrapt import register_post_import_hook

F = TypeVar("F", bound=Callable[..., Any])

no_torch_function = torch._C.DisableTorchFunctionSubclass


def is_traced(x: Tensor) -> bool:
    """Whether the local tensor `x` is the compiler's stand-in, which has no values."""
    return isinstance(x, (FakeTensor, FunctionalTensor))


def with_compiler(use: Callable[[Any], object]) -> None:
    """Call `use` with the compiler's front end, as soon as anything has imported that."""
    register_post_import_hook(use, "torch._dynamo")


def tracking_writes() -> AbstractContextManager:
    """Inside a dispatch rule, let local views share, and local writes move, a version counter."""
    return torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.ADInplaceOrView, False)


def make_wrapper(cls: type, like: Tensor, shape: Any, stride: Any, offset: Any) -> Any:
    return Tensor._make_wrapper_subclass(  # type: ignore[type-var]
        cls, shape, stride, offset, dtype=like.dtype, device=like.device
    )


def share_storage(view: Tensor, base: Tensor) -> None:
    """Make two wrappers report one storage, so that torch knows that they alias."""
    torch._functionalize_unsafe_set(view, base)


def copy_lazy_bits(wrapper: Tensor, local: Tensor) -> None:
    torch._C._set_conj(wrapper, local.is_conj())
    torch._C._set_neg(wrapper, local.is_neg())


@contextmanager
def shapes_only() -> Iterator[None]:
    """Hide ops on `skeleton`s from the compiler."""
    with torch._C._DisableTorchDispatch(), torch._C._DisablePythonDispatcher():
        yield


@cache
def _endless(dtype: torch.dtype) -> Tensor:
    with torch.inference_mode(False):
        return torch.empty(1 << 56, dtype=dtype, device="meta")


def skeleton(x: Tensor) -> Tensor:
    """A meta tensor with the shape, strides and offset of `x`. Use under `shapes_only`."""
    shape, stride = [int(n) for n in x.shape], [int(n) for n in x.stride()]
    return _endless(x.dtype).as_strided(shape, stride, int(x.storage_offset()))


def aten_names() -> set[str]:
    names = torch._C._dispatch_get_all_op_names()
    return {name[len("aten::") :].partition(".")[0] for name in names if name.startswith("aten::")}


def packet(op: Any) -> Any:
    return op._overloadpacket


def writes_to(op: Any, args: tuple, kwargs: dict) -> Tensor | None:
    """The tensor that an aten op writes in place, if any."""
    if not op._schema.is_mutable:
        return None
    return kwargs.get("out", args[0])


def named_arguments(op: Any, args: tuple, kwargs: dict) -> dict[str, Any]:
    """An aten op's arguments by name, with defaults filled in."""
    named = {a.name: a.default_value for a in op._schema.arguments}
    named.update(zip(named, args))
    return named | kwargs


def collective_op(fake: Callable[..., Any]) -> Callable[[F], F]:
    """Let a function that communicates pass through `torch.compile` as one opaque op.

    Its ordered effect stops the compiler from dropping or moving it on a rank where the result is
    empty. Outside the compiler the function is called directly. Its first argument is a tensor.
    """

    def decorate(fn: F) -> F:
        @wraps(fn)
        def unaliased(*args: Any) -> Any:
            result = fn(*args)
            if isinstance(result, tuple):
                return tuple(y.contiguous() for y in result)
            aliased = result.untyped_storage() is args[0].untyped_storage()
            return (result.clone() if aliased else result).contiguous()

        op = torch.library.custom_op(
            f"meshdp::{fn.__name__.strip('_')}", unaliased, mutates_args=()
        )
        op.register_fake(fake)
        op.register_effect(torch.library.EffectType.ORDERED)

        @wraps(fn)
        def call(*args: Any) -> Any:
            traced = any(isinstance(arg, Tensor) and is_traced(arg) for arg in args)
            return op(*args) if traced else fn(*args)

        return call  # type: ignore[return-value]

    return decorate


def past_the_check(function: Any, types: Any, args: tuple, kwargs: dict) -> Any:
    """Run the body of a Python torch function, whose own calls are intercepted as usual."""
    if hasattr(torch.overrides, "redispatch_function"):
        return torch.overrides.redispatch_function(function, types, args, kwargs)
    checks = dict.fromkeys(("has_torch_function", "has_torch_function_unary"), lambda _: False)
    body = FunctionType(
        function.__code__, function.__globals__ | checks, None, function.__defaults__
    )
    return body(*args, **kwargs)


def are_aliases(a: Tensor, b: Tensor) -> bool:
    return torch._C._is_alias_of(a, b)  # type: ignore[attr-defined]


def with_torch_function() -> AbstractContextManager:
    """Inside a rule, let a user's code see the rules again."""
    return torch._C._EnableTorchFunction()  # type: ignore[attr-defined]


def overload_of(op: Any) -> Any:
    """What is dispatched for a `torch.library.custom_op`, and otherwise `op` itself."""
    return getattr(op, "_opoverload", op)


def namespace_of(function: Any) -> str | None:
    """That of an operator in `torch.ops`, and None for any other function."""
    is_operator = isinstance(function, (torch._ops.OpOverload, torch._ops.OpOverloadPacket))
    return function.__module__.rpartition(".")[2] if is_operator else None


builtin_pad = torch._C._nn.pad  # what the compiler sees of `F.pad`
