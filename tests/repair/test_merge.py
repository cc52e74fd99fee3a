import math

import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from meshdp import Mesh, MeshError
from meshdp.repair import merge_points
from tests.harness.shapes import mesh_of, random_normal
from tests.repair.damage import generator


def clusters(points, tolerance):
    """SciPy numbers components in order of their lowest point, as merging does."""
    points = points.double().numpy()
    return connected_components(cdist(points, points) <= tolerance)[1]


def test_points_merge_by_distance_and_not_by_rounding(mode):
    points = [[0, 0, 0], [1, 0, 0], [0.00049, 1, 0], [1, 0, 0], [1, 1, 0], [0.00051, 1, 0]]
    merged, report = merge_points(mode.shard(mesh_of(points, [[0, 1, 2], [3, 4, 5]])), 1e-3)
    mode.check(merged.points, [[0, 0, 0], [1, 0, 0], [0.00049, 1, 0], [1, 1, 0]], 0)
    mode.check(merged.cells, [[0, 1, 2], [1, 3, 2]])
    mode.check(report.point_map, [0, 1, 2, 1, 3, 2])
    mode.check(report.cell_map, [0, 1])
    assert str(report) == "merged points: 2"

    chain = mode.shard(mesh_of([[6, 8], [0, 0], [3, 4], [10, 12]]))
    mode.check(merge_points(chain, 5)[1].point_map, [0, 0, 0, 1])
    mode.check(merge_points(chain, math.nextafter(5, 0))[1].point_map, [0, 1, 2, 3])
    assert merge_points(chain, 1e308)[0].n_points == 1


def test_clusters_are_those_of_all_pairs(mode):
    cases = [(3, 0.25, 1, 0), (2, 0.08, 1e-200, 0), (1, 0.01, 1e150, 0), (5, 0.7, 1, 1e15)]
    for seed, (n_dims, tolerance, scale, offset) in enumerate(cases):
        centres = random_normal(150, n_dims, seed=seed)
        clumps = centres.repeat(4, 1) + random_normal(600, n_dims, seed=9) * tolerance / 8
        points = torch.cat([clumps, clumps[:50]])[torch.randperm(650, generator=generator(seed))]
        points = (points + offset).float().double() if not offset else points + offset
        expected = clusters(points, tolerance)
        assert 10 < expected.max() < 400
        _, report = merge_points(mode.shard(Mesh(points * scale)), tolerance * scale)
        mode.check(report.point_map, expected)


def test_the_default_tolerance_is_relative_in_every_dtype(mode):
    rows = [[0, 0.5], [1, 0.5], [5e-13, 0.5], [1e-11, 0.5], [math.inf, 0], [math.nan, 0.5]]
    for dtype, scale in ((torch.float32, 1e-9), (torch.float64, 1e9)):
        mesh = mode.shard(Mesh(torch.tensor(rows, dtype=dtype) * scale))
        mode.check(merge_points(mesh)[1].point_map, [0, 1, 0, 2, 3, 4])
        assert merge_points(mesh, 0)[1].n_merged_points == 0


def test_dense_clumps_cost_neither_pairs_nor_traffic(mode):
    noise = torch.rand(200_000, 3, generator=generator(0), dtype=torch.float64) * 1e-6
    noise[1::2, 0] += 1.002e-3  # a second clump, just out of reach
    mesh = mode.shard(Mesh(noise))
    with mode.sends_at_most(150 * len(noise)):
        _, report = merge_points(mesh, 1e-3)
    assert np.array_equal(mode.full(report.point_map), np.arange(len(noise)) % 2)


def test_float_data_is_averaged_and_gradients_follow(mode):
    points = mode.leaf(torch.tensor([[0.0], [1], [0.01], [0.02]], dtype=torch.float64))
    p = mode.leaf(torch.tensor([1.0, 5, 2, 6]))
    data = {"a": {"p": p}, "n": [7, 8, 9, 9], "source_point": [4.0, 5, 6, 7]}
    merged, _ = merge_points(Mesh(points, point_data=data), 0.015)
    mode.check(merged.point_data["a", "p"], [3, 5])
    assert merged.point_data["a", "p"].dtype == torch.float32
    mode.check(merged.point_data["n"], [7, 8])
    mode.check(merged.point_data["source_point"], [4, 5])
    (merged.points.sum() + merged.point_data["a", "p"].square().sum()).backward()
    mode.check(points.grad, [[1], [1], [0], [0]])
    mode.check(p.grad, [2, 10, 2, 2])


def test_a_bad_tolerance_is_refused_on_every_rank(mode):
    mesh = mode.shard(mesh_of([[0.0], [1.0]]))
    for tolerance in (-1, math.nan, math.inf, "wide", -1 if mode.rank == 0 else 1):
        with pytest.raises(MeshError, match="tolerance"):
            merge_points(mesh, tolerance)
