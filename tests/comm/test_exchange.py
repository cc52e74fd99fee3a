"""The ring step, the transports, reductions, agreed errors and the traffic counter."""

import os

import pytest
import torch
from torch.distributed.device_mesh import init_device_mesh

import meshdp
from meshdp.core.comm import (
    TRANSPORTS,
    Group,
    Pattern,
    agreed_pattern,
    exchange,
    start_ring_step,
)
from meshdp.core.comm.group import DEBUG_VARIABLE
from meshdp.errors import MeshError, RankError

pytestmark = pytest.mark.ranks(2, 3)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_every_transport_delivers_in_rank_order(mode, transport):
    if transport == "one_sided" and mode.device.type != "cpu":
        pytest.skip("it is for rows on the CPU")
    before = Group.transport
    meshdp.init(device=mode.device.type, transport=transport)
    try:
        assert mode.group.transport == transport
        for seed, dtype in enumerate((torch.int16, torch.uint32, torch.complex64, torch.bool)):
            generator = torch.Generator().manual_seed(seed)
            counts = torch.randint(3, (mode.ranks, mode.ranks), generator=generator)
            labels = torch.arange(mode.ranks**2).view_as(counts) % (
                2 if dtype == torch.bool else 99
            )
            rows = labels[mode.rank].repeat_interleave(counts[mode.rank]).to(mode.device, dtype)
            with meshdp.traffic() as sent:
                got = exchange(mode.group, rows, Pattern.from_counts(counts, mode.rank))
            expected = labels[:, mode.rank].repeat_interleave(counts[:, mode.rank])
            assert got.tolist() == expected.to(dtype).tolist()
            remote = counts[mode.rank].index_fill(0, torch.tensor(mode.rank), 0)
            assert sent.bytes_sent == remote.sum() * dtype.itemsize
            assert sent.messages == remote.count_nonzero()
        x = mode.leaf(torch.arange(7.0))
        x[mode.shard(torch.tensor([6, 6, 0, 3, 1]))].sum().backward()
        mode.check(x.grad, [1.0, 1, 0, 1, 0, 0, 2])
    finally:
        Group.transport = before


def test_bad_start_up_options_are_refused(mode):
    with pytest.raises(ValueError, match="smoke"):
        meshdp.init(transport="smoke")
    with pytest.raises(ValueError, match="disagree on the transport"):
        meshdp.init(device=mode.device.type, transport=TRANSPORTS[mode.rank % 3])
    with pytest.raises(ValueError, match="tpu"):
        meshdp.init(device="tpu")


def test_ring_steps_overlap(mode):
    rows = torch.full((mode.rank, 2), mode.rank, device=mode.device)
    sources = [(mode.rank - shift) % mode.ranks for shift in (1, 2)]
    steps = [start_ring_step(mode.group, rows, n, shift) for shift, n in enumerate(sources, 1)]
    for step, source in zip(steps[::-1], sources[::-1]):
        assert step.wait().tolist() == [[source, source]] * source


@pytest.mark.ranks(2, 3, 4)
def test_counts_reach_their_ranks(mode):
    ranks = range(mode.ranks)
    pattern, notes = agreed_pattern(mode.group, [100 * mode.rank + r for r in ranks], -mode.rank)
    assert pattern.receive == tuple(100 * r + mode.rank for r in ranks) and pattern.moves
    assert notes[:, 0].tolist() == [-r for r in ranks]
    values = ["x" * 70 * r for r in ranks]
    assert mode.group.all_gather_objects(values[mode.rank]) == values


def test_a_warm_halo_exchange_has_a_message_for_each_neighbour(mode):
    mesh = meshdp.primitives.torus(n_major=64, n_minor=32, device_mesh=mode.dm).repartition()
    ends, cells = (torch.tensor(x.shard_sizes).cumsum(0) for x in (mesh.points, mesh.cells))
    owners = torch.bucketize(mode.full(mesh.cells), ends, right=True)
    users = torch.bucketize(torch.arange(mesh.n_cells), cells, right=True)
    neighbours = set(users[(owners == mode.rank).any(1)].tolist()) - {mode.rank}
    mesh.points[mesh.cells]
    with meshdp.traffic() as sent:
        mesh.points[mesh.cells]
    assert (sent.messages, sent.rounds) == (len(neighbours), 1)
    with meshdp.traffic() as sent:
        mode.check(mesh.enclosed_volume, 2 * torch.pi**2 * 0.3**2, 0.01)
    assert sent.rounds <= 16


@pytest.mark.parametrize("n", [2, 50_000])
def test_reductions_keep_nan_and_booleans(mode, n):
    x = torch.full((n,), float(mode.rank), device=mode.device)
    x[0] = torch.nan if mode.rank == 1 else 0
    for op, value in (("max", mode.ranks - 1), ("min", 0), ("sum", sum(range(mode.ranks)))):
        mode.check(mode.group.all_reduce(x, op), [torch.nan] + [value] * (n - 1), same_bits=False)
    flags = mode.group.all_reduce(torch.ones(n, dtype=torch.bool, device=mode.device))
    assert flags.view(torch.uint8).unique().tolist() == [1]


def test_one_ranks_error_is_raised_on_all(mode):
    with pytest.raises(OSError, match="disk of rank 1"), mode.group.agreed():
        if mode.rank >= 1:
            raise OSError(f"disk of rank {mode.rank}")
    assert mode.group.sum(1) == mode.ranks


def test_debug_switch_names_different_collectives(mode):
    x, ids = mode.shard(torch.arange(6.0)), mode.shard(torch.tensor([5, 0, 1]))
    os.environ[DEBUG_VARIABLE] = "1"
    try:
        assert x[ids].sum() == 6
        with pytest.raises(RankError, match=r"different collectives.*rank 1.*test_exchange.py"):
            x.sum() if mode.rank == 0 else x.full_tensor()
    finally:
        del os.environ[DEBUG_VARIABLE]


@pytest.mark.ranks(4)
def test_one_dimension_of_a_larger_device_mesh(mode):
    grid = init_device_mesh(mode.device.type, (2, 2), mesh_dim_names=("data", "domain"))
    sample = grid["data"].get_local_rank()
    x = meshdp.shard_tensor(torch.arange(5.0) + 10 * sample, grid["domain"])
    assert x.flip(0).full_tensor().tolist() == [10 * sample + i for i in (4, 3, 2, 1, 0)]
    with pytest.raises(MeshError, match="1-D"):
        meshdp.shard_tensor(torch.arange(5.0), grid)
    with pytest.raises(MeshError, match="different DeviceMeshes"):
        x + meshdp.shard_tensor(torch.arange(5.0), grid["data"])
