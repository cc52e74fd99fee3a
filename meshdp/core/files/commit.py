"""Replacing an output so that a failure or a crash at any moment leaves the old one or the new.

An output has a *head*, which is one file or folder. It may have *companions* beside the head, with
names that are new for each write, as the pieces of an index do. All are built in a hidden *stage*
next to the output. The companions move into place, then the head, which commits them, and then the
old companions go. A journal lets the next writer finish or undo what a killed one began.
"""

import ctypes
import fcntl
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from pathlib import Path
from typing import Any

from meshdp.core.comm import Group
from meshdp.core.files.failures import agreed_on, naming
from meshdp.core.files.locations import Location
from meshdp.core.files.outputs import OutputKind, check_target, stage_name
from meshdp.core.files.remote import RemoteStage, content_of, create
from meshdp.core.files.urls import Url
from meshdp.errors import MeshFileExistsError, MeshOSError, RankError

_CURRENT_FOLDER, _EXCHANGE = -100, 2  # AT_FDCWD and RENAME_EXCHANGE, for Linux's renameat2


def staged(
    path: Location,
    group: Group,
    overwrite: bool,
    kind: OutputKind = OutputKind(),
    on_disk: bool = False,
) -> AbstractContextManager[Any]:
    """Yield where all ranks should write the output, and commit it if they all succeed.

    That is a name like the output's, in an empty folder. Companions go beside it, or inside it if
    the kind has a `head`. A collective: an error is raised on all ranks, once nothing is left.
    The draft of a URL is a URL too, unless the writer needs it `on_disk`.
    """
    stage = RemoteStage(path, kind, on_disk) if isinstance(path, Url) else Stage(path, kind)
    return committing(stage, path, group, overwrite)


@contextmanager
def committing(stage: Any, path: Location, group: Group, overwrite: bool) -> Iterator[Any]:
    """The first rank alone holds the stage."""
    try:
        with naming(path):
            draft = group.once(lambda: stage.open(overwrite))
        with agreed_on(path, group):
            if isinstance(draft, Path) and not draft.parent.is_dir():
                raise MeshOSError(
                    f"rank {group.rank} doesn't see the folder that rank 0 made. "
                    "All ranks must share a file system"
                    + ", which TMPDIR names for this format"
                    * isinstance(path, Url)
                )
        with agreed_on(path, group):
            yield draft
        with naming(path):
            group.once(lambda: stage.commit(overwrite))
    except Exception as error:
        stage.close()
        if not isinstance(error, RankError):
            group.barrier()
        raise
    finally:
        stage.close()


def write_whole(path: Location, data: bytes, overwrite: bool, if_same: bool = False) -> None:
    """Write a small file from this process, after any other that is writing it.

    With `if_same`, a file that has these bytes already is no fault.
    """
    if isinstance(path, Url):
        with naming(path):
            return _put_whole(path, data, overwrite, if_same)
    with naming(path), closing(Stage(path, OutputKind(), is_patient=True)) as stage:
        draft = stage.open(overwrite or if_same)
        draft.write_bytes(data)
        stage.commit(overwrite or (if_same and path.is_file() and path.read_bytes() == data))


def _put_whole(path: Url, data: bytes, overwrite: bool, if_same: bool) -> None:
    """An object needs no stage, as it appears whole."""
    check_target(path, overwrite or if_same)
    if overwrite:
        path.write_bytes(data)
    elif content_of(path) != data and not create(path, data):
        raise MeshFileExistsError(f"{path} exists; pass overwrite=True to replace it")


