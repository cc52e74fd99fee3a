"""Finding the rule for a torch op on ShardTensors.

There are two levels. Dispatch rules sit below autograd, and alone make every result right.
Function rules sit above it, for ops whose stock backward remembers only the global size: they
keep gradients sharded. An op that needs both is written once and registered with `everywhere`.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from meshdp.core.background import is_compiling
from meshdp.core.comm import is_debugging, require_same_values
from meshdp.core.kernels import is_float
from meshdp.core.tensor import internals
from meshdp.core.tensor.compiler import allow_in_graph, assume_constant_result
from meshdp.core.tensor.placement import place_like
from meshdp.core.tensor.replicas import REENTRANT, as_view, is_in_place
from meshdp.core.tensor.subclass import ShardTensor, anchor, check_current, is_sharded
from meshdp.errors import MeshTypeError, UnsupportedOpError

F = TypeVar("F", bound=Callable[..., Any])

aten = torch.ops.aten
DISPATCH_RULES: dict[Any, Callable[..., Any]] = {}
FUNCTION_RULES: dict[Any, Callable[..., Any]] = {}
_NUMBERS: dict[Any, int] = {}  # a graph can hold a number, but not a function, as an argument
# By the namespace of another library's operators: the module whose `RULES` serve them. It needs
# more than the core, and is imported only once that library has defined an operator.
_ADAPTERS = {"physicsnemo": "meshdp.spatial._physicsnemo"}

_INDEXING = {"__getitem__", "__setitem__", "take", "take_along_dim", "gather", "where", "embedding"}
for _name in ("add", "copy", "fill", "put", "reduce", "select"):
    _INDEXING |= {
        kind + _name + end for kind in ("index_", "scatter_", "masked_") for end in ("", "_")
    }
_INDEXING |= {"scatter", "scatter_", "repeat_interleave"}
_MAY_GATHER = _INDEXING | {"bincount", "topk"}
_LONG = 1024  # a plain result of fewer rows is harmless
_warned: set[tuple[str, int]] = set()


def dispatch_rule(*ops: Any) -> Callable[[F], F]:
    """Register `rule(op, *args, **kwargs)` for aten ops, given by name or as overloads.

    It may return NotImplemented, and the op's earlier rule, if any, is then tried. A name that this
    version of torch lacks does no harm.
    """

    def register(rule: F) -> F:
        for op in ops:
            key = getattr(aten, op, None) if isinstance(op, str) else op
            DISPATCH_RULES[key] = _chained(rule, DISPATCH_RULES.get(key))
        return rule

    return register


def function_rule(*functions: Any) -> Callable[[F], F]:
    """Register `rule(*args, **kwargs)`. A name stands for `torch.name` and `Tensor.name`.

    It may return NotImplemented to leave the call to torch.
    """

    def register(rule: F) -> F:
        for function in functions:
            keys = [function]
            if isinstance(function, str):
                keys = [getattr(o, function) for o in (torch, Tensor) if hasattr(o, function)]
            for key in keys:
                FUNCTION_RULES[key] = _chained(rule, FUNCTION_RULES.get(key))
                _NUMBERS.setdefault(key, len(_NUMBERS))
        return rule

    return register


def everywhere(*names: str) -> Callable[[F], F]:
    """Register a function rule, and use it for the aten ops of the same names too."""

    def register(rule: F) -> F:
        def below_autograd(op: Any, *args: Any, **kwargs: Any) -> Any:
            if "out" in kwargs:
                return NotImplemented
            with torch.no_grad():
                return rule(*args, **kwargs)

        dispatch_rule(*names)(below_autograd)
        return function_rule(*names)(rule)

    return register


def user_rule(op: Any, rule: F) -> F:
    """Register a rule that is written against the public functions, above and below autograd."""

    def above(*args: Any, **kwargs: Any) -> Any:
        with internals.with_torch_function():
            return rule(*args, **kwargs)

    op = internals.overload_of(op)
    if hasattr(op, "overloads"):
        ops = [op, *(getattr(op, name) for name in op.overloads())]
    else:
        ops = (
            [op, op.overloadpacket]
            if hasattr(op, "overloadpacket") and len(op.overloadpacket.overloads()) == 1
            else [op]
        )
    function_rule(*ops)(above)
    dispatch_rule(op)(torch.no_grad()(lambda _, *args, **kwargs: above(*args, **kwargs)))
    return rule


@assume_constant_result
def _load_adapters() -> None:
    """Give rules to the operators that exist by now, unless the user has."""
    for namespace, module in _ADAPTERS.items():
        operators = getattr(torch.ops, namespace)
        for name, rule in import_module(module).RULES.items() if [*operators] else ():
            op = getattr(operators, name, None)
            if op is not None and op.default not in FUNCTION_RULES:
                user_rule(op.default, rule)


def by_name(register: Callable, *names: str) -> Callable[[Callable], None]:
    """Register `rule(name, *args, **kwargs)` for each name."""

    def for_each(rule: Callable) -> None:
        for name in names:
            register(name)(partial(rule, name))

    return for_each


def _chained(rule: Callable[..., Any], earlier: Callable[..., Any] | None) -> Callable[..., Any]:
    if earlier is None:
        return rule

    def either(*args: Any, **kwargs: Any) -> Any:
        result = rule(*args, **kwargs)
        return earlier(*args, **kwargs) if result is NotImplemented else result

    return either


def tensors_in(args: tuple, kwargs: dict) -> Iterator[Tensor]:
    for arg in (*args, *kwargs.values()):
        if isinstance(arg, Tensor):
            yield arg
        elif isinstance(arg, (list, tuple)):
            yield from (item for item in arg if isinstance(item, Tensor))


def map_tensors(fn: Callable[[Tensor], Any], args: tuple, kwargs: dict) -> tuple[tuple, dict]:
    def convert(arg: Any) -> Any:
        if isinstance(arg, Tensor):
            return fn(arg)
        if type(arg) in (list, tuple):
            return type(arg)(fn(item) if isinstance(item, Tensor) else item for item in arg)
        return arg

    return tuple(map(convert, args)), {name: convert(arg) for name, arg in kwargs.items()}


def dispatch(op: Any, args: tuple, kwargs: dict) -> Any:
    with internals.no_torch_function():
        for x in tensors_in(args, kwargs):
            if isinstance(x, ShardTensor):
                check_current(x)
        target = internals.writes_to(op, args, kwargs)
        if isinstance(target, ShardTensor):
            target._writes[0] += 1
            if target._copy_of is not None:
                raise UnsupportedOpError(
                    f"{op} can't write to this view, since making it moved rows between ranks; "
                    "clone() it first"
                )
            if target._token is not None:
                target._token.copy_(target._token + 1)  # a graph may write its inputs only so
                if internals.is_traced(target._token):
                    target._token.__dict__["is_temporary"] = True
        for key in (op, internals.packet(op), *op.tags):
            rule = DISPATCH_RULES.get(key)
            if rule is not None and (result := rule(op, *args, **kwargs)) is not NotImplemented:
                return result
        result = op.decompose(*args, **kwargs)  # composite ops arrive whole when autograd is off
        if result is NotImplemented:
            operands = ", ".join(_describe(x) for x in tensors_in(args, kwargs))
            raise UnsupportedOpError(
                f"{op} has no sharded rule for operands {operands}. Apply it to to_local() if it "
                "treats each row alone, or to full_tensor() if the whole fits on one rank"
            )
        return result


def _describe(x: Tensor) -> str:
    sharding = f" sharded along {x._dim}" if isinstance(x, ShardTensor) else ""
    return f"{tuple(x.shape)}{sharding}"


def intercept(function: Any, types: Any, args: tuple, kwargs: dict) -> Any:
    if torch.compiler.is_dynamo_compiling():
        _load_adapters()
        with internals.no_torch_function():
            if function in _NUMBERS:
                return _call_in_graph(_NUMBERS[function], *args, **kwargs)
            return function(*args, **kwargs)
    if function in REENTRANT:
        with internals.no_torch_function():
            rule = FUNCTION_RULES.get(function)
            if rule and (result := rule(*args, **kwargs)) is not NotImplemented:
                return result
        args, kwargs = _with_seeds_placed(args, kwargs)
        return internals.past_the_check(function, types, args, kwargs)
    if function not in FUNCTION_RULES and internals.namespace_of(function) in _ADAPTERS:
        _load_adapters()
    name = getattr(function, "__name__", "")
    with internals.no_torch_function():
        if name in _INDEXING or is_debugging():
            _require_agreement(name, args, kwargs)
        result = call(function, *args, **kwargs)
        if type(result) is Tensor and name in _MAY_GATHER:
            _warn_if_whole(name, result, args, kwargs)
        return as_view(name, args, kwargs, result) if args and is_sharded(args[0]) else result


def calling_frame() -> Any:
    """That of the code which called the torch function whose rule is running."""
    frame: Any = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(
        ("meshdp.core.tensor", "torch.")
    ):
        frame = frame.f_back
    return frame


def _warn_if_whole(name: str, result: Tensor, args: tuple, kwargs: dict) -> None:
    """Once for each line that makes a plain result about as long as its sharded operands."""
    if internals.is_traced(result) or (length := max(result.shape, default=0)) < _LONG:
        return
    layouts = [x._layout for x in tensors_in(args, kwargs) if isinstance(x, ShardTensor)]
    if not any(x.group.size > 1 and 32 * length >= x.total > 1 for x in layouts):
        return
    frame = calling_frame()
    line = frame.f_code.co_filename, frame.f_lineno
    if line not in _warned and not frame.f_globals.get("__name__", "").startswith("meshdp."):
        _warned.add(line)
        message = (
            f"{name} at {line[0]}:{line[1]} leaves all of a {tuple(result.shape)} tensor on "
            "every rank. "
            "To keep it sharded, allocate it from a sharded tensor, as with zeros_like, or shard "
            "the index"
        )
        warnings.warn_explicit(message, UserWarning, *line)


def _require_agreement(name: str, args: tuple, kwargs: dict) -> None:
    """Plain indices and masks must be the same on all ranks. Debug mode checks the rest too."""
    is_key = name in ("__getitem__", "__setitem__")
    key = (args[1] if isinstance(args[1], tuple) else args[1:2]) if is_key else ()
    tensors = list(tensors_in(args, kwargs))
    sharded = [x for x in tensors if isinstance(x, ShardTensor)]
    if not sharded or is_compiling() or any(internals.is_traced(x._local) for x in sharded):
        return
    if is_debugging():
        plain, what = [x for x in (*tensors, *key) if not is_sharded(x)], "operand or parameter"
    else:
        given = (
            key
            if is_key
            else [x for x in tensors[name not in ("where", "embedding") :] if not is_float(x)]
        )
        plain = [
            x for x in given if isinstance(x, (Tensor, np.ndarray, list)) and not is_sharded(x)
        ]
        what = "index or mask"
    if plain:
        require_same_values(sharded[0]._layout.group, f"a plain {what} of {name}", plain)


@allow_in_graph
def _call_in_graph(number: int, /, *args: Any, **kwargs: Any) -> Any:
    """Dynamo records this call whole. The rule is traced later, where ShardTensors are real."""
    with internals.no_torch_function():
        return call(list(_NUMBERS)[number], *args, **kwargs)


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a torch function through its function rule, from code where those are switched off."""
    if (out := kwargs.pop("out", None)) is not None:
        result = call(function, *args, **kwargs)
        if isinstance(out, Tensor):
            return _into(out, result)
        return type(result)([_into(*pair) for pair in zip(out, result, strict=True)])
    if (rule := FUNCTION_RULES.get(function)) is not None:
        named = {_NUMPY_NAMES.get(name, name): v for name, v in kwargs.items()}
        result = rule(*args, **named)
        if result is not NotImplemented:
            return result
    if torch.is_grad_enabled():
        args, kwargs = _anchored(function, args, kwargs)
    return function(*args, **kwargs)


