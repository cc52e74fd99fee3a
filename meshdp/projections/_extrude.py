"""Sweeping cells into prisms, and splitting those into simplices."""

from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from meshdp.core.cells import (
    B,
    MeshBase,
    as_parameter,
    cell_layout,
    corner_halo,
    is_cloud,
    point_layout,
    rebuilt,
    record_of,
    resolve_field,
)
from meshdp.core.fields import Transfer, opposite
from meshdp.core.polytopes import on_piece_points
from meshdp.core.simplices import edges_of, wedge
from meshdp.core.tensor import for_each_row, is_sharded, place, place_like, row_ids, unwrap, wrap
from meshdp.errors import MeshValueError
from meshdp.fields import remade
from meshdp.projections._coordinates import embed
from meshdp.transformations import split


def _sweep(mesh: MeshBase, vector: Any) -> Tensor:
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


def _is_left_handed(mesh: MeshBase, vector: Tensor) -> Tensor:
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


def _side_after(mesh: MeshBase, vector: Tensor) -> str | None:
    """A plane curve that is swept out of its plane becomes a wall of the same fluid."""
    known = record_of(mesh).orientation
    if known is None or (mesh.n_manifold_dims, mesh.n_spatial_dims) != (1, 3):
        return None
    return (
        known if (vector[:, 2] > 0).all() else opposite(known) if (vector[:, 2] < 0).all() else None
    )


def extrude(mesh: B, vector: Any) -> B:
    """Sweep d-dimensional cells along a vector, into conforming simplices of dimension d + 1.

    Polygons are split into triangles first, as by `split`.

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
    vector = on_piece_points(mesh, (), vector) if vector.ndim == 2 else vector
    mesh = embed(split(mesh), vector.shape[-1])
    vector = place_like(vector, mesh.points) if vector.ndim == 2 else vector
    if is_cloud(mesh):
        mesh = rebuilt(mesh, cells=row_ids(mesh.points)[:, None], cell_data={})
    cells, layout, width = unwrap(mesh.cells), cell_layout(mesh), mesh.n_manifold_dims + 1
    flip = torch.zeros(len(cells), dtype=torch.bool, device=mesh.device)
    if mesh.codimension == 1:
        flip = _is_left_handed(mesh, vector)
    vector = vector if vector.ndim == 2 else for_each_row(vector, mesh.points)
    swept = (mesh.points.double() + vector).to(mesh.points.dtype)
    return remade(
        mesh,
        torch.cat([mesh.points, swept]),
        wrap(_split_prisms(cells, mesh.n_points, flip), layout.scaled(width)),
        Transfer(lambda x: torch.cat([place(x, point_layout(mesh))] * 2)),
        Transfer.of_repeats(layout, width),
        orientation=_side_after(mesh, vector),
        n_copies=width,
    )
