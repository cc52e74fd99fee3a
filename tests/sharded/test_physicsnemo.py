"""PhysicsNeMo's neighbour operators on shards, and its models where it is installed.

Without it, the operators are stand-ins with the same schemas. They have no kernel, so only a rule
can answer a call, and `in_grid_order` says what is right.
"""

from functools import cache
from importlib import import_module
from importlib.util import find_spec

import pytest
import torch
import torch.nn.functional as F
from scipy.spatial import KDTree

from meshdp import ShardTensor
from meshdp.errors import MeshValueError, UnsupportedOpError
from tests.harness.shapes import random_normal

pytestmark = pytest.mark.ranks(3)
IS_INSTALLED = find_spec("physicsnemo") is not None
needs_the_package = pytest.mark.skipif(not IS_INSTALLED, reason="needs nvidia-physicsnemo")

SCHEMAS = {
    "radius_search_warp": "(Tensor points, Tensor queries, float radius, SymInt? max_points=None, "
    "bool return_dists=False, bool return_points=False, SymInt num_coords=3) "
    "-> (Tensor, Tensor, Tensor, Tensor)",
    "knn_scipy": "(Tensor points, Tensor queries, SymInt k=3) -> (Tensor, Tensor)",
}


@cache
def operators():
    if IS_INSTALLED:
        import_module("physicsnemo.nn.functional")
    else:
        for name, schema in SCHEMAS.items():
            torch.library.define(f"physicsnemo::{name}", schema)
    return torch.ops.physicsnemo


def in_grid_order(points, queries, radius, k):
    """The four results for one sample, by comparing every pair."""
    dtype, points, queries = points.dtype, points.float(), queries.detach().float()
    r, per_length = torch.tensor(radius), 1 / torch.tensor(radius / 2)
    cells, first, last = ((x * per_length).floor() for x in (points, queries - r, queries + r))
    x, y, z = (points.detach() - queries[:, None]).unbind(2)
    squares = x * x + y * y + z * z
    is_near = (squares <= r * r) & ((cells >= first[:, None]) & (cells <= last[:, None])).all(2)
    walk = torch.tensor(sorted(range(len(points)), key=lambda i: cells[i].flip(0).tolist()))
    if k is None:
        asking, nth = is_near[:, walk].nonzero().T
        ids, counts = torch.stack([asking, walk[nth]]), torch.zeros(0)
        ends, squares = points[walk[nth]], squares[asking, walk[nth]]
    else:
        ids = walk[(~is_near[:, walk]).int().argsort(dim=1, stable=True)[:, :k]]
        is_found = is_near.gather(1, ids)
        ends, squares = points[ids] * is_found[..., None], squares.gather(1, ids) * is_found
        ids, counts = ids * is_found, is_found.sum(1)
    return ids.int(), ends.to(dtype), squares.sqrt().to(dtype), counts.int()


def clouds():
    """Points, queries and a radius. On the lattice, rounding decides who is a neighbour."""
    lattice = torch.cartesian_prod(*[torch.arange(-3, 4) * 0.1] * 3)
    yield lattice[random_normal(len(lattice)).argsort()], lattice[::3], 0.3
    yield random_normal(400, 3), 1.5 * random_normal(90, 3, seed=1), 0.9


def along_points(mode, x, variant=0):
    """A batch `(B, N, C)` that is sharded along N, as a leaf."""
    return mode.shard(x.detach().transpose(0, 1), variant=variant).transpose(0, 1).requires_grad_()


@pytest.mark.parametrize("k", [7, 60, None])
def test_radius_search_keeps_the_first_points_of_the_grid(mode, k):
    search = operators().radius_search_warp
    for points, queries, radius in clouds():
        expected = in_grid_order(points.requires_grad_(), queries, radius, k)
        (pull,) = torch.autograd.grad(expected[1].sin().sum(), points)
        plain = points.detach().to(mode.device).requires_grad_(), queries.to(mode.device)
        shards = mode.leaf(points), mode.shard(queries, variant=1)
        for pair in (shards, (plain[0], shards[1]), (shards[0], plain[1])):
            found = search(*pair, radius, k, True, True)
            assert type(found[0]) is type(pair[1])
            for ours, theirs in zip(found, expected, strict=True):
                assert ours.dtype == theirs.dtype
                mode.check(ours, theirs, 1e-6)
            (ours,) = torch.autograd.grad(found[1].sin().sum(), pair[0])
            assert type(ours) is type(pair[0])
            mode.check(ours, pull, 1e-5)


def test_each_sample_of_a_batch_is_searched_alone(mode):
    search = operators().radius_search_warp
    points, queries = random_normal(2, 50, 3).float(), random_normal(2, 31, 3, seed=1).float()
    given = along_points(mode, points), along_points(mode, queries, 1)
    each = [in_grid_order(*pair, 1.0, 4) for pair in zip(points, queries)]
    for ours, theirs in zip(search(*given, 1.0, 4, True, True), zip(*each), strict=True):
        assert ours.shard_sizes == given[1].shard_sizes
        mode.check(ours, torch.stack(theirs), 1e-6)
    assert [x.shape for x in search(*given, 1.0, 4)[1:3]] == [(0, 4, 3), (0,)]
    pairs = [in_grid_order(*pair, 1.0, None)[0] for pair in zip(points, queries)]
    numbered = [F.pad(x, (0, 0, 1, 0), value=number) for number, x in enumerate(pairs)]
    mode.check(search(*given, 1.0)[0], torch.cat(numbered, 1))
    mode.check(search(given[0][:, :0], given[1], 1.0, 4, True, True)[1], torch.zeros(2, 31, 4, 3))
    with pytest.raises(UnsupportedOpError, match="along their points"):
        search(mode.shard(points), mode.shard(queries), 1.0, 4)
    with pytest.raises(MeshValueError, match="shapes"):
        search(given[0], given[1][0], 1.0, 4)
    with pytest.raises(MeshValueError, match="radius"):
        search(*given, 0.0, 4)


