"""Running a function dense and sharded, and finding where the two part."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from itertools import pairwise
from numbers import Number
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

from meshdp.comm import launch
from meshdp.core.cells import MeshBase, Polytopes, cells_of
from meshdp.core.comm import Group, group_of
from meshdp.core.fields import TensorDictBase, leaves
from meshdp.core.tensor import placement_of, unwrap
from meshdp.errors import MeshValueError
from meshdp.sharded import shard_tensor
from meshdp.testing._trace import Trace
from meshdp.transformations import shard

_TOLERANCES = {torch.float64: 1e-10, torch.float32: 1e-5}
_LOW_PRECISION_TOLERANCE = 2e-2


def assert_matches_dense(
    fn: Callable[..., Any],
    *inputs: Any,
    ranks: int | Sequence[int] = (2, 3),
    replicated: Collection[int] = (),
    tolerance: float | None = None,
    device: str = "cpu",
) -> None:
    """Assert that `fn(*inputs)` gives the same values and gradients dense and sharded.

    Starts real ranks with `launch`. Shards are uneven, and from 3 ranks on one is empty.

    Parameters
    ----------
    fn : callable or nn.Module
        Returns tensors, meshes or numbers, in any nesting. It must not draw random numbers on
        sharded tensors, whose stream differs from the dense one.
    *inputs
        Dense. Meshes and tensors are sharded by rows; parameters, modules and the rest are not.
        Gradients are compared for every float input, and for the parameters of modules.
    ranks : int or sequence of int
    replicated : collection of int
        The positions of tensors that should stay plain, such as weights.
    tolerance : float, optional
        Relative to each result's largest value. By default 1e-10 in float64 and 1e-5 in float32.

    Raises
    ------
    AssertionError
        Names the result that differs, and the first op, with its line, that does.
    """
    counts = [ranks] if isinstance(ranks, int) else list(ranks)
    if not counts or not any(_is_split(x) and i not in replicated for i, x in enumerate(inputs)):
        raise MeshValueError("nothing to compare: give a rank count, and a tensor or Mesh to shard")
    for count in counts:
        fault = launch(_find_fault, count, fn, inputs, set(replicated), tolerance, device=device)
        if fault is not None:
            raise AssertionError(f"on {count} ranks, {fault}")


def _is_split(x: Any) -> bool:
    is_rows = isinstance(x, Tensor) and x.ndim > 0 and not isinstance(x, nn.Parameter)
    return is_rows or isinstance(x, MeshBase)


def _uneven(n: int, ranks: int, empty: int) -> list[int]:
    shares = [0 if ranks > 2 and r == empty else r + 1 for r in range(ranks)]
    ends = [n * sum(shares[:r]) // sum(shares) for r in range(ranks + 1)]
    return [b - a for a, b in pairwise(ends)]


def _prepared(x: Any, group: Group, split: bool) -> Any:
    """A private copy of an input, sharded if asked, whose floats need gradients."""
    dm: Any = group.device_mesh
    if isinstance(x, nn.Module):
        return copy.deepcopy(x).to(group.device)
    if not isinstance(x, (Tensor, MeshBase)):
        return x
    x = x.detach().to(group.device).clone()
    if split and isinstance(x, MeshBase):
        x = shard(x, dm, _uneven(x.n_points, group.size, 1), _uneven(x.n_cells, group.size, 0))
    elif split:
        x = shard_tensor(x, dm, _uneven(len(x), group.size, 1))
    for _, leaf in _flattened(x, ""):
        leaf.requires_grad_(leaf.is_floating_point())
    return x


def _flattened(x: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(x, (Tensor, Number)):
        yield name, x if isinstance(x, Tensor) else torch.tensor(x, dtype=torch.float64)
    elif isinstance(x, nn.Module):
        yield from ((f"{name}.{key}", p) for key, p in x.named_parameters())
    elif isinstance(x, MeshBase):
        cells = cells_of(x)
        yield from _flattened(
            cells.parts if isinstance(cells, Polytopes) else cells, f"{name}.cells"
        )
        for part in ("points", "point_data", "cell_data", "global_data"):
            yield from _flattened(getattr(x, part), f"{name}.{part}")
    elif isinstance(x, TensorDictBase):
        yield from ((f"{name}[{', '.join(map(repr, path))}]", y) for path, y in leaves(x))
    elif isinstance(x, (Mapping, list, tuple)):
        for key, y in x.items() if isinstance(x, Mapping) else enumerate(x):
            yield from _flattened(y, f"{name}[{key!r}]")
    elif is_dataclass(x):
        for key, y in vars(x).items():
            yield from _flattened(y, f"{name}.{key}")
    elif hasattr(x, "offsets") and hasattr(x, "indices"):
        yield from _flattened({"offsets": x.offsets, "indices": x.indices}, name)


@dataclass
class _Run:
    trace: Trace
    results: dict[str, Tensor]
    gradients: dict[str, Tensor]


def _run(fn: Callable, inputs: Sequence[Any], group: Group, split: Collection[int]) -> _Run:
    fn = _prepared(fn, group, False)
    inputs = [_prepared(x, group, i in split) for i, x in enumerate(inputs)]
    named = (*_flattened(inputs, "inputs"), *_flattened(fn, "fn"))
    variables = {name: x for name, x in named if x.requires_grad}
    torch.manual_seed(0)
    with Trace() as trace:
        returned = fn(*inputs)
    results = dict(_flattened(returned, "the result"))
    if not results:
        raise MeshValueError(f"fn returned no tensor, mesh or number to compare, but {returned!r}")
    outputs = [y for y in results.values() if y.requires_grad]
    if not (outputs and variables):
        return _Run(trace, results, {})
    generator = torch.Generator().manual_seed(0)
    seeds = [torch.randn(y.shape, generator=generator).to(y.device, y.dtype) for y in outputs]
    found = torch.autograd.grad(outputs, list(variables.values()), seeds, allow_unused=True)
    gradients = {f"the gradient of {n}": g for n, g in zip(variables, found) if g is not None}
    return _Run(trace, results, gradients)


def _difference(ours: Tensor | None, dense: Tensor | None, tolerance: float | None) -> str | None:
    """How this rank's part of `ours` differs from `dense`. No communication."""
    if ours is None or dense is None:
        return (
            None if ours is dense else f"exists only when {'dense' if ours is None else 'sharded'}"
        )
    if (ours.shape, ours.dtype) != (dense.shape, dense.dtype):
        return f"is {ours.dtype} {tuple(ours.shape)}, but {dense.dtype} {tuple(dense.shape)} dense"
    layout, dim = placement_of(ours)
    ours, dense = unwrap(ours.detach()), dense.detach()
    mine = dense.narrow(dim, layout.start, layout.n_local) if layout.is_sharded else dense
    if not (dense.is_floating_point() or dense.is_complex()):
        return None if torch.equal(ours, mine) else f"differs in {(ours != mine).sum()} entries"
    if tolerance is None:
        tolerance = _TOLERANCES.get(dense.dtype.to_real(), _LOW_PRECISION_TOLERANCE)
    size = float(dense.abs().nan_to_num(0, 0).max()) if dense.numel() else 0.0
    is_close = torch.isclose(ours, mine, rtol=0, atol=tolerance * size, equal_nan=True)
    if is_close.all():
        return None
    return f"differs by {(ours - mine)[~is_close].abs().max():.3g}, on values up to {size:.3g}"


