"""The rows of a PLY file's elements, as a column for each property."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import torch

from meshdp.core.comm import Group
from meshdp.core.files import Location
from meshdp.core.kernels import Kernels, launch
from meshdp.core.rows import Layout
from meshdp.errors import MeshFileError
from meshdp.io._surfaces.ply_header import Element, Header
from meshdp.io._text import Text, read_chunks, spans

_CHUNK_BYTES = 1 << 22
_LARGEST_RECORD = 1 << 30


class Lists(NamedTuple):
    sizes: np.ndarray
    values: np.ndarray


Columns = dict[str, Any]  # arrays and Lists
Wanted = Sequence[Collection[str]]  # for each element, the properties to keep


def _joined(element: Element, names: Collection[str], parts: list[Columns], text: bool) -> Columns:
    columns: Columns = {}
    for name, dtype, count in element.properties:
        if name in names:
            kind = np.float64 if text and dtype.kind == "f" else dtype.newbyteorder("=")
            runs = [part.pop(name) for part in parts]
            values = [run if count is None else run.values for run in runs]
            columns[name] = np.concatenate(
                [np.empty(0, kind), *values], dtype=kind, casting="unsafe"
            )
            if count is not None:
                sizes = np.concatenate([np.empty(0, np.int64), *(run.sizes for run in runs)])
                columns[name] = Lists(sizes, columns[name])
    return columns


def _columns(
    element: Element,
    names: Collection[str],
    at: np.ndarray,
    take: Callable[[np.ndarray, np.dtype], np.ndarray],
    width: Callable[[np.dtype], int],
    check: Callable[[np.ndarray], None] = lambda _: None,
) -> tuple[Columns, np.ndarray]:
    """The records that start `at` some bytes or tokens, and where they end."""
    columns: Columns = {}
    for name, dtype, count in element.properties:
        check(at + 1)
        if count is None:
            if name in names:
                columns[name] = take(at, dtype)
            at = at + width(dtype)
            continue
        sizes = take(at, count).astype(np.int64)
        if (sizes < 0).any():
            raise MeshFileError(f"a list of {element.name!r} has a negative length")
        first = at + width(count)
        at = first + sizes * width(dtype)
        check(at)
        if name in names:
            steps = spans(np.zeros_like(first), sizes) * width(dtype)
            columns[name] = Lists(sizes, take(np.repeat(first, sizes) + steps, dtype))
    return columns, at


def read_ascii(path: Location, header: Header, wanted: Wanted) -> list[Columns]:
    """One line is one record."""
    parts: list[list[Columns]] = [[] for _ in header.elements]
    left = [element.count for element in header.elements]
    for text in read_chunks(path, start=header.n_bytes, line=header.n_lines + 1):
        values, row = text.numbers(np.arange(len(text.starts))), 0
        for index, element in enumerate(header.elements):
            rows = slice(row, min(row + left[index], len(text)))
            parts[index].append(_ascii_records(text, values, rows, element, wanted[index]))
            left[index] -= rows.stop - row
            row = rows.stop
        if row < len(text):
            raise text.error(text.first[row], "more rows than the header gives")
    for element, missing in zip(header.elements, left):
        if missing:
            raise _truncated(element, element.count - missing)
    return [_joined(*each, text=True) for each in zip(header.elements, wanted, parts)]


def _ascii_records(
    text: Text, values: np.ndarray, rows: slice, element: Element, names: Collection[str]
) -> Columns:
    first = text.first[rows]
    ends = first + text.counts[rows]

    def take(tokens: np.ndarray, dtype: np.dtype) -> np.ndarray:
        x = values[tokens]
        if dtype.kind != "f":
            low, high = max(np.iinfo(dtype).min, -(1 << 53)), min(np.iinfo(dtype).max, 1 << 53)
            text.require((x == x.round()) & (low <= x) & (x <= high), tokens, f"expected {dtype}")
        return x

    def check(at: np.ndarray) -> None:
        text.require(at <= ends, first, f"too few numbers for a {element.name!r}")

    columns, at = _columns(element, names, first, take, lambda _: 1, check)
    text.require(at == ends, first, f"too many numbers for a {element.name!r}")
    return columns


def _truncated(element: Element, found: int) -> MeshFileError:
    return MeshFileError(
        f"truncated: the header gives {element.count} {element.name!r} rows, "
        f"but the file holds {found}"
    )


def read_binary(path: Location, header: Header, wanted: Wanted, group: Group) -> list[Columns]:
    """Each rank's run of each element. A collective."""
    size, offset, found = path.stat().st_size, header.n_bytes, []
    with path.open("rb", buffering=0) as file:
        for index, (element, names) in enumerate(zip(header.elements, wanted)):
            later = header.elements[index + 1 :]
            end = size - sum(other.count * other.least_bytes for other in later)
            is_end_known = not any(other.count and other.lists for other in later)
            with group.agreed():
                parts, stop = _read_uniform(file, element, names, offset, end, is_end_known, group)
            if group.any(parts is None):
                parts, stop = _read_ragged(file, element, names, offset, end, header.order, group)
            found.append(_joined(element, names, parts or [], text=False))
            offset = stop
        if size - offset > 16 or _bytes(file, offset, size - offset).strip(b" \r\n\0"):
            raise MeshFileError(f"{size - offset} bytes follow the rows that the header gives")
    return found


