"""Torch code that must give the dense result on ShardTensors, with the dense gradients.

An entry's argument names say which of `operands()` it takes.
"""

import torch
import torch.nn.functional as F
from tensordict import TensorDict
from torch import linalg

PLAIN = {"w", "W", "full", "table", "plain_ids", "plain_mask", "Wide"}
OTHER_LAYOUT = {"y", "src_moved", "square_ids", "B"}


def operands():
    generator = torch.Generator().manual_seed(1)

    def normal(*shape):
        return torch.randn(shape, dtype=torch.float64, generator=generator)

    def integers(high, *shape):
        return torch.randint(high, shape, generator=generator)

    n, m = 11, 14
    return {
        "x": normal(n, 3),
        "y": normal(n, 3),
        "v": normal(n),
        "three": normal(3, 3),
        "one": normal(1, 3),
        "none": normal(0, 3),
        "ties": integers(3, n, 2).double(),
        "A": normal(n, 3, 3) + 3 * torch.eye(3),
        "B": normal(n, 3, 2),
        "src": normal(m, 3),
        "src_moved": normal(m, 3),
        "ids": integers(n - 1, m),
        "square_ids": integers(n, n),
        "cells": integers(n, m, 3),
        "columns": integers(3, n, 2),
        "k": integers(4, n),
        "mask": normal(n) > 0,
        "w": normal(3),
        "W": normal(3, 4),
        "Wide": normal(5, n),
        "full": normal(n, 3),
        "table": normal(n, 2),
        "plain_ids": torch.tensor([7, 0, 7, 10, 2]),
        "plain_mask": torch.arange(n) % 3 == 0,
    }


def assign(x, key, value):
    x = x.clone()
    x[key] = value
    return x


def write_through_views(x, y):
    x = x.clone()
    x[:, 0] *= 2
    x.T[1].add_(y[:, 2])
    x[2:9] += 1
    return x


def in_tensordict(x, ids, mask):
    data = TensorDict({"a": x, "more": {"b": x * 2}}, [len(x)])
    written = data.clone()
    written[mask] = data[mask] * 2 + 1
    return data[ids]["more", "b"], torch.cat([data, data])["a"], data[3]["a"], written["more", "b"]


def spread(ids, like):
    return ids[:, None].expand(-1, like.shape[1])


def spd(A):
    return A @ A.mT + torch.eye(3, dtype=A.dtype, device=A.device)


def reduce_into(x, ids, src, how, include_self):
    return x.scatter_reduce(0, spread(ids, src), src, how, include_self=include_self)


