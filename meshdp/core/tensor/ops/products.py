"""`matmul`, `einsum` and `linear`: local products, summed over ranks if the rows are contracted."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from meshdp.core.tensor.buckets import replicated, sum_over_ranks
from meshdp.core.tensor.ops.along import wrap_dim
from meshdp.core.tensor.placement import common_group
from meshdp.core.tensor.rules import by_name, call, everywhere, function_rule
from meshdp.core.tensor.subclass import PLAIN, ShardTensor, place, unwrap, wrap
from meshdp.errors import MeshValueError, UnsupportedOpError

# A dimension's label is a letter, or for a broadcast dimension its negative position.
Labels = list[str | int]
_NDIMS = {"mm": (2, 2), "bmm": (3, 3), "mv": (2, 1), "dot": (1, 1)}


def _contract(
    name: str, fn: Callable, operands: Sequence[Tensor], labels: list[Labels], result: Labels
) -> Tensor:
    group = common_group(*operands)
    for x, names in zip(operands, labels):
        if len(names) != x.ndim:
            raise MeshValueError(f"{name} got an operand of {x.ndim} dimensions for {len(names)}")
    sharded = [
        (x, names[x._dim]) for x, names in zip(operands, labels) if isinstance(x, ShardTensor)
    ]
    sharded = [(x, label) for x, label in sharded if x._layout.total != 1]
    if not sharded:
        return fn(*(place(x, PLAIN) for x in operands))
    lead, label = sharded[0]
    if any(other != label for _, other in sharded) or any(n.count(label) > 1 for n in labels):
        raise UnsupportedOpError(
            f"{name} of operands sharded along unrelated dimensions would need every rank to hold "
            "all rows of one of them"
        )

    def localize(x: Tensor, names: Labels) -> Tensor:
        may_stretch = name == "einsum" or isinstance(label, int)
        if label in names and not (may_stretch and x.shape[names.index(label)] == 1):
            return unwrap(x, lead._layout, names.index(label))
        return replicated(place(x, PLAIN), group)

    local = fn(*map(localize, operands, labels))
    if label in result:
        return wrap(local, lead._layout, result.index(label))
    return sum_over_ranks(local, group)


def _batch(n: int) -> Labels:
    return list(range(-n, 0))


@everywhere("matmul")
@function_rule(Tensor.__matmul__, torch.linalg.matmul)
def matmul(input: Tensor, other: Tensor) -> Tensor:
    if not (input.ndim and other.ndim):
        raise MeshValueError("both operands of matmul need at least one dimension")
    rows: Labels = ["i"] if input.ndim > 1 else []
    columns: Labels = ["j"] if other.ndim > 1 else []
    left = [*_batch(input.ndim - 2), *rows, "k"]
    right = [*_batch(other.ndim - 2), "k", *columns]
    result = [*_batch(max(input.ndim, other.ndim) - 2), *rows, *columns]
    return _contract("matmul", torch.matmul, [input, other], [left, right], result)


@by_name(everywhere, *_NDIMS)
def _fixed_matmul(name: str, input: Tensor, *args: Tensor, **kwargs: Tensor) -> Tensor:
    (other,) = (*args, *kwargs.values())
    if (input.ndim, other.ndim) != (ndims := _NDIMS[name]):
        raise MeshValueError(f"{name} takes operands of {ndims} dimensions")
    return matmul(input, other)


@everywhere("addmm", "baddbmm", "addmv")
def _add_product(input: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    product = matmul(a, b) * alpha
    return call(torch.add, product, input, alpha=beta) if beta else product


@function_rule(F.linear)
def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    parameters = [weight] if bias is None else [weight, bias]
    by_row = isinstance(input, ShardTensor) and input._dim < input.ndim - 1
    if not by_row or any(isinstance(p, ShardTensor) for p in parameters):
        product = matmul(input, weight.t())
        return product if bias is None else call(torch.add, product, bias)
    assert isinstance(input, ShardTensor)
    shared = [replicated(p, input._layout.group) for p in parameters]
    return wrap(F.linear(unwrap(input), *shared), input._layout, input._dim)


def _labels(term: str, ndim: int) -> Labels:
    before, dots, after = term.partition("...")
    return [*before, *_batch((ndim - len(before + after)) * bool(dots)), *after]


@function_rule("einsum")
def _einsum(equation: str, *operands: Any) -> Any:
    if len(operands) == 1 and isinstance(operands[0], (list, tuple)):
        operands = tuple(operands[0])
    terms, arrow, output = equation.replace(" ", "").partition("->")
    if len(terms.split(",")) != len(operands):
        raise MeshValueError(f"einsum {equation!r} doesn't take {len(operands)} operands")
    labels = [_labels(term, x.ndim) for term, x in zip(terms.split(","), operands)]
    n_batch = max(sum(isinstance(label, int) for label in names) for names in labels)
    if not arrow:
        output = "..." + "".join(sorted(c for c in terms if c.isalpha() and terms.count(c) == 1))
    result = _labels(output, n_batch + len(output.replace("...", "")))
    return _contract("einsum", lambda *xs: torch.einsum(equation, *xs), operands, labels, result)


@function_rule("tensordot")
def _tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    pairs = (range(a.ndim - dims, a.ndim), range(dims)) if isinstance(dims, int) else dims
    left: Labels = [f"a{d}" for d in range(a.ndim)]
    right: Labels = [f"b{d}" for d in range(b.ndim)]
    for i, j in zip(*pairs):
        right[wrap_dim(j, b.ndim)] = left[wrap_dim(i, a.ndim)]
    result = [label for label in left + right if (left + right).count(label) == 1]
    return _contract(
        "tensordot", lambda x, y: torch.tensordot(x, y, dims), [a, b], [left, right], result
    )


@function_rule("cdist")
def _cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: Any = None) -> Tensor:
    """By differences: torch's choice of the matmul form would depend on the shard's size."""
    difference = call(torch.sub, x1.unsqueeze(-2), x2.unsqueeze(-3))
    return torch.linalg.vector_norm(difference, p, -1)
