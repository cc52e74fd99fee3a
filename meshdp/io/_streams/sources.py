"""Opening a file as a mesh that stays on the disk."""

from dataclasses import replace
from functools import partial

import torch

from meshdp.core.cells import Cells, record_of
from meshdp.core.comm import SOLO
from meshdp.core.fields import GROUPS, leaves
from meshdp.core.files import Location
from meshdp.core.rows import check_range, index_range
from meshdp.io import _deals
from meshdp.io._formats import Format
from meshdp.io._pieces import Built, Listing, Request, assemble
from meshdp.io._ranges import RowReader, StoredMesh, choose_fields, stored_cells, walk
from meshdp.io._runs import Runs
from meshdp.io._streams.flat import XYZ, Flat, Rows
from meshdp.io._vtk_xml import Tiles

N_MODEL_CELLS = 64


def is_plain(flat: Flat) -> bool:
    """Whether its rows are those of one whole mesh at one time."""
    record = record_of(flat.model)
    return not (record.n_times or record.n_samples or record.is_sample)


def flat_of_store(mesh: StoredMesh, place: Location) -> Flat:
    """Without what is attached to it."""
    points, cells = (
        {path: x for path, x in walk(mesh.data[group]) if not isinstance(x, dict)}
        for group in GROUPS[:2]
    )
    n_cells, reader = mesh.cells.shape[0], RowReader(place, SOLO, None)
    few = Runs.of(0, min(N_MODEL_CELLS, n_cells or mesh.points.shape[0]))
    alone = replace(mesh, attached={}, copies=None)
    model = (reader.sample(alone, alone.span(), few) if n_cells else reader.whole(alone, few))()
    for data, held, key in zip(
        (model.point_data, model.cell_data), (points, cells), ("source_point", "source_cell")
    ):
        if (key,) not in held and key in data:
            del data[key]

    def read(rows: Runs) -> Cells:
        found = stored_cells(mesh, rows)
        found = Cells.of_simplices(found) if isinstance(found, torch.Tensor) else found
        check_range(index_range(found.ids(), SOLO), mesh.points.shape[0], False, "point id")
        return found

    lists = [x.shape[0] for name, x in mesh.lists.items() if name.endswith("ids")]
    n_ids = sum(lists) if lists else n_cells * mesh.cells.shape[1]
    has_faces = "face_ids" in mesh.lists
    sizes = n_cells, n_ids, not lists, has_faces
    return Flat(model, {XYZ: mesh.points} | points, cells, read, *sizes).naming(place)


def _of_vtk_xml(path: Location, request: Request) -> tuple[Flat, Built] | None:
    if (tiles := Tiles.of(path, request)) is None:
        return None
    piece = tiles.first_cells(N_MODEL_CELLS)
    keys = set(piece.point_data), set(piece.cell_data)
    built = assemble(piece, replace(request, manifold_dim=None))
    model, groups = built.mesh, []
    for group, wanted, n in zip(GROUPS, keys, (tiles.n_points, tiles.n_cells)):
        fields = dict(leaves(getattr(model, group)))
        if fields.keys() != wanted:
            return None
        groups.append(
            {
                k: Rows(x.dtype, (n, *x.shape[1:]), partial(tiles.rows, group, k))
                for k, x in fields.items()
            }
        )
    xyz = Rows(
        tiles.points(Runs.of(0, 0)).dtype, (tiles.n_points, model.n_spatial_dims), tiles.points
    )
    sizes = tiles.n_cells, tiles.n_ids, tiles.is_table, tiles.has_faces
    flat = Flat(model, {XYZ: xyz} | groups[0], groups[1], tiles.cells, *sizes)
    return flat.like(model).naming(request.origin or path), built


def open_flat(path: Location, kind: Format, request: Request) -> tuple[Flat, Built] | None:
    """With its model as a read would build it. None if it is small, or has to be read whole.

    It doesn't communicate.
    """
    request, found = replace(request, group=SOLO), None
    if kind.module_name == "_vtk_xml.reading":
        found = _of_vtk_xml(path, request)
    elif kind.is_store and (mesh := kind.module.read(path, request).parts.get("")):
        is_large = max(mesh.points.shape[0], mesh.cells.shape[0]) > _deals.TILE
        if is_large and mesh.is_recorded and not mesh.attached:
            listing = Listing(choose_fields(mesh, request))
            flat = flat_of_store(mesh, path)
            found = flat, Built(flat.model, listing)
    return found if found is not None and is_plain(found[0]) else None
