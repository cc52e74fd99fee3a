"""Free-form deformation: a box of control points that carries along all that is inside it."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.core import checked_count, require_choice
from meshdp.core.cells import A, DomainBase, MeshBase, parts_of
from meshdp.core.kernels import Kernels
from meshdp.core.simplices import in_3d
from meshdp.core.tensor import for_each_row
from meshdp.deformation._controls import blended, checked_controls
from meshdp.deformation._domains import Weights, on_parts
from meshdp.deformation._moving import STEP, moved_by
from meshdp.errors import MeshTypeError, MeshValueError
from meshdp.geometry import bounds

MOST_BERNSTEIN = 24
_KERNELS = Kernels("meshdp.deformation._lattice_kernels")
_SPLINE_DEGREES = {"bernstein": None, "bspline": 3, "linear": 1}


class LatticeBox(NamedTuple):
    """The box that a lattice fills.

    Attributes
    ----------
    origin, extent : (D,) float64
        Its low corner, and the lengths of its sides.
    """

    origin: Tensor
    extent: Tensor


def lattice_box(*meshes: MeshBase | DomainBase) -> LatticeBox:
    """The default box of `free_form_deform`: the bounds of the meshes' points, differentiably.

    Pass it to deform several meshes alike. Along an axis in which they have no thickness, the box
    is as long as its longest side, and they lie in its middle.
    """
    parts = [part for mesh in meshes for part in parts_of(mesh).values()]
    if not parts or not all(isinstance(mesh, MeshBase) for mesh in parts):
        raise MeshTypeError(f"lattice_box needs one or more meshes, got {meshes!r:.80}")
    if len({mesh.n_spatial_dims for mesh in parts}) > 1:
        raise MeshValueError("the meshes have different numbers of spatial dimensions")
    filled = [mesh for mesh in parts if mesh.n_points] or parts
    corners = torch.cat([bounds(mesh).double() for mesh in filled])
    if not corners.isfinite().all():
        raise MeshValueError("some points are NaN or inf, so they have no box")
    low, extent = corners.amin(0), corners.amax(0) - corners.amin(0)
    padding = (extent == 0) * torch.where(extent.any(), extent.amax(), 1)
    return LatticeBox(low - padding / 2, extent + padding)


def _degrees(sizes: Sequence[int], basis: str) -> list[int]:
    require_choice(basis, "basis", _SPLINE_DEGREES)
    degree = _SPLINE_DEGREES[basis]
    if degree is None and not all(1 <= n <= MOST_BERNSTEIN for n in sizes):
        raise MeshValueError(
            f"a Bernstein lattice has 1 to {MOST_BERNSTEIN} controls along an axis, got "
            f"{tuple(sizes)}: basis='bspline' takes any number from 4"
        )
    if degree is not None and not all(n == 1 or n > degree for n in sizes):
        raise MeshValueError(
            f"a {basis!r} lattice needs 1, or at least {degree + 1}, controls along each axis, "
            f"got {tuple(sizes)}"
        )
    return [n - 1 if degree is None or n == 1 else degree for n in sizes]


def lattice_points(
    shape: Sequence[int], origin: Any, extent: Any, basis: str = "bernstein"
) -> Tensor:
    """`(*shape, D)` float64: where the controls of `free_form_deform` stand.

    Displacements that are an affine function of these places move the points by that function.
    A B-spline lattice reaches one spacing beyond its box.
    """
    sizes = [checked_count(n, "each size in shape", 1) for n in shape]
    origin = torch.as_tensor(origin, dtype=torch.float64)
    extent = torch.as_tensor(extent, dtype=torch.float64, device=origin.device)
    if origin.shape != (len(sizes),) or extent.shape not in ((), origin.shape):
        raise MeshValueError(f"origin and extent must have shape ({len(sizes)},), like the lattice")
    axes = []
    for n, degree in zip(sizes, _degrees(sizes, basis)):
        spans = max(n - (degree if basis == "bspline" else 1), 1)
        axes.append(0.5 + (torch.arange(n).to(origin) - (n - 1) / 2) / spans)
    return origin + extent * torch.stack(torch.meshgrid(*axes, indexing="ij"), -1)


def _weights(u: Tensor, size: int, degree: int, is_spline: bool) -> tuple[Tensor, list[Tensor]]:
    """Each place's first control along an axis, and the weights of those from it on."""
    first = (u.detach() * (size - degree)).long().clamp(0, size - degree - 1)
    t, weights = u * (size - degree) - first, [torch.ones_like(u)]
    for d in range(1, degree + 1):
        up = [w * ((t + (d - 1 - k)) / d if is_spline else t) for k, w in enumerate(weights)]
        none = torch.zeros_like(u)
        weights = [w - x + y for w, x, y in zip([*weights, none], [*up, none], [none, *up])]
    return first, weights


