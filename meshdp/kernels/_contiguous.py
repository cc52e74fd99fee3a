"""Element access for kernels whose arrays are contiguous. Importing this loads Warp.

Warp's own indexing multiplies by a stride and wraps negative indices, which doubles the time of
loops that do little else.
"""

from typing import Any

import warp as wp

from meshdp.kernels._dialect import Ints, Longs, Singles, array


@wp.func_native("return a.data[i];")
def get(a: Longs, i: int) -> wp.int64: ...


@wp.func_native("return a.data[i];")  # type: ignore[no-redef]
def get(a: Ints, i: int) -> int: ...  # type: ignore[empty-body]  # noqa: F811


@wp.func_native("return a.data[i];")  # type: ignore[no-redef]
def get(a: Singles, i: int) -> float: ...  # type: ignore[empty-body]  # noqa: F811


@wp.func_native("a.data[i] = value;")
def put(a: array(Any), i: int, value: Any) -> None: ...  # type: ignore[valid-type]


@wp.func_native("return (int)wp::atomic_add(a.data + i, (wp::int64)n);")
def claim(a: Longs, i: int, n: int) -> int:  # type: ignore[empty-body]
    """Add n to a counter, and return what it was."""


@wp.func_native("return a.shape.dims[0] == 0;")
def is_empty(a: Longs) -> bool: ...  # type: ignore[empty-body]
