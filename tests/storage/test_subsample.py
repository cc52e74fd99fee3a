"""`subsample=`: which rows, their weights, and how little is read."""

import random
from unittest import mock

import numpy as np
import pytest
import torch

import meshdp
from meshdp import DomainMesh, Mesh, PolyMesh, primitives
from meshdp.core.cells import map_parts
from meshdp.errors import MeshFileError, MeshKeyError, MeshTypeError, MeshValueError
from meshdp.io import _deals, _runs, _subsamples
from meshdp.io._ranges import RawArray
from tests.harness.domains import channel
from tests.harness.shapes import random_normal, square
from tests.io.formats.samples import bytes_read
from tests.poly.meshes import ball, bricks, mixed
from tests.storage.test_domains import small_shards
from tests.storage.test_mdp import VERSION_1, manifest_of, small_blocks


def with_fields(mesh):
    x = mesh.cell_centroids[:, 0].clone()
    return mesh.with_data({"flow": {"u": 2 * mesh.points}}, {"x": x}, {"Re": torch.ones(1)})


def written(mode, mesh, *paths):
    with small_blocks(), small_shards():
        mode.once(lambda: [meshdp.write(mesh, path) for path in paths])
    return paths


def few_blocks(n=7):
    return mock.patch.object(_subsamples, "N_BLOCKS", n)


def as_if_large():
    """A store that is not dealt is then read by blocks."""
    return mock.patch.object(_deals, "DEALT_FROM", 0)


def test_each_row_has_exactly_the_same_chance():
    rng = random.Random(0)
    for total, n in [(2, 1), (10, 9), (23, 5), (61, 20), (40, 33)]:
        draws, counts = [rng.getrandbits(62) for _ in range(min(n, 7))], torch.zeros(total)
        for shift in range(total):
            bits = torch.tensor([shift, *draws])
            with few_blocks(), mock.patch.object(_subsamples, "random_bits", return_value=bits):
                ids = _subsamples.block_rows(total, n, 0, "").ids()
            assert len(ids) == n and (ids.diff() > 0).all()
            counts[ids] += 1
        assert counts.tolist() == [n] * total
    runs = _subsamples.block_rows(5 * 10**9, 200_000, 1, "")
    assert runs.n_rows == 200_000 and len(runs.starts) in (256, 257)
    assert np.diff(runs.starts).max() < 2 * 5e9 / 256


def test_any_runs_of_any_array_are_read_right(tmp_path):
    rng = np.random.default_rng(0)
    for shape in [(500,), (300, 3), (40, 300), (9, 0)]:
        values = rng.integers(1 << 30, size=shape, dtype=np.int32)
        values.tofile(file := tmp_path / "array")
        array = RawArray(file, torch.int32, shape)
        for share in (0, 0.02, 0.5, 0.98, 1):
            ids = np.flatnonzero(rng.random(len(values)) < share)
            runs = _runs.Runs.of(ids, ids + 1)
            with mock.patch.object(_runs, "_LOCAL_BATCH_BYTES", 1):
                rows = _runs.read_rows(file, array, runs, block=int(rng.integers(1, 50)))
            assert np.array_equal(rows, values[ids])
            assert runs.window(1, 7).ids().tolist() == ids[1:7].tolist()


def test_simplices_are_the_same_in_every_format(mode, tmp_path):
    dense = with_fields(primitives.icosphere(2, dtype=torch.float64))
    names = "mdp", "pmsh", "zarr", "vtp", "vtu.gz"
    paths = written(mode, dense, *(tmp_path / f"a.{name}" for name in names))
    first, *others = (meshdp.read(path, mode.dm, subsample=50, seed=3) for path in paths)
    others.append(Mesh.load(paths[0], mode.dm, subsample=50, seed=3))
    another = meshdp.read(paths[0], mode.dm, subsample=50, seed=4)
    for mesh in others:
        mode.check_mesh(mesh, first, tolerance=0)
    ids = mode.full(first.cell_data["source_cell"])
    points = dense.cells[ids].unique()
    assert len(ids) == 50 and ids.diff().max() <= 2 * 7
    assert not torch.equal(ids, mode.full(another.cell_data["source_cell"]))
    mode.check(first.point_data["source_point"], points)
    mode.check(first.point_data["flow", "u"], 2 * dense.points[points])
    mode.check(first.points[first.cells], dense.points[dense.cells[ids]])
    mode.check(first.cell_data["x"], dense.cell_data["x"][ids])
    mode.check(first.cell_data["weight"], dense.cell_areas[ids] * 320 / 50)


