import pytest
import torch

from meshdp import Mesh, primitives
from meshdp.repair import repair_mesh
from tests.harness.shapes import mesh_of, random_normal, shuffled, tetrahedron_surface
from tests.repair.damage import (
    as_dense,
    as_trimesh,
    changes,
    exploded,
    flipped,
    generator,
    some,
    without,
)

F64 = {"dtype": torch.float64}


def damaged(mesh, seed, noise=0.0, n_holes=0):
    mesh = exploded(without(mesh, some(mesh.n_cells, n_holes / mesh.n_cells, seed)))
    mesh = mesh.replace(points=mesh.points + noise * random_normal(*mesh.points.shape, seed=seed))
    return shuffled(flipped(mesh, some(mesh.n_cells, 0.5, seed + 100)), seed)


def is_settled(mode, mesh, *args):
    again, report = repair_mesh(mode.shard(mesh), *args)
    mode.check_mesh(again, mesh, 0)
    return changes(report) == {}


@pytest.mark.parametrize("seed", range(3))
def test_a_damaged_primitive_gets_its_topology_and_volume_back(mode, seed):
    shape, euler, slack = [
        (primitives.icosphere(2, **F64), 2, 1e-3),
        (primitives.torus(n_major=20, n_minor=12, **F64), 0, 2e-3),
        (primitives.box_surface(5, **F64), 2, 2e-3),
    ][seed]
    shape = shape.with_data(cell_data={"centre": shape.cell_centroids})
    soup = damaged(shape, seed, noise=1e-7, n_holes=12)
    repaired, report = as_dense(mode, repair_mesh, soup, 1e-5)
    solid = as_trimesh(repaired)
    assert solid.is_volume
    assert solid.euler_number == euler
    assert solid.volume == pytest.approx(as_trimesh(shape).volume, rel=slack)
    assert report.n_flipped_cells == soup.n_cells // 2
    assert report.n_open_holes == 0 < report.n_filled_holes
    mode.check(repaired.points[mode.full(report.point_map)], soup.points, 1e-5)
    mode.check(repaired.cell_centroids[mode.full(report.cell_map)], soup.cell_data["centre"], 1e-5)
    assert is_settled(mode, repaired, 1e-5)


def test_repair_settles_where_caps_make_new_faults(mode):
    # The new centre of the pyramid's base is within the tolerance of its apex.
    points = [[0, 0, 0.05], [1, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0]]
    pyramid = mesh_of(points, [[0, 3, 4], [0, 1, 2], [0, 2, 3], [0, 4, 1]])
    assert is_settled(mode, as_dense(mode, repair_mesh, pyramid, 0.1)[0], 0.1)
    for seed in (2, 3):  # random triangles on a lattice
        rng = generator(seed)
        points = torch.randint(0, 4, (40, 3), generator=rng).double()
        tangle = Mesh(points, torch.randint(0, 40, (10 + 2 * seed, 3), generator=rng))
        assert is_settled(mode, as_dense(mode, repair_mesh, tangle)[0])


def test_other_dimensions_and_empty_meshes(mode):
    for shape in (primitives.tetrahedral_box(2, **F64), primitives.circle(12, **F64)):
        repaired, _ = as_dense(mode, repair_mesh, damaged(shape, 0))
        assert repaired.n_points == shape.n_points
        mode.check(repaired.enclosed_volume, shape.enclosed_volume)
    for cells in (None, torch.zeros(0, 3, dtype=torch.int64)):
        assert is_settled(mode, Mesh(torch.zeros(0, 3), cells))


def test_flat_triangles_go_without_opening_the_surface(mode):
    # On the edge from 0 to 1, one side has the points 4 and 5 and the other has 6. A flat fin
    # hangs from the edge 0 to 3.
    points = tetrahedron_surface().points.tolist()
    points += [[0.5, 0, 0], [1.5, 0, 0], [1, 0, 0], [0, 0, 5]]
    sides = [[0, 4, 3], [4, 5, 3], [5, 1, 3], [0, 2, 6], [6, 2, 1], [0, 3, 2], [1, 2, 3]]
    flat = [[0, 1, 5], [0, 5, 4], [1, 0, 6], [0, 3, 7]]
    mesh = mesh_of(points, flat + sides)
    mesh.cell_data["normal"] = mesh.cell_normals
    repaired, report = as_dense(mode, repair_mesh, mesh)
    assert changes(report) == {"n_degenerate_cells": 4, "n_isolated_points": 1}
    mode.check(report.cell_map, [-1] * 4 + list(range(3, 10)))
    assert as_trimesh(repaired).is_volume
    mode.check(repaired.enclosed_volume, 4.0)
    mode.check(repaired.cell_normals, repaired.cell_data["normal"])
    assert repaired.cell_areas.min() > 0.5
    assert is_settled(mode, repaired)
