"""The neighbours of this rank's points and cells. Each row is ascending and has no repeats."""

from typing import Any

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase
from meshdp.core.kernels import CellBlocks, Kernels, empty, launch, longs
from meshdp.core.rows import Filing, Ragged, Route, narrowed, offsets_of, require_room, runs
from meshdp.core.topology.faces import Faces
from meshdp.core.topology.rings import rings_of
from meshdp.core.topology.star import Star, star_of

_KERNELS = Kernels("meshdp.core.topology.adjacency_kernels")


def _at_points(star: Star, fill: Any, each: int) -> Ragged:
    """A counting sort, by own point, of the `each` local ids that `fill` gives for a corner."""
    cells, points = star.vertices, star.points
    require_room(max(cells.numel() * each, points.n_rows), points.layout.group, "the adjacency")
    blocks, n = CellBlocks(cells), points.layout.n_local
    rows = Filing(n, cells.device)
    shared = dict(
        size=blocks.size, corners=cells.view(-1), n=cells.shape[1], first=points.own.start
    )
    blocks.scatter(_KERNELS.count_corners, n, **shared, each=each, counts=rows.counts)
    values = empty((rows.total(),), torch.int32, cells.device)
    blocks.scatter(fill, n, **shared, cursors=rows.cursors, out=values)
    return Ragged(None, values, rows.offsets)


def points_beside(mesh: MeshBase, ids: Tensor | None = None) -> Ragged:
    """The other points of each own point's cells, as int32 rows of the star's points.

    With the `id_table` of those, they are global ids instead.
    """
    if mesh.n_manifold_dims == 2:
        rings = rings_of(mesh).points
        return rings if ids is None else rings.fronts(rings.offsets.diff().long(), ids)
    star = star_of(mesh)
    repeats = _at_points(star, _KERNELS.fill_points, mesh.n_manifold_dims)
    return repeats.distinct(star.points.own.start, ids)


def cells_at_points(star: Star) -> Ragged:
    """The global ids of each own point's cells."""
    return _at_points(star, _KERNELS.fill_cells, 1).distinct(ids=star.cells.id_table)


def cells_across(faces: Faces, most_sides: int = (1 << 31) - 1) -> Ragged:
    """The global ids of the other cells that share a face with each own cell. A collective.

    A face's owner pairs its cells. The pairs of a ghost cell go on to that cell's owner. A face
    with more than `most_sides` makes no pairs.
    """
    kernels, halo, records = _KERNELS, faces.star.cells, faces.records.values
    layout, ids, per_cell = halo.layout, halo.id_table, len(faces.corners)
    partners = empty((halo.n_rows * per_cell,), torch.int32, records.device)
    if len(records) < len(partners):
        partners.fill_(-1)
    ends = torch.empty_like(records, dtype=torch.int32)
    launch(
        kernels.side_partners,
        len(faces.records),
        offsets=faces.records.offsets,
        records=records,
        per_cell=per_cell,
        most=most_sides,
        partners=partners,
        ends=ends,
    )
    room = longs(halo.n_rows, records)
    launch(
        kernels.count_partners,
        len(room),
        partners=partners,
        per_cell=per_cell,
        ends=ends,
        counts=room,
    )
    require_room(int(room.sum()), layout.group, "the cell adjacency")

    def rows_from(first: int, sizes: Tensor, arrived: Tensor | None = None) -> Ragged:
        """The rows of consecutive cells, joined by pairs from other ranks. Overwrites `sizes`."""
        if arrived is not None:
            sources, order = arrived[:, 0].long().sort()
            rows, extra = (sources - layout.start).unique_consecutive(return_counts=True)
            sizes[rows] += extra
            require_room(int(sizes.sum()), layout.group, "the cell adjacency")
        offsets = offsets_of(sizes)
        out = longs(int(offsets[-1]), records)
        if arrived is not None:
            out[runs(offsets[rows + 1] - extra, extra)] = arrived[order, 1].long()
        launch(
            kernels.fill_partners,
            len(sizes),
            partners=partners,
            per_cell=per_cell,
            ends=ends,
            records=records,
            ids=ids,
            first=first,
            offsets=offsets,
            out=out,
            counts=sizes,
        )
        return Ragged(None, out, offsets).fronts(sizes)

    if layout.group.size == 1:
        return rows_from(0, room)
    found = []
    for ghosts in (slice(0, halo.own.start), slice(halo.own.stop, None)):
        rows = rows_from(ghosts.start, room[ghosts])
        found.append(torch.stack([ids[ghosts].repeat_interleave(rows.sizes), rows.values], 1))
    pairs = torch.cat(found)
    arrived = Route.to_owners(pairs[:, 0], layout).send(narrowed(pairs, layout.total))
    return rows_from(halo.own.start, room[halo.own].clone(), arrived)