def test_a_search_sends_only_what_is_near_a_seam(mode):
    line = F.pad(torch.arange(30_000.0)[:, None], (0, 2))
    points = mode.shard(line, [9_000, 14_000, 7_000])
    with mode.sends_at_most(line.nbytes / 10):
        counts = operators().radius_search_warp(points, points, 2.5, 5, True, True)[3]
    mode.check(counts, [3, 4] + [5] * 29_996 + [4, 3])


def test_nearest_neighbours_are_scipy_s(mode):
    points, queries = random_normal(40, 3), random_normal(25, 3, seed=1)
    for k in (2, 42):
        distances, ids = KDTree(points).query(queries, k)
        found = operators().knn_scipy(mode.shard(points), mode.shard(queries), k)
        mode.check(found[0], ids)
        mode.check(found[1], distances)


def test_a_search_compiles(mode):
    torch.compiler.reset()
    search, points = operators().radius_search_warp, random_normal(30, 3).float().requires_grad_()
    compiled = torch.compile(
        lambda x: search(x, x, 1.0, 3, False, True)[1], fullgraph=True, backend="aot_eager"
    )
    ours, theirs = compiled(leaf := mode.leaf(points)), in_grid_order(points, points, 1.0, 3)[1]
    mode.check(ours, theirs)
    mode.check(*(torch.autograd.grad(y.sum(), x)[0] for x, y in ((leaf, ours), (points, theirs))))


@needs_the_package
@pytest.mark.ranks(0)
def test_the_stand_ins_are_true_to_the_package(mode):
    for name, schema in SCHEMAS.items():
        assert str(getattr(operators(), name).default._schema) == f"physicsnemo::{name}{schema}"
    for points, queries, radius in clouds():
        for k in (7, None):
            found = operators().radius_search_warp(points, queries, radius, k, True, True)
            for theirs, ours in zip(found, in_grid_order(points, queries, radius, k), strict=True):
                mode.check(theirs, ours, 1e-6)


def published(name):
    """A small model, and the shapes of its inputs."""
    from physicsnemo.models.geotransolver import GeoTransolver
    from physicsnemo.models.transolver import Transolver

    sizes = {"n_layers": 2, "n_hidden": 32, "n_head": 4, "slice_num": 8, "use_te": False}
    if name == "Transolver":
        return Transolver(4, 2, 3, **sizes), {"fx": (2, 301, 4), "embedding": (2, 301, 3)}
    local = {"radii": [0.1, 0.3], "neighbors_in_radius": [4, 16], "n_hidden_local": 8}
    return GeoTransolver(4, 2, 3, 2, include_local_features=True, **local, **sizes), {
        "local_embedding": (2, 301, 4),
        "local_positions": (2, 301, 3),
        "global_embedding": (2, 1, 2),
        "geometry": (2, 500, 3),
    }


@needs_the_package
@pytest.mark.parametrize("name", ["Transolver", "GeoTransolver"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("variant", [0, 2])
@pytest.mark.rounds("matrix products")
def test_published_models_give_the_dense_result(mode, name, dtype, variant):
    torch.manual_seed(0)
    model, shapes = published(name)
    model.to(mode.device, dtype)
    dense = {k: torch.rand(x).to(mode.device, dtype).requires_grad_() for k, x in shapes.items()}
    shards = {k: along_points(mode, x, variant) if x.shape[1] > 1 else x for k, x in dense.items()}
    # The dense search has no backward pass in float64.
    fixed = ("local_positions", "geometry") if dtype == torch.float64 else ()
    found = []
    for given in (dense, shards):
        y = model(**{k: x.detach() if k in fixed else x for k, x in given.items()})
        inputs = [x for k, x in given.items() if k not in fixed]
        leaves = [*inputs, *model.parameters()]
        pulls = torch.autograd.grad(y.sin().sum(), leaves, materialize_grads=True)
        found.append([y, *pulls])
    assert isinstance(y, ShardTensor)
    assert [type(x) for x in pulls] == [type(x.data) for x in leaves]
    # Some parameters' gradients are sums that cancel, wholly for a key's bias. What is left of
    # those is rounding, in the dense model too.
    largest = max(float(x.abs().max()) for x in found[0][1 + len(inputs) :])
    for nth, (theirs, ours) in enumerate(zip(*found, strict=True)):
        rounding = 16 * torch.finfo(dtype).eps * largest * (nth > len(inputs))
        mode.check(ours, theirs, 1e-5 * float(theirs.detach().abs().max()) + rounding, scale=1)
