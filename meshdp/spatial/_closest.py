"""Closest points, signed distances and containing cells."""

import math
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase, bare, cached_geometry, cached_topology, ranks_of
from meshdp.core.fields import OUT_OF_FLUID
from meshdp.core.rows import positions, summed_answers
from meshdp.core.simplices import dot, length, normal
from meshdp.core.tensor import total
from meshdp.core.topology import facets_of
from meshdp.errors import MeshValueError
from meshdp.geometry import cell_areas, cell_normals, enclosed_volume
from meshdp.spatial._bvh import CellTree, cell_tree, check_mesh
from meshdp.spatial._hits import (
    DISTANCE,
    EPSILON,
    POINT,
    SIDE,
    WEIGHTS,
    Hits,
    find_hits,
    in_own_cells,
    project,
    results,
)
from meshdp.spatial._queries import Queries, checked_length, checked_queries, query_rows
from meshdp.spatial._searched import Searched, searched
from meshdp.spatial._tree import kernels, least_gaps, walk
from meshdp.spatial._winding import is_enclosed, winding_tree

_CONTAINMENT_ULPS = 4
_FLAT = 0.75  # a wall whose area vectors sum to this share of its area goes round nothing
_ON_SURFACE = 128 * EPSILON  # of the largest coordinate: nearer than this, directions are noise


class SignedDistances(NamedTuple):
    """What `signed_distance_field` returns, laid out like the queries.

    Attributes
    ----------
    distance : (n,) float
        Positive in the fluid, or else outside.
    point : (n, D) float
        The closest point.
    cell : (n,) int64
        The global id of its cell.
    """

    distance: Tensor
    point: Tensor
    cell: Tensor


class ContainingCells(NamedTuple):
    """What `find_containing_cells` returns, laid out like the queries.

    Attributes
    ----------
    cell : (n,) int64
        The global cell id, or -1 for a miss.
    barycentric : (n, d + 1) float
        The weights of the cell's vertices, or NaN for a miss. Polygons and polyhedra have none.
    """

    cell: Tensor
    barycentric: Tensor


def nearest_cells(
    cells: Searched, bvh: CellTree, rows: Tensor, floor: float = 0.0, relative: float = 0.0
) -> Tensor:
    """The hits of `query_rows`, whose limits are squared distances."""
    discs, (spans, cones) = bvh.discs, cells.cones(bvh.ids)
    return find_hits(
        bvh, rows, discs=discs, spans=spans, cones=cones, floor=floor * floor, relative=relative
    )


def _with_strays(cells: Searched, query_points: Tensor, found: Hits) -> Hits:
    if cells.strays is None:
        return found
    near = containing_simplices(Searched(cells.strays), query_points, 0.0)
    is_near = near.cell >= 0
    near = near._replace(cell=near.cell + cells.simplices.n_cells)
    masks = is_near, is_near[..., None], is_near, is_near[..., None]
    return Hits(*map(torch.where, masks, near, found))


def _require_cells(mesh: MeshBase) -> None:
    if mesh.n_cells == 0:
        raise MeshValueError("the mesh has no cells to measure to; knn searches a point cloud")


def _closest_formula(
    hits: Tensor, corners: Tensor, points: Tensor, *, rounding: float, facing: int = 0
) -> tuple[Tensor, Tensor, Tensor]:
    """The closest point stays on the face, edge or vertex where the search found it.

    On the surface the gradient is `facing` times the normal.
    """
    n_corners, n_dims = corners.shape[1:]
    found = hits[:, DISTANCE]
    is_on = found.abs() <= rounding
    is_used = (hits[:, WEIGHTS:][:, :n_corners] > 0) | is_on[:, None]
    weights, offsets = project(corners, is_used, points)
    distance = length(offsets.masked_fill(is_on[:, None], 0)) * found.sign()
    if n_corners == n_dims > 1:  # over a face the gradient is its normal, however near
        sign = torch.where(is_on, float(facing), found.sign() * hits[:, SIDE].sign())
        height = dot(points - corners[:, 0], normal(corners))[:, 0]
        distance = torch.where(is_used.all(1), sign * height, distance)
    return distance, points - offsets, weights


