"""Mesh's file methods."""

from typing import Any

from meshdp.storage import _load, _save


class FileMethods:
    save = _save.save
    load: Any = classmethod(_load.load)  # type: ignore[arg-type]
