"""Ring attention against torch's dense attention."""

from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from meshdp import ShardTensor
from meshdp.core.tensor import attention_blocks as _attention, fused_attention
from meshdp.errors import UnsupportedOpError
from tests.harness.shapes import random_normal

pytestmark = pytest.mark.ranks(2, 3)


def compare(
    mode, sharded, n_queries=150, n_keys=171, dtype=torch.float64, autocast=False, **options
):
    """`sharded` says which of q, k and v are. Each is (sequence, batch, heads, width) at first."""
    shapes = (n_queries, 2, 3, 8), (n_keys, 2, 3, 8), (n_keys, 2, 3, 5)
    dense = [random_normal(*s, seed=i, dtype=dtype).to(mode.device) for i, s in enumerate(shapes)]
    ours = [
        mode.shard(x, variant=i) if n in sharded else x
        for i, (n, x) in enumerate(zip("qkv", dense))
    ]
    results = []
    for operands in (ours, dense):
        operands = [x.detach().requires_grad_() for x in operands]
        with torch.autocast(mode.device.type, torch.bfloat16, enabled=autocast):
            out = F.scaled_dot_product_attention(*(x.movedim(0, 2) for x in operands), **options)
        results.append((out, *torch.autograd.grad((out.to(dtype) + 1).square().sum(), operands)))
    assert isinstance(results[0][0], ShardTensor) == ("q" in sharded)
    for actual, expected in zip(*results):
        assert actual.dtype == expected.dtype
        assert 0.05 < expected.abs().max() < 200
        mode.check(actual, expected, 2e-2 if autocast else None)


@pytest.mark.parametrize("sharded", ["qkv", "q", "kv", "qv"])
@pytest.mark.rounds("matrix products")
def test_matches_dense(mode, sharded):
    with mock.patch.multiple(_attention, _CPU_TILE_SCORES=1, _GPU_TILE_SCORES=1):  # several tiles
        compare(mode, sharded)
        compare(mode, sharded, is_causal=True, scale=0.5)
        compare(mode, sharded, attn_mask=random_normal(2, 1, 1, 171).to(mode.device) > 0.3)
    compare(mode, sharded, 2, 2, attn_mask=random_normal(1, 2).to(mode.device))
    compare(mode, sharded, dtype=torch.float32)
    compare(mode, sharded, dtype=torch.float32, autocast=True)


@pytest.mark.devices("standin", "cuda", why="these are a GPU's kernels")
@pytest.mark.parametrize("kernel", ["efficient", "flash", "cudnn"])
def test_each_gpu_kernel_gives_the_gradient_in_half_precision(mode, kernel):
    """The efficient kernel reads its output as if that were stored as (B, N, H, D)."""
    dense = [random_normal(150, 6, 16, seed=i).to(mode.device) for i in range(4)]
    mask = random_normal(1, 150).to(mode.device) > 0.3

    def gradients(operands, **options):
        *leaves, weights = (x.detach().requires_grad_() for x in operands)
        out = F.scaled_dot_product_attention(*(x.movedim(0, 1) for x in leaves), **options)
        return out, *torch.autograd.grad((out.movedim(1, 0) * weights).sum(), leaves)

    for options in ({}, {"is_causal": True}, {"attn_mask": mask}):
        with (
            sdpa_kernel(getattr(SDPBackend, f"{kernel.upper()}_ATTENTION")),
            mock.patch.object(fused_attention, "aten", mock.Mock(wraps=torch.ops.aten)) as aten,
        ):
            found = gradients([mode.shard(x.bfloat16()) for x in dense], **options)
        for actual, expected in zip(found, gradients(dense, **options)):
            mode.check(actual, expected, 2e-2)
        calls = getattr(aten, f"_scaled_dot_product_{kernel}_attention_backward").call_count
        assert mode.group.sum(calls) > 0 or "attn_mask" in options


def test_equal_keys_give_the_mean_value(mode):
    values = mode.shard(torch.tensor([[1.0], [2.0], [9.0]]), [3, 0])
    huge = mode.shard(torch.full((3, 4), 3.0))
    mode.check(F.scaled_dot_product_attention(huge, huge, values), [[4.0]] * 3)


def test_a_query_with_no_key_gives_zero(mode):
    x = mode.leaf(random_normal(5, 4))
    hidden = torch.zeros(1, 5, dtype=torch.bool, device=mode.device)
    out = F.scaled_dot_product_attention(x, x, x, hidden)
    mode.check(out, torch.zeros(5, 4))
    mode.check(torch.autograd.grad(out.sum(), x)[0], torch.zeros(5, 4))


def test_sharded_batch_and_module(mode):
    x = random_normal(7, 5, 8).to(mode.device)
    mode.check(
        F.scaled_dot_product_attention(*[mode.shard(x)] * 3),
        F.scaled_dot_product_attention(x, x, x),
    )
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0).to(mode.device, torch.float64)
    results = [layer(y) for y in (mode.shard(x), x)]
    mode.check(*results)
    weight = layer.self_attn.in_proj_weight
    mode.check(*(torch.autograd.grad(y.sin().sum(), weight)[0] for y in results))


def test_unsupported_options_raise(mode):
    x = mode.shard(random_normal(6, 4))
    with pytest.raises(UnsupportedOpError, match="attn_mask"):
        F.scaled_dot_product_attention(x, x, x, torch.ones(6, 6, dtype=torch.bool))


@pytest.mark.ranks(2, 3)
def test_dropout_drops_weights_alike_on_any_split(mode):
    q, k = random_normal(2, 12, 4)
    weights, (queries, keys, eye) = (
        (q @ k.T / 2).softmax(1),
        (mode.leaf(x) for x in (q, k, torch.eye(12).double())),
    )
    out = F.scaled_dot_product_attention(queries, keys, eye, dropout_p=0.25)
    is_kept = mode.full(out) != 0
    mode.check(is_kept.double(), is_kept.double())  # holds the mask to the same bits in each mode
    assert 0.6 < is_kept.double().mean() < 0.9
    expected = (q.requires_grad_() @ k.requires_grad_().T / 2).softmax(1) * is_kept / 0.75
    mode.check(out, weights * is_kept / 0.75, same_bits=False)
    for ours, theirs in zip(
        *(
            torch.autograd.grad(y.sin().sum(), x)
            for y, x in ((out, (queries, keys)), (expected, (q, k)))
        )
    ):
        mode.check(ours, theirs, same_bits=False)


@pytest.mark.parametrize("shape", [(12, 2, 8), (12, 8)])
@pytest.mark.rounds("dropout, whose dense stream differs")
def test_a_default_encoder_layer_trains(mode, shape):
    x = mode.shard(random_normal(*shape, dtype=torch.float32))
    for batch_first in (False, True):
        layer, losses = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first), []
        optimizer = torch.optim.Adam(layer.to(mode.device).parameters(), 0.1)
        for _ in range(6):
            optimizer.zero_grad()
            losses.append(layer(x).square().mean())
            losses[-1].backward()
            optimizer.step()
        assert losses[-1] < 0.5 * losses[0]


class LargestTensor(TorchDispatchMode):
    numel = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if type(result) is torch.Tensor and not result.is_meta:
            self.numel = max(self.numel, result.numel())
        return result


@pytest.mark.ranks(2)
def test_scores_are_never_held_whole(mode):
    if mode.device.type != "cpu":
        pytest.skip("tiles are larger on a GPU")
    x = mode.leaf(random_normal(4400, 2, dtype=torch.float32))
    with LargestTensor() as largest:
        F.scaled_dot_product_attention(x, x, x).sum().backward()
    assert largest.numel <= 1 << 20 < 2200**2
