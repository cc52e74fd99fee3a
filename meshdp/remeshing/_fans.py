"""A surface as the fan of triangles round each point, which is what edge collapses work on.

A rank owns whole fans, so a round of collapses writes each new fan from one or two old ones, with
no scatter. A triangle is an entry in the fans of its three points.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase, cell_layout, safe_cells
from meshdp.core.kernels import Kernels, empty, launch_scatter, zeros
from meshdp.core.rows import Filing, Halo, Layout, Route, look_up, offsets_of, positions, runs
from meshdp.core.topology import Star

KERNELS = Kernels("meshdp.remeshing._fan_kernels")

# What a point may do. Of the two ends of an edge, the one of the higher kind stays in place.
INNER = 0
RIM = 1  # on a boundary that may change
STRAIGHT = 2  # on a straight run of a line that is kept
FIXED = 3  # at a bend or junction of such lines
FROZEN = 4  # its fan is no disc, so none of its edges collapses
UNKNOWN = 5  # not classified yet, or a hub of too many triangles; frozen until then

STALE = -1.0  # as a cost: the point has to choose its edge again


class Fans(NamedTuple):
    """Rows for points, and entries for the triangles round them."""

    spans: Tensor  # (n, 2) int32: where each point's entries start and stop
    ends: Tensor  # (entries, 2) int32: the triangle's next point and its last
    tags: Tensor  # (entries, 3) int32: its id in the first mesh, its patch, and its first normal
    places: Tensor  # (n, 3) float64
    quadrics: Tensor  # (n, 10) float32, about the point's own place
    kinds: Tensor  # (n,) uint8


def fans_of(mesh: MeshBase, places: Tensor, patches: Tensor, layout: Layout) -> Fans:
    """The fans of the own points of `layout`, without triangles that repeat a point."""
    star = Star.of(safe_cells(mesh), cell_layout(mesh), layout)
    cells, first, n, device = star.vertices, star.points.own.start, layout.n_local, places.device
    rows = Filing(n, device)
    launch_scatter(
        KERNELS.count_entries, len(cells), n, cells=cells, first=first, sizes=rows.counts
    )
    n_entries, offsets, cursors = rows.total(), rows.offsets, rows.cursors
    ends, tags = (empty((n_entries, width), torch.int32, device) for width in (2, 3))
    launch_scatter(
        KERNELS.fill_entries,
        len(cells),
        n,
        cells=cells,
        first=first,
        point_ids=star.points.id_table,
        cell_ids=star.cells.id_table,
        patches=star.cells.gather(patches),
        places=star.points.gather(places),
        cursors=cursors,
        ends=ends,
        tags=tags,
    )
    spans = torch.stack([offsets[:-1], offsets[1:]], 1).int()
    kinds = torch.full((n,), UNKNOWN, dtype=torch.uint8, device=device)
    places = places.clone()  # later rounds write over it
    return Fans(spans, ends, tags, places, zeros((n, 10), torch.float32, device), kinds)


def with_neighbours(own: Fans, layout: Layout) -> tuple[Fans, Halo]:
    """The own fans and those of the points beside them, in the rows of a halo. A collective.

    The halo has every point of those fans. The quadrics and kinds are left for it to gather.
    """
    flat = own.ends.view(-1)
    beside = flat[layout.outside(flat)].unique().long()
    entries, asking = Layout.of_local(layout.group, len(own.ends)), Halo(beside, layout)
    far = asking.take(own.spans).long()
    sizes = far[:, 1] - far[:, 0]
    starts = far[:, 0] + far.new_tensor(entries.offsets)[layout.owner(beside)]
    fetching = Halo(runs(starts, sizes), entries)
    ends, tags = (_appended(x, fetching.take(x)) for x in (own.ends, own.tags))
    halo, rows = Halo.around(ends.view(-1), layout)
    spans = own.spans
    if len(beside):
        spans, offsets = own.spans.new_zeros(halo.n_rows, 2), offsets_of(sizes) + len(own.ends)
        at = halo.ghost_rows[torch.searchsorted(halo.ghosts, beside)]
        spans[halo.own], spans[at] = own.spans, torch.stack([offsets[:-1], offsets[1:]], 1).int()
    local = own._replace(spans=spans, ends=rows.view(-1, 2), tags=tags)
    return local._replace(places=halo.gather(own.places)), halo


def _appended(own: Tensor, more: Tensor) -> Tensor:
    return torch.cat([own, more]) if len(more) else own


def triangles_of(
    fans: Fans, layout: Layout, new_ids: Tensor, cells: Layout
) -> tuple[Tensor, Tensor]:
    """The triangles in terms of `new_ids`, and their first ids, by which they are laid out."""
    starts, sizes = fans.spans[:, 0].long(), fans.spans.diff(dim=1)[:, 0].long()
    entries, points = runs(starts, sizes), layout.ids(sizes.device).repeat_interleave(sizes)
    ends = fans.ends[entries].long()
    firsts = positions((points < ends[:, 0]) & (points < ends[:, 1]))
    ids = fans.tags[entries[firsts], 0].long()
    route = Route.to_owners(ids, cells)
    ids = route.sort_by(ids)
    triangles = look_up(new_ids, layout, torch.cat([points[:, None], ends], 1)[firsts])
    return route.send(triangles), ids
