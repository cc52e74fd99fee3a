"""The local tools that algorithms share."""

import math

import torch

from meshdp.core.rows import bounds, look_up
from meshdp.core.rows.halo import _CHUNK
from meshdp.core.tensor import layout_of, unwrap
from tests.harness.shapes import random_normal


def test_look_up_reads_own_and_remote_rows(mode):
    generator = torch.Generator().manual_seed(mode.rank)
    for dense in (random_normal(50, 3), torch.arange(50) % 3 == 0):
        table = mode.shard(dense)
        for shape in ((0,), (7, 2), (_CHUNK + 5,)):
            ids = torch.randint(50, shape, generator=generator)
            found = look_up(unwrap(table), layout_of(table), ids.to(mode.device))
            assert torch.equal(found.cpu(), dense[ids])


def test_bounds_by_column(mode):
    rows = [[1, math.nan, math.inf], [-2, math.nan, 3], [5, math.nan, -1]]
    local = unwrap(mode.shard(torch.tensor(rows)))
    mode.check(torch.stack(bounds(local, mode.group, finite=True)), [[-2, 0, -1], [5, 0, 3]])
    mode.check(torch.stack(bounds(local[:, 2], mode.group)), [-1, math.inf])
    mode.check(torch.stack(bounds(local[:0], mode.group)), torch.zeros(2, 3))
