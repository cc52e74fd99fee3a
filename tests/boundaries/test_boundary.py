from collections import Counter
from itertools import combinations

import pytest
import torch

from meshdp import Mesh, primitives
from meshdp.boundaries import (
    feature_edges,
    feature_vertices,
    get_boundary_cells,
    get_boundary_edges,
    get_boundary_vertices,
)
from meshdp.errors import MeshValueError
from tests.harness.shapes import mesh_of, random_normal, shuffled, square, tetrahedron_surface
from tests.neighbors.oracle import random_complex, users

DOUBLE = {"dtype": torch.float64}


def partly_flipped(mesh):
    cells = mesh.cells.clone()
    cells[::3, -2:] = cells[::3, -2:].flip(1)
    return mesh.replace(cells=cells)


def test_boundaries_match_brute_force(mode):
    for d in (1, 2, 3):
        dense = random_complex(d, 40 // d, 30, seed=d)
        dense.cell_data["id"] = torch.arange(dense.n_cells, dtype=torch.int16)
        mesh = mode.shard(dense, variant=d)
        lone = {face: cells[0] for face, cells in users(dense, d).items() if len(cells) == 1}
        on_boundary = {p for face in lone for p in face}
        mode.check(get_boundary_vertices(mesh), [p in on_boundary for p in range(mesh.n_points)])
        mode.check(get_boundary_cells(mesh), [c in lone.values() for c in range(mesh.n_cells)])
        edges = sorted({edge for face in lone for edge in combinations(face, 2)})
        mode.check(get_boundary_edges(mesh), torch.tensor(edges).view(-1, 2))
        boundary = mode.full(mesh.get_boundary_mesh())
        mode.check(boundary.cells.sort(1).values, list(lone))
        mode.check(boundary.cell_data["id"], list(lone.values()))
        assert boundary.cell_data["id"].dtype == torch.int16
        assert not mesh.is_watertight()


@pytest.mark.parametrize("edit", ["none", "flip", "drop", "repeat", "twice", "collapse", "hub"])
def test_the_rings_of_edited_surfaces_match_a_count_of_edges(mode, edit):
    torus = shuffled(primitives.torus(1, 0.4, 12, 6))
    cells, some = torus.cells.clone(), slice(None, None, 7)
    if edit == "flip":
        cells[some] = cells[some].flip(1)
    elif edit == "drop":
        cells = cells[20:]
    elif edit == "repeat":  # both ways round, so that every point stays balanced
        cells = torch.cat([cells, cells[some], cells[some].flip(1)])
    elif edit == "twice":
        cells = torch.cat([cells, cells])
    elif edit == "collapse":
        cells[cells == cells[0, 0]] = int(cells[0, 1])
    elif edit == "hub":
        cells[cells % 9 == 0] = 0
    pairs = (sorted(pair) for cell in cells.tolist() for pair in combinations(cell, 2))
    uses, points = Counter((a, b) for a, b in pairs if a != b), range(torus.n_points)
    mesh = mode.shard(Mesh(torus.points, cells))
    rings = [sorted(a + b - p for a, b in uses if p in (a, b)) for p in points]
    assert mesh.get_point_to_points_adjacency().to_list() == rings
    lone = {p for edge, n in uses.items() if n == 1 for p in edge}
    mode.check(get_boundary_vertices(mesh), [p in lone for p in points])
    assert mesh.is_watertight() == (set(uses.values()) == {2})


def test_a_seam_is_no_boundary(mode):
    mesh = mode.shard(square(), (2, 2, 0), (1, 1, 0))
    mode.check(get_boundary_edges(mesh), [[0, 1], [0, 3], [1, 2], [2, 3]])
    mode.check(mesh.get_boundary_mesh().cells, [[0, 1], [3, 0], [1, 2], [2, 3]])
    for closed in (tetrahedron_surface(), primitives.torus(), primitives.circle(7)):
        mesh = mode.shard(shuffled(closed))
        assert mesh.is_watertight()
        assert mesh.get_boundary_mesh().n_cells == 0
        assert not bool(get_boundary_vertices(mesh).any())


def test_the_boundary_faces_outward_even_from_inverted_cells(mode):
    solids = primitives.tetrahedral_box(3, 2, **DOUBLE), primitives.rectangle(3, 4, 2, **DOUBLE)
    for solid, volume in zip(solids, (8.0, 4.0)):
        boundary = mode.shard(shuffled(partly_flipped(solid))).get_boundary_mesh()
        assert boundary.n_points == solid.n_points and boundary.is_watertight()
        mode.check(boundary.enclosed_volume, volume)
        heights = ((boundary.cell_centroids - 1) * boundary.cell_normals).sum(1)
        mode.check(heights, torch.ones(boundary.n_cells))


def test_boundary_fields_have_gradients(mode):
    mesh = mode.shard(square())
    values = mode.leaf(torch.tensor([1.0, 5.0]), (2, 0, 0))
    mesh.with_data(cell_data={"a": {"b": values}}).get_boundary_mesh().cell_data[
        "a", "b"
    ].square().sum().backward()
    mode.check(values.grad, [4.0, 20.0])


def test_a_point_cloud_has_no_boundary(mode):
    cloud = mode.shard(Mesh(random_normal(5, 3)))
    mode.check(get_boundary_vertices(cloud), [False] * 5)
    mode.check(feature_vertices(cloud), [False] * 5)
    assert get_boundary_edges(cloud).shape == feature_edges(cloud).shape == (0, 2)
    with pytest.raises(MeshValueError, match="point cloud"):
        cloud.get_boundary_mesh()


def test_a_box_has_twelve_creases_at_any_scale_and_winding(mode):
    for box, scale in ((primitives.box_surface, 1e-9), (primitives.tetrahedral_box, 1e9)):
        dense = shuffled(partly_flipped(box(3, **DOUBLE)))
        mesh = mode.shard(dense.scale(scale))
        edges = mode.full(feature_edges(mesh, 89))
        is_extreme = (dense.points - 0.5).abs() > 0.49
        assert len(edges) == 36 and edges.tolist() == sorted(edges.sort(1).values.tolist())
        assert bool((is_extreme[edges].all(1).sum(1) == 2).all())
        mode.check(feature_vertices(mesh, 30), is_extreme.sum(1) >= 2)
        assert [len(feature_edges(mesh, angle)) for angle in (0, 90)] == [36, 0]


def test_feature_edges_match_vtk(mode):
    import pyvista

    dense = primitives.icosphere(2, **DOUBLE)
    dense = shuffled(dense.displace(0.04 * random_normal(dense.n_points, 3)))
    surface = pyvista.PolyData.from_regular_faces(dense.points.numpy(), dense.cells.numpy())
    surface["id"] = range(dense.n_points)
    found = surface.extract_feature_edges(25, boundary_edges=False, manifold_edges=False)
    expected = sorted(sorted(e) for e in found["id"][found.lines.reshape(-1, 3)[:, 1:]].tolist())
    assert len(expected) > 20
    mode.check(feature_edges(mode.shard(dense), 25), expected)


def test_features_of_curves_fins_and_flat_cells(mode):
    points = [[0, 0], [1, 0], [2, 0.1], [2, 1], [3, 2], [1, 2]]
    curve = mode.shard(mesh_of(points, [[0, 1], [2, 1], [2, 3], [3, 4], [3, 5]]))
    mode.check(feature_vertices(curve, 45), [0, 0, 1, 0, 0, 0])
    mode.check(feature_vertices(curve, 45, boundary=True, non_manifold=True), [1, 0, 1, 1, 1, 1])
    points = [[0, 0, 0], [1, 1, 1], [0, 1, 0], [0.3, 0.3, 0.3], [0, 0, 1]]
    assert len(feature_edges(mode.shard(mesh_of(points, [[0, 1, 2], [0, 3, 1]])), 1)) == 0
    fin = mode.shard(mesh_of(points, [[0, 1, 2], [0, 3, 1], [0, 1, 4]]))
    mode.check(feature_edges(fin, non_manifold=True), [[0, 1]])
    assert len(feature_edges(fin, boundary=True)) == 6
    with pytest.raises(MeshValueError, match="degrees"):
        feature_edges(fin, -1)
