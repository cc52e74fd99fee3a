"""Keeping PyTorch Geometric's layers sharded. These rules apply only to calls that it makes.

It allocates its results from sizes, which elsewhere means a plain tensor. It also appends a loop
for each node to the edges, which in dense order would put all loops on the last rank. If it changes
so that these rules don't recognise a call, results stay right and more is sent.
"""

import operator
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from meshdp.core.background import is_compiling
from meshdp.core.rows import Layout
from meshdp.core.tensor.placement import common_group
from meshdp.core.tensor.rules import by_name, calling_frame, function_rule
from meshdp.core.tensor.subclass import ShardTensor, is_sharded, place, placement_of, unwrap, wrap

_UTILITIES = "torch_geometric.utils."
_LOOPS = ("add_self_loops", "add_remaining_self_loops")
_LAYERS = tuple(f"torch_geometric.nn.conv.{name}_conv" for name in ("gcn", "gat", "gatv2"))
_MOST_EDGES_A_NODE = 64  # a shorter result is one of pooling, and stays plain
_MOST_REMEMBERED = 64
_layouts: dict[tuple, Layout] = {}


def _remembered(key: tuple, layout: Layout | None = None) -> Any:
    """The layout under a key, after storing any that is given. All ranks remember alike."""
    layout = layout or _layouts.get(key)
    _layouts.pop(key, None)
    if layout is not None:
        _layouts[key] = layout
    if len(_layouts) > _MOST_REMEMBERED:
        del _layouts[next(iter(_layouts))]
    return layout


def _caller(modules: str | tuple[str, ...]) -> Any:
    """The frame that called the torch function, if it is in one of these modules."""
    if "torch_geometric" not in sys.modules or is_compiling():
        return None
    frame = calling_frame()
    return frame if frame.f_globals.get("__name__", "").startswith(modules) else None


def _layout_for(length: int, like: ShardTensor) -> Layout | None:
    """That of the nodes that were last read, if they are as many."""
    group, total = like._layout.group, like._layout.total
    if length == total:
        return like._layout
    is_long = length > 1 and length * _MOST_EDGES_A_NODE >= total
    return _remembered((group, length)) or (Layout.even(group, length) if is_long else None)


@function_rule("index_select")
def _note_nodes(input: Any, dim: int, index: Tensor) -> Any:
    if is_sharded(input) and _caller("torch_geometric."):
        _remembered((input._layout.group, input._layout.total), input._layout)
    return NotImplemented


@by_name(function_rule, "new_zeros", "new_ones", "new_empty")
def _allocate(name: str, x: Any, *sizes: Any, **options: Any) -> Any:
    if len(sizes) != 1 or not _caller(_UTILITIES):
        return NotImplemented
    shape = [sizes[0]] if isinstance(sizes[0], int) else [*sizes[0]]
    if (
        len(shape) not in (1, x.ndim)
        or (layout := _layout_for(shape[dim := min(x._dim, len(shape) - 1)], x)) is None
    ):
        return NotImplemented
    shape[dim] = layout.n_local
    return ShardTensor(getattr(x._local, name)(shape, **options), layout, dim)


@by_name(function_rule, "scatter_add_", "scatter_reduce_", "sub_")
def _shard_the_target(name: str, target: Tensor, *args: Any, **options: Any) -> Any:
    """A plain vector that it is about to write sharded values into becomes sharded."""
    like = next((x for x in args if isinstance(x, ShardTensor)), None)
    if (
        like is None
        or type(target) is not Tensor
        or target.ndim != 1
        or target.requires_grad
        or not _caller(_UTILITIES)
    ):
        return NotImplemented
    if (layout := _layout_for(len(target), like)) is not None:
        with suppress(RuntimeError):  # something else refers to it
            torch.utils.swap_tensors(target, place(target, layout))
    return NotImplemented


def _hides_its_edges(frame: Any) -> bool:
    """Whether this call that adds loops is that of a layer whose result ignores their order."""
    given, layer = frame.f_locals, frame.f_back
    if layer.f_code.co_name == "gcn_norm":
        layer = layer.f_back
    attributes = given.get("edge_attr")
    is_alike = attributes is None or is_sharded(attributes) or frame.f_code.co_name == _LOOPS[1]
    is_private = (
        layer.f_globals.get("__name__") in _LAYERS
        and layer.f_locals.get("return_attention_weights") is None
    )
    return is_private and is_alike and is_sharded(given.get("edge_index"))


@function_rule("cat")
def _append_loops(tensors: Sequence[Any], dim: int = 0) -> Any:
    """Each rank keeps its edges and takes its own nodes' loops. Their attributes go the same
    way."""
    frame = _caller(_UTILITIES)
    if not frame or frame.f_code.co_name not in _LOOPS or not _hides_its_edges(frame):
        return NotImplemented
    edges, loops = tensors
    group, lengths = common_group(edges, loops), (edges.shape[dim], loops.shape[dim])
    nodes = frame.f_back.f_back if frame.f_back.f_code.co_name == "gcn_norm" else frame.f_back
    x = next(
        (x for x in map(nodes.f_locals.get, ("x_r", "x_dst", "x")) if isinstance(x, ShardTensor)),
        None,
    )
    of_nodes = (
        x._layout
        if x is not None and x._layout.total == lengths[1]
        else Layout.even(group, lengths[1])
    )
    of_edges = _remembered((group, *lengths)) or _remembered(
        (group, *lengths), placement_of(edges)[0]
    )
    _remembered((group, lengths[1]), of_nodes)
    rows = torch.cat([unwrap(edges, of_edges, dim), unwrap(loops, of_nodes, dim)], dim)
    return wrap(rows, Layout(group, map(operator.add, of_edges.sizes, of_nodes.sizes)), dim)
