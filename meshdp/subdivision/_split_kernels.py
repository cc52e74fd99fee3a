"""The integer work of subdivision. `_split.Split` describes the table of parents."""

import warp as wp

from meshdp.core.kernels.dialect import ZERO, Doubles, Ints, Ints2, Longs, Longs2, double, kernel

CREASE = wp.constant(-1)
PLAIN = wp.constant(-2)
THREE_EIGHTHS = double(0.375)
TriangleNodes = wp.types.vector(6, wp.int64)


@wp.func
def higher_end(cells: Longs2, corners: Ints2, side: int) -> int:
    cell = side // 3  # dividing by a constant is several times quicker
    if corners.shape[0] != 3:
        cell = side // corners.shape[0]
    s = side - cell * corners.shape[0]
    return int(wp.max(cells[cell, corners[s, 0]], cells[cell, corners[s, 1]]))


@kernel
def count_new_points(
    start: int,
    cells: Longs2,
    corners: Ints2,
    point_edges: Longs,
    edge_sides: Longs,
    sides: Ints,
    first_own: int,
    counts: Longs,
) -> None:
    """A point and its midpoints. An edge from a point to itself comes first, and has none."""
    i = start + wp.tid()
    edge = int(point_edges[i])
    n = int(point_edges[i + 1]) - edge
    if n > 0:
        if higher_end(cells, corners, sides[int(edge_sides[edge])]) == first_own + i:
            n -= 1
    counts[i] = wp.int64(n + 1)


@kernel
def fill_parents(
    start: int,
    cells: Longs2,
    corners: Ints2,
    point_edges: Longs,
    edge_sides: Longs,
    sides: Ints,
    first_own: int,
    old_rows: Longs,
    first_new: wp.int64,
    parents: Ints2,
    midpoints: Longs,
) -> None:
    i = start + wp.tid()
    a, row, has_wings = first_own + i, int(old_rows[i]), parents.shape[1] == 4
    parents[row, 0] = a
    parents[row, 1] = a
    if has_wings:
        parents[row, 2] = PLAIN
        parents[row, 3] = PLAIN
    for edge in range(int(point_edges[i]), int(point_edges[i + 1])):
        begin, end = int(edge_sides[edge]), int(edge_sides[edge + 1])
        b = higher_end(cells, corners, sides[begin])
        if b != a:
            row += 1
            parents[row, 0] = a
            parents[row, 1] = b
        n_wings, left, right = int(0), int(0), int(0)
        for at in range(begin, end):
            side = sides[at]
            midpoints[side] = first_new + wp.int64(row)
            if has_wings:
                wing = int(cells[side // 3, 2 - side % 3])
                if wing != a and wing != b:
                    n_wings += 1
                    left = right
                    right = wing
        if has_wings and b != a:
            parents[row, 2] = wp.where(n_wings == 2, left, wp.where(n_wings == 0, PLAIN, CREASE))
            parents[row, 3] = right


@kernel
def fill_children(
    start: int, cells: Longs2, new_ids: Longs, midpoints: Longs2, pattern: Ints, children: Longs
) -> None:
    """A pattern's entry counts a cell's vertices, and then its midpoints."""
    cell = start + wp.tid()
    width, n = cells.shape[1], pattern.shape[0]
    if width == 3:  # with constant bounds the loops unroll, and each node is read once
        nodes = TriangleNodes()
        for i in range(3):
            nodes[i] = new_ids[int(cells[cell, i])]
            nodes[3 + i] = midpoints[cell, i]
        for j in range(12):
            children[cell * 12 + j] = nodes[pattern[j]]
        return
    for k in range(n):
        node = pattern[k]
        if node < width:
            children[cell * n + k] = new_ids[int(cells[cell, node])]
        else:
            children[cell * n + k] = midpoints[cell, node - width]


@kernel
def count_edges(low: int, high: int, parents: Ints2, counts: Ints2) -> None:
    """Each point's smooth edges, and its creases."""
    row = wp.tid()
    wing = parents[row, 2]
    if wing != PLAIN:
        for end in range(2):
            point = parents[row, end]
            if point >= low and point < high:
                wp.atomic_add(counts, point, wp.where(wing == CREASE, 1, 0), 1)


@kernel
def loop_weights(start: int, counts: Ints2, weights: Doubles) -> None:
    """The pull of each neighbour on a point that has no crease."""
    i = start + wp.tid()
    n = counts[i, 0]
    weight = THREE_EIGHTHS / wp.float64(wp.where(n <= 3, 2, n))
    weights[i] = wp.where(counts[i, 1] > 0, ZERO, weight)


@wp.func
def spoke_to(spokes: Longs2, begin: int, end: int, tip: wp.int64) -> int:
    low, high = int(begin), int(end - 1)
    while low < high:
        middle = low + (high - low) // 2
        if spokes[middle, 0] < tip:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def order_rings(start: int, offsets: Longs, spokes: Longs2, order: Longs, sizes: Longs) -> None:
    """List each point's two creases, or if it has none its spokes in the order of their fan.

    A spoke is its tip and its two wings, which are negative on a crease. Each point's spokes
    ascend by tip. A point with another number of creases, or with several fans, gets size 0.
    """
    point = start + wp.tid()
    begin, end = int(offsets[point]), int(offsets[point + 1])
    n = int(0)
    for spoke in range(begin, end):
        if spokes[spoke, 1] < wp.int64(0):
            order[begin + n] = wp.int64(spoke)
            n += 1
    if n > 0 or end - begin < 3:
        sizes[point] = wp.int64(wp.where(n == 2, 2, 0))
        return
    here, behind = int(begin), wp.int64(spokes[begin, 2])
    while n == 0 or (here != begin and n < end - begin):
        order[begin + n] = wp.int64(here)
        n += 1
        ahead = spokes[here, 1] + spokes[here, 2] - behind
        behind = wp.int64(spokes[here, 0])
        here = spoke_to(spokes, begin, end, ahead)
    sizes[point] = wp.int64(wp.where(here == begin and n == end - begin, n, 0))
