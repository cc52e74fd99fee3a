"""Attention in tiles, with keys and values passed round the ring. Memory is linear in the shard.

Tensors here are local: queries `(B, n, D)`, and "memory" rows `(m, B, D + Dv + 1)` that pack each
key, its value and its additive bias, so that a block travels as one message.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from meshdp.core.comm import Group, start_ring_step
from meshdp.core.rows import Layout, circulate
from meshdp.core.tensor.internals import collective_op

_TILE_SCORES = {"cpu": 1 << 20, "cuda": 1 << 27}


def _wide(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def _finite(log_sums: Tensor) -> Tensor:
    """A query that may see no key has weight 0 everywhere, and not 0 / 0."""
    return log_sums.masked_fill(log_sums == -math.inf, 0)


@dataclass
class _Tiles:
    """The scores of this rank's queries against one block of memory, a tile at a time."""

    queries: Tensor
    start: int  # the first query's global position
    scale: float
    causal: bool

    def of(
        self, block: Tensor, start: int
    ) -> Iterator[tuple[slice, slice, Tensor, Tensor, Tensor]]:
        batch, n, width = self.queries.shape
        budget = _TILE_SCORES.get(block.device.type, _TILE_SCORES["cpu"])
        side = max(64, math.isqrt(budget // max(batch, 1)))
        for j in range(0, len(block), side):
            part = _wide(block[j : j + side]).transpose(0, 1)
            keys, values, bias = part.split([width, part.shape[2] - width - 1, 1], 2)
            for i in range(0, n, side):
                lead = self.start + i - (start + j)
                if self.causal and lead + side <= 0:
                    continue
                rows = slice(i, i + side)
                scores = torch.baddbmm(bias.mT, self.queries[:, rows], keys.mT, alpha=self.scale)
                if self.causal and lead < side:
                    future = torch.ones_like(scores[0], dtype=torch.bool).triu_(lead + 1)
                    scores.masked_fill_(future, -math.inf)
                yield rows, slice(j, j + side), scores, keys, values


def _blocks(memory: Tensor, layout: Layout, travels: bool) -> Iterable[tuple[Tensor, int]]:
    return circulate(memory, layout) if travels else [(memory, layout.start)]


def _fake_attend(queries: Tensor, memory: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    batch, n, width = queries.shape
    wide = _wide(queries)
    return wide.new_empty(batch, n, memory.shape[2] - width - 1), wide.new_empty(batch, n, 1)


@collective_op(_fake_attend)
def _attend(
    queries: Tensor,
    memory: Tensor,
    sizes: Sequence[int],
    group: str,
    travels: bool,
    start: int,
    scale: float,
    causal: bool,
) -> tuple[Tensor, Tensor]:
    """The output and the log of each query's sum of weights.

    `sizes` and `group` lay out the memory. It travels if the queries are sharded too. Otherwise
    every rank has all queries, and the partial results are combined.
    """
    layout = Layout(Group.named(group), sizes)
    tiles = _Tiles(_wide(queries), start, scale, causal)
    out, log_sums = _fake_attend(queries, memory)
    out.zero_()
    log_sums.fill_(-math.inf)
    for block, position in _blocks(memory, layout, travels):
        for rows, _, scores, _, values in tiles.of(block, position):
            updated = torch.logaddexp(log_sums[:, rows], scores.logsumexp(2, keepdim=True))
            shift = _finite(updated)
            out[:, rows].mul_((log_sums[:, rows] - shift).exp_())
            out[:, rows] += scores.sub_(shift).exp_() @ values
            log_sums[:, rows] = updated
    if not travels:
        combined = layout.group.all_gather(log_sums).logsumexp(0)
        out = layout.group.all_reduce(out * (log_sums - _finite(combined)).exp())
        log_sums = combined
    return out, log_sums


@collective_op(
    lambda queries, memory, *rest: tuple(x.new_empty(x.shape) for x in (queries, memory))
)
def _attend_backward(
    queries: Tensor,
    memory: Tensor,
    out: Tensor,
    log_sums: Tensor,
    gradient: Tensor,
    sizes: Sequence[int],
    group: str,
    travels: bool,
    start: int,
    scale: float,
    causal: bool,
) -> tuple[Tensor, Tensor]:
    """A block's gradient follows it one step behind, and is home after a full circle."""
    layout = Layout(Group.named(group), sizes)
    ranks, tiles = layout.group, _Tiles(_wide(queries), start, scale, causal)
    expected, shift = (gradient * out).sum(2, keepdim=True), _finite(log_sums)
    d_queries, pending = torch.zeros_like(tiles.queries), None
    for step, (block, position) in enumerate(_blocks(memory, layout, travels)):
        d_block = torch.zeros_like(block, dtype=out.dtype)
        for rows, columns, scores, keys, values in tiles.of(block, position):
            weights = scores.sub_(shift[:, rows]).exp_()
            d_scores = (gradient[:, rows] @ values.mT).sub_(expected[:, rows]).mul_(weights)
            d_queries[:, rows] += d_scores @ keys * scale
            d_keys = d_scores.mT @ tiles.queries[:, rows] * scale
            parts = d_keys, weights.mT @ gradient[:, rows], d_scores.sum(1).unsqueeze(2)
            d_block[columns] += torch.cat(parts, 2).transpose(0, 1)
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
    def forward(ctx: Any, queries: Tensor, memory: Tensor, *options: Any) -> Tensor:
        with torch.autocast(queries.device.type, enabled=False):
            out, log_sums = _attend(queries, memory, *options)
        ctx.options = options
        ctx.save_for_backward(queries, memory, out, log_sums)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple:
        with torch.autocast(gradient.device.type, enabled=False):
            arguments: Any = (*ctx.saved_tensors, gradient.contiguous(), *ctx.options)
            found = _attend_backward(*arguments)
        return *found, *[None] * len(ctx.options)
