"""Sweeping cells into prisms, and splitting those into simplices."""

from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from meshdp.core.cells import (
    M,
    SimplexMesh,
    as_parameter,
    cell_layout,
    corner_halo,
    point_layout,
    resolve_field,
)
from meshdp.core.fields import Transfer, map_fields
from meshdp.core.simplices import edges_of, wedge
from meshdp.core.tensor import for_each_row, is_sharded, place, row_ids, unwrap, wrap
from meshdp.errors import MeshValueError
from meshdp.projections._coordinates import embed


def _sweep(mesh: SimplexMesh, vector: Any) -> Tensor:
    """`vector` as float64: `(D',)`, or `(N, D')` laid out like the points."""
    is_key = isinstance(vector, str) or (
        isinstance(vector, tuple) and any(isinstance(part, str) for part in vector)
    )
    if not (is_key or (is_sharded(vector) and vector.ndim == 2)):
        vector = as_parameter(mesh, vector, "vector")
    if is_key or vector.ndim == 2:
        vector = resolve_field(mesh, vector, "points")[0].double()
    least = max(mesh.n_spatial_dims, mesh.n_manifold_dims + 1)
    if vector.ndim not in ((2,) if is_key else (1, 2)) or vector.shape[-1] < least:
        raise MeshValueError(
            f"to extrude {mesh.n_manifold_dims}D cells in {mesh.n_spatial_dims}D, vector needs at "
            f"least {least} components, for all points or for each; got shape {tuple(vector.shape)}"
        )
    if vector.numel() and not (vector.isfinite().all() and (vector != 0).any()):
        raise MeshValueError("vector must be finite, and not zero")
    return vector


def _is_left_handed(mesh: SimplexMesh, vector: Tensor) -> Tensor:
    """For each local cell, whether its edges and the sweep, in that order, are left-handed."""
    halo = corner_halo(mesh)
    edges = edges_of(halo.take(unwrap(mesh.points.detach())).double())
    along = vector.detach()
    if along.ndim == 2:
        along = halo.take(unwrap(along)).sum(1, keepdim=True)
    return wedge(torch.cat([edges, along.expand(len(edges), 1, -1)], 1))[:, 0] < 0


def _split_prisms(cells: Tensor, n_points: int, flip: Tensor) -> Tensor:
    """Every side is cut by its vertices' global order, so neighbouring prisms agree on it."""
    width = cells.shape[1]
    for i, j in combinations(range(width), 2):
        flip = flip ^ (cells[:, i] > cells[:, j])
    ordered = cells.sort(1).values
    children = []
    for k in range(width):
        child = torch.cat([ordered[:, : k + 1], ordered[:, k:] + n_points], 1)
        swapped = torch.cat([child[:, :-2], child[:, -2:].flip(1)], 1)
        children.append(torch.where(flip[:, None] ^ bool((width - 1 - k) % 2), swapped, child))
    return torch.stack(children, 1).flatten(0, 1)


def extrude(mesh: M, vector: Any) -> M:
    """Sweep d-dimensional cells along a vector, into a conforming mesh of dimension d + 1.

    Parameters
    ----------
    vector : (D',), or a point field (N, D') as a tensor or key
        With D' > D the mesh is embedded first, as a planar 2D mesh needs.

    Returns
    -------
    Mesh
        The N old points, then their N moved copies with the same data. Cell c's d + 1 children
        start at `c * (d + 1)`, on its rank, with its data. Cells that fill their space are
        positively oriented. Others are oriented as their parent followed by the vector, so an
        anticlockwise loop swept along +z faces outward. A point cloud gives a segment for each
        point. Differentiable in the points, the fields and the vector.

    Notes
    -----
    Point rows are sent, to keep their order, so most become ghosts until `repartition` is called.
    """
    vector = _sweep(mesh, vector)
    mesh = embed(mesh, vector.shape[-1])
    if mesh.n_manifold_dims == 0 and mesh.n_cells == 0:
        mesh = mesh.replace(cells=row_ids(mesh.points)[:, None], cell_data={})
    cells, layout, width = unwrap(mesh.cells), cell_layout(mesh), mesh.n_manifold_dims + 1
    flip = torch.zeros(len(cells), dtype=torch.bool, device=mesh.device)
    if mesh.codimension == 1:
        flip = _is_left_handed(mesh, vector)
    vector = vector if vector.ndim == 2 else for_each_row(vector, mesh.points)
    swept = (mesh.points.double() + vector).to(mesh.points.dtype)
    return mesh.replace(
        points=torch.cat([mesh.points, swept]),
        cells=wrap(_split_prisms(cells, mesh.n_points, flip), layout.scaled(width)),
        point_data=map_fields(
            mesh.point_data, lambda x: torch.cat([place(x, point_layout(mesh))] * 2)
        ),
        cell_data=Transfer.of_repeats(layout, width)(mesh.cell_data),
    )
