"""QR, SVD and least squares of a matrix with many more rows than columns, sharded by rows."""

from typing import Any

import torch
from torch import Tensor

from meshdp.core.rows import Layout
from meshdp.core.tensor.collectives import all_gather
from meshdp.core.tensor.ops.products import matmul
from meshdp.core.tensor.ops.reductions import summed
from meshdp.core.tensor.placement import place_like
from meshdp.core.tensor.rules import call, function_rule
from meshdp.core.tensor.subclass import PLAIN, ShardTensor, place
from meshdp.errors import UnsupportedOpError


def _is_tall(a: Tensor) -> bool:
    return (
        isinstance(a, ShardTensor)
        and a.ndim == 2
        and a._dim == 0
        and len(a) > a.shape[1] > 0
        and a.is_floating_point()
    )


def _householder_signs(top: Tensor) -> Tensor:
    """The signs of Q's columns that LAPACK would choose, from its first rows."""
    top, signs = top.clone(), torch.ones_like(top[0])
    for i in range(len(top)):
        signs[i] = -top[i, i].new_ones(()).copysign(top[i, i])
        top[i + 1 :, i + 1 :] -= top[i + 1 :, i, None] * top[i, i + 1 :] / (top[i, i] - signs[i])
    return signs


class _TallQR(torch.autograd.Function):
    """Each rank factors its rows, and then all factor the stack of their small R's."""

    @staticmethod
    def forward(ctx: Any, a: ShardTensor) -> tuple[Tensor, Tensor]:
        layout, n = a._layout, a.shape[1]
        stack = Layout(layout.group, (min(size, n) for size in layout.sizes))
        own, small = torch.linalg.qr(a._local)
        joint, r = torch.linalg.qr(all_gather(small, stack))
        rows = own @ joint[stack.start : stack.stop]
        top = layout.window(0, n)
        signs = _householder_signs(all_gather(rows[: top.n_local], top))
        q, r = ShardTensor(rows * signs, layout), r * signs[:, None]
        ctx.save_for_backward(q, r)
        return q, r

    @staticmethod
    def backward(ctx: Any, dq: Tensor, dr: Tensor) -> Tensor:
        (q, r), dr = ctx.saved_tensors, place(dr, PLAIN)
        dq, eye = place_like(dq, q), torch.eye(len(r), dtype=r.dtype, device=r.device)
        m = r @ dr.mT - matmul(dq.mT, q)
        return matmul(
            dq + matmul(q, m.tril() + m.tril(-1).mT),
            torch.linalg.solve_triangular(r, eye, upper=True).mT,
        )


@function_rule(torch.linalg.qr)
def _qr(A: Tensor, mode: str = "reduced") -> Any:
    if not _is_tall(A) or mode not in ("reduced", "r"):
        return NotImplemented
    q, r = _TallQR.apply(A)
    return torch.return_types.linalg_qr((q if mode == "reduced" else r.new_empty(0), r))  # type: ignore[attr-defined]


@function_rule(torch.linalg.svd)
def _svd(A: Tensor, full_matrices: bool = True, **options: Any) -> Any:
    if not _is_tall(A):
        return NotImplemented
    if full_matrices:
        raise UnsupportedOpError(
            "the full U of a tall matrix is as wide as it is tall: pass full_matrices=False"
        )
    q, r = _TallQR.apply(A)
    u, s, vh = torch.linalg.svd(r, **options)
    return torch.return_types.linalg_svd((matmul(q, u), s, vh))  # type: ignore[attr-defined]


@function_rule(torch.linalg.svdvals)
def _svdvals(A: Tensor, **options: Any) -> Any:
    return torch.linalg.svdvals(_TallQR.apply(A)[1], **options) if _is_tall(A) else NotImplemented


@function_rule(torch.linalg.lstsq)
def _lstsq(input: Tensor, b: Tensor, rcond: Any = None, *, driver: Any = None) -> Any:
    if not _is_tall(input) or b.ndim > 2:
        return NotImplemented
    q, r = _TallQR.apply(input)
    rcond = torch.finfo(r.dtype).eps * len(input) if rcond is None else rcond
    found = torch.linalg.lstsq(r, matmul(q.mT, b), rcond, driver=driver)
    residuals = found.residuals
    if (driver or ("gelsy" if r.is_cpu else "gels")) != "gelsy" and (found.rank == len(r)).all():
        residuals = summed(call(torch.sub, matmul(input, found.solution), b).square(), 0).view(-1)
    return type(found)((found.solution, residuals, *found[2:]))
