"""The faces of a volume as rows: the inner ones, those of its patches, and any that are left."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from meshdp.core.cells import (
    FaceFields,
    FaceSet,
    MeshBase,
    Rim,
    cached_topology,
    cell_layout,
    cell_rows,
    face_fields_of,
    joined_polytopes,
    keep_face_fields,
    own_cells,
    ranks_of,
    require_whole,
    rim_of,
    taken_cells,
)
from meshdp.core.fields import TensorDict, aggregated
from meshdp.core.polytopes import joins_of, outer_sides, part_cells, sides_of
from meshdp.core.rows import Halo, Layout, found_in, lexsort, positions, runs, take_rows
from meshdp.core.simplices import dot, length, unit
from meshdp.core.tensor import select_rows, total, unwrap, wrap
from meshdp.errors import MeshValueError
from meshdp.faces._matching import face_keys
from meshdp.faces._measures import face_shapes

_CANCELLED = 1e-4  # of some area vectors, which allows for points that were stored as float32


class Faces(NamedTuple):
    """A row for each face of a volume, or each edge of a plane mesh.

    Attributes
    ----------
    owner, neighbour : (F,) int64
        The two cells. The neighbour is -1 on the boundary.
    area_vectors : (F, D)
        They point out of the owner.
    centers : (F, D)
    patch_id : (F,) int64
        An index into the boundary's `patch_names`, or -1 for a face that is in no patch.
    """

    owner: Tensor
    neighbour: Tensor
    area_vectors: Tensor
    centers: Tensor
    patch_id: Tensor


def _rim_faces(mesh: MeshBase) -> FaceSet | None:
    return rim.faces if (rim := rim_of(mesh)) else None


@cached_topology
def _listed_sides(mesh: MeshBase, faces: FaceSet | None) -> Tensor:
    """A mask of the own sides that are faces of the rim."""
    sides, uses = sides_of(mesh), joins_of(mesh).uses
    if faces is None:
        return torch.zeros_like(uses, dtype=torch.bool)
    cells = positions(Halo(unwrap(faces.owner), cell_layout(mesh)).marked())
    counts = take_rows(sides.counts(), cells).long()
    near = runs(take_rows(sides.table.starts, cells).long(), counts)
    owners = (cells + sides.cells.start).repeat_interleave(counts)
    keys = torch.stack([owners, face_keys(sides.points_of(near))], 1)
    table = torch.stack([unwrap(faces.owner), face_keys(own_cells(faces.cells).corners)], 1)
    is_listed = torch.zeros_like(uses, dtype=torch.bool)
    return is_listed.index_put_((near,), found_in(table, faces.layout, keys) >= 0)


@cached_topology
def _is_whole_boundary(mesh: MeshBase, faces: FaceSet) -> bool:
    """By the number of faces, and the sum of their cells' ids."""
    cells, owners = joins_of(mesh).across[outer_sides(mesh)], unwrap(faces.owner)
    gaps = ranks_of(mesh).all_gather_ints(
        [len(cells) - len(owners), int(cells.sum() - owners.sum())]
    )
    return not any(map(sum, zip(*gaps)))


def is_whole_boundary(mesh: MeshBase) -> bool:
    """Whether the rim has just the faces that have one cell, as it nearly always does."""
    return (faces := _rim_faces(mesh)) is not None and _is_whole_boundary(mesh, faces)


def _listed(mesh: MeshBase) -> Tensor:
    if is_whole_boundary(mesh):
        return joins_of(mesh).uses == 1
    return _listed_sides(mesh, _rim_faces(mesh))


def baffle_sides(mesh: MeshBase) -> Tensor | None:
    """A mask of the own sides that are on a patch, though they have a cell across them."""
    if rim_of(mesh) is None or is_whole_boundary(mesh):
        return None
    return _listed(mesh) & (joins_of(mesh).uses > 1)


def bare_cells(mesh: MeshBase) -> Tensor:
    """A mask of the cells that have faces on the boundary which are in no patch.

    Faces that cancel don't count, as the front and back of a plane flow, which files leave out.
    """
    faces = outer_faces(mesh)
    vectors = face_shapes(mesh, faces)[0].detach() * (faces.patch_id < 0)[:, None]
    sums, sizes = (
        aggregated(x, faces.owner, cell_rows(mesh), how="sum") for x in (vectors, length(vectors))
    )
    return length(sums) > _CANCELLED * sizes


def is_of_type(rim: Rim, patch_id: Tensor, *kinds: str) -> Tensor:
    """A mask of the faces whose patch is of one of these types."""
    chosen = [i for i, name in enumerate(rim.patch_names) if rim.patch_types.get(name) in kinds]
    return torch.isin(patch_id, torch.tensor(chosen, dtype=torch.int64, device=patch_id.device))


def solid_faces(mesh: MeshBase) -> FaceSet | None:
    """The boundary's faces but for the empty ones, if the mesh has any of those."""
    if (rim := rim_of(mesh)) is None or "empty" not in rim.patch_types.values():
        return None
    faces = outer_faces(mesh)
    return faces_at(
        faces, (~is_of_type(rim, faces.patch_id, "empty")).nonzero()[:, 0], mesh.n_points
    )


