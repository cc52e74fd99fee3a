"""A file or folder behind an fsspec URL, with the methods of `pathlib.Path` that meshdp uses.

It adds what fsspec leaves to its callers. A request that fails or comes back short is made again,
a failure is never taken for a missing file, and no listing is cached.
"""

from __future__ import annotations

import errno
import io
import os
import posixpath
import random
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path, PurePosixPath
from threading import BoundedSemaphore
from typing import Any, NamedTuple, TypeVar

from meshdp.errors import MeshError, MeshOSError, MeshValueError

T = TypeVar("T")

ATTEMPTS = 5
FIRST_PAUSE_SECONDS = 0.2  # it doubles with each attempt
REQUESTS_AT_ONCE = 16  # in one process
REQUEST_BYTES = 1 << 22  # a longer read is cut into requests that run side by side
_LEAST_PART_BYTES, _READ_AHEAD_BYTES = 1 << 19, 1 << 14
_LASTING: dict[type, int] = {
    FileNotFoundError: errno.ENOENT,
    FileExistsError: errno.EEXIST,
    PermissionError: errno.EACCES,
    IsADirectoryError: errno.EISDIR,
    NotADirectoryError: errno.ENOTDIR,
}
_VERSIONS = "ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "created"
_slots: dict[int, BoundedSemaphore] = {}  # by process, as a fork would inherit taken ones
_jitter = random.SystemRandom()  # which leaves the program's own random numbers alone


def side_by_side(calls: Iterable[Callable[[], T]]) -> list[T]:
    """The results of calls that wait for a store. After a failure no further one begins."""
    if len(calls := list(calls)) < 2:
        return [call() for call in calls]
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return list(pool.map(lambda call: call(), calls))


class Status(NamedTuple):
    st_size: int
    is_folder: bool
    version: str = ""  # changes with the content, if the store tells


def _status(info: dict[str, Any]) -> Status:
    version = next((str(info[key]) for key in _VERSIONS if info.get(key)), "")
    return Status(info.get("size") or 0, info["type"] == "directory", version)


