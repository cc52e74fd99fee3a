"""The cell that a search found for each query, and the differentiable results that follow.

A hit is a float64 row. The kernels give the values. Derivatives come from a torch formula on the
corners of the cell that was found, which are fetched only if a gradient is needed.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase
from meshdp.core.kernels import Fused, empty, needs_grad
from meshdp.core.rows import best_answers
from meshdp.core.simplices import dot
from meshdp.core.tensor import select_rows, unwrap, wrap
from meshdp.spatial._bvh import CellTree
from meshdp.spatial._queries import Queries
from meshdp.spatial._searched import Searched
from meshdp.spatial._tree import kernels, least_gaps, walk

# KEY ranks the hits, and then CELL. SIDE is the query's height over the cell, along its normal.
KEY, CELL, DISTANCE, SIDE, POINT, WEIGHTS, WIDTH = 0, 1, 2, 3, 4, 7, 11
EPSILON = torch.finfo(torch.float64).eps

Formula = Callable[..., tuple[Tensor, Tensor, Tensor]]


class Hits(NamedTuple):
    """A place on the mesh for each query, laid out like the queries.

    Attributes
    ----------
    distance : (n,) float
    point : (n, D) float
    cell : (n,) int64
        The global cell id, or -1 where there is none.
    barycentric : (n, d + 1) float
        The weights of the cell's vertices that give `point`. Polygons and polyhedra have no such
        weights, and this has no columns.
    """

    distance: Tensor
    point: Tensor
    cell: Tensor
    barycentric: Tensor


def _better(a: Tensor, b: Tensor) -> Tensor:
    wins = (b[:, KEY] < a[:, KEY]) | ((b[:, KEY] == a[:, KEY]) & (b[:, CELL] < a[:, CELL]))
    return torch.where(wins[:, None], b, a)


def find_hits(bvh: CellTree, rows: Tensor, is_ray: bool = False, **options: Any) -> Tensor:
    """Each row's best hit over all ranks. The options are the kernel's. A collective."""
    module = kernels("cell", bvh.points)
    kernel = module.first_hits if is_ray else module.closest

    def search(arrived: Tensor) -> Tensor:
        hits = empty((len(arrived), WIDTH), rows.dtype, rows.device)
        walk(kernel, arrived, **bvh.arrays, ids=bvh.ids, **options, hits=hits)
        return hits

    miss = rows.new_full((WIDTH,), torch.nan)
    miss[KEY], miss[CELL] = torch.inf, -1
    gaps = partial(least_gaps, is_ray=is_ray)
    return best_answers(
        bvh.group, bvh.tops, gaps, rows, search, miss, _better, lambda hits: hits[:, KEY]
    )


def results(
    mesh: MeshBase, queries: Queries, hits: Tensor, formula: Formula, *inputs: Tensor
) -> Hits:
    """The hits as global tensors, with the derivatives of `formula(hits, corners, *inputs)`.

    The formula gives distances, points and weights in float64. It sees only rows that have a cell.
    """
    cell = hits[:, CELL].long()
    columns = hits[:, POINT:][:, : mesh.n_spatial_dims], hits[:, WEIGHTS:][:, : mesh.cells.shape[1]]

    def values(*_: Tensor) -> tuple[Tensor, ...]:
        layout = torch.contiguous_format
        found = hits[:, DISTANCE], *columns
        return tuple(x.to(queries.dtype, copy=True, memory_format=layout) for x in found)

    def recomputed(*tensors: Tensor) -> tuple[Tensor, ...]:
        is_hit = cell >= 0
        found = formula(hits[is_hit], *(x[is_hit].double() for x in tensors))
        return tuple(x.index_put((is_hit,), y.to(x.dtype)) for x, y in zip(values(), found))

    if any(needs_grad(x) for x in (mesh.points, *inputs)):
        if mesh.n_cells:
            corners = unwrap(
                select_rows(mesh.points, mesh.cells[wrap(cell.clamp(min=0), queries.layout)])
            )
        else:
            corners = hits.new_zeros((len(hits), mesh.cells.shape[1], mesh.n_spatial_dims))
        floats = Fused(recomputed, values)(corners, *inputs)
    else:
        floats = values()
    distance, point, barycentric = map(queries.result, floats)
    return Hits(distance, point, queries.result(cell), barycentric)


def project(corners: Tensor, is_used: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Project each target on the span of the corners in use: their weights, and what is left over.

    By Gram-Schmidt, which unlike the normal equations stays accurate for slivers, and can leave
    out an edge that adds no direction.
    """
    anchor = torch.nn.functional.one_hot(is_used.byte().argmax(1), corners.shape[1])
    base = (corners * anchor[..., None]).sum(1)
    edges = ((corners - base[:, None]) * is_used[..., None]).unbind(1)
    basis: list[tuple[Tensor, Tensor]] = []
    for edge in edges:
        rest = edge
        for direction, dual in basis:
            rest = rest - dot(rest, dual) * direction
        squared = dot(rest, rest)
        is_lost = squared <= (64 * EPSILON) ** 2 * dot(edge, edge)
        basis.append((rest, (rest / squared.masked_fill(is_lost, 1)).masked_fill(is_lost, 0)))
    remainder, steps = targets - base, []
    for edge, (_, dual) in zip(edges[::-1], basis[::-1]):
        steps.append(dot(remainder, dual))
        remainder = remainder - steps[-1] * edge
    weights = torch.cat(steps[::-1], 1)
    return weights + anchor * (1 - weights.sum(1, keepdim=True)), remainder


def in_own_cells(found: Hits, cells: Searched) -> Hits:
    """Hits on the simplices, in the mesh's own cells."""
    weights = found.barycentric[..., :0] if cells.are_pieces else found.barycentric
    return found._replace(cell=cells.cells(found.cell), barycentric=weights)
