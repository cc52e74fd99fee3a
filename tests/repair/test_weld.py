import math

import numpy as np
import torch

from meshdp import Mesh
from meshdp.repair._weld import lowest_equal, weld, weld_soup
from tests.harness.shapes import mesh_of


def test_equal_points_find_their_first_copy(mode):
    for dtype, n in ((torch.float32, 40000), (torch.float64, 500), (torch.float16, 300)):
        points = torch.randint(-6, 6, (n, 3), generator=torch.Generator().manual_seed(n)).to(dtype)
        _, first, inverse = np.unique(points, axis=0, return_index=True, return_inverse=True)
        mode.check(lowest_equal(mode.shard(points)), first[inverse])
        distinct, ids = weld_soup(mode.shard(points))
        mode.check(distinct, points[np.sort(first)], 0)
        mode.check(distinct[ids], points, 0)
        if mode.dm is not None:
            assert max(distinct.shard_sizes) - min(distinct.shard_sizes) <= 1


def test_signed_zeros_weld_and_nan_never_does(mode):
    rows = [[0.0, 1], [math.nan, 1], [-0.0, 1], [math.nan, 1], [5e-324, 1], [0, 1]]
    points = mode.shard(torch.tensor(rows, dtype=torch.float64))
    mode.check(lowest_equal(points), [0, 1, 0, 3, 4, 0])
    mode.check(lowest_equal(points, torch.arange(6, device=mode.device) > 0), [0, 1, 2, 3, 4, 2])
    assert weld(mode.shard(Mesh(torch.zeros(0, 3)))).n_points == 0


def test_a_seam_keeps_the_first_pieces_data(mode):
    points = [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 0, 0], [1, 1, 0], [0, 1, 0]]
    data = {"a": {"p": torch.arange(6.0)}, "n": torch.arange(6).to(torch.uint16)}
    welded = weld(mode.shard(mesh_of(points, [[0, 1, 2], [3, 4, 5]], point_data=data)))
    mode.check(welded.cells, [[0, 1, 2], [0, 2, 3]])
    mode.check(welded.point_data["a", "p"], [0, 1, 2, 5])
    mode.check(welded.point_data["n"], [0, 1, 2, 5])


def test_copies_of_one_point_are_not_sent(mode):
    points = mode.shard(torch.ones(30000, 3))
    with mode.sends_at_most(3000):
        distinct, _ = weld_soup(points)
    mode.check(distinct, [[1, 1, 1]])
