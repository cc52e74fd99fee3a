"""Least-squares gradient weights, by 1/distance².

The normal equations square a stencil's condition, which is 1e5 on boundary-layer cells. So they are
formed in a frame along the stencil's own axes, tangents first, where they lose no more than a QR
factorization would. Elimination in that frame meets one direction at a time:

- One that the stencil doesn't span, beyond the rounding of its coordinates, is left out, and the
  gradient is the shortest that fits.
- In an intrinsic gradient the normal slope is fitted too, then dropped. That makes a crease exact.
  Where the surface is nearly flat that slope is mostly truncation error, so it fades out.

Most stencils in a volume are round enough to need none of this, and the kernel inverts them as they
are.
"""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from meshdp.calculus._tangents import identity, outer
from meshdp.core.cells import MeshBase
from meshdp.core.kernels import (
    KERNEL_DTYPES,
    Fused,
    Kernels,
    block_on,
    chunk_on,
    empty,
    launch,
    return_freed,
)
from meshdp.core.operators import Operator, Stencil, if_fast
from meshdp.core.simplices import dot, in_3d, safe_divide, unit

# All are ratios. A stencil's spread along a direction is the norm of its unit offsets' components.
COINCIDENT = 2e-15  # a neighbour this near, relative to the coordinates, says nothing
LEAST_SPREAD = 1e-13  # along a tangent
LEAST_DEPTH = 1e-2  # along a tangent, for a cell that may be in a mesh one cell thick
LEAST_BULGE = 1e-5  # along a normal, for an extrinsic gradient
CREASE = 0.2  # along a normal: from here on, an intrinsic gradient fits it in full
TIE = 1e-14  # keeps a frame's axis defined where the stencil has no spread left

ALWAYS_KEPT, MOST_KEPT = 1 << 20, 1 << 26  # entries on one rank, whose weights take 24 bytes each
RUN = 1 << 14  # rows whose weights are built at a time, where there are more


def times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices * vectors.unsqueeze(1)).sum(2)


