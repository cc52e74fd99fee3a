"""The parts of one source. Each `start_` function reads, and its result does what communicates."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from meshdp.core.cells import (
    INTERIOR,
    DomainBase,
    ranks_of,
    rebuilt,
    record_of,
    rim_of,
    with_record,
)
from meshdp.core.comm import SOLO
from meshdp.core.fields import KeyPath, Record, leaves
from meshdp.core.files import Location, naming
from meshdp.core.tensor import unwrap
from meshdp.errors import MeshValueError
from meshdp.faces import with_patches
from meshdp.io._domains.layouts import stem_of
from meshdp.io._domains.vtm_index import field_data_of, index_of
from meshdp.io._formats import Format, plain_suffix
from meshdp.io._opening import readable_copy
from meshdp.io._pieces import Built, Request, assemble, patches_apart
from meshdp.io._pipeline import for_member, read_built, resolved, start_built, timed
from meshdp.io._times import TIME
from meshdp.io._vtk import inside_names, pieces_by_part
from meshdp.mesh import DomainMesh, Mesh
from meshdp.transformations import matching_patches

Named = list[tuple[str | None, Any]]  # each boundary with its name, and the interior with None


@dataclass
class Parts:
    """What has been read of a run so far."""

    meshes: Named = field(default_factory=list)
    values: dict[str, Any] = field(default_factory=dict)  # the run's own global data
    fields: set[KeyPath] = field(default_factory=set)  # those of its files, read or not
    groups: dict[str, list[str]] = field(default_factory=dict)  # of its boundaries

    def take(self, built: Built) -> Any:
        """The mesh, whose file is noted."""
        self.fields |= built.listing.fields
        self.groups |= built.listing.patch_groups
        return built.mesh

    def choose(self, request: Request) -> None:
        names = [name for name, _ in self.meshes if name is not None]
        if request.patches is not None:
            names = [names[i] for i in matching_patches(names, request.patches, self.groups)]
        kept = {*names, *[None] * request.interior}
        self.meshes = [(name, mesh) for name, mesh in self.meshes if name in kept]


Finish = Callable[[Parts], Named]


def lists_parts(kind: Format, path: Location) -> bool:
    """Whether the format keeps a volume and its boundaries together."""
    is_grid = kind.has_blocks and re.fullmatch(r"\.p?vt[sri]", plain_suffix(path))
    return kind.has_markers or (kind.has_blocks and not is_grid)


def whole(request: Request, **changes: Any) -> Request:
    """For a file of which all cells are needed. A subsample's request still reads weights."""
    plain: dict[str, Any] = {"patches": None, "manifold_dim": None, "stand_in": None}
    plain["subsample"] = None if request.subsample is None else {}
    return replace(request, **plain | changes)


def start_parts(path: Location, request: Request) -> Callable[[], Parts]:
    """With the file's own cells, whole. `request.patches` chooses among the boundaries."""
    with naming(path):
        member, kind = resolved(path, request)
        file, own = member.path, for_member(request, member)
        if hasattr(kind.module, "read_parts") and kind.ranged and not kind.gzipped:
            finish = _start_both(file, kind, whole(own, patches=own.patches))
        elif file.suffix.lower() == ".vtm" and (index := index_of(file)):
            finish = _start_index(file, whole(own, time=None), *index)
        elif lists_parts(kind, file) and not kind.has_markers:
            finish = _start_blocks(file, kind, whole(own))
        else:
            finish = _start_mesh(file, kind, own)

    def parts() -> Parts:
        found = Parts()
        found.meshes = finish(found)
        if member.time is not None:
            found.meshes = [(name, timed(x, request, member)) for name, x in found.meshes]
            found.values.pop(TIME, None)
        elif found.meshes and TIME not in found.values:
            stamped = (x for _, x in found.meshes if TIME in x.global_data)
            timed(next(stamped, found.meshes[0][1]), request)
        found.choose(request)
        return found

    return parts


def _patches(mesh: Mesh, names: Iterable[str], others: str | None = None) -> Named:
    """Each of these patches as a mesh of its own, and as `others` any cells that are in none."""
    ids, known = unwrap(mesh.cell_data["patch_id"]).long(), mesh.patch_names
    has_others = others is not None and ranks_of(mesh).any((ids < 0).any())
    places = {name: i for i, name in enumerate(dict.fromkeys([*names, *[others] * has_others]))}
    table = ids.new_tensor([places.get(name, -1) for name in (others, *known, None)])
    patches = table[ids.clamp(-1, len(known)) + 1]
    return list(zip(places, patches_apart(mesh, patches, list(map(str, places)))))


def _surfaces(mesh: Mesh, name: str) -> Named:
    """Its patches, and under `name` any cells that are in none."""
    has_patches = mesh.patch_names and "patch_id" in mesh.cell_data
    return _patches(mesh, mesh.patch_names, name) if has_patches else [(name, mesh)]


def _lacks_patches(volume: Mesh, surface: Mesh) -> bool:
    dims = (
        volume.n_manifold_dims,
        volume.n_spatial_dims,
        surface.n_manifold_dims + 1,
        surface.n_spatial_dims,
    )
    return rim_of(volume) is None and set(dims) in ({2}, {3})


