"""Large meshes are stored so that a few ranges are an even sample."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import meshdp
from meshdp import DomainMesh, primitives
from meshdp.io import _deals
from meshdp.io._runs import Runs
from meshdp.io._subsamples import even_rows
from tests.harness import real_mesh
from tests.io.formats.samples import bytes_read
from tests.io.streams.files import SHAPES, small_tiles, with_fields


def test_any_rows_of_any_deal_are_read_back():
    rng = np.random.default_rng(0)
    for total, clump, tile in [(1, 4, 8), (64, 4, 16), (70, 4, 16), (1000, 8, 256), (99, 1, 512)]:
        deal = _deals.deal_of(total, clump, tile)
        stored = deal.rows_between(0, total)
        assert deal.places(stored.numpy()).tolist() == list(range(total))
        for share in (0.1, 0.9, 1):
            ids = np.flatnonzero(rng.random(total) < share)
            out = torch.empty(len(ids), dtype=torch.int64)
            deal.read(lambda runs, stored=stored: stored[runs.ids()], Runs.of_rows(ids), out)
            assert out.tolist() == ids.tolist()


@pytest.mark.parametrize("deal", [None, _deals.deal_of(150, 8, 64)])
def test_each_row_has_the_same_chance_and_no_gap_is_wide(deal):
    counts = np.zeros(150)
    for seed in range(1500):
        ids = even_rows(150, 20, seed, "", deal).ids().numpy()
        assert len(ids) == 20 and np.diff(ids).max() < (15 + 1 if deal is None else 50)
        counts[ids] += 1
    assert np.abs(counts - 200).max() < 4.5 * 200**0.5


@pytest.mark.parametrize("shape", ["polyhedra", "polygons", "triangles"])
def test_a_dealt_mesh_loads_as_it_was_and_gives_samples(mode, tmp_path, shape):
    dense, path = with_fields(SHAPES[shape]()).repartition(), tmp_path / "a.mdp"
    dense.point_data["flags"] = torch.arange(dense.n_points).to(torch.uint16)
    with small_tiles():
        mode.shard(dense).save(path)
    manifest = json.loads((path / "manifest.json").read_text())
    assert manifest["version"] == 3 and manifest["dealt"].keys() == {"points", "cells"}
    assert "copies" in manifest
    mode.check_mesh(meshdp.read(path, mode.dm), dense, tolerance=0)
    sample = mode.full(meshdp.read(path, mode.dm, subsample=30, seed=1))
    cells = dense.cell_data["source_cell"].argsort()[sample.cell_data["source_cell"]]
    points = dense.point_data["source_point"].argsort()[sample.point_data["source_point"]]
    mode.check(sample.cell_centroids, dense.cell_centroids[cells], 0)
    mode.check(sample.cell_data["flow", "U"], dense.cell_data["flow", "U"][cells], 0)
    mode.check(sample.point_data["T"], dense.point_data["T"][points], 0)
    mode.check(sample.cell_data["weight"], dense.cell_areas[cells] * dense.n_cells / 30)
    cloud = mode.full(meshdp.read(path, mode.dm, manifold_dim=0, fields=["T"], subsample=9, seed=1))
    mode.check(cloud.point_data["T"], cloud.points.sum(1))


def test_shuffled_cells_get_no_copies_and_a_plain_store_can_be_asked_for(mode, tmp_path):
    dense = with_fields(primitives.hexahedral_box(12)).with_data(cell_data={})
    with small_tiles(256):
        DomainMesh(mode.shard(dense), {}).save(tmp_path / "a.mdp")
        meshdp.write(mode.shard(dense), tmp_path / "b.mdp", for_sampling=False)
    texts = [(tmp_path / x / "manifest.json").read_text() for x in ("a.mdp", "b.mdp")]
    assert '"dealt"' in texts[0] and '"copies"' not in texts[0] and '"dealt"' not in texts[1]
    mode.check_mesh(meshdp.read(tmp_path / "a.mdp", mode.dm).interior, dense, tolerance=0)
    sample = mode.full(meshdp.read(tmp_path / "a.mdp", mode.dm, subsample=40, seed=0)).interior
    mode.check(sample.cell_areas, dense.cell_areas[sample.cell_data["source_cell"]], 0)


def test_a_sample_of_a_car_is_even_and_reads_little(tmp_path):
    car = meshdp.read(real_mesh("openfoam_drivaer_body.obj.gz")).repartition()
    car.save(tmp_path / "a.mdp")
    meshdp.write(car, tmp_path / "b.mdp", for_sampling=False)
    dealt, plain = (
        sum(x.stat().st_size for x in (tmp_path / n).iterdir()) for n in ("a.mdp", "b.mdp")
    )
    n, terms = car.n_cells // 50, car.cell_areas * car.cell_centroids[:, 0].cos()
    samples = [meshdp.read(tmp_path / "a.mdp", subsample=n, seed=seed) for seed in range(40)]
    found = torch.stack([x.integrate(x.cell_centroids[:, 0].cos()) for x in samples])
    uniform = terms.std() * car.n_cells * ((1 - n / car.n_cells) / n) ** 0.5
    assert (found - terms.sum()).square().mean().sqrt() < uniform and dealt <= 2 * plain
    with bytes_read() as sizes:
        meshdp.read(tmp_path / "a.mdp", subsample=n, seed=0)
    assert 0 < sum(sizes) < dealt / 10


def test_a_dealt_store_of_version_3_opens(mode):
    """dealt3.mdp never changes."""
    path = Path(__file__).with_name("dealt3.mdp")
    box = mode.full(meshdp.read(path, mode.dm))
    mode.check(box.points, primitives.hexahedral_box(4).points, 0)
    mode.check(box.cell_data["row"], torch.arange(64.0), 0)
    mode.check(box.cell_areas, torch.full((64,), 1 / 64))
    sample = mode.full(meshdp.read(path, mode.dm, subsample=8, seed=0))
    mode.check(sample.cell_centroids, box.cell_centroids[sample.cell_data["row"].long()])
