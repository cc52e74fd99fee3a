"""The distances to the walls that `prep` and `curate` store with a volume."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from meshdp.boundaries import walls_of
from meshdp.core import warn
from meshdp.core.cells import INTERIOR, is_cloud, record_of, with_record
from meshdp.core.fields import is_wall
from meshdp.core.tensor import layout_of, unwrap, wrap
from meshdp.errors import MeshValueError
from meshdp.fields import is_moving
from meshdp.io import streams
from meshdp.mesh import DomainMesh, Mesh
from meshdp.spatial import Walls, wall_distance
from meshdp.transformations import matching_patches

WALL_DISTANCE = "wall_distance"


def _group(mesh: Mesh) -> str:
    return "point_data" if is_cloud(mesh) else "cell_data"


def _takes_distances(mesh: Mesh) -> bool:
    record = record_of(mesh)
    is_volume = mesh.n_points > 0 and (is_cloud(mesh) or mesh.codimension == 0)
    is_one = not (record.n_samples or is_moving(mesh))
    return is_volume and is_one and WALL_DISTANCE not in getattr(mesh, _group(mesh))


def _with_distances(mesh: Mesh, distances: torch.Tensor) -> Mesh:
    getattr(mesh, _group(mesh))[WALL_DISTANCE] = distances.to(mesh.points.dtype)
    lengths = record_of(mesh).noting(_group(mesh), (WALL_DISTANCE,), dimensions=(0, 1, 0))
    return with_record(mesh, lengths)


def with_own_wall_distances(mesh: Mesh, asked: Sequence[str] | None) -> Mesh:
    """To the patches of a lone volume that knows them."""
    if asked is not None and not asked:
        return mesh
    if _takes_distances(mesh) and walls_of(mesh, asked) is not None:
        return _with_distances(mesh, wall_distance(mesh, patches=asked))
    if asked:
        raise MeshValueError("--walls needs a volume with patches, and no field 'wall_distance'")
    return mesh


def wall_names(parts: dict[str, Mesh], options: dict[str, Any]) -> list[str]:
    """Those that were asked for, or else of type "wall", or else the only boundary of a layout."""
    names, asked = [name for name in parts if name != INTERIOR], options["walls"]
    if INTERIOR not in parts or not _takes_distances(parts[INTERIOR]):
        return []
    if asked is not None:
        return [names[i] for i in matching_patches(names, asked)] if asked else []
    names = [name for name in names if parts[name].codimension == 1 and parts[name].n_cells]
    kinds = [record_of(parts[name]).patch_type for name in names]
    if options["patches"]:  # some walls may have been left out
        return []
    if any(kinds):
        return [name for name, kind in zip(names, kinds) if is_wall(kind)]
    if len(names) == 1 and options["layout"] is not None:
        return names
    if names:
        warn("distances to the walls are left out, as no boundary has a type: name them in --walls")
    return []


def with_wall_distances(parts: dict[str, Mesh], names: list[str], work: streams.Run) -> Mesh:
    """The interior, with its distances to these boundaries."""
    inside, on_disk = parts[INTERIOR], [work.flats[name] for name in names if name in work.flats]
    for name in names:
        if parts[name].codimension != 1 or not parts[name].n_cells:
            raise MeshValueError(f"the wall {name!r} must be a surface, or a curve in a plane")
    held = {name: parts[name] for name in names if name not in work.flats}
    merged = DomainMesh(None, held).merge_boundaries(preserve_data=False) if held else None
    if (flat := work.flats.get(INTERIOR)) is None:
        places = streams.places_of(inside)
        own = unwrap(places)
        gaps = None if merged is None else Walls(merged).distances(own)
        for wall, rows in ((x, rows) for x in on_disk for rows in streams.wall_pieces(x)):
            gaps = Walls(wall.mesh(rows, (), ())[0].to(own.device)).distances(own, gaps)
        return _with_distances(inside, wrap(gaps, layout_of(places)))  # type: ignore[arg-type]
    if merged is not None:
        on_disk.append(streams.stored_flat(merged.repartition(), work.shop, "walls"))
    column = streams.wall_distances(flat, on_disk, work.shop)
    model = _with_distances(flat.model.replace(), streams.places_of(flat.model)[:, 0])
    side = "on_points" if is_cloud(model) else "on_cells"
    fields = {side: getattr(flat, side) | {(WALL_DISTANCE,): column}}
    work.flats[INTERIOR] = replace(flat, model=model, **fields)
    return work.model(INTERIOR)
