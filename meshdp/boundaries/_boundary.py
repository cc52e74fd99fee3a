"""The boundary: the facets that exactly one cell has, over all ranks."""

from collections.abc import Iterable

import torch
from torch import Tensor

from meshdp.core.cells import (
    B,
    MeshBase,
    Polytopes,
    Rim,
    bare,
    cached_topology,
    cell_layout,
    has_polytopes,
    noting,
    own_cells,
    own_ids,
    point_layout,
    ranks_of,
    record_of,
    rim_of,
)
from meshdp.core.fields import OUT_OF_FLUID, SAME, Transfer, is_wall
from meshdp.core.polytopes import (
    joins_of,
    n_outer_sides,
    outer_sides,
    outward_sides,
    part_cells,
    sides_of,
)
from meshdp.core.rows import Halo, Layout, Ragged, grouped
from meshdp.core.simplices import signed_measure
from meshdp.core.tensor import evenly, place_like, unwrap, wrap, wrap_local
from meshdp.core.topology import Faces, facets_of, rings_of
from meshdp.errors import MeshValueError
from meshdp.faces import boundary_values, faces_at, outer_faces, outward, solid_faces
from meshdp.fields import remade
from meshdp.transformations import UNNAMED_PATCH, keep_used_points, matching_patches


def _boundary_sides(mesh: MeshBase) -> tuple[Faces, Tensor]:
    """The facets, and the sides of this rank's boundary ones."""
    facets = facets_of(mesh)
    if not facets.n_unpaired:  # saves listing all sides
        return facets, facets.point_offsets[:0]
    return facets, facets.nth_sides(facets.with_count(1, 1))


def no_rows(layout: Layout, device: torch.device) -> Tensor:
    """A mask that is False everywhere."""
    return wrap(torch.zeros(layout.n_local, dtype=torch.bool, device=device), layout)


def get_boundary_vertices(mesh: MeshBase) -> Tensor:
    """(N,) bool: whether each point is on a boundary facet. Only rows on seams are sent.

    A patch of type "empty", as the front and back of a plane flow are, doesn't count.
    """
    if (faces := solid_faces(mesh)) is None:
        return outer_vertices(mesh)
    return wrap(Halo(own_ids(faces.cells), point_layout(mesh)).marked(), point_layout(mesh))


@cached_topology
def outer_vertices(mesh: MeshBase) -> Tensor:
    """Those on any boundary facet, whatever its patch."""
    if mesh.n_manifold_dims == 0:
        return no_rows(point_layout(mesh), mesh.device)
    if mesh.n_manifold_dims == 2 and not has_polytopes(mesh):
        # Most callers need the points' neighbours too, but no facets.
        return wrap(rings_of(mesh).has_lone_edge.clone(), point_layout(mesh))
    return wrap(
        Halo(_boundary_facets(mesh).values, point_layout(mesh)).marked(), point_layout(mesh)
    )


def get_boundary_cells(mesh: MeshBase) -> Tensor:
    """(M,) bool: whether each cell has a boundary facet, as `get_boundary_vertices` counts them."""
    if (faces := solid_faces(mesh)) is not None:
        return wrap(Halo(unwrap(faces.owner), cell_layout(mesh)).marked(), cell_layout(mesh))
    if mesh.n_manifold_dims == 0:
        return no_rows(cell_layout(mesh), mesh.device)
    if has_polytopes(mesh):
        return wrap(n_outer_sides(mesh) > 0, cell_layout(mesh))
    facets, sides = _boundary_sides(mesh)
    return wrap(facets.star.cells.marked(facets.cells_of(sides)), cell_layout(mesh))


def distinct_edges(mesh: MeshBase, ends: Tensor) -> Tensor:
    """From each rank's `(n, 2)` point ids: in lexicographic order, on the lower point's rank."""
    layout = point_layout(mesh)
    low, high = ends.aminmax(dim=1)
    near = grouped(low, high, layout).distinct(layout.start)
    return wrap_local(torch.stack([near.rows() + layout.start, near.values], 1), layout.group)


def no_edges(mesh: MeshBase) -> Tensor:
    return wrap_local(torch.empty((0, 2), dtype=torch.int64, device=mesh.device), ranks_of(mesh))


def _boundary_facets(mesh: MeshBase) -> Ragged:
    """The global ids round each of this rank's boundary facets."""
    if has_polytopes(mesh):
        return sides_of(mesh).points_of(outer_sides(mesh))
    facets, sides = _boundary_sides(mesh)
    return own_cells(facets.star.points.to_global(facets.vertices_of(sides))).corners


