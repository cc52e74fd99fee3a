"""One file that is stored as several consecutive ones, on a disk or behind URLs."""

from __future__ import annotations

import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from meshdp.core.files.urls import Status, Url

_OF_THE_NAME = "name", "stem", "suffix", "parent", "with_name", "with_suffix"


@dataclass(frozen=True)
class Parted:
    """It is read as a `Path` is, under the name `whole`, which need not exist."""

    whole: Path | Url
    parts: tuple[Path | Url, ...]
    sizes: tuple[int, ...]

    def __str__(self) -> str:
        return str(self.whole)

    def __getattr__(self, name: str) -> Any:
        if name not in _OF_THE_NAME:
            raise AttributeError(name)
        return getattr(self.whole, name)

    def is_file(self) -> bool:
        return True

    exists = is_file

    def is_dir(self) -> bool:
        return False

    def stat(self) -> Status:
        return Status(sum(self.sizes), False)

    def spans(self, start: int, n: int) -> Iterator[tuple[Path | Url, int, slice]]:
        """The parts that have any of n bytes: where those start in each, and which they are."""
        first = 0
        for part, size in zip(self.parts, self.sizes):
            if (low := max(start, first)) < (high := min(start + n, first + size)):
                yield part, low - first, slice(low - start, high - start)
            first += size

    def open(self, mode: str = "rb", buffering: int = -1) -> Any:
        assert mode == "rb"
        return io.BufferedReader(_Reader(self), max(buffering, io.DEFAULT_BUFFER_SIZE))


class _Reader(io.RawIOBase):
    def __init__(self, file: Parted) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, sum(self._file.sizes))[whence]
        return self._position

    def readinto(self, target: Any) -> int:
        for part, start, span in self._file.spans(self._position, len(target)):
            with part.open("rb", buffering=0) as source:
                source.seek(start)
                self._position += (count := source.readinto(memoryview(target)[span]))
            return count
        return 0
