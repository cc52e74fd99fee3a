"""Each node's disc and moments, and the winding number from them, after Barill et al. (2018).

discs[node] holds the centroid c, the unit mean normal, and (radius, half thickness, length of
the area vector). With x = position - c, moments[node] holds the diagonal of the integral of n xᵀ,
its off-diagonal sums (xy + yx, yz + zy, zx + xz), and (area, integral of |x|², 0).
"""

import warp as wp

from meshdp.kernels._dialect import Doubles, Doubles2, Ints2, Longs, array, kernel, precision
from meshdp.spatial._shape_kernels import (
    HALF,
    INNER,
    NAN,
    ONE,
    PI,
    REMOTE,
    ZERO,
    Links,
    NodeStack,
    Triples,
    area_vector,
    corner,
    is_finite,
    larger,
    smaller,
    unit,
    upper,
    vector_at,
)

real, vec3 = precision(__name__)
Vectors, Boxes = array(vec3), array(vec3, 2)
MARGIN = wp.constant(wp.float64(1e-7))  # of a disc's radius; a sine from a cosine is that rough
FAR = wp.constant(wp.float64(2.25))  # the least squared distance, in radii, for the expansion


@wp.func
def crossed(n: wp.vec3d, x: wp.vec3d) -> wp.vec3d:
    return wp.vec3d(n[0] * x[1] + n[1] * x[0], n[1] * x[2] + n[2] * x[1], n[2] * x[0] + n[0] * x[2])


@kernel
def fit_discs(
    start: int,
    base: int,
    links: Links,
    boxes: Boxes,
    points: Vectors,
    cells: Ints2,
    discs: Triples,
    moments: Triples,
) -> None:
    """One level of nodes from `base`, after their children."""
    node = base + start + wp.tid()
    first = links[node][0]
    count = links[node][1]
    n_children = wp.where(count == INNER, 2, 0)
    n_corners = cells.shape[1]
    share = ONE / wp.float64(n_corners)
    origin = wp.where(count == 0, wp.vec3d(), wp.vec3d(boxes[node, 0]))
    area = wp.float64(0.0)
    spread = wp.float64(0.0)
    mass = wp.vec3d()
    normal = wp.vec3d()
    diagonal = wp.vec3d()
    mixed = wp.vec3d()
    for item in range(first, first + count):
        a = corner(points, cells, item, 0) - origin
        b = corner(points, cells, item, 1) - origin
        c = wp.where(n_corners == 3, corner(points, cells, item, 2) - origin, wp.vec3d())
        n = area_vector(a, b, c, n_corners)
        x = (a + b + c) * share
        size = wp.length(n)
        squares = wp.length_sq(a) + wp.length_sq(b) + wp.length_sq(c) + wp.length_sq(a + b + c)
        area += size
        spread += size * squares * (share / wp.float64(n_corners + 1))
        mass += x * size
        normal += n
        diagonal += wp.cw_mul(n, x)
        mixed += crossed(n, x)
    for child in range(first, first + n_children):
        n = discs[child, 1] * discs[child, 2][2]
        x = discs[child, 0] - origin
        size = moments[child, 2][0]
        area += size
        spread += moments[child, 2][1] + size * wp.length_sq(x)
        mass += x * size
        normal += n
        diagonal += moments[child, 0] + wp.cw_mul(n, x)
        mixed += moments[child, 1] + crossed(n, x)
    centre = origin + mass * wp.where(area > ZERO, ONE / area, ZERO)
    shift = centre - origin
    spread = larger(spread - area * wp.length_sq(shift), ZERO)
    moments[node, 0] = diagonal - wp.cw_mul(normal, shift)
    moments[node, 1] = mixed - crossed(normal, shift)
    moments[node, 2] = wp.vec3d(area, spread, ZERO)

    axis = unit(normal)
    radius = wp.float64(0.0)
    thickness = wp.float64(0.0)
    for item in range(first, first + count):
        for i in range(3):
            x = corner(points, cells, item, i) - centre
            radius = larger(radius, wp.length_sq(x))
            thickness = larger(thickness, wp.abs(wp.dot(x, axis)))
    radius = wp.sqrt(radius)
    for child in range(first, first + n_children):
        x = discs[child, 0] - centre
        cosine = wp.abs(wp.dot(discs[child, 1], axis))
        sine = wp.sqrt(larger(ONE - cosine * cosine, ZERO))
        tilt = smaller(discs[child, 2][0] * sine + discs[child, 2][1] * cosine, discs[child, 2][0])
        radius = larger(radius, wp.length(x) + discs[child, 2][0])
        thickness = larger(thickness, wp.abs(wp.dot(x, axis)) + tilt)
    radius = smaller(radius, wp.length(upper(shift, wp.vec3d(boxes[node, 1]) - centre)))
    discs[node, 0] = centre
    discs[node, 1] = axis
    discs[node, 2] = wp.vec3d(
        radius * (ONE + MARGIN), thickness + radius * MARGIN, wp.length(normal)
    )


@wp.func
def subtended(a: wp.vec3d, b: wp.vec3d, c: wp.vec3d, n_corners: int) -> wp.float64:
    """The angle of a segment, or solid angle of a triangle, at the origin. 0 if seen edge-on."""
    rise = wp.dot(area_vector(a, b, c, n_corners), a)
    if rise == ZERO:
        return ZERO
    if n_corners == 2:
        return wp.atan2(rise, wp.dot(a, b))
    la = wp.length(a)
    lb = wp.length(b)
    lc = wp.length(c)
    run = la * lb * lc + wp.dot(a, b) * lc + wp.dot(b, c) * la + wp.dot(c, a) * lb
    return wp.float64(2.0) * wp.atan2(rise, HALF * run)


@kernel
def winding(
    start: int,
    order: Longs,
    rows: Doubles2,
    links: Links,
    points: Vectors,
    cells: Ints2,
    discs: Triples,
    moments: Triples,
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
            if moments[node, 2][1] < allowed * power * wp.sqrt(gap):
                diagonal = moments[node, 0]
                form = wp.dot(diagonal, wp.cw_mul(r, r))
                form += HALF * wp.dot(moments[node, 1], crossed(r, r))
                flux = size[2] * wp.dot(discs[node, 1], r) + diagonal[0] + diagonal[1] + diagonal[2]
                total += (flux * gap - wp.float64(n_dims) * form) / (power * gap)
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
