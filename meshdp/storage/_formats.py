"""Which module keeps which kind of store.

Each has `opened(path)`, which gives the checked metadata as a `Stored`; `prepared(mesh, path)`, a
collective that gives the function which writes a draft; and the `OUTPUT` kind for the commit.
"""

from pathlib import Path
from typing import Any

from meshdp.core.files import Location
from meshdp.storage import _mdp, _memmap, _zarr
from meshdp.storage._manifest import NAME

_MODULES = {".pmsh": _memmap, ".pdmsh": _memmap, ".zarr": _zarr}


def store_at(path: Location, reading: bool = False) -> Any:
    """`save` writes `.mdp` under any other name, and has done so under these too."""
    module = _MODULES.get(path.suffix.lower(), _mdp)
    return _mdp if reading and isinstance(path, Path) and (path / NAME).is_file() else module
