"""Plain results that stand for views, such as `x[3]`. A write to one goes back to the shards."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from meshdp.core.tensor import internals
from meshdp.core.tensor.subclass import ShardTensor
from meshdp.errors import UnsupportedOpError

_VIEWS = {
    "__getitem__",
    "select",
    "squeeze",
    "view",
    "view_as",
    "reshape",
    "flatten",
    "expand",
    "expand_as",
    "broadcast_to",
}
_OPERATORS = (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
)
_WRITING = {"__setitem__", *(f"__i{name}__" for name in _OPERATORS)}
_HARMLESS = ("requires_grad_", "detach_", "share_memory_")

# These run code (hooks, checkpointed functions, attention) that must see the function rules too.
REENTRANT = (
    torch.autograd.grad,
    torch.autograd.backward,
    Tensor.backward,
    torch.nn.functional.multi_head_attention_forward,
)


def is_in_place(name: str) -> bool:
    return name in _WRITING or (name.endswith("_") and not name.endswith("__"))


@dataclass
class _Source:
    base: ShardTensor
    key: Any  # the row is `base[key]`, or with None all of `base`
    n_writes: int  # to the base, when the row was last equal to it


class Replica(Tensor):
    """Every rank's copy of one row of a ShardTensor, or a view of that. Other results are plain."""

    _source: _Source

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        first = args[0] if args else next(iter(kwargs.values()), None)
        writes = (is_in_place(name) and name not in _HARMLESS) or kwargs.get("inplace")
        target = kwargs.get("out", first if writes else None)
        if isinstance(target, Replica):
            return target._written_by(func, args, kwargs)
        if any(kind is not Replica and kind is not Tensor for kind in types):
            return NotImplemented
        if func in REENTRANT:
            return internals.past_the_check(func, types, args, kwargs)
        with internals.no_torch_function():
            result = func(*args, **kwargs)
            for y in result if isinstance(result, (tuple, list)) else [result]:
                if type(y) is Tensor and type(first) is Replica and internals.are_aliases(y, first):
                    y.__class__ = Replica
                    vars(y).update(_source=first._source, _row=first._root)
        return result

    @property
    def _root(self) -> Tensor:
        return vars(self).get("_row", self)

    def _written_by(self, func: Any, args: tuple, kwargs: dict) -> Any:
        source, base = self._source, self._source.base
        if base._writes[0] != source.n_writes:
            raise UnsupportedOpError(
                "this row of a ShardTensor is a copy, and the tensor has been written since: "
                "take the row again, or clone() it"
            )
        with internals.no_torch_function():
            result = func(*args, **kwargs)
            row = self._root.clone()
        if source.key is None:
            base.copy_(row.reshape(base.shape))
        else:
            base[source.key] = row
        source.n_writes = base._writes[0]
        return result

    def _plain(self) -> Tensor:
        return self.detach().clone().requires_grad_(self.requires_grad)

    def __deepcopy__(self, memo: dict) -> Tensor:
        return self._plain()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain().__reduce_ex__(protocol)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return repr(self._plain())


def as_view(name: str, args: tuple, kwargs: dict, result: Any) -> Any:
    """`result` of a function of the ShardTensor `args[0]`, as a Replica if it stands for a view."""
    if type(result) is not Tensor or name not in _VIEWS or internals.is_traced(result):
        return result
    base, key = args[0], args[1] if name == "__getitem__" else None
    if name == "select":
        key = (*[slice(None)] * base._dim, kwargs.get("index", args[-1]))
    parts = key if isinstance(key, tuple) else (key,)
    if not any(isinstance(p, (list, tuple, range)) or getattr(p, "ndim", 0) for p in parts):
        result.__class__ = Replica
        vars(result)["_source"] = _Source(base, key, base._writes[0])
    return result
