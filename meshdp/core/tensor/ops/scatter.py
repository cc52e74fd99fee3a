"""`index_select`, `gather`, and the `index_*` and `scatter_*` families, by global id."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from meshdp.core.arguments import require_choice
from meshdp.core.rows import by_row, first_column
from meshdp.core.tensor.indexed import put, take
from meshdp.core.tensor.ops.along import wrap_dim
from meshdp.core.tensor.ops.indexing import checked, last_writes, require_ids
from meshdp.core.tensor.placement import place_like, row_ids
from meshdp.core.tensor.rules import by_name, dispatch_rule, everywhere, function_rule
from meshdp.core.tensor.subclass import is_sharded, placement_of
from meshdp.errors import MeshTypeError, MeshValueError


def _to_front(x: Tensor, dim: int) -> Tensor:
    return x.movedim(dim, 0) if dim else x


def _from_front(x: Tensor, dim: int) -> Tensor:
    return x.movedim(0, dim) if dim else x


def _with_copying_twin(name: str) -> Callable:
    """Register an in-place rule, and the op that applies it to a clone."""

    def register(rule: Callable) -> Callable:
        def on_clone(input: Tensor, dim: int, index: Tensor, *args: Any, **kwargs: Any) -> Any:
            # The stock backward of `max` and `sort` scatters sharded rows into plain zeros.
            if not is_sharded(input) and placement_of(index)[1] != wrap_dim(dim, input.ndim):
                input = place_like(input, index) if name.startswith("scatter") else input
            return rule(input.clone(), dim, index, *args, **kwargs)

        everywhere(name)(on_clone)
        return everywhere(f"{name}_")(rule)

    return register


def _vector(index: Tensor) -> Tensor:
    require_ids(index)
    if index.ndim > 1:
        raise MeshValueError(f"index must be a vector, got shape {tuple(index.shape)}")
    return index if index.ndim else index.view(1)


def _source_rows(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    expected = (*input.shape[:dim], len(index), *input.shape[dim + 1 :])
    if source.shape != expected:
        raise MeshValueError(f"source must have shape {expected}, got {tuple(source.shape)}")
    _require_same_dtype(input, source)
    return _to_front(source, dim)


def _require_same_dtype(input: Tensor, source: Tensor) -> None:
    if source.dtype != input.dtype:
        raise MeshTypeError(f"source is {source.dtype}, but the target is {input.dtype}")


@everywhere("index_select")
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    dim = wrap_dim(dim, input.ndim)
    return _from_front(take(_to_front(input, dim), _vector(index)), dim).contiguous()


@_with_copying_twin("index_add")
def _index_add_(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1
) -> Tensor:
    dim, index = wrap_dim(dim, input.ndim), _vector(index)
    terms = _source_rows(input, dim, index, source if alpha == 1 else source * alpha)
    return input.copy_(_from_front(put(terms, index, _to_front(input, dim), onto=True), dim))


def _overwritten(rows: Tensor, index: Tensor, values: Tensor) -> Tensor:
    written, new = last_writes(values, index, rows)
    return torch.where(written, place_like(new, rows), rows)


@_with_copying_twin("index_copy")
def _index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    dim = wrap_dim(dim, input.ndim)
    index = checked(_vector(index), input.shape[dim])
    rows = _overwritten(_to_front(input, dim), index, _source_rows(input, dim, index, source))
    return input.copy_(_from_front(rows, dim))


@_with_copying_twin("index_fill")
def _index_fill_(input: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    dim, index = wrap_dim(dim, input.ndim), _vector(index)
    rows = _to_front(input, dim)
    anything = by_row(torch.zeros_like(index, dtype=rows.dtype), rows).expand(-1, *rows.shape[1:])
    written, _ = last_writes(anything, index, rows)
    return input.masked_fill_(_from_front(written, dim), value)


class _Elementwise:
    """The index of a `gather` or `scatter` along `dim`, recast as an index of rows.

    An index that is expanded from a vector moves whole rows, and shares that vector's plan.
    """

    def __init__(self, input: Tensor, dim: int, index: Tensor) -> None:
        require_ids(index)
        self.dim = dim
        if index.ndim != input.ndim or any(
            d != dim and index.shape[d] > input.shape[d] for d in range(input.ndim)
        ):
            raise MeshValueError(
                f"an index of shape {tuple(index.shape)} doesn't fit shape {tuple(input.shape)}"
            )
        self.target = _cropped(input, [*index.shape[:dim], None, *index.shape[dim + 1 :]])
        rows, ids = _to_front(self.target, dim), _to_front(index, dim)
        self.shape, columns = rows.shape, ids.shape[1:]
        by_row = all(step == 0 or n == 1 for n, step in zip(columns, ids.stride()[1:]))
        if by_row and columns.numel():
            self.rows, self.index = rows, first_column(ids)
        else:
            offsets = torch.arange(columns.numel(), device=ids.device).view(columns)
            self.rows = rows.reshape(-1)
            self.index = checked(ids, len(rows)) * columns.numel() + offsets
        self.source_shape = index.shape

    def source(self, src: Any) -> Tensor:
        if not isinstance(src, Tensor):
            src = torch.tensor(src, dtype=self.rows.dtype, device=self.rows.device)
            return _to_front(src.expand(self.source_shape), self.dim)
        _require_same_dtype(self.rows, src)
        if src.ndim != len(self.shape) or any(a < b for a, b in zip(src.shape, self.source_shape)):
            raise MeshValueError(f"src {tuple(src.shape)} is smaller than its index")
        return _to_front(_cropped(src, self.source_shape), self.dim)

    def like_target(self, rows: Tensor) -> Tensor:
        return _from_front(rows.view(self.shape) if rows.shape != self.shape else rows, self.dim)


def _cropped(x: Tensor, shape: Any) -> Tensor:
    for d, n in enumerate(shape):
        x = x if n is None or n == x.shape[d] else x.narrow(d, 0, n)
    return x


def _is_local(dim: int, *tensors: Any) -> bool:
    """Whether the operands are sharded across, and not along, the indexed dimension."""
    return any(is_sharded(x) and placement_of(x)[1] != dim for x in tensors)


@everywhere("gather")
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Any:
    dim = wrap_dim(dim, input.ndim)
    if _is_local(dim, input, index):
        return NotImplemented
    recast = _Elementwise(input, dim, index)
    return _from_front(take(recast.rows, recast.index), dim).contiguous()


@_with_copying_twin("scatter_add")
def _scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Any:
    dim = wrap_dim(dim, input.ndim)
    if _is_local(dim, input, index, src):
        return NotImplemented
    recast = _Elementwise(input, dim, index)
    sums = put(recast.source(src), recast.index, recast.rows, onto=True)
    recast.target.copy_(recast.like_target(sums))
    return input


@_with_copying_twin("scatter")
def _scatter_(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Any = None,
    *,
    value: Any = None,
    reduce: Any = None,
) -> Any:
    dim = wrap_dim(dim, input.ndim)
    if _is_local(dim, input, index, src) or reduce is not None:
        return NotImplemented
    recast = _Elementwise(input, dim, checked(index, input.shape[dim]))
    rows = _overwritten(recast.rows, recast.index, recast.source(value if src is None else src))
    recast.target.copy_(recast.like_target(rows))
    return input


def _reduced(
    rows: Tensor, index: Tensor, source: Tensor, reduce: str, include_self: bool
) -> Tensor:
    require_choice(reduce, "reduce", ("sum", "mean", "prod", "amax", "amin"))
    new = put(source, index, rows, "sum" if reduce == "mean" else reduce, onto=include_self)
    if include_self and reduce != "mean":
        return new
    counts = put(torch.ones_like(index, dtype=torch.int64), index, row_ids(rows))
    counts = counts.view(-1, *[1] * (rows.ndim - 1))
    if reduce == "mean":
        divisor = (counts + include_self).clamp(min=1)
        rounding = None if new.is_floating_point() or new.is_complex() else "floor"
        new = new.div(divisor, rounding_mode=rounding).to(rows.dtype)
    return torch.where(counts > 0, new, rows)


@dispatch_rule("scatter_reduce", "scatter_reduce_")
def _scatter_reduce(
    op: Any, x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, include_self: bool = True
) -> Any:
    """The stock backward keeps the layout, so there is no function rule."""
    dim = wrap_dim(dim, x.ndim)
    if _is_local(dim, x, index, src):
        return NotImplemented
    with torch.no_grad():
        x = x if op.__name__.startswith("scatter_reduce_") else x.clone()
        recast = _Elementwise(x, dim, index)
        source, ids = recast.source(src), recast.index
        ids = ids if is_sharded(ids) or not is_sharded(source) else place_like(ids, source)
        rows = _reduced(recast.rows, ids, source, reduce, include_self)
        recast.target.copy_(recast.like_target(rows))
    return x


@by_name(function_rule, "index_reduce", "index_reduce_")
def _index_reduce(
    name: str, input: Tensor, dim: int, index: Tensor, source: Tensor, *args: Any, **kwargs: Any
) -> Tensor:
    shape = [-1 if d == wrap_dim(dim, input.ndim) else 1 for d in range(input.ndim)]
    spread = _vector(index).view(shape).expand(source.shape)
    return getattr(input, name.replace("index", "scatter"))(dim, spread, source, *args, **kwargs)


@function_rule("take_along_dim")
def _take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Any:
    if dim is None:
        return gather(input.reshape(-1), 0, indices.reshape(-1))
    return NotImplemented


@function_rule("take")
def _take(input: Tensor, index: Tensor) -> Tensor:
    return take(input.reshape(-1), index, negative=True)
