"""Interpolating the displacements of scattered control points by radial functions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from meshdp.core import checked_number
from meshdp.core.cells import A, DomainBase, MeshBase
from meshdp.core.kernels import Fused, Kernels, Map
from meshdp.core.rows import is_leader, leaders, positions
from meshdp.core.simplices import in_3d, length
from meshdp.core.tensor import for_each_row, map_rows
from meshdp.deformation._controls import blended, checked_controls
from meshdp.deformation._domains import Weights, on_parts
from meshdp.deformation._moving import moved_by
from meshdp.errors import MeshMemoryError, MeshValueError

_KERNELS = Kernels("meshdp.deformation._radial_kernels")
_MOST_CONTROLS = 10_000  # every rank solves a dense system of this size
_MOST_MISFIT = 1e-6
_THIN = 1e-6  # controls whose spread in a direction is this share of their widest don't span it


def _wendland(offsets: Tensor) -> Tensor:
    r = length(offsets).clamp(max=1)
    square = (1 - r) * (1 - r)
    # At the centre the second term is 0, and gives the curvature that the root can't.
    return square * square * (4 * r + 1) - 10 * (r == 0) * (offsets * offsets).sum(-1)


def _thin_plate(offsets: Tensor) -> Tensor:
    squares = (offsets * offsets).sum(-1)
    return squares * squares.masked_fill(squares == 0, 1).log() / 2


def _blend(function: Map, places: Tensor, table: Tensor) -> Tensor:
    return function(places[:, None] - table[:, 0]) @ table[:, 1]


def _matrix(function: Map, centres: Tensor) -> Tensor:
    """`(K, K)`, in strips that the backward pass computes again."""
    strip = Fused(lambda rows, columns: function(rows[:, None] - columns))
    return torch.cat([strip(rows, centres) for rows in centres.split(128)])


def _checked(
    mesh: MeshBase | DomainBase, control_points: Any, control_displacements: Any, may_differ: bool
) -> tuple[Tensor, Tensor]:
    """Of controls that repeat both their place and their displacement, one is enough."""
    centres = checked_controls(mesh, control_points, "control_points")
    if centres.ndim != 2 or centres.shape[1] != mesh.n_spatial_dims:
        raise MeshValueError(
            f"control_points must have shape (K, {mesh.n_spatial_dims}), got {tuple(centres.shape)}"
        )
    if len(centres) > _MOST_CONTROLS:
        raise MeshMemoryError(
            f"there are {len(centres)} control points, and the limit is {_MOST_CONTROLS}: choose "
            "fewer, or carry a boundary's move into a volume with solvers.solve_poisson"
        )
    moves = checked_controls(mesh, control_displacements, "control_displacements", centres.shape)
    if may_differ or not len(centres):
        return centres, moves
    first = leaders(centres)
    if len(clashes := positions((moves != moves[first]).any(1))):
        raise MeshValueError(
            f"control points {int(first[clashes[0]])} and {int(clashes[0])} are in one place, "
            "but have different displacements"
        )
    return centres[is_leader(first)], moves[is_leader(first)]


def _solved(matrix: Tensor, wanted: Tensor, advice: str) -> Tensor:
    found = torch.linalg.solve_ex(matrix, wanted).result
    with torch.no_grad():
        misfit, size = (matrix @ found - wanted).abs().max(), wanted.abs().max()
    if not misfit <= _MOST_MISFIT * size:
        raise MeshValueError(
            f"the controls' displacements can be met only to {float(misfit):.3g}, since some "
            f"controls nearly coincide: drop those, or {advice}"
        )
    return found


def _wendland_factors(centres: Tensor, moves: Tensor) -> Tensor:
    return _solved(_matrix(_wendland, centres), moves, "lower the radius")


def _thin_plate_factors(smoothing: float, centres: Tensor, moves: Tensor) -> Tensor:
    """A row for each centre, then one for the constant, then one for each axis."""
    _, spreads, directions = torch.linalg.svd((centres - centres[0]).detach(), full_matrices=False)
    directions, n = directions[spreads > _THIN * spreads[0]], len(centres)
    affine = torch.cat([torch.ones_like(centres[:, :1]), centres @ directions.T], 1)
    bending = _matrix(_thin_plate, centres)
    bending.diagonal().add_(smoothing)
    extra, pad = affine.shape[1], torch.nn.functional.pad
    matrix = torch.cat([torch.cat([bending, affine], 1), pad(affine.T, (0, extra))])
    factors = _solved(matrix, pad(moves, (0, 0, 0, extra)), "give some smoothing")
    return torch.cat([factors[: n + 1], directions.T @ factors[n + 1 :]])


@contextmanager
def _one_thread() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _on_one_thread(formula: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """LAPACK's rounding depends on its threads, and every rank needs the same bits."""
    adjoint = Fused(formula).derivative(inputs, [True]).evaluate
    return Fused(formula, _one_thread()(formula), _one_thread()(adjoint))(*inputs)


