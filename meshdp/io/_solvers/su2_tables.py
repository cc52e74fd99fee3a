"""SU2's restart and surface files: a row of values for each point, in binary or as text."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from meshdp.core.files import Location, on_disk, read_range
from meshdp.errors import MeshFileError
from meshdp.io._encodings import decoded
from meshdp.io._packed import gunzipped
from meshdp.io._sections import Rows, binary_rows, text_rows
from meshdp.io._text import read_chunks

_MARK, _HEADER_BYTES, _NAME_BYTES = 535532, 20, 33
_ID = "PointID"


class Values(NamedTuple):
    ids: np.ndarray  # of the mesh's points
    points: np.ndarray
    fields: dict[str, np.ndarray]


def _byte_order(head: bytes) -> str | None:
    return next((x for x in "<>" if head[:4] == np.array(_MARK, f"{x}i4").tobytes()), None)


def is_restart(path: Location) -> bool:
    """Whether a `.dat` is SU2's, and not Tecplot's."""
    try:
        if path.name.lower().endswith(".gz"):
            with gunzipped(path) as stream:
                head = stream.read(32)
        else:
            head = read_range(path, 0, 32) if path.is_file() else b""
    except (OSError, MeshFileError):  # whichever reader opens it says why
        return False
    return bool(_byte_order(head)) or _ID.encode() in head


def _binary(path: Location, order: str) -> tuple[list[str], np.ndarray]:
    """Five integers, the columns' names, and the rows. Versions before 7 add some numbers."""
    size = path.stat().st_size
    header = read_range(path, 0, _HEADER_BYTES).ljust(_HEADER_BYTES, b"\0")
    width, count = np.frombuffer(header, f"{order}i4")[1:3].tolist()
    start = _HEADER_BYTES + width * _NAME_BYTES
    if width < 2 or count < 0 or size < start + 8 * width * count:
        raise MeshFileError(
            f"it is cut short: {size:,} bytes are too few for its {count:,} rows of {width} values"
        )
    stored = np.frombuffer(
        read_range(path, _HEADER_BYTES, start - _HEADER_BYTES), f"S{_NAME_BYTES}"
    )
    with on_disk(path) as local:
        rows = np.fromfile(local, f"{order}f8", width * count, offset=start)
    names = [decoded(name.partition(b"\0")[0]).strip('" ') for name in stored]
    return names, rows.astype(float, copy=False).reshape(count, width)


def _text(path: Location) -> tuple[list[str], np.ndarray]:
    """Lines such as `AOA= 1.25`, with which versions before 7 end, are passed over."""
    names, parts = list[str](), []
    with on_disk(path) as local:
        for text in read_chunks(local, separators=b',;"'):
            lines = np.arange(len(text))
            if not names and len(text):
                header = f"{text.word(text.first[0])},{text.rest_of_line(0)}"
                names, lines = re.findall(r'[^\s",;](?:[^",;\t]*[^\s",;])?', header), lines[1:]
                if _ID not in names:
                    raise MeshFileError(
                        f"it is no restart or surface of SU2, whose first line names a {_ID!r}. A "
                        "table of a run's numbers is read through a layout's global_data"
                    )
            lines = lines[text.data[text.ends[text.first[lines]] - 1] != ord("=")]
            fault = f"the row is cut short or damaged, as the header has {len(names)} names"
            text.require(text.counts[lines] == len(names), text.first[lines], fault)
            parts += [text.columns(lines, 0, len(names))] if len(lines) else []
    if not parts:
        raise MeshFileError("it is cut short: it has no rows")
    return names, np.concatenate(parts)


def read_values(path: Location) -> Values:
    """Components become vectors, as in the `.vtu` that SU2 writes."""
    order = _byte_order(read_range(path, 0, 4))
    names, rows = _binary(path, order) if order else _text(path)
    columns = dict(zip(names, rows.T))
    axes = [axis for axis in "xyz" if axis in columns]
    if axes[:2] != ["x", "y"]:
        raise MeshFileError("it has no columns 'x' and 'y', so it is no restart or surface of SU2")
    ids = columns.pop(_ID, np.arange(len(rows)))
    if not ((ids >= 0) & (ids < 1 << 53) & (ids == ids.round())).all():
        raise MeshFileError(f"its {_ID} is not all whole numbers")
    points, fields = np.stack([columns.pop(axis) for axis in axes], 1), {}
    for name in list(columns):
        parts = [f"{name[:-2]}_{axis}" for axis in axes]
        if name in parts and columns.keys() >= {*parts} and name[:-2] not in names:
            fields[name[:-2]] = np.stack([columns.pop(part) for part in parts], 1)
        elif name in columns:
            fields[name] = columns.pop(name).copy()
    return Values(ids.astype(np.int64), points, fields)


def restart_sections(
    points: np.ndarray, fields: dict[str, np.ndarray], first: int, count: int, is_binary: bool
) -> list[bytes | Rows]:
    """For `write_sections`, from this rank's rows, which start at `first` of `count`."""
    names = list("xyz"[: points.shape[1]])
    for name, x in fields.items():
        names += [f"{name}_{axis}" for axis in names[: x.shape[1]]] if x.ndim > 1 else [name]
    tables = [x if x.ndim > 1 else x[:, None] for x in (points, *fields.values())]
    if is_binary:
        header = np.array([_MARK, len(names), count, 0, 0], "<i4").tobytes()
        words = np.array([name.encode()[: _NAME_BYTES - 1] for name in names], f"S{_NAME_BYTES}")
        return [header + words.tobytes(), binary_rows("<", *tables)]
    header = (",".join(f'"{name}"' for name in [_ID, *names]) + "\n").encode()
    ids = np.arange(first, first + len(points))[:, None]
    return [header, text_rows("%d" + ", %r" * len(names) + "\n", ids, *tables)]
