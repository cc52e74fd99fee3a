"""Gradients on a triangle abc.

Its areas, angles and cotangents all follow from `runs`, the dot products at its corners, and
`rise`, which is twice its area. A `vec4d` here holds a gradient with respect to those four.
"""

import warp as wp

from meshdp.core.kernels.dialect import TWO, ZERO, Doubles2, double
from meshdp.core.simplices.dialect.blocks import Triangles, put_vector
from meshdp.core.simplices.dialect.corners import reciprocal

EIGHTH = double(0.125)


@wp.func
def from_angles(runs: wp.vec3d, rise: wp.float64, gradient: wp.vec3d) -> wp.vec4d:
    out = wp.vec4d()
    for i in range(3):
        share = gradient[i] * reciprocal(rise * rise + runs[i] * runs[i])
        out[i] = -share * rise
        out[3] += share * runs[i]
    return out


@wp.func
def from_corner_areas(runs: wp.vec3d, rise: wp.float64, gradient: wp.vec3d) -> wp.vec4d:
    is_obtuse = runs[0] < ZERO or runs[1] < ZERO or runs[2] < ZERO
    scale, out, obtuse = (
        wp.where(is_obtuse, ZERO, EIGHTH * reciprocal(rise)),
        wp.vec4d(),
        wp.float64(0),
    )
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        facing = (gradient[j] + gradient[k]) * (runs[j] + runs[k])
        out[i] = scale * (
            facing + (gradient[k] + gradient[i]) * runs[j] + (gradient[i] + gradient[j]) * runs[k]
        )
        out[3] -= facing * runs[i]
        obtuse += gradient[i] * wp.where(runs[i] < ZERO, TWO * EIGHTH, EIGHTH)
    out[3] = wp.where(is_obtuse, obtuse, out[3] * scale * reciprocal(rise))
    return out


@wp.func
def at_corners(
    a: wp.vec3d, b: wp.vec3d, c: wp.vec3d, measures: wp.vec4d, normal: wp.vec3d
) -> wp.mat33d:
    """A row for each corner, given the gradients of the four, and that of `cross(b - a, c - a)`."""
    u, v = b - a, c - a
    n = wp.cross(u, v)
    whole, mixed = (
        normal + n * (measures[3] * reciprocal(wp.length(n))),
        measures[0] - measures[1] - measures[2],
    )
    at_b = v * mixed + u * (TWO * measures[1]) + wp.cross(v, whole)
    at_c = u * mixed + v * (TWO * measures[2]) + wp.cross(whole, u)
    return wp.matrix_from_rows(-(at_b + at_c), at_b, at_c)


@wp.func
def copy_gradients(n: int, kept: Triangles, gradient: Doubles2, columns: Doubles2) -> None:
    """The reverse of `add_block`: a column gets the first entries of its three corners' rows."""
    width = columns.shape[0] // 3
    for j in range(n):
        for i in range(3):
            for k in range(width):
                columns[i * width + k, j] = gradient[kept[j][i], k]


@wp.func
def vector_in(columns: Doubles2, row: int, j: int) -> wp.vec3d:
    return wp.vec3d(columns[row, j], columns[row + 1, j], columns[row + 2, j])


@wp.func
def matrix_in(columns: Doubles2, row: int, j: int) -> wp.mat33d:
    return wp.matrix_from_rows(
        vector_in(columns, row, j), vector_in(columns, row + 3, j), vector_in(columns, row + 6, j)
    )


@wp.func
def put_matrix(columns: Doubles2, row: int, j: int, value: wp.mat33d) -> None:
    for i in range(3):
        put_vector(columns, row + 3 * i, j, value[i])
