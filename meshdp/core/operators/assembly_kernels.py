"""Assembling point operators from triangles and tetrahedra. `low` and `high` count own rows."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import (
    FLOATS,
    HALF,
    ONE,
    ZERO,
    Doubles,
    Doubles2,
    DoubleVectors,
    Ints,
    Longs2,
    Variants,
    array,
    kernel,
    precision,
)
from meshdp.core.simplices.dialect import (
    add_at,
    at_corners,
    corner,
    corner_dots,
    is_flat_tetrahedron,
    is_flat_triangle,
    misses,
    point,
    touches,
    triangle,
)

VARIANTS = Variants(FLOATS)
real, vec3 = precision(__name__)
Vectors: Any = array(vec3)


@wp.func
def entry(offsets: Ints, neighbors: Ints, row: int, neighbor: int) -> int:
    """Bisects a long row, and counts along a short one, which takes no branches."""
    begin = offsets[row]
    end = offsets[row + 1]
    while end - begin > 16:
        middle = begin + (end - begin) // 2
        if neighbors[middle] <= neighbor:
            begin = middle
        else:
            end = middle
    found = begin
    for k in range(begin, end):
        found += wp.where(neighbors[k] < neighbor, 1, 0)
    return found


@wp.func
def two_entries(offsets: Ints, neighbors: Ints, row: int, a: int, b: int) -> wp.vec2i:
    found = wp.vec2i(offsets[row])
    k = found[0]
    end = offsets[row + 1]
    if end - k > 16:
        return wp.vec2i(entry(offsets, neighbors, row, a), entry(offsets, neighbors, row, b))
    while k < end:
        neighbor = neighbors[k]
        found += wp.vec2i(wp.where(neighbor < a, 1, 0), wp.where(neighbor < b, 1, 0))
        k += 1
    return found


@wp.func
def rises(points: Vectors, cells: Longs2, cell: int) -> wp.mat44d:
    """Row i is the gradient of the measure with respect to vertex i; [0, 3] is the measure."""
    a = corner(points, cells, cell, 0)
    b, c = corner(points, cells, cell, 1), corner(points, cells, cell, 2)
    u, v = b - a, c - a
    n = wp.cross(u, v)
    size = wp.float64(0.0)
    at = wp.mat33d()
    if cells.shape[1] == 3:
        size = wp.length(n) * wp.float64(0.5)
        if not is_flat_triangle(a, b, c):
            n *= wp.float64(0.25) / size
            at[0] = wp.cross(v, n)
            at[1] = wp.cross(n, u)
    else:
        w = corner(points, cells, cell, 3) - a
        spanned = wp.dot(n, w)
        scale = wp.sign(spanned) / wp.float64(6.0)
        size = spanned * scale
        if not is_flat_tetrahedron(a, b, c, corner(points, cells, cell, 3)):
            at[0] = wp.cross(v, w) * scale
            at[1] = wp.cross(w, u) * scale
            at[2] = n * scale
    out = wp.mat44d()
    for axis in range(3):
        out[0, axis] = -(at[0, axis] + at[1, axis] + at[2, axis])
        for i in range(3):
            out[i + 1, axis] = at[i, axis]
    out[0, 3] = size
    return out


@wp.func
def rise(found: wp.mat44d, i: int) -> wp.vec3d:
    return wp.vec3d(found[i, 0], found[i, 1], found[i, 2])


@kernel
def triangle_couplings(
    low: int,
    high: int,
    first: int,
    offsets: Ints,
    neighbors: Ints,
    points: Vectors,
    cells: Longs2,
    sums: Doubles,
) -> None:
    ids = triangle(cells, wp.tid())
    if misses(ids, first + low, first + high):
        return
    a = point(points, ids[0])
    b = point(points, ids[1])
    c = point(points, ids[2])
    n = wp.cross(b - a, c - a)
    if is_flat_triangle(a, b, c):
        return
    halves = corner_dots(a, b, c) * (wp.float64(0.5) / wp.length(n))
    for i in range(3):
        row = ids[i] - first
        if row >= low and row < high:
            slots = two_entries(offsets, neighbors, row, ids[(i + 1) % 3], ids[(i + 2) % 3])
            wp.atomic_add(sums, slots[0], halves[(i + 2) % 3])
            wp.atomic_add(sums, slots[1], halves[(i + 1) % 3])


@kernel
def cell_terms(
    low: int,
    high: int,
    first: int,
    offsets: Ints,
    neighbors: Ints,
    points: Vectors,
    cells: Longs2,
    sums: Doubles2,
    totals: Doubles,
) -> None:
    """Gradients of the measure, and the measure itself. With no `totals`, the couplings."""
    cell = wp.tid()
    if not touches(cells, cell, cells.shape[1], first + low, first + high):
        return
    found = rises(points, cells, cell)
    for i in range(cells.shape[1]):
        row = int(cells[cell, i]) - first
        if row >= low and row < high:
            if totals.shape[0] > 0:
                wp.atomic_add(totals, row, found[0, 3])
            for j in range(cells.shape[1]):
                if cells[cell, j] != cells[cell, i]:
                    slot = entry(offsets, neighbors, row, int(cells[cell, j]))
                    if totals.shape[0] > 0:
                        for axis in range(3):
                            wp.atomic_add(sums, slot, axis, found[j, axis])
                    elif found[0, 3] != ZERO:
                        product = wp.dot(rise(found, i), rise(found, j))
                        wp.atomic_add(sums, slot, 0, product * (-ONE / found[0, 3]))


@kernel
def edge_gradients(
    start: int,
    first: int,
    offsets: Ints,
    neighbors: Ints,
    cells: Longs2,
    gradient: Doubles,
    out: DoubleVectors,
) -> None:
    """For each corner of a triangle, the sum of the own entries of the edge that faces it."""
    cell = start + wp.tid()
    ids, found = triangle(cells, cell), wp.vec3d()
    if ids[0] != ids[1] and ids[1] != ids[2] and ids[2] != ids[0]:
        for i in range(3):
            row = ids[i] - first
            if row >= 0 and row < offsets.shape[0] - 1:
                slots = two_entries(offsets, neighbors, row, ids[(i + 1) % 3], ids[(i + 2) % 3])
                found[(i + 2) % 3] += gradient[slots[0]]
                found[(i + 1) % 3] += gradient[slots[1]]
    out[cell] = found


@kernel
def couplings_adjoint(
    low: int, high: int, points: Vectors, cells: Longs2, gradient: DoubleVectors, out: DoubleVectors
) -> None:
    cell = wp.tid()
    ids = triangle(cells, cell)
    if misses(ids, low, high):
        return
    a, b, c = point(points, ids[0]), point(points, ids[1]), point(points, ids[2])
    if not is_flat_triangle(a, b, c):
        per_rise = ONE / wp.length(wp.cross(b - a, c - a))
        g = gradient[cell] * (HALF * per_rise)
        found = at_corners(
            a,
            b,
            c,
            wp.vec4d(g[0], g[1], g[2], -wp.dot(g, corner_dots(a, b, c)) * per_rise),
            wp.vec3d(),
        )
        for i in range(3):
            add_at(out, cells[cell, i], low, high, found[i])
