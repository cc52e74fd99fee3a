"""From a folder of meshes to training samples, dense or sharded."""

from meshdp.datapipes._collate import MeshToTensorDict, collate_meshes
from meshdp.datapipes._dataset import MeshDataset
from meshdp.datapipes._fields import (
    ComputeCellCentroids,
    ComputeSDF,
    ComputeSurfaceNormals,
    DropMeshFields,
    RenameMeshFields,
)
from meshdp.datapipes._geometric import (
    CenterMesh,
    RandomRotateMesh,
    RandomScaleMesh,
    RandomTranslateMesh,
    RotateMesh,
    ScaleMesh,
    TranslateMesh,
)
from meshdp.datapipes._loader import MeshLoader
from meshdp.datapipes._normalize import NormalizeMeshFields
from meshdp.datapipes._subsample import SubsampleMesh
from meshdp.datapipes._transform import Compose, MeshTransform, Sample

__all__ = [
    "CenterMesh",
    "Compose",
    "ComputeCellCentroids",
    "ComputeSDF",
    "ComputeSurfaceNormals",
    "DropMeshFields",
    "MeshDataset",
    "MeshLoader",
    "MeshToTensorDict",
    "MeshTransform",
    "NormalizeMeshFields",
    "RandomRotateMesh",
    "RandomScaleMesh",
    "RandomTranslateMesh",
    "RenameMeshFields",
    "RotateMesh",
    "Sample",
    "ScaleMesh",
    "SubsampleMesh",
    "TranslateMesh",
    "collate_meshes",
]
