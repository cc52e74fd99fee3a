"""The order in which a mesh's rows go into a `.mdp`, and which of its points are copied."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from meshdp.core.cells import (
    Cells,
    MeshBase,
    cell_rows,
    cells_of,
    own_cells,
    ranks_of,
    taken_cells,
)
from meshdp.core.fields import KeyPath, leaves
from meshdp.core.rows import Layout, index_range, narrowed
from meshdp.core.tensor import layout_of, select_rows, unwrap, wrap, wrap_local
from meshdp.io import _deals
from meshdp.io._deals import Deal, deal_of
from meshdp.io._ranges import clump_points, stored_parts
from meshdp.io._runs import Runs
from meshdp.io._shares import Deferred, Share

SOURCE_IDS = ("source_cell",), ("source_point",)
_CLUMPS = 4, 8, 16, 32, 64, 128, 256  # the least that fits is taken
_N_PROBES = 128
# What copies may add to a store, which stays under twice its plain size. That of a volume leaves
# room for the centroids and distances that `curate` adds.
_MOST_ADDED, _MOST_ADDED_TO_VOLUME = 0.98, 0.7


class Arrangement(NamedTuple):
    """A mesh's arrays as they are to be written. Each is a tensor, or is `Deferred`."""

    cells: dict[str, Any]  # a table under "cells", or else what `stored_parts` gives
    # From a group or "copies", a key or () for the points, and that tensor of the mesh.
    rows: Callable[[str, KeyPath, Tensor], Any]
    point_deal: Deal | None = None
    cell_deal: Deal | None = None
    copy_ends: Any = None
    narrow: frozenset[KeyPath] = frozenset()  # the int64 fields whose values fit int32


def point_deal_for(n_points: int) -> Deal | None:
    return deal_of(n_points, _CLUMPS[0], _deals.TILE) if n_points >= _deals.DEALT_FROM else None


def probes(n_cells: int) -> Runs:
    """Whole clumps of every size, from all along the cells."""
    n = n_cells // _CLUMPS[-1]
    starts = np.unique(np.arange(_N_PROBES) * n // _N_PROBES) * _CLUMPS[-1]
    return Runs.of(starts, np.minimum(starts + _CLUMPS[-1], n_cells))


def best_clump(
    mesh: MeshBase, sizes: tuple[int, int], probed: Cells, narrow: frozenset[KeyPath]
) -> tuple[int, bool]:
    """And whether points are copied, for these numbers of points and cells with the mesh's fields.

    Cells that are in no order in space share so few points that no clump makes the copies fit.
    """
    (n_points, n_cells), n = sizes, len(probed)
    rows, saved = [mesh.points.shape[1] * mesh.points.itemsize, 0], [0, 0]
    for side, data in enumerate((mesh.point_data, mesh.cell_data)):
        for path, x in leaves(data):
            rows[side] += x.shape[1:].numel() * x.itemsize
            saved[side] += 4 * (path in narrow)
    shape = 4 * len(probed.ids()) + 8 * len(probed.faces)
    if (probed.corners.sizes != mesh.n_manifold_dims + 1).any():
        shape += n * (9 + 8 * bool(len(probed.faces)))
    share = _MOST_ADDED_TO_VOLUME if mesh.n_manifold_dims == 3 else _MOST_ADDED
    on_points, on_cells = (share * x + y for x, y in zip(rows, saved))
    allowed = share * shape / n + on_cells + on_points * n_points / n_cells
    for clump in (x for x in _CLUMPS if x <= _deals.TILE):
        n_copies = len(clump_points(probed, clump).values)
        if n_copies / n * (rows[0] - saved[0]) + 8 / clump <= allowed:
            return clump, True
    return _CLUMPS[0], False


def _cell_arrays(cells: Any) -> dict[str, Any]:
    return {"cells": cells} if isinstance(cells, Tensor) else stored_parts(cells)


def as_it_is(mesh: MeshBase) -> Arrangement:
    return Arrangement(_cell_arrays(cells_of(mesh)), lambda group, path, x: x)


def _rows_by_place(deal: Deal, like: Tensor) -> Tensor:
    """Each rank has whole clumps."""
    group = layout_of(like).group
    ends = np.array(Layout.even(group, -(-deal.total // deal.clump)).offsets) * deal.clump
    layout = Layout(group, np.diff(np.minimum(ends, deal.total)).tolist())
    return wrap(deal.rows_between(layout.start, layout.stop).to(like.device), layout)


def arranged(mesh: MeshBase) -> Arrangement:
    """Dealt, if it is large. A collective."""
    if max(mesh.n_points, mesh.n_cells) < _deals.DEALT_FROM:
        return as_it_is(mesh)
    group, cells = ranks_of(mesh), cells_of(mesh)
    ids = [
        (k, x) for k, x in (*leaves(mesh.point_data), *leaves(mesh.cell_data)) if k in SOURCE_IDS
    ]
    ranges = [(k, x.dtype == torch.int64 and index_range(unwrap(x), group)) for k, x in ids]
    wide = {k for k, ends in ranges if not ends or max(map(abs, ends)) >= 1 << 31}
    narrow = frozenset(k for k, _ in ids) - wide
    sources, cell_deal, ends = dict[str, Tensor](), None, None
    if point_deal := point_deal_for(mesh.n_points):
        sources["point_data"] = _rows_by_place(point_deal, mesh.points)
    if mesh.n_cells >= _deals.DEALT_FROM:
        asked = probes(mesh.n_cells).ids()[: None if group.rank == 0 else 0].to(mesh.device)
        probed = own_cells(cells).fetched(asked, layout_of(cell_rows(mesh)))
        sizes = mesh.n_points, mesh.n_cells
        clump, has_copies = group.once(lambda: best_clump(mesh, sizes, probed, narrow))
        cell_deal = deal_of(mesh.n_cells, clump, _deals.TILE)
        sources["cell_data"] = _rows_by_place(cell_deal, cell_rows(mesh))
        cells = taken_cells(cells, sources["cell_data"], mesh.n_points)
        if isinstance(cells, Tensor):
            cells = wrap(narrowed(unwrap(cells), mesh.n_points), layout_of(cells))
        if has_copies:
            copies = clump_points(own_cells(cells), clump)
            sources["copies"] = wrap_local(copies.values.long(), group)
            ends = wrap_local(copies.offsets[1:] + layout_of(sources["copies"]).start, group)

    def rows(name: str, path: KeyPath, x: Tensor) -> Any:
        if (index := sources.get(name)) is None:
            return x
        shape = len(index), *x.shape[1:]
        return Deferred(x.dtype, shape, lambda: Share.of(select_rows(x, index), group))

    return Arrangement(_cell_arrays(cells), rows, point_deal, cell_deal, ends, narrow)