def _into(out: Tensor, result: Tensor) -> Tensor:
    """What `out=` does. An output of another shape takes the result's."""
    if not torch.can_cast(result.dtype, out.dtype):
        raise MeshTypeError(f"a {result.dtype} result can't be written to a {out.dtype} output")
    if out.shape == result.shape:
        return call(Tensor.copy_, out, result)
    if not is_sharded(out) and not is_sharded(result):
        return out.resize_(result.shape).copy_(result)
    if not is_sharded(result):
        raise UnsupportedOpError("a sharded output can't take the shape of a plain result")
    call(Tensor.data.__set__, out, result.to(out.dtype, copy=True))  # type: ignore[attr-defined]
    return out


_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}


def _anchored(function: Any, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
    """Where operands are placed differently, send each one's gradient back to its own place."""
    tensors = list(tensors_in(args, kwargs))
    if len(tensors) < 2:
        return args, kwargs
    layouts = {x._layout for x in tensors if isinstance(x, ShardTensor)}
    totals = {layout.total for layout in layouts}
    name = getattr(function, "__name__", "")
    if name == "__set__":
        return args, kwargs
    in_place = is_in_place(name)

    def anchored(x: Tensor) -> Tensor:
        if not x.requires_grad or (in_place and x is tensors[0]):
            return x
        if isinstance(x, ShardTensor):
            return anchor(x) if len(layouts) > 1 else x
        return anchor(x) if any(n in totals for n in x.shape) else x

    return map_tensors(anchored, args, kwargs)


def _with_seeds_placed(args: tuple, kwargs: dict) -> tuple[tuple, dict]:
    """Lay out the gradients given to `backward` or `grad` like their outputs."""

    def placed(outputs: Any, seeds: Any) -> Any:
        if isinstance(outputs, (list, tuple)):
            seeds = (seeds,) if isinstance(seeds, Tensor) else seeds
            return tuple(map(placed, outputs, seeds)) if len(seeds) == len(outputs) else seeds
        both = isinstance(outputs, Tensor) and isinstance(seeds, Tensor)
        return place_like(seeds, outputs) if both and seeds.ndim == outputs.ndim else seeds

    for name in ("gradient", "grad_tensors", "grad_outputs"):
        if kwargs.get(name) is not None:
            kwargs = {**kwargs, name: placed(args[0], kwargs[name])}
    return args, kwargs


def _torch_function(cls: type, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
    return intercept(func, types, args, kwargs or {})


def _torch_dispatch(cls: type, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
    return dispatch(func, args, kwargs or {})


ShardTensor.__torch_function__ = classmethod(_torch_function)  # type: ignore[assignment, method-assign]
ShardTensor.__torch_dispatch__ = classmethod(_torch_dispatch)  # type: ignore[assignment]
