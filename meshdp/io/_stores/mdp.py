"""`.mdp` as a format of `read` and `write`. The work is in `meshdp.storage`."""

from collections.abc import Callable
from pathlib import Path

from meshdp.core.cells import MeshBase
from meshdp.io._pieces import FileInfo, Request, file_info
from meshdp.storage import listed_contents, save, start_load


def start(path: Path, request: Request) -> Callable[[], MeshBase]:
    """Read this rank's rows with no collective. Calling the result builds the mesh."""
    return start_load(path, request.group.device_mesh, fields=request.fields)


def write(mesh: MeshBase, path: Path, *, overwrite: bool = False) -> None:
    save(mesh, path, overwrite=overwrite)


def describe(path: Path) -> FileInfo:
    return file_info(*listed_contents(path))
