"""Reading and writing mesh files, and converting to and from other libraries."""

from meshdp.core import released_as
from meshdp.io._pieces import FieldInfo, FileInfo
from meshdp.io._read import describe, read
from meshdp.io._read import describe_mesh as describe_mesh
from meshdp.io._read import header_of as header_of
from meshdp.io._read import is_readable as is_readable
from meshdp.io._read import start_read as start_read
from meshdp.io._vtk import from_pyvista, from_trimesh, to_pyvista, to_trimesh
from meshdp.io._write import check_writable as check_writable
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

released_as("meshdp.io._piece", FieldInfo, FileInfo)
released_as("meshdp.io._convert", from_pyvista, from_trimesh, to_pyvista, to_trimesh)
