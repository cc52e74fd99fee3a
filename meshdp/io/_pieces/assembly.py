"""Joining the ranks' pieces into a mesh: choosing cells, dealing out and welding."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from meshdp.core.cells import (
    QUADRATIC_POLYGON,
    SIMPLEX_TYPES,
    STRIP,
    Cells,
    Polytopes,
    as_tensor,
    bare,
    check_file_cells,
    placed_cells,
    point_layout,
    ranks_of,
    rebuilt,
    with_record,
)
from meshdp.core.comm import Group
from meshdp.core.fields import Record, as_path, packed
from meshdp.core.kernels import is_exposed
from meshdp.core.polytopes import are_simplices, wound_alike
from meshdp.core.rows import Layout, distinct_bytes, leaders, look_up, moved, positions, take_rows
from meshdp.core.tensor import place, unwrap, wrap
from meshdp.core.topology import Splitter
from meshdp.errors import MeshFileError, MeshValueError
from meshdp.faces import with_patches
from meshdp.io._clouds import wants_centres
from meshdp.io._pieces.cells import cells_in
from meshdp.io._pieces.checks import Fields, agreed_piece, check_lengths, declared_dim
from meshdp.io._pieces.piece import GHOSTS, Built, Piece, Request
from meshdp.io._pieces.records import with_origin
from meshdp.mesh import Mesh
from meshdp.transformations import collapse_points, matching_patches

# The bits of "vtkGhostType".
_DUPLICATE, _HIDDEN_POINT, _REFINED_CELL, _HIDDEN_CELL = 1, 2, 8, 32
_CPU = torch.device("cpu")


def nested(flat: dict[Any, Any]) -> dict:
    """A nested dict from one whose keys are names or tuples of names."""
    root: dict = {}
    for key, value in sorted(((as_path(key), x) for key, x in flat.items()), key=lambda kv: kv[0]):
        node = root
        for part in key[:-1]:
            node = node.setdefault(part, {})
            if not isinstance(node, dict):
                raise MeshFileError(f"{part!r} is both a field and a group of fields")
        node[key[-1]] = value
    return root


def assemble(piece: Piece | None, request: Request) -> Built:
    """The mesh of all ranks' pieces, on the CPU and in even shards. A collective."""
    group = request.group
    piece = agreed_piece(piece, request)
    empty_dim = declared_dim(piece)
    with group.agreed():
        cells = cells_in(piece, _CPU)
        check_lengths(piece, len(cells))
    point_rows, file_cells = (Layout.of_local(group, len(x)) for x in (piece.points, cells))
    with group.agreed():
        check_file_cells(cells, file_cells.start, point_rows.total)
    if not piece.has_types:
        cells = cells.with_simple_types()
    held = cells.corners.values, cells.faces.values
    is_wide = group.any(any(len(ids) and ids.dtype == torch.int64 for ids in held))
    cells = cells.with_id_dtype(torch.int64 if is_wide else torch.int32)
    del held
    piece.connectivity = piece.sizes = piece.types = piece.faces = None

    point_marks, cell_marks = _ghost_marks(piece.point_data), _ghost_marks(piece.cell_data)
    dims = cells.dims().masked_fill_(~_visible(cells, cell_marks, point_marks, point_rows), -1)
    if request.patches is not None:
        dims.masked_fill_(~_in_patches(piece, request), -1)
    dim = _chosen_dim(dims, group, request.manifold_dim, empty_dim)
    own_dim = dim if dim is not None else _chosen_dim(dims, group, None, empty_dim)
    if dim is None and own_dim and wants_centres(piece.point_data, piece.cell_data):
        dim = own_dim
    keep = dims == (-2 if dim is None else dim)
    has_patches = request.wants_patches and dim in (2, 3) and dim == piece.points.shape[1]
    markers = _markers(piece, cells, dims == dim - 1) if dim and has_patches else None
    cells, cell_data, layout, source = _kept_cells(cells, piece.cell_data, keep, file_cells)
    is_whole = piece.point_ids is not None or layout.total == file_cells.total
    cloud, cells = _joined_points(piece, point_rows, point_marks, cells)

    if dim is None:
        cloud = cloud.with_data(global_data=nested(piece.global_data))
        record = piece.record._replace(cloud_dim=own_dim or piece.record.cloud_dim)
        return _with_record(cloud, record, piece)
    if not is_whole:
        cell_data.setdefault(("source_cell",), source())
    names = _patch_names(piece.patch_names, cell_data, group)
    is_simplicial = are_simplices(cells, dim, group)
    has_chains = group.any(bool({STRIP, QUADRATIC_POLYGON} & set(cells.kinds())))
    if has_chains or dim < 2 or is_simplicial:
        cells = cells.with_id_dtype(torch.int64)
    if has_chains or (dim < 2 and not is_simplicial):
        if is_whole:
            cell_data.setdefault(("source_cell",), source())
        cells, parents = _unrolled(cells, dim, cloud.points)
        cell_data = {key: take_rows(cell_data.pop(key), parents) for key in sorted(cell_data)}
        layout, is_simplicial = Layout.of_local(group, len(cells)), are_simplices(cells, dim, group)
    shape: Any
    if dim < 2 or is_simplicial:
        shape = _dealt(cells.corners.values.view(-1, dim + 1), layout)
        if group.any(is_exposed(unwrap(shape))):  # or else the mesh would keep a second copy
            shape = packed(shape, torch.int64)
    else:
        shape = placed_cells(
            Polytopes.of(wound_alike(cells), layout, dim, cloud.n_points), layout.evened()
        )
    del cells, source
    mesh = rebuilt(
        cloud,
        cells=shape,
        cell_data=nested(_dealt_fields(cell_data, layout)),
        global_data=nested(piece.global_data),
    )
    built = _with_record(mesh, piece.record._replace(patch_names=names), piece)
    if markers is not None:
        surface = _marked_surface(built.mesh, *markers)
    elif has_patches and group.any(piece.boundary is not None):
        own = replace(request, manifold_dim=None, patches=None)
        surface = assemble(piece.boundary, own).mesh
    else:
        return built
    is_surface = surface.n_manifold_dims == dim - 1 and "patch_id" in surface.cell_data
    return built._replace(mesh=with_patches(built.mesh, surface)) if is_surface else built


