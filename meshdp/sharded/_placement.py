"""Differentiable moves between local rows, ShardTensors of any layout, and plain tensors.

`layout_of`, `unwrap` and `wrap` are the identity on dense tensors, so code that is written with
them serves both.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from meshdp.comm._group import SOLO, Group, group_of
from meshdp.errors import MeshTypeError, MeshValueError, UnsupportedOpError
from meshdp.kernels._fused import Fused
from meshdp.kernels._memory import on_huge_pages
from meshdp.sharded import _collectives, _tensor, _torch
from meshdp.sharded._collectives import linear_map, needs_grad, replicated
from meshdp.sharded._layout import Layout

PLAIN = Layout.dense(0)  # as a target of `place`, any dense layout means a plain tensor


def is_sharded(x: object) -> bool:
    return isinstance(x, _tensor.ShardTensor)


def placement_of(x: Tensor) -> tuple[Layout, int]:
    """The layout and the sharded dimension."""
    return (x._layout, x._dim) if isinstance(x, _tensor.ShardTensor) else (PLAIN, 0)


def layout_of(x: Tensor) -> Layout:
    """The layout of the rows of `x`."""
    if not isinstance(x, _tensor.ShardTensor):
        return Layout.dense(len(x))
    if x._dim != 0:
        raise MeshValueError(f"expected a tensor sharded by rows, not along dimension {x._dim}")
    return x._layout


def common_group(*tensors: Tensor) -> Group:
    """The one group of the sharded tensors among these, or `SOLO` if all are plain."""
    groups = {x._layout.group for x in tensors if isinstance(x, _tensor.ShardTensor)}
    if len(groups) > 1:
        raise MeshValueError("the operands are sharded over different DeviceMeshes")
    return groups.pop() if groups else SOLO


def stamp(x: Tensor) -> tuple[int, ...] | None:
    """A value that changes when `x` is written in place, or None if that can't be told."""
    parts = [x, x._local] if isinstance(x, _tensor.ShardTensor) else [x]
    with _torch.no_torch_function():
        versions = [_torch.version(part) for part in parts]
    return None if None in versions else (*versions, id(parts[-1]))  # type: ignore[arg-type]


def local_rows(x: Tensor, layout: Layout, dim: int = 0) -> Tensor:
    """The rows of `x` that `layout` gives this rank, or all if it is dense. No autograd."""
    if not isinstance(x, _tensor.ShardTensor):
        if not layout.is_sharded:
            return x
        _check_length(x.shape[dim], layout)
        return x.narrow(dim, layout.start, layout.n_local)
    if not layout.is_sharded:
        rows = _collectives.all_gather(x._local.movedim(x._dim, 0), x._layout)
        return rows.movedim(0, x._dim).contiguous() if x._dim else rows
    if x._dim != dim and 1 in (x._layout.total, layout.total):  # all of it is a single row
        return local_rows(local_rows(x, PLAIN), layout, dim)
    if x._dim != dim:
        raise UnsupportedOpError(
            f"one operand is sharded along dimension {x._dim} and another along {dim}, "
            "which would need every rank to hold all rows of one of them"
        )
    if x._layout == layout:
        return x._local
    if x._layout.group is not layout.group:
        raise MeshValueError("the operands are sharded over different DeviceMeshes")
    _check_length(x._layout.total, layout)
    return _collectives.redistribute(x._local.movedim(dim, 0), x._layout, layout).movedim(0, dim)


def _check_length(length: int, layout: Layout) -> None:
    if length != layout.total:
        raise MeshValueError(
            f"sizes must match along the sharded dimension, got {length} and {layout.total}"
        )


def _moved(x: Tensor, layout: Layout, dim: int) -> Tensor:
    if _is_placed(x, layout, dim):
        return x
    rows = local_rows(x, layout, dim)
    if not layout.is_sharded:
        return rows
    if not is_sharded(x):  # a copy, so that the full tensor can be freed
        rows = rows.detach().clone(memory_format=torch.contiguous_format)
    return _tensor.ShardTensor(rows, layout, dim)


def _is_placed(x: Tensor, layout: Layout, dim: int) -> bool:
    return placement_of(x) == (layout, dim) if layout.is_sharded else not is_sharded(x)


def anchor(x: Tensor, layout: Layout | None = None, dim: int = 0) -> Any:
    """`x`, moved if a layout is given, whose gradient comes back placed as `x` is."""
    source = placement_of(x)
    target = source if layout is None else (layout, dim)
    return linear_map(x, lambda y: _moved(y, *target), lambda g: _moved(g, *source))


def place(x: Tensor, layout: Layout, dim: int = 0) -> Any:
    """`x` with this layout: sliced if plain, redistributed if sharded, gathered if dense."""
    return x if _is_placed(x, layout, dim) else anchor(x, layout, dim)


@torch.compiler.allow_in_graph
def place_like(x: Tensor, like: Tensor) -> Any:
    return place(x, *placement_of(like))


@torch.compiler.allow_in_graph
def on_one_group(*tensors: Tensor) -> tuple[Tensor, ...]:
    """The tensors, all sharded by rows if any is. Plain ones are split evenly."""
    group = common_group(*tensors)
    return tuple(
        place(x, layout_of(x) if is_sharded(x) else Layout.even(group, len(x))) for x in tensors
    )


