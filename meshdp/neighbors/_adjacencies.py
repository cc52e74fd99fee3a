"""The four adjacencies of points and cells, and rings of points."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from meshdp._arguments import checked_count
from meshdp.kernels._launch import launch, launch_scatter, load
from meshdp.kernels._memory import empty, zeros
from meshdp.neighbors._adjacency import Adjacency
from meshdp.neighbors._faces import Faces, faces_of
from meshdp.neighbors._rows import (
    Rows,
    copy_runs,
    distinct_global,
    distinct_local,
    longs,
    offsets_of,
    packed,
    row_kernels,
    runs,
    spread_rows,
)
from meshdp.neighbors._star import halo_of, id_table, require_room, star_of
from meshdp.sharded._placement import unwrap
from meshdp.sharded._route import Route
from meshdp.sharded._rows import narrowed

if TYPE_CHECKING:
    from meshdp.mesh import Mesh


def _at_corners(mesh: Mesh, kernel: Any, each: int) -> tuple[Tensor, Tensor]:
    """A counting sort, by own point, of the `each` local ids that a kernel gives for a corner."""
    star = star_of(mesh)
    cells = star.vertices
    require_room(max(cells.numel() * each, star.points.n_rows), mesh._group, "the adjacency")
    counts = zeros((mesh._point_layout.n_local,), torch.int64, mesh.device)
    shared = len(counts), cells.view(-1), star.points.own.start
    launch_scatter(row_kernels().count_corners, cells.numel(), *shared, each, counts)
    offsets = offsets_of(counts)
    values = empty((int(offsets[-1]),), torch.int32, mesh.device)
    launch_scatter(kernel, len(cells), *shared, cells.shape[1], counts.copy_(offsets[:-1]), values)
    return offsets, values


def points_beside(mesh: Mesh) -> tuple[Tensor, Tensor]:
    """For each own point, the other corners of its cells, as rows of the star's points."""
    return _at_corners(mesh, row_kernels().fill_points, mesh.n_manifold_dims)


def get_point_to_points_adjacency(mesh: Mesh) -> Adjacency:
    """For each point, the other points that share an edge with it, ascending.

    Cached. Only cells that touch another rank's points are sent.
    """

    def build() -> Adjacency:
        points = star_of(mesh).points
        rows = distinct_local(*points_beside(mesh), id_table(points), points.own.start)
        return Adjacency._from_rows(rows, mesh._point_layout)

    return mesh._topology("point_to_points", build)


def get_point_to_cells_adjacency(mesh: Mesh) -> Adjacency:
    """For each point, the cells that have it as a vertex, ascending.

    Cached. Only cells that touch another rank's points are sent.
    """

    def build() -> Adjacency:
        offsets, values = _at_corners(mesh, row_kernels().fill_cells, 1)
        rows = distinct_local(offsets, values, id_table(star_of(mesh).cells))
        return Adjacency._from_rows(rows, mesh._point_layout)

    return mesh._topology("point_to_cells", build)


def get_cell_to_points_adjacency(mesh: Mesh) -> Adjacency:
    """For each cell, its vertices in the cell's own order. No rows are sent."""
    cells = unwrap(mesh.cells)
    counts = cells.new_full((len(cells),), cells.shape[1])
    return Adjacency._from_local(counts, cells.flatten().clone(), mesh._cell_layout)