def _blend(
    sizes: list[int],
    degrees: list[int],
    is_spline: bool,
    slack: list[float],
    u: Tensor,
    table: Tensor,
) -> Tensor:
    is_inside = ((u >= -u.new_tensor(slack)) & (u <= 1 + u.new_tensor(slack))).all(1, keepdim=True)
    columns = u.masked_fill(~is_inside, 0).unbind(1)
    (i, x), (j, y), (k, z) = (_weights(*axis, is_spline) for axis in zip(columns, sizes, degrees))
    lattice, total = table.view(*sizes, 3), torch.zeros_like(u)
    for a, b, c in product(*(range(degree + 1) for degree in degrees)):
        total = total + (x[a] * y[b] * z[c])[:, None] * lattice[i + a, j + b, k + c]
    return total * is_inside


def free_form_deform(
    mesh: A,
    control_displacements: Any,
    *,
    origin: Any = None,
    extent: Any = None,
    basis: str = "bernstein",
    point_weights: Weights = None,
) -> A:
    """Move the points in a box by a blend of the displacements of a lattice that fills it.

    A point on the box, to the rounding of its dtype, is inside. A point outside doesn't move.

    Parameters
    ----------
    control_displacements : (n₁, ..., n_D, D)
        In mesh units, and the same on every rank. `lattice_points` gives the controls' places.
        Along an axis with one control, nothing varies.
    origin, extent : (D,), optional
        The box's low corner, and its sides or one length for all. They default to `lattice_box`.
        With `origin` alone, the box reaches to that one's high corner.
    basis : "bernstein", "bspline" or "linear"
        Bernstein polynomials, for up to 24 controls along an axis, let each control move the whole
        box. Uniform cubic B-splines, for 4 or more, reach two spacings. Linear ones reach one, and
        go through the controls' displacements.
    point_weights : (N,) point field, optional
        A factor on each point's move. A mask holds the points at which it is False.
        For a domain it is a key that every part has, or a dict of fields by part.

    Returns
    -------
    Mesh or DomainMesh
        With new points, and the same cells and data. It is differentiable in all the floats that
        were given, and every rank gets the whole gradient of the controls.
    """
    n_dims = mesh.n_spatial_dims
    controls = checked_controls(mesh, control_displacements, "control_displacements")
    if controls.ndim != n_dims + 1 or controls.shape[-1] != n_dims:
        raise MeshValueError(
            f"control_displacements must have shape ({'n, ' * n_dims}{n_dims}), for any sizes n; "
            f"got {tuple(controls.shape)}"
        )
    degrees = _degrees(controls.shape[:-1], basis) + [0] * (3 - n_dims)
    if origin is not None:
        origin = checked_controls(mesh, origin, "origin", (n_dims,))
    if origin is None or extent is None:
        box = lattice_box(mesh)
        if extent is None:
            extent = box.extent if origin is None else box.origin - origin + box.extent
        origin = box.origin if origin is None else origin
    extent = checked_controls(mesh, extent, "extent", (), (n_dims,)).expand(n_dims)
    if not (extent > 0).all():
        raise MeshValueError(f"extent must be positive, got {extent.tolist()}")
    reach = torch.maximum(origin.abs(), (origin + extent).abs())
    rounding = max(torch.finfo(part.points.dtype).eps for part in parts_of(mesh).values())
    slack, table = (2 * rounding * reach / extent).detach(), in_3d(controls).view(-1, 3)
    sizes = [*controls.shape[:-1], 1, 1][:3]
    shape: dict[str, Any] = dict(sizes=sizes, degrees=degrees, is_spline=basis != "bernstein")

    def blend(places: Tensor, margin: float) -> Tensor:
        options: dict[str, Any] = dict(shape, slack=in_3d(slack + margin).tolist())
        return blended(places, table, partial(_blend, *options.values()), _KERNELS, **options)

    def motion(places: Tensor, step: Tensor | None) -> Tensor:
        if step is None:
            return blend(places, 0)
        ends = for_each_row(slack, places)  # a step must not take a point into or out of the box
        is_inside = ((places >= -ends) & (places <= 1 + ends)).all(1, keepdim=True)
        return blend(places + for_each_row(step, places), 2 * STEP) * is_inside

    return on_parts(mesh, lambda part, w: moved_by(part, motion, origin, extent, w), point_weights)
