"""Views. The sharded dimension follows its rows, and strides are those of the dense view."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from meshdp.core.background import is_background
from meshdp.core.rows import Layout
from meshdp.core.tensor import internals
from meshdp.core.tensor.ops.along import wrap_dim
from meshdp.core.tensor.rules import aten, dispatch_rule, everywhere, function_rule
from meshdp.core.tensor.subclass import PLAIN, ShardTensor, local_rows, place
from meshdp.errors import MeshIndexError, UnsupportedOpError

# The backward of a slice is told only the global length, so slices note their source's layout.
# A miss costs balance, not correctness.
_sliced: dict[tuple, Layout] = {}
_MOST_SLICED = 256


def _dense_view(op: Any, x: ShardTensor, *args: Any) -> Tensor:
    """The view's global shape and strides. Also raises what dense torch would."""
    with internals.shapes_only():
        return op(internals.skeleton(x), *args)


def _mode_of(x: Tensor) -> AbstractContextManager:
    """A view of a normal tensor is a normal tensor, even in inference mode."""
    mode = x.is_inference()
    return (
        nullcontext() if mode == torch.is_inference_mode_enabled() else torch.inference_mode(mode)
    )


def _view(x: ShardTensor, dense: Tensor, layout: Layout, dim: int, op: Any, *args: Any) -> Any:
    with _mode_of(x):
        with internals.tracking_writes():
            local = op(x._local, *args)
        token = x._token if local.dtype == x.dtype else None
        geometry = dense.shape, dense.stride(), dense.storage_offset()
        view = ShardTensor(local, layout, dim, geometry, token)
    internals.share_storage(view, x)
    view._writes, view._copy_of = x._writes, x._copy_of
    return view


def _same_rows(op: Any, x: ShardTensor, dim: int, *args: Any) -> Any:
    return _view(x, _dense_view(op, x, *args), x._layout, dim, op, *args)


def _of_single_row(op: Any, x: ShardTensor, *args: Any) -> Tensor:
    """A view that removes or stretches a sharded dimension of length one."""
    with _mode_of(x):
        return op(local_rows(x, PLAIN), *args)


@dispatch_rule("alias", "detach", "lift_fresh", "_conj", "_neg_view", "view_as_real")
def _alias(op: Any, x: ShardTensor) -> Any:
    return _same_rows(op, x, x._dim)


@dispatch_rule(aten.view.dtype, "view_as_complex")
def _reinterpret(op: Any, x: ShardTensor, *args: Any) -> Any:
    if x._dim == x.ndim - 1 and not (args and args[0].itemsize == x.dtype.itemsize):
        return NotImplemented
    return _same_rows(op, x, x._dim, *args)


@dispatch_rule("permute")
def _permute(op: Any, x: ShardTensor, dims: list[int]) -> Any:
    return _same_rows(op, x, [wrap_dim(d, x.ndim) for d in dims].index(x._dim), dims)


@dispatch_rule("transpose", "t")
def _transpose(op: Any, x: ShardTensor, *dims: int) -> Any:
    a, b = (wrap_dim(d, x.ndim) for d in dims or (0, -1))
    return _same_rows(op, x, {a: b, b: a}.get(x._dim, x._dim), *dims)


@dispatch_rule("unsqueeze")
def _unsqueeze(op: Any, x: ShardTensor, dim: int) -> Any:
    return _same_rows(op, x, x._dim + (wrap_dim(dim, x.ndim + 1) <= x._dim), dim)


@dispatch_rule("squeeze")
def _squeeze(op: Any, x: ShardTensor, dim: Any = None) -> Any:
    asked = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    dims = [wrap_dim(d, x.ndim) for d in asked if x.shape[d] == 1]
    if x._dim in dims:
        return _of_single_row(aten.squeeze.dims, x, dims)
    return _same_rows(aten.squeeze.dims, x, x._dim - sum(d < x._dim for d in dims), dims)


@dispatch_rule("expand")
def _expand(op: Any, x: ShardTensor, size: list[int], implicit: bool = False) -> Any:
    dense = _dense_view(op, x, [int(n) for n in size])
    dim = x._dim + dense.ndim - x.ndim
    if dense.shape[dim] != x._layout.total:
        return _of_single_row(op, x, size)
    return _view(x, dense, x._layout, dim, op, [*dense.shape[:dim], -1, *dense.shape[dim + 1 :]])


