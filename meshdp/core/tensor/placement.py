"""Layouts and moves of tensors that may be dense or sharded, so that one code serves both."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from meshdp.core.background import is_compiling
from meshdp.core.comm import SIGNED, SOLO, Group
from meshdp.core.kernels import Fused, on_huge_pages, version
from meshdp.core.rows import Layout, take_rows
from meshdp.core.tensor import internals
from meshdp.core.tensor.compiler import allow_in_graph
from meshdp.core.tensor.subclass import ShardTensor, is_sharded, place, placement_of, unwrap, wrap
from meshdp.errors import MeshValueError


def layout_of(x: Tensor) -> Layout:
    """The layout of the rows of `x`."""
    if not isinstance(x, ShardTensor):
        return Layout.dense(len(x))
    if x._dim != 0:
        raise MeshValueError(f"expected a tensor sharded by rows, not along dimension {x._dim}")
    return x._layout


def common_group(*tensors: Tensor) -> Group:
    """The one group of the sharded tensors among these, or `SOLO` if all are plain."""
    groups = {x._layout.group for x in tensors if isinstance(x, ShardTensor)}
    if len(groups) > 1:
        raise MeshValueError("the operands are sharded over different DeviceMeshes")
    return groups.pop() if groups else SOLO


def stamp(x: Tensor) -> tuple[int, ...] | None:
    """A value that changes when `x` is written in place, or None if that can't be told."""
    parts = [x, x._local] if isinstance(x, ShardTensor) else [x]
    with internals.no_torch_function():
        versions = [version(part) for part in parts]
        memory = (id(x._local), x._writes[0]) if isinstance(x, ShardTensor) else x.data_ptr()
    return None if None in versions else (*versions, memory)  # type: ignore[arg-type]


@allow_in_graph
def place_like(x: Tensor, like: Tensor) -> Any:
    """On its device too."""
    return place(x if x.device == like.device else x.to(like.device), *placement_of(like))


@allow_in_graph
def on_one_group(*tensors: Tensor) -> tuple[Tensor, ...]:
    """The tensors, all sharded by rows if any is. Plain ones are split evenly."""
    group = common_group(*tensors)
    return tuple(
        place(x, layout_of(x) if is_sharded(x) else Layout.even(group, len(x))) for x in tensors
    )


def wrap_local(rows: Tensor, group: Group) -> Any:
    """`wrap`, where only this rank's row count is known. A collective."""
    return wrap(rows, Layout.of_local(group, len(rows)))


def blank_like(x: Tensor, dtype: torch.dtype) -> Tensor:
    """A contiguous `empty_like`, on huge pages if it is large."""
    blank = torch.empty_like(x, dtype=dtype, memory_format=torch.contiguous_format)
    if not is_compiling():
        on_huge_pages(unwrap(blank))
    return blank


def row_ids(like: Tensor) -> Any:
    """`arange(len(like))`, laid out like the rows of `like`."""
    layout = layout_of(like)
    return wrap(layout.ids(like.device), layout)


def map_rows(fn: Callable[..., Any], *rows: Tensor) -> Any:
    """Apply `fn`, which treats each row alone, to local rows in the first sharded one's layout."""
    layout = layout_of(next((x for x in rows if is_sharded(x)), rows[0]))
    result = (fn if isinstance(fn, Fused) else Fused(fn))(*(unwrap(x, layout) for x in rows))
    if isinstance(result, tuple):
        return tuple(wrap(y, layout) for y in result)
    return wrap(result, layout)


def evenly(x: Tensor) -> Any:
    """`x` in even shards."""
    return place(x, layout_of(x).evened())


def select_rows(x: Tensor, ids: Tensor) -> Tensor:
    """`x[ids]` for ids that are not negative, in every dtype. Its gradient is summed in order.

    That of a dense `x[ids]` is not, when torch has several threads.
    """
    if x.dtype in SIGNED:
        return x.view(SIGNED[x.dtype])[ids].view(x.dtype)
    is_local = not (is_sharded(x) or is_sharded(ids) or is_compiling())
    return take_rows(x, ids) if is_local else x[ids]
