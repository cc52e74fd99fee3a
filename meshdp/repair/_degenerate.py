"""Finding and removing cells with no length, area or volume."""

from __future__ import annotations

import math
from itertools import combinations
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from meshdp.geometry._simplex import edges_of, length, wedge
from meshdp.repair._clean import keep_cells
from meshdp.repair._merge import checked_tolerance
from meshdp.repair._reports import DegenerateReport
from meshdp.sharded._placement import row_ids, unwrap

if TYPE_CHECKING:
    from meshdp.mesh import Mesh

_ROUNDING = 4 * torch.finfo(torch.float64).eps
_CHUNK = 1 << 16  # cells whose float64 corners are held at once


def is_flat(corners: Tensor, tolerance: float | None = None) -> Tensor:
    """Which float64 simplices `(M, d + 1, D)` have a height of at most `tolerance`.

    The default is the rounding of each one's coordinates. The faces' heights are tested too: they
    are no lower, but a simplex whose faces are all flat has only noise to divide.
    """
    size = corners.abs().amax((1, 2))
    corners = (corners - corners[:, :1]) / size.masked_fill(size == 0, 1)[:, None, None]
    limit = _ROUNDING if tolerance is None else tolerance / size.masked_fill(size == 0, 1)
    flat = torch.zeros_like(size, dtype=torch.bool)
    spans: dict[tuple, Tensor] = {(i,): torch.ones_like(size) for i in range(corners.shape[1])}
    for n in range(2, corners.shape[1] + 1):
        for face in combinations(range(corners.shape[1]), n):
            spans[face] = length(wedge(edges_of(corners[:, list(face)])))
            base = torch.stack([spans[side] for side in combinations(face, n - 1)]).amax(0)
            flat |= spans[face] <= limit * base
    return flat


def degenerate_cells(mesh: Mesh, tolerance: float | None = None) -> Tensor:
    """The local mask of the cells that `is_flat` finds."""
    halo, d = mesh._halo, mesh.n_manifold_dims
    flat = torch.zeros(mesh._cell_layout.n_local, dtype=torch.bool, device=mesh.device)
    if d == 0:
        return flat
    wide = mesh.replace(points=mesh.points.detach().double(), point_data={}, cell_data={})
    points, measures = halo.gather(wide.points), unwrap(wide.cell_areas)
    if len(flat):
        # No cell is wider than `span`, so only those of a small measure need the full test.
        span = 2 * math.sqrt(points.shape[1]) * points.abs().nan_to_num_(0, 0).max()
        height = 2 * (_ROUNDING * span + (tolerance or 0))
        for cells in (measures <= height * span ** (d - 1)).nonzero()[:, 0].split(_CHUNK):
            flat[cells] = is_flat(points[halo.local_index[cells]], tolerance)
    return flat


def remove_degenerate_cells(
    mesh: Mesh, tolerance: float | None = None
) -> tuple[Mesh, DegenerateReport]:
    """Remove the cells that have no length, area or volume. All points stay.

    Parameters
    ----------
    tolerance : float, optional
        A cell goes if its smallest height is at most this length. The default, in every dtype, is
        float64's rounding of the cell's coordinates, so slivers that have any area stay.

    Notes
    -----
    A flat triangle inside a surface leaves a slit. `repair_mesh` mends those instead.
    """
    flat = degenerate_cells(mesh, checked_tolerance(tolerance, mesh._group))
    result, cell_map = keep_cells(mesh, ~flat)
    return result, DegenerateReport(
        point_map=row_ids(mesh.points),
        cell_map=cell_map,
        n_degenerate_cells=mesh.n_cells - result.n_cells,
    )
