"""Each entry of the op table against dense torch: values, gradients and second gradients."""

import inspect

import pytest
import torch

from meshdp import ShardTensor
from tests.sharded.op_table import OPS, OTHER_LAYOUT, PLAIN, operands

pytestmark = [
    pytest.mark.ranks(2, 3),
    pytest.mark.filterwarnings("ignore:Using torch.cross without"),
]


def evaluate(op, inputs):
    results = op(*inputs)
    results = [results] if isinstance(results, torch.Tensor) else list(results)
    variables = [x for x in inputs if x.requires_grad]
    loss = sum((y.double() + i).sin().sum() for i, y in enumerate(results) if y.requires_grad)
    if not isinstance(loss, torch.Tensor):
        return results, [], []
    first = torch.autograd.grad(loss, variables, create_graph=True, allow_unused=True)
    penalty = sum(g.square().sum() for g in first if g is not None)
    return results, first, torch.autograd.grad(penalty, variables, allow_unused=True)


def inputs_for(mode, name, variant, grad):
    values = operands()
    dense, sharded = [], []
    for key in inspect.signature(OPS[name]).parameters:
        x = values[key].to(mode.device)
        wanted = grad and x.is_floating_point()
        dense.append(x.clone().requires_grad_(wanted))
        ours = x if key in PLAIN else mode.shard(x, variant=variant + (key in OTHER_LAYOUT))
        sharded.append(ours.requires_grad_(wanted))
    return dense, sharded


def check_all(mode, actual, expected):
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected):
        assert (ours is None) == (theirs is None)
        if theirs is not None:
            assert ours.dtype == theirs.dtype
            mode.check(ours, theirs, 1e-11 if ours.dtype == torch.float64 else None)


@pytest.mark.parametrize("name", OPS)
def test_op_matches_dense(mode, name):
    for variant in (0, 2) if mode.ranks == 3 else (0,):
        dense, sharded = inputs_for(mode, name, variant, grad=True)
        actual, expected = evaluate(OPS[name], sharded), evaluate(OPS[name], dense)
        for ours, theirs in zip(actual, expected):
            check_all(mode, ours, theirs)
        for x, gradient in zip([x for x in sharded if x.requires_grad], actual[1]):
            if gradient is not None:
                assert type(gradient) is type(x)
                assert not isinstance(x, ShardTensor) or gradient.shard_sizes == x.shard_sizes


@pytest.mark.ranks(3)
@pytest.mark.parametrize("name", OPS)
def test_op_in_inference_mode(mode, name):
    dense, sharded = inputs_for(mode, name, 3, grad=False)
    with torch.inference_mode():
        check_all(mode, evaluate(OPS[name], sharded)[0], evaluate(OPS[name], dense)[0])
