"""The distinct sub-simplices of a mesh, such as its edges or its facets."""

from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase, cached_topology
from meshdp.core.kernels import arange, constant, empty, launch, lazy, longs
from meshdp.core.rows import Halo, Layout, Ragged, offsets_of, positions, require_room, roots
from meshdp.core.simplices import permutation_signs
from meshdp.core.topology.face_table import FACE_KERNELS, face_table
from meshdp.core.topology.star import Star, star_of
from meshdp.errors import MeshValueError


class Faces:
    """The distinct faces with k vertices, numbered in lexicographic order of sorted vertices.

    A face belongs to the owner of its lowest vertex, whose star holds all the cells that have it.
    Each of those has it as one of its S *sides*. A face that repeats a vertex, which only a
    collapsed cell has, gets an id like any other, but is not *proper*.

    All tensors are local, shared, and not to be written to. F counts this rank's faces, and M its
    cells. Properties are built on first use, and some are collectives.

    Attributes
    ----------
    star : Star
        Vertices and cells are given as its local rows.
    layout : Layout
        That of the faces.
    corners : (S, k) int32
        The positions in a cell of each side's vertices, as `combinations` lists them.
    point_offsets : (own points + 1,)
        The faces whose lowest vertex is own point i are `point_offsets[i] : point_offsets[i + 1]`.
    n_unpaired : int
        This rank's proper faces that don't have exactly two sides.
    records : Ragged
        Those of `face_table`, for this package's kernels.
    """

    def __init__(self, star: Star, n_vertices: int) -> None:
        cells, group = star.vertices, star.points.layout.group
        corners = list(combinations(range(cells.shape[1]), n_vertices))
        self.star, self.corners = star, constant(corners, torch.int32, cells.device)
        longest = max(len(cells) * self.corners.numel(), 2 * star.points.n_rows)
        require_room(longest, group, "the table of faces")
        self.records, n_faces, self.n_unpaired = face_table(star, self.corners)
        self.point_offsets = offsets_of(n_faces)
        self.layout = Layout.of_local(group, int(self.point_offsets[-1]))

    @lazy
    def sides(self) -> Ragged:
        """Each face's sides, by ascending cell. A side's int32 number is `cell * S + s`."""
        records = self.records
        starts = longs(self.layout.n_local + 1, records.values)
        starts[-1] = len(records.values)
        sides = empty((len(records.values),), torch.int32, starts.device)
        launch(
            FACE_KERNELS.list_sides,
            len(records),
            offsets=records.offsets,
            records=records.values,
            first_faces=self.point_offsets,
            starts=starts,
            sides=sides,
        )
        return Ragged(None, sides, starts)

    def is_proper(self, faces: Tensor) -> Tensor:
        """Whether the vertices of these faces are distinct."""
        return self.records.values[self.sides.offsets[faces]] >> 32 & 1 == 0

    def with_count(self, low: int, high: int | None = None) -> Tensor:
        """The positions of this rank's proper faces that have `low` to `high` sides."""
        counts = self.sides.sizes
        found = positions(counts >= low if high is None else (counts >= low) & (counts <= high))
        return found[self.is_proper(found)]

    def nth_sides(self, faces: Tensor, n: int = 0) -> Tensor:
        """The number of the nth side of each of these faces."""
        return self.sides.values[self.sides.offsets[faces] + n].long()

    def cells_of(self, sides: Tensor) -> Tensor:
        return sides.long() // len(self.corners)

    def vertices_of(self, sides: Tensor) -> Tensor:
        """`(n, k)`, in the order that they have in the side's cell."""
        return self.star.vertices[
            self.cells_of(sides)[:, None], self.corners[sides % len(self.corners)]
        ]

    def signs_of(self, sides: Tensor) -> Tensor:
        """int8: 1 if the cell orients the face as its ascending vertices do, or else -1.

        A facet is oriented as part of the cell's boundary, so two consistent cells give it
        opposite signs. Other faces take their vertices in cell order. 0 if it is not proper.
        """
        signs = permutation_signs(list(self.vertices_of(sides).unbind(1)))
        d = self.star.vertices.shape[1] - 1
        if self.corners.shape[1] == d:  # side s leaves out vertex d - s
            signs = torch.where((d - sides % (d + 1)) % 2 == 1, -signs, signs)
        return signs

    @lazy
    def local_vertices(self) -> Tensor:
        """(F, k): ascending rows of `star.points`."""
        n, width, device = self.layout.n_local, self.corners.shape[1], self.corners.device
        if width not in (2, 3):
            return self.vertices_of(self.nth_sides(torch.arange(n, device=device))).sort(1).values
        kernels = FACE_KERNELS
        tables: dict[str, Any] = dict(starts=self.sides.offsets, records=self.records.values)
        out = empty((n, width), torch.int64, device)
        if width == 2:
            first = self.star.points.own.start
            launch(
                kernels.edge_vertices,
                len(self.records),
                first_faces=self.point_offsets,
                **tables,
                first=first,
                vertices=out,
            )
        else:
            launch(
                kernels.triangle_vertices,
                n,
                **tables,
                cells=self.star.vertices,
                corners=self.corners,
                vertices=out,
            )
        return out

    @lazy
    def vertices(self) -> Tensor:
        """(F, k): ascending global point ids."""
        return self.star.points.to_global(self.local_vertices)

    @lazy
    def cell_faces(self) -> Tensor:
        """(M, S): the global id of the face at each side of the own cells. A collective."""
        cells, sides = self.star.cells, self.sides
        out = empty((cells.n_rows, len(self.corners)), torch.int64, self.corners.device)
        if len(sides.values) < out.numel():  # other ranks number the rest
            out.fill_(-1)
        launch(
            FACE_KERNELS.number_sides,
            len(sides),
            starts=sides.offsets,
            sides=sides.values,
            first_id=self.layout.start,
            faces=out.view(-1),
        )
        return cells.collect(out, "amax")

    @lazy
    def cell_signs(self) -> Tensor:
        """(M, S): `signs_of` each side of the own cells."""
        own, per_cell = self.star.cells.own, len(self.corners)
        sides = arange(own.start * per_cell, own.stop * per_cell, self.corners.device)
        return torch.cat([self.signs_of(part) for part in sides.split(1 << 18)]).view(-1, per_cell)

    @lazy
    def halo(self) -> Halo:
        """The faces of this rank's cells: its `take` gives `(M, S, ...)`. A collective."""
        return Halo(self.cell_faces, self.layout)

    def cell_roots(self) -> Tensor:
        """For each own cell, the lowest cell that shared proper faces lead to. A collective."""
        return roots(
            self.star.cells,
            FACE_KERNELS.unite_cells,
            len(self.records),
            offsets=self.records.offsets,
            records=self.records.values,
            per_cell=len(self.corners),
        )


@cached_topology
def faces_of(mesh: MeshBase, n_vertices: int) -> Faces:
    """The cached faces with `n_vertices`: 2 for edges, and d for facets."""
    if not 1 <= n_vertices <= mesh.n_manifold_dims + 1:
        raise MeshValueError(
            f"{mesh.n_manifold_dims}D cells have no faces with {n_vertices} vertices"
        )
    return Faces(star_of(mesh), n_vertices)


def facets_of(mesh: MeshBase) -> Faces:
    return faces_of(mesh, mesh.n_manifold_dims)
