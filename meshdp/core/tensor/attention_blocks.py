"""Attention of this rank's queries to one block of keys, and its gradient.

Queries are `(B, n, D)`. A block is "memory" rows `(m, B, D + Dv + 1)`, which pack each key, its
value and its additive bias, so that it travels as one message.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend

from meshdp.core.rows import keep_mask
from meshdp.core.tensor.fused_attention import attend, attend_backward, gpu_kernel, laid_out

_CPU_TILE_SCORES, _GPU_TILE_SCORES = 1 << 20, 1 << 27


def wide(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def finite(log_sums: Tensor) -> Tensor:
    """A query that may see no key has weight 0 everywhere, and not 0 / 0."""
    return log_sums.masked_fill(log_sums == -math.inf, 0)


@dataclass
class Tiles:
    """By `matmul`, a tile of scores at a time. It serves dropout, and masks that a kernel
    doesn't."""

    queries: Tensor
    start: int  # the first query's global position
    totals: Sequence[int]  # of the queries and of the keys
    scale: float
    causal: bool
    is_masked: bool
    dropout: float
    seed: Tensor | None

    def _split(self, block: Tensor) -> Sequence[Tensor]:
        width = self.queries.shape[2]
        return block.transpose(0, 1).split([width, block.shape[2] - width - 1, 1], 2)

    def _tiles(self, block: Tensor, start: int) -> Iterator[tuple[slice, slice, Tensor, Any]]:
        """The rows and columns of each, its scores, and what dropout multiplies its weights by."""
        (batch, n, _), device = self.queries.shape, block.device
        most = _CPU_TILE_SCORES if block.is_cpu else _GPU_TILE_SCORES
        side = max(64, math.isqrt(most // max(batch, 1)))
        for j in range(0, len(block), side):
            keys, _, bias = self._split(wide(block[j : j + side]))
            for i in range(0, n, side):
                lead, factors = self.start + i - (start + j), None
                if self.causal and lead + side <= 0:
                    continue
                scores = torch.baddbmm(
                    bias.mT, wide(self.queries[:, i : i + side]), keys.mT, alpha=self.scale
                )
                if self.causal and lead < side:
                    scores.masked_fill_(
                        torch.ones_like(scores[0], dtype=torch.bool).triu_(lead + 1), -math.inf
                    )
                if self.seed is not None:
                    heads, rows = (torch.arange(k, device=device) for k in scores.shape[:2])
                    firsts = (
                        (heads[:, None] * self.totals[0] + rows + self.start + i) * self.totals[1]
                        + start
                        + j
                    )
                    factors = keep_mask(self.seed, firsts, scores.shape[2], self.dropout).to(
                        scores.dtype
                    )
                    factors *= 1 / (1 - self.dropout) if self.dropout < 1 else 0
                yield slice(i, i + side), slice(j, j + side), scores, factors

    def parts(self, block: Tensor, start: int) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Some queries, their output for some of the keys, and the log of those weights' sum."""
        for rows, columns, scores, factors in self._tiles(block, start):
            log_sums = scores.logsumexp(2, keepdim=True)
            weights = scores.sub_(finite(log_sums)).exp_()
            yield (
                rows,
                (weights if factors is None else weights.mul_(factors))
                @ wide(self._split(block[columns])[1]),
                log_sums,
            )

    def gradients(
        self, block: Tensor, start: int, out: Tensor, log_sums: Tensor, gradient: Tensor
    ) -> Iterator[tuple[slice, slice, Tensor, Sequence[Tensor]]]:
        """Some queries and keys, with terms of the gradients of those queries and of the memory."""
        expected, shift = (gradient * out).sum(2, keepdim=True), finite(log_sums)
        for rows, columns, scores, factors in self._tiles(block, start):
            keys, values, _ = self._split(wide(block[columns]))
            weights, pulls = scores.sub_(shift[:, rows]).exp_(), gradient[:, rows] @ values.mT
            d_scores = (
                (pulls if factors is None else pulls.mul_(factors))
                .sub_(expected[:, rows])
                .mul_(weights)
            )
            d_values = (weights if factors is None else weights.mul_(factors)).mT @ gradient[
                :, rows
            ]
            d_keys = d_scores.mT @ wide(self.queries[:, rows]) * self.scale
            yield (
                rows,
                columns,
                d_scores @ keys * self.scale,
                (d_keys, d_values, d_scores.sum(1).unsqueeze(2)),
            )


class FusedBlocks(Tiles):
    """By torch's fused kernels, in the operands' own dtype. The bias gets no gradient."""

    def _calls(
        self, block: Tensor, start: int
    ) -> Iterator[tuple[slice, slice, bool, list[Tensor], Any]]:
        """Keys before the first query are seen by all. The kernel's causal mask suits the rest."""
        seen = min(max(self.start - start, 0), len(block)) if self.causal else len(block)
        for rows, columns, causal in (
            (slice(None), slice(seen), False),
            (slice(max(start - self.start, 0), None), slice(seen, None), True),
        ):
            queries, (keys, values, bias) = self.queries[:, rows], self._split(block[columns])
            if queries.numel() and keys.numel():
                mask = bias.mT[None].contiguous() if self.is_masked else None
                yield rows, columns, causal, self._padded(block, queries, keys, values), mask

    def _padded(self, block: Tensor, *parts: Tensor) -> list[Tensor]:
        """The kernels take heads of one width, and on a GPU a multiple of 8."""
        width = max(x.shape[2] for x in (self.queries, self._split(block)[1]))
        width += 0 if block.is_cpu else -width % 8
        return [laid_out(x.to(block.dtype), width) for x in parts]

    def serves(self, memory: Tensor) -> bool:
        """Whether the device has a fused kernel for these heads and this dtype."""
        if memory.is_cpu or not self.queries.numel():
            return True
        (probe,) = self._padded(memory, self.queries[:, :8])
        return gpu_kernel(probe, probe, probe, False) != SDPBackend.MATH

    def parts(self, block: Tensor, start: int) -> Iterator[tuple[slice, Tensor, Tensor]]:
        for rows, _, causal, (q, k, v), mask in self._calls(block, start):
            out, log_sums = attend(q, k, v, mask, causal, self.scale)
            if mask is not None:
                log_sums = log_sums.masked_fill((mask == -math.inf).all(3), -math.inf)
                out = out.masked_fill(log_sums[..., None] == -math.inf, 0)
            yield rows, out[0, :, :, : self._split(block)[1].shape[2]], log_sums[0, :, :, None]

    def gradients(
        self, block: Tensor, start: int, out: Tensor, log_sums: Tensor, gradient: Tensor
    ) -> Iterator[tuple[slice, slice, Tensor, Sequence[Tensor]]]:
        widths = self.queries.shape[2], self.queries.shape[2], out.shape[2]
        for rows, columns, causal, (q, k, v), mask in self._calls(block, start):
            d_out, part = self._padded(block, gradient[:, rows], out[:, rows])
            sums = finite(log_sums[None, :, rows, 0])
            found = attend_backward(d_out, part, sums, q, k, v, mask, causal, self.scale)
            d_queries, d_keys, d_values = (x[0, :, :, :n] for x, n in zip(found, widths))
            yield rows, columns, d_queries, (d_keys, d_values, torch.zeros_like(d_keys[:, :, :1]))
