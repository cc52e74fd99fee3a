"""torch's fused attention kernels, which are private: the public call hides the sums of weights.

Operands are `(1, H, N, D)`, with one width D. A mask is an additive `(1, H, 1, M)`. Each kernel's
backward takes any output and sums, so those of all blocks together give one block's gradient.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend

aten = torch.ops.aten
_ANY: Any = None  # for the arguments that only nested tensors use


def laid_out(x: Tensor, width: int) -> Tensor:
    """`(H, N, D)` as an operand of that width.

    A GPU's are stored as `(1, N, H, D)`. The efficient kernel's backward assumes so of `out` in
    half precision, whatever its strides say.
    """
    if x.is_cpu:
        return F.pad(x, (0, width - x.shape[2]))[None].contiguous()
    out = (x.new_empty if width == x.shape[2] else x.new_zeros)(1, x.shape[1], len(x), width)
    out[0, :, :, : x.shape[2]] = x.transpose(0, 1)
    return out.transpose(1, 2)


def gpu_kernel(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> SDPBackend:
    """The one that torch would train with, within what `sdpa_kernel` allows."""
    with torch.inference_mode(False), torch.enable_grad():
        operands = (x if x.is_inference() else x.detach().requires_grad_() for x in (q, k, v))
        return SDPBackend(aten._fused_sdp_choice(*operands, None, 0.0, causal))


def _kernel(q: Tensor, k: Tensor, v: Tensor, mask: Any, causal: bool) -> SDPBackend:
    """Only the efficient kernel takes a mask, and any causal block that is not square."""
    if mask is not None or (causal and q.shape != k.shape):
        return SDPBackend.EFFICIENT_ATTENTION
    return gpu_kernel(q, k, v, causal)


def _bias(mask: Tensor | None, q: Tensor) -> Any:
    """The efficient kernel takes a row for each query, and strides that are multiples of 16."""
    if mask is None:
        return None
    n = mask.shape[3]
    return F.pad(mask, (0, -n % 16))[..., :n].expand(-1, -1, q.shape[2], -1)


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Any, causal: bool, scale: float
) -> tuple[Tensor, Tensor]:
    """The output, and the log of each query's sum of weights, as `(1, H, N)`."""
    if q.is_cpu:
        return aten._scaled_dot_product_flash_attention_for_cpu(
            q, k, v, 0.0, causal, attn_mask=mask, scale=scale
        )
    kernel, options = _kernel(q, k, v, mask, causal), {"is_causal": causal, "scale": scale}
    if kernel == SDPBackend.FLASH_ATTENTION:
        found = aten._scaled_dot_product_flash_attention(q, k, v, **options)
    elif kernel == SDPBackend.CUDNN_ATTENTION:
        found = aten._scaled_dot_product_cudnn_attention(q, k, v, None, True, **options)
    else:
        bias = _bias(mask, q)
        found = aten._scaled_dot_product_efficient_attention(q, k, v, bias, True, **options)
    return found[0], found[1].flatten(2)[..., : q.shape[2]]


def attend_backward(
    gradient: Tensor,
    out: Tensor,
    log_sums: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Any,
    causal: bool,
    scale: float,
) -> Any:
    """The gradients of q, k and v."""
    if q.is_cpu:
        return aten._scaled_dot_product_flash_attention_for_cpu_backward(
            gradient, q, k, v, out, log_sums, 0.0, causal, attn_mask=mask, scale=scale
        )
    kernel, first = _kernel(q, k, v, mask, causal), (gradient, q, k, v)
    lengths = _ANY, _ANY, q.shape[2], k.shape[2]
    seed = q.new_zeros(2, dtype=torch.int64)  # for dropout, of which there is none
    if kernel == SDPBackend.FLASH_ATTENTION:
        return aten._scaled_dot_product_flash_attention_backward(
            *first, out, log_sums.contiguous(), *lengths, 0.0, causal, seed, seed[0], scale=scale
        )
    if kernel == SDPBackend.CUDNN_ATTENTION:
        sums, seeds = log_sums[..., None].contiguous(), (seed[0], seed[0])
        return aten._scaled_dot_product_cudnn_attention_backward(
            *first, out, sums, *seeds, _ANY, *lengths, 0.0, causal, scale=scale
        )
    sums = F.pad(log_sums, (0, -q.shape[2] % 32), value=torch.inf).contiguous()
    unused, wanted = torch.zeros((), dtype=torch.int64, device="cpu"), [True, True, True, False]
    return aten._scaled_dot_product_efficient_attention_backward(
        *first, _bias(mask, q), out, sums, unused, unused, 0.0, wanted, causal, scale=scale
    )[:3]
