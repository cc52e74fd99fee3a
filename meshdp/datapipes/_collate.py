"""Batching meshes of different sizes, and handing them to a model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map

from meshdp.core.cells import (
    INTERIOR,
    B,
    MeshBase,
    Polytopes,
    assembled,
    cells_of,
    has_polytopes,
    noting,
    parts_of,
    record_of,
    with_record,
)
from meshdp.core.fields import (
    GROUPS,
    Key,
    KeyPath,
    NonTensorData,
    Record,
    TensorDict,
    TensorDictBase,
    as_paths,
    find,
    is_non_tensor,
    key_name,
    leaves,
    missing_key,
)
from meshdp.datapipes._transform import MeshTransform, Sample
from meshdp.errors import MeshTypeError, MeshValueError
from meshdp.mesh import AnyMesh, DomainMesh, Mesh, PolyMesh
from meshdp.transformations import numbered, united_record

N_CLUSTERS = "n_clusters"  # a global group that counts the ids in the point fields of the same keys
_MESH_KEYS = {"points", "cells", *GROUPS}
_DOMAIN_KEYS = {"boundaries", "global_data"}


@dataclass(eq=False)
class MeshToTensorDict(MeshTransform):
    """A TensorDict, of batch size `[]`, that shares the mesh's tensors.

    Its keys are "points", "cells", "point_data", "cell_data" and "global_data", and
    "patch_names" if there are any. A PolyMesh's "cells" is a group: each cell's VTK "types" and
    "sizes", their point "ids" end to end, their "dim", and the faces of any polyhedra. A domain's
    keys are "interior" if it has one, "boundaries" and "global_data".
    """

    def apply(self, mesh: AnyMesh, sample: Sample | None) -> TensorDict:
        mesh = mesh.replace()  # new containers, with every field laid out like its rows
        if isinstance(mesh, DomainMesh):
            parts = {name: self.apply(part, sample) for name, part in mesh.all_meshes()}
            inside = {INTERIOR: parts.pop(INTERIOR)} if INTERIOR in parts else {}
            return TensorDict(inside | {"boundaries": parts, "global_data": mesh.global_data}, [])
        cells = cells_of(mesh)
        if has_polytopes(mesh):
            cells = cells.parts | {"dim": torch.tensor(cells.dim, device=mesh.device)}
        groups = {name: getattr(mesh, name) for name in GROUPS}
        result = TensorDict({"points": mesh.points, "cells": cells, **groups}, batch_size=[])
        if names := record_of(mesh).patch_names:
            result.set("patch_names", NonTensorData(names))
        return result


def as_mesh(data: Any) -> Any:
    """The mesh that `MeshToTensorDict` made this of, or None if it is something else."""
    keys = set(data.keys()) if isinstance(data, TensorDictBase) else set()
    if keys - {INTERIOR} == _DOMAIN_KEYS:
        boundaries = {name: as_mesh(part) for name, part in data["boundaries"].items()}
        return DomainMesh(as_mesh(data.get(INTERIOR, None)), boundaries, data["global_data"])
    if keys - {"patch_names"} != _MESH_KEYS:
        return None
    cells, names = data["cells"], data.get_non_tensor("patch_names", None)
    if not isinstance(cells, Tensor):
        cells = Polytopes({k: x for k, x in cells.items() if k != "dim"}, int(cells["dim"]))
    return assembled(
        Mesh, data["points"], cells, [data[name] for name in GROUPS], Record(names or [])
    )


def _numbered(mesh: B, number: int) -> B:
    if "batch" in mesh.point_data or "batch" in mesh.cell_data:
        raise MeshValueError(f"mesh {number} already has a field 'batch': rename or drop it")
    return numbered(mesh, number)


def _list_texts(batch: TensorDict, parts: list[Any]) -> None:
    for key in list(batch.keys()):
        node, found = batch.get(key), [None if x is None else find(x, key) for x in parts]
        if is_non_tensor(node):
            batch.set(key, NonTensorData([getattr(text, "data", text) for text in found]))
        elif isinstance(node, TensorDictBase):
            _list_texts(node, found)


def _shifted(ids: Any, start: Any, path: KeyPath) -> Tensor:
    if not isinstance(ids, Tensor) or ids.is_floating_point() or ids.dtype == torch.bool:
        raise MeshTypeError(f"field {key_name(path)} must be integers, to hold ids")
    ids = ids.long()
    return torch.where(ids < 0, ids, ids + start)


def _offset_ids(meshes: list[Any], counts: dict[KeyPath, list[Any]]) -> dict[KeyPath, Tensor]:
    """Offset these fields in place. Global ones are taken out, and returned end to end."""
    joined = {}
    for path, sizes in counts.items():
        lists = []
        for mesh, start in zip(meshes, accumulate(sizes, initial=0)):
            for data in (mesh.point_data, mesh.cell_data):
                if find(data, path) is not None:
                    data.set(path, _shifted(data.get(path), start, path))
            if find(mesh.global_data, path) is not None:
                lists.append(_shifted(mesh.global_data.pop(path), start, path))
        if lists:
            is_edge_index = all(x.ndim == 2 and len(x) == 2 for x in lists)
            is_edge_index = is_edge_index and path[-1].endswith("index")
            joined[path] = torch.cat([torch.atleast_1d(x) for x in lists], int(is_edge_index))
    return joined


def _collated(samples: Sequence[Any], point_ids: list[KeyPath], cell_ids: list[KeyPath]) -> Any:
    meshes = [_numbered(mesh, number) for number, mesh in enumerate(samples)]
    counts: dict[KeyPath, list[Any]] = {path: [m.n_points for m in meshes] for path in point_ids}
    counts |= {path: [mesh.n_cells for mesh in meshes] for path in cell_ids}
    for path, _ in leaves(meshes[0].global_data):
        sizes = [find(mesh.global_data, path) for mesh in meshes]
        if path[0] == N_CLUSTERS and len(path) > 1 and all(x is not None for x in sizes):
            counts[path[1:]] = sizes
    lists = _offset_ids(meshes, counts)
    batch = noting(Mesh.merge(meshes), n_samples=len(meshes))
    _list_texts(batch.global_data, [mesh.global_data for mesh in meshes])
    for path, ids in lists.items():
        batch.global_data.set(path, ids)
    return batch


def _collated_domains(samples: Sequence[Any], *ids: list[KeyPath]) -> DomainMesh:
    each = [parts_of(domain) for domain in samples]
    for number, parts in enumerate(each):
        if list(parts) != list(each[0]):
            raise MeshValueError(
                f"domain 0 has the parts {[*each[0]]}, and {number} has {[*parts]}"
            )
    joined = {}
    for name in each[0]:
        try:
            joined[name] = _collated([parts[name] for parts in each], *ids)
        except Exception as error:
            error.add_note(f"in the domains' part {name!r}")
            raise
    nothing = torch.empty(0, 1, device=samples[0].device)
    shared = _collated([Mesh(nothing, global_data=d.global_data) for d in samples], [], [])
    batch = DomainMesh(joined.pop(INTERIOR, None), joined, shared.global_data)
    return with_record(batch, united_record([record_of(x) for x in samples]))


def collate_meshes(
    samples: Sequence[Any],
    *,
    point_ids: Key | Iterable[Key] = (),
    cell_ids: Key | Iterable[Key] = (),
) -> Any:
    """Join meshes of any sizes into one, as `Mesh.merge` does. Rows are sent, to keep their order.

    `point_data["batch"]` and `cell_data["batch"]` give each row's place in `samples`. Global
    tensors are stacked, and global text is listed. Graphs, searches, integrals and forces then keep
    the samples apart. Domains are joined part by part, and results of
    `MeshToTensorDict` as their meshes. Anything else, such as tuples of a mesh and a label, goes
    to torch's own collation.

    Parameters
    ----------
    point_ids, cell_ids : keys
        Fields that hold ids of their own mesh's points or cells, such as lists of neighbours. They
        are offset to name the batch's rows, and negative ids stay. In a mesh's global data they
        are joined end to end: along the last dimension if they are `(2, E)` and the key ends with
        "index", and otherwise the first. The cells, and the ids of `ComputeClusters`, are always
        offset. `source_point` and `source_cell` name rows of a file, and stay.
    """
    if not len(samples):
        raise MeshValueError("there are no samples to collate")
    if (first := as_mesh(samples[0])) is not None:
        meshes = [first, *map(as_mesh, samples[1:])]
        return MeshToTensorDict()(collate_meshes(meshes, point_ids=point_ids, cell_ids=cell_ids))
    if not isinstance(samples[0], (MeshBase, DomainMesh)):
        return default_collate(list(samples))
    kind = DomainMesh if isinstance(samples[0], DomainMesh) else MeshBase
    for number, sample in enumerate(samples):
        if not isinstance(sample, kind):
            kinds = type(samples[0]).__name__, type(sample).__name__
            raise MeshTypeError(f"sample 0 is a {kinds[0]}, but sample {number} a {kinds[1]}")
    ids, parts = (as_paths(point_ids), as_paths(cell_ids)), parts_of(samples[0])
    groups = {f"{n} {g}".strip(): getattr(part, g) for n, part in parts.items() for g in GROUPS}
    for path in ids[0] + ids[1]:
        if all(find(data, path) is None for data in groups.values()):
            raise missing_key(path, groups)
    return (_collated_domains if kind is DomainMesh else _collated)(samples, *ids)


def _collate_for_torch(samples: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    return collate_meshes(samples)


# torch's documented hook, so that a DataLoader batches meshes with no `collate_fn`.
default_collate_fn_map.update(dict.fromkeys((Mesh, PolyMesh, DomainMesh), _collate_for_torch))
