"""Splitting, and the queries that run on the pieces and answer in whole cells."""

import numpy as np
import pytest
import torch

import meshdp
from meshdp import primitives, sampling, spatial
from tests.io.grids import UNIT_CUBE, outer_faces, signed_volumes
from tests.poly.meshes import (
    F64,
    U_SHAPE,
    bricks,
    mixed,
    mixed_grid,
    one_cell,
    polygons_2d,
    prism_faces,
)


@pytest.mark.parametrize("seed", range(8))
def test_a_cell_that_no_point_sees_whole_is_filled(mode, seed):
    points = [(x, y, z) for z in (0, 1) for x, y in U_SHAPE]
    mesh = mode.shard(one_cell(points, prism_faces(8), seed))
    mode.check(mesh.cell_areas, [7.0])
    pieces = mode.full(mesh.with_data({"x": mesh.points}).split())
    mode.check(signed_volumes(pieces).sum(), 7.0)
    mode.check(pieces.point_data["x"], pieces.points)
    assert signed_volumes(pieces).min() > 1e-4 and len(outer_faces(pieces)) == 28


@pytest.mark.parametrize("seed", range(8))
def test_hanging_points_give_no_flat_tetrahedra(mode, seed):
    hanging = np.array([(0.5, 0, 1), (1, 0.5, 1), (0.5, 1, 1), (0, 0.5, 1), (0.5, 0.5, 1)])
    hanging += np.random.default_rng(seed).normal(0, 1e-3, hanging.shape)
    sides = [[i, (i + 1) % 4, 4 + (i + 1) % 4, 8 + i, 4 + i] for i in range(4)]
    tops = [[4 + i, 8 + i, 12, 8 + (i + 3) % 4] for i in range(4)]
    mesh = one_cell([*UNIT_CUBE, *hanging], [[3, 2, 1, 0], *sides, *tops], seed)
    pieces = mode.full(mode.shard(mesh).split())
    assert signed_volumes(pieces).min() > 0.01 and len(outer_faces(pieces)) == 22
    mode.check(signed_volumes(pieces).sum(), 1.0, 5e-3)


def test_split_is_what_read_gives(mode):
    read = meshdp.io.from_pyvista(mixed_grid(), mode.dm, split=True)
    mode.check_mesh(mode.shard(mixed()).split(), read, 0)


def test_probes_find_whole_cells(mode):
    mesh = mode.shard(bricks())
    mesh = mesh.with_data({"x": mesh.points}, {"v": mesh.cell_areas})
    queries = torch.cat([mesh.cell_centroids, torch.full((1, 3), 9.0, **F64).to(mode.device)])
    ids = [*range(mesh.n_cells), -1]
    mode.check(spatial.find_containing_cells(mesh, queries).cell, ids)
    mode.check(spatial.find_containing_cells(mesh, mode.full(queries)).cell, ids)
    mode.check(mesh.sample_data_at_points(queries)["v"][:-1], mesh.cell_areas)
    mode.check(mesh.sample_data_at_points(queries, "points")["x"][:-1], mesh.cell_centroids)
    bare = mesh.with_data({}, {})
    mode.check(sampling.transfer_fields(mesh, bare).cell_data["v"], mesh.cell_areas)


def test_distances_and_rays_name_polygons(mode):
    skin = primitives.hexahedral_box(2, device_mesh=mode.dm, **F64).get_boundary_mesh()
    queries = skin.cell_centroids - 0.1 * skin.cell_normals
    found = spatial.signed_distance_field(skin, queries)
    mode.check(found.distance, [-0.1] * 24)
    mode.check(found.cell, range(24))
    mode.check(spatial.intersect_rays(skin, queries, skin.cell_normals).cell, range(24))
    mode.check(spatial.winding_number(skin, queries, tolerance=0), [1.0] * 24, same_bits=False)


def test_random_points_are_uniform_in_a_concave_cell(mode):
    mesh = mode.shard(polygons_2d())
    points = mesh.sample_random_points_on_cells([0] * 3000, seed=1)
    mode.check(mode.full(points).mean(0), [1.5, 9.5 / 7], 0.03)
    mode.check(spatial.find_containing_cells(mesh, points).cell, [0] * 3000)
    each = mesh.sample_random_points_on_cells(seed=2)
    mode.check(spatial.find_containing_cells(mesh, each).cell, range(4))
    cloud = mode.full(sampling.sample_surface(mesh, 240, seed=3))
    mode.check(cloud.point_data["source_cell"].bincount(), [140, 40, 30, 30])
    mode.check(cloud.point_data["weight"].sum(), 12.0)


def test_a_picture_shows_only_the_cells_own_edges(mode):
    square = meshdp.PolyMesh.from_polygons(UNIT_CUBE[:4, :2], [[0, 1, 2, 3]])
    whole, pieces = (
        x.draw(size=64, show_edges=True).pixels for x in (mode.shard(square), square.split())
    )
    assert len(np.unique(whole[16:48, 16:48].reshape(-1, 4), axis=0)) == 1
    assert len(np.unique(pieces[16:48, 16:48].reshape(-1, 4), axis=0)) > 1
    dense = mixed()
    for options in ({"field": "p", "cut": "y"}, {"field": "x"}, {"color_by": "halo", "parts": 2}):
        ours, theirs = (x.draw(size=64, **options).pixels for x in (mode.shard(dense), dense))
        assert (ours == theirs).all() and len(np.unique(ours)) > 10
