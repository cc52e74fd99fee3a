"""Reading and writing mesh files, and converting to and from other libraries."""

from meshdp.core import released_as
from meshdp.io import _streams as streams  # noqa: F401
from meshdp.io._domains import (
    checked_layout as checked_layout,
    checked_tables as checked_tables,
    has_parts as has_parts,
    missing_results as missing_results,
    read_domain,
    start_domain as start_domain,
    table_values as table_values,
    with_values as with_values,
)
from meshdp.io._opening import (
    files_matching as files_matching,
    is_there as is_there,
    whole_of as whole_of,
)
from meshdp.io._pieces import FieldInfo, FileInfo
from meshdp.io._read import (
    describe,
    describe_mesh as describe_mesh,
    header_of as header_of,
    is_openfoam as is_openfoam,
    is_readable as is_readable,
    load as load,
    read,
    start_read as start_read,
)
from meshdp.io._streams import (
    map_chunks,
    paired_chunks as paired_chunks,
    read_chunks,
    read_pair as read_pair,
    read_run as read_run,
)
from meshdp.io._subsamples import Subsample as Subsample, checked_subsample as checked_subsample
from meshdp.io._update import update_case
from meshdp.io._vtk import from_pyvista, from_trimesh, to_pyvista, to_trimesh
from meshdp.io._write import check_writable as check_writable, save as save, write

__all__ = [
    "FieldInfo",
    "FileInfo",
    "describe",
    "from_pyvista",
    "from_trimesh",
    "map_chunks",
    "read",
    "read_chunks",
    "read_domain",
    "to_pyvista",
    "to_trimesh",
    "update_case",
    "write",
]

released_as("meshdp.io._piece", FieldInfo, FileInfo)
released_as("meshdp.io._convert", from_pyvista, from_trimesh, to_pyvista, to_trimesh)
