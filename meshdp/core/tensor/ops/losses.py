"""Losses: each rank computes its terms, and the reduction is over all ranks."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from meshdp.core.tensor import internals
from meshdp.core.tensor.batches import on_rows
from meshdp.core.tensor.ops.indexing import checked
from meshdp.core.tensor.ops.pointwise import pointwise
from meshdp.core.tensor.ops.reductions import mean, summed
from meshdp.core.tensor.rules import dispatch_rule, function_rule
from meshdp.core.tensor.subclass import anchor, is_sharded, placement_of

_ELEMENTWISE = ("mse_loss", "smooth_l1_loss", "huber_loss", "binary_cross_entropy")
_COMPOSITE = ("l1_loss", "kl_div", "binary_cross_entropy_with_logits")


@dispatch_rule(
    *_ELEMENTWISE,
    *(f"{name}_backward" for name in _ELEMENTWISE),
    "binary_cross_entropy_with_logits",
)
def _unreduced(op: Any, *args: Any, **kwargs: Any) -> Any:
    if internals.named_arguments(op, args, kwargs)["reduction"] != 0:
        return NotImplemented
    return pointwise(op, *args, **kwargs)


def _loss_rule(*losses: Callable) -> Callable:
    """Register `rule(loss, arguments, reduction)`. Its arguments ask for unreduced terms."""

    def register(rule: Callable) -> Callable:
        for loss in losses:
            signature = inspect.signature(loss)

            def bound(
                *args: Any, loss: Any = loss, signature: Any = signature, **kwargs: Any
            ) -> Any:
                named = signature.bind(*args, **kwargs).arguments
                reduction = named.get("reduction", "mean")
                is_legacy = any(named.get(name) is not None for name in ("size_average", "reduce"))
                if is_legacy or reduction not in ("none", "sum", "mean", "batchmean"):
                    return NotImplemented
                return rule(loss, named | {"reduction": "none"}, reduction)

            function_rule(loss)(bound)
        return rule

    return register


@_loss_rule(*(getattr(F, name) for name in _ELEMENTWISE + _COMPOSITE))
def _elementwise(loss: Callable, named: dict[str, Any], reduction: str) -> Tensor:
    terms = loss(**{k: anchor(v) if isinstance(v, Tensor) else v for k, v in named.items()})
    if reduction == "none":
        return terms
    if not is_sharded(terms):
        return terms.sum() if reduction == "sum" else terms.mean()
    if reduction == "mean" and loss in (F.mse_loss, F.l1_loss) and named.get("weight") is not None:
        weight = named["weight"]
        return summed(terms) / (summed(weight) if is_sharded(weight) else weight.sum())
    if reduction == "mean":
        return mean(terms)
    return summed(terms) / len(terms) if reduction == "batchmean" else summed(terms)


@_loss_rule(F.cross_entropy, F.nll_loss)
def _classes(loss: Callable, named: dict[str, Any], reduction: str) -> Any:
    input, target, weight = named.pop("input"), named.pop("target"), named.pop("weight", None)
    if input.ndim < 2 or placement_of(input)[1] or placement_of(target)[1]:
        return NotImplemented
    shares = None
    if not target.is_floating_point():
        counts = target != named.get("ignore_index", -100)
        classes = checked(target * counts, input.shape[1])
        shares = counts if weight is None else weight[classes] * counts
    terms = on_rows(loss, (input, target, weight), named, {0: 0, 1: 0})
    if reduction != "mean":
        return terms if reduction == "none" else summed(terms)
    return mean(terms) if shares is None else summed(terms) / torch.sum(shares)