def reshaped_dim(old: torch.Size, dim: int, new: torch.Size) -> int | None:
    """The dimension of `new` that starts where dimension `dim` of `old` does."""
    outer = math.prod(old[:dim])
    starts = [d for d in range(len(new)) if math.prod(new[:d]) == outer]
    for fits in (lambda n: n == old[dim], lambda n: n != 1, lambda n: True):
        for d in starts:
            if fits(new[d]):
                return d
    return None


@dispatch_rule(aten.view.default, "_unsafe_view", "_reshape_alias")
def _reshape(op: Any, x: ShardTensor, size: list[int], *stride: Any) -> Any:
    dense = _dense_view(aten.view.default, x, [int(n) for n in size])
    shape, old = dense.shape, x._layout
    dim = reshaped_dim(x.shape, x._dim, shape)
    if dim is None and (old.total == 1 or dense.numel() == 0):
        return _of_single_row(aten.view.default, x, shape)
    if dim is None:
        raise UnsupportedOpError(
            f"{op} from {tuple(x.shape)} to {tuple(shape)} would interleave the shards of "
            f"dimension {x._dim}; use reshape, which moves them"
        )
    # Row boundaries keep their place as a fraction of the whole.
    ends = [offset * shape[dim] // old.total if old.total else 0 for offset in old.offsets[:-1]]
    layout = Layout(old.group, (b - a for a, b in zip(ends, [*ends[1:], shape[dim]])))
    local_shape = [*shape[:dim], layout.n_local, *shape[dim + 1 :]]
    if dense.numel() == 0 or all(offset * shape[dim] % old.total == 0 for offset in old.offsets):
        return _view(x, dense, layout, dim, aten.view.default, local_shape)
    with _mode_of(x):
        width = math.prod(x.shape[x._dim + 1 :])
        whole = ShardTensor(x._local.flatten(x._dim), old.scaled(width), x._dim)
        rows = local_rows(whole, layout.scaled(math.prod(shape[dim + 1 :])), x._dim)
        copy = ShardTensor(rows.reshape(local_shape), layout, dim)
    if op is not aten._unsafe_view.default:
        copy._copy_of = x._copy_of or (x._writes, x._writes[0])
    return copy


@dispatch_rule("slice")
def _slice(
    op: Any, x: ShardTensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Any:
    if wrap_dim(dim, x.ndim) != x._dim:
        return _same_rows(op, x, x._dim, dim, start, end, step)
    dense, old = _dense_view(op, x, dim, start, end, step), x._layout
    rows = range(old.total)[start:end:step]
    key = old.group, old.total, rows
    if not is_background():  # all ranks must remember alike, whichever thread is first
        _sliced.pop(key, None)
        _sliced[key] = old
        if len(_sliced) > _MOST_SLICED:
            del _sliced[next(iter(_sliced))]
    layout = old.window(rows.start, rows.stop, step)
    return _view(x, dense, layout, x._dim, op, dim, *_local_slice(old, layout, rows))


def _local_slice(whole: Layout, part: Layout, rows: range) -> tuple[int, int, int]:
    mine = rows[part.start : part.stop]
    return (mine[0] - whole.start, mine[-1] - whole.start + 1, rows.step) if mine else (0, 0, 1)


def _local_sizes(sizes: list[int], dim: int, layout: Layout) -> list[int]:
    return [*sizes[:dim], layout.n_local, *sizes[dim + 1 :]]


@dispatch_rule("slice_backward")
def _slice_backward(op: Any, g: ShardTensor, sizes: list[int], dim: int, *bounds: int) -> Any:
    layout, rows = g._layout, g._local
    if wrap_dim(dim, g.ndim) == g._dim:
        total, group = int(sizes[dim]), layout.group
        kept = range(total)[slice(*bounds)]
        layout = _sliced.get((group, total, kept)) or Layout.even(group, total)
        part = layout.window(kept.start, kept.stop, kept.step)
        rows, bounds = local_rows(g, part, g._dim), _local_slice(layout, part, kept)
    return ShardTensor(op(rows, _local_sizes(sizes, g._dim, layout), dim, *bounds), layout, g._dim)


@dispatch_rule("select")
def _select(op: Any, x: ShardTensor, dim: int, index: int) -> Any:
    return _same_rows(op, x, x._dim - (wrap_dim(dim, x.ndim) < x._dim), dim, index)


@everywhere("select")
def select_row(input: Any, dim: int, index: int) -> Any:
    """One row along the sharded dimension: a replicated copy, not a view."""
    if wrap_dim(dim, input.ndim) != input._dim:
        return NotImplemented
    if not -input._layout.total <= index < input._layout.total:
        raise MeshIndexError(f"index {index} is out of range for {input._layout.total} rows")
    return place(input.narrow(dim, index, 1), PLAIN).squeeze(dim)


@dispatch_rule("select_backward")
def _select_backward(op: Any, g: ShardTensor, sizes: list[int], dim: int, index: int) -> Any:
    out = g._dim + (wrap_dim(dim, len(sizes)) <= g._dim)
    return ShardTensor(
        op(g._local, _local_sizes(sizes, out, g._layout), dim, index), g._layout, out
    )


@dispatch_rule("unbind")
def _unbind(op: Any, x: ShardTensor, dim: int = 0) -> Any:
    if wrap_dim(dim, x.ndim) == x._dim:
        x._refuse_to_gather()
    return [_select(aten.select.int, x, dim, i) for i in range(x.shape[dim])]


@dispatch_rule("split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes")
def _split(op: Any, x: ShardTensor, sizes: Any, dim: int = 0) -> Any:
    pieces, start = [], 0
    for dense in _dense_view(op, x, sizes, dim):
        pieces.append(_slice(aten.slice.Tensor, x, dim, start, start + dense.shape[dim]))
        start += dense.shape[dim]
    return pieces


def _as_narrows(name: str) -> None:
    """The stock backward fills in unused pieces with plain zeros of global size."""

    def rule(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        if not (input.requires_grad and torch.is_grad_enabled()):
            return NotImplemented
        dim = args[1] if len(args) > 1 else kwargs.get("dim", 0)
        lengths = [y.shape[dim] for y in getattr(torch, name)(input.detach(), *args, **kwargs)]
        return tuple(input.narrow(dim, sum(lengths[:i]), n) for i, n in enumerate(lengths))

    function_rule(getattr(torch, name), *[Tensor.chunk] * (name == "chunk"))(rule)


for _name in ("split", "split_with_sizes", "chunk"):
    _as_narrows(_name)


@dispatch_rule("diagonal")
def _diagonal(op: Any, x: ShardTensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    dims = [wrap_dim(d, x.ndim) for d in (dim1, dim2)]
    if x._dim in dims:
        return NotImplemented
    return _same_rows(op, x, x._dim - sum(d < x._dim for d in dims), offset, dim1, dim2)


def _around_diagonal(x: ShardTensor, dim1: int, dim2: int) -> int:
    """Where the sharded dimension goes when the last one becomes a diagonal."""
    taken = {wrap_dim(d, x.ndim + 1) for d in (dim1, dim2)}
    return [d for d in range(x.ndim + 1) if d not in taken][x._dim]


@dispatch_rule("diagonal_backward")
def _diagonal_backward(op: Any, g: ShardTensor, sizes: list[int], offset: int, *dims: int) -> Any:
    out = _around_diagonal(g, *dims)
    local = op(g._local, _local_sizes(sizes, out, g._layout), offset, *dims)
    return ShardTensor(local, g._layout, out)


@dispatch_rule("diagonal_scatter", "select_scatter")
def _with_part_replaced(op: Any, x: Tensor, part: Tensor, *args: int) -> Any:
    if not isinstance(x, ShardTensor):
        return NotImplemented
    result = x.clone()
    view = aten.diagonal if internals.packet(op) is aten.diagonal_scatter else aten.select
    if not isinstance(target := view(result, *args), ShardTensor):
        return NotImplemented
    with torch.no_grad():
        target.copy_(part)
    return result


@dispatch_rule("diag_embed")
def _diag_embed(op: Any, x: ShardTensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Any:
    if x._dim == x.ndim - 1:
        return NotImplemented
    return ShardTensor(op(x._local, offset, dim1, dim2), x._layout, _around_diagonal(x, dim1, dim2))


@dispatch_rule("as_strided")
def _as_strided(op: Any, x: ShardTensor, size: Any, stride: Any, offset: Any = None) -> Any:
    same = tuple(size) == tuple(x.shape) and tuple(stride) == x.stride()
    if not same or offset not in (None, x.storage_offset()):
        return NotImplemented
    return _same_rows(aten.alias.default, x, x._dim)
