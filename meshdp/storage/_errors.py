"""Turning a caller's path, and the system's errors about it, into meshdp's terms."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from meshdp.errors import MeshError, MeshOSError, MeshTypeError


def as_file_path(path: str | os.PathLike) -> Path:
    if not isinstance(path, (str, os.PathLike)):
        raise MeshTypeError(f"expected a path, got {type(path).__name__}")
    return Path(path).expanduser()


@contextmanager
def os_errors(verb: str, path: Path) -> Iterator[None]:
    """Raise `MeshOSError`, with the same `errno`, for an `OSError`."""
    try:
        yield
    except OSError as error:
        if isinstance(error, MeshError):
            raise
        raise MeshOSError(error.errno, f"can't {verb} {path}: {error.strerror or error}") from error
