"""Transforms that add, drop and rename fields."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from meshdp.core import require_choice
from meshdp.core.fields import GROUPS, Key, as_paths, find, missing_key, with_fields
from meshdp.core.simplices import unit
from meshdp.datapipes._transform import MeshTransform, Sample
from meshdp.errors import MeshValueError
from meshdp.mesh import Mesh
from meshdp.spatial import signed_distance_field


def _check_place(store_as: str) -> None:
    require_choice(store_as, "store_as", GROUPS[:2])


def _stored(mesh: Mesh, group: str, fields: dict[Key, Any], overwrite: bool) -> Mesh:
    return mesh.replace(**{group: with_fields(getattr(mesh, group), group, fields, overwrite)})


@dataclass(eq=False)
class ComputeSurfaceNormals(MeshTransform):
    """Store unit normals (n, D) under `field_name`, in "cell_data" or "point_data"."""

    store_as: str = "cell_data"
    field_name: Key = "normals"
    _: KW_ONLY
    overwrite_keys: bool = False

    def __post_init__(self) -> None:
        _check_place(self.store_as)

    def apply(self, mesh: Mesh, sample: Sample | None) -> Mesh:
        normals = mesh.cell_normals if self.store_as == "cell_data" else mesh.point_normals
        return _stored(mesh, self.store_as, {self.field_name: normals}, self.overwrite_keys)


@dataclass(eq=False)
class ComputeCellCentroids(MeshTransform):
    """Store the centroids (M, D) in `cell_data[field_name]`."""

    field_name: Key = "centroids"
    _: KW_ONLY
    overwrite_keys: bool = False

    def apply(self, mesh: Mesh, sample: Sample | None) -> Mesh:
        fields = {self.field_name: mesh.cell_centroids}
        return _stored(mesh, "cell_data", fields, self.overwrite_keys)


@dataclass(eq=False)
class ComputeSDF(MeshTransform):
    """Store the signed distance (n,) from the points, or cell centroids, to a surface.

    Parameters
    ----------
    surface : Mesh, list or data set of meshes, or function of the mesh, optional
        One surface for all samples, or one for each. By default the boundary of the mesh, which
        must fill its space. A given surface doesn't follow earlier transforms.
    store_as : "point_data" or "cell_data"
    field_name : key
    normals_name : key, optional
        Where to store the distance's unit gradient (n, D), which is zero on the surface.
    use_sign_winding_number : bool
        As in `spatial.signed_distance_field`. The distance is negative inside.
    """

    surface: Any = None
    store_as: str = "point_data"
    field_name: Key = "sdf"
    _: KW_ONLY
    normals_name: Key | None = None
    use_sign_winding_number: bool = False
    overwrite_keys: bool = False

    def __post_init__(self) -> None:
        _check_place(self.store_as)

    def _surface_of(self, mesh: Mesh, sample: Sample | None) -> Any:
        if self.surface is None:
            if mesh.codimension:
                raise MeshValueError("ComputeSDF needs a surface, unless the mesh fills its space")
            return mesh.with_data({}, {}).get_boundary_mesh()
        if callable(self.surface):
            return self.surface(mesh)
        if isinstance(self.surface, Mesh) or not hasattr(self.surface, "__getitem__"):
            return self.surface
        if sample is None or sample.number >= len(self.surface):
            raise MeshValueError(
                f"ComputeSDF has {len(self.surface)} surfaces, and none for the sample {sample}"
            )
        return self.surface[sample.number]

    def apply(self, mesh: Mesh, sample: Sample | None) -> Mesh:
        surface = self._surface_of(mesh, sample)
        if not isinstance(surface, Mesh):
            raise MeshValueError(f"ComputeSDF's surface must be a Mesh, got {type(surface)}")
        queries = mesh.points if self.store_as == "point_data" else mesh.cell_centroids
        distance, closest, _ = signed_distance_field(
            surface, queries, use_sign_winding_number=self.use_sign_winding_number
        )
        fields = {self.field_name: distance.to(queries.dtype)}
        if self.normals_name is not None:
            away = unit((queries - closest).double()) * distance.sign()[:, None]
            fields[self.normals_name] = away.to(queries.dtype)
        return _stored(mesh, self.store_as, fields, self.overwrite_keys)


def _without(mesh: Mesh, group: str, keys: Any) -> Any:
    data = getattr(mesh, group)
    paths = as_paths(keys)
    for path in paths:
        if find(data, path) is None:
            raise missing_key(path, {group: data})
    return data.exclude(*paths)


@dataclass(eq=False)
class DropMeshFields(MeshTransform):
    """Remove the fields, or groups of fields, that each list names. A missing key raises."""

    point_data: Sequence[Key] = ()
    cell_data: Sequence[Key] = ()
    global_data: Sequence[Key] = ()

    def apply(self, mesh: Mesh, sample: Sample | None) -> Mesh:
        return mesh.replace(**{g: _without(mesh, g, getattr(self, g)) for g in GROUPS})


@dataclass(eq=False)
class RenameMeshFields(MeshTransform):
    """Move fields, or groups of fields, from old keys to new ones, all at once.

    A missing key raises, and so does a new key that would replace a field.
    """

    point_data: Mapping[Key, Key] = field(default_factory=dict)
    cell_data: Mapping[Key, Key] = field(default_factory=dict)
    global_data: Mapping[Key, Key] = field(default_factory=dict)

    def apply(self, mesh: Mesh, sample: Sample | None) -> Mesh:
        renamed = {}
        for group in GROUPS:
            data = _without(mesh, group, getattr(self, group))
            for old, new in getattr(self, group).items():
                moved = {new: find(getattr(mesh, group), old)}
                data = with_fields(data, group, moved, False, "drop or rename it too")
            renamed[group] = data
        return mesh.replace(**renamed)
