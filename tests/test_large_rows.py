"""The paths of the core that only long inputs take, against plain torch."""

from unittest.mock import patch

import pytest
import torch

from meshdp import Mesh, primitives
from meshdp.core.files import read_ranges
from meshdp.core.rows import Ragged, graphs, local, put_rows_, stable_order, take_rows, unique
from meshdp.errors import MeshFileError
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


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.uint32, torch.bool])
def test_long_scatters_match_torch(dtype):
    generator = torch.Generator().manual_seed(0)
    order = torch.randperm(70_000, generator=generator)
    for shape in ((3,), (2, 4), (1,)):
        rows = torch.randint(9, (70_000, *shape), generator=generator).to(dtype)
        for index in (order, order - 70_000):
            found = put_rows_(torch.zeros_like(rows), index, rows)
            assert torch.equal(found.long()[order], rows.long())
    with pytest.raises(IndexError, match="out of"):
        put_rows_(torch.zeros(69_999, 3), order, torch.zeros(70_000, 3))


def test_long_sums_of_transposed_rows_keep_their_order():
    generator = torch.Generator().manual_seed(0)
    index, columns = torch.randint(50, (300_000,), generator=generator), torch.empty(3, 300_000)
    columns.normal_(generator=generator)
    expected = torch.stack([torch.zeros(50).index_add_(0, index, x) for x in columns], 1)
    assert torch.equal(local.reduce_rows_(torch.zeros(50, 3), index, columns.T, "sum"), expected)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_ids_outside_a_range_are_found_in_a_long_vector(dtype):
    ids = torch.randint(-5, 3000, (70_001,), generator=torch.Generator().manual_seed(0))
    for low, high in ((-5, 3000), (0, 2999), (1000, 2000), (7, 7), (1 << 33, 1 << 34)):
        expected = ((ids < low) | (ids >= high)).nonzero()[:, 0]
        assert torch.equal(local.positions_outside(ids.to(dtype), low, high), expected)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_rows_of_any_length_give_their_distinct_ids(dtype):
    generator = torch.Generator().manual_seed(0)
    sizes = torch.randint(120, (200,), generator=generator)
    for span in (12, 40, 5000):
        values = torch.randint(span, (int(sizes.sum()),), generator=generator).to(dtype)
        rows = [set(row.tolist()) - {i} for i, row in enumerate(values.split(sizes.tolist()))]
        found = Ragged(sizes, values).distinct(0)
        assert [x.tolist() for x in found.values.split(found.sizes.tolist())] == [
            *map(sorted, rows)
        ]


def test_a_long_range_of_a_file_is_read_whole_or_refused(tmp_path):
    data = torch.arange(2_500_000).numpy().tobytes()
    (file := tmp_path / "long").write_bytes(data)
    short, long = bytearray(5), bytearray(len(data) - 11)
    read_ranges(file, [(3, memoryview(short)), (11, memoryview(long))])
    assert (short, long) == (data[3:8], data[11:])
    with pytest.raises(MeshFileError, match="truncated"):
        read_ranges(file, [(12, memoryview(long))])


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