def closest_simplices(cells: Searched, query_points: Tensor) -> Hits:
    check_mesh(mesh := cells.simplices)
    queries = Queries(checked_queries(query_points, mesh.points, "query_points"), mesh.points)
    _require_cells(mesh)
    bvh = cell_tree(mesh)
    hits = nearest_cells(cells, bvh, query_rows(math.inf, queries.local))
    formula = partial(_closest_formula, rounding=_ON_SURFACE * bvh.scale)
    return _with_strays(cells, query_points, results(mesh, queries, hits, formula, queries.local))


def closest_points(mesh: MeshBase, query_points: Tensor) -> Hits:
    """The point of the mesh that is nearest to each query.

    Parameters
    ----------
    mesh : Mesh
        Cells of any dimension, in up to 3D. A query inside a volume cell is its own closest point.
        A mesh with no cells is refused.
    query_points : (n, D) or (..., D) float tensor
        Plain or sharded, whether the mesh is or not.

    Returns
    -------
    Hits
        `(distance, point, cell, barycentric)`, laid out like the queries. Of equally near cells
        the lowest id wins. A query that isn't finite gets cell -1 and NaN. The floats are
        differentiable in the queries and in the mesh's points.

    Notes
    -----
    Queries travel to the ranks that could hold their answer. If a gradient is needed, the corners
    of the cells that were found travel back.
    """
    return in_own_cells(closest_simplices(cells := searched(mesh), query_points), cells)


def _pseudonormals(bvh: CellTree, points: Tensor) -> Tensor:
    """At points on the surface, the angle-weighted sum of the normals of all ranks' cells."""
    kernel = kernels("cell", bvh.points).pseudonormals

    def search(arrived: Tensor) -> Tensor:
        sums = arrived.new_empty((len(arrived), 3))
        walk(kernel, arrived, **bvh.arrays, sums=sums)
        return sums

    rows = query_rows((_ON_SURFACE * bvh.scale) ** 2, points)
    return summed_answers(bvh.group, lambda part: (0, least_gaps(bvh.tops, part)), rows, search, 3)[
        :, : points.shape[1]
    ]


def _is_behind(bvh: CellTree, points: Tensor, hits: Tensor, facing: int) -> Tensor:
    """Whether each query lies behind `facing` times the pseudonormal at its closest point."""
    n_dims = points.shape[1]
    side = hits[:, SIDE].clone()
    on_rim = positions(hits[:, WEIGHTS:][:, :n_dims].amin(1) <= 0)
    closest = hits[on_rim, POINT : POINT + n_dims]
    side[on_rim] = dot(points[on_rim] - closest, _pseudonormals(bvh, closest))[:, 0]
    return facing * side < -1e-12 * hits[:, DISTANCE]  # beside an open rim, rounding mustn't decide


@cached_topology
def _has_several_bodies(mesh: MeshBase) -> bool:
    facets, group = facets_of(mesh), ranks_of(mesh)
    if group.any(facets.n_unpaired > 0 and len(facets.with_count(1, 1)) > 0):
        return False
    return group.any(facets.cell_roots().any())


@cached_geometry
def _holds_the_fluid(mesh: MeshBase, facing: int) -> bool:
    """Whether a wall goes round the fluid, as a duct does. The ground under a car doesn't."""
    wall = bare(mesh, mesh.points.detach().double())
    areas = cell_areas(wall)
    opening = total(cell_normals(wall) * areas[:, None]).norm()
    return bool(opening < _FLAT * total(areas)) and bool(facing * enclosed_volume(wall) < 0)


