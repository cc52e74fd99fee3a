"""Replacing a `.mdp` directory so that a crash at any moment leaves the old mesh or the new one.

A directory can't be replaced atomically, but its manifest can. So arrays get new names, the new
manifest commits them, and the old ones go afterwards. A first write is built in a hidden sibling
and renamed. One rank runs all of this.
"""

from __future__ import annotations

import os
import re
import secrets
import sys
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from meshdp.errors import MeshFileExistsError, MeshFileNotFoundError, MeshOSError
from meshdp.storage._files import sync
from meshdp.storage._manifest import ARRAY_FILE, NAME, SIGNATURE

if sys.platform != "win32":
    import fcntl

_OUR_FILE = re.compile(rf"{ARRAY_FILE.pattern}|[0-9a-f]{{16}}-manifest\.tmp")


class Transaction:
    """Call `begin`, write files named `{token}-*` in `folder`, `commit`, and always `close`."""

    def __init__(self, path: Path) -> None:
        self.path, self.target = path, Path(os.path.realpath(path))
        self.token = secrets.token_hex(8)
        self.folder = self.target
        self._lock: int | None = None
        self._begun = self._committing = False

    def begin(self, overwrite: bool) -> None:
        if not self.target.parent.is_dir():
            raise MeshFileNotFoundError(f"{self.path}: the folder {self.path.parent} doesn't exist")
        if self.target.exists():
            if not _is_mdp(self.target):
                raise MeshFileExistsError(
                    f"{self.path} exists and is not a .mdp mesh, so it won't be replaced"
                )
            if not overwrite:
                raise MeshFileExistsError(f"{self.path} exists; pass overwrite=True to replace it")
        prefix = f".mdp-{zlib.crc32(os.fsencode(self.target.name)):08x}-"
        _remove_abandoned(self.target.parent, prefix)
        if not self.target.exists():
            self.folder = self.target.with_name(f"{prefix}{self.token}.tmp")
            self.folder.mkdir()
        self._begun = True
        try:
            self._lock = _lock(self.folder)
        except BlockingIOError:
            raise MeshOSError(f"{self.path} is being written by another process") from None

    def create(self, files: Iterable[str]) -> None:
        for name in files:
            (self.folder / name).touch(exist_ok=False)

    def commit(self, manifest: bytes, files: Iterable[str]) -> None:
        # Where the file system has no locks, a rival writer's clean-up may have taken them.
        if not all((self.folder / name).exists() for name in files):
            raise MeshOSError(f"{self.path} is being written by another process")
        with open(self._draft, "xb") as file:
            file.write(manifest)
            file.flush()
            os.fsync(file.fileno())
        sync(self.folder)
        self._committing = True
        os.replace(self._draft, self.folder / NAME)
        sync(self.folder)
        if self.folder == self.target:
            _remove(self.folder, lambda name: not name.startswith(self.token))
            return
        try:
            os.rename(self.folder, self.target)
        except OSError:
            if self.target.exists():
                raise MeshFileExistsError(f"another process has created {self.path}") from None
            raise
        sync(self.target.parent)

    def close(self) -> None:
        """Remove what was written, unless it was committed."""
        if self._begun and self.folder != self.target:
            _remove_folder(self.folder)
        elif self._begun and (not self._committing or self._draft.exists()):
            _remove(self.folder, lambda name: name.startswith(self.token))
        _unlock(self._lock)
        self._begun, self._lock = False, None

    @property
    def _draft(self) -> Path:
        return self.folder / f"{self.token}-manifest.tmp"


def _is_mdp(folder: Path) -> bool:
    """Whether it has our manifest, or is a damaged mesh: our arrays and nothing foreign."""
    if not folder.is_dir():
        return False
    with suppress(OSError), open(folder / NAME, "rb") as file:
        if SIGNATURE.match(file.read(64)):
            return True
    names = set(os.listdir(folder)) - {NAME}
    return bool(names) and all(_OUR_FILE.fullmatch(name) for name in names)


def _lock(folder: Path) -> int | None:
    """A lock that ends with the process, or None if the file system has none."""
    if sys.platform == "win32":
        return None
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(descriptor)
        if isinstance(error, BlockingIOError):
            raise
        return None
    return descriptor


def _unlock(descriptor: int | None) -> None:
    if descriptor is not None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may hold a copy of it
        os.close(descriptor)


def _remove(folder: Path, chosen: Callable[[str], bool]) -> None:
    """Remove chosen files of our own naming. What can't be removed waits for the next write."""
    with suppress(OSError):
        for name in os.listdir(folder):
            if _OUR_FILE.fullmatch(name) and chosen(name):
                with suppress(OSError):
                    (folder / name).unlink()


def _remove_folder(folder: Path) -> None:
    _remove(folder, lambda _: True)
    with suppress(OSError):
        (folder / NAME).unlink(missing_ok=True)
        folder.rmdir()


def _remove_abandoned(parent: Path, prefix: str) -> None:
    """Remove the hidden folders of first writes to this name that were killed."""
    for folder in parent.glob(f"{prefix}{'[0-9a-f]' * 16}.tmp"):
        with suppress(OSError):
            if not folder.is_symlink():
                lock = _lock(folder)
                _remove_folder(folder)
                _unlock(lock)
