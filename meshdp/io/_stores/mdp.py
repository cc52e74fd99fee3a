"""`.mdp` as a format of `read` and `write`. The work is in `meshdp.storage`."""

from collections.abc import Callable
from pathlib import Path

from meshdp.io._pieces import FileInfo, Request, file_info
from meshdp.mesh import Mesh
from meshdp.storage import listed_contents, start_load


def start(path: Path, request: Request) -> Callable[[], Mesh]:
    """Read this rank's rows with no collective. Calling the result builds the mesh."""
    return start_load(Mesh, path, request.group.device_mesh, fields=request.fields)


def write(mesh: Mesh, path: Path, *, overwrite: bool = False) -> None:
    mesh.save(path, overwrite=overwrite)


def describe(path: Path) -> FileInfo:
    return file_info(*listed_contents(path))
