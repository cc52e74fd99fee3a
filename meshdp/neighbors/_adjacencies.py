"""The four adjacencies of points and cells, and rings of points."""

import torch

from meshdp.core import checked_count
from meshdp.core.cells import (
    MeshBase,
    cached_topology,
    cell_layout,
    cells_of,
    has_polytopes,
    own_cells,
    point_layout,
)
from meshdp.core.polytopes import cells_round_points, edge_uses
from meshdp.core.rows import Ragged, grouped, offsets_of, runs, two_steps
from meshdp.core.tensor import unwrap
from meshdp.core.topology import cells_across, faces_of, points_beside, star_of
from meshdp.neighbors._adjacency import Adjacency, adjacency_of, own_lists
from meshdp.neighbors._parts import cells_sharing


@cached_topology
def get_point_to_points_adjacency(mesh: MeshBase) -> Adjacency:
    """For each point, the other points that share an edge with it, ascending.

    Cached. Only cells that touch another rank's points are sent.
    """
    layout = point_layout(mesh)
    if has_polytopes(mesh):
        edges = edge_uses(mesh)[1]
        return adjacency_of(
            grouped(edges.view(-1), edges.flip(1).view(-1), layout).distinct(), layout
        )
    return adjacency_of(points_beside(mesh, star_of(mesh).points.id_table), layout)


@cached_topology
def get_point_to_cells_adjacency(mesh: MeshBase) -> Adjacency:
    """For each point, the cells that have it as a vertex, ascending.

    Cached. Only cells that touch another rank's points are sent.
    """
    return adjacency_of(cells_round_points(mesh), point_layout(mesh))


def get_cell_to_points_adjacency(mesh: MeshBase) -> Adjacency:
    """For each cell, its vertices in the cell's own order. No rows are sent."""
    corners = own_cells(cells_of(mesh)).corners
    copies = Ragged(corners.sizes.contiguous(), corners.values.to(torch.int64, copy=True))
    return adjacency_of(copies, cell_layout(mesh))


def get_cell_to_cells_adjacency(mesh: MeshBase, adjacency_codimension: int = 1) -> Adjacency:
    """For each cell, the other cells that share a face with it, ascending.

    Parameters
    ----------
    adjacency_codimension : int
        From 1, for a shared facet (the edge of a triangle), to d, for a shared point.

    Notes
    -----
    Cached. Only cells and pairs on seams are sent. n cells on one face make n (n - 1) entries.
    """
    d = mesh.n_manifold_dims
    return _cell_to_cells(
        mesh, d + 1 - checked_count(adjacency_codimension, "adjacency_codimension", 1, max(d, 1))
    )


@cached_topology
def _cell_to_cells(mesh: MeshBase, n_shared: int) -> Adjacency:
    if has_polytopes(mesh):
        return adjacency_of(
            cells_sharing(mesh, mesh.n_manifold_dims + 1 - n_shared), cell_layout(mesh)
        )
    if n_shared == 0:
        counts = torch.zeros_like(unwrap(mesh.cells)[:, 0])
        return adjacency_of(Ragged(counts, counts.new_empty(0)), cell_layout(mesh))
    return adjacency_of(cells_across(faces_of(mesh, n_shared)), cell_layout(mesh))


def k_ring(mesh: MeshBase, k: int) -> Adjacency:
    """For each point, the other points within k edges of it, ascending.

    `k = 1` is the point adjacency, and `k = 0` gives empty rows. Each further ring fetches the
    neighbours of the remote points reached so far.
    """
    k, layout = checked_count(k, "k", 0), point_layout(mesh)
    first = own_lists(get_point_to_points_adjacency(mesh))
    ring = Ragged(first.sizes * (k > 0), first.values[: None if k else 0].clone())
    for _ in range(1, k):
        # A point's next ring is the neighbours of its present one, and its own neighbours.
        reached = ring.values.new_empty(len(ring.values) + layout.n_local)
        starts = offsets_of(ring.sizes + 1)
        reached[starts[:-1]] = layout.ids(mesh.device)
        reached[runs(starts[:-1] + 1, ring.sizes)] = ring.values
        found = two_steps(Ragged(None, reached, starts), first, layout, f"the {k}-ring")
        before, ring = ring, found.distinct(layout.start)
        if not layout.group.any(len(ring.values) > len(before.values)):
            break
    return adjacency_of(ring, layout)
