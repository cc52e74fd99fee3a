"""Casting rays at a surface."""

import numpy as np
import torch
from torch import Tensor

from meshdp.core.cells import MeshBase
from meshdp.core.simplices import dot, length, normal
from meshdp.core.tensor import is_sharded, layout_of, place
from meshdp.errors import MeshValueError
from meshdp.spatial._bvh import cell_tree, check_mesh
from meshdp.spatial._hits import CELL, DISTANCE, Hits, find_hits, in_own_cells, project, results
from meshdp.spatial._queries import Queries, checked_length, checked_queries, query_rows
from meshdp.spatial._searched import searched


def _ray_formula(
    hits: Tensor, corners: Tensor, origins: Tensor, directions: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    normals, directions = normal(corners), directions / length(directions)[:, None]
    slope = dot(directions, normals)
    distance = dot(corners[:, 0] - origins, normals) / slope.masked_fill(slope == 0, torch.inf)
    points = origins + distance * directions
    weights, _ = project(corners, torch.ones_like(corners[..., 0], dtype=torch.bool), points)
    return distance[:, 0], points, weights


def _paired(origins: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
    """Broadcast to one shape and dtype, and to the layout of the first that is sharded."""
    try:
        shape = np.broadcast_shapes(origins.shape, directions.shape)  # torch's imports SymPy
    except ValueError:
        raise MeshValueError(
            f"origins {tuple(origins.shape)} and directions {tuple(directions.shape)} "
            "must have one shape, or broadcast to one"
        ) from None
    dtype = torch.promote_types(origins.dtype, directions.dtype)
    like = next((x for x in (origins, directions) if is_sharded(x)), None)

    def matched(x: Tensor) -> Tensor:
        if x.shape != shape:  # by arithmetic if sharded, so that no rank makes all rows
            x = x.expand(shape) if like is None else x + torch.zeros_like(like)
        return (x if like is None else place(x, layout_of(like))).to(dtype)

    return matched(origins), matched(directions)


def intersect_rays(
    mesh: MeshBase,
    origins: Tensor,
    directions: Tensor,
    *,
    min_dist: float = 0.0,
    max_dist: float | None = None,
) -> Hits:
    """Where each ray first meets a surface, from either side.

    No ray slips between cells that share an edge or a vertex, on one rank or on two.

    Parameters
    ----------
    mesh : Mesh
        Triangles in 3D or segments in 2D. With no cells every ray misses.
    origins, directions : (n, D) or (..., D) float tensors
        They broadcast, so one of them may be a single vector. Directions need not be unit. Plain
        or sharded, whether the mesh is or not.
    min_dist, max_dist : float, optional
        Only hits in this closed range count. Give `min_dist` to rays that start on the surface.

    Returns
    -------
    Hits
        `(distance, point, cell, barycentric)`, laid out like the rays, with distances in mesh
        units. Of equally near cells the lowest id wins, and a cell that is seen edge-on isn't hit.
        A miss has distance inf, cell -1, and NaN for the rest. A ray that isn't finite, or has no
        direction, has distance NaN too. The floats are differentiable in the rays and in the mesh's
        points.

    Notes
    -----
    A ray travels to the rank whose boxes it enters first, and then to those that it enters before
    its hit.
    """
    cells = searched(mesh)
    check_mesh(mesh := cells.simplices, "intersect_rays")
    origins, directions = _paired(
        checked_queries(origins, mesh.points, "origins"),
        checked_queries(directions, mesh.points, "directions"),
    )
    least, most = checked_length(min_dist, "min_dist"), checked_length(max_dist, "max_dist")
    queries = Queries(origins, mesh.points)
    headings = queries.rows_of(directions)
    rows = query_rows(most, queries.local, headings)
    hits = find_hits(cell_tree(mesh), rows, is_ray=True, least=least)
    is_ray = rows[:, :6].isfinite().all(1) & rows[:, 3:6].any(1)
    hits[:, DISTANCE].masked_fill_(is_ray & (hits[:, CELL] < 0), torch.inf)
    return in_own_cells(results(mesh, queries, hits, _ray_formula, queries.local, headings), cells)
