"""Attention with keys and values passed round the ring. Memory is linear in the shard.

Tensors here are local, as `attention_blocks.py` describes.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from meshdp.core.comm import Group, start_ring_step
from meshdp.core.rows import Layout, circulate
from meshdp.core.tensor.attention_blocks import FusedBlocks, Tiles, finite, wide
from meshdp.core.tensor.internals import collective_op

BY_KERNEL, BY_MASKED_KERNEL, BY_TILES = range(3)


def _blocks(memory: Tensor, layout: Layout, travels: bool) -> Iterable[tuple[Tensor, int]]:
    return circulate(memory, layout) if travels else [(memory, layout.start)]


def _method(
    queries: Tensor,
    memory: Tensor,
    seed: Tensor | None,
    places: Sequence[int],
    layout: Layout,
    scale: float,
    causal: bool,
    dropout: float,
    how: int,
) -> Tiles:
    totals, is_masked = (places[1], layout.total), how == BY_MASKED_KERNEL
    options = queries, places[0], totals, scale, causal, is_masked, dropout, seed
    fused = FusedBlocks(*options)
    return fused if how != BY_TILES and fused.serves(memory) else Tiles(*options)


def _fake_attend(queries: Tensor, memory: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    (batch, n, width), like = queries.shape, wide(queries[:0])
    return like.new_empty(batch, n, memory.shape[2] - width - 1), like.new_empty(batch, n, 1)


@collective_op(_fake_attend)
def _attend(
    queries: Tensor,
    memory: Tensor,
    seed: Tensor | None,
    sizes: Sequence[int],
    group: str,
    travels: bool,
    places: Sequence[int],
    scale: float,
    causal: bool,
    dropout: float,
    how: int,
) -> tuple[Tensor, Tensor]:
    """The output and the log of each query's sum of weights, by which parts are merged.

    `sizes` and `group` lay out the memory. It travels if the queries are sharded too. Otherwise
    every rank has all queries, and the partial results are combined. `places` has the first
    query's global position, and the number of all queries.
    """
    layout = Layout(Group.named(group), sizes)
    method = _method(queries, memory, seed, places, layout, scale, causal, dropout, how)
    out, log_sums = _fake_attend(queries, memory)
    out.zero_()
    log_sums.fill_(-math.inf)
    for block, position in _blocks(memory, layout, travels):
        for rows, part, logs in method.parts(block, position):
            updated = torch.logaddexp(log_sums[:, rows], logs)
            shift = finite(updated)
            out[:, rows].mul_((log_sums[:, rows] - shift).exp_()).addcmul_(
                part, (logs - shift).exp_()
            )
            log_sums[:, rows] = updated
    if not travels:
        combined = layout.group.all_gather(log_sums).logsumexp(0)
        out = layout.group.all_reduce(out * (log_sums - finite(combined)).exp())
        log_sums = combined
    return out, log_sums


@collective_op(
    lambda queries, memory, *rest: tuple(x.new_empty(x.shape) for x in (queries, memory))
)
def _attend_backward(
    queries: Tensor,
    memory: Tensor,
    seed: Tensor | None,
    out: Tensor,
    log_sums: Tensor,
    gradient: Tensor,
    sizes: Sequence[int],
    group: str,
    travels: bool,
    places: Sequence[int],
    scale: float,
    causal: bool,
    dropout: float,
    how: int,
) -> tuple[Tensor, Tensor]:
    """A block's gradient follows it one step behind, and is home after a full circle."""
    layout = Layout(Group.named(group), sizes)
    ranks = layout.group
    method = _method(queries, memory, seed, places, layout, scale, causal, dropout, how)
    d_queries, pending = torch.zeros_like(queries, dtype=out.dtype), None
    for step, (block, position) in enumerate(_blocks(memory, layout, travels)):
        d_block = torch.zeros_like(block, dtype=out.dtype)
        for rows, columns, d_rows, parts in method.gradients(
            block, position, out, log_sums, gradient
        ):
            d_queries[:, rows] += d_rows
            d_block[columns] += torch.cat(list(parts), 2).transpose(0, 1)
        if pending is not None:
            d_block += pending.wait()
        if travels:
            pending = start_ring_step(ranks, d_block, sizes[(ranks.rank - step - 1) % ranks.size])
    d_memory = d_block if pending is None else pending.wait()
    d_queries = d_queries if travels else ranks.all_reduce(d_queries)
    return d_queries.to(queries.dtype), d_memory.to(memory.dtype)


class Attention(torch.autograd.Function):
    """Takes the arguments of `_attend`. First derivatives only."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, memory: Tensor, seed: Any, *options: Any) -> Tensor:
        with torch.autocast(queries.device.type, enabled=False):
            out, log_sums = _attend(queries, memory, seed, *options)
        ctx.options = options
        ctx.save_for_backward(queries, memory, seed, out, log_sums)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple:
        with torch.autocast(gradient.device.type, enabled=False):
            arguments: Any = (*ctx.saved_tensors, gradient.contiguous(), *ctx.options)
            found = _attend_backward(*arguments)
        return *found, None, *[None] * len(ctx.options)