def _first(group: Group, differences: Iterator[tuple[str, str | None]]) -> str | None:
    """The earliest difference on any rank."""
    mine = next(((i, f"{name} {how}") for i, (name, how) in enumerate(differences) if how), None)
    found = [fault for fault in group.all_gather_objects(mine) if fault is not None]
    return min(found)[1] if found else None


def _find_fault(
    dm: DeviceMesh, fn: Callable, inputs: Sequence[Any], plain: set[int], tolerance: float | None
) -> str | None:
    group = group_of(dm)
    dense = _run(fn, inputs, group, ())
    ours = _run(fn, inputs, group, {i for i, x in enumerate(inputs) if _is_split(x)} - plain)
    shared = [
        (key[0], ours.trace.steps[key], step)
        for key, step in dense.trace.steps.items()
        if key in ours.trace.steps
    ]

    def compare(a: dict[str, Tensor], b: dict[str, Tensor]) -> str | None:
        return _first(group, ((n, _difference(a.get(n), b.get(n), tolerance)) for n in b | a))

    if fault := compare(ours.results, dense.results):
        steps = ((name, _difference(a.value, b.value, tolerance)) for name, a, b in shared)
        culprit = _first(group, steps)
        return f"{fault}. The first op that differs: {culprit}" if culprit else fault
    if fault := compare(ours.gradients, dense.gradients):
        steps = ((n, _difference(a.gradient, b.gradient, tolerance)) for n, a, b in shared[::-1])
        culprit = _first(group, steps)
        return f"{fault}. Going backward, first the gradient of {culprit}" if culprit else fault
    return None
