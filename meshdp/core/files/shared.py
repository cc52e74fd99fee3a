"""Writing one file from many ranks, each its own bytes."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Self

from meshdp.core.comm import Group
from meshdp.core.files.locations import Location
from meshdp.core.files.uploads import Span, upload
from meshdp.core.files.urls import Url
from meshdp.core.rows import Layout
from meshdp.errors import RankError


class SharedFile:
    """A new file that the `writers` fill from front to back, inside a `with` block.

    A rank's failure to write is kept until the block ends, and is then raised on `everyone`: the
    writers, or a larger group whose other ranks are writing files of their own. For a URL, the
    bytes wait in a temporary file until then.

    Attributes
    ----------
    end : int
        Where the next bytes go. The same on all writers.
    """

    def __init__(self, path: Location, writers: Group, everyone: Group | None = None) -> None:
        self._path, self._writers, self._everyone = path, writers, everyone or writers
        self._file: BinaryIO | None = None
        self._failure: Exception | None = None
        self._spans: list[Span] = []
        self._cleanup = ExitStack()
        self.end = 0

    def __enter__(self) -> Self:
        with self._keeping_failure():
            if isinstance(self._path, Url):
                spool = tempfile.NamedTemporaryFile(prefix="meshdp-")
                self._on_disk = Path(self._cleanup.enter_context(spool).name)
            else:
                self._on_disk = self._path
        self.write_at(0, b"")
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        with self._cleanup:
            if self._file is not None:
                with self._keeping_failure(), self._file as file:
                    file.flush()
                    if not isinstance(self._path, Url):
                        os.fsync(file.fileno())
            if kind is None:
                self._everyone.raise_any(self._failure)
            if kind is None and isinstance(self._path, Url):
                with self._keeping_failure():
                    upload(self._on_disk, self._spans, self._path, self._writers)
                if isinstance(self._failure, RankError):
                    raise self._failure
                self._everyone.raise_any(self._failure)

    @contextmanager
    def _keeping_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failure = self._failure or error

    def _write(self, position: int, chunks: Iterable[Any]) -> int:
        """Returns where the chunks end."""
        start = position
        with self._keeping_failure():
            for chunk in () if self._failure else chunks:
                if self._file is None:
                    self._file = os.fdopen(
                        os.open(self._on_disk, os.O_WRONLY | os.O_CREAT, 0o666), "wb"
                    )
                self._file.seek(position)
                position += self._file.write(chunk)
        self._spans += [(start, position)] * (position > start)
        return position

    def write_at(self, position: int, data: Any) -> None:
        """Write bytes that all writers have, once. No communication."""
        self._write(position, [data] if self._writers.rank == 0 else [])

    def append_once(self, data: Any) -> None:
        self.write_at(self.end, data)
        self.end += memoryview(data).nbytes

    def append(self, chunks: Iterable[Any], n_bytes: int | None = None) -> None:
        """Append each writer's chunks, in rank order. A collective.

        Without `n_bytes`, several writers must hold their chunks in memory to measure them.
        """
        if self._writers.size == 1:
            self.end = self._write(self.end, chunks)
            return
        if n_bytes is None:
            with self._keeping_failure():
                chunks = list(chunks)
            n_bytes = 0 if self._failure else sum(memoryview(chunk).nbytes for chunk in chunks)
        layout = Layout.of_local(self._writers, n_bytes)
        self._write(self.end + layout.start, chunks)
        self.end += layout.total
