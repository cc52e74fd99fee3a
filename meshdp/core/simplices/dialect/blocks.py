"""Filling and emptying the columns of a block of triangles. `operators/blocks.py` explains them."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import Doubles2, Longs2, array
from meshdp.core.simplices.dialect.corners import is_within, misses, triangle

Singles2: Any = array(wp.float32, 2)
Spans: Any = array(wp.vec2i)
Triangles: Any = array(wp.vec3i)


@wp.func
def scratch(local: Doubles2) -> Doubles2:
    """A copy of a local array's header, which the compiler knows that no store can change.

    It also drops the size from the type. Warp would build a generic function for one size only.
    """
    return local


@wp.func  # type: ignore[no-redef]
def scratch(local: Singles2) -> Singles2:  # noqa: F811
    return local


@wp.func  # type: ignore[no-redef]
def scratch(local: Triangles) -> Triangles:  # noqa: F811
    return local


@wp.func
def put_corners(corners: Any, j: int, points: Any, ids: wp.vec3i) -> None:
    for i in range(3):
        p = points[ids[i]]
        for axis in range(3):
            corners[3 * i + axis, j] = p[axis]


@wp.func
def copy_block(first: int, points: Any, cells: Longs2, corners: Any) -> int:
    """Give each triangle from `first` on a column of 9 coordinates, and count them."""
    n = wp.min(corners.shape[1], cells.shape[0] - first)
    for j in range(n):
        put_corners(corners, j, points, triangle(cells, first + j))
    return n


@wp.func
def fill_block(
    block: int,
    low: int,
    high: int,
    spans: Spans,
    points: Any,
    cells: Longs2,
    kept: Triangles,
    corners: Any,
) -> int:
    """`copy_block`, for the triangles that have a vertex in the range. `kept` gets their ids."""
    if spans.shape[0] > 0:
        if spans[block][1] < low or spans[block][0] >= high:
            return 0
    size = kept.shape[0]
    n = int(0)
    for cell in range(block * size, wp.min(block * size + size, cells.shape[0])):
        ids = triangle(cells, cell)
        if not misses(ids, low, high):
            kept[n] = ids
            put_corners(corners, n, points, ids)
            n += 1
    return n


@wp.func
def corner_in(corners: Any, j: int, i: int) -> wp.vec3d:
    x, y, z = corners[3 * i, j], corners[3 * i + 1, j], corners[3 * i + 2, j]
    return wp.vec3d(wp.float64(x), wp.float64(y), wp.float64(z))


@wp.func
def put_vector(parts: Doubles2, row: int, j: int, value: wp.vec3d) -> None:
    for axis in range(3):
        parts[row + axis, j] = value[axis]


@wp.func
def add_block(
    n: int, low: int, high: int, kept: Triangles, parts: Doubles2, sums: Doubles2
) -> None:
    """A column of `parts` is a row of `sums` for each corner."""
    width = parts.shape[0] // 3
    for j in range(n):
        for i in range(3):
            row = kept[j][i]
            if is_within(row, low, high):
                for k in range(width):
                    wp.atomic_add(sums, row, k, parts[i * width + k, j])