def faces_at(faces: FaceSet, rows: Tensor, n_points: int) -> FaceSet:
    return faces.mapped(lambda x: select_rows(x, rows), taken_cells(faces.cells, rows, n_points))


def in_its_plane(mesh: MeshBase, points: Tensor) -> Tensor:
    """New points, which have not moved along the normals of the empty patches."""
    if (rim := rim_of(mesh)) is None or "empty" not in rim.patch_types.values():
        return points
    normals = unit(face_shapes(mesh, rim.faces)[0].detach())
    normals = normals * is_of_type(rim, rim.faces.patch_id, "empty")[:, None]
    sizes, axes = torch.linalg.eigh(total(normals[:, :, None] * normals[:, None]))
    moves = points.double() - mesh.points
    for axis in axes.T[sizes > _CANCELLED * sizes.sum()]:
        moves = moves - dot(moves, axis) * axis
    return (mesh.points + moves).to(points.dtype)


def _of_sides(mesh: MeshBase, chosen: Tensor, others: Tensor) -> FaceSet:
    sides, layout = sides_of(mesh), Layout.of_local(ranks_of(mesh), len(chosen))
    ids = sides.cells_of(chosen) + sides.cells.start, others, torch.full_like(chosen, -1)
    cells = part_cells(mesh, sides.points_of(chosen), mesh.n_manifold_dims - 1)
    return FaceSet(cells, *(wrap(x, layout) for x in ids))


def end_to_end(sets: list[FaceSet], starts: list[int]) -> FaceSet:
    """In even shards. `starts` has what to add to each one's point ids, and then their number."""
    if isinstance(sets[0].cells, Tensor):
        cells: Any = torch.cat([x.cells + start for x, start in zip(sets, starts)])
    else:
        cells = joined_polytopes([x.cells for x in sets], starts)
    columns = (
        torch.cat([getattr(x, name) for x in sets]) for name in ("owner", "other", "patch_id")
    )
    joined = FaceSet(cells, *columns)
    return joined.placed(joined.layout.evened())


@cached_topology
def _outer_faces(mesh: MeshBase, listed: FaceSet | None) -> FaceSet:
    rest = positions((joins_of(mesh).uses == 1) & ~_listed(mesh))
    sets = [_of_sides(mesh, rest, torch.full_like(rest, -1))]
    if listed is not None:
        sets.insert(0, replace(listed, other=torch.full_like(listed.other, -1)))
    return end_to_end(sets, [0] * len(sets) + [mesh.n_points])


def outer_faces(mesh: MeshBase) -> FaceSet:
    """Those of the rim, and then those on the boundary that are in no patch."""
    return _outer_faces(mesh, _rim_faces(mesh))


@cached_topology
def _all_faces(mesh: MeshBase, listed: FaceSet | None) -> FaceSet:
    (across, uses), owners = joins_of(mesh), sides_of(mesh).cell_ids()
    if ranks_of(mesh).any((uses > 2).any()):
        raise MeshValueError("a face has more than two cells: validate() counts such faults")
    inner = positions((uses == 2) & (across > owners) & ~_listed(mesh))
    pairs = torch.stack([take_rows(x, inner).long() for x in (owners, across)], 1)
    order = lexsort(pairs)
    sets = [
        _of_sides(mesh, take_rows(inner, order), take_rows(pairs[:, 1], order)),
        outer_faces(mesh),
    ]
    return end_to_end(sets, [0, 0, mesh.n_points])


def all_faces(mesh: MeshBase) -> FaceSet:
    """The inner faces are by owner and then by neighbour, unless face fields have another order."""
    if fields := face_fields_of(mesh):
        return fields.faces
    if mesh.codimension or mesh.n_manifold_dims not in (2, 3):
        raise MeshValueError(
            "faces need a volume in 3D or a plane mesh in 2D, and this mesh has "
            f"{mesh.n_manifold_dims}D cells in {mesh.n_spatial_dims}D"
            + ". For a plane mesh that has a z, call projections.project(mesh, 2)"
            * (mesh.n_manifold_dims == 2)
        )
    require_whole(mesh, "the faces")
    return _all_faces(mesh, _rim_faces(mesh))


def faces_of(mesh: MeshBase) -> Faces:
    """The faces of a volume, or the edges of a plane mesh, in even shards.

    The inner faces come first, by owner and then by neighbour, as OpenFOAM orders them. The faces
    of `get_boundary_mesh()` follow. The tables are built on first use, and the measures are
    differentiable in the points.
    """
    faces = all_faces(mesh)
    vectors, centres = (x.to(mesh.points.dtype, copy=True) for x in face_shapes(mesh, faces))
    return Faces(faces.owner.clone(), faces.other.clone(), vectors, centres, faces.patch_id.clone())


def face_data(mesh: MeshBase) -> TensorDict:
    """Fields with a row for each of `faces`. A file's are read when `fields=` names them."""
    if (fields := face_fields_of(mesh)) is None:
        set_face_data(mesh, {})
        return face_data(mesh)
    return fields.data


def set_face_data(mesh: MeshBase, data: Any) -> None:
    keep_face_fields(mesh, FaceFields(all_faces(mesh), data))
