"""The transport over shared memory."""

import os
import signal
import socket
import time
from unittest import mock

import pytest
import torch

import meshdp
from meshdp.core.comm import Group, group_of, start_ring_step
from meshdp.core.comm.shared_memory import Inboxes
from meshdp.errors import RankError

pytestmark = pytest.mark.devices("cpu", why="the transport is for rows on the CPU")


@pytest.mark.ranks(2, 3)
def test_messages_larger_than_the_slots_cross_in_any_order(mode):
    before = Group.transport
    meshdp.init(transport="one_sided")
    try:
        sizes, source = (700_001, 3, 300_000), (mode.rank - 1) % mode.ranks
        steps = [start_ring_step(mode.group, torch.arange(n) + mode.rank, n) for n in sizes]
        for step, n in zip(steps[::-1], sizes[::-1]):
            assert torch.equal(step.wait(), torch.arange(n) + source)
    finally:
        Group.transport = before


@pytest.mark.ranks(2)
def test_other_hosts_and_gpus_are_refused(mode):
    with (
        mock.patch.object(socket, "gethostname", lambda: f"node{mode.rank}"),
        pytest.raises(meshdp.MeshError, match="one host"),
    ):
        Inboxes(mode.group)
    with (
        mock.patch.object(mode.group, "device", torch.device("cuda")),
        pytest.raises(meshdp.MeshError, match="on the CPU"),
    ):
        Inboxes(mode.group)


@pytest.mark.ranks(2)
def test_a_rank_sleeps_until_its_timeout(mode):
    with mock.patch.object(mode.group, "timeout", 0.5):
        inboxes = Inboxes(mode.group)
    began = time.thread_time()
    with pytest.raises(RuntimeError, match=r"didn't answer for 0\.5 s"):
        inboxes.start(False, 1 - mode.rank, torch.empty(1), 0, 4).wait()
    assert time.thread_time() - began < 0.25


@pytest.mark.slow
def test_a_killed_rank_is_noticed_and_leaves_nothing(tmp_path):
    def job(dm):
        group = group_of(meshdp.init(transport="one_sided"))
        if group.rank:
            os.kill(os.getpid(), signal.SIGKILL)
        try:
            start_ring_step(group, torch.ones(1), 1).wait()
        except RankError as error:
            (tmp_path / "seen").write_text(str(error))

    with pytest.raises(RankError, match="killed"):
        meshdp.launch(job, 2)
    assert "rank 1 has ended" in (tmp_path / "seen").read_text()
    assert not [name for name in os.listdir("/dev/shm") if "meshdp" in name]
