"""A mesh's cells in the forms that kernels may trust, and the points at their corners."""

from __future__ import annotations

from torch import Tensor

from meshdp.core.cells.base import (
    MeshBase,
    cached_topology,
    cell_layout,
    cells_of,
    check_cells,
    has_polytopes,
    point_layout,
    ranks_of,
)
from meshdp.core.cells.polytopes import (
    Polytopes,
    own_cells,
)
from meshdp.core.kernels import converted, is_exposed
from meshdp.core.rows import Halo, check_range, index_range
from meshdp.core.tensor import (
    index_halo,
    unwrap,
)


def as_polytopes(mesh: MeshBase) -> Polytopes:
    if has_polytopes(mesh):
        check_cells(mesh)
        return cells_of(mesh)
    cells = own_cells(safe_cells(mesh))
    return Polytopes.of(cells, cell_layout(mesh), mesh.n_manifold_dims, mesh.n_points)


@cached_topology
def safe_cells(mesh: MeshBase) -> Tensor:
    """This rank's cells for a kernel, which trusts their range. NumPy can't write to these."""
    cells, group = unwrap(mesh.cells), ranks_of(mesh)
    check_cells(mesh)
    if group.any(is_exposed(cells)):
        cells = converted(cells, cells.dtype)
        check_range(
            index_range(cells, group), mesh.n_points, negative=False, what="cells: point id"
        )
    return cells


@cached_topology
def corner_halo(mesh: MeshBase) -> Halo:
    """The points of this rank's cells: its `take` gives a row for each corner of each cell."""
    if mesh.is_sharded and not ranks_of(mesh).any(is_exposed(unwrap(mesh.cells))):
        return index_halo(mesh.cells, point_layout(mesh), ranks_of(mesh))
    return Halo(safe_cells(mesh), point_layout(mesh))


def local_points(mesh: MeshBase) -> Tensor:
    """The rows of `corner_halo`, with no gradient."""
    return corner_halo(mesh).gather(unwrap(mesh.points.detach()))
