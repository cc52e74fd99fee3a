"""What a GPU runs in place of a CPU's one thread gives the CPU's answer. Any device can test it."""

from unittest import mock

import pytest
import torch

from meshdp import sampling
from meshdp.core.kernels import Kernels, launch
from meshdp.core.rows import Ragged, positions
from meshdp.core.topology import Coordinates, polygons
from meshdp.repair import _nesting
from meshdp.solvers import _multigrid
from meshdp.spatial import _farthest
from tests.calculus.meshes import F64
from tests.remeshing.test_coarsen import plain_farthest


@pytest.mark.ranks(0, 3)
def test_farthest_points_in_parallel(mode):
    """Grids give ties and copies. A small pool leaves most points out, as a large cloud does."""
    grid = torch.cartesian_prod(*[torch.arange(13.0)] * 3)
    copies = torch.randint(0, 5, (2500, 2)).double()
    cases = (torch.randn(5000, 3), 200), (grid, 300), (copies, 150), (grid[:7], 7)
    with mock.patch.multiple(_farthest, _Gaps=_farthest._ParallelGaps, _POOL=100):
        for points, n in cases:
            ids = sampling.farthest_points(mode.shard(points), n, start=5)
            mode.check(ids, plain_farthest(points, n, 5))


@pytest.mark.ranks(0)
def test_the_coarsest_matrix_is_factorized_column_by_column(mode):
    root = torch.randn(30, 40, **F64)
    root[7] = 0
    a = root @ root.T
    whole = _multigrid._inverse_factor(a.to(mode.device))
    with mock.patch.object(_multigrid, "block_on", return_value=1):
        mode.check(_multigrid._inverse_factor(a.to(mode.device)), whole, 0)
    mode.check(whole.triu() @ whole.triu().T, torch.linalg.pinv(a), 1e-10)


@pytest.mark.ranks(0)
@pytest.mark.parametrize("canonical", [False, True])
def test_large_polygons_are_split_apart_from_the_rest(mode, canonical):
    sizes = [5, 300, 3, 8, 400]
    turns = torch.cat([torch.arange(n, **F64) * (2 * torch.pi / n) for n in sizes])
    stars = torch.stack([turns.cos(), turns.sin()], 1) * (1 + torch.rand(len(turns), 1))
    ids = torch.randperm(len(stars))
    points = Coordinates(stars[ids.argsort()].to(mode.device))
    loops = Ragged(torch.tensor(sizes).to(mode.device), ids.to(mode.device))
    large = positions(loops.sizes > polygons.LARGE)
    on_host = Coordinates(points.xyz.cpu()), Ragged(loops.sizes.cpu(), loops.values.cpu())
    found = polygons._with_large_on_host(points, loops, large, canonical)
    mode.check(found, polygons.triangulate(*on_host, canonical), 0)


@pytest.mark.parametrize("axis", [-1, 1], ids=["thin plate", "compact"])
def test_the_halves_of_the_radial_adjoint_give_its_bits(axis):
    kernels = Kernels("meshdp.deformation._radial_kernels")
    table, places = torch.randn(20, 2, 3, **F64), torch.randn(50, 3, **F64)
    table = table[table[:, 0, 1].argsort()]
    places[0] = table[0, 0]
    given = dict(axis=axis, table=table, places=places, gradient=torch.randn_like(places))
    at_places, shares = torch.empty(2, 50, 3, **F64), torch.zeros(2, 4, 20, 2, 3, **F64)
    launch(kernels.blend_adjoint, 4, **given, size=16, at_places=at_places[0], shares=shares[0])
    launch(kernels.places_adjoint, 50, **given, at_places=at_places[1])
    launch(kernels.table_adjoint, 4 * 20, **given, size=16, shares=shares[1])
    assert shares.any() and torch.equal(*at_places) and torch.equal(*shares)


def test_a_long_run_of_boxes_is_shared_among_threads():
    firsts, lasts = torch.tensor([3, 0, 9, 7] + [0] * 96), torch.tensor([5, 5000, 9, 2] + [1] * 96)
    run, starts, ends = _nesting._in_pieces(firsts, lasts)
    assert len(run) <= 200 and (ends - starts).max() < 128
    pieces = zip(run.tolist(), starts.tolist(), ends.tolist())
    expected = [(i, j) for i in range(100) for j in range(firsts[i], lasts[i])]
    assert [(i, j) for i, a, b in pieces for j in range(a, b)] == expected
