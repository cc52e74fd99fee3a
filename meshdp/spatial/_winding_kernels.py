"""Each node's moments, and the winding number from them, after Barill et al. (2018).

With x measured from the node's centroid, its moments are the integrals of (n·v)(x·v) and of
(n·v)(x·v)², as polynomials in v, and of 1 and |x|². They take six rows, of these terms:
(xx, yy, zz), (xy, yz, zx), (xxx, yyy, zzz), (xxy, yyz, zzx), (xyy, yzz, zxx), (xyz, 1, |x|²).
"""

from typing import Any

import warp as wp

from meshdp.core.kernels.dialect import (
    FLOATS,
    HALF,
    NAN,
    ONE,
    PI,
    TWO,
    ZERO,
    Doubles,
    Doubles2,
    Ints2,
    Longs,
    Variants,
    array,
    double,
    kernel,
    precision,
)
from meshdp.spatial._shape_kernels import (
    INNER,
    REMOTE,
    Links,
    NodeStack,
    Triples,
    area_vector,
    corner,
    is_finite,
    subtended,
    vector_at,
)

VARIANTS = Variants(FLOATS)
real, vec3 = precision(__name__)
Vectors: Any = array(vec3)
Moments: Any = wp.types.matrix((6, 3), wp.float64)
NodeMoments: Any = array(Moments)
FAR = double(2)  # the least squared distance, in radii, for the expansion


@wp.func
def rolled(v: wp.vec3d) -> wp.vec3d:
    return wp.vec3d(v[1], v[2], v[0])


@wp.func
def crossed(a: wp.vec3d, b: wp.vec3d) -> wp.vec3d:
    """The mixed terms of (a·v)(b·v)."""
    return wp.cw_mul(a, rolled(b)) + wp.cw_mul(rolled(a), b)


@wp.func
def terms(
    n: wp.vec3d,
    x: wp.vec3d,
    squares: wp.vec3d,
    mixed: wp.vec3d,
    factor: wp.vec3d,
    area: wp.float64,
    spread: wp.float64,
) -> Moments:
    """The quadratic (n·v)(x·v), and the cubic that is (squares, mixed) times (factor·v)."""
    m = Moments()
    m[0] = wp.cw_mul(n, x)
    m[1] = crossed(n, x)
    m[2] = wp.cw_mul(squares, factor)
    m[3] = wp.cw_mul(squares, rolled(factor)) + wp.cw_mul(mixed, factor)
    m[4] = wp.cw_mul(rolled(squares), factor) + wp.cw_mul(mixed, rolled(factor))
    m[5] = wp.vec3d(wp.dot(rolled(mixed), factor), area, spread)
    return m


@kernel
def fit_moments(
    start: int,
    base: int,
    links: Links,
    points: Vectors,
    cells: Ints2,
    discs: Triples,
    moments: NodeMoments,
) -> None:
    """One level of nodes from `base`, after their children."""
    node = base + start + wp.tid()
    first = links[node][0]
    count = links[node][1]
    n_corners = cells.shape[1]
    share = ONE / wp.float64(n_corners)
    share_of_squares = share / wp.float64(n_corners + 1)
    centre = discs[node, 0]
    total = Moments()
    for item in range(first, first + count):
        a = corner(points, cells, item, 0) - centre
        b = corner(points, cells, item, 1) - centre
        c = wp.where(n_corners == 3, corner(points, cells, item, 2) - centre, wp.vec3d())
        s = a + b + c
        n = area_vector(a, b, c, n_corners)
        squares = wp.cw_mul(a, a) + wp.cw_mul(b, b) + wp.cw_mul(c, c) + wp.cw_mul(s, s)
        mixed = crossed(a, a) + crossed(b, b) + crossed(c, c) + crossed(s, s)
        area = wp.length(n)
        spread = area * share_of_squares * (squares[0] + squares[1] + squares[2])
        total += terms(n, s * share, squares, mixed, n * share_of_squares, area, spread)
    for child in range(first, first + wp.where(count == INNER, 2, 0)):
        m = moments[child]
        n = discs[child, 1] * discs[child, 2][2]
        s = discs[child, 0] - centre
        squares = m[0] * TWO + wp.cw_mul(n, s)
        mixed = m[1] * TWO + crossed(n, s)
        total += m + terms(n, s, squares, mixed, s, ZERO, m[5, 1] * wp.length_sq(s))
    moments[node] = total


@wp.func
def expansion(normal: wp.vec3d, m: Moments, r: wp.vec3d, d: wp.float64) -> wp.float64:
    """|r|^d times the integral of n·(r + x) / |r + x|^d, to second order in x."""
    ahead = rolled(r)
    squares = wp.cw_mul(r, r)
    mixed = wp.cw_mul(r, ahead)
    quadratic = wp.dot(m[0], squares) + wp.dot(m[1], mixed)
    cubic = wp.dot(wp.cw_mul(m[2], r) + wp.cw_mul(m[3], ahead), squares)
    cubic += wp.dot(wp.cw_mul(m[4], ahead), mixed) + m[5, 0] * mixed[0] * r[2]
    half_laplacian = wp.dot(m[2] * wp.float64(3.0) + m[4], r) + wp.dot(m[3], ahead)
    inverse = ONE / wp.length_sq(r)
    higher = HALF * ((d + TWO) * cubic * inverse - half_laplacian) - quadratic
    return wp.dot(normal, r) + m[0, 0] + m[0, 1] + m[0, 2] + d * inverse * higher


@kernel
def winding(
    start: int,
    order: Longs,
    rows: Doubles2,
    links: Links,
    points: Vectors,
    cells: Ints2,
    discs: Triples,
    moments: NodeMoments,
    allowed: wp.float64,
    out: Doubles,
) -> None:
    """Expand each node whose next term is under `allowed`. NaN if a remote one must be opened."""
    row = int(order[start + wp.tid()])
    q = vector_at(rows, row, 0)
    n_dims = cells.shape[1]
    total = wp.float64(wp.where(is_finite(q), ZERO, NAN))
    stack = NodeStack()
    top = int(wp.where(is_finite(q), 1, 0))
    while top > 0:
        top -= 1
        node = stack[top]
        r = discs[node, 0] - q
        size = discs[node, 2]
        gap = wp.length_sq(r)
        if gap > FAR * size[0] * size[0]:
            power = gap * wp.where(n_dims == 3, wp.sqrt(gap), ONE)
            if moments[node][5, 2] * size[0] < allowed * power * gap:
                normal = discs[node, 1] * size[2]
                total += expansion(normal, moments[node], r, wp.float64(n_dims)) / power
                continue
        link = links[node]
        if link[1] == INNER:
            stack[top] = link[0] + 1
            stack[top + 1] = link[0]
            top += 2
        elif link[1] == REMOTE:
            total = NAN
            break
        for item in range(link[0], link[0] + link[1]):
            a = corner(points, cells, item, 0) - q
            b = corner(points, cells, item, 1) - q
            total += subtended(a, b, corner(points, cells, item, 2) - q, n_dims)
    out[row] = total / (wp.float64(2 * n_dims - 2) * PI)