@dataclass(frozen=True, order=True)
class Url:
    """`root` is the protocol with the bucket or host, and `key` is the path below it."""

    root: str
    key: PurePosixPath
    is_urgent: bool = field(default=False, compare=False)  # its requests never wait for others

    @staticmethod
    def of(text: str) -> Url:
        protocol, _, rest = text.rpartition("://")
        host, _, key = rest.partition("/")
        return Url(f"{protocol}://{host}", PurePosixPath()) / key

    def __str__(self) -> str:
        return f"{self.root}/{self.key}" if self.key.parts else self.root

    def __repr__(self) -> str:
        return f"Url({str(self)!r})"

    def __truediv__(self, name: str | os.PathLike) -> Url:
        if "://" in (text := os.fspath(name)) and text.startswith(f"{self.root}/"):
            return Url.of(text)
        key = posixpath.normpath(f"/{self.key}/{text}").lstrip("/")
        return Url(self.root, PurePosixPath(key))

    @property
    def name(self) -> str:
        return self.key.name if self.key.parts else self.root.rpartition("/")[2]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> Url:
        return Url(self.root, self.key.parent)

    def with_name(self, name: str) -> Url:
        return self.parent / name

    def with_suffix(self, suffix: str) -> Url:
        return self.with_name(self.stem + suffix)

    def relative_to(self, other: Any) -> PurePosixPath:
        if not isinstance(other, Url) or other.root != self.root:
            raise ValueError(f"{self} is not inside {other}")
        return self.key.relative_to(other.key)

    def resolve(self) -> Url:
        """A store has no links and no current folder."""
        return self

    absolute = resolve

    def store(self) -> tuple[Any, str]:
        """fsspec's file system, and its name for this."""
        from fsspec.core import url_to_fs

        try:
            return url_to_fs(str(self), use_listings_cache=False)
        except ImportError as error:
            is_s3 = self.root.startswith(("s3:", "s3a:"))
            advice = "pip install 'meshdp[remote]'" if is_s3 else error
            raise MeshOSError(f"{self}: a package for such URLs is missing: {advice}") from None
        except ValueError as error:
            raise MeshValueError(f"{self}: {error}") from None

    def request(self, call: Callable[[Any, str], T]) -> T:
        """`call(*self.store())`, made again after a failure that may pass. Raises OSError."""
        store, attempt = self.store(), 0
        slots = _slots.setdefault(os.getpid(), BoundedSemaphore(REQUESTS_AT_ONCE))
        while True:
            try:
                with nullcontext() if self.is_urgent else slots:
                    return call(*store)
            except (MeshError, MemoryError):
                raise
            except Exception as error:  # each store's library has errors of its own
                said = " ".join(str(error).split()) or type(error).__name__
                if number := _LASTING.get(type(error)):
                    said = os.strerror(number) if said in (store[1], str(self)) else said
                    raise OSError(number, said, str(self)) from error
                if (attempt := attempt + 1) == ATTEMPTS:
                    text = f"the store failed {ATTEMPTS} times: {said}"
                    raise OSError(errno.EIO, text, str(self)) from error
            time.sleep(FIRST_PAUSE_SECONDS * 2 ** (attempt - 1) * _jitter.uniform(0.5, 1))

    def stat(self) -> Status:
        return _status(self.request(lambda fs, name: fs.info(name)))

    def _is_folder(self) -> bool | None:
        try:
            return self.stat().is_folder
        except (FileNotFoundError, NotADirectoryError):
            return None

    def exists(self) -> bool:
        return self._is_folder() is not None

    def is_dir(self) -> bool:
        return self._is_folder() is True

    def is_file(self) -> bool:
        return self._is_folder() is False

    def entries(self) -> dict[str, Status]:
        """What is in this folder, by name."""

        def listed(fs: Any, name: str) -> dict[str, Status]:
            found = {x["name"].rstrip("/"): x for x in fs.ls(name, detail=True)}
            return {
                posixpath.basename(path): _status(x)
                for path, x in sorted(found.items())
                if path != name.rstrip("/")  # the empty object with which consoles mark a folder
            }

        return self.request(listed)

    def files(self) -> list[str]:
        """The paths, from here, of all the files below this folder."""

        def found(fs: Any, name: str) -> list[str]:
            top = name.rstrip("/") + "/"
            paths = (path.removeprefix(top) for path in fs.find(name) if path.startswith(top))
            return sorted(path for path in paths if path and not path.endswith("/"))

        return self.request(found)

    def iterdir(self) -> Iterator[Url]:
        return (self / name for name in self.entries())

    def glob(self, pattern: str) -> Iterator[Url]:
        first, _, rest = pattern.strip("/").partition("/")
        if not set(first) & set("*?["):
            child = self / first
            yield from child.glob(rest) if rest else [child] * child.exists()
            return
        try:
            entries = self.entries()
        except (FileNotFoundError, NotADirectoryError):
            return
        if first == "**":
            yield from self.glob(rest) if rest else [self]
            first, rest = "*", pattern
        for name, status in entries.items():
            if fnmatchcase(name, first) and (status.is_folder or not rest):
                yield from (self / name).glob(rest) if rest else [self / name]

    def read_range(self, start: int, n: int) -> bytes:
        """Fewer than n bytes only at the file's end."""
        if n > REQUEST_BYTES:
            return self.read_in_parts(start, min(n, self.stat().st_size - start))

        def fetch(fs: Any, name: str) -> bytes:
            try:
                data = fs.cat_file(name, start=start, end=start + n)
            except OSError as error:
                if error.errno != errno.EINVAL or fs.size(name) > start:
                    raise
                return b""  # a store refuses a range that starts past the end
            if len(data) != n and len(data) != (expected := min(n, max(fs.size(name) - start, 0))):
                raise OSError(f"it sent {len(data)} bytes of {expected}")
            return data

        return self.request(fetch) if n > 0 else b""

    def read_in_parts(self, start: int, n: int) -> bytes:
        """Bytes that the file is known to have, by several requests at once if they are many."""
        step = min(max(n // REQUESTS_AT_ONCE, _LEAST_PART_BYTES), REQUEST_BYTES)
        parts = ((start + at, min(step, n - at)) for at in range(0, n, step))
        return b"".join(side_by_side(partial(self.read_range, *part) for part in parts))

    def read_bytes(self) -> bytes:
        return self.read_in_parts(0, self.stat().st_size)

    def read_text(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return self.read_bytes().decode(encoding, errors)

    def open(self, mode: str = "rb", buffering: int = -1) -> Any:
        """For reading bytes only. It always has a buffer, as each request takes a while."""
        assert mode == "rb"
        return io.BufferedReader(_Reader(self), max(buffering, _READ_AHEAD_BYTES))

    def write_bytes(self, data: bytes, is_new: bool = False) -> None:
        """The object appears whole or not at all. With `is_new`, the store refuses a second."""
        how = {"mode": "create"} if is_new else {}
        self.request(lambda fs, name: fs.pipe_file(name, data, **how))

    def write_text(self, text: str) -> None:
        self.write_bytes(text.encode())

    def copy_from(self, source: Url | Path) -> None:
        """Upload a file, or have the store copy one of its own."""
        if isinstance(source, Path):
            return self.request(lambda fs, name: fs.put_file(str(source), name))
        other = source.store()[1]
        self.request(lambda fs, name: fs.cp_file(other, name))

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """Nothing to do: a folder in a store exists once it has an object."""

    def unlink(self, missing_ok: bool = False) -> None:
        try:
            self.request(lambda fs, name: fs.rm_file(name))
        except FileNotFoundError:
            if not missing_ok:
                raise


class _Reader(io.RawIOBase):
    def __init__(self, url: Url) -> None:
        self._url, self._size, self._position = url, url.stat().st_size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, target: Any) -> int:
        n = min(len(target), self._size - self._position, REQUESTS_AT_ONCE * REQUEST_BYTES)
        data = self._url.read_in_parts(self._position, n)
        target[: len(data)] = data
        self._position += len(data)
        return len(data)

    def readall(self) -> bytes:
        data = self._url.read_in_parts(self._position, self._size - self._position)
        self._position += len(data)
        return data
