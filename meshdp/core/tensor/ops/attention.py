"""`scaled_dot_product_attention` on a sharded sequence, or a sharded batch."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from meshdp.core.kernels import needs_grad
from meshdp.core.rows import Layout
from meshdp.core.tensor.attention import BY_KERNEL, BY_MASKED_KERNEL, BY_TILES, Attention
from meshdp.core.tensor.batches import Dims, on_rows
from meshdp.core.tensor.buckets import replicated
from meshdp.core.tensor.ops.products import matmul
from meshdp.core.tensor.ops.random import draw_seed
from meshdp.core.tensor.placement import common_group
from meshdp.core.tensor.rules import call, function_rule
from meshdp.core.tensor.subclass import anchor, is_sharded, placement_of, unwrap, wrap
from meshdp.errors import MeshTypeError, MeshValueError, UnsupportedOpError


def _as_autocast_would(*operands: Tensor) -> list[Tensor]:
    device = operands[0].device.type
    if not torch.is_autocast_enabled(device):
        return list(operands)
    return [
        x if x.dtype == torch.float64 else x.to(torch.get_autocast_dtype(device)) for x in operands
    ]


def _key_bias(mask: Tensor | None, key: Tensor) -> Tensor:
    """The mask as an additive column `(..., S, 1)`."""
    if mask is None:
        return torch.zeros_like(key[..., :1])
    if mask.ndim > 1 and mask.shape[-2] != 1:
        raise UnsupportedOpError(
            f"attention on a sharded sequence takes is_causal, or a mask of the keys alone, "
            f"(..., 1, S); got attn_mask of shape {tuple(mask.shape)}"
        )
    if mask.dtype == torch.bool:
        mask = torch.zeros_like(mask, dtype=key.dtype).masked_fill(~mask, -math.inf)
    column = mask.to(key.dtype).unsqueeze(-1) if mask.ndim == 1 else mask.to(key.dtype).mT
    return column.expand(*column.shape[:-2], key.shape[-2], 1)


@function_rule(F.scaled_dot_product_attention)
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if not 0 <= dropout_p <= 1:
        raise MeshValueError(f"the dropout probability must be from 0 to 1, got {dropout_p}")
    query, key, value = _as_autocast_would(query, key, value)
    if not query.dtype == key.dtype == value.dtype:
        raise MeshTypeError(f"attention needs one dtype, got {query.dtype, key.dtype, value.dtype}")
    if query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        shapes = [tuple(x.shape) for x in (query, key, value)]
        raise MeshValueError(f"query, key and value have shapes that don't fit: {shapes}")
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    masks = [] if attn_mask is None else [attn_mask]
    batch = torch.broadcast_shapes(*(x.shape[:-2] for x in (query, key, value, *masks)))
    sides = {placement_of(x)[1] - x.ndim for x in (query, key, value) if is_sharded(x)}
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    if len(sides) == 1 and max(sides) < -2:
        rows = [x.expand(*batch, *x.shape[-2:]) for x in (query, key, value, *masks)]
        options: dict = {"is_causal": is_causal, "scale": scale}
        dims: Dims = dict.fromkeys(range(4), len(batch) + 2 + max(sides))
        if not dropout_p:
            return on_rows(F.scaled_dot_product_attention, rows, options, dims)
        eye = torch.eye(key.shape[-2], dtype=key.dtype, device=key.device).expand(*batch, -1, -1)
        weights = on_rows(
            F.scaled_dot_product_attention, [*rows[:2], eye, *rows[3:]], options, dims
        )
        return matmul(call(F.dropout, weights, dropout_p), value)  # the same mask for any split
    if sides != {-2}:
        raise UnsupportedOpError("attention needs operands sharded along the sequence or the batch")
    how = BY_KERNEL if attn_mask is None else BY_MASKED_KERNEL
    if dropout_p or (attn_mask is not None and (is_causal or needs_grad(attn_mask))):
        how = BY_TILES
    return _over_sequence(
        query,
        [key, value, _key_bias(attn_mask, key)],
        batch,
        scale,
        is_causal,
        float(dropout_p),
        how,
    )


def _over_sequence(
    query: Tensor,
    parts: list[Tensor],
    batch: torch.Size,
    scale: float,
    causal: bool,
    dropout: float,
    how: int,
) -> Tensor:
    group, dim = common_group(query, *parts), len(batch)
    query, *parts = (x.expand(*batch, *x.shape[-2:]) for x in (query, *parts))
    layouts = [placement_of(x)[0] for x in parts if is_sharded(x)]
    layout = layouts[0] if layouts else Layout.dense(parts[0].shape[-2])
    memory = torch.cat([unwrap(x, layout, dim) for x in parts], -1)
    memory = memory if layout.is_sharded else replicated(memory, group)
    memory = memory.reshape(batch.numel(), *memory.shape[-2:]).transpose(0, 1).contiguous()
    queries, where = unwrap(query), placement_of(query)[0]
    options = (
        layout.sizes,
        layout.group.name,
        where.is_sharded,
        (where.start, query.shape[-2]),
        scale,
        causal,
        dropout,
        how,
    )
    seed = draw_seed(query) if dropout else None
    out = Attention.apply(
        queries.reshape(batch.numel(), *queries.shape[-2:]), memory, seed, *options
    )
    out = out.to(query.dtype).view(*batch, *out.shape[-2:])
    return wrap(out, where, dim) if where.is_sharded else anchor(out)


@function_rule(F.multi_head_attention_forward)
def _attention_layer(query: Tensor, *args: Any, **options: Any) -> Any:
    """On a sharded batch it runs locally, as it would merge the batch into the sequence.

    Dropout there draws from a stream of each rank's own, and leaves the shared one in step.
    """
    layout, dim = placement_of(query)
    mask = options.get("attn_mask")
    if query.ndim != 3 or dim != 1 or (mask is not None and mask.ndim > 2):
        return NotImplemented
    seed = int(draw_seed(query)) + layout.start if args[9] and options.get("training") else None

    def batch_first(*local: Any, **named: Any) -> tuple:
        with torch.random.fork_rng(
            [] if query.is_cpu else [query.device], enabled=seed is not None
        ):
            if seed is not None:
                torch.manual_seed(seed)
            out, weights = F.multi_head_attention_forward(*local, **named)
        return out.transpose(0, 1), weights

    out, weights = on_rows(
        batch_first, (query, *args), options, {0: 1, 1: 1, 2: 1, "key_padding_mask": 0}, 0
    )
    return out.transpose(0, 1), weights
