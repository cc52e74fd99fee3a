"""Distances along a mesh, and their gradient."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from meshdp.core.cells import MeshBase, point_layout
from meshdp.core.kernels import Fused, launch, needs_grad
from meshdp.core.operators import Stencil
from meshdp.core.polytopes import simplices_of
from meshdp.core.rows import Halo, Layout, Ragged, bounds, offsets_of
from meshdp.core.simplices import length, safe_divide
from meshdp.core.tensor import place_like, unwrap, wrap
from meshdp.errors import MeshValueError
from meshdp.solvers._front import KERNELS, Front, march, refresh_ghosts
from meshdp.solvers._operands import point_mask, wide_mesh

_WINDOW = 16
_SETTLED = 1e-11
_MOST_PASSES = 10_000


def _arrivals(corners: Tensor, known: Tensor, own: Tensor, rays: Tensor) -> Tensor:
    """Each point's distance from its parents' places `(n, 3, D)` and distances `(n, 3)`.

    The crossing is where this is least, so its own move adds nothing to the derivative.
    """
    weights, is_round = rays[:, :3], rays[:, 3] > 0
    steps = corners - own[:, None]
    ray = (weights[:, :, None] * steps).sum(1)
    squares = (weights * (known**2 - ((steps - ray[:, None]) ** 2).sum(2))).sum(1)
    is_round = is_round & (squares > 0)
    curved = squares.masked_fill(~is_round, 1).sqrt()
    return torch.where(is_round, curved, (weights * known).sum(1)) + length(ray)


def _passed_back(gradient: Tensor, shares: Tensor, front: Front, layout: Layout) -> Tensor:
    """x with `x = gradient + Wᵀ x`, where W has each point's `shares` at its parents.

    Beside an obtuse cell, a point may depend on one that was reached a little later. So a window
    of several sweeps slides back through them all, and again while that changes anything.
    """
    is_used, group = shares != 0, layout.group
    forward = Stencil.of(Ragged(is_used.sum(1), front.parents[is_used]), layout, layout)
    stencil, route = forward.transposed
    weights, halo = route.send(shares[is_used]), stencil.halo
    n_sweeps = group.max(front.sweeps.max() if len(gradient) else 0) + 1
    order = front.sweeps.argsort()
    cuts = offsets_of(torch.bincount(front.sweeps, minlength=n_sweeps)).tolist()
    values = gradient.new_zeros(halo.n_rows)
    own = values[halo.own]
    for _ in range(_MOST_PASSES):
        before = own.clone()
        for sweep in reversed(range(1 - _WINDOW, n_sweeps)):
            low, high = cuts[max(sweep, 0)], cuts[min(sweep + _WINDOW, n_sweeps)]
            rows, out = order[low:high], own.new_empty(high - low)
            launch(
                KERNELS.pull,
                len(rows),
                **stencil.pattern,
                weights=weights,
                rows=rows,
                given=gradient,
                values=values,
                out=out,
            )
            own[rows] = out
            refresh_ghosts(halo, values)
        change, size = bounds(torch.stack([own - before, own], 1).abs(), group)[1]
        if not change > _SETTLED * size:
            return own
    raise MeshValueError(
        f"the gradient of the distances did not converge: the residual is {change / size:.3g}"
    )


class _Distances(torch.autograd.Function):
    """The front's distances, whose gradient flows back along the rays and into `arrivals`."""

    @staticmethod
    def forward(ctx: Any, arrivals: Tensor, shares: Tensor, front: Front, layout: Layout) -> Tensor:
        ctx.transport = shares, front, layout
        return front.distances.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        gradient = gradient.masked_fill(ctx.transport[1].distances.isinf(), 0)
        return _passed_back(gradient, *ctx.transport), None, None, None


def _with_gradient(mesh: MeshBase, front: Front) -> Tensor:
    layout, own = point_layout(mesh), unwrap(mesh.points)
    is_inner = front.rays[:, :3].any(1, keepdim=True)
    halo = Halo(torch.where(is_inner, front.parents, layout.ids(own.device)[:, None]), layout)
    known = halo.take(front.distances.nan_to_num(posinf=0))
    arrivals = Fused(lambda at, x: _arrivals(at, known, x, front.rays), reads=[halo])(own, own)
    with torch.no_grad():
        corners, weights = halo.take(own), front.rays[:, :3]
        ray = (weights[:, :, None] * (corners - own[:, None])).sum(1)
        at_crossing = (arrivals - length(ray))[:, None]
        shares = torch.where(
            front.rays[:, 3:] > 0, safe_divide(weights * known, at_crossing), weights
        )
    return _Distances.apply(arrivals, shares, front, layout)


def geodesic_distance(mesh: MeshBase, sources: Any) -> Tensor:
    """The length of the shortest way, within the cells, from each point to the nearest source.

    Parameters
    ----------
    mesh : Mesh
        A curve, surface or volume, in up to 3D. Cells are joined where they share points. A
        subsample or a graph is refused.
    sources : point ids, or an (N,) mask or its key
        Where sources share an edge or a face, all of that counts as a source.

    Returns
    -------
    (N,) tensor
        Infinite at the points that no source reaches. It has a first derivative in the points.

    Notes
    -----
    The eikonal equation is solved by a front that crosses each cell as a circle or sphere. That is
    exact for a point source that has a straight view through flat cells, and otherwise of first
    order. The front advances about one cell in a sweep, and each sweep sends the ghost points.
    """
    if mesh.n_spatial_dims > 3:
        raise MeshValueError(f"geodesics need a mesh in up to 3D, not {mesh.n_spatial_dims}D")
    simplices = simplices_of(wide_mesh(mesh, "a geodesic distance"))
    ids = unwrap(point_mask(mesh, sources, "sources").nonzero())[:, 0]
    is_source = Halo(ids, layout := point_layout(simplices)).marked()
    is_tracked = needs_grad(simplices.points)
    front = march(simplices, is_source, is_tracked)
    distances = _with_gradient(simplices, front) if is_tracked else front.distances
    return place_like(wrap(distances, layout)[: mesh.n_points], mesh.points).to(mesh.points.dtype)
