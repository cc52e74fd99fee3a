"""Handing the rim and the face fields on, where cells are renumbered, left out or joined."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from meshdp.core.cells import (
    Condition,
    FaceFields,
    FaceSet,
    MeshBase,
    Rim,
    cell_rows,
    face_fields_of,
    fields_of,
    own_ids,
    point_layout,
    record_of,
    rim_of,
    with_own_ids,
)
from meshdp.core.fields import TensorDict, aggregated, key_name, leaves, map_fields
from meshdp.core.rows import by_row, look_up, sorting_route
from meshdp.core.tensor import evenly, row_ids, select_rows, unwrap, wrap
from meshdp.errors import MeshKeyError
from meshdp.faces._measures import turned_over
from meshdp.faces._tables import all_faces, end_to_end, faces_at


def _new_ids(table: Tensor, ids: Tensor) -> Tensor:
    return select_rows(table, ids.clamp(min=0)).masked_fill(ids < 0, -1) if len(table) else ids


def _in_order(fields: FaceFields, n_points: int, is_kept: Tensor | None = None) -> FaceFields:
    """The inner faces by owner, so that each is near its cells, and then the others as they are."""
    faces, layout = fields.faces, fields.faces.layout
    kind = torch.where(faces.other >= 0, 0, torch.where(faces.patch_id >= 0, 1, 2))
    kind = kind if is_kept is None else kind.masked_fill(~is_kept, 3)
    keys = torch.stack([kind, faces.owner * (kind == 0)], 1)
    route = sorting_route(unwrap(keys), layout.group)
    rows = wrap(route.send(layout.ids(keys.device)), route.layout)
    rows = evenly(rows if is_kept is None else rows[: int(is_kept.sum())])
    return FaceFields(
        faces_at(faces, rows, n_points), map_fields(fields.data, lambda x: select_rows(x, rows))
    )


def rim_faces_kept(mesh: MeshBase, rim: Rim, is_kept: Tensor) -> Rim:
    rows = evenly(is_kept.nonzero()[:, 0])
    new_rows = (is_kept.long().cumsum(0) - 1).masked_fill(~is_kept, -1)
    faces = replace(rim.faces, other=_new_ids(new_rows, rim.faces.other))
    return rim.mapped(lambda x: select_rows(x, rows), faces_at(faces, rows, mesh.n_points))


def _rim_on_cells(mesh: MeshBase, rim: Rim, new_ids: Tensor, is_cut: bool) -> Rim:
    rim = replace(rim, faces=replace(rim.faces, owner=_new_ids(new_ids, rim.faces.owner)))
    return rim_faces_kept(mesh, rim, rim.faces.owner >= 0) if is_cut else rim


def _fields_on_cells(
    mesh: MeshBase, fields: FaceFields, new_ids: Tensor, is_cut: bool
) -> FaceFields:
    """A face that has lost its owner is turned over, with its fluxes."""
    faces, data = fields
    owner, other = (_new_ids(new_ids, x) for x in (faces.owner, faces.other))
    if not is_cut:
        return _in_order(FaceFields(replace(faces, owner=owner, other=other), data), mesh.n_points)
    is_turned, data = owner < 0, data.copy()
    for path, x, traits in fields_of(mesh, "face_data"):
        if traits.kind == "flux":
            data.set(path, torch.where(by_row(is_turned, x), -x, x))
    cells = turned_over(faces, is_turned, mesh.n_points)
    owner, other = torch.where(is_turned, other, owner), other.masked_fill(is_turned, -1)
    return _in_order(
        FaceFields(FaceSet(cells, owner, other, faces.patch_id), data), mesh.n_points, owner >= 0
    )


def renumbered(
    mesh: MeshBase, cells: Tensor | None = None, points: Tensor | None = None, n_points: int = 0
) -> dict[str, Any]:
    """The `rim` and `faces` for `rebuilt`. A subsample has none, nor has a mesh that repeats cells.

    Parameters
    ----------
    cells : tensor, optional
        The old id of each new cell.
    points : tensor, optional
        The new id, below `n_points`, of each of this rank's old points. The new cells keep theirs.
    """
    rim, fields = rim_of(mesh), face_fields_of(mesh)
    if record_of(mesh).is_sample or not (rim or fields):
        return {"rim": None, "faces": None}
    if cells is not None:
        new_ids = aggregated(row_ids(cells) + 1, cells, cell_rows(mesh), how="max") - 1
        if int((new_ids >= 0).sum()) < len(cells):
            return {"rim": None, "faces": None}
        is_cut = len(cells) < mesh.n_cells
        rim = rim and _rim_on_cells(mesh, rim, new_ids, is_cut)
        fields = fields and _fields_on_cells(mesh, fields, new_ids, is_cut)

    def on_new_points(faces: FaceSet) -> FaceSet:
        ids = look_up(points, point_layout(mesh), own_ids(faces.cells))  # type: ignore[arg-type]
        return replace(faces, cells=with_own_ids(faces.cells, ids, n_points))

    if points is not None:
        rim = rim and replace(rim, faces=on_new_points(rim.faces))
        fields = fields and fields._replace(faces=on_new_points(fields.faces))
    return {"rim": rim, "faces": fields}


def reversed_faces(mesh: MeshBase, faces: FaceSet) -> FaceSet:
    """For the mesh whose cells are all reversed."""
    every = torch.ones_like(faces.owner, dtype=torch.bool)
    return replace(faces, cells=turned_over(faces, every, mesh.n_points))


def _shifted(ids: Tensor, start: int) -> Tensor:
    return torch.where(ids < 0, ids, ids + start)


def _joined_column(columns: list[Tensor | None], like: list[Tensor]) -> Tensor | None:
    if all(x is None for x in columns):
        return None
    dtype = next(x.dtype for x in columns if x is not None)
    return torch.cat(
        [
            torch.zeros_like(y, dtype=dtype) if x is None else x.to(dtype)
            for x, y in zip(columns, like)
        ]
    )


def _joined_rims(
    meshes: Sequence[MeshBase], rims: list[Rim], tables: list[Tensor], starts: Any
) -> Rim:
    firsts = accumulate((len(rim.faces) for rim in rims), initial=0)
    sets = [
        FaceSet(x.cells, x.owner + start, _shifted(x.other, first), _new_ids(table, x.patch_id))
        for x, table, start, first in zip((rim.faces for rim in rims), tables, starts[1], firsts)
    ]
    conditions = {}
    for path in sorted(set.intersection(*(set(rim.conditions) for rim in rims))):
        rules, values, fractions, slopes = map(list, zip(*(rim.conditions[path] for rim in rims)))
        optional = _joined_column(fractions, rules), _joined_column(slopes, values)
        conditions[path] = Condition(torch.cat(rules), torch.cat(values), *optional)
    like = [x.owner[:, None].expand(-1, meshes[0].n_spatial_dims) for x in sets]
    axes = _joined_column([rim.axes for rim in rims], like)
    faces = end_to_end(sets, starts[0])
    joined = Rim(faces, [], {}, conditions, axes)
    return joined.mapped(evenly, faces)


def joined_faces(meshes: Sequence[MeshBase]) -> dict[str, Any]:
    """The `rim` and `faces` of these meshes end to end. Patches are united by name."""
    rims = [rim for mesh in meshes if (rim := rim_of(mesh))]
    held = [dict(leaves(x.data)) if (x := face_fields_of(mesh)) else {} for mesh in meshes]
    if len(rims) < len(meshes) and not any(held):
        return {"rim": None, "faces": None}
    starts = [
        list(accumulate((getattr(x, n) for x in meshes), initial=0))
        for n in ("n_points", "n_cells")
    ]
    united: dict[str, int] = {}
    names = [rim.patch_names for rim in rims] if len(rims) == len(meshes) else []
    lists = [[united.setdefault(name, len(united)) for name in own] for own in names]
    tables = [torch.tensor(ids, dtype=torch.int64, device=meshes[0].device) for ids in lists]
    rim = fields = None
    if tables:
        types = {name: kind for x in rims[::-1] for name, kind in x.patch_types.items()}
        rim = replace(
            _joined_rims(meshes, rims, tables, starts), patch_names=list(united), patch_types=types
        )
    for i, own in enumerate(held):
        for path in sorted(own.keys() ^ held[0].keys()):
            raise MeshKeyError(f"only one of meshes 0 and {i} has face_data[{key_name(path)}]")
    if held[0]:
        sets = []
        for i, (faces, first) in enumerate(zip(map(all_faces, meshes), starts[1])):
            patches = (
                _new_ids(tables[i], faces.patch_id) if tables else torch.full_like(faces.owner, -1)
            )
            sets.append(
                FaceSet(faces.cells, faces.owner + first, _shifted(faces.other, first), patches)
            )
        data = TensorDict(
            {path: evenly(torch.cat([x[path] for x in held])) for path in held[0]}, []
        )
        fields = _in_order(FaceFields(end_to_end(sets, starts[0]), data), starts[0][-1])
    return {"rim": rim, "faces": fields}
