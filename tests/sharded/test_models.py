"""Ordinary nn modules on sharded rows."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.harness.shapes import random_normal

pytestmark = pytest.mark.ranks(2, 3)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.message = nn.Sequential(nn.Linear(8, 6), nn.GELU(), nn.Linear(6, 4), nn.LayerNorm(4))
        self.norm = nn.BatchNorm1d(4)

    def forward(self, x, edges):
        messages = self.message(x[edges].flatten(1))
        y = x + torch.zeros_like(x).index_add_(0, edges[:, 1], messages.to(x.dtype))
        return self.norm(y) + y.softmax(0)


def graph(mode, dtype):
    edges = torch.randint(13, (30, 2), generator=torch.Generator().manual_seed(0))
    return random_normal(13, 4, dtype=dtype).to(mode.device), edges.to(mode.device)


@pytest.mark.parametrize("how", ["plain", "checkpoint", "reentrant", "autocast"])
@pytest.mark.rounds("matrix products")
def test_parameters_get_the_dense_gradient(mode, how):
    dtype = torch.float32 if how == "autocast" else torch.float64
    x, edges = graph(mode, dtype)
    dense = Block().to(mode.device, dtype)
    ours, losses = copy.deepcopy(dense), []
    for model, inputs in (
        (ours, (mode.leaf(x), mode.shard(edges))),
        (dense, (x.requires_grad_(), edges)),
    ):
        with torch.autocast(mode.device.type, torch.bfloat16, enabled=how == "autocast"):
            if how in ("checkpoint", "reentrant"):
                y = checkpoint(model, *inputs, use_reentrant=how == "reentrant")
            else:
                y = model(*inputs)
            losses.append(F.mse_loss(y, x.detach().cos()))
        losses[-1].backward()
    tolerance = 2e-2 if how == "autocast" else 1e-11
    mode.check(*losses, tolerance)
    mode.check(ours.norm.running_var, dense.norm.running_var, tolerance)
    size = max(float(p.grad.abs().max()) for p in dense.parameters())
    for a, b in zip(ours.parameters(), dense.parameters()):
        assert type(a.grad) is torch.Tensor
        mode.check(a.grad, b.grad, tolerance, size)


def test_checkpointing_replays_dropout(mode):
    x = mode.leaf(torch.ones(40, dtype=torch.float64))
    y = checkpoint(lambda x: F.dropout(x, 0.5) * x, x, use_reentrant=False)
    y.sum().backward()
    assert mode.full(y).unique().tolist() == [0, 2]
    mode.check(x.grad, 2 * y)
