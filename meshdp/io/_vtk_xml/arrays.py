"""A VTK XML <DataArray>, read by range in whichever way it is stored."""

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from meshdp.core.fields import KeyPath, as_path
from meshdp.core.files import dtype_name
from meshdp.core.kernels import empty
from meshdp.errors import MeshFileError
from meshdp.io._encodings import decoded
from meshdp.io._pieces import FieldInfo
from meshdp.io._vtk_xml.payload import Joined, Plain, Raw, Text, open_payload, truncated
from meshdp.io._vtk_xml.scanning import Document, Element

TYPES = {
    f"{name}{bits}": getattr(torch, f"{name.lower()}{bits}")
    for name, widths in (("Int", (8, 16, 32, 64)), ("UInt", (8, 16, 32, 64)), ("Float", (32, 64)))
    for bits in widths
}
# How the dtypes that VTK lacks are stored. A complex number takes two components.
STORED_AS = {
    torch.bool: torch.uint8,
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.complex64: torch.float32,
    torch.complex128: torch.float64,
}
_ALIASES = {"String": "UInt8", "Bit": "UInt8", "vtkIdType": "Int64", "IdType": "Int64"}
_TEXT_STEP = 1 << 19
_BARE_EXPONENT = re.compile(rb"(?<=[0-9.])(?=[+-][0-9]{3})")  # Fortran's 1.0-100


class Words:
    """An ASCII array. One pass counts its numbers; only the runs that are asked for are parsed."""

    def __init__(self, file: Raw, spans: list[tuple[int, int]]) -> None:
        self._file, self._runs, self._before = file, list[tuple[int, int]](), [0]
        for start, stop in spans:
            while start < stop:
                text = file.read(start, min(_TEXT_STEP, stop - start))
                is_word = np.frombuffer(text, np.uint8) > 32
                if start + len(text) < stop:  # end at a space
                    is_word = is_word[: len(text) - int(is_word[::-1].argmin())]
                count = int(is_word[0]) + int(np.count_nonzero(is_word[1:] > is_word[:-1]))
                self._runs.append((start, len(is_word)))
                self._before.append(self._before[-1] + count)
                start += len(is_word)
        self.size = self._before[-1]

    def fill(self, out: np.ndarray, at: int) -> None:
        run = bisect_right(self._before, at) - 1
        while len(out):
            text, skip = self._file.read(*self._runs[run]), at - self._before[run]
            words = text.split()
            if len(words) != self._before[run + 1] - self._before[run]:
                raise MeshFileError("its text has control characters")
            words = words[skip : skip + len(out)]
            out[: len(words)] = _numbers(words, out.dtype)
            out, at, run = out[len(words) :], at + len(words), run + 1


def _numbers(words: list[bytes], dtype: np.dtype) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            return np.array(words, dtype)
    except (ValueError, OverflowError):
        text = _BARE_EXPONENT.sub(b"e", b" ".join(words).lower().replace(b"d", b"e"))
    try:
        values = np.array(text.split(), np.float64)
    except ValueError as error:
        raise MeshFileError(f"it holds something that is not a number: {error!s:.80}") from None
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
    if dtype.kind != "f" and (cast != values).any():
        raise MeshFileError(f"it holds {values[cast != values][0]}, which is not a {dtype}")
    return cast


