"""What a write may replace, on a disk or in an object store."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from meshdp.core.files.locations import Location
from meshdp.errors import MeshFileExistsError, MeshFileNotFoundError


class OutputKind(NamedTuple):
    """What the commit must know of a format."""

    name: str = "file"
    is_one: Callable[[Location], bool] = lambda path: path.is_file()  # so it may be replaced
    companions: Callable[[Location], list[str]] = lambda _: []  # of an existing output
    head: str | None = None  # for a folder that is updated in place, the head inside it
    marker: str | None = None  # for a folder that is replaced whole, the file that readers need


def check_target(path: Location, overwrite: bool, kind: OutputKind = OutputKind()) -> None:
    """Raise if a write would be refused. In an object store, folders need not exist."""
    target = Path(os.path.realpath(path)) if isinstance(path, Path) else path
    if isinstance(target, Path) and not target.parent.is_dir():
        raise MeshFileNotFoundError(f"{path}: the folder {path.parent} doesn't exist")
    if not target.exists():
        return
    if not kind.is_one(target):
        raise MeshFileExistsError(f"{path} exists and is not a {kind.name}; remove it first")
    if not overwrite:
        raise MeshFileExistsError(f"{path} exists; pass overwrite=True to replace it")


def stage_name(output: str) -> str:
    return f".meshdp-{hashlib.sha256(os.fsencode(output)).hexdigest()[:16]}"
