"""Transforms that turn cells over, or into points."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from meshdp.core.cells import (
    DomainBase,
    cell_rows,
    parts_of,
)
from meshdp.core.fields import (
    GROUPS,
    ID_KEYS,
    Key,
    as_paths,
    find,
    leaves,
    missing_key,
    with_fields,
    with_source_ids,
)
from meshdp.datapipes._transform import PartTransform, Sample
from meshdp.mesh import Mesh


@dataclass(eq=False)
class ToCellCentroids(PartTransform):
    """Replace a mesh by the point cloud of its cells' centroids, with the cell fields on them.

    A point field is averaged over each cell, unless the cells have a field of that key too.
    `source_cell` is added if absent. In a domain, this takes the interior unless `parts` says more.

    Parameters
    ----------
    weight_key : key or None
        Where each cell's measure goes. A field that has this key, as a subsample does, stays.
    """

    _: KW_ONLY
    weight_key: Key | None = "weight"

    def apply(self, mesh: Any, sample: Sample | None) -> Any:
        if mesh.n_manifold_dims == 0 and mesh.n_cells == 0:
            return mesh.replace()
        only_on_points = {
            path: x
            for path, x in leaves(mesh.point_data)
            if path not in ID_KEYS and find(mesh.cell_data, path) is None
        }
        data = mesh.with_data(only_on_points).point_data_to_cell_data().cell_data
        data = with_source_ids(data, "source_cell", cell_rows(mesh))
        if self.weight_key is not None and find(data, self.weight_key) is None:
            data = with_fields(data, "cell_data", {self.weight_key: mesh.cell_areas}, False)
        names = mesh.patch_names
        return Mesh(mesh.cell_centroids, None, data, None, mesh.global_data, patch_names=names)


@dataclass(eq=False)
class FlipBoundaryOrientation(PartTransform):
    """Reverse the winding, and so the normals, of a surface or of a domain's boundaries.

    Parameters
    ----------
    parts : names or glob patterns, optional
        The boundaries to flip. All by default.
    negate : list of keys
        Point and cell fields whose sign goes with the normal's, as that of stored normals and of
        OpenFOAM's `wallShearStress` does. Each must be in one of the flipped meshes at least.
    """

    parts: Any = None
    _: KW_ONLY
    negate: Sequence[Key] = ()

    def _suited(self, domain: DomainBase) -> list[str]:
        return [name for name, mesh in domain.boundaries.items() if mesh.n_manifold_dims]

    def __call__(self, mesh: Any, sample: Sample | None = None) -> Any:
        flipped = super().__call__(mesh, sample)
        pairs = zip(parts_of(mesh).items(), parts_of(flipped).values())
        groups = {
            f"{name} {group}".strip(): getattr(new, group)
            for (name, old), new in pairs
            for group in GROUPS[:2]
            if new is not old
        }
        for path in as_paths(self.negate):
            if all(find(data, path) is None for data in groups.values()):
                raise missing_key(path, groups)
        return flipped

    def apply(self, mesh: Any, sample: Sample | None) -> Any:
        mesh, keys = mesh.flip_normals(), as_paths(self.negate)
        for data in (mesh.point_data, mesh.cell_data):
            for path, x in leaves(data):
                if any(path[: len(key)] == key for key in keys):
                    data.set(path, -x)
        return mesh
