"""The one rule for functions that treat each row of the sharded dimension alone."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from meshdp.core.tensor.buckets import replicated
from meshdp.core.tensor.rules import function_rule, map_tensors, tensors_in
from meshdp.core.tensor.subclass import ShardTensor, is_sharded, placement_of, unwrap, wrap
from meshdp.errors import MeshValueError, UnsupportedOpError

Dims = dict[int | str, int]  # the dimension of the rows, by an argument's position or name


def on_rows(
    fn: Callable, args: Sequence[Any], kwargs: dict, dims: Dims, out_dim: int | None = None
) -> Any:
    """`fn` on this rank's rows, with its stock backward. Its other tensors are parameters.

    Results have their rows along `out_dim`, by default as the first sharded argument does. An empty
    rank runs `fn` on a row of zeros, so that its graph is like the others'.
    """
    given = dict[int | str, Any](enumerate(args)) | kwargs
    placements = (placement_of(x) for key in dims for x in tensors_in((given.get(key),), {}))
    layout, dim = next(found for found in placements if found[0].is_sharded)
    dim = dim if out_dim is None else out_dim

    def localized(key: int | str, x: Tensor) -> Tensor:
        if key not in dims:
            if is_sharded(x):
                raise UnsupportedOpError(
                    f"argument {key!r} is needed whole on every rank, so it can't be sharded"
                )
            return replicated(x, layout.group)
        rows = unwrap(x, layout, dims[key])
        return (
            rows
            if layout.n_local
            else torch.cat(
                [rows, rows.new_zeros(*rows.shape[: dims[key]], 1, *rows.shape[dims[key] + 1 :])],
                dims[key],
            )
        )

    def joined(y: Any) -> Any:
        if not isinstance(y, Tensor):
            return y if y is None else type(y)([joined(part) for part in y])
        if y.ndim <= dim or y.shape[dim] != max(layout.n_local, 1):
            raise MeshValueError(
                f"a result of shape {tuple(y.shape)} doesn't have a row for each row given"
            )
        return wrap(y if layout.n_local else y.narrow(dim, 0, 0), layout, dim)

    local = {key: map_tensors(partial(localized, key), (x,), {})[0][0] for key, x in given.items()}
    return joined(
        fn(*(local[i] for i in range(len(args))), **{name: local[name] for name in kwargs})
    )


def batch_rule(*functions: Any, rows: Sequence[str] = ("input",)) -> Callable[[Callable], Callable]:
    """Register `is_batch(x, dim, *other arguments)`: whether the functions treat rows along `dim`
    alone.

    `rows` names the leading arguments, which have those rows. `x` is the first of them.
    """

    def rule(function: Any, is_batch: Callable, *args: Any, **kwargs: Any) -> Any:
        given = [*args[: len(rows)], *(kwargs.get(name) for name in rows[len(args) :])]
        lead = next((x for x in tensors_in(tuple(given), {}) if isinstance(x, ShardTensor)), None)
        others = {name: x for name, x in kwargs.items() if name not in rows}
        if lead is None or not is_batch(given[0], lead._dim, *args[len(rows) :], **others):
            return NotImplemented
        return on_rows(function, args, kwargs, dict.fromkeys([*range(len(rows)), *rows], lead._dim))

    def register(is_batch: Callable) -> Callable:
        for function in functions:
            function_rule(function)(partial(rule, function, is_batch))
        return is_batch

    return register
