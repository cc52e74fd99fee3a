"""Who is next to whom, in local rows. Each row's owner sees its whole neighbourhood, in global
order, so an operator gives the same bits for any rank count, in one halo exchange."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from meshdp.kernels._launch import KERNEL_DTYPES
from meshdp.kernels._memory import converted
from meshdp.neighbors._adjacencies import points_beside
from meshdp.neighbors._rows import distinct_narrow, offsets_of
from meshdp.neighbors._star import halo_of, star_of
from meshdp.sharded._halo import Halo
from meshdp.sharded._layout import Layout
from meshdp.sharded._placement import unwrap

if TYPE_CHECKING:
    from meshdp.mesh import Mesh


@dataclass(frozen=True)
class Neighborhood:
    """This rank's own rows, and the ghost rows next to them."""

    halo: Halo

    @property
    def layout(self) -> Layout:
        return self.halo._layout

    @property
    def first(self) -> int:
        """The first own row among the local rows."""
        return self.halo.own.start

    @property
    def n_own(self) -> int:
        return self.layout.n_local


@dataclass(frozen=True)
class Fans(Neighborhood):
    """The cells round each of this rank's points, as local rows."""

    @property
    def cells(self) -> Tensor:
        return self.halo.local_index

    def sums(self, parts: Tensor) -> Tensor:
        """`(M, d + 1, ...)` values at the corners, summed at the own points."""
        total = parts.new_zeros(self.halo.n_rows, *parts.shape[2:])
        return total.index_add(0, self.cells.reshape(-1), parts.flatten(0, 1))[self.halo.own]


@dataclass(frozen=True)
class Stencil(Neighborhood):
    """The own rows' neighbours as int32 CSR over local rows, ascending. An entry is one pair."""

    offsets: Tensor
    neighbors: Tensor

    @property
    def arguments(self) -> tuple[int, Tensor, Tensor]:
        """How a kernel takes it."""
        return self.first, self.offsets, self.neighbors

    def entry_rows(self) -> Tensor:
        """Each entry's own row, counted from 0."""
        return torch.repeat_interleave(self.offsets.diff().long(), output_size=len(self.neighbors))

    def differences(self, values: Tensor, rows: Tensor) -> Tensor:
        """For each entry, the neighbour's value less the row's. `rows` is `entry_rows()`."""
        return values[self.neighbors.long()] - values[rows + self.first]

    def sums(self, entries: Tensor, rows: Tensor) -> Tensor:
        return entries.new_zeros(self.n_own, *entries.shape[1:]).index_add(0, rows, entries)


def fans_of(mesh: Mesh) -> Fans:
    return Fans(star_of(mesh).points)


def point_stencil(mesh: Mesh) -> Stencil:
    """Points that share a cell. Its local rows are those of `fans_of(mesh)`."""

    def build() -> Stencil:
        halo = fans_of(mesh).halo
        return Stencil(halo, *distinct_narrow(*points_beside(mesh), halo.own.start))

    return mesh._topology("point_stencil", build)


def cell_stencil(mesh: Mesh, codimension: int) -> Stencil:
    """Cells that share a face of this codimension."""

    def build() -> Stencil:
        layout, adjacency = mesh._cell_layout, mesh.get_cell_to_cells_adjacency(codimension)
        offsets = converted(offsets_of(unwrap(adjacency.counts, layout)), torch.int32)
        halo = halo_of(unwrap(adjacency.indices), layout)
        return Stencil(halo, offsets, converted(halo.local_index, torch.int32))

    return mesh._topology(("cell_stencil", codimension), build)


def if_hot(mesh: Mesh, kernel: Callable[..., Any]) -> Callable[..., Any] | None:
    """`kernel` for triangles and tetrahedra in up to 3D, in a dtype that kernels take."""
    is_hot = 2 <= mesh.n_manifold_dims <= mesh.n_spatial_dims <= 3
    return kernel if is_hot and mesh.points.dtype in KERNEL_DTYPES else None
