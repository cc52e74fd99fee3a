import math

import igl
import pytest
import torch
from scipy.spatial import cKDTree

from meshdp import Mesh, primitives
from tests.harness.shapes import mesh_of, random_normal, shuffled, square, tetrahedron_surface

DOUBLE = {"dtype": torch.float64}


def jittered(mesh, seed=0):
    mesh = shuffled(mesh, seed)
    return mesh.displace(0.02 * random_normal(*mesh.points.shape, seed=seed))


def surfaces():
    """Closed and open, with valences from 2 to 9."""
    return [
        jittered(tetrahedron_surface()),
        jittered(primitives.uv_sphere(1, 4, 9, **DOUBLE)),
        jittered(primitives.box_surface(2, **DOUBLE)),
        jittered(primitives.plane(5, 4, **DOUBLE)),
    ]


def test_loop_matches_libigl(mode):
    for i, dense in enumerate(surfaces()):
        fine = mode.full(mode.shard(dense, variant=i).subdivide(2, "loop"))
        points, cells = map(
            torch.from_numpy, igl.loop(dense.points.numpy(), dense.cells.numpy(), 2)
        )
        theirs = torch.from_numpy(cKDTree(points).query(fine.points)[1])
        mode.check(fine.points, points[theirs])
        mode.check(theirs[fine.point_data["source_point"] >= 0], torch.arange(dense.n_points))
        assert _wound(theirs[fine.cells]) == _wound(cells)
        mode.check(fine.cells, dense.subdivide(2).cells)


def _wound(cells):
    return {tuple(c[c.index(min(c)) :] + c[: c.index(min(c))]) for c in cells.tolist()}


def butterfly_by_the_book(mesh):
    """Each edge's point from the published stencils, or None beside a rim."""
    x, ahead = mesh.points, {}
    for a, b, c in mesh.cells.tolist():
        ahead |= {(a, b): c, (b, c): a, (c, a): b}
    rim = [edge for edge in ahead if edge[::-1] not in ahead]
    before, after = {b: a for a, b in rim}, dict(rim)

    def ring(hub, tip):
        tips = [tip]
        while ahead[hub, tips[-1]] != tip:
            tips.append(ahead[hub, tips[-1]])
        return tips

    def irregular(hub, tips):
        n = len(tips)
        angles = [2 * math.pi * j / n for j in range(n)]
        weights = {3: [5 / 12, -1 / 12, -1 / 12], 4: [3 / 8, 0, -1 / 8, 0]}.get(
            n, [(0.25 + math.cos(t) + 0.5 * math.cos(2 * t)) / n for t in angles]
        )
        return 0.75 * x[hub] + torch.tensor(weights, **DOUBLE) @ x[tips]

    def point(a, b):
        if (a, b) in rim or (b, a) in rim:
            a, b = (a, b) if (a, b) in rim else (b, a)
            return (9 * (x[a] + x[b]) - x[before[a]] - x[after[b]]) / 16
        if a in after or b in after:
            return None
        r, s = ring(a, b), ring(b, a)
        odd = [irregular(hub, tips) for hub, tips in ((a, r), (b, s)) if len(tips) != 6]
        if odd:
            return sum(odd) / len(odd)
        wings = x[[r[2], r[4], s[2], s[4]]].sum(0)
        return (x[a] + x[b]) / 2 + (x[r[1]] + x[s[1]]) / 8 - wings / 16

    rows = sorted({tuple(sorted(edge)) for edge in ahead} | {(i, i) for i in range(len(x))})
    return [x[a] if a == b else point(a, b) for a, b in rows]


def test_butterfly_matches_its_stencils(mode):
    for i, dense in enumerate(surfaces()):
        expected = butterfly_by_the_book(dense)
        known = [row for row, point in enumerate(expected) if point is not None]
        dense.cells[::2] = dense.cells[::2].flip(1)  # winding doesn't matter
        fine = mode.full(mode.shard(dense, variant=i).subdivide(1, "butterfly"))
        mode.check(fine.points[known], torch.stack([expected[row] for row in known]))
        mode.check_mesh(fine, dense.subdivide(1, "butterfly"))


def test_butterfly_reproduces_a_paraboloid_up_to_the_rim(mode):
    flat = primitives.plane(6, 6, **DOUBLE)

    def lifted(points):
        x, y, _ = points.unbind(1)
        return torch.stack([x, y, x * x - 3 * x * y], 1)

    fine = mode.shard(flat.replace(points=lifted(flat.points))).subdivide(1, "butterfly")
    expected = lifted(flat.subdivide().points)
    off_corners = ((expected[:, :2] - 0.5).abs() < 0.3).any(1)
    mode.check(mode.full(fine.points)[off_corners], expected[off_corners])


def test_non_manifold_edges_and_pinches_are_creases(mode):
    points = [[0, 0, 0], [0, 0, 4], [1, 0, 1], [0, 2, 1], [-3, 0, 1]]
    fin = mode.shard(mesh_of(points, [[0, 1, 2], [0, 1, 3], [0, 1, 4]]))
    for filter in ("loop", "butterfly"):
        fine = fin.subdivide(1, filter)
        mode.check(fine.points[[0, 1, 5]], [[0.0, 0, 0], [0, 0, 2], [0, 0, 4]])
    twins = Mesh.merge([tetrahedron_surface(), tetrahedron_surface().scale(-1)])
    twins.cells[twins.cells == 4] = 0
    fine = mode.shard(twins).subdivide(1, "butterfly")
    mode.check(fine.points[1], [1.5, -0.25, -1 / 3])  # from the other end alone


@pytest.mark.parametrize("filter", ["loop", "butterfly"])
def test_scale_precision_fields_and_gradients(mode, filter):
    dense = jittered(primitives.cylinder(n_around=5, n_along=2, **DOUBLE)).slice_cells(
        slice(2, None)
    )
    n = dense.n_points
    basis = mode.shard(dense.with_data({"e": torch.eye(n, **DOUBLE)}))
    matrix = mode.full(basis.subdivide(1, filter, smooth_fields=True).point_data["e"])
    mode.check(basis.subdivide(1, filter).point_data["e"], basis.subdivide().point_data["e"])
    mode.check(matrix.sum(1), [1.0] * len(matrix))
    expected, mesh = matrix @ dense.points, mode.shard(dense)
    mode.check(mesh.scale(1e-9).subdivide(1, filter).points, expected * 1e-9)
    mode.check(mesh.translate([1e7] * 3).subdivide(1, filter).points - 1e7, expected, 1e-8)
    single = mesh.to(torch.float32).subdivide(1, filter).points
    assert single.dtype == torch.float32
    mode.check(single, expected)

    mesh.points = points = mode.leaf(dense.points)
    loss = (mesh.subdivide(1, filter).points ** 2).sum() / 2
    (first,) = torch.autograd.grad(loss, points, create_graph=True)
    mode.check(first, matrix.T @ expected)
    (first**2).sum().backward()
    mode.check(points.grad, 2 * matrix.T @ matrix @ matrix.T @ expected)

    lonely = mode.shard(square(), [4], [2])
    lonely.points = points = mode.leaf(square().points, [4])
    lonely.subdivide(2, filter).points.sum().backward()
    mode.check(points.grad.sum(0), [25.0] * 3)
