"""Making fields follow a change of shape, each by the rule of its kind.

Stored measures, normals and centroids are never left stale, since every operation that moves
points or makes cells ends in `with_points` or `remade`.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from meshdp import geometry
from meshdp.core import warn
from meshdp.core.cells import (
    WEIGHT,
    B,
    MeshBase,
    bare,
    cell_rows,
    face_fields_of,
    fields_of,
    is_graph,
    noting,
    rebuilt,
    record_of,
    rim_of,
    traits_of,
)
from meshdp.core.fields import (
    SAME,
    Key,
    KeyPath,
    Traits,
    Transfer,
    as_path,
    key_name,
    leaves,
    map_items,
)
from meshdp.core.kernels import wide_dtype
from meshdp.core.rows import by_row
from meshdp.core.simplices import safe_divide, unit
from meshdp.core.tensor import place_like, row_ids
from meshdp.errors import MeshValueError
from meshdp.faces import renumbered

ROW_GROUPS = "point_data", "cell_data"


def has_shapes(mesh: MeshBase, group: str) -> bool:
    """Whether the mesh's cells give these rows their sizes. A graph's don't, to its points."""
    is_of_cloud = group == "point_data" and is_graph(mesh)
    return mesh.n_manifold_dims > 0 and group in ROW_GROUPS and not is_of_cloud


def measure_dim(mesh: MeshBase) -> int:
    """The dimension of the points' measures: for a cloud or a graph, that of the mesh it was."""
    is_of_cloud = is_graph(mesh) or not mesh.n_manifold_dims
    return record_of(mesh).cloud_dim or 0 if is_of_cloud else mesh.n_manifold_dims


def sizes_of(mesh: MeshBase, group: str) -> Tensor:
    """Each row's length, area or volume, in float64."""
    return (geometry.point_areas if group == "point_data" else geometry.cell_areas)(mesh).double()


def own_geometry(mesh: MeshBase, group: str, x: Tensor, traits: Traits) -> Tensor | None:
    """The field as the mesh's own cells give it, if they do, in the dtype of `x`."""
    if not has_shapes(mesh, group) or (group == "point_data" and record_of(mesh).is_sample):
        return None
    on_cells, found = group == "cell_data", None
    if traits.kind == "normal" and mesh.codimension == 1:
        found = (geometry.cell_normals if on_cells else geometry.point_normals)(mesh)
    elif traits.kind == "measure" and traits.is_geometry:
        found = sizes_of(mesh, group)
    elif traits.kind == "position" and traits.is_geometry and on_cells:
        found = geometry.cell_centroids(mesh)
    is_alike = found is not None and found.shape[1:] == x.shape[1:]
    return found.to(x.dtype, copy=True) if found is not None and is_alike else None


def growth(old: MeshBase, new: MeshBase, group: str) -> Tensor:
    """By what factor each row's measure has grown, and 1 where it had none."""
    after = sizes_of(new, group)
    before = place_like(sizes_of(old, group), after)
    return torch.where(before == 0, 1, safe_divide(after, before))


def _after_move(old: MeshBase, new: MeshBase, group: str, x: Tensor, traits: Traits) -> Any:
    if traits.kind not in ("measure", "normal", "position"):
        return None
    if (fresh := own_geometry(new, group, x, traits)) is not None:
        return fresh
    if traits.kind == "measure" and has_shapes(old, group) and has_shapes(new, group):
        return x * by_row(growth(old, new, group), x)
    if traits.kind == "position" and old.n_spatial_dims == new.n_spatial_dims:
        on_points = group == "point_data"
        before, after = (m.points if on_points else geometry.cell_centroids(m) for m in (old, new))
        step = after.double() - place_like(before, after)
        return x + step[(slice(None), *[None] * (x.ndim - 2))]
    return None


def followed(old: MeshBase, new: B, groups: Iterable[str] = ROW_GROUPS) -> B:
    """`new`, which has the rows and these groups of `old` in another shape, brought up to date.

    Its containers are written to, so it must be fresh from `rebuilt`.
    """
    for group in groups:
        data = getattr(new, group)
        for path, _, traits in fields_of(old, group):
            if (y := _after_move(old, new, group, x := data[path], traits)) is not None:
                data.set(path, y.to(x.dtype))
    return new


def with_points(mesh: B, points: Tensor) -> B:
    """The mesh with its points in other places, after a deformation that mirrors nothing."""
    return followed(mesh, rebuilt(mesh, points=points))


def borrowed_fields(mesh: MeshBase) -> list[tuple[KeyPath, Tensor, str | None]]:
    """The point fields that describe cells which the mesh doesn't have, with their kinds."""
    if has_shapes(mesh, "point_data") and not record_of(mesh).is_sample:
        return []
    found = [(path, x, traits.kind) for path, x, traits in fields_of(mesh, "point_data")]
    normals = [field for field in found if field[2] == "normal"]
    is_sized = normals or measure_dim(mesh)  # or else each point just counts
    return normals + [field for field in found if field[2] == "measure" and is_sized]


def cannot_follow(path: KeyPath) -> MeshValueError:
    return MeshValueError(
        f"point_data[{key_name(path)}] describes cells that this cloud or subsample no longer has, "
        "so it can't follow this deformation: deform the whole mesh first, or leave out that field"
    )


def require_slope_free(mesh: MeshBase, moves: Tensor) -> None:
    """Points with no cells can't tell how unequal moves stretch and turn what they stand for."""
    fields = borrowed_fields(mesh)
    if fields and mesh.n_points and (moves.amax(0) != moves.amin(0)).any():
        raise cannot_follow(fields[0][0])


