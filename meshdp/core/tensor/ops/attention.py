"""`scaled_dot_product_attention` on a sharded sequence, or a sharded batch."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from meshdp.core.rows import Layout
from meshdp.core.tensor.attention import Attention
from meshdp.core.tensor.ops.layers import on_local_rows
from meshdp.core.tensor.placement import common_group, replicated
from meshdp.core.tensor.rules import function_rule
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
    if dropout_p:
        raise UnsupportedOpError("attention on ShardTensors has no dropout: pass dropout_p=0")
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
    if len(sides) == 1 and max(sides) < -2:
        rows = [x.expand(*batch, *x.shape[-2:]) for x in (query, key, value, *masks)]
        options: dict = {"is_causal": is_causal, "scale": scale}
        return on_local_rows(lambda *local: F.scaled_dot_product_attention(*local, **options), rows)
    if sides != {-2}:
        raise UnsupportedOpError("attention needs operands sharded along the sequence or the batch")
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    return _over_sequence(query, [key, value, _key_bias(attn_mask, key)], batch, scale, is_causal)


def _over_sequence(
    query: Tensor, parts: list[Tensor], batch: torch.Size, scale: float, causal: bool
) -> Tensor:
    group, dim = common_group(query, *parts), len(batch)
    query, *parts = (x.expand(*batch, *x.shape[-2:]) for x in (query, *parts))
    layouts = [placement_of(x)[0] for x in parts if is_sharded(x)]
    layout = layouts[0] if layouts else Layout.dense(parts[0].shape[-2])
    memory = torch.cat([unwrap(x, layout, dim) for x in parts], -1)
    memory = memory if layout.is_sharded else replicated(memory, group)
    memory = memory.reshape(batch.numel(), *memory.shape[-2:]).transpose(0, 1).contiguous()
    queries, where = unwrap(query), placement_of(query)[0]
    options = layout.sizes, layout.group.name, where.is_sharded, where.start, scale, causal
    out = Attention.apply(queries.reshape(batch.numel(), *queries.shape[-2:]), memory, *options)
    out = out.to(query.dtype).view(*batch, *out.shape[-2:])
    return wrap(out, where, dim) if where.is_sharded else anchor(out)
