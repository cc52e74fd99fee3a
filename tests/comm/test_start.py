"""Joining the tasks of a launcher, and failing clearly where that can't be done."""

import json
import os
import time
from unittest import mock

import pytest
import torch
import torch.distributed as dist

import meshdp
from meshdp import MeshError
from meshdp.cli import _main, main
from meshdp.core import this_task
from meshdp.core.comm import group_of
from meshdp.errors import RankError
from tests.cli.test_process import start
from tests.harness.shapes import square

pytestmark = pytest.mark.slow

LAUNCHERS = {
    "srun": lambda rank: {
        "SLURM_PROCID": rank,
        "SLURM_LOCALID": rank,
        "SLURM_STEP_NUM_TASKS": "2",
        "SLURM_STEP_NUM_NODES": "1",
        "SLURM_JOB_ID": "7",
        "SLURM_STEP_ID": "0",
    },
    "Open MPI": lambda rank: {
        "OMPI_COMM_WORLD_RANK": rank,
        "OMPI_COMM_WORLD_LOCAL_RANK": rank,
        "OMPI_COMM_WORLD_SIZE": "2",
        "OMPI_COMM_WORLD_LOCAL_SIZE": "2",
        "PMIX_NAMESPACE": "a/b@1",
    },
    "MPICH": lambda rank: {
        "PMI_RANK": rank,
        "MPI_LOCALRANKID": rank,
        "PMI_SIZE": "2",
        "MPI_LOCALNRANKS": "2",
    },
}


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_the_tasks_of_a_launcher_join(launcher, tmp_path):
    meshdp.write(square(cell_data={"p": [3.0, 5]}), path := tmp_path / "square.mdp")
    argv = "-m", "meshdp", "forces", str(path), "--pressure", "p", "--json", "--timeout", "60"
    tasks = [start(*argv, TMPDIR=str(tmp_path), **LAUNCHERS[launcher](rank)) for rank in "01"]
    (first, errors), (second, _) = (task.communicate() for task in tasks)
    assert [task.returncode for task in tasks] == [0, 0], errors
    assert json.loads(first)["force"] == [0, 0, -4] and second == ""


def test_where_tasks_on_several_hosts_meet():
    variables = LAUNCHERS["srun"]("1") | {"SLURM_STEP_NUM_NODES": "2"}
    with mock.patch.dict(os.environ, variables, SLURM_STEP_NODELIST="r[1-2]gpu[07-09,12],cpu3"):
        assert not this_task().is_on_one_host and this_task().meeting_place()[0] == "r1gpu07"
        with mock.patch.dict(os.environ, MASTER_ADDR="first", MASTER_PORT="5"):
            assert this_task().meeting_place() == ("first", 5)
    with (
        mock.patch.dict(os.environ, LAUNCHERS["MPICH"]("1"), MPI_LOCALNRANKS="1"),
        pytest.raises(MeshError, match="set MASTER_ADDR"),
    ):
        this_task().meeting_place()
    with mock.patch.dict(os.environ, SLURM_PROCID="0", SLURM_NTASKS="8"):
        assert this_task() is None  # a batch script, and not a step


def test_a_failure_to_start_is_reported_by_any_rank(capsys, monkeypatch):
    monkeypatch.setattr(_main, "_PATIENCE_SECONDS", 0)
    with (
        mock.patch.dict(os.environ, RANK="1", LOCAL_RANK="1", WORLD_SIZE="2"),
        mock.patch.multiple(torch.cuda, is_available=lambda: True, device_count=lambda: 1),
    ):
        assert main(["info", "a.vtp", "--device", "cuda"]) == 1
    assert "needs GPU 1, but its machine has only 1" in capsys.readouterr().err


@pytest.mark.ranks(2)
def test_cuda_on_an_existing_group_takes_the_gpu(mode):
    chosen = []
    cuda = {"is_available": lambda: True, "device_count": lambda: 2, "set_device": chosen.append}
    with mock.patch.multiple(torch.cuda, **cuda, current_device=lambda: chosen[-1]):
        group = group_of(meshdp.init(device="cuda"))
    assert chosen[0] == mode.rank and group.device == torch.device("cuda", mode.rank)
    assert group.sum(1) == 2 and group_of(mode.dm) is mode.group


@pytest.mark.ranks(2)
def test_running_out_of_memory_is_not_lost_contact(mode):
    error = torch.OutOfMemoryError("CUDA out of memory")
    with (
        mock.patch.object(dist.ProcessGroup, "recv", side_effect=error),
        pytest.raises(MemoryError, match="ran out of memory during all_gather"),
    ):
        mode.group.barrier()


def test_launch_takes_a_timeout():
    def slow_reader(dm):
        return group_of(dm).once(lambda: time.sleep(60))

    with pytest.raises(RankError, match="Timed out"):
        meshdp.launch(slow_reader, 2, timeout=3)