def _cells_across(faces: Faces) -> Rows:
    """For each own cell, the other cells that use one of its faces."""
    kernels, halo, words = load("meshdp.neighbors._partner_kernels"), faces.star.cells, faces.words
    layout, ids = halo._layout, id_table(halo)
    per_cell = len(faces.corners)
    partners = empty((halo.n_rows * per_cell,), torch.int32, words.device)
    if len(words) < len(partners):
        partners.fill_(-1)
    ends = torch.empty_like(words, dtype=torch.int32)
    buckets = faces.bucket_offsets, words, per_cell
    launch(kernels.slot_partners, len(faces.bucket_offsets) - 1, *buckets, partners, ends)
    room = longs(halo.n_rows, words)
    launch(kernels.count_partners, len(room), partners, per_cell, ends, room)
    require_room(int(room.sum()), layout.group, "the cell adjacency")

    def rows_from(first: int, counts: Tensor, arrived: Tensor | None = None) -> Rows:
        """The rows of consecutive cells, joined by pairs from other ranks. Overwrites `counts`."""
        if arrived is not None:
            sources, order = arrived[:, 0].long().sort()
            rows, extra = (sources - layout.start).unique_consecutive(return_counts=True)
            counts[rows] += extra
            require_room(int(counts.sum()), layout.group, "the cell adjacency")
        offsets = offsets_of(counts)
        out = longs(int(offsets[-1]), words)
        if arrived is not None:
            out[runs(offsets[rows + 1] - extra, extra)] = arrived[order, 1].long()
        tables = partners, per_cell, ends, words, ids, first
        launch(kernels.fill_partners, len(counts), *tables, offsets, out, counts)
        return packed(offsets, out, counts)

    if layout.group.size == 1:
        return rows_from(0, room)
    found = []
    for ghosts in (slice(0, halo.own.start), slice(halo.own.stop, None)):
        rows = rows_from(ghosts.start, room[ghosts])
        found.append(torch.stack([ids[ghosts].repeat_interleave(rows.counts), rows.values], 1))
    pairs = torch.cat(found)
    arrived = Route(layout.owner(pairs[:, 0]), layout.group).send(narrowed(pairs, layout.total))
    return rows_from(halo.own.start, room[halo.own].clone(), arrived)


def get_cell_to_cells_adjacency(mesh: Mesh, adjacency_codimension: int = 1) -> Adjacency:
    """For each cell, the other cells that share a face with it, ascending.

    Parameters
    ----------
    adjacency_codimension : int
        From 1, for a shared facet (the edge of a triangle), to d, for a shared point.

    Notes
    -----
    Cached. Only cells and pairs on seams are sent. n cells on one face make n (n - 1) entries.
    """
    d, layout = mesh.n_manifold_dims, mesh._cell_layout
    codimension = checked_count(adjacency_codimension, "adjacency_codimension", 1, max(d, 1))

    def build() -> Adjacency:
        if d == 0:
            counts = torch.zeros(layout.n_local, dtype=torch.int64, device=mesh.device)
            return Adjacency._from_local(counts, counts.new_empty(0), layout)
        return Adjacency._from_rows(_cells_across(faces_of(mesh, d + 1 - codimension)), layout)

    return mesh._topology(("cell_to_cells", codimension), build)


def k_ring(mesh: Mesh, k: int) -> Adjacency:
    """For each point, the other points within k edges of it, ascending.

    `k = 1` is the point adjacency, and `k = 0` gives empty rows. Each further ring fetches the
    neighbours of the remote points reached so far.
    """
    k, layout = checked_count(k, "k", 0), mesh._point_layout
    first = get_point_to_points_adjacency(mesh)._rows
    ring = copy_runs(first.values, first.offsets, first.counts * (k > 0))
    for _ in range(1, k):
        # A point's next ring is the neighbours of its present one, and its own neighbours.
        reached = ring.values.new_empty(len(ring.values) + layout.n_local)
        starts = offsets_of(ring.counts + 1)
        reached[starts[:-1]] = layout.ids(mesh.device)
        reached[runs(starts[:-1] + 1, ring.counts)] = ring.values
        halo = halo_of(reached, layout)
        near = spread_rows(first, halo)
        counts = near.counts[halo.local_index]
        require_room(int(counts.sum()), layout.group, f"the {k}-ring")
        found = copy_runs(near.values, near.offsets[halo.local_index], counts)
        before, ring = ring, distinct_global(found.offsets[starts], found.values, layout.start)
        if not layout.group.any(len(ring.values) > len(before.values)):
            break
    return Adjacency._from_rows(ring, layout)
