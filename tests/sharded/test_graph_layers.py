"""PyTorch Geometric's layers and utilities, unchanged, on shards."""

import warnings

import pytest
import torch
from torch import nn

import meshdp
from meshdp import ShardTensor, primitives

pytestmark = [pytest.mark.ranks(2, 3), pytest.mark.rounds("matrix products")]

if not hasattr(torch.jit, "script"):  # newer torch has none, and PyG 2.8 calls it when imported
    torch.jit.script = lambda x: x


def graph(mode, n, width):
    """Features and two-way edges in the order of their targets: sharded, and then dense."""
    mesh = primitives.torus(n_major=n, n_minor=n * 4 // 5).repartition()
    edges = torch.stack(mesh.get_point_to_points_adjacency().expand_to_pairs()).flip(0)
    x, sizes = torch.randn(mesh.n_points, width, dtype=torch.float64), mode.sizes(mesh.n_points, 2)
    counts = [int(part.sum()) for part in edges[1].bincount().split(sizes)]
    dense = x.to(mode.device, copy=True).requires_grad_(), edges.to(mode.device)
    return (mode.leaf(x, sizes), mode.shard(edges.T, counts).T), dense


def test_layers_stay_sharded_and_send_little(mode):
    from torch_geometric import nn as layers

    n = 8
    ours, dense = graph(mode, 250 if mode.ranks == 2 else 100, n)
    with meshdp.traffic() as by_hand:
        x, (sources, targets) = ours
        torch.autograd.grad(torch.zeros_like(x).index_add(0, targets, x[sources]).sum(), x)
    for layer in (
        layers.GCNConv(n, n),
        layers.SAGEConv(n, n),
        layers.GATv2Conv(n, n // 2, heads=2),
        layers.GINConv(nn.Linear(n, n)),
        layers.EdgeConv(nn.Linear(2 * n, n)),
    ):
        parameters, found = [*layer.to(mode.device, torch.float64).parameters()], []
        for x, edges in (dense, ours):
            with meshdp.traffic() as sent, warnings.catch_warnings():
                warnings.filterwarnings("error", ".*every rank")
                y = layer(x, edges)
                found.append([y, *torch.autograd.grad(y.sin().sum(), [x, *parameters])])
        assert isinstance(y, ShardTensor)
        for expected, actual in zip(*found):
            mode.check(actual, expected, 1e-9, scale=max(float(expected.detach().abs().max()), 1))
        assert mode.group.sum(sent.bytes_sent) <= 3 * mode.group.sum(by_hand.bytes_sent), layer


def test_attributes_follow_their_edges(mode):
    from torch_geometric import nn as layers

    (x, edges), dense = graph(mode, 10, 3)
    weights = torch.rand(edges.shape[1], dtype=torch.float64).to(mode.device)
    gcn, gat = (
        layer.to(mode.device, torch.float64)
        for layer in (layers.GCNConv(3, 2), layers.GATv2Conv(3, 2, edge_dim=1))
    )
    for given in (weights, mode.shard(weights)):
        for layer in (gcn, gat):
            mode.check(layer(x, edges, given), layer(*dense, weights))
    shown = (
        gat(*inputs, weights, return_attention_weights=True)[1] for inputs in ((x, edges), dense)
    )
    for ours, theirs in zip(*shown):
        mode.check(ours, theirs)


def test_utilities_give_the_dense_result_in_shards(mode):
    from torch_geometric import utils

    edges, values = torch.randint(9, (2, 40)), torch.randn(40, 2, dtype=torch.float64)
    for call in (
        lambda e, x: [utils.scatter(x, e[0], 0, 9, how) for how in ("sum", "mean", "max", "mul")],
        lambda e, x: [utils.softmax(x, e[1]), utils.degree(e[0], 9)],
        utils.add_self_loops,
        utils.coalesce,
        utils.to_undirected,
    ):
        found = call(mode.shard(edges.T).T, mode.shard(values))
        for ours, theirs in zip(found, call(edges, values), strict=True):
            assert isinstance(ours, ShardTensor)
            mode.check(ours, theirs)


def test_a_long_plain_result_warns_once_with_its_line(mode):
    x, ids = mode.shard(torch.ones(3000)), mode.shard(torch.arange(3000) // 2)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            whole = torch.zeros(1500).index_add_(0, ids, x)
        torch.zeros(3).index_add_(0, ids % 3, x)
        x.full_tensor()
    mode.check(whole, [2.0] * 1500)
    assert [(w.filename, "every rank" in str(w.message)) for w in caught] == [(__file__, True)]
