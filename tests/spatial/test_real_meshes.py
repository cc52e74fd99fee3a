import pytest
import torch
from scipy.spatial import cKDTree

import meshdp
from meshdp.spatial import knn, radius_search, signed_distance_field, winding_number
from tests.harness import real_mesh
from tests.spatial.reference import around, igl_signed_distance, igl_winding

pytestmark = pytest.mark.ranks(0, 3)


def read_once(mode, name):
    return mode.once(lambda path=real_mesh(name): meshdp.read(path, dtype=torch.float64))


def test_signed_distance_round_a_ship_hull(mode):
    hull = read_once(mode, "openfoam_DTC_hull.stl.gz")
    queries = around(hull, 20000)
    expected = mode.once(lambda: igl_signed_distance(hull, queries)[0])
    assert 0.2 < (expected < 0).double().mean() < 0.8
    mesh = mode.shard(hull)
    for by_winding in (False, True):
        found = signed_distance_field(mesh, mode.shard(queries), None, by_winding).distance
        mode.check(found, expected, 1e-9, scale=1)
        mode.check(found < 0, expected < 0)


def test_neighbours_on_a_car_body(mode):
    body = read_once(mode, "openfoam_drivaer_body.obj.gz")
    queries, tree = around(body, 10000), cKDTree(body.points)
    inputs = mode.shard(body.points), mode.shard(queries)
    distances, ids = tree.query(queries, 8)
    found = knn(*inputs, 8)
    mode.check(found.distances, torch.from_numpy(distances))
    mode.check(found.indices, ids)
    lists = radius_search(*inputs, 0.02).to_list()
    assert list(map(sorted, lists)) == tree.query_ball_point(queries, 0.02).tolist()
    assert sum(map(len, lists)) > 50000


def test_winding_number_of_an_open_terrain_far_from_the_origin(mode):
    terrain = read_once(mode, "openfoam_terrain_utm.stl.gz")
    queries = around(terrain, 400)
    exact = mode.once(lambda: igl_winding(terrain, queries))
    mode.check(
        winding_number(mode.shard(terrain), mode.shard(queries)),
        exact,
        1e-2,
        scale=1,
        same_bits=False,
    )
