"""The loader's thread prepares samples, collectives and all, while the program runs."""

import threading

import pytest
import torch

from meshdp import Mesh, MeshError
from meshdp.datapipes import (
    CenterMesh,
    MeshDataset,
    MeshLoader,
    MeshToTensorDict,
    RandomRotateMesh,
    SubsampleMesh,
    TranslateMesh,
)
from meshdp.datapipes._devices import moved_to
from tests.datapipes.samples import numbers, write_samples
from tests.harness.domains import channel

TURN = RandomRotateMesh(transform_point_data=["x"], transform_cell_data=["wall"])


@pytest.mark.ranks(0, 2)
def test_our_transforms_run_ahead_and_the_users_on_the_callers_thread(mode, tmp_path):
    write_samples(mode, tmp_path, 4)
    apply, ours, theirs, is_ready = CenterMesh.apply, [], [], threading.Event()

    def watched(self, mesh, sample):
        result = apply(self, mesh, sample)
        ours.append(threading.current_thread())
        if sample.number == 1:
            is_ready.set()
        return result

    def own(mesh):
        theirs.append(threading.current_thread())
        return mesh

    chain = [SubsampleMesh(5), CenterMesh(), own, TURN]
    expected = [MeshDataset(tmp_path, chain)[i] for i in range(4)]
    dataset, main = MeshDataset(tmp_path, chain, mode.dm), threading.current_thread()
    for choice, places in ((None, (False, True)), (True, (False, False))):
        ours.clear(), theirs.clear(), is_ready.clear()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(CenterMesh, "apply", watched)
            for mesh, right in zip(
                MeshLoader(dataset, prepare_ahead=choice), expected, strict=True
            ):
                assert is_ready.wait(60)  # the second sample, before it is asked for
                mode.check_mesh(mesh, right)
        assert ({t is main for t in ours}, {t is main for t in theirs}) == (
            {places[0]},
            {places[1]},
        )
        assert not any(thread.is_alive() for thread in ours)


def test_loaders_interleave_break_off_and_fail_without_falling_out_of_step(mode, tmp_path):
    write_samples(mode, tmp_path, 4)
    dataset = MeshDataset(tmp_path, [TURN, SubsampleMesh(5)], mode.dm)
    for step, batch in enumerate(MeshLoader(dataset, 2, prefetch=2)):
        assert numbers([batch, next(iter(MeshLoader(dataset)))]) == [[2 * step, 2 * step + 1], 0]
        mode.check(batch.cell_data["batch"].sum(), [5, 2][step])
    mode.once(lambda: [file.write_text("{") for file in dataset.paths[1].glob("*.json")])
    samples = iter(MeshLoader(dataset))
    assert next(samples).n_cells == 2
    with pytest.raises(MeshError, match="run_5"):
        next(samples)


@pytest.mark.ranks(2)
def test_one_ranks_compiler_does_not_disturb_its_thread(mode, tmp_path):
    """torch's flag for "is compiling" is one for all threads, and meshdp's checks depend on it."""
    write_samples(mode, tmp_path, 2)
    expected = list(MeshLoader(MeshDataset(tmp_path, [TURN, SubsampleMesh(5)])))
    loader = MeshLoader(MeshDataset(tmp_path, [TURN, SubsampleMesh(5)], mode.dm))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.compiler, "is_compiling", lambda: mode.rank == 0)
        samples = list(loader)
    for ours, right in zip(samples, expected, strict=True):
        mode.check_mesh(ours, right)


@pytest.mark.ranks(0)
def test_a_transform_with_a_parameter_sees_its_latest_value(mode, tmp_path):
    meshes, offset = write_samples(mode, tmp_path, 3), torch.zeros(2, requires_grad=True)
    for step, mesh in enumerate(MeshLoader(MeshDataset(tmp_path, TranslateMesh(offset)))):
        mode.check(mesh.points, meshes[step].points + step)
        offset.data += 1


def test_every_tensor_of_a_batch_goes_to_the_device():
    domain, meta = channel(), torch.device("meta")
    with pytest.MonkeyPatch.context() as patch:  # a tensor there has no ids to check
        patch.setattr("meshdp.core.cells.base.check_cells", lambda mesh: None)
        moved, table, (label, text) = moved_to(
            [domain, MeshToTensorDict()(Mesh(torch.eye(3))), (torch.ones(1), "a")], meta
        )
        tensors = [*MeshToTensorDict()(moved).values(True, True), table["points"], label]
    assert len(tensors) > 20 and {x.device for x in tensors} == {meta} and text == "a"


@pytest.mark.ranks(0, 3)
def test_one_ranks_error_in_the_users_code_is_raised_on_all(mode, tmp_path):
    write_samples(mode, tmp_path, 2)

    def fail(x):
        if mode.dm is None or mode.dm.get_local_rank() == 1:
            raise ZeroDivisionError("on one rank")
        return x

    class Own(MeshDataset):
        def __getitem__(self, index):
            return fail(super().__getitem__(index))

    sound, failing = (MeshDataset(tmp_path, x, mode.dm) for x in (TURN, [fail, CenterMesh()]))
    cases = (failing, {}), (sound, {"collate_fn": fail}), (Own(tmp_path, (), mode.dm), {})
    for choice in (True, None, False):
        for dataset, options in cases:
            with pytest.raises(ZeroDivisionError, match="on one rank"):
                list(MeshLoader(dataset, 1, prepare_ahead=choice, **options))
    with pytest.raises(ZeroDivisionError, match="on one rank"):
        failing[0]

    def fail_and_go_on(mesh):
        centred = CenterMesh()(mesh)
        return CenterMesh()(fail(centred)).repartition()

    with pytest.raises(ZeroDivisionError, match="on one rank"):
        list(MeshLoader(MeshDataset(tmp_path, fail_and_go_on, mode.dm), prepare_ahead=True))
    sound = MeshDataset(tmp_path, lambda mesh: mesh.repartition(), mode.dm)
    assert numbers(list(MeshLoader(sound, prepare_ahead=True))) == [0, 1]
