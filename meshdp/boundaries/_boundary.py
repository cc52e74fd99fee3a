"""The boundary: the facets that exactly one cell has, over all ranks."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from meshdp.errors import MeshValueError
from meshdp.fields._access import map_fields, select_rows
from meshdp.geometry._simplex import signed_measure
from meshdp.neighbors._components import marked
from meshdp.neighbors._faces import Faces, faces_of
from meshdp.neighbors._star import to_global
from meshdp.sharded._layout import Layout
from meshdp.sharded._placement import unwrap, wrap, wrap_local

if TYPE_CHECKING:
    from meshdp.mesh import Mesh


def _boundary_uses(mesh: Mesh) -> tuple[Faces, Tensor, Tensor, Tensor]:
    """The facets, and `describe_uses` of this rank's boundary ones."""
    faces = faces_of(mesh, mesh.n_manifold_dims)
    if not faces.n_unpaired:  # saves numbering the facets
        return faces, *faces.describe_uses(faces.words[:0])
    return faces, *faces.describe_uses(faces.offsets[faces.with_count(1, 1)])


def no_rows(layout: Layout, device: torch.device) -> Tensor:
    """A mask that is False everywhere."""
    return wrap(torch.zeros(layout.n_local, dtype=torch.bool, device=device), layout)


def get_boundary_vertices(mesh: Mesh) -> Tensor:
    """(N,) bool: whether each point is on a boundary facet. Only rows on seams are sent."""
    if mesh.n_manifold_dims == 0:
        return no_rows(mesh._point_layout, mesh.device)

    def build() -> Tensor:
        faces, _, _, vertices = _boundary_uses(mesh)
        return wrap(marked(faces.star.points, vertices), mesh._point_layout)

    return mesh._topology("boundary_vertices", build)


def get_boundary_cells(mesh: Mesh) -> Tensor:
    """(M,) bool: whether each cell has a boundary facet. Only rows on seams are sent."""
    if mesh.n_manifold_dims == 0:
        return no_rows(mesh._cell_layout, mesh.device)
    faces, cells, _, _ = _boundary_uses(mesh)
    return wrap(marked(faces.star.cells, cells), mesh._cell_layout)


def get_boundary_edges(mesh: Mesh) -> Tensor:
    """(E, 2): the edges of the boundary, lower point first, in lexicographic order.

    For tetrahedra they are the edges of the boundary triangles. A curve has none. Each is on the
    rank of its lower point.
    """
    if mesh.n_manifold_dims < 2:
        return wrap_local(unwrap(mesh.cells).new_empty(0, 2), mesh._group)
    faces, _, _, vertices = _boundary_uses(mesh)
    facets = wrap_local(to_global(faces.star.points, vertices.sort(1).values), mesh._group)
    if mesh.n_manifold_dims == 2:
        return facets
    edges = faces_of(mesh.replace(cells=facets, point_data={}, cell_data={}), 2)
    return wrap(edges.vertices, edges.layout)


def get_boundary_mesh(mesh: Mesh) -> Mesh:
    """The facets that belong to exactly one cell, as a mesh on the same points.

    Returns
    -------
    Mesh
        Each facet has its cell's fields, unchanged. The facets are in lexicographic order of
        their sorted vertices, on the rank of the lowest. The boundary of a mesh that fills its
        space faces outward, even where cells are inverted. That of a surface in 3D runs the way
        its triangles wind.

    Notes
    -----
    Only rows on seams are sent. A seam between shards is never a boundary.
    """
    d = mesh.n_manifold_dims
    if d == 0:
        raise MeshValueError("a point cloud has no facets, and so no boundary mesh")
    faces, cells, which, vertices = _boundary_uses(mesh)
    star = faces.star
    if d > 1:
        is_reversed = (d - which) % 2 == 1  # facet s leaves out vertex d - s
        if mesh.codimension == 0:
            corners = star.points.gather(mesh.points.detach())[star.vertices[cells]]
            is_reversed ^= signed_measure(corners.double()) < 0
        swapped = vertices[:, [*range(d - 2), d - 1, d - 2]]
        vertices = torch.where(is_reversed[:, None], swapped, vertices)
    layout = Layout.of_local(mesh._group, len(cells))
    parents = wrap(to_global(star.cells, cells), layout)
    return mesh.replace(
        cells=wrap(to_global(star.points, vertices), layout),
        cell_data=map_fields(mesh.cell_data, lambda x: select_rows(x, parents)),
    )


def is_watertight(mesh: Mesh) -> bool:
    """Whether every facet belongs to exactly two cells. True if there are no facets.

    A solid of tetrahedra has a boundary, and so is not watertight; its boundary mesh may be.
    """
    if mesh.n_manifold_dims == 0:
        return True
    return not mesh._group.any(faces_of(mesh, mesh.n_manifold_dims).n_unpaired > 0)
