import json
import threading

import pytest
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader, Subset

import meshdp
from meshdp import MeshError
from meshdp.core.comm import Group
from meshdp.datapipes import (
    MeshDataset,
    MeshLoader,
    MeshToTensorDict,
    NormalizeMeshFields,
    RandomRotateMesh,
    SubsampleMesh,
    _dataset,
    collate_meshes,
)
from tests.datapipes.samples import numbers, write_samples
from tests.projections.meshes import with_fields

TURN = RandomRotateMesh(transform_point_data=["x"], transform_cell_data=["wall"])


def test_dataset_lists_reads_and_refuses(mode, tmp_path):
    meshes = write_samples(mode, tmp_path, 3)
    mode.once((tmp_path / "notes.txt").touch)
    dataset = MeshDataset(tmp_path, device_mesh=mode.dm)
    assert [path.name for path in dataset.paths] == ["run_0.mdp", "run_5.mdp", "run_10.mdp"]
    assert MeshDataset(tmp_path / "run_*.mdp").paths == dataset.paths
    assert len(MeshDataset(tmp_path / "run_5.mdp")) == 1
    assert dataset[0].is_sharded == bool(mode.dm)
    mode.check(dataset[-1].points, meshes[2].points)
    light = MeshDataset(tmp_path, (), mode.dm, fields=["p"], dtype=torch.float32)[1]
    assert list(light.point_data.keys()) == ["p"] and light.points.dtype == torch.float32
    for call, words in [
        (lambda: dataset[3], "sample 3"),
        (lambda: MeshDataset(tmp_path / "*.vtu", (), mode.dm), "no mesh files"),
        (lambda: MeshDataset([tmp_path / "lost.vtu"], (), mode.dm), "lost.vtu"),
        (lambda: MeshDataset(tmp_path, [MeshToTensorDict], mode.dm), "callable object"),
        (lambda: MeshLoader(dataset, 0), "batch_size"),
    ]:
        with pytest.raises(MeshError, match=words):
            call()
    if mode.dm:
        with pytest.MonkeyPatch.context() as patch, pytest.raises(MeshError, match="num_workers=0"):
            patch.setattr(_dataset, "get_worker_info", object)
            dataset[0]
        with pytest.raises(MeshError, match="disagree"):
            dataset[mode.rank]
        with pytest.raises(MeshError, match="disagree on seed"):
            next(iter(MeshLoader(dataset, seed=mode.rank)))
        with pytest.raises(MeshError, match="another dimension"):
            MeshLoader(dataset, data_parallel=mode.dm)


def test_pieces_are_no_samples(tmp_path):
    (tmp_path / "a.pvtu").write_text('<Piece Source="a_0.vtu"/><Piece Source="./a&amp;1.vtu"/>')
    for name in ("a_0.vtu", "a&1.vtu", "b.vtu"):
        (tmp_path / name).touch()
    assert [path.name for path in MeshDataset(tmp_path).paths] == ["a.pvtu", "b.vtu"]


def test_torch_dataloader_batches_meshes(mode, tmp_path):
    meshes = write_samples(mode, tmp_path, 3)
    (batch,) = DataLoader(MeshDataset(tmp_path, (), mode.dm), batch_size=3)
    mode.check(batch.point_data["batch"], [0] * 4 + [1] * 9 + [2] * 16)
    mode.check(batch.cell_data["batch"], [0] * 2 + [1] * 8 + [2] * 18)
    mode.check(batch.points[batch.cells], torch.cat([m.points[m.cells] for m in meshes]))
    assert numbers([batch]) == [[0, 1, 2]]
    assert batch.global_data["name"] == ["run 0", "run 1", "run 2"]
    dataset = MeshDataset(tmp_path, MeshToTensorDict(), mode.dm)
    (joined,) = DataLoader(dataset, batch_size=3, collate_fn=collate_meshes)
    mode.check(joined["cells"], batch.cells)
    mode.check(joined["cell_data", "wall", "shear"], batch.cell_data["wall", "shear"])
    named = MeshToTensorDict()(mode.shard(with_fields(meshes[0])))
    assert collate_meshes([named, named])["patch_names"] == ["even", "odd"]
    pair = collate_meshes([(mode.shard(mesh), 0.5) for mesh in meshes])
    assert pair[0].n_cells == 28 and pair[1].tolist() == [0.5] * 3
    with pytest.raises(MeshError, match="already has a field 'batch'"):
        collate_meshes([batch])


@pytest.mark.ranks(0)
@pytest.mark.filterwarnings("ignore:.*fork")
def test_persistent_workers_follow_the_epoch(mode, tmp_path):
    write_samples(mode, tmp_path, 2)
    dataset = MeshDataset(tmp_path, TURN)
    loader = DataLoader(dataset, batch_size=None, num_workers=1, persistent_workers=True)
    seen = []
    for epoch in range(2):
        dataset.set_epoch(epoch)
        seen.append(list(loader)[1].points)
        mode.check(seen[-1], dataset[1].points)
    assert not torch.allclose(*seen)