def _bytes(file: BinaryIO, offset: int, count: int) -> bytearray:
    data = bytearray()
    file.seek(offset)
    while len(data) < count and (more := file.read(count - len(data))):
        data += more
    return data


def _read_uniform(
    file: BinaryIO,
    element: Element,
    names: Collection[str],
    offset: int,
    end: int,
    is_end_known: bool,
    group: Group,
) -> tuple[list[Columns] | None, int]:
    """This rank's rows if all lists are as long as the first record's, and otherwise None."""
    members: list[tuple] = []
    lengths, position = {}, offset
    if not element.count:
        return [], offset
    for name, dtype, count in element.properties:
        if count is not None:
            data = _bytes(file, position, count.itemsize).ljust(count.itemsize, b"\0")
            lengths[name] = int(np.frombuffer(data, count)[0])
            members.append((f"#{name}", count))
            position += count.itemsize
        position += dtype.itemsize * lengths.get(name, 1)
        if lengths.get(name, 0) < 0 or position > min(end, offset + _LARGEST_RECORD):
            return None, offset
        members.append((f":{name}", dtype, (lengths[name],) if name in lengths else ()))
    record = np.dtype(members)
    stop = offset + element.count * record.itemsize
    if stop > end or (lengths and is_end_known and end - stop > 16):
        return None, offset
    rows, parts = Layout.even(group, element.count), []
    step = max(1, _CHUNK_BYTES // record.itemsize)
    for row in range(rows.start, rows.stop if names or lengths else 0, step):
        n_bytes = min(step, rows.stop - row) * record.itemsize
        table = np.frombuffer(_bytes(file, offset + row * record.itemsize, n_bytes), record)
        if any((table[f"#{name}"] != length).any() for name, length in lengths.items()):
            return None, offset
        part: Columns = {name: table[f":{name}"].flatten() for name in names}
        for name in lengths.keys() & part.keys():
            part[name] = Lists(np.broadcast_to(lengths[name], len(table)), part[name])
        parts.append(part)
    return parts, stop


def _read_ragged(
    file: BinaryIO,
    element: Element,
    names: Collection[str],
    offset: int,
    end: int,
    order: str,
    group: Group,
) -> tuple[list[Columns], int]:
    """The records that start in this rank's share of the bytes.

    The ranks read at once, but walk in turn: each learns its first record from the one before.
    """
    share = Layout.even(group, max(end - offset, 0))
    base, position, done, chunks = offset + share.start, offset, 0, []
    with group.agreed():
        data = _bytes(file, base, share.n_local)
    for rank in range(group.size):
        with group.agreed():
            reach = _CHUNK_BYTES
            while rank == group.rank and done < element.count and position < base + share.n_local:
                at = position - base
                window = np.frombuffer(data[at : at + reach], np.uint8)
                starts = _walk(window, element, order, share.n_local - at, element.count - done)
                if len(starts) > 1:
                    chunks.append((at, starts))
                    position, done = position + int(starts[-1]), done + len(starts) - 1
                elif at + reach < len(data) and reach < _LARGEST_RECORD:
                    reach *= 2
                elif base + len(data) < end and reach < _LARGEST_RECORD:  # it runs past the share
                    wanted = min(max(256, len(data) - at), end - base - len(data))
                    data += _bytes(file, base + len(data), wanted).ljust(wanted)
                else:
                    raise _truncated(element, done)
        position, done = group.all_gather_ints([position, done])[rank]
    if done < element.count:
        raise _truncated(element, done)

    def take(at: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return np.ndarray(max(len(data) - dtype.itemsize + 1, 0), dtype, data, strides=(1,))[at]

    with group.agreed():
        firsts = (at + starts[:-1].astype(np.int64) for at, starts in chunks)
        parts = [_columns(element, names, at, take, lambda t: t.itemsize)[0] for at in firsts]
    return parts, position


def _walk(data: np.ndarray, element: Element, order: str, stop: int, most: int) -> np.ndarray:
    """The starts of up to `most` whole records that start before `stop`, and the last one's end."""
    lists, fixed = [], 0
    for _, dtype, count in element.properties:
        if count is None:
            fixed += dtype.itemsize
        else:
            lists.append((fixed, count.itemsize, dtype.itemsize))
            fixed = 0
    most = min(most, len(data) // element.least_bytes)
    starts = torch.empty(most + 2, dtype=torch.int32, device="cpu")
    table = torch.tensor(lists, dtype=torch.int32, device="cpu").reshape(-1, 3)
    launch(
        Kernels("meshdp.io._surfaces.ply_kernels").find_records,
        1,
        data=torch.from_numpy(data),
        lists=table,
        tail=fixed,
        big_endian=int(order == ">"),
        stop=min(stop, len(data)),
        starts=starts,
    )
    return starts[: int(starts[-1]) + 1].numpy().copy()
