"""Point normals: weighted sums of the cell normals, made unit."""

import math
from functools import partial

import torch
from torch import Tensor

from meshdp.core import require_choice
from meshdp.core.cells import (
    MeshBase,
    cached_topology,
    has_polytopes,
    point_layout,
    quick_geometry,
    require_hypersurface,
    require_whole,
)
from meshdp.core.comm import is_compiling
from meshdp.core.kernels import KERNEL_DTYPES, Fused, empty, launch, longs
from meshdp.core.operators import if_fast, per_point, triangle_gradients, triangle_sums
from meshdp.core.polytopes import SIDE_KERNELS, Block, measures_of, sides_of, wide_points
from meshdp.core.rows import Halo, Ragged, take_rows
from meshdp.core.simplices import (
    atan2,
    corner_normals,
    cross,
    dot,
    length,
    unit,
    unit_unless_cancelled,
)
from meshdp.core.tensor import map_rows, wrap
from meshdp.geometry._quantities import triangle_kernels

_WEIGHTINGS = {
    "angle_area": (True, True),
    "angle": (True, False),
    "area": (False, True),
    "unweighted": (False, False),
}


def _sums(by_angle: bool, by_area: bool, points: Tensor, cells: Tensor) -> Tensor:
    kernel = triangle_kernels(points).normal_sums
    return triangle_sums(kernel, 4, points, cells, by_angle=by_angle, by_area=by_area)


def normal_sums_adjoint(
    by_angle: bool,
    by_area: bool,
    points: Tensor,
    cells: Tensor,
    gradient: Tensor,
    skips_flat: bool = False,
) -> Tensor:
    return triangle_gradients(
        triangle_kernels(points).normal_sums_adjoint,
        points,
        cells,
        gradient,
        by_angle=by_angle,
        by_area=by_area,
        skips_flat=skips_flat,
    )


def _unit_vectors(dtype: torch.dtype, vectors: Tensor) -> Tensor:
    out = empty((len(vectors), 3), dtype, vectors.device)
    launch(triangle_kernels(out).unit_vectors, len(out), sums=vectors.reshape(-1), out=out.view(-1))
    return out


def _unit_vectors_adjoint(vectors: Tensor, gradient: Tensor) -> Tensor:
    out = empty(tuple(vectors.shape), vectors.dtype, vectors.device)
    launch(
        triangle_kernels(gradient).unit_vectors_adjoint,
        len(out),
        sums=vectors,
        gradient=gradient,
        out=out,
    )
    return out


def _polygon_sums(mesh: MeshBase, by_angle: bool, by_area: bool) -> Tensor:
    """Each edge gives the corner at its head. A concave corner's angle is over π."""
    sides = sides_of(mesh)

    def formula(block: Block, corners: Tensor, vectors: Tensor) -> Tensor:
        edges, normals = corners[1::2] - corners[0::2], block.of_cell(unit(vectors))
        weighted = block.of_cell(vectors) if by_area else normals
        if by_angle:
            onward = take_rows(edges, Ragged(block.counts, block.cell).following())
            rise, run = dot(cross(edges, onward), normals), dot(edges, onward)
            is_point = (rise == 0) & (run == 0)
            weighted = weighted * (math.pi - atan2(rise, run.masked_fill(is_point, 1))).masked_fill(
                is_point, math.pi / 2
            )
        return torch.cat([weighted, length(weighted.detach())[:, None]], 1)

    def kernel(points: Tensor, vectors: Tensor) -> Tensor:
        terms = empty((sides.layout.n_local, 4), points.dtype, points.device)
        launch(
            SIDE_KERNELS.corner_normals,
            sides.n_cells,
            table=sides.table,
            points=points,
            vectors=vectors,
            by_angle=by_angle,
            by_area=by_area,
            terms=terms,
        )
        return terms

    terms = sides.evaluate(formula, kernel, wide_points(mesh), measures_of(mesh)[0])
    return wrap(_edge_heads(mesh).put(terms), point_layout(mesh))


@cached_topology
def _edge_heads(mesh: MeshBase) -> Halo:
    sides = sides_of(mesh)
    heads = longs(sides.layout.n_local, sides.table.ids)
    launch(SIDE_KERNELS.edge_heads, sides.n_cells, table=sides.table, heads=heads)
    return sides.halo.for_part(sides.halo.to_global(heads))


def point_normals(mesh: MeshBase, weighting: str = "angle_area") -> Tensor:
    """(N, D): unit normals, the weighted mean of the cell normals at each point.

    `weighting` is "angle_area", "angle", "area" or "unweighted". A point gets zero if it has no
    cell of positive area, or if its normals cancel, as on a two-sided baffle. Only ghost points are
    sent.
    """
    require_hypersurface(mesh, "normals")
    require_whole(mesh, "point normals")
    require_choice(weighting, "weighting", _WEIGHTINGS)
    return _point_normals(mesh, *_WEIGHTINGS[weighting])


@quick_geometry
def _point_normals(mesh: MeshBase, by_angle: bool, by_area: bool) -> Tensor:
    dtype = mesh.points.dtype

    def weighted(corners: Tensor) -> Tensor:
        normals = corner_normals(corners, by_angle, by_area)
        return torch.cat([normals, length(normals.detach()).unsqueeze(2)], 2)

    def normalized(sums: Tensor) -> Tensor:
        return unit_unless_cancelled(sums[:, :-1], sums[:, -1]).to(dtype)

    fused = Fused(normalized, partial(_unit_vectors, dtype), _unit_vectors_adjoint)
    if has_polytopes(mesh):
        sums = _polygon_sums(mesh, by_angle, by_area)
        return map_rows(fused if dtype in KERNEL_DTYPES else normalized, sums)
    if is_compiling() or not if_fast(mesh, _sums):
        return normalized(per_point(mesh, weighted))
    sums = per_point(
        mesh, weighted, *(partial(fn, by_angle, by_area) for fn in (_sums, normal_sums_adjoint))
    )
    return map_rows(fused, sums)
