"""Matching a decimated surface with the first, by the nearest of the triangles round about."""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import (
    INF,
    ONE,
    ZERO,
    Doubles2,
    DoubleVectors,
    Ints,
    Longs,
    Longs2,
    array,
    kernel,
)
from meshdp.remeshing._fan_kernels import Fans

Corners: Any = array(wp.vec3d, 2)
Floats2: Any = array(wp.float32, 2)


@wp.func
def on_edge(a: wp.vec3d, b: wp.vec3d) -> wp.vec2d:
    """The weight of b at the place nearest to the origin, and its squared distance."""
    t, size = wp.float64(ZERO), wp.length_sq(b - a)
    if size > ZERO:
        t = wp.clamp(wp.dot(a, a - b) / size, ZERO, ONE)
    return wp.vec2d(t, wp.length_sq(a * (ONE - t) + b * t))


@wp.func
def on_triangle(a: wp.vec3d, b: wp.vec3d, c: wp.vec3d) -> wp.vec4d:
    """The corners' weights at the place nearest to the origin, and its squared distance."""
    n = wp.cross(b - a, c - a)
    w = wp.vec3d(wp.dot(n, wp.cross(b, c)), wp.dot(n, wp.cross(c, a)), wp.dot(n, wp.cross(a, b)))
    if wp.min(w) > ZERO:
        w /= w[0] + w[1] + w[2]
        return wp.vec4d(w[0], w[1], w[2], wp.length_sq(a * w[0] + b * w[1] + c * w[2]))
    ab, bc, ca = on_edge(a, b), on_edge(b, c), on_edge(c, a)
    if ab[1] <= bc[1] and ab[1] <= ca[1]:
        return wp.vec4d(ONE - ab[0], ab[0], ZERO, ab[1])
    if bc[1] <= ca[1]:
        return wp.vec4d(ZERO, ONE - bc[0], bc[0], bc[1])
    return wp.vec4d(ca[0], ZERO, ONE - ca[0], ca[1])


@kernel
def corner_gaps(
    start: int,
    cells: Longs2,
    old: DoubleVectors,
    heirs: Longs2,
    places: DoubleVectors,
    gaps: Floats2,
) -> None:
    """The squared distance from each old triangle to the new points that its corners became."""
    cell = start + wp.tid()
    a, b, c = old[int(cells[cell, 0])], old[int(cells[cell, 1])], old[int(cells[cell, 2])]
    last, gap = int(-1), wp.float32(0.0)
    for i in range(cells.shape[1]):
        heir = int(heirs[cell, i])
        if heir != last:
            last, q = heir, places[heir]
            gap = wp.float32(on_triangle(a - q, b - q, c - q)[3])
        gaps[cell, i] = gap


@kernel
def corner_weights(start: int, corners: Corners, places: DoubleVectors, out: Doubles2) -> None:
    row = start + wp.tid()
    q = places[row]
    found = on_triangle(corners[row, 0] - q, corners[row, 1] - q, corners[row, 2] - q)
    for i in range(4):
        out[row, i] = found[i]


@kernel
def nearest_in_fan(
    start: int, fans: Fans, rows: Longs, centres: DoubleVectors, patches: Ints, found: Longs
) -> None:
    """The first id of the nearest triangle round each row, in the same patch if it has any."""
    i = start + wp.tid()
    span, q = fans.spans[int(rows[i])], centres[i]
    p, best, is_alike = fans.places[int(rows[i])] - q, wp.float64(INF), bool(False)
    for j in range(span[0], span[1]):
        matches = fans.tags[j][1] == patches[i]
        if matches or not is_alike:
            gap = on_triangle(p, fans.places[fans.ends[j][0]] - q, fans.places[fans.ends[j][1]] - q)
            if gap[3] < best or matches != is_alike:
                best, is_alike = gap[3], matches
                found[i] = wp.int64(fans.tags[j][0])
