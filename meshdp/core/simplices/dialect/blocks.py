"""Filling and emptying the columns of a block of triangles. `operators/blocks.py` explains them."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import Doubles2, Longs2, Spans, array, cells_in_reach
from meshdp.core.simplices.dialect.corners import is_within, misses, triangle

Triangles: Any = array(wp.vec3i)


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
    n, run = int(0), cells_in_reach(block, kept.shape[0], cells.shape[0], spans, low, high)
    for cell in range(run[0], run[1]):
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


@wp.func
def add_weighted_block(
    n: int, low: int, high: int, kept: Triangles, parts: Doubles2, sums: Doubles2
) -> None:
    """A column of `parts` has four values, and then each corner's weight for them.

    Three more rows, if there are any, are the corners' terms for a fifth column of `sums`.
    """
    for j in range(n):
        shared = wp.vec4d(parts[0, j], parts[1, j], parts[2, j], parts[3, j])
        for i in range(3):
            row = kept[j][i]
            if is_within(row, low, high):
                terms = shared * parts[4 + i, j]
                for k in range(4):
                    wp.atomic_add(sums, row, k, terms[k])
                if parts.shape[0] > 7:
                    wp.atomic_add(sums, row, 4, parts[7 + i, j])
