"""Blending the displacements of a lattice, for places whose box is the unit cube.

An axis with `size` controls has polynomials of one `degree`: Bernstein's over the whole axis, or
uniform B-splines. The table lists the controls in C order.
"""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import ONE, ZERO, DoubleVectors, array, kernel
from meshdp.deformation._lattice import MOST_BERNSTEIN

Shares: Any = array(wp.vec3d, 2)
Weights: Any = wp.types.matrix((2, MOST_BERNSTEIN), wp.float64)


@wp.func
def first_control(u: wp.float64, size: int, degree: int) -> int:
    return wp.clamp(int(u * wp.float64(size - degree)), 0, size - degree - 1)


@wp.func
def weights_of(u: wp.float64, size: int, degree: int, is_spline: bool) -> Weights:
    """The weights of the controls from the first on, by de Boor's recurrence, and their slopes."""
    spans = wp.float64(size - degree)
    t = u * spans - wp.float64(first_control(u, size, degree))
    w = Weights()
    w[0, 0] = ONE
    for d in range(1, degree + 1):
        rate = spans * wp.where(is_spline, ONE, wp.float64(d))
        carried = wp.float64(0.0)
        before = wp.float64(0.0)
        for k in range(d + 1):
            old = w[0, k]
            rising = t
            if is_spline:
                rising = (t + wp.float64(d - 1 - k)) / wp.float64(d)
            w[0, k] = carried + (ONE - rising) * old
            w[1, k] = (before - old) * rate
            carried = rising * old
            before = old
    return w


@wp.func
def is_inside(u: wp.vec3d, slack: wp.vec3d) -> bool:
    found = bool(True)
    for axis in range(3):
        found = found and u[axis] >= -slack[axis] and u[axis] <= ONE + slack[axis]
    return found


@wp.func
def first_row(u: wp.vec3d, sizes: wp.vec3i, degrees: wp.vec3i) -> int:
    row = int(0)
    for axis in range(3):
        row = row * sizes[axis] + first_control(u[axis], sizes[axis], degrees[axis])
    return row


@kernel
def blend(
    start: int,
    sizes: wp.vec3i,
    degrees: wp.vec3i,
    is_spline: bool,
    slack: wp.vec3d,
    table: DoubleVectors,
    places: DoubleVectors,
    out: DoubleVectors,
) -> None:
    i = start + wp.tid()
    u = places[i]
    total = wp.vec3d()
    if is_inside(u, slack):
        x = weights_of(u[0], sizes[0], degrees[0], is_spline)
        y = weights_of(u[1], sizes[1], degrees[1], is_spline)
        z = weights_of(u[2], sizes[2], degrees[2], is_spline)
        first = first_row(u, sizes, degrees)
        for a in range(degrees[0] + 1):
            for b in range(degrees[1] + 1):
                row = first + (a * sizes[1] + b) * sizes[2]
                line = wp.vec3d()
                for c in range(degrees[2] + 1):
                    line += table[row + c] * z[0, c]
                total += line * (x[0, a] * y[0, b])
    out[i] = total


@kernel
def blend_adjoint(
    start: int,
    sizes: wp.vec3i,
    degrees: wp.vec3i,
    is_spline: bool,
    slack: wp.vec3d,
    table: DoubleVectors,
    places: DoubleVectors,
    gradient: DoubleVectors,
    size: int,
    at_places: DoubleVectors,
    shares: Shares,
) -> None:
    block = start + wp.tid()
    for i in range(block * size, wp.min((block + 1) * size, places.shape[0])):
        u = places[i]
        slope = wp.vec3d()
        if is_inside(u, slack):
            x = weights_of(u[0], sizes[0], degrees[0], is_spline)
            y = weights_of(u[1], sizes[1], degrees[1], is_spline)
            z = weights_of(u[2], sizes[2], degrees[2], is_spline)
            first = first_row(u, sizes, degrees)
            for a in range(degrees[0] + 1):
                for b in range(degrees[1] + 1):
                    row = first + (a * sizes[1] + b) * sizes[2]
                    both = x[0, a] * y[0, b]
                    level = wp.float64(ZERO)
                    rise = wp.float64(ZERO)
                    for c in range(degrees[2] + 1):
                        pull = wp.dot(table[row + c], gradient[i])
                        level += pull * z[0, c]
                        rise += pull * z[1, c]
                        share = gradient[i] * (both * z[0, c])
                        shares[block, row + c] = shares[block, row + c] + share
                    along_x, along_y = x[1, a] * y[0, b], x[0, a] * y[1, b]
                    slope += wp.vec3d(level * along_x, level * along_y, rise * both)
        at_places[i] = slope