def _markers(piece: Piece, cells: Cells, is_facet: Tensor) -> tuple[Cells, Tensor, Record] | None:
    if piece.markers is None:
        return None
    ids = as_tensor(piece.markers.ids, "the markers").long()
    rows = positions(is_facet & (ids >= 0))
    return cells.take(rows), ids[rows], piece.markers.record


def _marked_surface(volume: Mesh, cells: Cells, patch_ids: Tensor, record: Record) -> Mesh:
    layout, dim = Layout.of_local(ranks_of(volume), len(cells)), volume.n_manifold_dims - 1
    n_ends = cells.corners.sizes.clamp(max=2)  # a curved edge lists its ends first
    shape = (
        Polytopes.of(cells, layout, 2, volume.n_points)
        if dim == 2
        else wrap(cells.corners.fronts(n_ends).values.long().view(-1, 2), layout)
    )
    return rebuilt(
        bare(volume, None, shape), cell_data={"patch_id": wrap(patch_ids, layout)}, record=record
    )


def _with_record(mesh: Mesh, record: Record, piece: Piece) -> Built:
    mesh = with_record(mesh, record)
    if not piece.is_recorded:
        mesh = with_origin(mesh, piece.origin, sorted(piece.listing.fields))
    return Built(mesh, piece.listing)


def _unrolled(cells: Cells, dim: int, points: Tensor) -> tuple[Cells, Tensor]:
    """With strips, polylines and the like as their simplices, and the parent of each new cell."""
    is_chain = (cells.types == STRIP) | (cells.types == QUADRATIC_POLYGON) | (dim < 2)
    splitter = Splitter(cells.take(positions(is_chain)), dim, points)
    parents = torch.repeat_interleave(
        torch.ones_like(cells.corners.sizes).masked_scatter(is_chain, splitter.counts)
    )
    is_new = is_chain[parents]
    rows = torch.where(is_new, len(cells) - 1 + is_new.cumsum(0), parents)
    corners = cells.corners.joined(Cells.of_simplices(splitter.simplices).corners).take(rows)
    return Cells.without_faces(
        cells.types[parents].masked_fill(is_new, SIMPLEX_TYPES[dim]), corners
    ), parents


def _in_patches(piece: Piece, request: Request) -> Tensor:
    chosen = matching_patches(piece.patch_names, request.patches or (), piece.listing.patch_groups)
    return torch.isin(piece.cell_data["patch_id",].long(), torch.tensor(chosen, device=_CPU))


def _dealt(rows: Tensor, layout: Layout) -> Tensor:
    return place(wrap(rows, layout), Layout.even(layout.group, layout.total))


def _dealt_fields(fields: Fields, layout: Layout) -> Fields:
    """Empties `fields`, so that only one field is held twice."""
    return {key: _dealt(fields.pop(key), layout) for key in sorted(fields)}


def _ghost_marks(fields: Fields) -> Tensor | None:
    """Take the ghost bits out of the fields. Old files have levels in their place."""
    bits, levels = fields.pop((GHOSTS,), None), fields.pop(("vtkGhostLevels",), None)
    marks = bits if bits is not None or levels is None else levels.long() > 0
    if marks is not None and marks.shape[1:].numel() != 1:
        raise MeshFileError(f"{GHOSTS} must have one component")
    return None if marks is None else marks.reshape(-1).to(torch.uint8)


