"""Finding which side of which cell a face is, by its points."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from meshdp.core.cells import (
    B,
    Condition,
    FaceSet,
    MeshBase,
    Rim,
    Rule,
    bare,
    cell_layout,
    cells_of,
    fields_of,
    own_cells,
    point_layout,
    ranks_of,
    rebuilt,
    record_of,
    taken_cells,
)
from meshdp.core.fields import ID_KEYS, KeyPath, find
from meshdp.core.polytopes import joins_of, part_cells, sides_of
from meshdp.core.rows import Halo, Layout, Ragged, by_row, found_in, look_up, positions, take_rows
from meshdp.core.tensor import select_rows, unwrap, wrap_local

_SPREAD = -0x61C8864680B583EB, 0x2545F4914F6CDD1D  # odd numbers that mix the bits of a product


def _mixed(ids: Tensor) -> Tensor:
    for factor in _SPREAD:
        ids = (ids + 1) * factor
        ids = ids ^ (ids >> 29)
    return ids


def face_keys(corners: Ragged, is_wound: bool = False) -> Tensor:
    """A 64-bit hash of each face's point ids, wherever it starts. `is_wound` tells two senses."""
    ids, rows = corners.values.long(), corners.rows()
    following = take_rows(ids, corners.following())
    terms = _mixed(ids)
    if is_wound:  # an edge is a loop of two, which has no sense but for its first point
        is_start = torch.zeros_like(ids).index_fill_(0, corners.offsets[:-1].long(), 1)
        terms = _mixed(terms + following + is_start * (take_rows(corners.sizes, rows) == 2))
    terms = terms.masked_fill(ids == following, 0)  # a collapsed cell repeats points
    return corners.sums(terms)


def _turned_keys(corners: Ragged, dim: int) -> Tensor:
    back = corners.reversed().values if dim == 3 else corners.values.view(-1, 2).flip(1).flatten()
    return face_keys(corners.with_values(back), is_wound=True)


def _sides_with(
    mesh: MeshBase, corners: Ragged, is_outward: bool
) -> tuple[MeshBase, Tensor, Tensor]:
    """The cells that touch these faces, as a mesh; their ids; and each face's side there, or -1.

    Of two sides with one face's points, as at a baffle, it is the one that winds as it should.
    """
    firsts = take_rows(corners.values, corners.offsets[:-1]).long()
    is_first = Halo(firsts, point_layout(mesh)).marked()
    own = own_cells(cells_of(mesh)).corners
    halo, rows = Halo.around(own.values, point_layout(mesh))
    counts = Ragged(None, rows, own.offsets.int()).n_marked(halo.gather(is_first))
    ids = wrap_local(positions(counts > 0) + cell_layout(mesh).start, ranks_of(mesh))
    layer = bare(mesh, None, taken_cells(cells_of(mesh), ids, mesh.n_points))
    sides = sides_of(layer)
    table = face_keys(sides.points_of(), True)
    keys = face_keys(corners, is_wound=True), _turned_keys(corners, mesh.n_manifold_dims)
    found = found_in(
        table[:, None], sides.layout, torch.cat(keys[:: 1 if is_outward else -1])[:, None]
    )
    best, other = found.view(2, -1)
    return layer, ids, torch.where(best >= 0, best, other)


def with_patches(mesh: B, surface: Any) -> B:
    """The volume with a surface's patches as its rim, and its fields as their fixed values.

    The surface has the volume's points, or equal ones. Cells of it that are no side of the volume,
    or are in no patch, are passed over. A collective.
    """
    group, rows, record = ranks_of(mesh), cell_layout(surface), record_of(surface)
    corners = own_cells(cells_of(surface)).corners
    if surface.points is not mesh.points:
        places = unwrap(surface.points).to(mesh.points.dtype)
        same = found_in(unwrap(mesh.points), point_layout(mesh), places)
        corners = corners.with_values(look_up(same, point_layout(surface), corners.values))
    patches = unwrap(surface.cell_data["patch_id"]).long()
    is_usable = (patches >= 0) & (patches < len(record.patch_names))
    is_usable[corners.rows()[corners.values < 0]] = False
    usable = positions(is_usable)
    is_outward = record.orientation != "into_fluid"
    layer, cell_ids, at = _sides_with(mesh, corners.take(usable), is_outward)
    sides, held = sides_of(layer), Layout.of_local(group, len(at))
    every = sides.points_of()
    is_first = found_in(at[:, None], held, at[:, None]) == held.ids(mesh.device)
    usable, at = usable[(at >= 0) & is_first], at[(at >= 0) & is_first]
    # A surface through the fluid is no patch, unless it has both sides of its faces, as a baffle.
    lowest, held = face_keys(corners.take(usable))[:, None], Layout.of_local(group, len(at))
    twins = Halo(found_in(lowest, held, lowest), held)
    is_patch = twins.take(twins.put(torch.ones_like(at))) >= look_up(
        joins_of(layer).uses, sides.layout, at
    )
    usable, at = usable[is_patch], at[is_patch]
    if not group.any(len(at) > 0):
        return mesh

    owners = take_rows(unwrap(cell_ids), sides.cell_ids().long() - sides.cells.start)
    sources = wrap_local(usable + rows.start, group)
    faces = FaceSet(
        part_cells(mesh, every.fetched(at, sides.layout), mesh.n_manifold_dims - 1),
        wrap_local(look_up(owners, sides.layout, at), group),
        torch.full_like(sources, -1),
        select_rows(surface.cell_data["patch_id"].long(), sources),
    )
    rim = Rim(faces, record.patch_names, record.patch_types)
    return rebuilt(mesh, rim=replace(rim, conditions=dict(_stated(mesh, rim, surface, sources))))


def _stated(
    mesh: MeshBase, rim: Rim, surface: Any, rows: Tensor
) -> Iterator[tuple[KeyPath, Condition]]:
    """The conditions of the fields that the surface has on every face which needs a value."""
    kinds = [rim.patch_types.get(name) for name in rim.patch_names]
    is_empty = torch.tensor([kind == "empty" for kind in kinds], device=mesh.device)[
        rim.faces.patch_id
    ]
    rules = torch.where(is_empty, Rule.CELL.value, Rule.GIVEN.value).to(torch.uint8)
    for path, x, traits in fields_of(mesh, "cell_data"):
        given = find(surface.cell_data, path)
        is_field = path not in ID_KEYS and traits.kind not in ("label", "measure")
        if (
            is_field
            and not traits.is_geometry
            and isinstance(given, Tensor)
            and given.shape[1:] == x.shape[1:]
        ):
            values = select_rows(given, rows).to(x.dtype)
            if not (values := values.masked_fill(by_row(is_empty, values), 0)).isnan().any():
                yield path, Condition(rules, values)
