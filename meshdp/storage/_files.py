"""Writing files safely, and the system's errors about them."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from meshdp.errors import MeshError, MeshOSError


@contextmanager
def os_errors(verb: str, path: Path) -> Iterator[None]:
    """Raise `MeshOSError`, with the same `errno`, for an `OSError`."""
    try:
        yield
    except OSError as error:
        if isinstance(error, MeshError):
            raise
        raise MeshOSError(error.errno, f"can't {verb} {path}: {error.strerror or error}") from error


def sync(path: Path) -> None:
    """Flush a file, or a folder's entries, to the disk."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:  # some systems can't sync a folder
        is_refused = error.errno in (errno.EINVAL, errno.EACCES, errno.EBADF, errno.ENOTSUP)
        if not (is_refused and path.is_dir()):
            raise


def write_whole(path: Path, data: bytes) -> None:
    """Create or replace a small file, whole or not at all."""
    draft = Path(path.parent, f".meshdp-{uuid.uuid4().hex}")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()
