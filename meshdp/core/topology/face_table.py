"""Finding which cells share a face, by sorting.

A cell has S faces of k vertices. Each is a *side* of that cell, with the number `cell * S + s`. An
inner triangle of a solid is one face, but two sides. To bring a face's sides together:

1. Count the sides whose lowest vertex is each own point. Those form the point's *bucket*.
2. File each side in its bucket, as a *record*: an int64 with a key above the side's number. Sides
   of one face have one key, which is odd if the face repeats a vertex.
3. Sort each bucket. Buckets are short, so the whole takes linear time.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from meshdp.core.kernels import Kernels, empty, launch, launch_scatter, longs, zeros
from meshdp.core.rows import Ragged, lexsort, offsets_of, positions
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
        records, sort = _file_wide_sides(star, corners), kernels.sort_records
        tables = [records.values]
    else:
        records, sides = _file_sides(star, corners)
        sort = kernels.sort_triangles if width == 3 else kernels.sort_records
        tables = [records.values, sides] if width == 3 else [records.values]
    n_faces = longs(len(records), corners)
    n_unpaired = empty((len(records),), torch.int32, corners.device)
    launch(sort, len(records), records.offsets, *tables, n_faces, n_unpaired)
    return FaceTable(records, n_faces, int(n_unpaired.sum(dtype=torch.int32)))


def _file_sides(star: Star, corners: Tensor) -> tuple[Ragged, Tensor]:
    """Steps 1 and 2, for sides of up to three vertices.

    A triangle's two higher vertices fill its record, so its side number waits in a second array
    until the sort. The facets of triangles and tetrahedra have faster kernels of their own.
    """
    kernels, cells, first = FACE_KERNELS, star.vertices, star.points.own.start
    n_buckets, width, d = star.points.layout.n_local, corners.shape[1], cells.shape[1] - 1

    sizes = zeros((n_buckets,), torch.int64, cells.device)
    if width == d > 1:
        launch_scatter(kernels.count_facets, len(cells), n_buckets, cells.view(-1), d, first, sizes)
    else:
        launch_scatter(kernels.count_faces, len(cells), n_buckets, cells, corners, first, sizes)

    offsets = offsets_of(sizes)
    cursors = sizes.copy_(offsets[:-1])  # where each bucket's next record goes
    records = longs(int(offsets[-1]), cells)
    sides = empty((len(records) if width == 3 else 0,), torch.int32, cells.device)
    if width == d == 2:
        fill, arguments = kernels.fill_triangle_facets, [cells.view(-1), first, cursors, records]
    elif width == d == 3:
        fill = kernels.fill_tetrahedron_facets
        arguments = [cells.view(-1), first, cursors, records, sides]
    else:
        fill, arguments = kernels.fill_faces, [cells, corners, first, cursors, records, sides]
    launch_scatter(fill, len(cells), n_buckets, *arguments)
    return Ragged(None, records, offsets), sides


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
