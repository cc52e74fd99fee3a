"""Areas, volumes and centroids by the finite-volume rules, which are OpenFOAM's.

A polygon is the fan of triangles round the mean of its points. Its centre weighs each triangle by
its area, negative where the triangle opposes the polygon, so a concave one is exact. A polyhedron
is the signed pyramids from the mean of its faces' centres to its faces.

The formulas take corners `(n, 3 + C)`. Columns after the third are fields, which are averaged as
the coordinates are, so a linear field gives its value at the centroid.
"""

from functools import partial

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase, cell_layout, point_layout, quick_geometry
from meshdp.core.fields import on_columns
from meshdp.core.kernels import Kernels, block_on, empty, in_dtype, launch, wide_dtype
from meshdp.core.polytopes.sides import SIDE_KERNELS, Block, SideTable, sides_of
from meshdp.core.rows import take_rows
from meshdp.core.simplices import cross, dot, in_3d, length, safe_divide, unit
from meshdp.core.tensor import unwrap

FLAT = 1e-14  # a measure that is this share of the cell's size, or less, is rounding


def _fans(tails: Tensor, heads: Tensor, rows: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """The area vectors and centres of polygons, from their edges, of which `rows` gives each
    one's."""

    def sums(x: Tensor) -> Tensor:
        return x.new_zeros(len(sizes), x.shape[1]).index_add(0, rows, x)

    mean = sums(tails) / sizes[:, None]
    a, b = tails - take_rows(mean, rows), heads - take_rows(mean, rows)
    blades = cross(a[:, :3], b[:, :3]) / 2
    vectors = sums(blades)
    areas = length(blades)[:, None] * dot(blades, take_rows(vectors, rows)).detach().sign()
    total, reach = sums(areas), sums(dot(a[:, :3], a[:, :3]).detach())
    total = total.masked_fill(total <= FLAT * reach, 0)
    return vectors, mean + safe_divide(sums(areas * (a + b)), 3 * total)


def polygon_measures(block: Block, corners: Tensor) -> tuple[Tensor, Tensor]:
    return _fans(corners[0::2], corners[1::2], block.cell, block.counts)


def _face_measures(block: Block, corners: Tensor) -> tuple[Tensor, Tensor]:
    return _fans(corners, take_rows(corners, block.following), block.side, block.sides.sizes)


def cell_measures(block: Block, corners: Tensor) -> tuple[Tensor, Tensor]:
    """Area vectors `(m, 3)` or signed volumes `(m, 1)`, and centroids."""
    if block.dim == 2:
        return polygon_measures(block, corners)
    vectors, centres = _face_measures(block, corners)
    apex = block.cell_sums(centres) / block.counts[:, None]
    heights = centres - block.of_cell(apex)
    pyramids = dot(vectors, heights[:, :3]) / 3
    volumes, surface = block.cell_sums(pyramids), block.cell_sums(length(vectors.detach())[:, None])
    divisor = volumes.masked_fill(volumes.abs() <= FLAT * surface * surface.sqrt(), 0)
    return volumes, apex + 0.75 * safe_divide(block.cell_sums(pyramids * heights), divisor)


def side_measures(block: Block, corners: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Each side's outward area vector and its centre. `sizes` is the first of `cell_measures`.

    An edge's vector lies in its polygon's plane.
    """
    if block.dim == 2:
        tails, heads = corners[0::2], corners[1::2]
        return cross(heads - tails, block.of_cell(unit(sizes))), (tails + heads) / 2
    vectors, centres = _face_measures(block, corners)
    return vectors * block.of_cell(sizes.detach().sign()), centres


def wide_points(mesh: MeshBase) -> Tensor:
    """The own points in float64 and 3D."""
    return in_3d(in_dtype(unwrap(mesh.points), torch.float64))


@partial(quick_geometry, keeps_graph=True)
def measures_of(mesh: MeshBase) -> tuple[Tensor, Tensor]:
    """`cell_measures` of the own cells, in float64 and 3D.

    Sizes, normals and centroids share this node of the graph, so a backward pass runs it once.
    """
    sides = sides_of(mesh)
    n = sides.n_cells

    def on_solids(
        table: SideTable, points: Tensor, volumes: Tensor, centres: Tensor, terms: Tensor
    ) -> None:
        block = block_on(points.device, 32)
        solids = Kernels("meshdp.core.polytopes.solid_kernels", torch.float64, block).solids
        launch(
            solids,
            -(-len(centres) // block),
            table=table,
            points=points,
            volumes=volumes,
            centres=centres,
            terms=terms,
            grain=2048 // block,
        )

    def kernel(points: Tensor) -> tuple[Tensor, Tensor]:
        widths = 1 if sides.dim == 3 else 3, 3
        sizes, centres = (empty((n, k), points.dtype, points.device) for k in widths)
        if sides.dim == 3:
            on_solids(sides.table, points, sizes, centres, points[:0])
        else:
            launch(
                SIDE_KERNELS.polygons,
                n,
                table=sides.table,
                points=points,
                vectors=sizes,
                centres=centres,
                grain=2048,
            )
        return sizes, centres

    def adjoint(table: SideTable, points: Tensor, on_sizes: Tensor, on_centres: Tensor) -> Tensor:
        terms = empty((len(table.ids), 3), points.dtype, points.device)
        if sides.dim == 3:
            on_solids(table, points, on_sizes, on_centres, terms)
        else:
            polygons = Kernels("meshdp.core.polytopes.adjoint_kernels").polygons_adjoint
            launch(
                polygons,
                len(on_sizes),
                table=table,
                points=points,
                on_vectors=on_sizes,
                on_centres=on_centres,
                terms=terms.zero_(),
                grain=1024,
            )
        return terms

    points = wide_points(mesh)
    if points.requires_grad and mesh.points.dtype == points.dtype:
        points = points.clone()
    return sides.evaluate(cell_measures, kernel, points, adjoint=adjoint, is_lasting=True)


def at_centroids(mesh: MeshBase, values: Tensor) -> Tensor:
    """A point field on the cells, in float64: exact at the centroid for a linear field."""
    sides, points = sides_of(mesh), wide_points(mesh)

    def centred(own: Tensor) -> Tensor:
        return sides.evaluate(
            lambda *args: cell_measures(*args)[1][:, 3:], None, torch.cat([points, own], 1)
        )

    return on_columns(
        centred, values, point_layout(mesh), cell_layout(mesh), wide_dtype(values.dtype)
    )
