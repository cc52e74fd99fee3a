"""The distinct sub-simplices of a mesh: its edges, its facets, or its cells without repeats."""

from __future__ import annotations

from collections.abc import Callable
from itertools import combinations
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import torch
from torch import Tensor

from meshdp.errors import MeshValueError
from meshdp.kernels._launch import launch, launch_scatter, load
from meshdp.kernels._memory import empty, zeros
from meshdp.neighbors._rows import longs, offsets_of
from meshdp.neighbors._star import Star, halo_of, require_room, star_of, to_global
from meshdp.sharded._halo import Halo
from meshdp.sharded._layout import Layout
from meshdp.sharded._sort import lexsort

if TYPE_CHECKING:
    from meshdp.mesh import Mesh

T = TypeVar("T")


def face_kernels() -> Any:
    return load("meshdp.neighbors._face_kernels")


class _lazy(Generic[T]):
    """A property that is built once, as ordinary tensors even in inference mode."""

    def __init__(self, build: Callable[[Any], T]) -> None:
        self.build, self.__doc__ = build, build.__doc__

    def __get__(self, faces: Any, owner: type | None = None) -> T:
        if faces is None:
            return self  # type: ignore[return-value]
        if self not in faces._built:
            with torch.inference_mode(False), torch.no_grad():
                faces._built[self] = self.build(faces)
        return faces._built[self]


def has_repeat(simplices: Tensor) -> Tensor:
    """Whether each row names a vertex twice."""
    found = torch.zeros(len(simplices), dtype=torch.bool, device=simplices.device)
    for a, b in combinations(simplices.unbind(1), 2):
        found |= a == b
    return found


def permutation_signs(columns: list[Tensor]) -> Tensor:
    """int8: 1 where a row is an even permutation of ascending, -1 if odd, 0 if it has a repeat."""
    signs = torch.ones_like(columns[0], dtype=torch.int8)
    for a, b in combinations(columns, 2):
        signs *= (a < b).view(torch.int8) - (a > b).view(torch.int8)
    return signs


