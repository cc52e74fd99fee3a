"""The rules that NCCL adds to gloo's."""

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from meshdp.core.comm import Pattern, exchange, group_of
from tests.harness.standin import nccl


@pytest.mark.ranks(3)
@pytest.mark.devices("standin", "cuda", why="gloo has no such rule")
def test_the_first_exchange_on_a_users_group_may_leave_a_rank_out(mode):
    group = group_of(DeviceMesh.from_group(dist.new_group([0, 1, 2]), mode.device.type))
    counts = torch.tensor([[0, 2, 0], [0, 0, 0], [0, 0, 0]])
    rows = torch.full((int(counts[mode.rank].sum()),), 7.0, device=mode.device)
    arrived = exchange(group, rows, Pattern.from_counts(counts, mode.rank))
    assert arrived.tolist() == ([7.0, 7.0] if mode.rank == 1 else [])


@pytest.mark.ranks(3)
@pytest.mark.devices("standin", why="it lists the calls")
def test_all_neighbours_messages_are_posted_together(mode):
    rows, everyone = torch.full((3,), mode.rank, device=mode.device), torch.ones(3, 3).long()
    nccl.batches.clear()
    assert exchange(mode.group, rows, Pattern.from_counts(everyone, mode.rank)).tolist() == [
        0,
        1,
        2,
    ]
    assert [len(peers) for peers in nccl.batches] == [4]
