"""Meshes made of another mesh's faces, points or neighbouring cells."""

import torch
from torch import Tensor

from meshdp.core import checked_count, require_choice
from meshdp.core.cells import M, SimplexMesh, ranks_of
from meshdp.core.fields import ID_KEYS, Transfer, aggregated, corner_means, map_items
from meshdp.core.rows import Layout
from meshdp.core.tensor import select_rows, unwrap, wrap, wrap_local
from meshdp.core.topology import Faces, faces_of
from meshdp.errors import MeshValueError
from meshdp.geometry import cell_areas, cell_centroids
from meshdp.neighbors._adjacencies import get_cell_to_cells_adjacency

_AGGREGATIONS = ("mean", "area_weighted", "sum", "min", "max")


def _from_parents(mesh: SimplexMesh, faces: Faces, kept: Tensor, layout: Layout, how: str) -> dict:
    """The cell fields, aggregated over the cells that use each kept face."""
    sides = faces.sides.take(kept)
    entries = Layout.of_local(layout.group, len(sides.values))
    parents = wrap(faces.star.cells.to_global(faces.cells_of(sides.values)), entries)
    rows, like, weights = wrap(sides.rows() + layout.start, entries), wrap(kept, layout), None
    if how == "area_weighted":
        weights, how = select_rows(cell_areas(mesh), parents), "mean"
        has_no_area = aggregated(weights.detach(), rows, like, how="max") == 0
        weights = weights.masked_fill(has_no_area[rows], 1)
    return Transfer.of_groups(parents, rows, like, weights, how)(mesh.cell_data, labels=())


def get_facet_mesh(
    mesh: M,
    manifold_codimension: int = 1,
    *,
    data_source: str = "cells",
    data_aggregation: str = "mean",
) -> M:
    """The distinct faces of the cells, as a mesh on the same points.

    Parameters
    ----------
    manifold_codimension : int
        How many dimensions the faces have fewer than the cells: 1 takes tetrahedra to triangles,
        and 2 takes them to edges.
    data_source : "cells" or "points"
        The new cell fields come from the cells that share a face, or are the means of the point
        fields over its vertices.
    data_aggregation : "mean", "area_weighted", "sum", "min" or "max"
        How those cells' values combine. Integer means are float64. `patch_id` and `source_cell`
        are always those of the lowest cell.

    Returns
    -------
    Mesh
        Each face has ascending vertices, and the faces are in lexicographic order, on the rank of
        their lowest vertex. Points and point fields stay. Only cells on seams are sent.
    """
    d = mesh.n_manifold_dims
    codimension = checked_count(manifold_codimension, "manifold_codimension", 0, d)
    require_choice(data_source, "data_source", ("cells", "points"))
    require_choice(data_aggregation, "data_aggregation", _AGGREGATIONS)
    if data_source == "points" and data_aggregation != "mean":
        raise MeshValueError(f"point fields take only the 'mean', got {data_aggregation!r}")
    faces = faces_of(mesh, d + 1 - codimension)
    kept = faces.with_count(1)
    layout = Layout.of_local(ranks_of(mesh), len(kept))
    result = mesh.replace(cells=wrap(faces.vertices[kept], layout), cell_data={})
    if data_source == "points":
        means = map_items(
            mesh.point_data,
            lambda path, x: None if path in ID_KEYS else corner_means(x, result.cells),
        )
        return result.replace(cell_data=means)
    if mesh.cell_data.is_empty():
        return result
    return result.replace(cell_data=_from_parents(mesh, faces, kept, layout, data_aggregation))


def to_edge_graph(mesh: M) -> M:
    """The distinct edges as a mesh of segments on the same points; see `get_facet_mesh`."""
    if mesh.n_manifold_dims == 0:
        none = unwrap(mesh.cells).new_empty(0, 2)
        return mesh.replace(cells=wrap_local(none, ranks_of(mesh)), cell_data={})
    return get_facet_mesh(mesh, mesh.n_manifold_dims - 1)


def to_dual_graph(mesh: M) -> M:
    """A mesh of segments between the centroids of cells that share a facet.

    The cell fields become point fields. Each pair appears once, lower cell first, in
    lexicographic order. Differentiable. Only pairs on seams are sent.
    """
    sources, targets = map(unwrap, get_cell_to_cells_adjacency(mesh).expand_to_pairs())
    pairs = torch.stack([sources, targets], 1)[sources < targets]
    return to_point_cloud(mesh, point_source="cell_centroids").replace(
        cells=wrap_local(pairs, ranks_of(mesh)), cell_data={}
    )


def to_point_cloud(mesh: M, *, point_source: str = "vertices") -> M:
    """A mesh without cells: the "vertices" with their fields, or the "cell_centroids" with theirs.

    Differentiable.
    """
    require_choice(point_source, "point_source", ("vertices", "cell_centroids"))
    none = wrap_local(unwrap(mesh.cells).new_empty(0, 1), ranks_of(mesh))
    if point_source == "vertices":
        return mesh.replace(cells=none, cell_data={})
    return mesh.replace(
        points=cell_centroids(mesh).clone(), cells=none, point_data=mesh.cell_data, cell_data={}
    )
