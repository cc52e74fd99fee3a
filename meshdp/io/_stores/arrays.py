"""One array's `.npy` file: ranged reads and writes, and checksums over its fixed-size blocks."""

import math
import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from meshdp.core.comm import Group, as_bytes
from meshdp.core.files import NPY_TYPES, Location, SharedFile, dtype_name
from meshdp.core.kernels import in_dtype
from meshdp.errors import MeshFileError
from meshdp.io._deals import Deal
from meshdp.io._runs import PAGE_BYTES, Runs, read_rows, room_for
from meshdp.io._shares import Share

BLOCK_BYTES = 1 << 18  # at most
_MOST_BLOCKS = 1 << 16

# A write's first byte, and the length of its part of the first block that it touches. Then the
# CRC-32 of its part of each block, as big-endian words.
Fragment = tuple[int, int, bytes]


def block_bytes_of(n_bytes: int) -> int:
    """Small blocks let a subsample read little, and few of them keep the manifest short."""
    return min(max(1 << (n_bytes // _MOST_BLOCKS).bit_length(), PAGE_BYTES), BLOCK_BYTES)


def npy_header(dtype: torch.dtype, shape: tuple[int, ...]) -> bytes:
    """A version 1.0 header, padded so that the data starts at a multiple of 64 bytes."""
    kind = NPY_TYPES[dtype_name(dtype)]
    text = f"{{'descr': '{kind}', 'fortran_order': False, 'shape': {shape}, }}"
    text += " " * (-(len(text) + 11) % 64) + "\n"
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text.encode()


@dataclass
class Array:
    """What a manifest says about one file. `checksums` has 8 hex digits for each block."""

    file: Location
    what: str  # its name in messages
    dtype: torch.dtype
    shape: tuple[int, ...]
    offset: int
    block_bytes: int
    checksums: str = ""
    is_narrow: bool = False  # its int64 values are stored as int32
    deal: Deal | None = None

    @property
    def stored_dtype(self) -> torch.dtype:
        return torch.int32 if self.is_narrow else self.dtype

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.stored_dtype.itemsize

    @property
    def file_bytes(self) -> int:
        return self.offset + math.prod(self.shape) * self.stored_dtype.itemsize

    @property
    def n_blocks(self) -> int:
        return -(-self.file_bytes // self.block_bytes)

    def check(self) -> None:
        """Raise unless the file has just the size that the manifest gives."""
        name = self.file.name
        try:
            size = self.file.stat().st_size
        except FileNotFoundError:
            raise MeshFileError(f"{name}, which holds {self.what}, is missing") from None
        if size != self.file_bytes:
            fault = "truncated" if size < self.file_bytes else "damaged"
            raise MeshFileError(
                f"{self.what} is {fault}: {name} has {size} bytes, not {self.file_bytes}"
            )

    def read(self, runs: Runs | None) -> Tensor:
        if self.deal is None or (runs is not None and not runs.n_rows):
            return self._at_places(runs)
        runs = Runs.of(0, self.shape[0]) if runs is None else runs
        return self.deal.read(self._at_places, runs, room_for(self, runs))

    def _at_places(self, runs: Runs | None) -> Tensor:
        held = replace(self, dtype=self.stored_dtype)
        rows = read_rows(self.file, held, runs, self.offset, self.block_bytes, self._verify)
        return in_dtype(rows, self.dtype)

    def _verify(self, position: int, data: memoryview) -> None:
        size, first = self.block_bytes, 8 * (position // self.block_bytes)
        found = _fragment(position, data, size)[2].hex()
        if found != (expected := self.checksums[first : first + len(found)]):
            low = position + size * ([a == b for a, b in zip(found, expected)].index(False) // 8)
            raise MeshFileError(
                f"{self.what} is damaged: bytes {low} to {min(low + size, self.file_bytes)} of "
                f"{self.file.name} don't match their checksum"
            )


def write_array(folder: Location, array: Array, share: Share, group: Group) -> list[Fragment]:
    """Write the file, of which this rank has a share. A collective."""
    header = npy_header(array.stored_dtype, array.shape)
    fragments = [_fragment(0, memoryview(header), array.block_bytes)] if group.rank == 0 else []

    def chunks() -> Iterator[memoryview]:
        for row, rows in share.slabs(array.row_bytes):
            data = as_bytes(rows.to(array.stored_dtype)).cpu().numpy().data
            position = array.offset + row * array.row_bytes
            fragments.append(_fragment(position, data, array.block_bytes))
            yield data

    with SharedFile(folder / array.file.name, group) as file:
        file.append_once(header)
        file.append(chunks(), (share.stop - share.start) * array.row_bytes)
    return fragments


def _fragment(position: int, data: memoryview, block: int) -> Fragment:
    head = min(block - position % block, len(data))
    sums = [zlib.crc32(data[at : at + block]) for at in range(head, len(data), block)]
    return position, head, struct.pack(f">{len(sums) + 1}I", zlib.crc32(data[:head]), *sums)


def join_checksums(array: Array, fragments: Iterable[Fragment]) -> str:
    """The blocks' checksums, the same wherever the writers' ranges were cut."""
    sums = bytearray()
    for position, head, words in sorted(fragments):
        if position % array.block_bytes:
            # A CRC is affine in its input, so that of A + B follows from those of A and B.
            before, after, zeros = int.from_bytes(sums[-4:]), int.from_bytes(words[:4]), bytes(head)
            sums[-4:] = (after ^ zlib.crc32(zeros, before) ^ zlib.crc32(zeros)).to_bytes(4)
            words = words[4:]
        sums += words
    return sums.hex()