OPS = {
    # Pointwise
    "arithmetic": lambda x, y: (x * y - 2) / (1 + y**2) + x.sin().exp(),
    "reflected": lambda x: (1 - x, 2 / x, 2**x, -x, abs(x), x % 0.7, x.detach() // 0.3),
    "broadcast": lambda x, v, w: x * v[:, None] + w,
    "broadcast_up": lambda v, w: v * w[:, None],
    "full_length_plain": lambda x, full: full * x,
    "single_row": lambda x, one: (x - one, one * 2, x - x[:1]),
    "no_rows": lambda none, w: (none * w, none.sum(0), none.reshape(-1), none.T, none.sum(1)),
    "where": lambda x, y, w: (torch.where(x > 0, x, y), torch.where(x > w, w, 0.5)),
    "clamp": lambda x, y: (x.clamp(-0.5, 0.5), torch.maximum(x, y), x.lerp(y, 0.3), x.atan2(y)),
    "logic": lambda mask, k: (mask & (k > 1), ~mask | mask, k ^ 3, k << 2, mask.logical_xor(k)),
    "in_place": lambda x, y, w: x.clone().mul_(y).add_(w).masked_fill_(y > 1, 3.0).relu_(),
    "out": lambda k: torch.add(k, 2, out=torch.empty_like(k)),
    "like": lambda x: (torch.zeros_like(x), torch.ones_like(x), torch.full_like(x, 3, dtype=int)),
    "new": lambda x: (x.new_ones(len(x), 2), x.new_zeros(2), x.new_full((len(x),), 2.0)),
    "tensor_scalars": lambda x, w: (x.masked_fill(x > 0, w[0]), torch.rsub(x, w[1])),
    "casts": lambda x, k: (x.float(), x.long(), x.bool(), k.to(x), k.to(torch.int16).flip(0)),
    "complex": lambda x, y: (torch.complex(x, y).conj().sum(0).abs(), torch.complex(x, y).imag),
    "lookup": lambda x, k, plain_ids: (
        torch.bucketize(k, plain_ids.sort().values),
        torch.searchsorted(plain_ids.sort().values, k),
        torch.isin(k, plain_ids),
    ),
    # Views
    "reshape": lambda A: (A.reshape(-1), A.view(-1, 3), A.flatten(1), A.view(-1, 3).view(A.shape)),
    "reshape_across_shards": lambda src: src.reshape(-1, 7),
    "reshape_transposed": lambda A: A.transpose(1, 2).reshape(-1, 9).relu_(),
    "reshape_interleaving": lambda x, A: (x.T.reshape(-1), A.transpose(0, 1).flatten(0, 1)),
    "one_row_everywhere": lambda one, x: (
        *(one.sum(0), one.max(0).values, one.T @ one, one.view(3), one.cumsum(0), one[[0, 0]]),
        *(torch.cat([one, x]), one.softmax(0), linalg.cross(one, x)),
    ),
    "no_rows_everywhere": lambda none, x: (
        *(torch.cat([none, x]), none.cumsum(0), none.T @ none, none.sort(0).values, none.any()),
        *(none.detach().unique(), none[none > 0], x[none.long()[:, 0]]),
    ),
    "tensordict": in_tensordict,
    "distances": lambda x, y: (torch.dist(x, y), F.pairwise_distance(x, y), x.detach().histc(4)),
    "transpose": lambda x, A: (x.T, x.t() * 2, A.permute(2, 0, 1), A.mT, A.movedim(0, -1).sum(0)),
    "squeeze": lambda x, one: (x[None, :, None].squeeze(), x.unsqueeze(1), one.squeeze(0)),
    "expand": lambda v, one: (v[:, None].expand(-1, 4), v.expand(2, -1), one.expand(5, 3)),
    "slices": lambda x: (x[2:9], x[::3], x[-4:, 1:], x[5:2], x[..., 1], x[1:] - x[:-1]),
    "rows": lambda x: (x[4], x[-1, 2], x.select(0, 6), x.T[:, 3]),
    "unbind": lambda A: A.unbind(1)[::2],
    "split": lambda x: (x.split([1, 2], 1)[1], x.chunk(3)[1], x.split(4)[2]),
    "diagonal": lambda A, x: (A.diagonal(dim1=1, dim2=2), torch.diag_embed(x), A.tril()),
    "detach": lambda x: x * x.detach(),
    "write_through_views": write_through_views,
    "stack": lambda x, y, full: (torch.stack([x, y, full]), torch.stack([x, y], -1)),
    "cat_columns": lambda x, y, table: torch.cat([x, table, y], 1),
    "cat_rows": lambda x, src, none, full: torch.cat([x, none, src, full]),
    "repeat": lambda x: (x.repeat(1, 2), x.repeat(2, 1), x.repeat(2, 1, 1)),
    "pad": lambda x: (F.pad(x, (1, 2)), F.pad(x, (0, 1, 2, 3), value=7.0)),
    "flip_roll": lambda x: (x.flip(0), x.flip(1), x.flip(0, 1), x.roll(4, 0), x.roll(1, 1)),
    "diff": lambda x: x.diff(dim=0),
    # Reductions
    "sum": lambda A: (A.sum(), A.sum(0), A.sum(1), A.sum((0, 2), keepdim=True), A.sum(axis=-1)),
    "sum_integers": lambda mask, k: (mask.sum(), k.int().sum(), k.count_nonzero()),
    "mean": lambda x: (x.mean(), x.mean(0), x.mean(1), x.T.mean(1, True), x.nanmean()),
    "var": lambda x: (x.var(), x.var(0, unbiased=False), x.var(1), *torch.var_mean(x, 0)),
    "std": lambda x: (x.std(), x.std(0, correction=2), x.std(1, keepdim=True)),
    "prod": lambda x: (x.prod(), x.prod(0), x.prod(1)),
    "extremes": lambda x: (x.max(), x.min(), x.amax(0), x.amin(1), *x.detach().aminmax(dim=0)),
    "extremes_with_ties": lambda ties: (ties.max(), ties.amin(0), *ties.max(0), *ties.min(1)),
    "arg_extremes": lambda ties: (ties.argmax(), ties.argmin(0), ties.argmax(1), ties.T.argmin()),
    "nan": lambda x: [f(x.detach().log()) for f in (torch.max, torch.argmin, torch.nansum)],
    "any_all": lambda x: ((x > 1).any(), (x > -1).all(0), (x > 0).any(1), (x < 9).all()),
    "norms": lambda x: (x.norm(), x.norm(dim=1), linalg.norm(x, dim=0), linalg.vector_norm(x, 3)),
    "other_norms": lambda x, A: (x.norm(1), x.norm(torch.inf), linalg.matrix_norm(A)),
    "normalize": lambda x: (F.normalize(x, dim=1), F.normalize(x, dim=0)),
    "logsumexp": lambda x: (x.logsumexp(0), x.logsumexp(1)),
    "cumsum": lambda x, mask: (x.cumsum(0), x.cumsum(1), mask.cumsum(0), x.T.cumsum(1)),
    "bincount": lambda k, v: (k.bincount(), k.bincount(v.detach(), minlength=9), F.one_hot(k)),
    "scalars": lambda x, y: torch.tensor(
        [x.sum().item(), x[:1, :1].item(), torch.equal(x, y), x.equal(x), x.allclose(x + 1e-12)]
    ),
    # Products and linear algebra
    "matmul": lambda x, A, B, W, w: (x @ W, x @ w, A @ B, A @ W, W.T @ A, w @ A),
    "contraction": lambda x, y, v, Wide: (x.T @ y, v @ x, v.dot(v), Wide @ x, torch.mm(x.T, y)),
    "bmm_addmm": lambda A, B, x, W: (torch.bmm(A, B), torch.addmm(W[0], x, W, alpha=2)),
    "einsum": lambda A, x, w, full: (
        torch.einsum("nij,nj->ni", A, x),
        torch.einsum("nij,nj,i", A, x, w),
        torch.einsum("...ii->...", A),
        torch.einsum("ni,nj->jni", full, x),
        torch.einsum("ni,nj->ij", x, x),
    ),
    "tensordot_outer": lambda A, W, v, w: (torch.tensordot(A, W, 1), torch.outer(v, w)),
    "cdist": lambda x, W: torch.cdist(x, W.T, compute_mode="use_mm_for_euclid_dist"),
    "cross": lambda x, y, w: (linalg.cross(x, y), torch.cross(x, y, 1), linalg.cross(x, w[None])),
    "cross_default_dim": lambda three: (
        torch.cross(three, three**2),
        linalg.cross(three, three**2),
    ),
    "det_inv": lambda A: (linalg.det(A), linalg.inv(A), linalg.slogdet(A).logabsdet),
    "solve": lambda A, B, x, W: (linalg.solve(A, B), linalg.solve(A, x), linalg.solve(A, W)),
    "eigh": lambda A: (linalg.eigvalsh(spd(A)), linalg.eigh(spd(A)).eigenvectors ** 2),
    "svd": lambda B: (linalg.svdvals(B), linalg.svd(B, False).U ** 2, linalg.pinv(B)),
    "factorizations": lambda A, B: (linalg.cholesky(spd(A)), *linalg.qr(B)),
    "lstsq": lambda A, B: linalg.lstsq(B, A).solution,
    # Indexing
    "index": lambda x, ids, cells: (x[ids], x[cells], x[(ids,)], x[ids - 5], x[ids.int()]),
    "index_views": lambda x, cells: (x[cells], x[cells[:, 1]], x[cells.view(-1)], x[cells.T]),
    "index_same_length": lambda x, square_ids: x[square_ids],
    "index_plain_table": lambda table, cells: table[cells],
    "index_plain_ids": lambda x, plain_ids: (x[plain_ids], x[[1, 9]], x[:, [2, 0]]),
    "index_mixed": lambda A, ids: (A[ids, 1], A[ids, :, ids % 3], A[:, [0, 1], [2, 2]]),
    "index_transposed": lambda x, ids: x.T[:, ids],
    "index_select": lambda x, ids: (x.index_select(0, ids), x.T.index_select(1, ids)),
    "gather": lambda x, ids, cells, columns: (
        x.gather(0, spread(ids, x)),
        x.gather(0, cells),
        x.gather(1, columns),
        x.take_along_dim(columns, 1),
    ),
    "masks": lambda x, mask, plain_mask, full: (x[mask], x[plain_mask], full[mask], x[x > 0]),
    "mask_of_nothing": lambda x: (x[x[:, 0] > 9], x.masked_select(x > 1), x.T[x.T > 0]),
    "index_add": lambda x, ids, src, src_moved: (
        torch.zeros_like(x).index_add_(0, ids, src),
        x.index_add(0, ids, src_moved, alpha=2),
    ),
    "index_add_same_length": lambda x, square_ids, y: x.index_add(0, square_ids, y),
    "index_add_plain_ids": lambda x, plain_ids, Wide: x.index_add(0, plain_ids, Wide[:, :3]),
    "segment_sum": lambda full, ids, src: full.clone().index_add_(0, ids, src),
    "index_put_accumulate": lambda x, ids, src: x.clone().index_put_((ids,), src, accumulate=True),
    "index_put_last_wins": lambda x, ids, src: (assign(x, ids, src), x.index_copy(0, ids, src)),
    "assign": lambda x, y, w, mask, ids: (
        assign(x, mask, 0.0),
        assign(x, mask, y[mask]),
        assign(x, (ids, 1), 4.0),
        assign(x, 5, w),
        assign(x, slice(2, 7), y[4:9]),
        assign(x, (slice(None), [2, 0]), y[:, :2]),
        assign(x, [1, 8], w),
        x.index_fill(0, ids, 2.0),
    ),
    "scatter_add": lambda x, ids, cells, src, columns, y: (
        x.scatter_add(0, spread(ids, src), src),
        x.clone().scatter_add_(0, cells, src),
        x.scatter_add(1, columns, y[:, :2]),
    ),
    "scatter": lambda x, cells, src, k: (x.scatter(0, cells, src), x.scatter(1, k[:, None] % 3, 1)),
    "scatter_reduce": lambda x, ids, src: [
        reduce_into(x, ids, src, how, include_self)
        for how in ("sum", "mean", "amax", "amin")
        for include_self in (True, False)
    ],
    "scatter_reduce_prod": lambda x, ids, src: reduce_into(x, ids, src, "prod", True),
    "scatter_reduce_plain": lambda full, ids, src: reduce_into(full, ids, src, "amax", False),
    # Layers and losses
    "linear": lambda x, A, W, w: (F.linear(x, W.T, W[0]), F.linear(A.movedim(0, 1), w[None])),
    "activations": lambda x, w: (
        *(f(x) for f in (F.relu, F.gelu, F.silu, F.elu, F.selu, F.leaky_relu, F.softplus, F.mish)),
        *(f(x) for f in (F.tanh, F.sigmoid, F.logsigmoid, F.hardtanh, F.relu6, F.softsign)),
        F.prelu(x, w),
        F.glu(x[:, :2]),
    ),
    "softmin": lambda x: (F.softmin(x, 0), F.softmin(x, 1)),
    "softmax": lambda x: (x.softmax(0), x.softmax(1), F.log_softmax(x, 0), F.softmax(x.T, dim=-1)),
    "layer_norm": lambda A, w: (F.layer_norm(A, (3,), w, w**2), F.rms_norm(A, (3, 3))),
    "batch_norm": lambda x, A, w: (
        F.batch_norm(x, None, None, w, w**2, training=True),
        F.batch_norm(A, w.detach(), w.detach() ** 2),
        F.group_norm(A, 3, w),
    ),
    "embedding": lambda table, cells: (F.embedding(cells, table), F.embedding(cells, table, 2)),
    "regression_losses": lambda x, y, full: (
        *(f(x, y) for f in (F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss)),
        F.mse_loss(full, x, reduction="sum"),
        F.mse_loss(x, y, weight=y.detach() ** 2),
        F.l1_loss(x, y, reduction="none"),
        F.cosine_similarity(x, y),
    ),
    "probability_losses": lambda x, y: (
        F.binary_cross_entropy(x.sigmoid(), y.detach().sigmoid()),
        F.binary_cross_entropy_with_logits(x, y.sigmoid()),
        F.kl_div(x.log_softmax(1), y.softmax(1), reduction="batchmean"),
    ),
    "class_losses": lambda x, y, k, w: (
        F.cross_entropy(x, k, w.detach().abs(), ignore_index=3, label_smoothing=0.1),
        F.cross_entropy(x, y.softmax(1)),
        F.nll_loss(x, k % 3, reduction="sum"),
    ),
    # Ordering
    "nonzero": lambda mask, x: (mask.nonzero(), *torch.where(x > 0), (x.T > 0).nonzero()),
    "sort": lambda v, x: (*v.sort(), *x.sort(0, True), *x.sort(1), v.argsort()),
    "sort_is_stable": lambda ties: (
        *ties.sort(dim=0, stable=True),
        ties.argsort(dim=0, descending=True, stable=True),
    ),
    "topk_median": lambda x, v: (
        *x.topk(4, 0),
        *x.topk(2),
        v.median(),
        *x.median(0),
        *v.kthvalue(3),
    ),
    "unique": lambda cells, k: (*cells.unique(return_inverse=True, return_counts=True), k.unique()),
    "unique_rows": lambda ties: torch.unique(ties.detach(), True, True, True, dim=0),
    "unique_consecutive": lambda mask: mask.unique_consecutive(True, True),
    "repeat_interleave": lambda x, k: (
        x.repeat_interleave(k, dim=0),
        x.repeat_interleave(2, dim=0),
        x.repeat_interleave(2),
        torch.repeat_interleave(k),
    ),
}
