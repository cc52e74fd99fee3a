import pytest
import torch

from meshdp import Mesh, primitives
from meshdp.repair import fill_holes
from tests.harness.shapes import mesh_of, shuffled, square, tetrahedron_surface
from tests.repair.damage import as_dense, as_trimesh, bare, changes, without

F64 = {"dtype": torch.float64}


def punched(grid, *squares):
    """A grid of unit squares, without those whose low corners are given."""
    corner = grid.cell_centroids[:, None, :2].floor()
    return without(grid, (corner == torch.tensor(squares)).all(2).any(1))


def test_a_missing_triangle_comes_back(mode):
    filled, report = as_dense(mode, fill_holes, without(tetrahedron_surface(), [3]))
    assert changes(report) == {"n_filled_holes": 1, "n_added_cells": 1}
    assert as_trimesh(filled).is_volume
    mode.check(filled.enclosed_volume, 4.0)


def test_fields_extend_over_a_cap_with_gradients(mode):
    points = [[0, 0, 3], [1, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0]]
    pyramid = mesh_of(points, [[0, 3, 4], [0, 1, 2], [0, 2, 3], [0, 4, 1]])
    x, t = mode.leaf(pyramid.points), mode.leaf(torch.tensor([9.0, 1, 2, 3, 6]))
    p = mode.leaf(torch.tensor([[1.0, 0], [2, 0], [3, 0], [6, 4]]))
    point_data = {"a": {"t": t}, "source_point": torch.arange(5), "tag": torch.arange(5).byte()}
    cell_data = {"p": p, "patch_id": [1, 0, 0, 0], "source_cell": torch.arange(4)}
    mesh = Mesh(x, mode.shard(pyramid.cells), point_data, cell_data, patch_names=["a", "b"])
    filled, report = fill_holes(mesh)
    assert changes(report) == {"n_filled_holes": 1, "n_added_points": 1, "n_added_cells": 4}
    mode.check(filled.points[5:], [[0, 0, 0]])
    mode.check(filled.enclosed_volume, 2.0)
    mode.check(filled.point_data["a", "t"], [9, 1, 2, 3, 6, 3])
    mode.check(filled.point_data["source_point"], [0, 1, 2, 3, 4, -1])
    mode.check(filled.point_data["tag"], [0, 1, 2, 3, 4, 1])
    mode.check(filled.cell_data["p"][4:], [[3, 1]] * 4)
    mode.check(filled.cell_data["patch_id"], [1, 0, 0, 0, 1, 1, 1, 1])
    mode.check(filled.cell_data["source_cell"], [0, 1, 2, 3, -1, -1, -1, -1])
    (
        filled.points.sum() + filled.point_data["a", "t"].sum() + filled.cell_data["p"].sum()
    ).backward()
    mode.check(x.grad[:, 0], [1, 1.25, 1.25, 1.25, 1.25])
    mode.check(t.grad, [1, 1.25, 1.25, 1.25, 1.25])
    mode.check(p.grad, [[2, 2]] * 4)


def test_concave_and_touching_holes_are_filled_without_overlap(mode):
    bay = [(1, 1), (1, 2), (1, 3), (2, 1), (3, 1), (3, 2), (3, 3)]  # 16 edges, round its centre
    round_an_island = [(6, 5), (5, 6), (7, 6), (6, 7)]
    for grid in (primitives.plane(9, 9, 9, **F64), primitives.rectangle(9, 9, 9)):
        mesh = shuffled(punched(bare(grid), *bay, (4, 4), *round_an_island))
        filled, report = as_dense(mode, fill_holes, mesh, None)
        assert (report.n_filled_holes, report.n_open_holes, report.n_added_points) == (6, 1, 5)
        mode.check(filled.cell_areas.sum(), 81.0)
        edges = filled.points[filled.cells[:, 1:]] - filled.points[filled.cells[:, :1]]
        assert (torch.linalg.det(edges[..., :2]) > 0).all()
    _, report = fill_holes(mode.shard(mesh), 15)
    assert (report.n_filled_holes, report.n_open_holes) == (5, 2)


def test_long_rims_that_cross_every_rank(mode):
    tube = shuffled(primitives.cylinder(n_around=40, n_along=2, capped=False, **F64))
    assert fill_holes(mode.shard(tube), 39)[1].n_open_holes == 2
    filled, _ = as_dense(mode, fill_holes, tube, 40)
    assert as_trimesh(filled).is_volume
    mode.check(filled.enclosed_volume, primitives.cylinder(n_around=40, **F64).enclosed_volume)


def test_outlines_and_fins_are_not_holes(mode):
    whole = tetrahedron_surface()
    fin = Mesh(
        torch.cat([whole.points, whole.points[1:2] - 1]),
        torch.cat([whole.cells, torch.tensor([[0, 1, 4]])]),
    )
    for mesh in (square(), without(square(), [0]), fin):
        filled, report = fill_holes(mode.shard(mesh))
        mode.check_mesh(filled, mesh)
        assert (report.n_filled_holes, report.n_open_holes) == (0, 1)
    with pytest.raises(ValueError, match="needs triangles"):
        fill_holes(mode.shard(primitives.circle(4)))
    with pytest.raises(ValueError, match="max_hole_edges"):
        fill_holes(mode.shard(square()), 2.5)