def signed_distance_field(
    mesh: MeshBase,
    query_points: Tensor,
    max_dist: float | None = None,
    use_sign_winding_number: bool = False,
) -> SignedDistances:
    """The distance from each query to a surface: positive in the fluid, or else outside.

    Parameters
    ----------
    mesh : Mesh
        A surface in 3D or a curve in 2D. If it has no `orientation`, its normals must point
        outward. A mesh with no cells is refused.
    query_points : (n, D) or (..., D) float tensor
        Plain or sharded, whether the mesh is or not.
    max_dist : float, optional
        Search no further than this. A query beyond it gets cell -1 and NaN.
    use_sign_winding_number : bool
        By default the sign comes from the angle-weighted pseudonormal at the closest point, which
        is right for any closed, consistently oriented surface that doesn't cross itself, welded or
        not. Of several closed, welded bodies that overlap, it gives the union. If True, a query is
        inside where its winding number exceeds 0.5, which also suits holes and overlaps. That
        number is refined until it is clear of 0.5.

    Returns
    -------
    SignedDistances
        `(distance, point, cell)`, laid out like the queries. Of equally near cells the lowest id
        wins. A query that isn't finite gets cell -1 and NaN. The floats are differentiable in the
        queries and in the mesh's points; on the surface, the gradient is the cell's normal,
        turned towards the fluid.

    Notes
    -----
    Communicates as `closest_points` does, and again for the signs.
    """
    cells = searched(mesh)
    check_mesh(mesh := cells.simplices, "signed_distance_field")
    queries = Queries(checked_queries(query_points, mesh.points, "query_points"), mesh.points)
    reach = checked_length(max_dist, "max_dist")
    _require_cells(mesh)
    bvh, facing = cell_tree(mesh), -1 if mesh.orientation == OUT_OF_FLUID else 1
    hits = nearest_cells(cells, bvh, query_rows(reach * reach, queries.local))
    points, is_off = queries.local.detach().double(), hits[:, DISTANCE] > 0
    is_solid = torch.zeros_like(is_off)
    if not use_sign_winding_number:
        is_solid = _is_behind(bvh, points, hits, facing) & is_off
    if use_sign_winding_number or _has_several_bodies(mesh):  # the nearest face may be buried
        far = int(mesh.orientation is not None and _holds_the_fluid(mesh, facing))
        is_solid |= is_enclosed(winding_tree(mesh), points, is_off & ~is_solid, facing, far)
    hits[:, DISTANCE] *= 1 - 2 * is_solid.double()
    formula = partial(_closest_formula, rounding=_ON_SURFACE * bvh.scale, facing=facing)
    distance, point, cell, _ = results(mesh, queries, hits, formula, queries.local)
    return SignedDistances(distance, point, cells.cells(cell))


def _containing_formula(
    hits: Tensor, corners: Tensor, points: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    weights, offsets = project(corners, torch.ones_like(corners[..., 0], dtype=torch.bool), points)
    return length(offsets), points - offsets, weights


def containing_simplices(cells: Searched, query_points: Tensor, tolerance: float | None) -> Hits:
    check_mesh(mesh := cells.simplices)
    given = checked_queries(query_points, mesh.points, "query_points")
    reach = checked_length(tolerance, "tolerance")
    queries, bvh = Queries(given, mesh.points), cell_tree(mesh)
    floor, relative = _CONTAINMENT_ULPS * EPSILON * bvh.scale, 0.0
    if tolerance is None:
        relative = _CONTAINMENT_ULPS * max(torch.finfo(x.dtype).eps for x in (given, mesh.points))
        reach = relative * bvh.scale
    reach = max(reach, floor)
    hits = nearest_cells(cells, bvh, query_rows(reach * reach, queries.local), floor, relative)
    found = results(mesh, queries, hits, _containing_formula, queries.local)
    return _with_strays(cells, query_points, found)


def find_containing_cells(
    mesh: MeshBase, query_points: Tensor, *, tolerance: float | None = None
) -> ContainingCells:
    """The cell that each query lies in or on.

    Parameters
    ----------
    mesh : Mesh
        Cells of any dimension, in up to 3D.
    query_points : (n, D) or (..., D) float tensor
        Plain or sharded, whether the mesh is or not.
    tolerance : float, optional
        A query that no cell contains takes the nearest cell within this length. The default allows
        for rounding: 4 ulps, in the coarser of the two dtypes, of the cell's largest coordinate.

    Returns
    -------
    ContainingCells
        `(cell, barycentric)`, laid out like the queries. A query on a shared face takes the lowest
        id. A miss, or a query that isn't finite, gets -1 and NaN. The weights are never negative,
        and are differentiable in the queries and in the mesh's points.

    Notes
    -----
    Communicates as `closest_points` does.
    """
    found = containing_simplices(cells := searched(mesh), query_points, tolerance)
    return ContainingCells(*in_own_cells(found, cells)[2:])
