"""The commit in an object store, which has no renames and no locks.

The stage is a hidden prefix beside the output. The store copies the draft's objects into place,
the head last. A *lease* stands in for the lock: an object that only one writer can create, and
that its holder keeps rewriting. One that has stopped changing was left by a killed writer.
"""

import hashlib
import json
import secrets
import shutil
import tempfile
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from meshdp.core.files.locations import Location
from meshdp.core.files.outputs import OutputKind, check_target, stage_name
from meshdp.core.files.urls import Url, side_by_side
from meshdp.errors import MeshOSError

RENEW_SECONDS = 2.0
STALE_SECONDS = 20.0
_BUSY = "it is being written by another process"


def content_of(file: Url) -> bytes | None:
    try:
        return file.read_bytes()
    except FileNotFoundError:
        return None


def create(file: Url, data: bytes) -> bool:
    """Write a file unless it exists. True if it has these bytes, as after a lost reply."""
    try:
        file.write_bytes(data, is_new=True)
    except FileExistsError:
        return content_of(file) == data
    return True


class _Lease:
    """Nothing here compares clocks, so those of the hosts and of the store may differ."""

    def __init__(self, file: Url, token: str) -> None:
        self._file, self._token = replace(file, is_urgent=True), token.encode()
        self._is_over = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)

    def take(self) -> None:
        while not create(self._file, self._token):
            if self._is_abandoned():
                self._file.write_bytes(self._token)
                time.sleep(RENEW_SECONDS)  # of several that take it over, the last one has it
                self.require()
                break
        self._renewer.start()

    def _is_abandoned(self) -> bool:
        """False once its holder has finished. Raises if the holder is still at work."""
        first, deadline = content_of(self._file), time.monotonic() + STALE_SECONDS
        while first is not None and time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / 8)
            if (now := content_of(self._file)) is None:
                return False
            if now != first:
                raise MeshOSError(_BUSY)
        return first is not None

    def is_held(self) -> bool:
        return (content_of(self._file) or b"").startswith(self._token)

    def require(self) -> None:
        if not self.is_held():
            raise MeshOSError(_BUSY)

    def _renew(self) -> None:
        while not self._is_over.wait(RENEW_SECONDS):
            with suppress(OSError):
                if not self.is_held():
                    return
                self._file.write_bytes(self._token + b" " + secrets.token_hex(4).encode())

    def release(self) -> None:
        self._is_over.set()
        if self._renewer.is_alive():
            self._renewer.join()
        if self.is_held():
            self._file.unlink(missing_ok=True)


class RemoteStage:
    """`Stage` for a URL. With `on_disk`, the draft is in a local temporary folder."""

    def __init__(self, path: Url, kind: OutputKind, on_disk: bool = False) -> None:
        self._path, self._kind, self._on_disk = path, kind, on_disk
        self._root, token = path.with_name(stage_name(path.name)), secrets.token_hex(8)
        self._work: Location = self._root / token
        self._journal = self._root / "journal"
        self._lease, self._is_open = _Lease(self._root / "lease", token), False

    def open(self, overwrite: bool) -> Location:
        if not self._journal.exists():  # or else what is there may be a killed writer's
            check_target(self._path, overwrite, self._kind)
        self._lease.take()
        self._is_open = True
        self._settle()
        check_target(self._path, overwrite, self._kind)
        if self._on_disk:
            self._work = Path(tempfile.mkdtemp(prefix="meshdp-"))
        return self._work / self._path.name

    def commit(self, overwrite: bool) -> None:
        """Names in the journal start from the folder that holds the output."""
        path, kind, work = self._path, self._kind, self._work
        self._lease.require()
        check_target(path, overwrite, kind)
        inside = kind.head or kind.marker
        head = f"{path.name}/{inside}" if inside else path.name
        new = [name for name in _files(work) if name != head]
        old = _old_files(path, kind, head)
        if new or old:
            entry = {"work": work.name, "head": head, "new": new, "old": old}
            is_swap = bool(kind.marker and old)  # the new files have the old ones' names
            notes = {"is_swap": is_swap, "digest": _digest((work / head).read_bytes())}
            self._journal.write_text(json.dumps(entry | notes))
            self._move(work, head, new, is_swap)
        else:
            path.copy_from(work / head)
        self.close()

    def _move(self, work: Location, head: str, names: list[str], is_swap: bool) -> None:
        folder = self._path.parent
        if is_swap:
            (folder / head).unlink(missing_ok=True)
        side_by_side(partial((folder / name).copy_from, work / name) for name in names)
        self._lease.require()
        (folder / head).copy_from(work / head)
        if is_swap:
            (work / head).unlink()

    def _settle(self) -> None:
        """Finish or undo the commit in the journal, and remove all drafts."""
        folder = self._path.parent
        if (text := content_of(self._journal)) is not None:
            entry = json.loads(text)
            work, head = self._root / entry["work"], entry["head"]
            if entry["is_swap"] and (work / head).exists():
                self._move(work, head, entry["new"], True)
            is_done = _digest(content_of(folder / head) or b"") == entry["digest"]
            kept, gone = (entry["new"], entry["old"]) if is_done else (entry["old"], entry["new"])
            _remove(folder / name for name in set(gone) - set(kept))
            self._journal.unlink(missing_ok=True)
        _remove(self._root / name for name in self._root.files() if name != "lease")

    def close(self) -> None:
        """What a failing store keeps us from tidying is left for the next writer."""
        if not self._is_open:
            return
        self._is_open = False
        with suppress(OSError):
            if self._lease.is_held():
                self._settle()
        with suppress(OSError):
            if isinstance(self._work, Path):
                shutil.rmtree(self._work)
            elif not self._journal.exists():
                _remove(self._work / name for name in self._work.files())
        with suppress(OSError):
            self._lease.release()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _files(folder: Location) -> list[str]:
    if isinstance(folder, Url):
        return folder.files()
    return sorted(str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file())


def _old_files(path: Url, kind: OutputKind, head: str) -> list[str]:
    """Those of an existing output, apart from its head."""
    if not path.exists():
        return []
    if kind.head or kind.marker:
        names = kind.companions(path) if kind.head else path.files()
        return [name for name in (f"{path.name}/{name}" for name in names) if name != head]
    folders = kind.companions(path)
    return [f"{name}/{file}" for name in folders for file in path.with_name(name).files()]


def _remove(files: Iterable[Url]) -> None:
    side_by_side(partial(file.unlink, missing_ok=True) for file in files)
