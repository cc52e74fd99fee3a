"""A path or a URL. Code that takes either keeps to the methods that `Url` shares with `Path`."""

import glob
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from meshdp.core import checked_path
from meshdp.core.files import urls
from meshdp.core.files.parted import Parted
from meshdp.core.files.urls import Url, side_by_side
from meshdp.core.kernels import in_threads
from meshdp.errors import MeshFileError

T = TypeVar("T")
Location = Path | Url

_PROTOCOL = re.compile(r"([a-z][a-z0-9+]*::)*[a-z][a-z0-9+]+://")
_THREAD_BYTES = 1 << 23
_CHEAP_GAP_BYTES = 1 << 15  # fetching this much more takes far less time than another request


def located(path: Any) -> Location:
    """A caller's path or URL, checked. A local one gives a plain `Path`."""
    if isinstance(path, Url):
        return path
    if not (isinstance(path, str) and _PROTOCOL.match(path) and "\0" not in path):
        return checked_path(path)
    is_local = path.startswith("file://")
    return checked_path(path.removeprefix("file://")) if is_local else Url.of(path)


def matching(pattern: Location) -> list[Location]:
    """What a glob pattern names, in sorted order. As in a shell, wildcards skip hidden names."""
    if isinstance(pattern, Path):
        return sorted(map(Path, glob.glob(str(pattern), recursive=True)))
    hidden = sum(part.startswith(".") for part in pattern.key.parts)
    found = set(Url(pattern.root, PurePosixPath()).glob(str(pattern.key)))
    return sorted(x for x in found if sum(part.startswith(".") for part in x.key.parts) <= hidden)


def matching_in(folder: Location, pattern: str) -> list[Location]:
    """`matching`, from a folder whose own name is no pattern."""
    if isinstance(folder, Url):
        return matching(Url(folder.root, PurePosixPath(glob.escape(str(folder.key)))) / pattern)
    return matching(Path(glob.escape(str(folder))) / pattern)


def split_pattern(pattern: Location) -> tuple[Location, str]:
    """The folder before a pattern's first wildcard, and the rest."""
    top = pattern.parent
    while re.search(r"[*?[]", str(top)) and top != top.parent and not top.exists():
        top = top.parent
    return top, str(pattern.relative_to(top))  # type: ignore[arg-type]


def names_in(folder: Location, folders: bool) -> list[str]:
    """The sorted names of its folders, or else of its files. Empty if it is no folder."""
    try:
        if isinstance(folder, Url):
            return [name for name, x in folder.entries().items() if x.is_folder == folders]
        with os.scandir(folder) as entries:
            return sorted(x.name for x in entries if (x.is_dir() if folders else x.is_file()))
    except (FileNotFoundError, NotADirectoryError):
        return []


def concurrently(place: object, calls: Iterable[Callable[[], T]]) -> list[T]:
    """The results of calls that wait for `place`: side by side for a URL, and else in turn."""
    place = place.whole if isinstance(place, Parted) else place
    return side_by_side(calls) if isinstance(place, Url) else [call() for call in calls]


@contextmanager
def on_disk(file: Location) -> Iterator[Path]:
    """A local file itself, or a temporary copy of one at a URL, with the same name."""
    if isinstance(file, Path):
        yield file
        return
    with tempfile.TemporaryDirectory(prefix="meshdp-") as folder:
        step = urls.REQUESTS_AT_ONCE * urls.REQUEST_BYTES
        with file.open() as source, open(copy := Path(folder, file.name), "wb") as target:
            shutil.copyfileobj(source, target, step)
        yield copy


def read_range(file: Location | Parted, start: int, n: int) -> bytes:
    """Fewer than n bytes only at the file's end."""
    if isinstance(file, Parted):
        return b"".join(read_range(x, at, to.stop - to.start) for x, at, to in file.spans(start, n))
    if isinstance(file, Url):
        return file.read_range(start, n)
    with file.open("rb", buffering=0) as source:
        stop = source.seek(start) + max(n, 0)
        return b"".join(iter(lambda: source.read(stop - source.tell()), b""))


def read_ranges(file: Location | Parted, ranges: Sequence[tuple[int, memoryview]]) -> None:
    """Fill each buffer with the file's bytes from the position beside it. The positions ascend."""
    if isinstance(file, Parted):
        by_part: dict[Location, list[tuple[int, memoryview]]] = {}
        for start, target in ranges:
            for part, at, span in file.spans(start, len(target)):
                by_part.setdefault(part, []).append((at, target[span]))
        for part, own in by_part.items():
            read_ranges(part, own)
        is_whole = all(start + len(x) <= sum(file.sizes) for start, x in ranges if len(x))
    elif isinstance(file, Url):
        is_whole = all(side_by_side(partial(_fetch, file, batch) for batch in _batches(ranges)))
    else:
        is_whole = _fill_from_disk(file, ranges)
    if not is_whole:
        raise MeshFileError(f"{file.name} is truncated")


def _fill_from_disk(file: Path, ranges: Sequence[tuple[int, memoryview]]) -> bool:
    """A long range is shared among the threads."""
    found: list[bool] = []

    def fill(*parts: tuple[int, memoryview]) -> None:
        with open(file, "rb", buffering=0) as source:
            found.extend(_fill(source, *part) for part in parts)

    jobs = [partial(fill, *(each for each in ranges if len(each[1]) <= _THREAD_BYTES))]
    for start, target in (each for each in ranges if len(each[1]) > _THREAD_BYTES):
        steps = range(0, len(target), _THREAD_BYTES)
        jobs += [partial(fill, (start + at, target[at : at + _THREAD_BYTES])) for at in steps]
    in_threads(jobs)
    return all(found)


def _fill(source: Any, start: int, target: memoryview) -> bool:
    source.seek(start)
    while len(target) and (count := source.readinto(target)):
        target = target[count:]
    return not len(target)


def _batches(ranges: Sequence[tuple[int, memoryview]]) -> list[list[tuple[int, memoryview]]]:
    """The ranges of each request. Long ones are cut, and those that are close go together."""
    batches: list[list[tuple[int, memoryview]]] = []
    end, most = 0, urls.REQUEST_BYTES
    for first, target in ranges:
        for at in range(0, len(target), most):
            start, part = first + at, target[at : at + most]
            is_close = batches and start - end <= _CHEAP_GAP_BYTES
            if not (is_close and start + len(part) - batches[-1][0][0] <= most):
                batches.append([])
            batches[-1].append((start, part))
            end = start + len(part)
    return batches


def _fetch(file: Url, batch: list[tuple[int, memoryview]]) -> bool:
    first, stop = batch[0][0], max(start + len(target) for start, target in batch)
    data = memoryview(file.read_range(first, stop - first))
    for start, target in batch if len(data) == stop - first else ():
        target[:] = data[start - first : start - first + len(target)]
    return len(data) == stop - first
