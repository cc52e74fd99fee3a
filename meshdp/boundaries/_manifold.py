"""Whether a mesh is a manifold, at its facets, edges and points."""

from __future__ import annotations

from itertools import combinations
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from meshdp._arguments import require_choice
from meshdp.neighbors._components import components
from meshdp.neighbors._faces import Faces, faces_of, has_repeat
from meshdp.neighbors._star import Star, star_of
from meshdp.sharded._layout import Layout

if TYPE_CHECKING:
    from meshdp.mesh import Mesh

_LEVELS = ("facets", "edges", "full")


def _pinched(facets: Faces, faces: Faces) -> Tensor:
    """The vertices of the faces whose cells fall into several fans, joined through facets.

    The cells' vertices must ascend, so that both cells of a facet list its faces in one order.
    """
    width, per_cell = len(faces.corners[0]), len(faces.corners)
    within = [[faces.corners.index(c) for c in combinations(f, width)] for f in facets.corners]
    table = facets.words.new_tensor(within)
    later = (facets.use_faces[1:] == facets.use_faces[:-1]).nonzero()[:, 0] + 1
    ends = [
        facets.use_cells[use, None] * per_cell + table[facets.slots[use] % len(table)]
        for use in (later - 1, later)
    ]
    nodes = Layout.dense(faces.cell_faces.numel())
    is_root = components(torch.stack(ends, 2).view(-1, 2), nodes).root == nodes.ids(later.device)
    fans = torch.bincount(faces.cell_faces.view(-1)[is_root], minlength=faces.layout.total)
    return faces.local_vertices_of((fans > 1).nonzero()[:, 0])


def _has_odd_link(star: Star, facets: Faces, edges: Faces) -> Tensor:
    """In tetrahedra: whether each point's link lacks a sphere's or a disc's Euler number."""

    def degree(simplices: Tensor) -> Tensor:
        return torch.bincount(simplices.reshape(-1), minlength=star.points.n_rows)

    n_cells = degree(star.vertices)
    euler = degree(edges.local_vertices) - degree(facets.local_vertices) + n_cells
    is_open = degree(facets.local_vertices[facets.with_count(1, 1)]) > 0
    return (n_cells > 0) & (euler != 2 - is_open.long())


def pinched_points(mesh: Mesh, check_points: bool = True) -> Tensor:
    """A local mask of the own points at which the mesh touches itself, as a bow tie does.

    Such a point's cells, or those of an edge from it, aren't all joined through facets there, or
    its neighbourhood in tetrahedra is no ball. The star holds all the cells that this needs.
    """
    d, whole = mesh.n_manifold_dims, star_of(mesh)
    found = torch.zeros(whole.points.n_rows, dtype=torch.bool, device=mesh.device)
    widths = range(1 if check_points else 2, d)
    if not widths:
        return found[whole.points.own]
    with mesh._group.agreed():
        cells = whole.vertices[~has_repeat(whole.vertices)].sort(1).values
        star = Star.of_dense(cells, len(found))
        facets = Faces(star, d)
        for width in widths:
            faces = Faces(star, width)
            found[_pinched(facets, faces)] = True
            if check_points and (d, width) == (3, 2):
                is_odd = _has_odd_link(star, facets, faces)
                is_odd[facets.local_vertices[facets.with_count(3)]] = False  # a fault of the facet
                found |= is_odd
    return found[whole.points.own]


def is_manifold(mesh: Mesh, check_level: str = "full") -> bool:
    """Whether the mesh is a manifold, with or without a boundary.

    Parameters
    ----------
    check_level : "facets", "edges" or "full"
        "facets": no facet has more than two cells. "edges": also, the tetrahedra round each edge
        form one fan. "full": also, the cells round each point form one disc or ball, which rules
        out bow ties. Unused points don't matter.

    Notes
    -----
    Only cells on seams are sent. Above three dimensions, fans are checked only for being connected.
    """
    require_choice(check_level, "check_level", _LEVELS)
    if mesh.n_manifold_dims == 0:
        return True

    def build() -> bool:
        if mesh._group.any(len(faces_of(mesh, mesh.n_manifold_dims).with_count(3)) > 0):
            return False
        if check_level == "facets":
            return True
        return not mesh._group.any(pinched_points(mesh, check_level == "full").any())

    return mesh._topology(("is_manifold", check_level), build)
