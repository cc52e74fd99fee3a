"""Getting a CGNS file's boundaries from VTK. The helper process runs this, so it has no torch."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from meshdp.io._vtk.block import Block

_OWN_NOTES = "Base/Zone", "ispatch", "issurface"
_DEEPEST = 32


def with_plain_conditions(path: Path) -> Path:
    """VTK skips a boundary of a type such as `BCWall`. So it is given an outline of the file, in
    which each has a type that it reads, and which links to the file's arrays."""
    if not find_spec("h5py") or not (h5py := import_module("h5py")).is_hdf5(path):
        return path

    def copy(source: Any, target: Any, depth: int) -> None:
        for key, value in source.attrs.items():
            target.attrs.create(key, value, dtype=source.attrs.get_id(key).dtype)
        is_condition = source.attrs.get("label") == b"BC_t"
        for name in source if depth < _DEEPEST else ():
            link = source.get(name, getlink=True)
            if isinstance(link, h5py.ExternalLink):
                target[name] = h5py.ExternalLink(path.parent / link.filename, link.path)
            elif isinstance(link, h5py.SoftLink):
                target[name] = link
            elif isinstance(item := source[name], h5py.Group):
                copy(item, target.create_group(name, track_order=True), depth + 1)
            elif is_condition and name == " data" and item[()].tobytes() != b"FamilySpecified":
                target[name] = np.frombuffer(b"BCDirichlet", "i1")
            elif name == " file":  # of a link, which must now be absolute
                linked = path.parent / item[()].tobytes().rstrip(b"\0").decode()
                target[name] = np.frombuffer(bytes(linked) + b"\0", "i1")
            else:
                target[name] = h5py.ExternalLink(path, item.name) if item.size > 64 else item[()]

    outline = Path("outline.cgns")
    with (
        h5py.File(path, "r", locking=False) as source,
        h5py.File(outline, "w", track_order=True) as target,
    ):
        copy(source, target, 0)
    return outline.absolute()


def as_patches(blocks: list[Block]) -> list[Block]:
    """Zones, and their conditions by name. A zone that has none gives its boundary sections."""
    named = {block.path[:2] for block in blocks if block.path[2:3] == ("Patches",)}
    kept = [b for b in blocks if not (b.path[2:3] == ("Surfaces",) and b.path[:2] in named)]
    for block in kept:
        is_boundary = block.path[2:3] in (("Patches",), ("Surfaces",))
        block.path = block.path[-1:] if is_boundary else block.path[:2]
        block.global_data = {k: x for k, x in block.global_data.items() if k not in _OWN_NOTES}
    return kept
