"""Displacing points by a function of their place and of a table that every rank holds."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from meshdp.core.cells import DomainBase, MeshBase, as_parameter, first_part, ranks_of
from meshdp.core.comm import Group, require_same_values
from meshdp.core.kernels import Fused, empty, launch, zeros
from meshdp.core.rows import Layout, exact_sums, moved
from meshdp.core.simplices import in_3d
from meshdp.core.tensor import layout_of, unwrap, wrap
from meshdp.errors import MeshValueError

_LEAST_BLOCK = 512


def checked_controls(
    mesh: MeshBase | DomainBase, value: Any, name: str, *shapes: tuple[int, ...]
) -> Tensor:
    """A plain float64 tensor that is finite, and the same on every rank."""
    if mesh.n_spatial_dims > 3:
        raise MeshValueError(f"controls move a mesh in up to 3D, not {mesh.n_spatial_dims}D")
    tensor = as_parameter(first_part(mesh), value, name, *shapes)
    require_same_values(ranks_of(first_part(mesh)), name, [tensor])
    if not tensor.isfinite().all():
        raise MeshValueError(f"{name} must be finite, but some values are NaN or inf")
    return tensor


class _Shared:
    """The `Access` of a table that every rank holds."""

    def __init__(self, group: Group) -> None:
        self.group = group

    def take(self, table: Tensor) -> Tensor:
        return table

    def put(self, terms: Tensor) -> Tensor:
        return self.group.all_reduce(terms)


def blended(
    places: Tensor,
    table: Tensor,
    formula: Callable[[Tensor, Tensor], Tensor],
    kernels: Any,
    has_halves: bool = False,
    **options: Any,
) -> Tensor:
    """`formula(places, table)`, from global `(N, D)` places and a plain table to `(N, D)`.

    All the module's `kernels` take the options, the table and the places, in 3D. `blend` gives the
    result. `blend_adjoint` takes its gradient and a block size, and fills in the places' gradient
    and each block's share of the table's. Blocks start at multiples of their size among the global
    ids, and are summed exactly, so the bits don't depend on the split.

    Where a place can feel the whole table, a block is too much for a GPU's thread. Such a module
    `has_halves` of the adjoint too, `places_adjoint` and `table_adjoint`.
    """
    layout = layout_of(places)
    n_dims, work = places.shape[1], 1 + (1 << 16) // max(table.numel(), 1)

    def evaluate(own: Tensor, table: Tensor) -> Tensor:
        out = empty(tuple(own.shape), own.dtype, own.device)
        launch(
            kernels.blend,
            len(own),
            **options,
            table=table,
            places=own,
            out=out,
            grain=max(work, 256),
        )
        return out

    def adjoint(own: Tensor, table: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        size = max(_LEAST_BLOCK, table.numel() // 8)  # so the shares take 8 values a point at most
        cuts = torch.tensor([-(-at // size) for at in layout.offsets], device="cpu")
        blocks = Layout(layout.group, cuts.diff().tolist())
        aligned = Layout(layout.group, (cuts * size).clamp(max=layout.total).diff().tolist())
        own, gradient = (moved(x.detach(), layout, aligned) for x in (own, gradient))
        at_places = empty(tuple(own.shape), own.dtype, own.device)
        shares = zeros((blocks.n_local, *table.shape), own.dtype, own.device)
        given: dict[str, Any] = dict(options, table=table, places=own, gradient=gradient)
        if own.is_cpu or not has_halves:
            launch(
                kernels.blend_adjoint,
                len(shares),
                **given,
                size=size,
                at_places=at_places,
                shares=shares,
                grain=1,
            )
        else:
            launch(kernels.places_adjoint, len(own), **given, at_places=at_places)
            launch(
                kernels.table_adjoint, len(shares) * len(table), **given, size=size, shares=shares
            )
        return moved(at_places, aligned, layout), exact_sums(shares, blocks)[0]

    own = Fused(lambda x: in_3d(x).clone())(unwrap(places)) if n_dims < 3 else unwrap(places)
    out = Fused(formula, evaluate, adjoint, reads=[None, _Shared(layout.group)])(own, table)
    return wrap(Fused(lambda x: x[:, :n_dims].clone())(out) if n_dims < 3 else out, layout)