class Array:
    """Nothing is read until it is asked for, and an error names the array."""

    def __init__(self, document: Document, element: Element) -> None:
        self._document, self.element = document, element
        self.name, self.kind = element.get("Name"), element.get("type")
        self.note = element.note
        self.key: KeyPath = as_path(tuple(self.note.get("key", [self.name])))

    @contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except MeshFileError as error:
            where = f"array {self.name!r} of {self._document.path.name}"
            raise MeshFileError(f"{where}: {error}") from None

    @property
    def is_text(self) -> bool:
        return self.kind == "String"

    @cached_property
    def n_components(self) -> int:
        return self.element.count("NumberOfComponents", 1)

    @cached_property
    def _stored_dtype(self) -> torch.dtype:
        if _ALIASES.get(self.kind, self.kind) not in TYPES:
            raise MeshFileError(f"array {self.name!r} has the unknown type {self.kind[:40]!r}")
        return TYPES[_ALIASES.get(self.kind, self.kind)]

    @cached_property
    def info(self) -> FieldInfo:
        """The dtype, and the shape of one row."""
        if self.is_text:
            return FieldInfo(None, ())
        dtype = {dtype_name(d): d for d in STORED_AS}.get(self.note.get("dtype", ""))
        if dtype is None or STORED_AS[dtype] != self._stored_dtype:
            dtype = torch.bool if self.kind == "Bit" else self._stored_dtype
        width = self.n_components // (1 + dtype.is_complex)
        shape = tuple(self.note.get("shape", [width] if width != 1 else []))
        if math.prod(shape) * (1 + dtype.is_complex) != self.n_components or not width:
            raise MeshFileError(f"array {self.name!r} can't have {self.n_components} components")
        return FieldInfo(dtype, shape)

    @cached_property
    def _payload(self) -> Plain | Words:
        document, element = self._document, self.element
        file, style = Raw(document.path, 0, document.size), element.get("format", "ascii")
        if style == "ascii":
            return Words(file, element.spans)
        if style == "appended":
            if document.appended is None:
                raise MeshFileError("the file has no appended data: it is truncated or damaged")
            start = document.appended + element.count("offset")
            stream = (Text if document.is_base64 else Raw)(document.path, start, self._stop(start))
        elif style != "binary":
            raise MeshFileError(f"unknown format {style[:40]!r}")
        elif element.is_plain:
            stream = Text(document.path, *element.spans[0])
        else:  # broken into lines, so positions can't be computed
            text = Joined(document.path, element.spans)
            stream = Text(text, 0, text.size)
        return open_payload(stream, document.encoding)

    def _stop(self, start: int) -> int:
        """Where the next appended array starts, or else the closing tags."""
        bounds = self._document.array_bounds
        return bounds[min(bisect_right(bounds, start), len(bounds) - 1)]

    @property
    def is_overstated(self) -> bool:
        with self._named():
            return isinstance(self._payload, Plain) and self._payload.is_overstated

    @cached_property
    def _is_packed_bits(self) -> bool:
        return self.kind == "Bit" and isinstance(self._payload, Plain)

    def __len__(self) -> int:
        """The number of values, by the array's own header."""
        itemsize = self._stored_dtype.itemsize
        with self._named():
            payload = self._payload
        if self._is_packed_bits:
            return 8 * payload.size
        return payload.size // itemsize if isinstance(payload, Plain) else payload.size

    def require_rows(self, n_rows: int) -> None:
        held, needed = len(self), n_rows * self.n_components
        if self.is_overstated and held >= needed:
            return
        with self._named():
            self._require_whole()
            if held != (needed + -needed % 8 if self._is_packed_bits else needed):
                raise MeshFileError(f"it has {held} values, but {n_rows} rows need {needed}")

    def _require_whole(self) -> None:
        if isinstance(self._payload, Plain) and self._payload.is_overstated:
            raise truncated()

    def _require_held(self, start: int, stop: int) -> None:
        if not 0 <= start <= stop <= (held := len(self)):
            with self._named():
                self._require_whole()
                raise MeshFileError(f"it has {held} values, but {start} to {stop} are needed")

    def values(self, start: int, stop: int) -> np.ndarray:
        dtype = np.dtype(dtype_name(self._stored_dtype))
        if start == stop:
            return np.empty(0, dtype)
        self._require_held(start, stop)
        with self._named():
            if self._is_packed_bits:
                packed = np.empty((stop + 7) // 8 - start // 8, np.uint8)
                self._payload.fill(packed, start // 8)
                return np.unpackbits(packed)[start % 8 :][: stop - start]
            if isinstance(self._payload, Words):
                out = np.empty(stop - start, np.int16 if self.is_text else dtype)
                self._payload.fill(out, start)  # characters are written signed
                return out.astype(dtype, copy=False)
            out = np.empty(stop - start, dtype)
            self._payload.fill(out.view(np.uint8), start * dtype.itemsize)
        is_native = dtype.newbyteorder(self._document.encoding.byte_order).isnative
        return out if is_native else out.byteswap(inplace=True)

    def integers(self, start: int, stop: int) -> np.ndarray:
        values = self.values(start, stop)
        with np.errstate(invalid="ignore"), self._named():
            whole = values.astype(np.int64, copy=False)
            if values.dtype.kind == "f" and (whole != values).any():
                raise MeshFileError("it must hold integers")
        return whole

    def _filled(
        self, start: int, stop: int, dtype: torch.dtype, fill: Callable[..., tuple[int, int]]
    ) -> tuple[Tensor, int, int]:
        """By `fill(a, b, out)`, which gives two ends. No wider copy of the whole is ever held."""
        if start == stop:
            return empty((0,), dtype, "cpu"), 0, -1
        self._require_held(start, stop)
        whole = (out := empty((stop - start,), dtype, "cpu")).numpy()

        def work(a: int, b: int) -> tuple[int, int]:
            return fill(a, b, whole[a - start : b - start])

        if isinstance(self._payload, Words):
            return out, *work(start, stop)
        lows, highs = zip(*self._payload.in_steps(start, stop, self._stored_dtype.itemsize, work))
        return out, min(lows), max(highs)

    def ids(self, start: int, stop: int, dtype: torch.dtype) -> tuple[Tensor, int, int]:
        """With the least and the greatest as the file has them, which `dtype` may not hold."""
        read = self.integers if self._stored_dtype.is_floating_point else self.values

        def fill(a: int, b: int, out: np.ndarray) -> tuple[int, int]:
            out[:] = ids = read(a, b)
            return int(ids.min()), int(ids.max())

        return self._filled(start, stop, dtype, fill)

    def sizes(self, start: int, stop: int) -> tuple[Tensor, int, int]:
        """Of the runs that end at these values, with the first one's start and the last's end."""

        def fill(a: int, b: int, out: np.ndarray) -> tuple[int, int]:
            ends = self.integers(a - 1, b) if a else np.append(0, self.integers(0, b))
            if np.subtract(ends[1:], ends[:-1], out=out).min() < 0 or ends.min() < 0:
                raise MeshFileError(f"array {self.name!r} doesn't ascend")
            return int(ends[0]), int(ends[-1])

        return self._filled(start, stop, torch.int64, fill)

    def rows(self, start: int, stop: int) -> Tensor:
        dtype, shape = self.info
        assert dtype is not None
        if start == stop:
            return torch.empty((0, *shape), dtype=dtype, device="cpu")
        flat = torch.from_numpy(self.values(start * self.n_components, stop * self.n_components))
        return (flat.view(dtype) if dtype.is_complex else flat.to(dtype)).view(-1, *shape)

    def texts(self) -> list[str]:
        n = self.element.count("NumberOfTuples", 1) * self.n_components
        with self._named():
            if n:
                self._require_whole()
        parts = self.values(0, len(self) if n else 0).tobytes().removesuffix(b"\0").split(b"\0")
        return [decoded(part) for part in parts[:n]]

    def n_tuples(self) -> int:
        """Of a global array."""
        if self.element.get("NumberOfTuples"):
            return self.element.count("NumberOfTuples")
        with self._named():
            self._require_whole()
        return len(self) // max(self.n_components, 1)

    def global_value(self) -> Tensor | str | list[str]:
        if self.is_text:
            texts = self.texts()
            return texts[0] if len(texts) == 1 and not self.note.get("list") else texts
        rows = self.rows(0, self.n_tuples())
        if math.prod(shape := self.note.get("whole", rows.shape)) != rows.numel():
            raise MeshFileError(f"array {self.name!r} doesn't have its noted shape {shape}")
        return rows.view(shape)

    def global_info(self) -> FieldInfo:
        if self.is_text:
            return self.info
        shape = self.note.get("whole", (self.n_tuples(), *self.info.shape))
        return FieldInfo(self.info.dtype, tuple(shape))
