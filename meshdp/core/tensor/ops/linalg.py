"""Batched linear algebra, with the batch sharded, and cross products."""

from typing import Any

import torch
from torch import Tensor

from meshdp.core.comm import SOLO
from meshdp.core.tensor import internals
from meshdp.core.tensor.ops.along import wrap_dim
from meshdp.core.tensor.rules import dispatch_rule, map_tensors, tensors_in
from meshdp.core.tensor.subclass import PLAIN, ShardTensor, local_rows, place

_BATCHED = """
    _linalg_det _linalg_slogdet linalg_inv_ex _linalg_solve_ex _linalg_eigh linalg_eig
    _linalg_eigvals _linalg_svd linalg_qr linalg_cholesky_ex linalg_lu_factor_ex linalg_lu
    lu_unpack linalg_lu_solve linalg_solve_triangular cholesky_solve cholesky_inverse linalg_pinv
    linalg_lstsq linalg_matrix_exp tril triu tril_ triu_
""".split()  # noqa: SIM905

# Results that are a placeholder of shape (0,) when they weren't asked for.
_OPTIONAL = {"_linalg_svd": (0, 2), "_linalg_eigh": (1,), "linalg_qr": (0,), "linalg_lstsq": (1, 3)}
_OPTIONAL |= {"lu_unpack": (0, 1, 2), "linalg_lu": (0,)}

# These can fail on the values that one rank holds.
_FALLIBLE = ("_linalg_svd", "_linalg_eigh", "linalg_eig", "linalg_pinv", "linalg_lstsq")


@dispatch_rule(*_BATCHED)
def _batched(op: Any, *args: Any, **kwargs: Any) -> Any:
    name, tensors = internals.packet(op).__name__, list(tensors_in(args, kwargs))

    def core_dims(x: Tensor) -> int:
        takes_vectors = name in ("_linalg_solve_ex", "linalg_lstsq") and x is not args[0]
        is_vector = takes_vectors and (x.ndim == 1 or x.shape == args[0].shape[:-1])
        is_pivots = "lu" in name and x.dtype == torch.int32
        return min(x.ndim, 1 if is_vector or is_pivots else 2)

    lead = next(x for x in tensors if isinstance(x, ShardTensor))
    layout, side = lead._layout, lead._dim - (lead.ndim - core_dims(lead))
    if side >= 0:
        return NotImplemented
    n_batch = max(x.ndim - core_dims(x) for x in tensors)

    def localize(x: Tensor) -> Tensor:
        if x.ndim == 0:
            return x
        # Spelling out the batch stops a small shard from making a matrix look like vectors.
        x = x[(None,) * (n_batch + core_dims(x) - x.ndim)]
        shape = [layout.total if d == n_batch + side else -1 for d in range(x.ndim)]
        return local_rows(x.expand(shape), layout, n_batch + side)

    local_args, local_kwargs = map_tensors(localize, args, kwargs)
    fallible = name in _FALLIBLE or kwargs.get("check_errors")
    with (SOLO if not fallible or internals.is_traced(lead._local) else layout.group).agreed():
        result = op(*local_args, **local_kwargs)
    if name.endswith("_"):
        return args[0]

    def wrap(position: int, y: Tensor) -> Tensor:
        absent = y.ndim == 1 and position in _OPTIONAL.get(name, ())
        absent |= name == "linalg_lstsq" and position == 2 and kwargs.get("driver") == "gels"
        return y if absent else ShardTensor(y, layout, n_batch + side)

    return wrap(-1, result) if isinstance(result, Tensor) else tuple(map(wrap, range(9), result))


@dispatch_rule("_linalg_check_errors")
def _check_errors(op: Any, info: ShardTensor, api_name: str, **kwargs: Any) -> None:
    if internals.is_traced(info._local):
        return op(info._local, api_name, **kwargs)
    with info._layout.group.agreed():
        op(info._local, f"{api_name} on rank {info._layout.group.rank}", **kwargs)


@dispatch_rule("linalg_cross")
def _cross(op: Any, a: Tensor, b: Tensor, *, dim: int = -1) -> Any:
    """`torch.cross` with no `dim` takes the first of length 3, which may be the sharded one."""
    if a.shape != b.shape and a.ndim == b.ndim and a.shape[dim] == b.shape[dim]:
        return op(*torch.broadcast_tensors(a, b), dim=dim)
    lead: Any = a if isinstance(a, ShardTensor) else b
    if wrap_dim(dim, lead.ndim) != lead._dim or lead._layout.total != 3:
        return NotImplemented
    with torch.no_grad():
        result = op(local_rows(a, PLAIN), local_rows(b, PLAIN), dim=dim)
        return place(result, lead._layout, lead._dim)
