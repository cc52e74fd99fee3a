"""`.mdp` as a format of `read` and `write`. The work is in `meshdp.storage`."""

from collections.abc import Callable
from pathlib import Path

from meshdp.fields._access import short_key
from meshdp.io._piece import FieldInfo, FileInfo, Request
from meshdp.mesh import Mesh
from meshdp.storage._arrays import Array, check_size
from meshdp.storage._load import start_load
from meshdp.storage._manifest import read_manifest, walk


def start(path: Path, request: Request) -> Callable[[], Mesh]:
    """Read this rank's rows with no collective. Calling the result builds the mesh."""
    return start_load(Mesh, path, request.group.device_mesh, fields=request.fields)


def read(path: Path, request: Request) -> Mesh:
    return start(path, request)()


def describe(path: Path) -> FileInfo:
    manifest = read_manifest(path)
    for what, array in manifest.arrays():
        check_size(path, array, what)

    def listed(tree: dict, skip: int) -> dict:
        return {
            short_key(key): (
                FieldInfo(x.dtype, x.shape[skip:]) if isinstance(x, Array) else FieldInfo(None, ())
            )
            for key, x in walk(tree)
            if not isinstance(x, dict)
        }

    points, cells, others = map(listed, manifest.data.values(), (1, 1, 0))
    sizes = manifest.points.shape[0], manifest.cells.shape[0]
    return FileInfo(*sizes, points, cells, others, manifest.patch_names)


def write(mesh: Mesh, path: Path, *, overwrite: bool = False) -> None:
    mesh.save(path, overwrite=overwrite)
