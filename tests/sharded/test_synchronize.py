import copy

import pytest
import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.checkpoint import checkpoint

import meshdp
from meshdp.training import synchronize

pytestmark = pytest.mark.rounds("matrix products")


class Network(nn.Module):
    """Its blocks are used on sharded rows, on pooled ones, twice, and not at all."""

    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(4, 4), nn.GELU(), nn.LayerNorm(4)) for _ in range(15)
        )
        self.unused = nn.Linear(2, 2)

    def forward(self, x):
        x = x + checkpoint(self.blocks[3], x, use_reentrant=False)
        for block in self.blocks:
            x = x + block(x)
        return self.blocks[0](x.mean(0)).sin().sum()


def test_ranks_start_alike_and_sum_in_a_few_buckets(mode):
    x = torch.randn(9, 4, dtype=torch.float64).to(mode.device)
    model = copy.deepcopy(reference := Network().to(mode.device, torch.float64))
    nn.init.constant_(model.unused.bias, 1) if mode.rank else None
    assert synchronize(synchronize(model, mode.dm), mode.dm) is model
    mode.check(model.unused.bias, reference.unused.bias, 0)
    for _ in range(2):
        loss = copy.deepcopy(model)(mode.shard(x)) * 0 + model(mode.shard(x))
        with meshdp.traffic() as sent:
            loss.backward()
        reference(x).backward()
        assert sent.rounds <= 8
    for ours, theirs in zip(model.blocks.parameters(), reference.blocks.parameters()):
        mode.check(ours.grad, theirs.grad)
    assert model.unused.weight.grad is None
    seconds = []
    for net, rows in ((model, mode.shard(x)), (reference, x)):
        weight = net.blocks[7][0].weight
        (first,) = torch.autograd.grad(net(rows), weight, create_graph=True)
        seconds += torch.autograd.grad(first.square().sum(), weight)
    mode.check(*seconds, 1e-10)


@pytest.mark.ranks(4)
def test_together_with_data_parallelism(mode):
    grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "mesh"))
    samples, reference = torch.randn(2, 9, 4, dtype=torch.float64), Network().double()
    del reference.unused
    model = copy.deepcopy(reference)
    model.blocks[0][0].bias.data += mode.rank
    parallel = nn.parallel.DistributedDataParallel(
        synchronize(model, grid), process_group=grid["data"].get_group()
    )
    parallel(meshdp.shard_tensor(samples[grid["data"].get_local_rank()], grid["mesh"])).backward()
    (sum(map(reference, samples)) / 2).backward()
    for ours, theirs in zip(model.parameters(), reference.parameters()):
        mode.check(ours.grad, theirs.grad)