def _with_their_patches(found: Named) -> Named:
    """With the boundaries as the interior's patches, and the fields that all have as its values."""
    volume = dict(found).get(None)
    named = {
        n: x
        for n, x in found
        if n not in (None, INTERIOR) and volume and x.n_cells and _lacks_patches(volume, x)
    }
    if volume is None or not named:
        return found
    shapes = [{(p, x.shape[1:]) for p, x in leaves(mesh.cell_data)} for mesh in named.values()]
    paths = [path for path, _ in set.intersection(*shapes)]
    plain = {
        name: rebuilt(
            x,
            point_data={},
            cell_data=x.cell_data.select(*paths),
            record=Record([], record_of(x).patch_types, record_of(x).orientation),
        )
        for name, x in named.items()
    }
    volume = with_patches(volume, DomainMesh(None, plain).merge_boundaries())
    return [(name, volume if name is None else mesh) for name, mesh in found]


def _start_both(path: Location, kind: Format, request: Request) -> Finish:
    """Of a format that reads its volume and its boundary at once."""
    finish = kind.module.read_parts(path, request)

    def meshes(parts: Parts) -> Named:
        both = finish()
        volume, surface = (built and parts.take(built) for built in both)
        names = surface.patch_names if surface else []
        if request.patches is not None:
            names = [names[i] for i in matching_patches(names, request.patches, parts.groups)]
        found = _patches(surface, names) if names else []
        if volume and names and request.patches is None and _lacks_patches(volume, surface):
            volume = with_patches(volume, surface)
        for name, mesh in found:
            for group, key in both[1].listing.lacking.get(name, ()):
                del getattr(mesh, group)[key]
        return [(None, volume)] * (volume is not None) + found

    return meshes


def _start_mesh(path: Location, kind: Format, request: Request) -> Finish:
    """A volume or a cloud is the interior, and the patches of a surface are boundaries."""
    is_stored_domain = kind.is_store and kind.module.read(path, request).is_domain
    finish = start_built(
        path, whole(request, patches=request.patches if is_stored_domain else None)
    )

    def meshes(parts: Parts) -> Named:
        mesh = parts.take(finish())
        if isinstance(mesh, DomainBase):
            parts.values, known = dict(mesh.global_data.items()), record_of(mesh).values
            return [  # the domain takes those traits back from its parts
                (
                    None if name == INTERIOR else name,
                    with_record(x, record_of(x).with_traits("global_data", known)),
                )
                for name, x in mesh.all_meshes()
            ]
        if mesh.codimension and mesh.n_manifold_dims and not (kind.has_markers and _is_flat(mesh)):
            return _surfaces(mesh, stem_of(path))
        if not kind.has_markers:
            return [(None, mesh)]
        try:
            rim = read_built(path, whole(request, manifold_dim=mesh.n_manifold_dims - 1))
        except MeshValueError as error:
            if "no cells of dimension" not in str(error):
                raise
            return [(None, mesh)]
        return [(None, mesh), *_surfaces(parts.take(rim), "boundary")]

    return meshes


def _is_flat(mesh: Mesh) -> bool:
    """Whether this is a 2D solver's mesh, in a format that always has three coordinates."""
    is_sheet = mesh.n_manifold_dims == 2 and mesh.n_points > 0 and mesh.orientation != "into_fluid"
    return is_sheet and torch.equal(mesh.bounds[0, 2:], mesh.bounds[1, 2:])


def _start_blocks(path: Location, kind: Format, request: Request) -> Finish:
    """The first rank has VTK read all the blocks, once."""
    group, alone = request.group, replace(request, group=SOLO)
    if group.rank:
        pieces = {}
    else:
        with readable_copy(path, kind) as plain:
            pieces = pieces_by_part(kind.module.blocks(plain, alone)[0], alone)

    def meshes(parts: Parts) -> Named:
        names = group.broadcast_object(list(pieces))
        found = [(name, parts.take(assemble(pieces.pop(name, None), request))) for name in names]
        return _with_their_patches(found)

    return meshes


def _start_index(
    path: Location, request: Request, files: dict[str, Location], document: Any
) -> Finish:
    """Each rank reads its share of each block. Only a volume in several blocks needs VTK."""
    unwanted = [] if request.interior else inside_names(dict.fromkeys(files, 0), bool)
    held = {n: start_built(file, request) for n, file in files.items() if n not in unwanted}
    shared = field_data_of(document)

    def meshes(parts: Parts) -> Named:
        blocks = {name: parts.take(held.pop(name)()) for name in list(held)}
        dims = {name: mesh.n_manifold_dims for name, mesh in blocks.items() if mesh.n_points}
        inside = inside_names(dims, lambda name: not unwanted and _is_flat(blocks[name]))
        found: Named = [(None if name in inside else name, x) for name, x in blocks.items()]
        if len(inside) > 1:
            found = [(name, mesh) for name, mesh in found if name is not None]
            blocks.clear()
            found += [(None, parts.take(read_built(path, request)))] if request.interior else []
        return _with_their_patches(
            [(n, x.with_data(global_data=dict(x.global_data.items()) | shared)) for n, x in found]
        )

    return meshes
