"""Finding the cells that have no length, area or volume."""

import math

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase, bare, cell_layout, corner_halo, has_polytopes, local_points
from meshdp.core.kernels import chunk_on
from meshdp.core.polytopes import Block, measures_of, side_measures, sides_of, wide_points
from meshdp.core.rows import positions, take_rows
from meshdp.core.simplices import ROUNDING, dot, is_flat, length, unit
from meshdp.core.tensor import unwrap
from meshdp.geometry._quantities import cell_areas

_CHUNK = 1 << 16  # cells whose float64 corners are held at once


def _least_measures(block: Block, corners: Tensor) -> Tensor:
    """What each cell would measure if it were as thin as the rounding of its coordinates."""
    firsts = block.sides.offsets[:-1]
    width = block.cell_maxima(length(take_rows(corners, block.following) - corners)[firsts])
    return ROUNDING * block.cell_maxima(length(corners)[firsts]) * width ** (block.dim - 1)


def _heights(block: Block, corners: Tensor, sizes: Tensor) -> Tensor:
    """Each cell's extent across its largest side, which for a simplex is its smallest height."""
    vectors, centres = side_measures(block, corners, sizes)
    areas, numbers = length(vectors), torch.arange(len(vectors), device=vectors.device)
    bases = block.cell_maxima(
        numbers.masked_fill(areas < block.of_cell(block.cell_maxima(areas)), -1)
    )
    cell = block.cell[block.side]
    rises = dot(corners - centres[bases][cell], unit(vectors[bases])[cell])[:, 0]
    ends = rises.new_zeros(len(bases), 2)
    ends.scatter_reduce_(0, cell[:, None].expand(-1, 2), torch.stack([rises, -rises], 1), "amax")
    return ends.sum(1)


def degenerate_cells(mesh: MeshBase, tolerance: float | None = None) -> Tensor:
    """The local mask of the cells whose least height is within `tolerance`, or rounding."""
    if has_polytopes(mesh):
        sides, points, sizes = sides_of(mesh), wide_points(mesh).detach(), measures_of(mesh)[0]
        flat = length(sizes.detach()) <= sides.evaluate(_least_measures, None, points)
        if tolerance:
            flat |= sides.evaluate(_heights, None, points, sizes.detach()) <= tolerance
        return flat
    halo, d = corner_halo(mesh), mesh.n_manifold_dims
    flat = torch.zeros(cell_layout(mesh).n_local, dtype=torch.bool, device=mesh.device)
    if d == 0:
        return flat
    wide = bare(mesh, mesh.points.detach().double())
    points, measures = local_points(wide), unwrap(cell_areas(wide))
    if len(flat):
        # No cell is wider than `span`, so only those of a small measure need the full test.
        span = 2 * math.sqrt(points.shape[1]) * points.abs().nan_to_num_(0, 0).max()
        height = 2 * (ROUNDING * span + (tolerance or 0))
        for cells in positions(measures <= height * span ** (d - 1)).split(
            chunk_on(mesh.device, _CHUNK)
        ):
            flat[cells] = is_flat(points[halo.index[cells]], tolerance)
    return flat