def _rows_map(layout: Layout, dim: int) -> tuple[Callable, Callable]:
    def to_rows(x: Tensor) -> Tensor:
        return local_rows(x, layout, dim).detach()

    def to_global(rows: Tensor) -> Tensor:
        return _tensor.ShardTensor(rows.detach(), layout, dim)

    return to_rows, to_global


def unwrap(x: Tensor, layout: Layout | None = None, dim: int = 0) -> Tensor:
    """This rank's rows of `x` as a plain tensor, after placing it in `layout` if given."""
    if layout is not None:
        x = place(x, layout, dim)
    if not isinstance(x, _tensor.ShardTensor):
        return x
    return linear_map(x, *_rows_map(x._layout, x._dim))


def wrap(rows: Tensor, layout: Layout, dim: int = 0) -> Any:
    """The global tensor of which `rows` are this rank's part. No communication."""
    assert rows.shape[dim] == layout.n_local, f"{rows.shape[dim]} rows don't fit {layout}"
    if not layout.is_sharded:
        return rows
    to_rows, to_global = _rows_map(layout, dim)
    return linear_map(rows, to_global, to_rows)


def wrap_local(rows: Tensor, group: Group) -> Any:
    """`wrap`, where only this rank's row count is known. A collective."""
    return wrap(rows, Layout.of_local(group, len(rows)))


def blank_like(x: Tensor, dtype: torch.dtype) -> Tensor:
    """A contiguous `empty_like`, on huge pages if it is large."""
    blank = torch.empty_like(x, dtype=dtype, memory_format=torch.contiguous_format)
    if not torch.compiler.is_compiling():
        on_huge_pages(unwrap(blank))
    return blank


def row_ids(like: Tensor) -> Any:
    """`arange(len(like))`, laid out like the rows of `like`."""
    layout = layout_of(like)
    return wrap(layout.ids(like.device), layout)


def map_rows(fn: Callable[..., Any], *rows: Tensor, shared: Sequence[Tensor] = ()) -> Any:
    """Apply `fn(*local rows, *shared)`, which treats each row alone, and wrap its results.

    The rows take the layout of the first sharded one. `shared` are replicated values, whose
    gradients are summed over the ranks.
    """
    layout = layout_of(next((x for x in rows if is_sharded(x)), rows[0]))
    inputs = [unwrap(x, layout) for x in rows] + [replicated(x, layout.group) for x in shared]
    result = (fn if isinstance(fn, Fused) else Fused(fn))(*inputs)
    if isinstance(result, tuple):
        return tuple(wrap(y, layout) for y in result)
    return wrap(result, layout)


def agreed_layout(group: Group, total: int, sizes: Sequence[int] | None) -> Layout:
    """A caller's shard sizes, checked to be valid and the same on all ranks."""
    with group.agreed():
        layout = Layout.requested(group, total, sizes, "sizes")
    group.require_same(layout.sizes, "the shard sizes")
    return layout


def to_group_device(x: Tensor, group: Group) -> Tensor:
    return x if group.device.type == "cpu" else x.to(group.device)


def _agree_on_tensor(x: Tensor, group: Group, dim: int, skip_dim: bool) -> int:
    with group.agreed():
        if not isinstance(x, Tensor) or is_sharded(x):
            raise MeshTypeError(f"expected a plain tensor, got {type(x).__name__}")
        if not -x.ndim <= dim < x.ndim:
            raise MeshValueError(f"can't shard dimension {dim} of shape {tuple(x.shape)}")
    dim %= x.ndim
    shape = ", ".join("*" if skip_dim and i == dim else str(n) for i, n in enumerate(x.shape))
    kind = f"{x.dtype} of shape ({shape}), dim={dim}, requires_grad={needs_grad(x)}"
    group.require_same(kind, "a tensor's dtype, shape or requires_grad")
    return dim


def shard_tensor(
    full: Tensor, dm: DeviceMesh, sizes: Sequence[int] | None = None, *, dim: int = 0
) -> _tensor.ShardTensor:
    """Keep a copy of this rank's rows of a tensor that every rank passes.

    Parameters
    ----------
    full : Tensor
        The same on every rank. If it needs a gradient, each rank gets the dense one.
    dm : DeviceMesh
    sizes : sequence of int, optional
        Each rank's row count. Even by default, the larger shards first.
    dim : int
        The dimension to split.
    """
    group = group_of(dm)
    dim = _agree_on_tensor(full, group, dim, skip_dim=False)
    layout = agreed_layout(group, full.shape[dim], sizes)
    sharded: Any = to_group_device(place(full, layout, dim), group)
    return sharded


def from_local(local: Tensor, dm: DeviceMesh, dim: int) -> Any:
    group = group_of(dm)
    dim = _agree_on_tensor(local, group, dim, skip_dim=True)
    return wrap(local, Layout.of_local(group, local.shape[dim]), dim)


def full_tensor(x: Tensor, dst: int | None = None) -> Any:
    """The dense form of a sharded or plain tensor: on every rank, or detached on `dst` alone."""
    if not isinstance(x, _tensor.ShardTensor):
        return x
    if dst is None:
        return place(x, PLAIN)
    group, total = x._layout.group, x._layout.total
    if not 0 <= dst < group.size:
        raise MeshValueError(f"dst must be a rank from 0 to {group.size - 1}, got {dst}")
    rows = local_rows(x, Layout(group, (total * (r == dst) for r in range(group.size))), x._dim)
    return rows.clone(memory_format=torch.contiguous_format) if group.rank == dst else None
