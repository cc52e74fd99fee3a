"""Counting a mesh's topological features over all ranks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from meshdp.boundaries._boundary import is_watertight
from meshdp.neighbors._components import connected_components, marked
from meshdp.neighbors._faces import faces_of, has_repeat
from meshdp.neighbors._star import star_of
from meshdp.sharded._placement import map_rows, unwrap

if TYPE_CHECKING:
    from meshdp.mesh import Mesh


@dataclass(frozen=True)
class TopologySummary:
    """A mesh's topology. Facets are the edges of triangles, or the triangles of tetrahedra.

    Attributes
    ----------
    n_boundary_facets, n_nonmanifold_facets : int
        Facets of one cell, and of three or more.
    n_misoriented_facets : int
        Facets of two cells that wind in opposite senses.
    n_duplicate_cells : int
        Cells with the same vertices as an earlier one, in any order.
    n_components : int
        Pieces that are joined through facets.
    is_watertight : bool
    euler_characteristic : int
        Points - edges + triangles - ..., without unused points and cells that repeat a vertex.
    """

    n_boundary_facets: int
    n_nonmanifold_facets: int
    n_misoriented_facets: int
    n_duplicate_cells: int
    n_components: int
    is_watertight: bool
    euler_characteristic: int


def count_facets(mesh: Mesh, low: int, high: int | None = None) -> int:
    """The facets that `low` to `high` cells have."""
    if mesh.n_manifold_dims == 0:
        return 0
    return mesh._group.sum(len(faces_of(mesh, mesh.n_manifold_dims).with_count(low, high)))


def count_misoriented_facets(mesh: Mesh) -> int:
    if mesh.n_manifold_dims == 0:
        return 0
    facets = faces_of(mesh, mesh.n_manifold_dims)
    first = facets.offsets[facets.with_count(2, 2)]
    return mesh._group.sum((facets.use_signs[first] == facets.use_signs[first + 1]).sum())


def count_duplicate_cells(mesh: Mesh) -> int:
    return mesh.n_cells - faces_of(mesh, mesh.n_manifold_dims + 1).layout.total


def count_isolated_points(mesh: Mesh) -> int:
    """The points that no cell uses. A point cloud has none: its points are all that it has."""
    if mesh.n_manifold_dims == 0:
        return 0
    return mesh.n_points - mesh._group.sum(marked(star_of(mesh).points).sum())


def _euler_characteristic(mesh: Mesh) -> int:
    d = mesh.n_manifold_dims
    if d == 0:
        return mesh.n_points
    if mesh._group.any(has_repeat(unwrap(mesh.cells)).any()):
        bare = mesh.replace(point_data={}, cell_data={})
        mesh = bare.slice_cells(map_rows(lambda cells: ~has_repeat(cells), mesh.cells))
    faces = (faces_of(mesh, width).layout.total for width in range(2, d + 1))
    counts = [mesh.n_points - count_isolated_points(mesh), *faces, mesh.n_cells]
    return sum(counts[::2]) - sum(counts[1::2])


def topology_summary(mesh: Mesh) -> TopologySummary:
    """Count the boundary, the topological faults and the pieces. Only rows on seams are sent."""
    return TopologySummary(
        n_boundary_facets=count_facets(mesh, 1, 1),
        n_nonmanifold_facets=count_facets(mesh, 3),
        n_misoriented_facets=count_misoriented_facets(mesh),
        n_duplicate_cells=count_duplicate_cells(mesh),
        n_components=int(connected_components(mesh).max()) + 1 if mesh.n_cells else 0,
        is_watertight=is_watertight(mesh),
        euler_characteristic=_euler_characteristic(mesh),
    )
