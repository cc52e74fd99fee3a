"""Making a computation differentiable to any order, with one graph on every rank."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, repeat, zip_longest
from typing import Any, Protocol

import torch
from torch import Tensor

from meshdp.core.kernels.linear import is_float, needs_grad, wide_dtype


class Access(Protocol):
    """How a formula reaches rows that are not its own, as a `Halo` does. Each map is the other's
    adjoint."""

    def take(self, own: Tensor, /) -> Tensor: ...

    def put(self, terms: Tensor, /) -> Tensor: ...


@dataclass(frozen=True)
class Fused:
    """A function of plain tensors that autograd sees as a single node, at every order.

    Stock backward formulas take short cuts on empty tensors, so a rank with no rows could drop out
    of the graph and skip an exchange. A `Fused` call always ties its outputs to all its inputs.
    It saves only its inputs, and recomputes the rest.

    Attributes
    ----------
    formula
        Tensors in, a tensor or a tuple of them out, in differentiable torch. It is local.
    kernel
        Optional. The whole function, its reads and writes included, but faster.
    adjoint
        Optional. Takes the inputs and then each float output's gradient, and returns a tensor or
        tuple: the gradient of each float input. Second derivatives use `formula`.
    reads, writes
        An `Access`, or None, for each of the first inputs and outputs. The formula sees
        `take(input)`, with floats in float64, and the function returns `put(output)`.
    is_lasting
        Whether the node keeps its inputs after a backward pass, and so allows more. Nothing may
        write to them.
    """

    formula: Callable[..., Any]
    kernel: Callable[..., Any] | None = None
    adjoint: Callable[..., Any] | None = None
    reads: Sequence[Access | None] = ()
    writes: Sequence[Access | None] = ()
    is_lasting: bool = False

    def __call__(self, *inputs: Tensor) -> Any:
        return (
            _Node.apply(self, *inputs) if any(map(needs_grad, inputs)) else self.evaluate(*inputs)
        )

    def evaluate(self, *inputs: Tensor) -> Any:
        with torch.autocast(inputs[0].device.type, enabled=False):
            if self.kernel:
                return self.kernel(*inputs)
            result = self.formula(*(_seen(x, via) for x, via in zip_longest(inputs, self.reads)))
            pairs = zip(_as_tuple(result), chain(self.writes, repeat(None)))
            outputs = tuple(y if via is None else via.put(y) for y, via in pairs)
            return outputs if isinstance(result, tuple) else outputs[0]

    def derivative(self, inputs: Sequence[Tensor], are_floats: Sequence[bool]) -> Fused:
        """The vector-Jacobian product, with the arguments and results of `adjoint`.

        It reads the gradients where this function writes, and writes where this one reads.
        """
        n_inputs = len(inputs)

        def product(*args: Tensor) -> tuple[Tensor, ...]:
            nested = torch.is_grad_enabled()
            with torch.enable_grad():
                seen = [_variable(x, nested) for x in args[:n_inputs]]
                outputs, variables = _floats(self.formula(*seen)), _floats(tuple(seen))
                live = [(y, g) for y, g in zip(outputs, args[n_inputs:]) if y.requires_grad]
                if not live:
                    return tuple(torch.zeros_like(x) for x in variables)
                ys, gradients = zip(*live)
                return pulled_back(ys, variables, gradients, create_graph=nested)

        reads = [via for _, via in zip_longest(inputs, self.reads)]
        gradient_reads = [via for via, wanted in zip(self.writes, are_floats) if wanted]
        writes = [via for via, x in zip(reads, inputs) if is_float(x)]
        return Fused(product, self.adjoint, None, reads + gradient_reads, writes)


class _Seeds(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gradients: Sequence[Tensor], *outputs: Tensor) -> Tensor:
        ctx.gradients = gradients
        return outputs[0].new_empty((), dtype=torch.float32)

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.gradients


def pulled_back(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    gradients: Sequence[Tensor],
    create_graph: bool,
) -> tuple[Tensor, ...]:
    """`torch.autograd.grad` of local tensors. Given the gradients itself, that imports SymPy."""
    with torch.enable_grad():
        end = _Seeds.apply(gradients, *outputs)
    return torch.autograd.grad(end, inputs, create_graph=create_graph, materialize_grads=True)


def _seen(x: Tensor, via: Access | None) -> Tensor:
    if via is None:
        return x
    return via.take(x).to(wide_dtype(x.dtype)) if is_float(x) else via.take(x)


def _variable(x: Tensor, nested: bool) -> Tensor:
    if not is_float(x):
        return x
    return x.view_as(x) if nested and x.requires_grad else x.detach().requires_grad_()


def _as_tuple(result: Any) -> tuple[Tensor, ...]:
    return result if isinstance(result, tuple) else (result,)


def _floats(result: Any) -> list[Tensor]:
    return [x for x in _as_tuple(result) if is_float(x)]


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, fused: Fused, *inputs: Tensor) -> Any:
        ctx.fused, ctx.inputs = fused, inputs if fused.is_lasting else ()
        if not fused.is_lasting:
            ctx.save_for_backward(*inputs)
        result = fused.evaluate(*inputs)
        ctx.are_floats = [is_float(y) for y in _as_tuple(result)]
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.inputs or ctx.saved_tensors
        given = [g.contiguous() for g, wanted in zip(gradients, ctx.are_floats) if wanted]
        found = iter(_floats(ctx.fused.derivative(inputs, ctx.are_floats)(*inputs, *given)))
        return None, *(next(found) if is_float(x) else None for x in inputs)
