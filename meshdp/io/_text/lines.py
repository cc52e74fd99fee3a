"""Splitting text files into lines and tokens, and parsing numbers, with no loop over either."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from meshdp.core.files import Location
from meshdp.errors import MeshFileError
from meshdp.io._encodings import decoded, encoding_of
from meshdp.io._text.scanning import scan_numbers, scan_tokens, scan_words

_CHUNK = 1 << 21  # characters at a time, which bounds the scratch memory
_FORTRAN = bytes.maketrans(b"dD", b"ee")
_CONTINUED = re.compile(rb"\\[ \t]*\n")
_INVISIBLE = "\u00a0", "\ufeff"  # a no-break space, and the BOM of a concatenated file


def spans(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The concatenation of each `arange(start, start + count)`."""
    return np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())


def read_chunks(
    path: Location,
    comment: bytes = b"",
    continued: bool = False,
    separators: bytes = b"",
    start: int = 0,
    line: int = 1,
) -> Iterator[Text]:
    """A text file from byte `start`, in runs of whole lines. Any line ends, and any BOM."""
    with path.open("rb") as binary:
        binary.seek(start)
        with io.TextIOWrapper(binary, encoding_of(binary.peek(4)[:4]), "surrogateescape") as file:
            while parts := [part for part in (file.read(_CHUNK), file.readline()) if part]:
                while continued and parts[-1].rstrip().endswith("\\"):
                    parts.append(file.readline())
                text = "".join(parts)
                for character in _INVISIBLE:
                    text = text.replace(character, " ")
                raw = text.encode(errors="surrogateescape")
                chunk = Text(raw, line, comment, continued, separators)
                yield chunk
                line = chunk.next_line


def chunks_of(data: bytes, start: int, stop: int) -> Iterator[Text]:
    """`data[start:stop]` in runs of whole lines."""
    line = 1 + data.count(b"\n", 0, start) if start < stop else 1
    while start < stop:
        cut = data.find(b"\n", start + _CHUNK, stop) + 1 or stop
        chunk = Text(data[start:cut], line)
        yield chunk
        start, line = cut, chunk.next_line


def _blank(match: re.Match) -> bytes:
    return b" " * len(match[0])


