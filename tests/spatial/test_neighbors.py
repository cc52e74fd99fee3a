import math
from unittest import mock

import pytest
import torch
from scipy.spatial import cKDTree

from meshdp import MeshError
from meshdp.spatial import knn, radius_search
from tests.harness.shapes import random_normal
from tests.spatial.reference import check_gradients, nearest_by_brute_force


def sorted_cloud(n, n_dims=3, dtype=torch.float64):
    points = random_normal(n, n_dims, dtype=dtype)
    return points[points[:, 0].argsort()]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_knn_in_any_dimension(mode, dtype):
    for n_dims, k in ((1, 3), (2, 1), (3, 8), (3, 300), (5, 60)):
        points, queries = sorted_cloud(300, n_dims, dtype), random_normal(50, n_dims, seed=1)
        queries = queries.to(dtype)
        ids, distances = nearest_by_brute_force(points, queries, k)
        found = knn(mode.shard(points), mode.shard(queries), k)
        assert found.distances.dtype == dtype
        mode.check(found.indices, ids)
        mode.check(found.distances, distances)
        mode.check(mode.shard(points)[found.indices], points[ids])


def test_ties_go_to_the_lowest_id(mode):
    lattice = torch.randint(4, (900, 3), generator=torch.Generator().manual_seed(0)).double()
    lattice[300:700] = 1
    queries = torch.cat([lattice[::20], lattice[:30] + 0.5])
    ids, distances = nearest_by_brute_force(lattice, queries, 900)
    inputs = mode.shard(lattice), mode.shard(queries)
    for k in (5, 70):
        mode.check(knn(*inputs, k).indices, ids[:, :k])
        mode.check(radius_search(*inputs, 1, k), ids.where(distances <= 1, -1)[:, :k])
    expected = [row[near].tolist() for row, near in zip(ids, distances <= 1)]
    assert radius_search(*inputs, 1).to_list() == expected


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_queries_off_a_thin_cloud_match_scipy(mode, dtype):
    directions = random_normal(20000, 3)
    shell = directions / directions.norm(dim=1, keepdim=True)
    wall = random_normal(20000, 2) @ random_normal(2, 3, seed=2)
    for points in (shell.to(dtype), (wall + 50).to(dtype)):
        reach = 10 ** torch.linspace(-4, 0, 400, dtype=dtype)[:, None]
        queries = points[:400] + reach * random_normal(400, 3, seed=1, dtype=dtype)
        distances, ids = cKDTree(points).query(queries, 8)
        found = knn(mode.shard(points), mode.shard(queries), 8)
        mode.check(found.indices, ids)
        mode.check(found.distances, distances)


def test_graded_clouds_match_scipy(mode):
    sizes = 10 ** torch.linspace(-12, 3, 6000, dtype=torch.float64)[:, None]
    points, queries = random_normal(6000, 3) * sizes, (random_normal(6000, 3, seed=1) * sizes)[::4]
    distances, ids = cKDTree(points).query(queries, 6)
    found = knn(mode.shard(points), mode.shard(queries), 6)
    mode.check(found.indices, ids)
    mode.check(mode.full(found.distances) / torch.from_numpy(distances), torch.ones(1500, 6))
    halving = 0.5 ** torch.arange(450, dtype=torch.float64)[:, None]  # as deep as a tree can get
    mode.check(knn(mode.shard(halving), mode.shard(halving), 1).indices[:, 0], torch.arange(450))


def test_any_mix_of_plain_and_sharded(mode):
    points, queries = sorted_cloud(200), random_normal(40, 3, seed=1)
    ids, distances = nearest_by_brute_force(points, queries, 200)
    near = distances <= 0.6
    for shard_points, shard_queries in ((True, True), (True, False), (False, True)):
        p = mode.leaf(points) if shard_points else points.to(mode.device).clone().requires_grad_()
        q = mode.shard(queries) if shard_queries else queries.to(mode.device)
        found = knn(p, q.view(10, 4, 3) if not shard_queries else q, 4)
        assert type(found.indices) is type(q)
        mode.check(found.indices.reshape(40, 4), ids[:, :4])
        adjacency, lengths = radius_search(p, q, 0.6, return_distances=True)
        assert type(adjacency.indices) is type(lengths) is type(q)
        mode.check(adjacency.counts, near.sum(1))
        mode.check(adjacency.indices, ids[near])
        mode.check(lengths, distances[near])
        lengths.sum().backward()
        pulls = (points[ids] - queries[:, None]) / distances[..., None]
        mode.check(p.grad, torch.zeros_like(points).index_add(0, ids[near], pulls[near]))