def carried(transfer: Transfer, path: KeyPath, x: Tensor, traits: Traits) -> Tensor:
    """One field through a transfer, by all of its kind's rule that needs no cells."""
    if traits.adds_up and transfer.share is not None:
        return transfer.share(x).to(x.dtype)
    y = transfer.field(path, x, traits.kind == "label")
    is_blended = traits.kind == "normal" and transfer.blend is not None
    return unit(y.double()).to(y.dtype) if is_blended else y


def density_of(mesh: MeshBase, group: str, x: Tensor) -> Tensor:
    """A measure for each unit of its row's size."""
    return safe_divide(x.to(wide_dtype(x.dtype)), by_row(sizes_of(mesh, group), x))


def _on_new_rows(old: MeshBase, new: MeshBase, group: str, transfer: Transfer) -> tuple[dict, dict]:
    """The group's fields, and the traits of those that have become another kind."""
    # The points of a subsample describe the whole mesh, which its own cells can't.
    is_own = has_shapes(new, group) and not (group == "point_data" and record_of(old).is_sample)
    changed = {}

    def carry(path: KeyPath, x: Tensor) -> Tensor:
        traits = traits_of(old, group, path, x)
        if is_own and (fresh := own_geometry(new, group, x, traits)) is not None:
            return fresh
        if traits.adds_up and transfer.share is None and is_own and has_shapes(old, group):
            is_weight = path in (record_of(old).weight, (WEIGHT,))
            if old.n_manifold_dims == new.n_manifold_dims or is_weight:
                density = transfer.field(path, density_of(old, group, x))
                return (density * by_row(sizes_of(new, group), density)).to(x.dtype)
            changed[path] = traits._replace(kind="scalar")  # as a cell's volume is, on its face
        return carried(transfer, path, x, traits)

    return map_items(getattr(old, group), carry), changed


def remade(
    mesh: B,
    points: Tensor | None,
    cells: Any,
    to_points: Transfer | None = SAME,
    to_cells: Transfer | None = SAME,
    **facts: Any,
) -> B:
    """A mesh of new points or cells, to which the transfers carry the fields.

    Where a transfer is None, those fields go. `facts` are entries of the record. The orientation
    stays only if the dimensions do, so cells of the same dimension must keep their winding.
    """
    new = bare(mesh, points, cells)
    if (new.n_manifold_dims, new.n_spatial_dims) != (mesh.n_manifold_dims, mesh.n_spatial_dims):
        facts = {"orientation": None, "cloud_dim": None} | facts
    fields, is_alike = face_fields_of(mesh), new.n_manifold_dims == mesh.n_manifold_dims
    if fields and is_alike and not face_fields_of(new) and (left := leaves(fields.data)):
        names = ", ".join(key_name(path) for path, _ in left)
        warn(f"the new cells have other faces, so face_data {names} is left out")
    new = noting(new, **facts) if facts else new
    record, groups = record_of(new), dict[str, Any]()
    for group, transfer in zip(ROW_GROUPS, (to_points, to_cells)):
        if transfer is not None:
            groups[group], changed = _on_new_rows(mesh, new, group, transfer)
            record = record.with_traits(group, changed)
    return rebuilt(new, record=record, **groups)


def with_fewer_cells(mesh: B, cells: Any, to_cells: Transfer) -> B:
    """With some of its cells, unchanged. Only the points' stored geometry has to follow."""
    has_faces = rim_of(mesh) or face_fields_of(mesh)
    faces = renumbered(mesh, to_cells.copy(row_ids(cell_rows(mesh))) if has_faces else None)
    new = rebuilt(mesh, cells=cells, cell_data=to_cells(mesh.cell_data), **faces)
    return with_own_geometry(new, ["point_data"])


def with_own_geometry(mesh: B, groups: Iterable[str] = ROW_GROUPS) -> B:
    """With the areas, normals and centroids that meshdp stored computed again, in place."""
    for group in groups:
        for path, x, traits in fields_of(mesh, group):
            if traits.is_geometry and (fresh := own_geometry(mesh, group, x, traits)) is not None:
                getattr(mesh, group).set(path, fresh)
    return mesh


def as_cloud(mesh: B, points: Tensor, point_data: Any, edges: Tensor | None = None) -> B:
    """Points that stand for pieces of the mesh, with no cells or with the edges of a graph."""
    record = record_of(mesh)
    if edges is None:
        edges = torch.empty((0, 1), dtype=torch.int64, device=mesh.device)
    record = record._replace(cloud_dim=measure_dim(mesh), n_copies=1)
    return rebuilt(
        mesh, points=points, cells=edges, point_data=point_data, cell_data={}, record=record
    )


def carried_to_cloud(mesh: MeshBase, transfer: Transfer) -> dict:
    """The point fields on new points that have no cells."""
    return map_items(
        mesh.point_data,
        lambda path, x: carried(transfer, path, x, traits_of(mesh, "point_data", path, x)),
    )


def with_weights(mesh: B, key: Key, is_sample: bool) -> B:
    """The mesh, whose field `key` is from now on the measure that each row stands for."""
    record = record_of(mesh)
    record = record._replace(weight=as_path(key), is_sample=record.is_sample or is_sample)
    if as_path(key) != (WEIGHT,) or (WEIGHT,) in record.fields:
        record = record.with_traits("cell_data", {as_path(key): Traits("measure")})
    return rebuilt(mesh, record=record)