class Text:
    """Whole lines of text, split at white space. Blank lines and comments don't count as lines.

    Parameters
    ----------
    comment : bytes
        The markers that start a comment, separated by spaces.
    continued : bool
        Whether a backslash at a line's end joins it to the next.
    separators : bytes
        Characters that count as white space.

    Attributes
    ----------
    starts, ends : int arrays
        The bytes of each token.
    first, counts : int arrays
        Each line's first token, and its number of tokens.
    """

    def __init__(
        self,
        raw: bytes,
        line: int = 1,
        comment: bytes = b"",
        continued: bool = False,
        separators: bytes = b"",
    ) -> None:
        self.raw, self.line = raw, line
        if (zero := raw.find(b"\0")) >= 0:
            line += raw.count(b"\n", 0, zero)
            raise MeshFileError(f"line {line}: binary data where text should be")
        text = raw
        for marker in comment.split():
            if marker[:1] in text:
                text = re.sub(re.escape(marker) + b"[^\n]*", _blank, text)
        if continued and b"\\" in text:
            text = _CONTINUED.sub(_blank, text)
        if separators:
            text = text.translate(bytes.maketrans(separators, b" " * len(separators)))
        self.data = np.frombuffer(bytearray().join([text, b"\n"]), np.uint8)
        self.starts, self.ends, bounds = scan_tokens(self.data)
        self.next_line = line + (len(bounds) - 1 if text is raw else raw.count(b"\n"))
        counts = np.diff(bounds, prepend=0)
        self.first, self.counts = (bounds - counts)[counts > 0], counts[counts > 0]

    def __len__(self) -> int:
        return len(self.first)

    def classify(self, words: Sequence[str], tokens: np.ndarray | None = None) -> np.ndarray:
        """Each token's index in `words`, in any case, or -1. By default, each line's first.

        Only the first 8 characters count.
        """
        return scan_words(self.data, self.starts[self.first if tokens is None else tokens], words)

    def rest_of_line(self, row: int) -> str:
        """What follows a line's first token, a comment included."""
        start = self.ends[self.first[row]]
        stop = self.raw.find(b"\n", start)
        return decoded(self.raw[start : stop if stop >= 0 else None]).strip()

    def word(self, token: int) -> str:
        return decoded(self.raw[self.starts[token] : self.ends[token]])

    def line_of(self, token: int) -> int:
        """The line number in the file."""
        return self.line + self.raw.count(b"\n", 0, self.starts[token])

    def error(self, token: int, fault: str) -> MeshFileError:
        start = self.raw.rfind(b"\n", 0, self.starts[token]) + 1
        shown = decoded(self.raw[start : start + 70].partition(b"\n")[0]).strip()
        return MeshFileError(f"line {self.line_of(token)}: {fault}, in {shown!r}")

    def require(self, holds: np.ndarray, tokens: np.ndarray, fault: str) -> None:
        """Raise for the first of `tokens` at which a condition fails."""
        if not holds.all():
            raise self.error(tokens[holds.argmin()], fault)

    def columns(self, rows: np.ndarray, start: int, width: int, dtype: Any = float) -> np.ndarray:
        """`(len(rows), width)` numbers, from token `start` of each of these lines."""
        first = self.first[rows]
        self.require(self.counts[rows] >= start + width, first, f"expected {width} numbers")
        tokens = first[:, None] + np.arange(start, start + width)
        return self.numbers(tokens.ravel(), dtype).reshape(-1, width)

    def numbers(self, tokens: np.ndarray, dtype: Any = float, until: bytes = b"") -> np.ndarray:
        """Ascending tokens as float64 or int64, each cut at the character `until` if it has one."""
        values, is_read = scan_numbers(self.data, self.starts[tokens], dtype, until)
        if not is_read.all():
            values[~is_read] = self._unusual_numbers(tokens[~is_read], dtype, until)
        return values

    def _unusual_numbers(self, tokens: np.ndarray, dtype: Any, until: bytes) -> np.ndarray:
        """NumPy reads what the scan leaves, or finds the first token that is no number."""
        starts, ends = self.starts[tokens], self.ends[tokens]
        if until and until in self.raw:
            marks = np.append(np.flatnonzero(self.data == until[0]), len(self.data))
            ends = np.minimum(ends, marks[np.searchsorted(marks, starts)])
        runs = np.diff(np.stack([starts, ends + 1], axis=1).ravel())
        chosen = self.data[starts[0] : ends[-1] + 1][np.repeat(np.arange(len(runs)) % 2 == 0, runs)]
        cuts = np.cumsum(runs[::2])
        chosen[cuts - 1] = 32
        text = chosen.tobytes().translate(_FORTRAN)
        values = _parsed(text, len(tokens), dtype)
        if values is not None:
            return values
        low, high, cuts = 0, len(tokens), np.append(0, cuts)
        while high - low > 1:  # bisect for the first bad token
            middle = (low + high) // 2
            good = _parsed(text[cuts[low] : cuts[middle]], middle - low, dtype) is not None
            low, high = (middle, high) if good else (low, middle)
        word = self.word(tokens[low])[:40]
        hint = " (write decimals with a point, and separate numbers by spaces)" * ("," in word)
        kind = "a number" if dtype is float else "an integer"
        raise self.error(tokens[low], f"{word!r} is not {kind}{hint}")


def _parsed(text: bytes, count: int, dtype: Any) -> np.ndarray | None:
    is_bare_sign = dtype is not float and any(s[:1] in text and s in text for s in (b"- ", b"+ "))
    if text.isspace() or is_bare_sign:  # NumPy would make numbers of these
        return None
    try:
        values = np.fromstring(text, dtype, sep=" ")
    except ValueError:
        return None
    return values if len(values) == count else None