def get_boundary_edges(mesh: MeshBase) -> Tensor:
    """(E, 2): the edges of the boundary, lower point first, in lexicographic order.

    For a volume they are the edges of the boundary faces. A curve has none. Each is on the rank of
    its lower point.
    """
    if mesh.n_manifold_dims < 2:
        return no_edges(mesh)
    facets = _boundary_facets(mesh)
    ids, following = facets.values, facets.following()
    at, ends = following, []
    for _ in range(mesh.n_manifold_dims // 2):  # above 3D, a facet has more than a loop
        ends.append(torch.stack([ids, ids[at]], 1))
        at = following[at]
    return distinct_edges(mesh, torch.cat(ends))


def _of_facets(mesh: B, cells: Tensor | Polytopes, parents: Tensor) -> B:
    side = None if mesh.codimension else record_of(mesh).orientation
    return remade(mesh, None, cells, SAME, Transfer.of_rows(parents), orientation=side)


def _of_patches(mesh: B, rim: Rim) -> B:
    faces, names = outer_faces(mesh), rim.patch_names
    surface = _of_facets(mesh, outward(mesh, faces), faces.owner)
    for path, condition in sorted(rim.conditions.items()):
        values = boundary_values(mesh, condition, rim.holders[path])[0].to(rim.holders[path].dtype)
        rest = surface.cell_data[path][len(values) :]
        surface.cell_data.set(path, place_like(torch.cat([values, rest]), faces.owner))
    surface.cell_data["patch_id"] = faces.patch_id.masked_fill(faces.patch_id < 0, len(names))
    names = names + [UNNAMED_PATCH] * (len(faces) > len(rim.faces))
    return noting(surface, patch_names=names, patch_types=rim.patch_types, orientation=OUT_OF_FLUID)


def get_boundary_mesh(mesh: B) -> B:
    """The facets that belong to exactly one cell, as a mesh on the same points.

    Returns
    -------
    Mesh
        Each facet has its cell's fields. The facets are in lexicographic order of
        their sorted vertices, on the rank of the lowest. The boundary of a mesh that fills its
        space faces outward, even where cells are inverted. That of a surface in 3D runs the way
        its triangles wind. Those of polygons and polyhedra are in the order of their cells, on the
        same ranks.

        A solver's volume gives its boundary faces in the file's order instead, with `patch_id`,
        `patch_names` and each field's boundary values. Both sides of a baffle are among them.

    Notes
    -----
    Only rows on seams are sent. A seam between shards is never a boundary.
    """
    d = mesh.n_manifold_dims
    if d == 0:
        raise MeshValueError("a point cloud has no facets, and so no boundary mesh")
    if rim := rim_of(mesh):
        return _of_patches(mesh, rim)
    if has_polytopes(mesh):
        outer = outer_sides(mesh)
        parents = wrap_local(sides_of(mesh).cell_ids()[outer].long(), ranks_of(mesh))
        faces = part_cells(mesh, outward_sides(mesh, outer), d - 1)
        return _of_facets(mesh, faces, parents)
    facets, sides = _boundary_sides(mesh)
    star, cells, vertices = facets.star, facets.cells_of(sides), facets.vertices_of(sides)
    if d > 1:
        is_reversed = (d - sides % (d + 1)) % 2 == 1  # side s leaves out vertex d - s
        if mesh.codimension == 0:
            corners = star.points.gather(unwrap(mesh.points.detach()))[star.vertices[cells]]
            is_reversed ^= signed_measure(corners.double()) < 0
        swapped = vertices[:, [*range(d - 2), d - 1, d - 2]]
        vertices = torch.where(is_reversed[:, None], swapped, vertices)
    layout = Layout.of_local(ranks_of(mesh), len(cells))
    parents = wrap(star.cells.to_global(cells), layout)
    return _of_facets(mesh, wrap(star.points.to_global(vertices), layout), parents)


def walls_of(mesh: B, patches: str | Iterable[str] | None = None) -> B | None:
    """A volume's patches of type "wall", or those named, with no fields. None if it has none."""
    if (rim := rim_of(mesh)) is None:
        return None
    if patches is None:
        chosen = [i for i, name in enumerate(rim.patch_names) if is_wall(rim.patch_types.get(name))]
    else:
        chosen = matching_patches(rim.patch_names, patches)
    is_chosen = torch.isin(
        rim.faces.patch_id, torch.tensor(chosen, dtype=torch.int64, device=mesh.device)
    )
    if not len(rows := evenly(is_chosen.nonzero()[:, 0])):
        return None
    surface = bare(mesh, None, outward(mesh, faces_at(rim.faces, rows, mesh.n_points)))
    return keep_used_points(noting(surface, orientation=OUT_OF_FLUID, patch_names=[]))[0]


def is_watertight(mesh: MeshBase) -> bool:
    """Whether every facet belongs to exactly two cells. True if there are no facets.

    A solid has a boundary, and so is not watertight; its boundary mesh may be.
    """
    if mesh.n_manifold_dims == 0:
        return True
    if has_polytopes(mesh):
        uses = joins_of(mesh).uses
        return not ranks_of(mesh).any(((uses != 2) & (uses != 0)).any())
    if mesh.n_manifold_dims == 2:
        rings = rings_of(mesh)
        return not ranks_of(mesh).any((rings.has_lone_edge | rings.has_crowded_edge).any())
    return not ranks_of(mesh).any(facets_of(mesh).n_unpaired > 0)
