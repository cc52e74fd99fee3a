"""A depth buffer: each pixel keeps the least `depth << FACE_BITS | face` of what covers it.

Points are in pixels, with pixel centres at integers and z growing away from the viewer.
"""

import warp as wp

from meshdp.core.kernels.dialect import DoubleVectors, Longs2, kernel
from meshdp.visualization._raster import FACE_BITS

SHIFT = wp.constant(wp.int64(FACE_BITS))


@wp.func
def pixel(x: wp.float64, low: int, high: int) -> int:
    """The first pixel centre at or after x, kept within the bounds."""
    return int(wp.clamp(wp.ceil(x), wp.float64(low), wp.float64(high)))


@wp.func
def at_row(a: wp.vec3d, b: wp.vec3d, y: int) -> wp.vec3d:
    return a + (b - a) * ((wp.float64(y) - a[1]) / (b[1] - a[1]))


@wp.func
def keep(out: Longs2, y: int, x: int, depth: wp.float64, face: wp.int64) -> None:
    key = (wp.int64(wp.max(depth, wp.float64(0.0))) << SHIFT) | face
    if key < out[y, x]:
        wp.atomic_min(out, y, x, key)


@kernel
def triangles(
    low: int, high: int, points: DoubleVectors, cells: Longs2, levels: wp.float64, out: Longs2
) -> None:
    """Fill triangles, or the faces of tetrahedra that look at the viewer, row by row.

    Face 4c + k of cell c starts at its vertex k. Neighbours compute a shared edge from the same
    end, so they leave no gap.
    """
    cell = wp.tid()
    n = cells.shape[1]
    for k in range(1 + 3 * (n - 3)):
        a = points[int(cells[cell, k])]
        b = points[int(cells[cell, (k + 1) % n])]
        c = points[int(cells[cell, (k + 2) % n])]
        if n == 4:
            normal = wp.cross(b - a, c - a)
            behind = wp.dot(points[int(cells[cell, (k + 3) % n])] - a, normal)
            if behind * normal[2] <= wp.float64(0.0):
                continue
        if a[1] > b[1]:
            a, b = b, a
        if b[1] > c[1]:
            b, c = c, b
        if a[1] > b[1]:
            a, b = b, a
        face = wp.int64(cell) * wp.int64(4) + wp.int64(k)
        for y in range(pixel(a[1], low, high), pixel(c[1], low, high)):
            left = at_row(a, c, y)
            right = wp.vec3d()
            if wp.float64(y) < b[1]:
                right = at_row(a, b, y)
            else:
                right = at_row(b, c, y)
            start = pixel(wp.min(left[0], right[0]), 0, out.shape[1])
            for x in range(start, pixel(wp.max(left[0], right[0]), 0, out.shape[1])):
                t = (wp.float64(x) - left[0]) / (right[0] - left[0])
                keep(out, y, x, levels * wp.lerp(left[2], right[2], t), face)


@kernel
def strokes(
    low: int,
    high: int,
    points: DoubleVectors,
    cells: Longs2,
    levels: wp.float64,
    radius: wp.float64,
    out: Longs2,
) -> None:
    """Fill what lies within `radius` of each segment, or of each point."""
    cell = wp.tid()
    a = points[int(cells[cell, 0])]
    b = points[int(cells[cell, cells.shape[1] - 1])]
    d = b - a
    zero = wp.float64(0.0)
    one = wp.float64(1.0)
    squared = d[0] * d[0] + d[1] * d[1]
    top = pixel(wp.min(a[1], b[1]) - radius, low, high)
    for y in range(top, pixel(wp.max(a[1], b[1]) + radius, low, high)):
        v = wp.float64(y) - a[1]
        x0 = a[0]
        x1 = b[0]
        if wp.abs(d[1]) > one:  # only the part near this row can cover it
            x0 = a[0] + d[0] * wp.clamp((v - radius) / d[1], zero, one)
            x1 = a[0] + d[0] * wp.clamp((v + radius) / d[1], zero, one)
        start = pixel(wp.min(x0, x1) - radius, 0, out.shape[1])
        for x in range(start, pixel(wp.max(x0, x1) + radius, 0, out.shape[1])):
            u = wp.float64(x) - a[0]
            t = wp.float64(0.0)
            if squared > zero:
                t = wp.clamp((u * d[0] + v * d[1]) / squared, zero, one)
            off = wp.length_sq(wp.vec2d(u - t * d[0], v - t * d[1]))
            if off < radius * radius:
                z = a[2] + t * d[2] + radius - wp.sqrt(radius * radius - off)
                keep(out, y, x, levels * z, wp.int64(cell) * wp.int64(4))
