"""CUDA's fused attention operators by their formulas, with what each assumes of its operands."""

import math

import torch
from torch.backends import cuda
from torch.nn.attention import SDPBackend

aten, _HALVES = torch.ops.aten, (torch.float16, torch.bfloat16)


def _scores(q, k, bias, causal, scale):
    assert q.shape[3] % 8 == 0 and q.stride(3) == k.stride(3) == 1
    scores = q.float() @ k.float().mT * scale
    if bias is not None:
        assert bias.shape == scores.shape and all(n % 8 == 0 for n in bias.stride()[:3])
        scores += bias
    hidden = torch.ones_like(scores, dtype=torch.bool).triu(1)
    return scores.masked_fill(hidden, -math.inf) if causal else scores


def _forward(q, k, v, bias, causal, scale):
    scores = _scores(q, k, bias, causal, scale)
    return (scores.softmax(3) @ v.float()).to(q.dtype), scores.logsumexp(3)


def _backward(gradient, q, k, v, out, log_sums, bias, causal, scale):
    assert log_sums.is_contiguous() and log_sums.dtype == torch.float32
    sums, gradient = log_sums.flatten(2)[..., : q.shape[2], None], gradient.float()
    weights = (_scores(q, k, bias, causal, scale) - sums).exp()
    pulls = weights * (gradient @ v.float().mT - (gradient * out).sum(3, keepdim=True)) * scale
    found = pulls @ k.float(), pulls.mT @ q.float(), weights.mT @ gradient
    return tuple(x.to(q.dtype) for x in found)


def _unused(n):
    return (torch.zeros(()) for _ in range(n))


def _flash(q, k, v, dropout=0.0, causal=False, debug=False, *, scale):
    assert q.dtype in _HALVES and not (causal and q.shape != k.shape)  # it would align the ends
    return *_forward(q, k, v, None, causal, scale), *_unused(2), 0, 0, *_unused(3)


def _flash_backward(*args, scale):
    return _backward(*args[:6], None, args[11], scale)


def _cudnn(q, k, v, bias, has_sums, dropout=0.0, causal=False, debug=False, *, scale):
    out, log_sums, *rest = _flash(q, k, v, dropout, causal, scale=scale)
    return out, log_sums[..., None], *rest


def _cudnn_backward(*args, scale):
    assert args[0].stride() == args[4].stride()
    return _backward(*args[:6], None, args[14], scale)


def _efficient(q, k, v, bias, has_sums, dropout=0.0, causal=False, *, scale):
    out, log_sums = _forward(q, k, v, bias, causal, scale)
    return out, torch.nn.functional.pad(log_sums, (0, -q.shape[2] % 32)), *_unused(2)


def _efficient_backward(gradient, q, k, v, bias, out, log_sums, *rest, scale):
    assert log_sums.shape[2] % 32 == 0
    if q.dtype in _HALVES:  # the kernel takes the stride of a row to be that of (B, N, H, D)
        _, heads, _, width = out.shape
        padded = torch.empty(0, dtype=out.dtype).set_(out.untyped_storage())
        padded = torch.cat([padded, padded.new_zeros(heads * out.numel())])
        strides = *out.stride()[:2], heads * width, 1
        out = padded.as_strided(out.shape, strides, out.storage_offset())
    causal = len(rest) > 4 and rest[4]
    return *_backward(gradient, q, k, v, out, log_sums, bias, causal, scale), *_unused(1)


def _choice(q, k, v, mask=None, dropout=0.0, causal=False, **options):
    is_half = q.dtype in _HALVES
    kernels = {
        SDPBackend.FLASH_ATTENTION: is_half and cuda.flash_sdp_enabled(),
        SDPBackend.EFFICIENT_ATTENTION: q.itemsize < 8 and cuda.mem_efficient_sdp_enabled(),
        SDPBackend.CUDNN_ATTENTION: is_half and cuda.cudnn_sdp_enabled(),
    }
    return next((kernel for kernel, fits in kernels.items() if fits), SDPBackend.MATH).value


OPERATORS = {
    aten._fused_sdp_choice.default: _choice,
    aten._scaled_dot_product_flash_attention.default: _flash,
    aten._scaled_dot_product_flash_attention_backward.default: _flash_backward,
    aten._scaled_dot_product_cudnn_attention.default: _cudnn,
    aten._scaled_dot_product_cudnn_attention_backward.default: _cudnn_backward,
    aten._scaled_dot_product_efficient_attention.default: _efficient,
    aten._scaled_dot_product_efficient_attention_backward.default: _efficient_backward,
}