def test_loader_shuffles_and_resumes(mode, tmp_path):
    write_samples(mode, tmp_path, 5)
    torch.manual_seed(mode.rank)
    dataset, dense = (MeshDataset(tmp_path, TURN, dm, seed=3) for dm in (mode.dm, None))
    loader, reference = (MeshLoader(d, 2, shuffle=True) for d in (dataset, dense))
    epochs = [list(reference), list(reference)]
    assert numbers(epochs[0]) != numbers(epochs[1]) and len(loader) == 3
    assert all(sorted(n for b in numbers(e) for n in b) == [0, 1, 2, 3, 4] for e in epochs)
    mode.check(next(iter(loader)).points, epochs[0][0].points)
    resumed = MeshLoader(dataset, 2, shuffle=True, seed=99, prefetch=0)
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    resumed.set_epoch(0)
    for ours, theirs in zip([*resumed, *resumed], epochs[0][1:] + epochs[1], strict=True):
        mode.check(ours.points, theirs.points)
    assert resumed.epoch == 2
    assert numbers([next(iter(loader))]) == numbers(epochs[0][:1])  # a broken pass starts again
    with pytest.raises(MeshError, match="n_samples=5"):
        MeshLoader(Subset(dataset, [4, 1]), shuffle=True).load_state_dict(loader.state_dict())
    assert numbers(MeshLoader(Subset(dataset, [4, 1, 2]), 2, drop_last=True)) == [[4, 1]]


@pytest.mark.parametrize("suffix", ["mdp", "vtu", "stl"])
def test_reading_alone_is_ahead_if_preparing_is_not(mode, tmp_path, suffix):
    meshes = [meshdp.primitives.plane(n, n) for n in (1, 2, 3)]
    mode.once(lambda: [meshdp.write(m, tmp_path / f"{i}.{suffix}") for i, m in enumerate(meshes)])
    start_read, collective = _dataset.start_read, Group.collective
    readers, callers, second_is_read = set(), set(), threading.Event()

    def watched_read(path, *args, **kwargs):
        readers.add(threading.current_thread())
        finish = start_read(path, *args, **kwargs)
        if path.stem == "1":
            second_is_read.set()
        return finish

    def watched_collective(group, kind):
        callers.add(threading.current_thread())
        return collective(group, kind)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_dataset, "start_read", watched_read)
        patch.setattr(Group, "collective", watched_collective)
        samples = iter(MeshLoader(MeshDataset(tmp_path, (), mode.dm), prepare_ahead=False))
        first = next(samples)
        assert second_is_read.wait(60)
        mode.once(lambda: (tmp_path / f"1.{suffix}").rename(tmp_path / "gone"))
        assert [mesh.n_cells for mesh in (first, *samples)] == [2, 8, 18]
    assert threading.current_thread() not in readers
    assert callers == ({threading.current_thread()} if mode.dm else set())
    assert not any(thread.is_alive() for thread in readers)


@pytest.mark.ranks(4)
def test_groups_get_different_samples_and_their_ranks_one(mode, tmp_path):
    write_samples(mode, tmp_path, 5)
    grid = init_device_mesh(mode.device.type, (2, 2), mesh_dim_names=("data", "domain"))
    group, transforms = mode.rank // 2, [TURN, SubsampleMesh(5)]
    expected = list(MeshLoader(MeshDataset(tmp_path, transforms), shuffle=True))
    sharded = MeshDataset(tmp_path, transforms, grid["domain"])
    whole = MeshDataset(tmp_path, transforms, grid)
    unnamed = MeshDataset(tmp_path, transforms, init_device_mesh(mode.device.type, (2, 2)))
    for loader in (
        MeshLoader(sharded, shuffle=True, data_parallel=grid["data"]),
        MeshLoader(whole, shuffle=True),
        MeshLoader(unnamed, shuffle=True),
    ):
        assert len(loader) == 3
        for ours, step in zip(loader, [[0, 2, 4], [1, 3, 0]][group], strict=True):
            assert len(ours.points.shard_sizes) == 2
            mode.check(ours.points, expected[step].points)
    assert numbers(MeshLoader(whole, 2, drop_last=True)) == [[[0, 1], [2, 3]][group]]

    fitted = NormalizeMeshFields("p").fit(whole).statistics["p"]
    mode.check(fitted.std, torch.cat([m.point_data["p"] for m in expected]).std(correction=0), 1e-9)
    mode.group.require_same(fitted.std.item(), "the statistics")

    mode.once(lambda: [file.write_text("{") for file in whole.paths[1].glob("*.json")])
    with pytest.raises(MeshError, match="run_5"):
        next(iter(MeshLoader(whole)))