class Stage:
    """One process's hold on an output. Call `open`, write, `commit`, and always `close`.

    The stage is locked, so a second writer is refused. On a file system with no locks the second
    takes the first one's draft away instead, by a rename, so that the first fails whole.
    """

    def __init__(self, path: Path, kind: OutputKind, is_patient: bool = False) -> None:
        self._path, self._kind, self._is_patient = path, kind, is_patient
        self._target = target = Path(os.path.realpath(path))  # a link's file is replaced
        name = stage_name(target.name)
        is_cut_off = os.path.ismount(target) or not os.access(target.parent, os.W_OK)
        self._root = (
            target if kind.head and target.is_dir() and is_cut_off else target.parent
        ) / name
        self._work = self._root / secrets.token_hex(8)
        self._descriptor: int | None = None

    def open(self, overwrite: bool) -> Path:
        check_target(self._path, overwrite, self._kind)
        has_lock = self._lock()
        (self._work / "draft").mkdir(parents=True)
        for other in self._root.iterdir() if has_lock or not self._is_patient else ():
            if other != self._work:
                self._settle(other)
        return self._work / "draft" / self._path.name

    def _lock(self) -> bool:
        """Make and lock the stage. False if the file system has no locks."""
        while True:
            with suppress(FileExistsError):
                self._root.mkdir()
            with suppress(FileNotFoundError):  # its last holder has just removed it
                descriptor = os.open(self._root, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                with ExitStack() as stack:
                    stack.callback(os.close, descriptor)
                    has_lock = _take_lock(descriptor, self._is_patient)
                    if os.path.samestat(os.fstat(descriptor), self._root.stat()):
                        self._descriptor = descriptor
                        stack.pop_all()
                        return has_lock

    def _places(self, work: Path, name: str, in_place: bool) -> tuple[Path, Path]:
        """The head in a draft of this name, and where it belongs."""
        draft, head = work / "draft" / name, self._kind.head
        return (draft / head, self._target / head) if in_place and head else (draft, self._target)

    def commit(self, overwrite: bool) -> None:
        for path in self._work.rglob("*"):
            sync(path)  # a full disk may show only now
        check_target(self._path, overwrite, self._kind)
        exists = self._target.exists()
        source, target = self._places(self._work, self._path.name, exists)
        new = [name for name in os.listdir(source.parent) if name != source.name]
        old = self._kind.companions(self._target) if exists else []
        if new or old:
            entry = {"name": self._path.name, "in_place": exists, "new": new, "old": old}
            (self._work / "journal").write_text(json.dumps(entry))
        for name in new:
            os.rename(source.parent / name, target.parent / name)
        if target.is_file() and source.is_file():
            shutil.copymode(target, source)
        sync(target.parent)
        replace(source, target)
        sync(target.parent)
        self.close()

    def _settle(self, work: Path) -> None:
        """Remove a draft, with its companions if its head never moved, or else the old ones."""
        with suppress(OSError):
            work = work.rename(self._root / secrets.token_hex(8))
            for draft in [*work.glob("draft/*")]:
                undo_replace(draft, self._target)
            with suppress(OSError, ValueError):
                entry = json.loads((work / "journal").read_bytes())
                source, target = self._places(work, entry["name"], entry["in_place"])
                for name in entry["new" if source.exists() else "old"]:
                    _remove(target.parent / Path(name).name)
            (work / "journal").unlink(missing_ok=True)
            _remove(work)

    def close(self) -> None:
        if self._descriptor is not None:
            self._settle(self._work)
            with suppress(OSError):
                self._root.rmdir()
            with suppress(OSError):
                fcntl.flock(self._descriptor, fcntl.LOCK_UN)  # a forked child may hold a copy of it
            os.close(self._descriptor)
            self._descriptor = None


def _take_lock(descriptor: int, wait: bool) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        raise MeshOSError("it is being written by another process") from None
    except OSError:
        return False
    return True


def sync(path: Path) -> None:
    """Flush a file, or a folder's entries, to the disk. Some systems can't sync a folder."""
    with suppress(OSError) if path.is_dir() else nullcontext():
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def exchanged(one: Path, other: Path) -> bool:
    """Swap two names in one step. False where the system can't, as on most network file systems."""
    swap, here = getattr(ctypes.CDLL(None), "renameat2", None), _CURRENT_FOLDER
    return bool(swap and swap(here, os.fsencode(one), here, os.fsencode(other), _EXCHANGE) == 0)


def replace(source: Path, target: Path) -> None:
    """`os.replace`, for folders too. An old folder ends up beside `source`."""
    if not (target.exists() and (source.is_dir() or target.is_dir())):
        return os.replace(source, target)
    if exchanged(source, target):
        return
    os.rename(target, f"{source}.old")
    try:
        os.rename(source, target)
    finally:
        undo_replace(source, target)


def undo_replace(source: Path, target: Path) -> None:
    """Put the old target back, if `replace` was stopped between its two renames."""
    if source.exists() and os.path.exists(f"{source}.old") and not os.path.lexists(target):
        os.rename(f"{source}.old", target)
