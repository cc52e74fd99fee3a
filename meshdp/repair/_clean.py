"""Removing collapsed and duplicate cells, and unused points."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from meshdp._arguments import require_choice
from meshdp.comm._group import Group
from meshdp.fields._access import map_fields
from meshdp.kernels._launch import launch
from meshdp.kernels._memory import empty
from meshdp.repair._equal import equal_kernels, is_own_lowest, lowest_equal_anywhere
from meshdp.repair._merge import merge_points
from meshdp.repair._reports import CleanReport, DuplicateReport, IsolatedReport
from meshdp.repair._subset import Subset, composed, referred_to
from meshdp.sharded._layout import Layout
from meshdp.sharded._look_up import look_up
from meshdp.sharded._placement import row_ids, unwrap, wrap

if TYPE_CHECKING:
    from meshdp.mesh import Mesh


def keep_cells(mesh: Mesh, keep: Tensor) -> tuple[Mesh, Tensor]:
    """The mesh with the cells of a local mask, and the map from old cell ids to new."""
    kept = Subset(keep, mesh._cell_layout)
    cell_data = map_fields(mesh.cell_data, kept.take)
    result = mesh.replace(cells=kept.take(mesh.cells), cell_data=cell_data)
    return result, wrap(kept.new_ids, mesh._cell_layout)


def _check_policy(opposite_duplicates: str, group: Group) -> None:
    group.require_same(repr(opposite_duplicates), "opposite_duplicates")
    require_choice(opposite_duplicates, "opposite_duplicates", ("remove", "keep"))


def _redundant_cells(mesh: Mesh, policy: str) -> tuple[Tensor, Tensor, dict[str, int]]:
    """Local masks of the collapsed cells and the surplus copies, and the counts of copies."""
    cells, layout, group = unwrap(mesh.cells), mesh._cell_layout, mesh._group
    exact = torch.float32 if mesh.n_points <= 1 << 24 else torch.float64
    keys = empty(tuple(cells.shape), exact, mesh.device)
    is_odd, is_collapsed = (empty((len(cells),), torch.bool, mesh.device) for _ in range(2))
    kernel = equal_kernels(keys).sort_cells
    launch(kernel, len(cells), cells, keys, is_odd, is_collapsed)
    # Copies meet at the owner of their lowest point, so few cells of an ordered mesh travel.
    ranks = mesh._point_layout.owner(cells.amin(1)) if group.size > 1 else None
    lowest = lowest_equal_anywhere(keys, layout.start, group, ranks)
    del keys, ranks

    is_surplus = ~is_own_lowest(lowest, layout.start)
    copies = is_surplus.nonzero()[:, 0]
    opposite = copies[is_odd[copies] != look_up(is_odd, layout, lowest[copies])]
    start = Layout.of_local(group, len(opposite)).start
    backs = opposite[
        is_own_lowest(lowest_equal_anywhere(lowest[opposite, None], start, group), start)
    ]
    is_surplus[backs] = policy == "remove"
    counts = {
        "n_duplicate_cells": group.sum(len(copies) - len(backs)),
        "n_opposite_pairs": group.sum(len(backs)),
    }
    return is_collapsed, is_surplus, counts


def remove_duplicate_cells(
    mesh: Mesh, *, opposite_duplicates: str = "remove"
) -> tuple[Mesh, DuplicateReport]:
    """Keep only the first of the cells that have one set of points. All points stay.

    A pair of opposite winding is a two-sided baffle. It is counted apart, and with
    `opposite_duplicates="keep"` the first cell of each winding stays. A cell is sent only if
    another rank owns its lowest point.
    """
    _check_policy(opposite_duplicates, mesh._group)
    _, is_surplus, counts = _redundant_cells(mesh, opposite_duplicates)
    result, cell_map = keep_cells(mesh, ~is_surplus)
    return result, DuplicateReport(point_map=row_ids(mesh.points), cell_map=cell_map, **counts)


def remove_isolated_points(mesh: Mesh) -> tuple[Mesh, IsolatedReport]:
    """Remove the points that no cell uses. Differentiable. A point cloud keeps all its points."""
    layout, cells = mesh._point_layout, unwrap(mesh.cells)
    is_used = referred_to(cells, layout)
    kept = Subset(is_used | (mesh.n_manifold_dims == 0 and mesh.n_cells == 0), layout)
    result = mesh.replace()
    if kept.n_removed:
        result = mesh.replace(
            points=kept.take(mesh.points),
            cells=wrap(look_up(kept.new_ids, layout, cells), mesh._cell_layout),
            point_data=map_fields(mesh.point_data, kept.take),
        )
    return result, IsolatedReport(
        point_map=wrap(kept.new_ids, layout),
        cell_map=row_ids(mesh.cells),
        n_isolated_points=kept.n_removed,
    )


def clean_mesh(
    mesh: Mesh, tolerance: float | None = None, *, opposite_duplicates: str = "remove"
) -> tuple[Mesh, CleanReport]:
    """Merge points, then remove collapsed and duplicate cells, and unused points. Differentiable.

    Rows keep their order. A collapsed cell names one point twice; a cell that is only thin stays.
    `merge_points` describes `tolerance`, and `remove_duplicate_cells` `opposite_duplicates`.
    """
    _check_policy(opposite_duplicates, mesh._group)
    mesh, merged = merge_points(mesh, tolerance)
    point_map, counts = merged.point_map, merged.counts()
    del merged
    is_collapsed, is_surplus, copies = _redundant_cells(mesh, opposite_duplicates)
    mesh, cell_map = keep_cells(mesh, ~(is_collapsed | is_surplus))
    mesh, isolated = remove_isolated_points(mesh)
    if isolated.n_isolated_points:
        point_map = composed(point_map, isolated.point_map)
    return mesh, CleanReport(
        point_map=point_map,
        cell_map=cell_map,
        n_collapsed_cells=mesh._group.sum(is_collapsed.sum()),
        **counts | copies | isolated.counts(),
    )


def clean(
    mesh: Mesh, tolerance: float | None = None, *, opposite_duplicates: str = "remove"
) -> Mesh:
    """Merge points within `tolerance`, and remove collapsed and duplicate cells and unused points.

    This is `repair.clean_mesh` without its report.
    """
    return clean_mesh(mesh, tolerance, opposite_duplicates=opposite_duplicates)[0]
