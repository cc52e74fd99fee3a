"""Byte ranges of a VTK XML array: raw or base64, plain or in compressed blocks.

Every size in a header is checked against the file before anything is allocated for it.
"""

from __future__ import annotations

import binascii
import lzma
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, Literal, NamedTuple, TypeVar, cast

import numpy as np
import pybase64

from meshdp.core.files import Location, Url, concurrently, read_range, read_ranges
from meshdp.core.kernels import in_threads
from meshdp.errors import MeshFileError

T = TypeVar("T")

_STEP = 3 << 18  # bytes decoded at a time
_RUN = 1 << 18  # bytes in which white space is counted
# The most that each method can expand its input.
_COMPRESSORS = {
    "vtkZLibDataCompressor": ("zlib", 1032),
    "vtkLZMADataCompressor": ("lzma", 8192),
    "vtkLZ4DataCompressor": ("lz4", 255),
}


def truncated() -> MeshFileError:
    return MeshFileError("its header claims more than the file holds: it is truncated or damaged")


def read_at(file: Location, start: int, n: int) -> bytes:
    if len(data := read_range(file, start, n)) < n:
        raise truncated()
    return data


def _side_by_side(source: Any, jobs: list) -> None:
    concurrently(source, jobs) if isinstance(source, Url) else in_threads(jobs)


class Encoding(NamedTuple):
    """What <VTKFile> says of all binary arrays."""

    byte_order: Literal["<", ">"]
    header: np.dtype
    compressor: str

    @staticmethod
    def of(attributes: dict[str, str]) -> Encoding:
        def choice(name: str, known: dict[str, Any]) -> Any:
            value = attributes.get(name) or next(iter(known))
            if value not in known:
                raise MeshFileError(f"unknown {name} {value[:40]!r}")
            return known[value]

        order = choice("byte_order", {"LittleEndian": "<", "BigEndian": ">"})
        header = choice("header_type", {"UInt32": "u4", "UInt64": "u8"})
        compressor = choice("compressor", {"": ""} | {name: name for name in _COMPRESSORS})
        return Encoding(order, np.dtype(order + header), compressor)


class Joined:
    """Text without its white space, by range. One pass counts it, and none of it is kept."""

    def __init__(self, path: Location, spans: list[tuple[int, int]]) -> None:
        self._path = path
        self._runs = [(at, min(_RUN, b - at)) for a, b in spans for at in range(a, b, _RUN)]
        self._before = [0, *accumulate(len(self._run(i)) for i in range(len(self._runs)))]
        self.size = self._before[-1]

    def _run(self, i: int) -> bytes:
        return read_at(self._path, *self._runs[i]).translate(None, b" \t\r\n")

    def read(self, at: int, n: int) -> bytes:
        first = bisect_right(self._before, at) - 1
        stop = min(bisect_left(self._before, at + n), len(self._runs))
        skip = at - self._before[first]
        return b"".join(map(self._run, range(first, stop)))[skip : skip + n]


class Raw:
    """The bytes `start:stop` of a file, or of text that it has in pieces."""

    def __init__(self, source: Location | Joined, start: int, stop: int) -> None:
        self.source, self.start, self.stop = source, start, stop

    @property
    def size(self) -> int:
        return self.stop - self.start

    def stored(self, n: int) -> int:
        """The room that n bytes take."""
        return n

    def after(self, n: int) -> tuple[Raw, int]:
        """The stream that follows a header of n bytes, and where in it the data starts."""
        return self, n

    def _fetch(self, at: int, n: int) -> bytes:
        if isinstance(self.source, Joined):
            return self.source.read(self.start + at, n)
        return read_at(self.source, self.start + at, n)

    def read(self, at: int, n: int) -> bytes:
        if at + n > self.size:
            raise truncated()
        return self._fetch(at, n)

    def fill(self, out: np.ndarray, at: int) -> None:
        """Straight from the file: only `Text` is ever in pieces."""
        if at + len(out) > self.size:
            raise truncated()
        read_ranges(cast(Location, self.source), [(self.start + at, out.data)])


class Text(Raw):
    """Unbroken base64, addressed by decoded position."""

    @property
    def size(self) -> int:
        return (self.stop - self.start) // 4 * 3

    def stored(self, n: int) -> int:
        return (n + 2) // 3 * 4

    def after(self, n: int) -> tuple[Raw, int]:
        """Writers encode the header with the data, or apart from it and so with padding."""
        if self._fetch(self.stored(n) - 1, 1) == b"=":
            return Text(self.source, self.start + self.stored(n), self.stop), 0
        return self, n

    def read(self, at: int, n: int) -> Any:
        if at + n > self.size:
            raise truncated()
        first, skip = at // 3 * 4, at % 3
        text = self._fetch(first, self.stored(at + n) - first)
        try:
            data = memoryview(pybase64.b64decode(text, validate=True))[skip : skip + n]
        except binascii.Error as error:
            raise MeshFileError(f"its base64 is damaged: {error}") from None
        if len(data) < n:
            raise truncated()
        return data

    def fill(self, out: np.ndarray, at: int) -> None:
        def fill_step(i: int) -> None:
            part = out[i : i + _STEP]
            part[:] = np.frombuffer(self.read(at + i, len(part)), np.uint8)

        _side_by_side(self.source, [partial(fill_step, i) for i in range(0, len(out), _STEP)])