@pytest.mark.ranks(0, 3)
@pytest.mark.parametrize(("make", "n"), [(bricks, 11), (ball, 30), (mixed, 2), (mixed, 99)])
def test_whole_cells_are_kept_and_then_split(mode, tmp_path, make, n):
    dense = with_fields(make())
    stored, other = written(mode, dense, tmp_path / "a.mdp", tmp_path / "a.vtu")
    mesh = PolyMesh.load(stored, mode.dm, subsample=n, seed=1)
    pieces = Mesh.load(stored, mode.dm, subsample=n, seed=1, split=True)
    for split, expected in ((False, mesh), (True, pieces)):
        same = meshdp.read(other, mode.dm, split=split, subsample=n, seed=1)
        mode.check_mesh(same, expected, tolerance=0)
    ids, factor = mode.full(mesh.cell_data["source_cell"]), max(dense.n_cells / n, 1)
    assert len(ids) == min(n, dense.n_cells)
    mode.check(mesh.cell_centroids, dense.cell_centroids[ids])
    mode.check(mesh.cell_data["weight"], dense.cell_areas[ids] * factor)
    # The pieces of a warped cell don't add up to its volume, but their weights do.
    parents = torch.searchsorted(ids, mode.full(pieces.cell_data["source_cell"]))
    sizes = mode.full(pieces.cell_areas)
    shares = sizes / sizes.new_zeros(len(ids)).index_add(0, parents, sizes)[parents]
    mode.check(pieces.cell_data["weight"], shares * dense.cell_areas[ids][parents] * factor)
    assert mode.full(pieces.cell_data["source_cell"]).unique().tolist() == ids.tolist()


def test_integrals_are_unbiased(tmp_path):
    mesh = primitives.plane(12, dtype=torch.float64)
    mesh = mesh.replace(points=(mesh.points - mesh.bounds[0]) ** 2)  # cells of many sizes
    with_fields(mesh).save(tmp_path / "a.mdp")
    samples = [Mesh.load(tmp_path / "a.mdp", subsample=40, seed=seed) for seed in range(100)]
    found = torch.stack([(x.cell_data["weight"] * x.cell_data["x"]).sum() for x in samples])
    assert abs(found.mean() - 0.5) < 3 * found.std() / 10 < 0.05


@pytest.mark.ranks(0, 3)
def test_clouds_given_weights_and_patches(mode, tmp_path):
    dense = primitives.box_surface(3, dtype=torch.float64).repartition()
    dense.point_data["weight"] = dense.point_areas
    patch_ids = dense.cell_data["source_cell"] % 2
    dense.cell_data.update({"weight": torch.full((108,), 2.0), "patch_id": patch_ids})
    dense.patch_names = ["even", "odd"]
    for path in written(mode, dense, tmp_path / "a.mdp", tmp_path / "a.vtp"):
        cloud = meshdp.read(path, mode.dm, manifold_dim=0, subsample=8, seed=0)
        assert (cloud.n_points, cloud.n_cells) == (8, 0)
        rows = dense.point_data["source_point"].argsort()[
            mode.full(cloud.point_data["source_point"])
        ]
        mode.check(cloud.points, dense.points[rows])
        mode.check(cloud.point_data["weight"], dense.point_areas[rows] * 7)
        odd = meshdp.read(path, mode.dm, patches="odd", fields=[], subsample=6, seed=0)
        mode.check(odd.cell_data["patch_id"], [1] * 6)
        mode.check(odd.cell_data["weight"], [18.0] * 6)
        assert (mode.full(odd.cell_data["source_cell"]) % 2 == 1).all()
    (path,) = written(mode, Mesh(random_normal(9, 2)), tmp_path / "cloud.pmsh")
    mode.check(meshdp.read(path, mode.dm, subsample=2).point_data["weight"], [4.5, 4.5])