def _visible(
    cells: Cells, cell_marks: Tensor | None, point_marks: Tensor | None, points: Layout
) -> Tensor:
    is_visible = torch.ones_like(cells.types, dtype=torch.bool)
    if cell_marks is not None:
        is_visible = cell_marks & (_DUPLICATE | _REFINED_CELL | _HIDDEN_CELL) == 0
    if point_marks is not None and points.group.any((point_marks & _HIDDEN_POINT).any()):
        is_hidden = look_up(point_marks & _HIDDEN_POINT, points, cells.corners.values) > 0
        is_visible[torch.repeat_interleave(cells.corners.sizes)[is_hidden]] = False
    return is_visible


def _chosen_dim(dims: Tensor, group: Group, asked: int | None, declared: int) -> int | None:
    """None means a point cloud."""
    held = distinct_bytes((dims + 1).view(torch.uint8))
    found = group.all_gather_ints([declared, *(d + 1 in held for d in range(4))])
    present = [d for d in range(4) if any(row[1 + d] for row in found)]
    present = present or [d for d in [max(row[0] for row in found)] if d >= 0]
    if asked is None or asked in present:
        return max(present, default=None) if asked is None else asked
    if asked == 0:
        return None
    has = f"has cells of dimension {' and '.join(map(str, present))}" if present else "has none"
    raise MeshValueError(f"no cells of dimension {asked}; the file {has}")


def _kept_cells(
    cells: Cells, fields: Fields, keep: Tensor, layout: Layout
) -> tuple[Cells, Fields, Layout, Callable[[], Tensor]]:
    """The cells that a mask keeps, dealt out evenly, with their fields and their layout.

    The last is a collective that gives their ids in the file.
    """
    if not keep.all():
        rows = keep.nonzero()[:, 0]
        cells = cells.take(rows)
        fields = {key: take_rows(fields.pop(key), rows) for key in sorted(fields)}
    kept = Layout.of_local(layout.group, len(cells))
    even = Layout.even(kept.group, kept.total)
    fields = {key: moved(fields.pop(key), kept, even) for key in sorted(fields)}
    return (
        cells.moved(kept, even),
        fields,
        even,
        lambda: moved(positions(keep) + layout.start, kept, even),
    )


def _joined_points(
    piece: Piece, layout: Layout, marks: Tensor | None, cells: Cells
) -> tuple[Mesh, Cells]:
    """The points as a cloud in even shards, with copies merged, and the cells renumbered."""
    points, fields, group = piece.points, piece.point_data, layout.group
    piece.points = None
    if piece.point_ids is not None and marks is not None:
        ids, is_own = as_tensor(piece.point_ids, "point ids").long(), marks & _DUPLICATE == 0
        rows = is_own.nonzero()[:, 0]
        own = Layout.of_local(group, len(rows))
        in_range = not len(ids) or 0 <= int(ids.min()) <= int(ids.max()) < own.total
        if group.any(not in_range or not torch.equal(ids[rows], own.ids(_CPU))):
            raise MeshFileError("the pieces' global point ids don't number their points in order")
        cells = cells.with_ids(look_up(ids, layout, cells.ids()))
        points, layout = points[rows], own
        fields = {key: take_rows(fields.pop(key), rows) for key in sorted(fields)}
    cloud = Mesh(_dealt(points, layout), None, nested(_dealt_fields(fields, layout)))
    del points
    if not piece.weld and sum(n > 0 for n in piece.seams) < 2:
        return cloud, cells
    layout, lowest = point_layout(cloud), leaders(unwrap(cloud.points), point_layout(cloud))
    if not piece.weld:  # copies within a part are the two sides of a baffle, or the like
        ends, ids = torch.tensor(piece.seams, device=_CPU).cumsum(0), layout.ids(_CPU)
        ours, theirs = (torch.bucketize(x, ends, right=True) for x in (ids, lowest))
        lowest = torch.where(ours == theirs, ids, lowest)
    cloud, new_ids = collapse_points(cloud, lowest)
    return cloud, cells.with_ids(look_up(unwrap(new_ids), layout, cells.ids()))


def _patch_names(names: list[str], cell_data: Fields, group: Group) -> list[str]:
    """None if no cell is in a patch, as for the volume of a mesh with a named boundary."""
    ids = cell_data.get(("patch_id",))
    if ids is None or not ids.dtype.is_signed or not group.any(len(ids) > 0):
        return names
    if group.any((ids != -1).any()):
        return names
    del cell_data["patch_id",]
    return []
