"""Ops that work along some dimensions. While the sharded one isn't among them, they are local."""

import warnings
from contextlib import nullcontext
from typing import Any

from torch import Tensor

from meshdp.core.tensor import internals
from meshdp.core.tensor.ops.pointwise import refuse_plain_target, run_locally
from meshdp.core.tensor.rules import dispatch_rule, map_tensors, tensors_in
from meshdp.core.tensor.subclass import ShardTensor, local_rows
from meshdp.errors import MeshIndexError

_ALONG = """
    sum nansum mean prod amax amin aminmax max min argmax argmin any all var std var_mean std_mean
    linalg_vector_norm logsumexp count_nonzero median nanmedian kthvalue mode topk sort
    cumsum cumsum_ cumprod cummax cummin logcumsumexp flip roll glu glu_backward
    _softmax _log_softmax _safe_softmax _softmax_backward_data _log_softmax_backward_data
    gather scatter scatter_ scatter_add scatter_add_ scatter_reduce scatter_reduce_
    index_select index_add index_add_ index_fill index_fill_ index_copy index_copy_
    index_reduce index_reduce_ slice_scatter linalg_cross
""".split()  # noqa: SIM905


def wrap_dim(dim: int, ndim: int) -> int:
    if not -max(ndim, 1) <= dim < max(ndim, 1):
        raise MeshIndexError(f"dimension {dim} is out of range for {ndim} dimensions")
    return int(dim) % max(ndim, 1)


def dims_of(dim: Any, ndim: int) -> list[int]:
    """A `dim` argument as a sorted list. None and () mean all."""
    dims = [] if dim is None else list(dim) if isinstance(dim, (list, tuple)) else [dim]
    return sorted(wrap_dim(d, ndim) for d in dims) or list(range(ndim))


@dispatch_rule(*_ALONG)
def along(op: Any, *args: Any, **kwargs: Any) -> Any:
    named = internals.named_arguments(op, args, kwargs)
    lead = next(x for x in tensors_in(args, kwargs) if isinstance(x, ShardTensor))
    layout, dim = lead._layout, lead._dim
    dims = dims_of(named.get("dim", named.get("dims")), lead.ndim)
    index = named.get("index")
    by_list = op.__name__.startswith("index_")
    if dim in dims or (by_list and isinstance(index, ShardTensor)):
        return NotImplemented
    target = internals.writes_to(op, args, kwargs)
    refuse_plain_target(op, target)

    def localize(x: Tensor) -> Tensor:
        is_broadcast = x.ndim != lead.ndim or (x.shape[dim] == 1 and layout.total != 1)
        if is_broadcast and not isinstance(x, ShardTensor):
            return x
        return local_rows(x, layout, dim)

    args, kwargs = map_tensors(localize, args, kwargs)
    # A bad index would otherwise raise only on the ranks that hold it, or that hold any rows.
    checked = index is not None and not internals.is_traced(lead._local)
    with layout.group.agreed() if checked else nullcontext():
        result = _run(op, args, kwargs, target, layout.n_local)
    if target is not None:
        return target

    def wrap(y: Tensor) -> Tensor:
        return ShardTensor(y, layout, dim - (y.ndim < lead.ndim) * sum(d < dim for d in dims))

    return wrap(result) if isinstance(result, Tensor) else tuple(map(wrap, result))


def _run(op: Any, args: tuple, kwargs: dict, target: Tensor | None, n_local: int) -> Any:
    if n_local or not op.__name__.startswith(("var", "std")):
        return run_locally(op, args, kwargs, target)
    with warnings.catch_warnings(action="ignore"):  # torch sees no degrees of freedom in no rows
        return op(*args, **kwargs)
