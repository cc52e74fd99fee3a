"""Finding tokens, keywords and plain numbers in the bytes of a text that ends in white space."""

from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np
import torch

from meshdp.core.kernels import Kernels, launch
from meshdp.errors import MeshFileError

MOST_EXPONENT = 250  # within it, no step of reading a float overflows or underflows


def _launch(name: str, n: int, **args: Any) -> None:
    args |= {key: torch.from_numpy(x) for key, x in args.items() if isinstance(x, np.ndarray)}
    launch(getattr(Kernels("meshdp.io._text.scan_kernels"), name), n, **args, chunks_per_thread=1)


def scan_tokens(data: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each token's first byte and its end, and how many tokens come before each line feed."""
    if len(data) >= (1 << 31) - 1:
        raise MeshFileError("a line is longer than 2 GB")
    edges, line_ends = np.empty((2, len(data) + 1), np.int32)
    totals = np.empty(2, np.int32)
    _launch("find_tokens", 1, data=data, edges=edges, line_ends=line_ends, totals=totals)
    starts, ends = edges[: totals[0]].reshape(-1, 2).T.copy()
    return starts, ends, line_ends[: totals[1]].astype(np.int64) >> 1


def scan_words(data: np.ndarray, places: np.ndarray, words: Sequence[str]) -> np.ndarray:
    """The index in `words` of the token at each place, or -1. Only 8 characters count."""
    packed = [int.from_bytes(bytes(c | 32 for c in word.encode()[:8]), "little") for word in words]
    kinds = np.empty(len(places), np.uint8)
    _launch(
        "find_words",
        len(places),
        data=data,
        places=places,
        words=np.array(packed, np.int64),
        kinds=kinds,
    )
    return kinds.view(np.int8)


@cache
def _powers_of_ten() -> np.ndarray:
    """Each as a float and the remainder."""
    exact = [Fraction(10) ** k for k in range(-MOST_EXPONENT, MOST_EXPONENT + 1)]
    return np.array([(float(x), float(x - Fraction(float(x)))) for x in exact])


def scan_numbers(
    data: np.ndarray, places: np.ndarray, dtype: Any, until: bytes
) -> tuple[np.ndarray, np.ndarray]:
    """The float64 or int64 at each place, correctly rounded, and whether it could be read.

    What is left is malformed or rare: `nan`, over 19 figures, a huge exponent, or a near tie.
    """
    values, is_read = np.empty(len(places), dtype), np.empty(len(places), bool)
    name = "read_floats" if dtype is float else "read_integers"
    tables = dict(powers=_powers_of_ten()) if dtype is float else {}
    _launch(
        name,
        len(places),
        data=data,
        places=places,
        until=ord(until or b" "),
        **tables,
        values=values,
        is_read=is_read,
    )
    return values, is_read