class Plain:
    """An uncompressed array: its byte count, then its bytes.

    Attributes
    ----------
    size, stored_size : int
        In memory, and in the file with the header.
    is_overstated : bool
        The header claims more than the stream holds, as OpenFOAM's do for `connectivity`. Then
        `size` is what it does hold, and the mesh's counts must say how much of that is the array.
    """

    is_overstated, _step = False, _STEP

    def __init__(self, stream: Raw, encoding: Encoding, times_stated: int = 1) -> None:
        width = encoding.header.itemsize
        stated = int(np.frombuffer(stream.read(0, width), encoding.header)[0]) // times_stated
        data, start = stream.after(width)
        self.size = min(stated, data.size - start)
        self.is_overstated = self.size < stated
        self._find_data(stream, width, self.size)

    def _find_data(self, stream: Raw, n_header: int, n_data: int) -> None:
        self._data, self._start = stream.after(n_header)
        if self._start + n_data > self._data.size:
            raise truncated()
        self.stored_size = self._data.start - stream.start + stream.stored(self._start + n_data)

    def fill(self, out: np.ndarray, at: int) -> None:
        """Write the array's bytes from `at` onwards into `out`."""
        self._data.fill(out, self._start + at)

    def in_steps(self, start: int, stop: int, itemsize: int, work: Callable[..., T]) -> list[T]:
        """`work(a, b)` side by side, on runs of items that are quick to read and fit a cache."""
        if isinstance(self._data.source, Url):  # its requests are side by side already
            return [work(start, stop)]
        step, found = max(self._step // itemsize, 1), {}
        cuts = [start, *range(start - start % step + step, stop, step), stop]
        in_threads(
            [partial(lambda a, b: found.update({a: work(a, b)}), *x) for x in pairwise(cuts)]
        )
        return [found[a] for a in cuts[:-1]]


class Blocks(Plain):
    """A compressed array: the block count, their size, the last one's, each stored size, data."""

    def __init__(self, stream: Raw, encoding: Encoding) -> None:
        header, width = encoding.header, encoding.header.itemsize
        self._method, most_ratio = _COMPRESSORS[encoding.compressor]
        n, self._block, last = np.frombuffer(stream.read(0, 3 * width), header).tolist()
        sizes = np.frombuffer(stream.read(3 * width, n * width), header)
        if sizes.sum(dtype=np.float64) > stream.size:
            raise truncated()
        self._ends = np.concatenate([[0], sizes.astype(np.int64).cumsum()])
        self._find_data(stream, (3 + n) * width, int(self._ends[-1]))
        last, self._step = last or self._block, self._block * max(_STEP // (self._block or 1), 1)
        self.size = (n - 1) * self._block + last if n else 0
        claims = [(last, sizes[-1:]), (self._block, sizes[:-1])]
        if any(len(stored) and size > most_ratio * int(stored.min()) for size, stored in claims):
            raise MeshFileError("its header claims more than its compressed blocks can hold")
        if n and not 0 < last <= self._block:
            raise MeshFileError(f"its last block has {last} bytes, but blocks have {self._block}")

    def fill(self, out: np.ndarray, at: int) -> None:
        if len(out):
            first, stop = at // self._block, (at + len(out) - 1) // self._block + 1
            step = self._step // self._block
            runs = [(i, min(i + step, stop)) for i in range(first, stop, step)]
            jobs = [partial(self._fill_run, out, at, *run) for run in runs]
            _side_by_side(self._data.source, jobs)

    def _fill_run(self, out: np.ndarray, at: int, first: int, stop: int) -> None:
        ends = (self._ends[first : stop + 1] - self._ends[first]).tolist()
        packed = memoryview(self._data.read(self._start + int(self._ends[first]), ends[-1]))
        position = first * self._block - at
        for block, (a, b) in enumerate(pairwise(ends), first):
            size = min(self._block, self.size - block * self._block)
            for part in _unpacked(self._method, packed[a:b], size):
                low, high = max(position, 0), min(position + len(part), len(out))
                if low < high:
                    out[low:high] = np.frombuffer(part, np.uint8)[low - position : high - position]
                position += len(part)


def _unpacked(method: str, packed: memoryview, size: int) -> Iterator[Any]:
    """A block's bytes in bounded steps, as some writers make the whole array one block."""
    if method == "lz4":
        yield _lz4(packed, size)
        return
    is_zlib = method == "zlib"
    unpacker: Any = zlib.decompressobj() if is_zlib else lzma.LZMADecompressor(memlimit=1 << 28)
    pending: Any = b""
    try:
        while not unpacker.eof:
            if not pending and getattr(unpacker, "needs_input", True):
                pending, packed = packed[:_STEP], packed[_STEP:]
            part = unpacker.decompress(pending, min(size + 1, _STEP))
            if not (part or pending or packed):
                break
            pending, size = unpacker.unconsumed_tail if is_zlib else b"", size - len(part)
            if size < 0:
                raise MeshFileError("a compressed block outgrows its stated size")
            yield part
    except (zlib.error, lzma.LZMAError) as error:
        raise MeshFileError(f"a compressed block is damaged: {error}") from None
    if size or not unpacker.eof:
        raise MeshFileError("a compressed block ends before its stated size")


def _lz4(packed: memoryview, size: int) -> np.ndarray:
    from vtkmodules.vtkIOCore import vtkLZ4DataCompressor

    unpacker, out = vtkLZ4DataCompressor(), np.empty(size, np.uint8)
    unpacker.AddObserver("ErrorEvent", lambda *_: None)  # or else VTK prints it
    if size >= 1 << 31 or unpacker.Uncompress(bytes(packed), len(packed), out, size) != size:
        raise MeshFileError("a compressed block is damaged, or outgrows its stated size")
    return out


def open_payload(stream: Raw, encoding: Encoding, times_stated: int = 1) -> Plain:
    return (
        Blocks(stream, encoding) if encoding.compressor else Plain(stream, encoding, times_stated)
    )
