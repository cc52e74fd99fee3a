"""The topology of one level: which points there will be, and each cell's children."""

from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.core.cells import MeshBase, point_layout, ranks_of
from meshdp.core.kernels import Kernels, empty, launch, longs
from meshdp.core.rows import Halo, Layout, offsets_of
from meshdp.core.topology import faces_of

SPLIT_KERNELS = Kernels("meshdp.subdivision._split_kernels")
CREASE = -1


class Split(NamedTuple):
    """Each old point is followed by the midpoints of the edges whose lowest vertex it is.

    Attributes
    ----------
    halo : Halo
        The old points that this rank's new points depend on.
    layout : Layout
        That of the new points, each at the owner of its lowest parent.
    old_rows : (own old points,)
        Their positions among this rank's new points.
    parents : (own new points, 2 or 4) int32
        Rows of `halo`: an edge's lower and higher end, or an old point twice. With four columns
        the edge's wings follow, which are the third vertices of its two triangles. The first wing
        is CREASE if the edge has one triangle or more than two, and lower still for an old point,
        or an edge that only collapsed triangles use.
    children : (own cells * 2^d, d + 1)
        Global ids of new points.
    """

    halo: Halo
    layout: Layout
    old_rows: Tensor
    parents: Tensor
    children: Tensor


@cache
def child_pattern(d: int) -> tuple[int, ...]:
    """Freudenthal's 2^d children, as indices into a cell's vertices and then its midpoints.

    With (i, j) for the midpoint of vertices i and j, each child is a lattice path from (0, k) to
    (k, d). Those at the vertices come first.
    """
    nodes = [(i, i) for i in range(d + 1)] + list(combinations(range(d + 1), 2))
    children = []
    for k in range(d + 1):
        for rises in combinations(range(d), k):
            path = [(0, k)]
            for step in range(d):
                i, j = path[-1]
                path.append((i + 1, j) if step in rises else (i, j + 1))
            shares = [[node.count(vertex) for vertex in range(d + 1)] for node in path]
            if torch.linalg.det(torch.tensor(shares, dtype=torch.float64, device="cpu")) < 0:
                # This swap keeps a tetrahedron's inner diagonal, so shapes don't decay by level.
                path[0], path[2] = path[2], path[0]
            children.append([nodes.index(node) for node in path])
    return tuple(node for child in sorted(children, key=min) for node in child)


def _children(cells: Tensor, new_ids: Tensor, midpoints: Tensor) -> Tensor:
    d = cells.shape[1] - 1
    pattern = torch.tensor(child_pattern(d), dtype=torch.int32, device=cells.device)
    children = longs(len(cells) * len(pattern), cells)
    launch(
        SPLIT_KERNELS.fill_children,
        len(cells),
        cells=cells,
        new_ids=new_ids,
        midpoints=midpoints,
        pattern=pattern,
        children=children,
    )
    return children.view(len(cells) << d, d + 1)


def _children_by_order(cells: Tensor, new_ids: Tensor, midpoints: Tensor) -> Tensor:
    """Above three dimensions a facet can split in several ways, so vertex order must decide."""
    width = cells.shape[1]
    low, high = torch.triu_indices(width, width, 1, device=cells.device)
    edge = cells.new_zeros(width, width)
    edge[low, high] = edge[high, low] = torch.arange(len(low), device=cells.device)
    ordered, order = cells.sort(dim=1, stable=True)
    children = _children(ordered, new_ids, midpoints.gather(1, edge[order[:, low], order[:, high]]))
    is_odd = ((order[:, low] > order[:, high]).sum(1) % 2 == 1).repeat_interleave(1 << width - 1)
    children[is_odd, :2] = children[is_odd, :2].flip(1)
    return children


def split(mesh: MeshBase, with_wings: bool) -> Split:
    """Number the new points and cut the cells. Only the ids at shared points and edges are sent."""
    edges = faces_of(mesh, 2)
    star, kernels = edges.star, SPLIT_KERNELS
    cells, n_own = star.vertices, point_layout(mesh).n_local
    corners, sides = edges.corners, edges.sides
    tables: dict[str, Any] = dict(
        cells=cells,
        corners=corners,
        point_edges=edges.point_offsets,
        edge_sides=sides.offsets,
        sides=sides.values,
        first_own=star.points.own.start,
    )
    counts = longs(n_own, cells)
    launch(kernels.count_new_points, n_own, **tables, counts=counts)
    starts = offsets_of(counts)
    layout, old_rows = Layout.of_local(ranks_of(mesh), int(starts[-1])), starts[:-1]

    parents = empty((layout.n_local, 4 if with_wings else 2), torch.int32, cells.device)
    midpoints = longs(len(cells) * len(corners), cells)
    if len(sides.values) < len(midpoints):  # other ranks number the rest
        midpoints.fill_(-1)
    launch(
        kernels.fill_parents,
        n_own,
        **tables,
        old_rows=old_rows,
        first_new=layout.start,
        parents=parents,
        midpoints=midpoints,
    )
    midpoints = star.cells.collect(midpoints.view(len(cells), len(corners)), "amax")
    new_ids = star.points.gather(old_rows + layout.start)
    cut = _children if mesh.n_manifold_dims <= 3 else _children_by_order
    children = cut(cells[star.cells.own], new_ids, midpoints)
    return Split(star.points, layout, old_rows, parents, children)
