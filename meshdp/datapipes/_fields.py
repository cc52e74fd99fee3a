"""Transforms that add, drop and rename fields."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import torch
from torch import Tensor

from meshdp.core import require_choice
from meshdp.core.cells import (
    B,
    DomainBase,
    MeshBase,
    as_tensor,
    first_part,
    keys_by_part,
    map_parts,
    parts_of,
    rebuilt,
    record_of,
    rim_of,
    traits_of,
    with_parts,
    with_record,
)
from meshdp.core.fields import (
    GROUPS,
    Key,
    KeyPath,
    TensorDict,
    Traits,
    as_path,
    as_paths,
    find,
    key_name,
    missing_key,
    with_fields,
)
from meshdp.core.simplices import unit
from meshdp.datapipes._transform import MeshTransform, PartTransform, Sample
from meshdp.datapipes._walls import domain_walls, is_names, own_walls, positive_in_fluid
from meshdp.errors import MeshTypeError, MeshValueError
from meshdp.faces import with_stacked_conditions
from meshdp.fields import component_sets
from meshdp.mesh import AnyMesh, Mesh
from meshdp.spatial import signed_distance_field


def _check_place(store_as: str) -> None:
    require_choice(store_as, "store_as", GROUPS[:2])


def _stored(mesh: B, group: str, key: Key, x: Tensor, traits: Traits, overwrite: bool) -> B:
    """Centroids may replace those that `curate` has stored, which are the same."""
    data, path = getattr(mesh, group), as_path(key)
    if traits.is_geometry and isinstance(held := find(data, path), Tensor):
        known = traits_of(mesh, group, path, held)
        overwrite |= known.is_geometry and known.kind == traits.kind == "position"
    record = record_of(mesh).with_traits(group, {path: traits})
    return rebuilt(mesh, record=record, **{group: with_fields(data, group, {key: x}, overwrite)})


@dataclass(eq=False)
class ComputeSurfaceNormals(PartTransform):
    """Store unit normals (n, D) under `field_name`, in "cell_data" or "point_data".

    In a domain, each surface gets them.
    """

    store_as: str = "cell_data"
    field_name: Key = "normals"
    _: KW_ONLY
    overwrite_keys: bool = False

    def __post_init__(self) -> None:
        _check_place(self.store_as)

    def _suited(self, domain: DomainBase) -> list[str]:
        return [name for name, mesh in domain.all_meshes() if mesh.codimension == 1]

    def apply(self, mesh: Mesh, sample: Sample | None) -> Mesh:
        normals = mesh.cell_normals if self.store_as == "cell_data" else mesh.point_normals
        return _stored(
            mesh,
            self.store_as,
            self.field_name,
            normals,
            Traits("normal", is_geometry=True),
            self.overwrite_keys,
        )


@dataclass(eq=False)
class ComputeCellCentroids(PartTransform):
    """Store the centroids (M, D) in `cell_data[field_name]`, in each part that has cells."""

    field_name: Key = "centroids"
    _: KW_ONLY
    overwrite_keys: bool = False

    def _suited(self, domain: DomainBase) -> list[str]:
        return [name for name, mesh in domain.all_meshes() if mesh.n_manifold_dims]

    def apply(self, mesh: Mesh, sample: Sample | None) -> Mesh:
        traits = Traits("position", is_geometry=True)
        return _stored(
            mesh, "cell_data", self.field_name, mesh.cell_centroids, traits, self.overwrite_keys
        )


@dataclass(eq=False)
class ComputeSDF(MeshTransform):
    """Store the signed distance (n,) from the points, or cell centroids, to a surface.

    Parameters
    ----------
    surface : Mesh, list or data set of meshes, function of the mesh, or names, optional
        One surface for all samples, or one for each. By default the mesh's own patches of type
        "wall", or without such its boundary, so it must fill its space. A given surface doesn't
        follow earlier transforms, so a chain refuses one after a random motion.

        A domain's interior gets the field. Names or glob patterns choose among its boundaries, and
        the default is its walls, or else all that aren't empty. That distance is positive in the
        fluid whichever way the normals point, and negative only inside a body that they enclose.
    store_as : "point_data" or "cell_data"
    field_name : key
    normals_name : key, optional
        Where to store the distance's unit gradient (n, D), which is zero on the surface.
    use_sign_winding_number : bool
        As in `spatial.signed_distance_field`. The distance is positive in the fluid, or if the
        surface has no orientation, outside it.
    """

    surface: Any = None
    store_as: str = "point_data"
    field_name: Key = "sdf"
    _: KW_ONLY
    normals_name: Key | None = None
    use_sign_winding_number: bool = False
    overwrite_keys: bool = False

    _joins_rows = True

    def __post_init__(self) -> None:
        _check_place(self.store_as)

    @property
    def _stays_behind(self) -> bool:
        return not (self.surface is None or callable(self.surface) or is_names(self.surface))

    def _surface_of(self, mesh: AnyMesh, sample: Sample | None) -> Mesh:
        if self.surface is None:
            mesh = first_part(mesh)
            if mesh.codimension:
                raise MeshValueError("ComputeSDF needs a surface, unless the mesh fills its space")
            return own_walls(mesh)
        if callable(self.surface):
            return self.surface(mesh)
        if isinstance(self.surface, MeshBase) or not hasattr(self.surface, "__getitem__"):
            return self.surface
        if sample is None or sample.number >= len(self.surface):
            raise MeshValueError(
                f"ComputeSDF has {len(self.surface)} surfaces, and none for the sample {sample}"
            )
        return self.surface[sample.number]

    def apply(self, mesh: AnyMesh, sample: Sample | None) -> AnyMesh:
        if not isinstance(mesh, DomainBase):
            if is_names(self.surface):
                raise MeshValueError("ComputeSDF names boundaries, but this mesh is no domain")
            return self._with_distance(
                mesh,
                self._surface_of(mesh, sample),
                self.surface is None and rim_of(mesh) is not None,
            )
        if mesh.interior is None:
            raise MeshValueError("ComputeSDF gives a domain's interior a field, and this has none")
        is_own = is_names(self.surface) or (self.surface is None and mesh.n_boundaries > 0)
        surface = domain_walls(mesh, self.surface) if is_own else self._surface_of(mesh, sample)
        return mesh.replace(interior=self._with_distance(mesh.interior, surface, is_own))

    def _with_distance(self, mesh: Mesh, surface: Mesh, is_wall: bool) -> Mesh:
        if not isinstance(surface, MeshBase):
            raise MeshValueError(f"ComputeSDF's surface must be a Mesh, got {type(surface)}")
        surface = surface if surface.device == mesh.device else surface.to(mesh.device)
        queries = mesh.points if self.store_as == "point_data" else mesh.cell_centroids
        by_winding = self.use_sign_winding_number and not is_wall
        distance, closest, _ = signed_distance_field(
            surface, queries, use_sign_winding_number=by_winding
        )
        distance = positive_in_fluid(surface, queries, distance) if is_wall else distance
        fields = [(self.field_name, distance, Traits(named="sdf"))]
        if self.normals_name is not None:
            away = unit((queries - closest).double()) * distance.sign()[:, None]
            fields.append((self.normals_name, away, Traits("vector")))
        for key, x, traits in fields:
            mesh = _stored(
                mesh, self.store_as, key, x.to(queries.dtype), traits, self.overwrite_keys
            )
        return mesh


@dataclass(eq=False)
class SetGlobalField(MeshTransform):
    """Set values in the global data of a mesh or of a domain, in place of any that are there.

    Parameters
    ----------
    key : key, or dict of values by key
    value : number, tensor, text, or function
        A function takes the `Sample`, whose `path` tells which run this is. Python's floats take
        the dtype of the points.
    """

    key: Key | Mapping[Key, Any]
    value: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.key, Mapping) != (self.value is None):
            raise MeshTypeError("SetGlobalField takes a key and a value, or one dict")

    def apply(self, mesh: AnyMesh, sample: Sample | None) -> AnyMesh:
        def converted(x: Any) -> Any:
            x = x(sample) if callable(x) else x
            if isinstance(x, Mapping):
                return {key: converted(each) for key, each in x.items()}
            if isinstance(x, (float, list, tuple)) and as_tensor(x, "value").is_floating_point():
                return torch.tensor(x, dtype=first_part(mesh).points.dtype)
            return x.clone() if isinstance(x, torch.Tensor) else x

        given = self.key if isinstance(self.key, Mapping) else {self.key: self.value}
        new = mesh.with_data(global_data=converted(given)).global_data
        values = {key: find(new, key) for key in given}
        return mesh.with_data(global_data=with_fields(mesh.global_data, "", values, True))


def _edited(
    transform: Any, mesh: AnyMesh, edit: Callable[[str, TensorDict, list[KeyPath]], Any]
) -> AnyMesh:
    """With `edit(group, data, paths)` for each data group, and those of its keys that it has."""
    if not isinstance(mesh, DomainBase):
        groups = {}
        for group in GROUPS:
            data, paths = getattr(mesh, group), as_paths(getattr(transform, group))
            for path in paths:
                if find(data, path) is None:
                    raise missing_key(path, {group: data})
            groups[group] = edit(group, data, paths)
        return mesh.replace(**groups)
    held = {group: keys_by_part(mesh, group, getattr(transform, group)) for group in GROUPS}
    domain = map_parts(
        mesh,
        lambda name, part: part.replace(
            **{g: edit(g, getattr(part, g), held[g][name]) for g in GROUPS}
        ),
    )
    return domain.with_data(edit("global_data", mesh.global_data, held["global_data"][""]))


@dataclass(eq=False)
class DropMeshFields(MeshTransform):
    """Remove the fields, or groups of fields, that each list names. A missing key raises.

    In a domain they go from whichever parts have them, and from its own global data.
    """

    point_data: Sequence[Key] = ()
    cell_data: Sequence[Key] = ()
    global_data: Sequence[Key] = ()

    def apply(self, mesh: AnyMesh, sample: Sample | None) -> AnyMesh:
        return _edited(self, mesh, lambda _, data, paths: data.exclude(*paths))


@dataclass(eq=False)
class RenameMeshFields(MeshTransform):
    """Move fields, or groups of fields, from old keys to new ones, all at once.

    A missing key raises, and so does a new key that would replace a field. In a domain they move
    in whichever parts have them, and in its own global data.
    """

    point_data: Mapping[Key, Key] = field(default_factory=dict)
    cell_data: Mapping[Key, Key] = field(default_factory=dict)
    global_data: Mapping[Key, Key] = field(default_factory=dict)

    def apply(self, mesh: AnyMesh, sample: Sample | None) -> AnyMesh:
        return _edited(self, mesh, self._renamed)

    def _renamed(self, group: str, data: TensorDict, paths: list[KeyPath]) -> TensorDict:
        result = data.exclude(*paths)
        for old, new in getattr(self, group).items():
            if as_path(old) in paths:
                moved = {new: find(data, old)}
                result = with_fields(result, group, moved, False, "drop or rename it too")
        return result


@dataclass(eq=False)
class StackFields(MeshTransform):
    """Join fields that are the components of one, as in `{"U": ["Ux", "Uy", "Uz"]}`.

    The components go, and D of them make a vector, which turns with the mesh. So does a tensor
    of six, in the order xx, yy, zz, xy, yz, xz. They are joined in each data group, and each part
    of a domain, that has them all. A missing one raises.
    """

    fields: Mapping[Key, Sequence[Key]]

    def __post_init__(self) -> None:
        lists = self.fields.values() if isinstance(self.fields, Mapping) else [""]
        if any(isinstance(keys, str) or not len(keys) for keys in lists):
            raise MeshTypeError(f"fields must list each key's components, got {self.fields!r:.80}")

    def apply(self, mesh: AnyMesh, sample: Sample | None) -> AnyMesh:
        for key, names in self.fields.items():
            mesh = _stacked(mesh, as_path(key), as_paths(list(names)))
        return mesh


def _stacked(mesh: AnyMesh, key: KeyPath, paths: list[KeyPath]) -> AnyMesh:
    holders: dict[str, Any] = {"": mesh} | parts_of(mesh)
    groups = {(n, g): getattr(x, g) for n, x in holders.items() for g in GROUPS if hasattr(x, g)}
    held = {at: [find(data, path) for path in paths] for at, data in groups.items()}
    held = {at: parts for at, parts in held.items() if all(x is not None for x in parts)}
    if not held:
        lacking = [p for p in paths if all(find(data, p) is None for data in groups.values())]
        raise missing_key(
            (lacking or paths)[0], {" ".join(at).strip(): x for at, x in groups.items()}
        )
    for (name, group), parts in held.items():
        if len({getattr(x, "shape", None) for x in parts}) > 1 or not isinstance(parts[0], Tensor):
            raise MeshValueError(f"the components of {key_name(key)} must be tensors of one shape")
        holder, is_column = holders[name], parts[0].ndim > 1 and parts[0].shape[-1] == 1
        joined = (torch.cat if is_column else torch.stack)(parts, -1)
        data = with_fields(
            getattr(holder, group).exclude(*paths), group, {key: joined}, False, "drop or rename it"
        )
        sets = component_sets(holder, group)
        for known in (x for x, kind in sets if kind == "tensor" and sorted(x) == sorted(paths)):
            if known != paths:
                raise MeshValueError(
                    f"to turn with the mesh, {key_name(key)} needs its components in the order "
                    + ", ".join(map(key_name, known))
                )
        kind = next((x for known, x in sets if known == paths), None)
        first = record_of(holder).table(group).get(paths[0], Traits())
        record = record_of(holder).with_traits(
            group, {key: first._replace(kind=kind, named=first.named or paths[0][-1])}
        )
        holders[name] = with_record(holder.with_data(**{group: data}), record)
        if group == "cell_data" and (rim := with_stacked_conditions(holder, key, paths, is_column)):
            holders[name] = rebuilt(holders[name], rim=rim)
    whole: Any = holders.pop("")
    return with_parts(whole, holders) if holders else whole
