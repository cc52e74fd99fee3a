"""Making a local computation differentiable to any order, with one graph on every rank."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Fused:
    """A function of plain tensors that autograd sees as a single node, at every order.

    Stock backward formulas take short cuts on empty tensors, so a rank with no rows could drop out
    of the graph and skip an exchange. A `Fused` call always ties its outputs to all its inputs.
    It saves only its inputs, and recomputes the rest.

    Attributes
    ----------
    formula
        Tensors in, a tensor or a tuple of them out, in differentiable torch.
    kernel
        Optional. The same function, faster.
    adjoint
        Optional. Takes the inputs and then each float output's gradient, and returns a tensor or
        tuple: the gradient of each float input. Second derivatives use `formula`.
    """

    formula: Callable[..., Any]
    kernel: Callable[..., Any] | None = None
    adjoint: Callable[..., Any] | None = None

    def __call__(self, *inputs: Tensor) -> Any:
        if torch.is_grad_enabled() and any(x.requires_grad for x in inputs):
            return _Node.apply(self, *inputs)
        return self.evaluate(*inputs)

    def evaluate(self, *inputs: Tensor) -> Any:
        with torch.autocast(inputs[0].device.type, enabled=False):
            return (self.kernel or self.formula)(*inputs)

    def derivative(self, n_inputs: int) -> Fused:
        """The vector-Jacobian product, with the arguments and results of `adjoint`."""

        def product(*args: Tensor) -> tuple[Tensor, ...]:
            nested = torch.is_grad_enabled()
            with torch.enable_grad():
                inputs = [_variable(x, nested) for x in args[:n_inputs]]
                outputs = _floats(self.formula(*inputs))
                live = [(y, g) for y, g in zip(outputs, args[n_inputs:]) if y.requires_grad]
                variables = _floats(tuple(inputs))
                if not live:
                    return tuple(torch.zeros_like(x) for x in variables)
                ys, gradients = zip(*live)
                return torch.autograd.grad(
                    ys, variables, gradients, create_graph=nested, materialize_grads=True
                )

        return Fused(product, self.adjoint)


def _is_float(x: Tensor) -> bool:
    return x.is_floating_point() or x.is_complex()


def _variable(x: Tensor, nested: bool) -> Tensor:
    if not _is_float(x):
        return x
    return x.view_as(x) if nested and x.requires_grad else x.detach().requires_grad_()


def _floats(result: Any) -> list[Tensor]:
    return [x for x in (result if isinstance(result, tuple) else (result,)) if _is_float(x)]


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, fused: Fused, *inputs: Tensor) -> Any:
        ctx.fused = fused
        ctx.save_for_backward(*inputs)
        result = fused.evaluate(*inputs)
        outputs = result if isinstance(result, tuple) else (result,)
        ctx.is_float = [_is_float(y) for y in outputs]
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        given = [g.contiguous() for g, is_float in zip(gradients, ctx.is_float) if is_float]
        found = iter(_floats(ctx.fused.derivative(len(inputs))(*inputs, *given)))
        return None, *(next(found) if _is_float(x) else None for x in inputs)