@pytest.mark.ranks(0, 3)
def test_a_domain_by_part(mode, tmp_path):
    dense = channel().split()
    paths = written(mode, dense, *(tmp_path / f"a.{name}" for name in ("mdp", "pdmsh", "zarr")))
    asked = {"subsample": {"interior": 12, "wall": 4, "inlet": None}, "seed": 5}
    expected = map_parts(
        dense,
        lambda name, part: (
            _subsamples.subsampled(part, n, 5, name, None, None)
            if (n := asked["subsample"][name])
            else part
        ),
    )
    for path in paths:
        mode.check_domain(found := DomainMesh.load(path, mode.dm, **asked), expected)
    assert [part.n_cells for _, part in found.all_meshes()] == [12, 8, 4]
    mode.check(found.boundaries["wall"].cell_data["weight"].sum(), 2.0)
    assert "weight" not in found.boundaries["inlet"].cell_data
    assert {x.n_cells for _, x in meshdp.read(paths[0], mode.dm, subsample=3).all_meshes()} == {3}
    with pytest.raises(MeshKeyError, match=r"'roof'.*'inlet', 'wall'"):
        meshdp.read(paths[0], mode.dm, subsample={"roof": 1})


def test_little_is_read_and_all_of_it_is_checked(mode, tmp_path):
    dense, path = with_fields(primitives.plane(100, 100)), tmp_path / "a.mdp"
    written(mode, dense, path)
    with as_if_large(), few_blocks(), bytes_read() as sizes:
        mesh = meshdp.read(path, mode.dm, subsample=200, seed=0)
    arrays = sum(file.stat().st_size for file in path.glob("*.npy"))
    assert sum(sizes) - (path / "manifest.json").stat().st_size < 0.05 * arrays / mode.ranks
    entry = manifest_of(path)["cell_data"]["x"]["array"]
    file, at = path / entry["file"], entry["offset"] + 4 * int(mesh.cell_data["source_cell"].max())
    data = mode.once(file.read_bytes)
    mode.once(lambda: file.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]))
    with (
        as_if_large(),
        few_blocks(),
        pytest.raises(MeshFileError, match=r"cell_data\['x'\] is damaged"),
    ):
        meshdp.read(path, mode.dm, subsample=200, seed=0)
    old = Mesh.load(VERSION_1, mode.dm, subsample=2, seed=0)  # as the first release wrote it
    assert old.n_cells == 2 and old.point_data["dtypes", "uint16"].shape == (4,)


@pytest.mark.ranks(0, 3)
def test_seeds_and_bad_arguments(mode, tmp_path):
    odd = square(cell_data={"weight": torch.tensor([1, 2])})
    (path,) = written(mode, primitives.plane(9), tmp_path / "a.mdp")
    torch.manual_seed(mode.rank)  # rank 0's generator counts
    draws = [read(path, mode.dm, subsample=9) for read in (meshdp.read, Mesh.load)]
    one, other = (mode.full(mesh.cell_data["source_cell"]) for mesh in draws)
    mode.check(one, one.sort().values)
    assert not torch.equal(one, other)
    for read in (meshdp.read, Mesh.load):
        for bad, error in ((0, MeshValueError), (0.5, MeshTypeError), ({"a": 1}, MeshValueError)):
            with pytest.raises(error, match="subsample"):
                read(path, mode.dm, subsample=bad)
        if mode.ranks > 1:
            with pytest.raises(MeshValueError, match="disagree on seed"):
                read(path, mode.dm, subsample=9, seed=mode.rank)
    with pytest.raises(MeshValueError, match="'weight' for each row's measure"):
        meshdp.read(*written(mode, odd, tmp_path / "odd.mdp"), mode.dm, subsample=1)