def _product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, rounded alike for any number of matrices."""
    return (a.unsqueeze(3) * b.unsqueeze(1)).sum(2)


def _strongest(moments: Tensor, allowed: Tensor) -> Tensor:
    """A unit vector in the range of the projector `allowed`, near the strongest axis there."""
    trace = moments.detach().diagonal(dim1=1, dim2=2).sum(1)[:, None, None]
    within = _product(_product(allowed, moments), allowed) + TIE * (1 + trace) * allowed
    best = within.diagonal(dim1=1, dim2=2).argmax(1)
    return unit(times(allowed, times(within, identity(within)[best])))


def frame_of(moments: Tensor, tangents: Tensor, n_tangents: int) -> Tensor:
    """`(n, D, D)`: orthonormal rows. With no tangent space, the first span the nearest one."""
    eye = identity(moments)
    allowed = tangents if tangents.ndim == 3 else eye - outer(tangents, tangents)
    taken, axes = torch.zeros_like(moments), []
    for k in range(len(eye)):
        axes.append(_strongest(moments, (allowed if k < n_tangents else eye) - taken))
        taken = taken + outer(axes[-1], axes[-1])
    return torch.stack(axes, 1)


def largest(start: Tensor, rows: Tensor, entries: Tensor) -> Tensor:
    return start.scatter_reduce(0, rows[:, None].expand_as(entries), entries, "amax")


def _formula(
    stencil: Stencil,
    n_tangents: int,
    intrinsic: bool,
    epsilon: float,
    floors: Tensor,
    steps: Tensor,
    tangents: Tensor,
    positions: Tensor,
) -> Tensor:
    rows, own = stencil.columns.rows(), positions.detach().double()
    ends = steps.detach() + own[rows]
    squares = dot(steps, steps)
    squares = squares.masked_fill(squares <= COINCIDENT**2 * dot(own, own)[rows], 0)
    weights = safe_divide(torch.ones_like(squares), squares)
    frame = frame_of(stencil.row_sums(outer(steps * weights, steps), rows), tangents, n_tangents)
    steps = times(frame[rows], steps)
    moments = stencil.row_sums(outer(steps * weights, steps), rows)

    reach = largest(own.abs(), rows, ends.abs())
    reach = reach * epsilon
    longest = largest(torch.zeros_like(own[:, :1]), rows, squares.detach())
    all_weights = stencil.row_sums(weights.detach(), rows)

    eye, inverse = identity(moments), torch.zeros_like(moments)
    directions = [axis.expand_as(own) for axis in eye]
    for k in range(len(eye)):
        v = directions[k]
        pulled = times(moments, v)
        spread = dot(v, pulled)
        if k >= n_tangents and intrinsic:
            gain = 1 / spread.clamp(min=CREASE**2)
            doubt = (1 - spread / CREASE**2).clamp(min=0)
        else:
            rounding = dot(times(frame.mT, v).detach().abs(), reach) ** 2
            if k < n_tangents:
                least = safe_divide(rounding, longest) + floors[:, None] ** 2 * dot(v, v)
            else:
                least = 4 * rounding * all_weights + LEAST_BULGE**2 * dot(v, v)
            doubt = (spread <= least).double()
            gain = safe_divide(1 - doubt, spread.masked_fill(spread <= least, 0))
        inverse = inverse + outer(v, v * gain - times(inverse.mT, v) * doubt / dot(v, v))
        for later in range(k + 1, len(eye)):
            directions[later] = directions[later] - v * (gain * dot(directions[later], pulled))
    kept = n_tangents if intrinsic else len(eye)
    return times(_product(frame[:, :kept].mT, inverse[:, :kept])[rows], steps * weights)


class _Fit(NamedTuple):
    stencil: Stencil
    n_tangents: int
    intrinsic: bool
    epsilon: float
    floors: Tensor

    def run(self, local: Tensor, normals: Tensor, gradient: Tensor, on_rows: Tensor) -> Tensor:
        out, floors = (
            empty((len(self.stencil.columns.values), 3), torch.float64, local.device),
            self.floors,
        )
        block = block_on(local.device, 32)
        kernel = Kernels("meshdp.calculus._fit_kernels", local.dtype, block).fit_weights
        launch(
            kernel,
            -(-len(normals) // block),
            **self.stencil.as_graph,
            positions=in_3d(local),
            normals=in_3d(normals if normals.stride(0) else normals[:0]),
            n_tangents=self.n_tangents,
            intrinsic=self.intrinsic or normals.shape[1] == 2,
            epsilon=self.epsilon,
            floors=floors if floors.stride(0) else floors[:0],
            gradient=gradient,
            on_rows=on_rows,
            out=out,
            grain=128,
        )
        return out[:, : normals.shape[1]].contiguous()

    def kernel(self, positions: Tensor, normals: Tensor, _: Tensor) -> Tensor:
        none = normals.new_empty(0, 3)
        return self.run(self.stencil.halo.gather(positions), normals, none, none)

    def adjoint(
        self, positions: Tensor, normals: Tensor, _: Tensor, gradient: Tensor
    ) -> tuple[Tensor, ...]:
        """The formula serves the few rows that span no plane, or whose frame has no normal to
        follow."""
        stencil, n_dims, local = (
            self.stencil,
            positions.shape[1],
            self.stencil.halo.gather(positions),
        )
        on_rows = empty((len(positions), 7), torch.float64, local.device)
        on_steps = self.run(local, normals, in_3d(gradient), on_rows)
        on_own, on_normals, is_odd = (
            on_rows[:, :n_dims],
            on_rows[:, 3 : 3 + n_dims],
            on_rows[:, 6] == 0,
        )
        if self.n_tangents < n_dims:
            is_odd |= (normals == 0).all(1)
        if len(rows := is_odd.nonzero()[:, 0]):
            few, entries = (
                Stencil(stencil.layout, stencil.halo, stencil.columns.take(rows)),
                stencil.columns.positions(rows),
            )
            steps = local[few.columns.values].double() - positions[rows][few.columns.rows()]
            inputs = steps, normals[rows], positions[rows]
            formula = Fused(
                partial(_formula, *self._replace(stencil=few, floors=self.floors[rows]))
            )
            on_steps[entries], on_normals[rows], _ = formula.derivative(inputs, [True])(
                *inputs, gradient[entries]
            )
            on_own[rows] = -few.row_sums(on_steps[entries], few.columns.rows())
        return (
            stencil.sums_at_columns(on_steps).add_(on_own).to(positions.dtype),
            on_normals.contiguous(),
            torch.zeros_like(positions),
        )


def _fit_of(mesh: MeshBase, stencil: Stencil, intrinsic: bool, is_layer: Tensor | None) -> _Fit:
    floors = torch.tensor(LEAST_SPREAD, dtype=torch.float64, device=mesh.device)
    floors = floors.expand(len(stencil.columns))
    if is_layer is not None and is_layer.any():
        floors = floors.masked_fill(is_layer, LEAST_DEPTH)
    return _Fit(
        stencil, mesh.n_manifold_dims, intrinsic, torch.finfo(mesh.points.dtype).eps, floors
    )


def fit_weights(
    mesh: MeshBase,
    stencil: Stencil,
    positions: Tensor,
    tangents: Tensor,
    intrinsic: bool,
    is_layer: Tensor | None = None,
) -> Tensor:
    """`(entries, D)`, from the own rows' positions and tangent spaces.

    `is_layer` marks the rows whose neighbours may lie in one plane but for a file's few digits.
    """
    fit = _fit_of(mesh, stencil, intrinsic, is_layer)
    fused = Fused(
        partial(_formula, *fit), if_fast(mesh, fit.kernel), if_fast(mesh, fit.adjoint), [stencil]
    )
    return fused(positions, tangents, positions.detach())


def cloud_weights(
    stencil: Stencil, points: Tensor, normals: Tensor, n_tangents: int, intrinsic: bool
) -> Tensor:
    """`fit_weights` for own points with no cells."""
    n_dims = points.shape[1]
    floors = normals.new_full((len(points),), LEAST_DEPTH)
    epsilon = torch.finfo(points.dtype).eps
    fit = _Fit(stencil, n_tangents, intrinsic and n_tangents < n_dims, epsilon, floors)
    is_fast = 2 <= n_tangents <= n_dims <= 3 and points.dtype in KERNEL_DTYPES
    kernel, adjoint = (fit.kernel, fit.adjoint) if is_fast else (None, None)
    return Fused(partial(_formula, *fit), kernel, adjoint, [stencil])(
        points, normals, points.detach()
    )


def fitted_in_runs(
    mesh: MeshBase,
    stencil: Stencil,
    positions: Tensor,
    tangents: Tensor,
    intrinsic: bool,
    is_layer: Tensor | None,
    own: Tensor,
) -> Tensor:
    """The slopes `(n, D, C)` of `(n, 1, C)` rows, with no gradient, and few weights at a time."""
    none = tangents.new_empty(0, 3)
    return_freed()  # what built the stencil
    local, values = in_3d(stencil.halo.gather(positions)), stencil.halo.gather(own)
    out = empty((len(own), positions.shape[1], own.shape[2]), own.dtype, own.device)
    for rows, run in stencil.runs(chunk_on(own.device, RUN)):
        fit = _fit_of(mesh, run, intrinsic, None if is_layer is None else is_layer[rows])
        weights = fit.run(local, tangents[rows], none, none)
        out[rows] = Operator(run, weights[..., None], on_differences=True).of_local_rows(values)
    return out
