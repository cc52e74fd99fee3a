"""Deformations that follow a mesh's own shape, or another's."""

from typing import Any

from meshdp.boundaries import get_boundary_mesh
from meshdp.core.cells import (
    A,
    B,
    DomainBase,
    MeshBase,
    bare,
    parts_of,
    require_hypersurface,
    require_whole,
    resolve_field,
)
from meshdp.core.fields import Field
from meshdp.core.polytopes import simplices_of
from meshdp.core.tensor import for_each_row, place_like, select_rows
from meshdp.deformation._controls import checked_controls
from meshdp.deformation._domains import Weights, carried_along, fields_by_part, on_parts
from meshdp.deformation._moving import displaced
from meshdp.errors import MeshTypeError, MeshValueError
from meshdp.geometry import cell_normals
from meshdp.solvers import diffused, point_mask
from meshdp.spatial import closest_points


def sobolev_deform(
    mesh: B,
    displacement: Field,
    *,
    length_scale: float,
    fixed_points: Any = None,
    rtol: float = 1e-8,
) -> B:
    """Move the points by u, where `(1 - length_scale² Δ) u = displacement`.

    This smooths a rough displacement along the mesh, and likewise the gradient that flows back to
    it. Parts that are near in space but not joined move apart from each other.

    Parameters
    ----------
    displacement : (N, D) point field
    length_scale : float
        In mesh units. With 0 the displacement is applied as it is.
    fixed_points : (N,) mask, its key, or point ids
        Points that stay. With none, the mean move is the mean displacement.
    rtol : float
        As for `solve_poisson`, which this calls.

    Returns
    -------
    Mesh or DomainMesh
        With new points, and the same cells and data.

    Notes
    -----
    In a domain, both fields are a key, a dict by part, or the interior's. Each part that has a
    displacement is smoothed alone, and a point of any other moves as their nearest point does.
    """
    if isinstance(mesh, DomainBase):
        parts, held = parts_of(mesh), fields_by_part(mesh, fixed_points, "fixed_points")
        given = fields_by_part(mesh, displacement, "displacement")
        for name in sorted(held.keys() - given.keys()) if isinstance(fixed_points, dict) else ():
            raise MeshValueError(f"{name!r} has fixed_points, but no displacement of its own")
        options: Any = {"length_scale": length_scale, "rtol": rtol}
        moved = {
            name: sobolev_deform(parts[name], given[name], fixed_points=held.get(name), **options)
            for name in parts
            if name in given
        }
        return carried_along(mesh, moved)
    values, _ = resolve_field(mesh, displacement, "points")
    if values.shape != mesh.points.shape:
        raise MeshValueError(
            f"displacement must have shape {tuple(mesh.points.shape)}, got {tuple(values.shape)}"
        )
    fixed = point_mask(mesh, fixed_points, "fixed_points")
    return displaced(mesh, diffused(mesh, values, length_scale, fixed, rtol))


def shrinkwrap(mesh: A, target: MeshBase, *, offset: Any = 0.0, point_weights: Weights = None) -> A:
    """Move each point to the nearest place on `target`.

    Parameters
    ----------
    target : Mesh
        A surface or a curve, dense or sharded. A volume stands for its boundary.
    offset : float
        A further move along the normal of the target's cell there, so outward if it is positive.
    point_weights : (N,) point field, optional
        The share of the way that each point goes. A mask holds the points at which it is False.
        For a domain it is a key that every part has, or a dict of fields by part.

    Returns
    -------
    Mesh or DomainMesh
        With new points, and the same cells and data. It is differentiable in both meshes' points,
        the offset and the weights. The search is that of `closest_points`.
    """
    if not isinstance(target, MeshBase | DomainBase):
        raise MeshTypeError(f"target must be a Mesh, got {type(target).__name__}")
    if target.n_spatial_dims != mesh.n_spatial_dims:
        raise MeshValueError(
            f"the mesh is in {mesh.n_spatial_dims}D, but the target in {target.n_spatial_dims}D"
        )
    offset = checked_controls(mesh, offset, "offset", ())
    require_whole(target, "wrapping")
    target = target.to(mesh.device)
    target = simplices_of(get_boundary_mesh(bare(target)) if target.codimension == 0 else target)

    def wrapped(part: MeshBase, weights: Field | None) -> MeshBase:
        points = part.points.double()
        hits = closest_points(target, points)
        moves = hits.point - points
        if offset.requires_grad or offset != 0:
            require_hypersurface(target, "offsets")
            normals = select_rows(cell_normals(target), hits.cell.clamp(min=0)).double()
            offsets = for_each_row(offset.expand(points.shape[1]), points)
            moves = moves + place_like(normals, points) * offsets
        return displaced(part, moves, weights)

    return on_parts(mesh, wrapped, point_weights)
