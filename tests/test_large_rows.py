"""The paths of the core that only long inputs take, against plain torch."""

from unittest.mock import patch

import pytest
import torch

from meshdp import Mesh, primitives
from meshdp.core.rows import graphs, stable_order, take_rows, unique
from meshdp.neighbors import connected_components
from tests.harness.shapes import shuffled


@pytest.mark.parametrize("span", [1, 1000, 1 << 30, 1 << 62])
def test_long_keys_keep_a_stable_order(span):
    generator = torch.Generator().manual_seed(span % 97)
    keys = torch.randint(span, (40_000,), generator=generator) - span // 2
    keys = torch.cat([keys + 1, keys, keys])  # ties, and keys that differ only in the last bit
    for kind in (torch.int64, torch.int32)[: 1 + (span < 1 << 31)]:
        assert torch.equal(stable_order(keys.to(kind)), keys.argsort(stable=True))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.complex64, torch.bool])
def test_long_gathers_match_torch(dtype):
    generator = torch.Generator().manual_seed(0)
    index = torch.randint(50, (300, 300), generator=generator)
    for shape in ((3,), (2, 2), (0,)):
        x = (torch.randn((50, *shape), generator=generator) * 9).round().to(dtype)
        assert torch.equal(take_rows(x, index), x[index])
    with pytest.raises((IndexError, RuntimeError), match="out of"):
        take_rows(torch.zeros(49, 3, dtype=dtype), index)


def test_copies_are_found_when_only_shared_regions_travel(mode):
    sphere = primitives.icosphere(3)
    soup = Mesh(sphere.points[sphere.cells].flatten(0, 1), torch.arange(3 * 1280).view(-1, 3))
    twice = Mesh.merge([soup, soup.slice_cells(torch.arange(0, 1280, 7))])
    with patch.object(unique, "WORTH_SCREENING", 0):
        for dense in (twice, shuffled(twice)):
            cleaned = mode.shard(dense).clean()
            assert (cleaned.n_points, cleaned.n_cells) == (642, 1280)
            mode.check(cleaned.cells, dense.clean().cells)


def test_components_with_many_ties_between_ranks(mode):
    two = Mesh.merge([primitives.icosphere(2), primitives.icosphere(1)])
    with patch.object(graphs, "FEW_TIES", 0):
        labels = connected_components(mode.shard(shuffled(two)))
    assert sorted([int((labels == k).sum()) for k in (0, 1)]) in ([80, 320], [42, 162])