def _summed(function: Callable, axis: int, places: Tensor, *columns: Tensor) -> Tensor:
    table = torch.stack([in_3d(x) for x in columns], 1)
    return blended(places, table, partial(_blend, function), _KERNELS, True, axis=axis)


def _moved(mesh: A, moves_at: Map, origin: Tensor, size: Tensor, weights: Weights) -> A:
    def motion(places: Tensor, step: Tensor | None) -> Tensor:
        return moves_at(places if step is None else places + for_each_row(step, places))

    sizes = size.expand_as(origin)
    return on_parts(mesh, lambda part, w: moved_by(part, motion, origin, sizes, w), weights)


def _unmoved(mesh: A, centres: Tensor, weights: Weights) -> A:
    return _moved(mesh, torch.zeros_like, centres.sum(0), centres.new_ones(()), weights)


def morph(
    mesh: A,
    control_points: Any,
    control_displacements: Any,
    *,
    radius: Any,
    point_weights: Weights = None,
) -> A:
    """Move the points near some controls, by interpolating with Wendland's C2 function.

    A point at a control moves by exactly its displacement, and one that is `radius` or more from
    them all stays. A lone control moves a point by `(1 - q)⁴ (4q + 1)` of its displacement, where
    q is their distance over `radius`.

    Parameters
    ----------
    control_points, control_displacements : (K, D)
        Up to 10,000, the same on every rank, each of which solves their K x K system.
    radius : float
        In mesh units.
    point_weights : (N,) point field, optional
        A factor on each point's move. A mask holds the points at which it is False.
        For a domain it is a key that every part has, or a dict of fields by part.

    Returns
    -------
    Mesh or DomainMesh
        With new points, and the same cells and data. It is differentiable in all the floats that
        were given.
    """
    centres, moves = _checked(mesh, control_points, control_displacements, False)
    radius = checked_controls(mesh, radius, "radius", ())
    if not radius > 0:
        raise MeshValueError(f"radius must be positive, got {radius.item()}")
    if not len(centres):
        return _unmoved(mesh, centres, point_weights)
    low, high = centres.detach().aminmax(dim=0)
    axis = int((high - low).argmax())
    order = centres[:, axis].argsort(stable=True)
    centres = (centres[order] - low) / radius
    factors = _on_one_thread(_wendland_factors, centres, moves[order])
    return _moved(
        mesh, lambda x: _summed(_wendland, axis, x, centres, factors), low, radius, point_weights
    )


def radial_basis_function_deform(
    mesh: A,
    control_points: Any,
    control_displacements: Any,
    *,
    smoothing: float = 0.0,
    point_weights: Weights = None,
) -> A:
    """Move all points by the thin-plate spline, `r² log r` and an affine part, of some controls.

    A point at a control moves by exactly its displacement, and an affine motion of the controls is
    that of the whole mesh. The affine part doesn't vary in a direction that the controls don't
    span, so one control translates the mesh.

    Parameters
    ----------
    control_points, control_displacements : (K, D)
        Up to 10,000, the same on every rank, each of which solves their K x K system.
    smoothing : float
        An area, in mesh units, that is added to the system's diagonal, as in SciPy's
        `RBFInterpolator`. The larger it is, the nearer the motion comes to the best affine fit.
    point_weights : (N,) point field, optional
        A factor on each point's move. A mask holds the points at which it is False.
        For a domain it is a key that every part has, or a dict of fields by part.

    Returns
    -------
    Mesh or DomainMesh
        With new points, and the same cells and data. It is differentiable in the points, the
        controls and the weights.
    """
    smoothing = checked_number(smoothing, "smoothing", 0)
    centres, moves = _checked(mesh, control_points, control_displacements, smoothing > 0)
    if not len(centres):
        return _unmoved(mesh, centres, point_weights)
    middle, n = centres.detach().mean(0), len(centres)
    size = (centres.detach() - middle).abs().max()
    size = size.masked_fill(size == 0, 1)
    centres = (centres - middle) / size
    fit = partial(_thin_plate_factors, float(smoothing / size**2))
    factors = _on_one_thread(fit, centres, moves)

    def moves_at(places: Tensor) -> Tensor:
        total = _summed(_thin_plate, -1, places, centres, factors[:n])
        total = total + for_each_row(factors[n], places)
        for column, slope in zip(places.unbind(1), factors[n + 1 :]):
            slopes = for_each_row(slope, places).expand_as(places)
            total = map_rows(lambda t, x, s: t + x[:, None] * s, total, column, slopes)
        return total

    return _moved(mesh, moves_at, middle, size, point_weights)
