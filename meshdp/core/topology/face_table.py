"""Finding which cells share a face, by sorting.

A cell has S faces of k vertices. Each is a *side* of that cell, with the number `cell * S + s`. An
inner triangle of a solid is one face, but two sides. To bring a face's sides together:

1. Count the sides whose lowest vertex is each own point. Those form the point's *bucket*.
2. File each side in its bucket, as a *record*: an int64 with a key above the side's number. Sides
   of one face have one key, which is odd if the face repeats a vertex.
3. Sort each bucket. Buckets are short, so the whole takes linear time.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.core.kernels import (
    CellBlocks,
    Kernels,
    empty,
    launch,
    launch_on_rows,
    launch_scatter,
    longs,
)
from meshdp.core.rows import Filing, Ragged, lexsort, positions
from meshdp.core.simplices import has_repeat
from meshdp.core.topology.star import Star

FACE_KERNELS = Kernels("meshdp.core.topology.face_kernels")


class FaceTable(NamedTuple):
    records: Ragged  # a sorted bucket for each own point
    n_faces: Tensor  # in each bucket
    n_unpaired: int  # the faces, with no repeated vertex, that don't have exactly two sides


def face_table(star: Star, corners: Tensor) -> FaceTable:
    """`corners` is `(S, k)` int32: the positions in a cell of each side's vertices."""
    width, kernels = corners.shape[1], FACE_KERNELS
    if width > 3:
        records = _file_wide_sides(star, corners)
    else:
        records, sides = _file_sides(star, corners)
    n_faces = longs(len(records), corners)
    n_unpaired = empty((len(records),), torch.int32, corners.device)
    buckets: dict[str, Any] = dict(
        offsets=records.offsets, records=records.values, n_faces=n_faces, n_unpaired=n_unpaired
    )
    if width == 3:
        launch(kernels.sort_triangles, len(records), **buckets, sides=sides)
    else:
        launch_on_rows(kernels.sort_records, len(records), **buckets)
    return FaceTable(records, n_faces, int(n_unpaired.sum(dtype=torch.int32)))


def _file_sides(star: Star, corners: Tensor) -> tuple[Ragged, Tensor]:
    """Steps 1 and 2, for sides of up to three vertices.

    A triangle's two higher vertices fill its record, so its side number waits in a second array
    until the sort. The facets of triangles and tetrahedra have faster kernels of their own.
    """
    kernels, cells, first = FACE_KERNELS, star.vertices, star.points.own.start
    n_buckets, width, d = star.points.layout.n_local, corners.shape[1], cells.shape[1] - 1

    buckets = Filing(n_buckets, cells.device)
    if width == d > 1:
        blocks = CellBlocks(cells)
        blocks.scatter(
            kernels.count_facets,
            n_buckets,
            size=blocks.size,
            cells=cells,
            first=first,
            counts=buckets.counts,
        )
    else:
        launch_scatter(
            kernels.count_faces,
            len(cells),
            n_buckets,
            cells=cells,
            corners=corners,
            first=first,
            counts=buckets.counts,
        )

    records, cursors = longs(buckets.total(), cells), buckets.cursors
    sides = empty((len(records) if width == 3 else 0,), torch.int32, cells.device)
    if width == d > 1:
        fill = kernels.fill_triangle_facets if d == 2 else kernels.fill_tetrahedron_facets
        tables = dict(cursors=cursors, records=records) | ({} if d == 2 else dict(sides=sides))
        blocks.scatter(
            fill, n_buckets, size=blocks.size, flat=cells.view(-1), first=first, **tables
        )
    else:
        launch_scatter(
            kernels.fill_faces,
            len(cells),
            n_buckets,
            cells=cells,
            corners=corners,
            first=first,
            cursors=cursors,
            records=records,
            sides=sides,
        )
    return Ragged(None, records, buckets.offsets), sides


def _file_wide_sides(star: Star, corners: Tensor) -> Ragged:
    """Steps 1 and 2 for any number of vertices, by a general sort. A key is the face's rank."""
    own = star.points.own
    vertices = star.vertices[:, corners].flatten(0, 1).sort(1).values
    sides = positions((vertices[:, 0] >= own.start) & (vertices[:, 0] < own.stop))
    sides = sides[lexsort(vertices[sides])]
    vertices = vertices[sides]
    keys = (vertices != vertices.roll(1, 0)).any(1).cumsum(0) * 2 + has_repeat(vertices)
    sizes = torch.bincount(vertices[:, 0] - own.start, minlength=own.stop - own.start)
    return Ragged(sizes, keys << 32 | sides)
