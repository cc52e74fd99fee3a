"""Batching meshes of different sizes, and handing them to a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from tensordict import NonTensorData, TensorDict, TensorDictBase, is_non_tensor
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map

from meshdp.core.fields import find
from meshdp.datapipes._transform import MeshTransform, Sample
from meshdp.errors import MeshValueError
from meshdp.mesh import Mesh

_PARTS = ("points", "cells", "point_data", "cell_data", "global_data")


@dataclass(eq=False)
class MeshToTensorDict(MeshTransform):
    """A TensorDict, of batch size `[]`, that shares the mesh's tensors.

    Its keys are "points", "cells", "point_data", "cell_data" and "global_data", and
    "patch_names" if there are any.
    """

    def apply(self, mesh: Mesh, sample: Sample | None) -> TensorDict:
        mesh = mesh.replace()  # new containers, with every field laid out like its rows
        result = TensorDict({name: getattr(mesh, name) for name in _PARTS}, batch_size=[])
        if mesh.patch_names:
            result.set("patch_names", NonTensorData(mesh.patch_names))
        return result


def _is_mesh_dict(sample: Any) -> bool:
    return isinstance(sample, TensorDictBase) and set(sample.keys()) - {"patch_names"} == {*_PARTS}


def _as_mesh(data: TensorDict) -> Mesh:
    names = data.get_non_tensor("patch_names", None)
    return Mesh(*(data[name] for name in _PARTS), patch_names=names)


def _numbered(mesh: Mesh, number: int) -> Mesh:
    mesh = mesh.replace()
    for data, rows in ((mesh.point_data, mesh.points), (mesh.cell_data, mesh.cells)):
        if "batch" in data:
            raise MeshValueError(f"mesh {number} already has a field 'batch': rename or drop it")
        data["batch"] = torch.full_like(rows[:, 0], number, dtype=torch.int64)
    return mesh


def _list_texts(batch: TensorDict, parts: list[Any]) -> None:
    for key in list(batch.keys()):
        node, found = batch.get(key), [None if x is None else find(x, key) for x in parts]
        if is_non_tensor(node):
            batch.set(key, NonTensorData([getattr(text, "data", text) for text in found]))
        elif isinstance(node, TensorDictBase):
            _list_texts(node, found)


def collate_meshes(samples: Sequence[Any]) -> Any:
    """Join meshes of any sizes into one, as `Mesh.merge` does. Rows are sent, to keep their order.

    `point_data["batch"]` and `cell_data["batch"]` give each row's place in `samples`. Global
    tensors are stacked, and global text is listed. Results of `MeshToTensorDict` are joined in the
    same way. Anything else, such as tuples of a mesh and a label, goes to torch's own collation.
    """
    if not len(samples):
        raise MeshValueError("there are no samples to collate")
    if _is_mesh_dict(samples[0]):
        return MeshToTensorDict()(collate_meshes([_as_mesh(data) for data in samples]))
    if not isinstance(samples[0], Mesh):
        return default_collate(list(samples))
    batch = Mesh.merge(_numbered(mesh, number) for number, mesh in enumerate(samples))
    _list_texts(batch.global_data, [mesh.global_data for mesh in samples])
    return batch


def _collate_for_torch(samples: Sequence[Mesh], *, collate_fn_map: Any = None) -> Mesh:
    return collate_meshes(samples)


# torch's documented hook, so that a DataLoader batches meshes with no `collate_fn`.
default_collate_fn_map[Mesh] = _collate_for_torch
