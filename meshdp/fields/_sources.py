"""Telling which simplices are pieces of one source cell."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase, cell_layout, record_of
from meshdp.core.comm import Group, is_compiling
from meshdp.core.fields import aggregated
from meshdp.core.kernels import is_float
from meshdp.core.rows import Halo, Layout, is_leader, leaders, random_bits
from meshdp.core.tensor import (
    allow_in_graph,
    collective_op,
    layout_of,
    row_ids,
    select_rows,
    unwrap,
    wrap,
)
from meshdp.geometry import cell_areas


def _may_repeat(sources: Tensor, layout: Layout) -> bool:
    """False if the ids are a permutation, as after `repartition()`: their hashes then add up."""
    gap = (random_bits(0, sources) - random_bits(0, layout.ids(sources.device))).sum()
    return bool(layout.group.all_reduce(gap))


def _own_sources(sources: Tensor, layout: Layout) -> Tensor:
    """A cell with no source is its own."""
    return torch.where(sources < 0, -1 - layout.ids(sources.device), sources)


def _corner_leaders(cells: Tensor, sources: Tensor, layout: Layout) -> tuple[Tensor, Layout]:
    """For each corner, the first that is at its point and in its source cell."""
    pairs = torch.stack(torch.broadcast_tensors(cells, _own_sources(sources, layout)[:, None]), 2)
    corners = layout.scaled(cells.shape[1])
    return leaders(pairs.view(-1, 2), corners), corners


@collective_op(lambda cells, *_: cells.new_empty(cells.shape, dtype=torch.float64))
def _shares(cells: Tensor, sources: Tensor, sizes: Sequence[int], group: str) -> Tensor:
    alike = Halo(*_corner_leaders(cells, sources, Layout(Group.named(group), sizes)))
    counts = alike.take(alike.put(torch.ones_like(cells, dtype=torch.int32).view(-1)))
    return counts.double().reciprocal_().view(cells.shape)


@allow_in_graph
def _global_shares(cells: Tensor, sources: Tensor) -> Tensor:
    layout = layout_of(cells)
    own = unwrap(cells), unwrap(sources, layout).long()
    return wrap(_shares(*own, layout.sizes, layout.group.name), layout)


def _are_ids(sources: Any) -> bool:
    return isinstance(sources, Tensor) and sources.ndim == 1 and not is_float(sources)


def piece_shares(cells: Tensor, sources: Any) -> Tensor | None:
    """For each corner, 1 over the number of its source cell's pieces at its point.

    None if no cell was split.
    """
    if not _are_ids(sources):
        return None
    if not is_compiling() and not _may_repeat(
        unwrap(sources, layout_of(cells)).long(), layout_of(cells)
    ):
        return None
    return _global_shares(cells, sources)


def first_pieces(mesh: MeshBase) -> Tensor:
    """Which corners are the first of their source cell at their point."""
    cells, layout = unwrap(mesh.cells), cell_layout(mesh)
    lowest, corners = _corner_leaders(
        cells, unwrap(mesh.cell_data["source_cell"], layout).long(), layout
    )
    return wrap(is_leader(lowest, corners.start).view(cells.shape), layout)


def _first_of_source(mesh: MeshBase) -> Tensor:
    layout = cell_layout(mesh)
    sources = _own_sources(unwrap(mesh.cell_data["source_cell"], layout).long(), layout)
    return wrap(leaders(sources[:, None], layout), layout)


def whole_areas(mesh: MeshBase) -> Tensor:
    """For each cell, the measure of all the pieces of its source cell, in float64."""
    first, areas = _first_of_source(mesh), cell_areas(mesh).double()
    return select_rows(aggregated(areas, first, areas, how="sum"), first)


def _is_constant_on(sources: Tensor, values: Tensor) -> bool:
    """Whether some cells share a source, and a field that varies has one value on those of each."""
    layout = layout_of(values)
    own = unwrap(sources, layout).long()
    if not _may_repeat(own, layout):
        return False
    first = wrap(leaders(_own_sources(own, layout)[:, None], layout), layout)
    is_same = (select_rows(values, first) == values) | (values != values)
    return bool((first != row_ids(first)).any() and is_same.all() and (values != values[:1]).any())


def is_copied_to_pieces(mesh: MeshBase, values: Tensor) -> bool:
    """Whether a cell field was merely copied onto the pieces of split or subdivided cells."""
    sources, n = mesh.cell_data.get("source_cell", None), record_of(mesh).n_copies
    tried = [sources] * _are_ids(sources)
    if n > 1:  # `repartition` keeps the order that the copies had in the source ids
        tried += [ids // n for ids in (*tried, row_ids(values))]
    return any(_is_constant_on(ids, values.detach()) for ids in tried)
