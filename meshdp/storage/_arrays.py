"""One array's `.npy` file: ranged reads and writes, and checksums over its fixed-size blocks."""

import math
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

import torch
from torch import Tensor

from meshdp.core.comm import Group, as_bytes
from meshdp.core.files import NPY_TYPES, SharedFile, dtype_name
from meshdp.errors import MeshFileError

BLOCK_BYTES = 1 << 18
_CHUNK_BYTES = 1 << 24  # bounds the copies that a cast or a device transfer makes


# The first byte, length and CRC-32 of the part of one block that one write covered.
Fragment = tuple[int, int, int]


def npy_header(dtype: torch.dtype, shape: tuple[int, ...]) -> bytes:
    """A version 1.0 header, padded so that the data starts at a multiple of 64 bytes."""
    kind = NPY_TYPES[dtype_name(dtype)]
    text = f"{{'descr': '{kind}', 'fortran_order': False, 'shape': {shape}, }}"
    text += " " * (-(len(text) + 11) % 64) + "\n"
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text.encode()


@dataclass
class Array:
    """What a manifest says about one file. `checksums` has 8 hex digits for each block."""

    file: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    offset: int
    block_bytes: int
    checksums: str = ""

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def file_bytes(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    @property
    def n_blocks(self) -> int:
        return -(-self.file_bytes // self.block_bytes)


def write_array(
    folder: Path, array: Array, rows: Tensor, start: int, group: Group
) -> list[Fragment]:
    """Write the file, of which this rank has the `rows` from row `start`. A collective."""
    header, rows = npy_header(array.dtype, array.shape), torch.atleast_1d(rows.detach())
    fragments = _fragments(0, memoryview(header), array.block_bytes) if group.rank == 0 else []

    def chunks() -> Iterator[memoryview]:
        step = max(1, _CHUNK_BYTES // max(1, array.row_bytes))
        for row in range(0, len(rows) if rows.numel() else 0, step):
            data = as_bytes(rows[row : row + step].to(array.dtype)).cpu().numpy().data
            position = array.offset + (start + row) * array.row_bytes
            fragments.extend(_fragments(position, data, array.block_bytes))
            yield data

    with SharedFile(folder / array.file, group) as file:
        file.append_once(header)
        file.append(chunks(), rows.numel() * array.dtype.itemsize)
    return fragments


def _fragments(position: int, data: memoryview, block: int) -> list[Fragment]:
    cuts = [0, *range(block - position % block, len(data), block), len(data)]
    return [(position + a, b - a, zlib.crc32(data[a:b])) for a, b in pairwise(cuts)]


def join_checksums(array: Array, fragments: Iterable[Fragment]) -> str:
    """The blocks' checksums, the same wherever the writers' ranges were cut."""
    sums: list[int] = []
    for position, length, crc in sorted(fragments):
        if position % array.block_bytes == 0:
            sums.append(crc)
        else:  # a CRC is affine in its input, so that of A + B follows from those of A and B
            zeros = bytes(length)
            sums[-1] = crc ^ zlib.crc32(zeros, sums[-1]) ^ zlib.crc32(zeros)
    return "".join(f"{crc:08x}" for crc in sums)


def check_size(folder: Path, array: Array, what: str) -> None:
    """Raise unless the file has just the size that the manifest gives."""
    try:
        size = (folder / array.file).stat().st_size
    except FileNotFoundError:
        raise MeshFileError(f"{folder}: {array.file}, which holds {what}, is missing") from None
    if size != array.file_bytes:
        fault = "truncated" if size < array.file_bytes else "damaged"
        raise MeshFileError(
            f"{folder}: {what} is {fault}: {array.file} has {size} bytes, not {array.file_bytes}"
        )


def read_rows(folder: Path, array: Array, rows: range | None, what: str) -> Tensor:
    """Read and verify some rows, or with None the whole array, on the CPU.

    The blocks at the range's two ends are read whole, for their checksums.
    """
    shape = array.shape if rows is None else (len(rows), *array.shape[1:])
    out = torch.empty(shape, dtype=array.dtype, device="cpu")
    target = as_bytes(out).numpy().data
    begin = array.offset + (rows.start * array.row_bytes if rows else 0)
    end, size = begin + len(target), array.block_bytes
    with open(folder / array.file, "rb", buffering=0) as file:
        first = 0 if begin == array.offset else begin // size  # the first rows vouch for the header
        file.seek(first * size)
        for block in range(first, -(-end // size)):
            low, high = block * size, min((block + 1) * size, array.file_bytes)
            inside = begin <= low and high <= end
            data = target[low - begin : high - begin] if inside else bytearray(high - low)
            _fill(file, memoryview(data))
            if f"{zlib.crc32(data):08x}" != array.checksums[8 * block : 8 * block + 8]:
                raise MeshFileError(
                    f"{folder}: {what} is damaged: bytes {low} to {high} of {array.file} "
                    "don't match their checksum"
                )
            a, b = max(low, begin), min(high, end)
            if not inside and a < b:
                target[a - begin : b - begin] = data[a - low : b - low]
    return out


def _fill(file: BinaryIO, view: memoryview) -> None:
    while len(view) and (count := file.readinto(view)):  # type: ignore[attr-defined]
        view = view[count:]