class Faces:
    """The distinct faces with k vertices, numbered in lexicographic order of sorted vertices.

    A face belongs to the owner of its lowest vertex. A cell has S faces, in the order of
    `combinations(range(d + 1), k)`, and each is one *use*. A face with a repeated vertex, which
    only a collapsed cell has, has an id like any other but is not *proper*.

    All tensors are local, shared, and not to be written to. F counts this rank's faces, U their
    uses and M its cells. Properties are built on first use, and some are collectives.

    Attributes
    ----------
    star : Star
        `star.points.gather(x)[local_vertices]` reads a point field at the faces, and
        `star.cells.gather(x)[use_cells]` a cell field at their uses.
    layout : Layout
        That of the faces.
    corners : list of S tuples
        The positions in a cell of each of its faces.
    point_offsets : (own points + 1,)
        The faces whose lowest vertex is own point i are `point_offsets[i] : point_offsets[i + 1]`.
    n_unpaired : int
        This rank's proper faces that don't have exactly two uses.
    words, bucket_offsets : (U,) and (own points + 1,)
        The uses in order, as the kernels pack them, and where each own point's begin.
    """

    # With no `__dict__`, the mesh's cache doesn't take a newly built property for a write.
    __slots__ = (
        "_built",
        "bucket_offsets",
        "corners",
        "layout",
        "n_unpaired",
        "point_offsets",
        "star",
        "words",
    )

    def __init__(self, star: Star, n_vertices: int) -> None:
        cells, points = star.vertices, star.points._layout
        self._built: dict[Any, Any] = {}
        self.star = star
        self.corners = list(combinations(range(cells.shape[1]), n_vertices))
        longest = max(len(cells) * len(self.corners) * n_vertices, 2 * star.points.n_rows)
        require_room(longest, points.group, "the table of faces")
        n_faces = longs(points.n_local, cells)
        unpaired = empty((points.n_local,), torch.int32, cells.device)
        sort, buckets = self._bucket() if n_vertices <= 3 else self._bucket_wide()
        launch(sort, points.n_local, *buckets, n_faces, unpaired)
        self.bucket_offsets, self.words = buckets[:2]
        self.n_unpaired = int(unpaired.sum(dtype=torch.int32))
        self.point_offsets = offsets_of(n_faces)
        self.layout = Layout.of_local(points.group, int(self.point_offsets[-1]))

    def _corner_table(self) -> Tensor:
        return self.star.vertices.new_tensor(self.corners, dtype=torch.int32)

    def _bucket(self) -> tuple[Any, list[Tensor]]:
        """Counting-sort the uses by lowest vertex. Returns the kernel that finishes, with input."""
        kernels, cells, own = face_kernels(), self.star.vertices, self.star.points.own
        d, width = cells.shape[1] - 1, len(self.corners[0])
        counts = zeros((own.stop - own.start,), torch.int64, cells.device)
        sizes, flat = (len(cells), len(counts)), cells.view(-1)
        general = *sizes, cells, self._corner_table(), own.start
        if is_hot := width == d and d > 1:
            launch_scatter(kernels.count_facets, *sizes, flat, d, own.start, counts)
        else:
            launch_scatter(kernels.count_faces, *general, counts)
        offsets = offsets_of(counts)
        cursors, words = counts.copy_(offsets[:-1]), longs(int(offsets[-1]), cells)
        slots = empty((len(words) if width == 3 else 0,), torch.int32, cells.device)
        uses = [words, slots] if width == 3 else [words]
        if is_hot:
            fill = kernels.fill_tetrahedron_facets if d == 3 else kernels.fill_triangle_facets
            launch_scatter(fill, *sizes, flat, own.start, cursors, *uses)
        else:
            launch_scatter(kernels.fill_faces, *general, cursors, words, slots)
        return kernels.sort_triangles if width == 3 else kernels.sort_words, [offsets, *uses]

    def _bucket_wide(self) -> tuple[Any, list[Tensor]]:
        """`_bucket` for any number of vertices, with a face's rank as its key."""
        cells, own = self.star.vertices, self.star.points.own
        uses = cells[:, self._corner_table()].flatten(0, 1).sort(1).values
        slots = ((uses[:, 0] >= own.start) & (uses[:, 0] < own.stop)).nonzero()[:, 0]
        slots = slots[lexsort(uses[slots])]
        uses = uses[slots]
        keys = (uses != uses.roll(1, 0)).any(1).cumsum(0) * 2 + has_repeat(uses)
        counts = torch.bincount(uses[:, 0] - own.start, minlength=own.stop - own.start)
        return face_kernels().sort_words, [offsets_of(counts), keys << 32 | slots]

    @property
    def slots(self) -> Tensor:
        """(U,) int32: `cell * S + s` for each use, where the cell is a row of `star.cells`."""
        return self.words.view(torch.int32)[::2]

    def _is_proper_at(self, uses: Tensor) -> Tensor:
        return self.words.view(torch.int32)[1::2][uses] & 1 == 0

    @_lazy
    def offsets(self) -> Tensor:
        """(F + 1,): face f has the uses `offsets[f] : offsets[f + 1]`, by ascending cell."""
        starts = longs(self.layout.n_local + 1, self.words)
        starts[-1] = len(self.words)
        n, kernel = len(self.point_offsets) - 1, face_kernels().face_starts
        launch(kernel, n, self.bucket_offsets, self.words, self.point_offsets, starts)
        return starts

    @_lazy
    def counts(self) -> Tensor:
        """(F,): the number of uses, over all ranks."""
        return torch.diff(self.offsets, out=longs(self.layout.n_local, self.words))

    @_lazy
    def is_proper(self) -> Tensor:
        """(F,): whether the vertices are distinct."""
        return self._is_proper_at(self.offsets[:-1])

    def with_count(self, low: int, high: int | None = None) -> Tensor:
        """The positions of this rank's proper faces that have `low` to `high` uses."""
        fits = self.counts >= low if high is None else (self.counts >= low) & (self.counts <= high)
        found = fits.nonzero()[:, 0]
        return found[self._is_proper_at(self.offsets[found])]

    def describe_uses(self, uses: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For some uses: the star's cell, which of its faces, and its vertices in cell order."""
        cells, slots = self.star.vertices, self.slots[uses].long()
        rows, which = slots // len(self.corners), slots % len(self.corners)
        return rows, which, cells[rows[:, None], cells.new_tensor(self.corners)[which]]

    def local_vertices_of(self, faces: Tensor) -> Tensor:
        """`local_vertices[faces]`, without building them all."""
        return self.describe_uses(self.offsets[faces])[2].sort(1).values

    @_lazy
    def local_vertices(self) -> Tensor:
        """(F, k): ascending rows of `star.points`."""
        n, width, device = self.layout.n_local, len(self.corners[0]), self.words.device
        if width not in (2, 3):
            return self.local_vertices_of(torch.arange(n, device=device))
        kernels, uses = face_kernels(), (self.offsets, self.words)
        out = empty((n, width), torch.int64, device)
        if width == 2:
            own = self.star.points.own
            launch(
                kernels.edge_vertices,
                own.stop - own.start,
                self.point_offsets,
                *uses,
                own.start,
                out,
            )
        else:
            launch(
                kernels.triangle_vertices, n, *uses, self.star.vertices, self._corner_table(), out
            )
        return out

    @_lazy
    def vertices(self) -> Tensor:
        """(F, k): ascending global point ids."""
        return to_global(self.star.points, self.local_vertices)

    @_lazy
    def use_faces(self) -> Tensor:
        """(U,): each use's face, as a position among this rank's."""
        return torch.repeat_interleave(self.counts, output_size=len(self.words))

    @_lazy
    def use_cells(self) -> Tensor:
        """(U,): each use's cell, as a row of `star.cells`."""
        return self.slots.long() // len(self.corners)

    @_lazy
    def use_signs(self) -> Tensor:
        """(U,) int8: `cell_signs`, for each use."""
        return self._signs(self.star.vertices).view(-1)[self.slots]

    @_lazy
    def cell_faces(self) -> Tensor:
        """(M, S): the global ids of each own cell's faces. A collective."""
        cells = self.star.cells
        out = empty((cells.n_rows, len(self.corners)), torch.int64, self.words.device)
        if len(self.words) < out.numel():
            out.fill_(-1)
        tables = self.offsets, self.words, self.layout.start
        launch(face_kernels().slot_faces, self.layout.n_local, *tables, out.view(-1))
        return cells._collect(out, "amax")

    @_lazy
    def cell_signs(self) -> Tensor:
        """(M, S) int8: 1 if the cell orients the face as its ascending vertices do, or else -1.

        A facet is oriented as part of the cell's boundary, so two consistent cells give it
        opposite signs. Other faces take their vertices in cell order. 0 if not proper.
        """
        return self._signs(self.star.vertices[self.star.cells.own])

    def _signs(self, cells: Tensor) -> Tensor:
        columns = cells.T.to(torch.int32, memory_format=torch.contiguous_format)
        signs = torch.stack([permutation_signs([columns[i] for i in c]) for c in self.corners], 1)
        if len(self.corners[0]) == len(columns) - 1:  # facet s leaves out vertex d - s
            signs[:, len(columns) % 2 :: 2] *= -1
        return signs

    @_lazy
    def halo(self) -> Halo:
        """The faces of this rank's cells: `halo._spread(x)[halo.local_index]` is `(M, S, ...)`."""
        return halo_of(self.cell_faces, self.layout)


def faces_of(mesh: Mesh, n_vertices: int) -> Faces:
    """The cached faces with `n_vertices`: 2 for edges, d for facets, d + 1 for distinct cells."""
    if not 1 <= n_vertices <= mesh.n_manifold_dims + 1:
        raise MeshValueError(
            f"{mesh.n_manifold_dims}D cells have no faces with {n_vertices} vertices"
        )
    return mesh._topology(("faces", n_vertices), lambda: Faces(star_of(mesh), n_vertices))
