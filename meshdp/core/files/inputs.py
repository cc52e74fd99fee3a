"""What a read depended on, so that a result made from it can later be told to be out of date.

A reader calls `depends_on` for each file that it takes or looks for, beside the one that it was
given. That does nothing unless somebody is `watching`.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from meshdp.core.comm import Group
from meshdp.core.files.locations import Location, located, matching_in
from meshdp.core.files.urls import Url
from meshdp.errors import MeshFileError

Probe = Callable[..., Any]  # of a location and plain arguments: what must stay the same there

_probes: dict[str, Probe] = {}
_watches: list[Watch] = []


def probe(fn: Probe) -> Probe:
    """Let a stored `Input` name this function. So the name must not change."""
    _probes[fn.__name__] = fn
    return fn


def _version(file: Location) -> tuple:
    if isinstance(file, Url):
        return tuple(file.stat())
    status = file.stat()
    return status.st_size, status.st_mtime_ns


@probe
def one_file(file: Location) -> Any:
    """Two files may be alike in size and time, so it counts where any links lead."""
    if not file.is_file():
        return None
    way = None
    if isinstance(file, Path):
        way = os.path.relpath(os.path.realpath(file), os.path.realpath(file.parent))
    return _version(file), way


def _contents(folder: Location, above: tuple[Location, ...]) -> Iterator[Any]:
    if isinstance(folder, Url):
        for name, status in folder.entries().items():
            yield name, [*_contents(folder / name, ())] if status.is_folder else tuple(status)
    elif (real := folder.resolve()) not in above:
        for path in sorted(folder.iterdir()):
            yield path.name, path.is_symlink() and os.readlink(path)
            if path.is_dir():
                yield [*_contents(path, (*above, real))]
            elif path.is_file():
                yield _version(path)


@probe
def whole_folder(folder: Location) -> Any:
    return [*_contents(folder, ())] if folder.is_dir() else None


@probe
def names_matching(folder: Location, pattern: str) -> Any:
    found = matching_in(folder, pattern)
    if isinstance(folder, Url):
        return [*map(str, found)]
    return [os.path.relpath(str(x), folder) for x in found]


class Input(NamedTuple):
    """Plain values, for JSON. `place` starts from the watch's folder, if it is reached from there.

    `state` is a digest of the probe's answer, or None if there was nothing.
    """

    probe: str
    place: str
    arguments: Any
    state: str | None = None

    def location(self, folder: Location) -> Location:
        is_whole = os.path.isabs(self.place) or "://" in self.place
        return located(self.place) if is_whole else folder / self.place

    def now(self, folder: Location) -> str | None:
        """Raises OSError if the place can't be looked at."""
        with suppress(FileNotFoundError, NotADirectoryError, MeshFileError):
            found = _probes[self.probe](self.location(folder), *self.arguments)
            return (found and hashlib.sha256(ascii(found).encode()).hexdigest()[:32]) or None
        return None


class Watch:
    """One rank's inputs, each as it was when it was first asked for."""

    def __init__(self, folder: Location, is_first: bool) -> None:
        self._folder, self.is_first = folder, is_first
        self._starts = folder, folder.absolute(), folder.resolve()
        self.inputs: dict[str, Input] = {}
        self.searched: set[Location] = set()

    def add(self, how: Probe, path: Location, arguments: tuple) -> None:
        place = str(path.absolute())
        for start in self._starts[::-1]:
            with suppress(ValueError, TypeError):
                place = str(path.relative_to(start))  # type: ignore[arg-type]
        if (key := repr(new := Input(how.__name__, place, arguments))) not in self.inputs:
            with suppress(OSError):  # the reader has its own say on what can't be looked at
                new = new._replace(state=new.now(self._folder))
            self.inputs[key] = new

    def forget_copies(self) -> None:
        """A file whose whole folder has gone by the end was a reader's own temporary one."""
        for key, each in list(self.inputs.items()):
            path = each.location(self._folder)
            if each.state and isinstance(path, Path) and not path.parent.exists():
                del self.inputs[key]

    def of_all_ranks(self, group: Group) -> list[Input]:
        """Ranks take mostly the same files, so each sends only those that the first lacks."""
        first = group.broadcast_object(self.inputs)
        others = {key: x for key, x in self.inputs.items() if key not in first}
        for own in group.all_gather_objects(others):
            first = own | first
        return [first[key] for key in sorted(first)]


@contextmanager
def watching(folder: Location, is_first: bool = True) -> Iterator[Watch]:
    """Of all threads. Long searches, which all ranks ask for alike, are left to the first."""
    _watches.append(watch := Watch(folder, is_first))
    try:
        yield watch
        watch.forget_copies()
    finally:
        _watches.remove(watch)


def depends_on(path: Location, how: Probe = one_file, *arguments: Any) -> None:
    """Call it before reading, and for a file that is absent but would have been read."""
    for watch in _watches:
        if watch.is_first or how is not whole_folder:
            watch.add(how, path, arguments)


def should_search(path: Location) -> bool:
    """Whether to look through a file for those that it links to. True only once for each."""
    waiting = [watch for watch in _watches if watch.is_first and path not in watch.searched]
    for watch in waiting:
        watch.searched.add(path)
    return bool(waiting)