def test_gradients(mode):
    points, queries = sorted_cloud(30), random_normal(9, 3, seed=1)
    check_gradients(mode, lambda p, q: knn(p, q, 3), points, queries, second=True)

    def padded(p, q):
        ids, distances = radius_search(p, q, 0.9, 6, return_distances=True)
        return (distances.masked_fill(ids < 0, 0),)

    check_gradients(mode, padded, points, queries)
    own = mode.leaf(points)
    knn(own, own, 1).distances.sum().backward()
    mode.check(own.grad, torch.zeros(30, 3))


def test_empty_and_not_finite(mode):
    nan, inf = math.nan, math.inf
    points = mode.leaf(torch.tensor([[0.0], [1], [3]]))
    queries = mode.leaf(torch.tensor([[nan], [2.5], [inf]]))
    found = knn(points, queries, 2)
    mode.check(found.indices, [[-1, -1], [2, 1], [-1, -1]])
    mode.check(found.distances, [[nan, nan], [0.5, 1.5], [nan, nan]])
    found.distances.sum().backward()
    mode.check(points.grad, [[0.0], [-1], [1]])
    found = radius_search(points, queries, 1, 4, return_distances=True)
    mode.check(found.indices[1:2], [[2, -1, -1, -1]])
    mode.check(found.distances[1:2], [[0.5, inf, inf, inf]])
    assert radius_search(points, queries, inf).to_list() == [[], [2, 1, 0], []]
    nothing = mode.shard(torch.empty(0, 1))
    assert radius_search(nothing, queries, 1).to_list() == [[], [], []]
    mode.check(radius_search(nothing, queries, 1, 1, return_distances=True)[0], [[-1]] * 3)
    assert radius_search(points, nothing, 1).to_list() == []
    assert knn(points, nothing, 2).distances.shape == (0, 2)
    assert knn(points, queries, 0).indices.shape == (3, 0)


def test_bad_input_is_refused_on_every_rank(mode):
    points = mode.shard(sorted_cloud(6))
    broken = mode.shard(torch.cat([sorted_cloud(5), torch.full((1, 3), math.inf)]))
    cases = [
        ("only 6 points", lambda: knn(points, points, 7)),
        ("integer", lambda: knn(points, points, 2.0)),
        ("shape", lambda: knn(points, points[:, :2], 1)),
        ("finite", lambda: knn(broken, points, 1)),
        ("floating", lambda: knn(points.long(), points, 1)),
        ("radius", lambda: radius_search(points, points, math.nan)),
        ("max_points", lambda: radius_search(points, points, 1, -1)),
        ("can't fit", lambda: radius_search(points, points, 1, 1 << 40)),
    ]
    for message, call in cases:
        with pytest.raises(MeshError, match=message):
            call()
    queries = mode.shard(sorted_cloud(mode.ranks + 6))  # two on some rank, which pass its limit
    with mock.patch("meshdp.spatial._cloud._MOST_ENTRIES", 7), pytest.raises(MemoryError):
        radius_search(points, queries, math.inf)


@pytest.mark.ranks(0, 3)
def test_compiled_with_an_empty_rank(mode):
    def fn(points, queries):
        ids, distances = knn(points, queries, 3)
        near, lengths = radius_search(points, queries, 0.8, 4, return_distances=True)
        features = (points[ids].sum(2) * distances).sum(1) + lengths.masked_fill(near < 0, 0).sum(1)
        return features, ids, radius_search(points, queries, 0.8, max_points=4)

    torch.compiler.reset()
    compiled = torch.compile(fn, fullgraph=True, backend="aot_eager")
    for seed in (1, 2):
        points, queries = random_normal(30, 3, seed=seed), random_normal(9, 3, seed=seed + 2)
        leaves = mode.leaf(points, [18, 0, 12]), mode.leaf(queries, [0, 0, 9])
        features, ids, near = compiled(*leaves)
        order, distances = nearest_by_brute_force(points, queries, 4)
        mode.check(ids, order[:, :3])
        mode.check(near, order.where(distances <= 0.8, -1))
        dense = [x.to(mode.device).requires_grad_() for x in (points, queries)]
        expected = fn(*dense)[0]
        mode.check(features, expected)
        gradients = torch.autograd.grad(features.sum(), leaves)
        for actual, wanted in zip(gradients, torch.autograd.grad(expected.sum(), dense)):
            mode.check(actual, wanted)


def test_compiled_for_dense_clouds_of_any_size():
    torch.compiler.reset()
    compiled = torch.compile(knn, fullgraph=True, backend="aot_eager", dynamic=True)
    for n, stance in ((30, "default"), (44, "fail_on_recompile")):
        points, queries = random_normal(n, 3).requires_grad_(), random_normal(n // 2, 3, seed=1)
        with torch.compiler.set_stance(stance):
            found = compiled(points, queries, 2)
        torch.testing.assert_close(tuple(found), nearest_by_brute_force(points, queries, 2))
