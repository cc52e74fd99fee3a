"""Starting ranks, and what happens when one of them fails."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import meshdp
from meshdp.errors import RankError

pytestmark = pytest.mark.slow


def is_running(pid):
    status = Path(f"/proc/{pid}/status")
    try:
        return "zombie" not in status.read_text()
    except OSError:
        return False


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_launch_returns_rank_zeros_result():
    offset = 10

    def job(dm, x, labels):
        return dm.size(), meshdp.shard_tensor(x, dm).mean().item() + offset, labels

    labels = torch.tensor([7, 65535], dtype=torch.uint16)  # torch's own pickle of it doesn't load
    *found, returned = meshdp.launch(job, 2, torch.tensor([1.0, 2.0, 9.0]), labels)
    assert found == [2, 14]
    assert (returned.dtype, returned.tolist()) == (torch.uint16, [7, 65535])


@pytest.mark.parametrize("fault", ["raises", "is killed"])
def test_a_failed_rank_is_named_and_the_others_stop(fault, tmp_path):
    def job(dm):
        x = meshdp.shard_tensor(torch.ones(4), dm)
        (tmp_path / str(os.getpid())).touch()
        x.sum()
        if dm.get_rank() == 1 and fault == "raises":
            raise ZeroDivisionError("no luck")
        if dm.get_rank() == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        x.sum() if fault == "is killed" else time.sleep(3600)

    with pytest.raises(ZeroDivisionError if fault == "raises" else RankError, match="rank 1 of 2"):
        meshdp.launch(job, 2)
    assert [is_running(file.name) for file in tmp_path.iterdir()] == [False, False]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_rank_outlives_its_parent(how, tmp_path):
    script = (
        "import meshdp, os, pathlib, signal, sys, time\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "def job(dm, folder):\n"
        "    pathlib.Path(folder, str(os.getpid())).touch()\n"
        "    time.sleep(3600)\n"
        "meshdp.launch(job, 2, sys.argv[1])\n"
    )
    parent = subprocess.Popen([sys.executable, "-c", script, tmp_path], stderr=subprocess.DEVNULL)
    try:
        wait_until(lambda: len(list(tmp_path.iterdir())) == 2)
        parent.send_signal(how)
        assert parent.wait(60) != 0
        wait_until(lambda: not any(is_running(file.name) for file in tmp_path.iterdir()), 30)
    finally:
        parent.kill()


def test_import_is_silent_and_lazy_and_init_works_alone():
    script = (
        "import sys, meshdp\n"
        "assert 'torch' not in sys.modules\n"
        "import torch\n"
        "dm = meshdp.init()\n"
        "mesh = meshdp.Mesh(torch.eye(3), [[0, 1, 2]]).shard(dm)\n"
        "assert dm.size() == 1 and mesh.is_sharded and mesh.points[mesh.cells].sum() == 3\n"
        "meshdp.read, meshdp.primitives, meshdp.datapipes\n"
        "assert not {'warp', 'vtkmodules', 'pyvista', 'trimesh', 'matplotlib'} & set(sys.modules)\n"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (run.returncode, run.stdout, run.stderr) == (0, "", "")


def test_bad_rank_counts_are_refused():
    with pytest.raises(ValueError, match="ranks must be at least 1"):
        meshdp.launch(print, 0)
