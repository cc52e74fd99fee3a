"""The generalised winding number."""

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase, bare, cached_geometry
from meshdp.core.polytopes import simplices_of
from meshdp.core.rows import Ragged, positions, summed_answers
from meshdp.errors import MeshTypeError
from meshdp.spatial._bvh import CellTree, cell_tree, check_mesh
from meshdp.spatial._needles import cut_needles, is_crowded
from meshdp.spatial._queries import Queries, checked_length, checked_queries, query_rows
from meshdp.spatial._rim import with_gradient
from meshdp.spatial._tree import kernels, walk

_SIGN_TOLERANCES = (1e-1, 1e-2, 1e-3, 1e-5, 0.0)
_THRESHOLD = 0.5 + 1e-9  # in the plane of a hole it is 0.5, and rounding mustn't decide


@cached_geometry
def winding_tree(mesh: MeshBase) -> CellTree:
    tree, shape = cell_tree(mesh), bare(mesh, mesh.points.detach())
    if is_crowded(shape):
        return CellTree(cut_needles(shape), distinct=False)
    return CellTree(shape, distinct=False) if tree.is_thinned else tree


def _allowed_term(tolerance: float) -> float:
    """How large the first neglected term of one node may be.

    Smaller terms come from more nodes, so this falls faster than the tolerance does. The constants
    are fitted: on car, ship and motorbike surfaces, spheres and boxes, the largest error is about
    half of the tolerance.
    """
    return 1.5 * min(tolerance, 1.0) ** 1.3


def _sum_tree(bvh: CellTree, nodes: tuple[Tensor, ...], allowed: float, rows: Tensor) -> Tensor:
    sums, (links, discs, moments) = rows.new_empty(len(rows)), nodes
    walk(
        kernels("winding", bvh.points).winding,
        rows,
        links=links,
        points=bvh.points,
        cells=bvh.cells,
        discs=discs,
        moments=moments,
        allowed=allowed,
        out=sums,
    )
    return sums


def _winding(bvh: CellTree, rows: Tensor, tolerance: float) -> Tensor:
    """A rank that is far from a query is summed from its top; the query visits the others."""
    (own, *tops), allowed = bvh.moments, _allowed_term(tolerance)

    def estimate(part: Tensor) -> tuple[Tensor, Ragged]:
        known, near = torch.zeros_like(part[:, 0]), []
        for top in tops:
            guesses = _sum_tree(bvh, top, allowed, part)
            near.append(positions(guesses.isnan()))
            known += guesses.nan_to_num_(0)
        asked, ranks = (
            torch.cat(near),
            torch.repeat_interleave(near[0].new_tensor([len(x) for x in near])),
        )
        return known[:, None], Ragged(
            torch.bincount(asked, minlength=len(part)), ranks[asked.argsort(stable=True)]
        )

    return summed_answers(
        bvh.group,
        estimate,
        rows,
        lambda part: _sum_tree(bvh, own, allowed, part)[:, None],
        width=1,
    )[:, 0]


def is_enclosed(
    bvh: CellTree, points: Tensor, is_asked: Tensor, sign: int = 1, far: int = 0
) -> Tensor:
    """Whether `far + sign *` each local point's exact winding number exceeds 0.5. A collective."""
    result, unsure = torch.zeros_like(is_asked), positions(is_asked)
    rows = query_rows(0.0, points)
    for tolerance in _SIGN_TOLERANCES:
        if not bvh.group.any(len(unsure) > 0):
            break
        winding = far + sign * _winding(bvh, rows[unsure], tolerance)
        result[unsure] = winding > _THRESHOLD
        unsure = unsure[(winding - 0.5).abs() < 3 * tolerance]
    return result


def winding_number(mesh: MeshBase, query_points: Tensor, *, tolerance: float = 1e-2) -> Tensor:
    """How many times the surface wraps each query: 1 inside and 0 outside a closed, outward one.

    It varies smoothly through holes, and adds up where parts overlap.

    Parameters
    ----------
    mesh : Mesh
        Triangles in 3D or segments in 2D. With no cells the result is 0.
    query_points : (n, D) or (..., D) float tensor
        Plain or sharded, whether the mesh is or not.
    tolerance : float
        The absolute error to stay under. Distant groups of cells are summed from their moments, so
        results for different splits agree only this well. 0 is exact, and visits every cell.

    Returns
    -------
    (n,) float tensor
        Laid out like the queries; NaN for a query that isn't finite. Differentiable once, in the
        queries and in the mesh's points. That gradient is exact for any tolerance, is zero for a
        closed surface, and takes time in proportion to queries times boundary facets.

    Notes
    -----
    A query travels only to the ranks whose cells are too near to be summed from their moments.
    """
    mesh = simplices_of(mesh)
    check_mesh(mesh, "winding_number")
    queries = Queries(checked_queries(query_points, mesh.points, "query_points"), mesh.points)
    if tolerance is None:
        raise MeshTypeError("tolerance must be one number, got None")
    tolerance = checked_length(tolerance, "tolerance")
    rows = query_rows(0.0, queries.local)
    if mesh.n_cells:
        winding = _winding(winding_tree(mesh), rows, tolerance)
        winding = with_gradient(winding, mesh, queries.local, queries.layout.group)
    else:
        winding = rows.sum(1) * 0 + 0.0  # NaN where the query isn't finite
    return queries.result(winding.to(queries.dtype))


def encloses(mesh: MeshBase, points: Tensor) -> Tensor:
    """`is_enclosed`, for each rank's own points."""
    return is_enclosed(winding_tree(mesh), points, torch.ones_like(points[:, 0], dtype=torch.bool))
