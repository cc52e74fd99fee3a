"""Opening an HDF5 file, and reading runs of its data sets. Sizes are checked first."""

import gc
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from meshdp.core.files import Location, Url, depends_on, should_search
from meshdp.errors import MeshError, MeshFileError
from meshdp.io._encodings import decoded

_MOST_RATIO = 1032  # by which deflate can expand its input
_READ_AHEAD = 1 << 16  # bytes; a file's nodes are many small reads, mostly close together
_SMALL = 1 << 20  # bytes that a data set may claim without storing them


@contextmanager
def reporting_damage() -> Iterator[None]:
    """h5py reports it with these errors, from any call."""
    try:
        yield
    except (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError) as error:
        if isinstance(error, MeshError) or getattr(error, "errno", None):
            raise
        raise MeshFileError(
            f"truncated or damaged. HDF5 says: {' '.join(str(error).split())}"
        ) from None


class _Remote(io.BufferedReader):
    """h5py holds its lock while it waits for fsspec's thread. Were garbage collected there, an old
    h5py object would wait for that lock, and both would hang."""

    def readinto(self, target: Any) -> int:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().readinto(target)
        finally:
            if was_enabled:
                gc.enable()


@contextmanager
def opened_file(path: Location) -> Iterator[Any]:
    with (
        _Remote(path.open("rb").detach(), _READ_AHEAD)
        if isinstance(path, Url)
        else nullcontext(path) as source,
        h5py.File(source, "r", locking=False) as file,
    ):
        if isinstance(path, Path) and should_search(path.resolve()):
            _note_linked_files(file, path)
        yield file


def _note_linked_files(file: Any, path: Path) -> None:
    """Those that HDF5 opens by itself, for links, virtual data sets and external storage."""
    links: list[tuple[bytes, int]] = []
    file.id.links.visit(lambda key, link: links.append((key, link.type)), info=True)
    names = set()
    for key, kind in links:
        if kind == h5py.h5l.TYPE_EXTERNAL:
            names.add(os.fsdecode(file.id.links.get_val(key)[0]))
        elif kind == h5py.h5l.TYPE_HARD and isinstance(item := file.get(key), h5py.Dataset):
            names |= {x.file_name for x in (item.virtual_sources() if item.is_virtual else ())}
            names |= {name for name, _, _ in item.external or ()}
    for name in sorted(names - {"."}):
        for linked in (path.parent / name, path.parent / os.path.basename(name)):
            depends_on(linked)
            with suppress(OSError), opened_file(linked):
                pass


@contextmanager
def opened(path: Location, name: str) -> Iterator[Any]:
    """One of its groups."""
    with reporting_damage(), opened_file(path) as file:
        if not isinstance(root := file.get(name), h5py.Group):
            raise MeshFileError(f"{path.name} is not of this format: it has no group {name!r}")
        yield root


def text_of(value: Any) -> str:
    if not isinstance(value, bytes):
        return str(value)
    return value.decode() if value.isascii() else decoded(bytes(value))  # which is slow to import


def members(group: Any, name: str) -> dict[str, Any]:
    """The data sets in a group that may be absent."""
    inner = group.get(name)
    found = inner.items() if isinstance(inner, h5py.Group) else ()
    return {text_of(key): x for key, x in found if isinstance(x, h5py.Dataset) and x.shape}


def data_set(group: Any, name: str) -> Any:
    if not isinstance(found := group.get(name), h5py.Dataset) or not found.shape:
        raise MeshFileError(f"it has no data set {group.name.lstrip('/')}/{name}")
    return found


def require_stored(data: Any) -> None:
    """Refuse a size that the file can't back, before anything is allocated for it."""
    if data.nbytes > _SMALL and not data.is_virtual:
        stored = min(data.id.get_storage_size(), data.file.id.get_filesize())
        if data.nbytes > _SMALL + _MOST_RATIO * stored:
            raise MeshFileError(f"{data.name!r} claims more than the file holds")


def rows(data: Any, start: int = 0, stop: int | None = None) -> np.ndarray:
    stop = len(data) if stop is None else stop
    if not 0 <= start <= stop <= len(data):
        raise MeshFileError(
            f"{data.name!r} is truncated or damaged: it has {len(data)} rows, "
            f"but {start} to {stop} are needed"
        )
    require_stored(data)
    if data.dtype.kind not in "biufSO":
        raise MeshFileError(f"{data.name!r} holds neither numbers nor text")
    return data[start:stop]


def integers(group: Any, name: str, start: int = 0, stop: int | None = None) -> np.ndarray:
    values = rows(data_set(group, name), start, stop)
    if values.dtype.kind not in "iu" or (
        values.size and not 0 <= values.min() <= values.max() < 1 << 56
    ):
        raise MeshFileError(f"{name} must hold integers that aren't negative")
    return values.astype(np.int64, copy=False)
