"""Joining the ranks' pieces into a Mesh: choosing cells, dealing out, welding and splitting."""

import warnings
from typing import Any

import torch
from torch import Tensor

from meshdp.core.cells import as_tensor, collapse_points, point_layout
from meshdp.core.comm import Group
from meshdp.core.fields import as_path, leaves, packed
from meshdp.core.kernels import is_exposed
from meshdp.core.rows import Layout, leaders, look_up, moved, take_rows
from meshdp.core.tensor import layout_of, place, unwrap, wrap
from meshdp.core.topology import Cells, Splitter
from meshdp.errors import MeshFileError, MeshValueError
from meshdp.io._pieces.cells import cells_of, check_file_cells
from meshdp.io._pieces.checks import Fields, agreed_piece, check_lengths, declared_dim
from meshdp.io._pieces.piece import GHOSTS, Piece, Request
from meshdp.mesh import Mesh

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


def assemble(piece: Piece | None, request: Request) -> Mesh:
    """The mesh of all ranks' pieces, on the CPU and in even shards. A collective."""
    group = request.group
    piece = agreed_piece(piece, request)
    empty_dim = declared_dim(piece)
    with group.agreed():
        cells = cells_of(piece, _CPU)
        check_lengths(piece, len(cells))
    point_rows, file_cells = (Layout.of_local(group, len(x)) for x in (piece.points, cells))
    with group.agreed():
        check_file_cells(cells, file_cells.start, point_rows.total)
    piece.connectivity = piece.sizes = piece.types = piece.faces = None

    point_marks, cell_marks = _ghost_marks(piece.point_data), _ghost_marks(piece.cell_data)
    dims = cells.dims().masked_fill_(~_visible(cells, cell_marks, point_marks, point_rows), -1)
    dim = _chosen_dim(dims, group, request.manifold_dim, empty_dim)
    keep = dims == (-2 if dim is None else dim)
    cells, cell_data, source = _kept_cells(cells, piece.cell_data, keep, file_cells)
    is_whole = piece.point_ids is not None or layout_of(source).total == file_cells.total
    cloud, cells = _joined_points(piece, point_rows, point_marks, cells)

    if dim is None:
        return Mesh(cloud.points, None, cloud.point_data, None, nested(piece.global_data))
    if not is_whole:
        cell_data.setdefault(("source_cell",), unwrap(source))
    layout, points, point_data = layout_of(source), cloud.points, cloud.point_data
    if group.any(bool((cells.corners.sizes != dim + 1).any()) or len(cells.faces) > 0):
        splitter = Splitter(cells, dim, points)
        cell_data.setdefault(("source_cell",), unwrap(source))
        simplices, parent = splitter.simplices, torch.repeat_interleave(splitter.counts)
        for key in cell_data:
            cell_data[key] = take_rows(cell_data[key], parent)
        layout = Layout.of_local(group, len(simplices))
        points, point_data = _with_added_points(cloud, splitter)
        _warn_of_tangles(splitter.n_tangled, group)
        del splitter, parent
    else:
        simplices = cells.corners.values.view(-1, dim + 1)
    del cells, cloud, source
    names = _patch_names(piece.patch_names, cell_data, group)
    simplices, fields = _dealt(simplices, layout), _dealt_fields(cell_data, layout)
    if group.any(is_exposed(unwrap(simplices))):  # or else the mesh would keep a second copy
        simplices = packed(simplices, torch.int64)
    global_data = nested(piece.global_data)
    return Mesh(points, simplices, point_data, nested(fields), global_data, patch_names=names)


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
    found = group.all_gather_ints([declared, *(int((dims == d).any()) for d in range(4))])
    present = [d for d in range(4) if any(row[1 + d] for row in found)]
    present = present or [d for d in [max(row[0] for row in found)] if d >= 0]
    if asked is None or asked in present:
        return max(present, default=None) if asked is None else asked
    if asked == 0:
        return None
    held = f"has cells of dimension {' and '.join(map(str, present))}" if present else "has none"
    raise MeshValueError(f"no cells of dimension {asked}; the file {held}")


def _kept_cells(
    cells: Cells, fields: Fields, keep: Tensor, layout: Layout
) -> tuple[Cells, Fields, Tensor]:
    """The cells that a mask keeps, dealt out evenly, with their fields and ids in the file."""
    source = layout.ids(_CPU)
    if not keep.all():
        rows = keep.nonzero()[:, 0]
        cells, source = cells.take(rows), source[rows]
        fields = {key: take_rows(fields.pop(key), rows) for key in sorted(fields)}
    kept = Layout.of_local(layout.group, len(cells))
    even = Layout.even(kept.group, kept.total)
    fields = {key: moved(fields.pop(key), kept, even) for key in sorted(fields)}
    return cells.moved(kept, even), fields, _dealt(source, kept)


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


def _with_added_points(cloud: Mesh, splitter: Splitter) -> tuple[Tensor, Any]:
    added = splitter.added
    if not added.total:
        return cloud.points, cloud.point_data
    even = Layout.even(added.group, cloud.n_points + added.total)
    head, tail = even.window(0, cloud.n_points), even.window(cloud.n_points, even.total)

    def extended(x: Tensor, new: Tensor) -> Tensor:
        return wrap(torch.cat([unwrap(x, head).to(new.dtype), moved(new, added, tail)]), even)

    transfer = splitter.transfer()
    new = {key: unwrap(transfer.field(key, x)) for key, x in leaves(cloud.point_data)}
    fields = {key: extended(x, new.pop(key)) for key, x in leaves(cloud.point_data)}
    return extended(cloud.points, splitter.added_points(cloud.points.dtype)), nested(fields)


def _warn_of_tangles(count: int, group: Group) -> None:
    with group.agreed():  # a filter may make it an error
        if count and group.rank == 0:
            warnings.warn(
                f"{count} cells are flat, twisted or too concave to fill from one point, so their "
                "tetrahedra are flat or overlap",
                stacklevel=4,
            )


def _patch_names(names: list[str], cell_data: Fields, group: Group) -> list[str]:
    """None if no cell is in a patch, as for the volume of a mesh with a named boundary."""
    ids = cell_data.get(("patch_id",))
    if ids is None or not ids.dtype.is_signed or not group.any(len(ids) > 0):
        return names
    if group.any((ids != -1).any()):
        return names
    del cell_data["patch_id",]
    return []
