"""Reading and writing mesh files, and converting to and from other libraries."""

from meshdp.io._convert import from_pyvista, from_trimesh, to_pyvista, to_trimesh
from meshdp.io._piece import FieldInfo, FileInfo
from meshdp.io._read import describe, read
from meshdp.io._write import write

__all__ = [
    "FieldInfo",
    "FileInfo",
    "describe",
    "from_pyvista",
    "from_trimesh",
    "read",
    "to_pyvista",
    "to_trimesh",
    "write",
]
