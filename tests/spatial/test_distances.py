import math

import pytest
import torch

from meshdp import Mesh, MeshError, primitives
from meshdp.spatial import closest_points, find_containing_cells, signed_distance_field
from tests.harness.shapes import mesh_of, random_normal, shuffled, square, tetrahedron_surface
from tests.spatial.reference import (
    around,
    bumpy_torus,
    check_gradients,
    distances_to_cells,
    igl_signed_distance,
)

F64 = torch.float64
SIGNS = (False, True)


def points(*rows, dtype=F64):
    return torch.tensor(rows, dtype=dtype)


def sdf(mesh, queries, by_winding=False):
    return signed_distance_field(mesh, queries, use_sign_winding_number=by_winding).distance


def test_a_rank_with_only_the_query(mode):
    mesh = mode.shard(tetrahedron_surface(), [4, 0], [4, 0])
    found = signed_distance_field(mesh, mode.shard(points([5, 0, 0]), [0, 1]))
    mode.check(found.distance, [3.0])
    mode.check(found.point, [[2.0, 0, 0]])
    mode.check(found.cell, [0])  # the lowest of the three at that vertex


def test_sign_near_a_corner_at_any_scale_and_unwelded(mode):
    solid = tetrahedron_surface()
    soup = Mesh(solid.points[solid.cells].flatten(0, 1), torch.arange(12).view(4, 3))
    queries = points([0.96, 0.59, 4.39], [0.2, 0.3, 0.4])
    for mesh, scale in ((solid, 1), (solid, 1e-9), (solid, 1e9), (soup, 1)):
        mesh = mode.shard(mesh.scale(scale))
        for by_winding in SIGNS:
            found = sdf(mesh, mode.shard(queries * scale), by_winding)
            mode.check(found / scale, [1.189672, -0.2], 1e-6)


def test_curves_in_2d(mode):
    outline = mesh_of([[0, 0], [1, 0], [1, 1], [0, 1]], [[0, 1], [1, 2], [2, 3], [3, 0]])
    spike = mesh_of([[0, 0], [9, 1], [0, 2]], [[0, 1], [1, 2], [2, 0]])
    queries = mode.shard(points([0.5, 0.5], [4, 5], [1, 0.5]))
    past_the_tip = mode.shard(points([9.3, 1.4], [9.3, 0.6]))
    for by_winding in SIGNS:
        mode.check(sdf(mode.shard(outline), queries, by_winding), [-0.5, 5, 0])
        mode.check(sdf(mode.shard(spike), past_the_tip, by_winding), [0.5, 0.5])


@pytest.mark.parametrize("dtype", [torch.float32, F64], ids=str)
def test_signed_distance_matches_libigl_and_dense(mode, dtype):
    dense = bumpy_torus(dtype=dtype)
    queries = around(dense, 1200)
    distance, point = igl_signed_distance(dense, queries)
    for mesh in (dense, dense.repartition()):
        for by_winding in SIGNS:
            found = signed_distance_field(mode.shard(mesh), mode.shard(queries), None, by_winding)
            assert found.distance.dtype == found.point.dtype == dtype
            mode.check(found.distance, distance)
            mode.check(found.distance < 0, distance < 0)
            mode.check(found.point, point)
        mode.check(found.cell, signed_distance_field(mesh, queries).cell)


def test_every_cell_dimension_against_brute_force(mode):
    meshes = [
        Mesh(random_normal(40, 3), torch.arange(40)[:, None]),
        Mesh(random_normal(30, 1), torch.arange(30).view(15, 2)),
        primitives.helix(40, dtype=F64),
        primitives.disk(3, dtype=F64),
        bumpy_torus(10),
        primitives.tetrahedral_ball(1, dtype=F64),
    ]
    for dense in map(shuffled, meshes):
        queries = around(dense, 120)
        gaps = distances_to_cells(dense, queries)
        found = closest_points(mode.shard(dense), mode.shard(queries, variant=1))
        distance, point, cell, weights = map(mode.full, found)
        mode.check(distance, gaps.amin(1), scale=1)
        mode.check(cell, (gaps <= gaps.amin(1, keepdim=True) + 1e-14).byte().argmax(1))
        mode.check((point - queries).norm(dim=1), distance, scale=1)
        mode.check((dense.points[dense.cells[cell]] * weights[..., None]).sum(1), point)
        assert weights.min() >= 0


def test_any_mix_of_plain_and_sharded(mode):
    dense, grid = bumpy_torus(10), random_normal(5, 4, 3)
    expected = igl_signed_distance(dense, grid.view(-1, 3))[0].view(5, 4)
    leaves = dense.points.clone().requires_grad_(), grid.clone().requires_grad_()
    loss = sdf(dense.replace(points=leaves[0]), leaves[1]).sum()
    gradients = torch.autograd.grad(loss, leaves)
    for shard_mesh, shard_queries in ((True, True), (True, False), (False, True)):
        mesh = mode.shard(dense) if shard_mesh else dense.to(mode.device)
        queries = mode.shard(grid) if shard_queries else grid.to(mode.device)
        leaves = [x.detach().clone().requires_grad_() for x in (mesh.points, queries)]
        found = sdf(mesh.replace(points=leaves[0]), leaves[1])
        assert getattr(found, "shard_sizes", None) == getattr(queries, "shard_sizes", None)
        mode.check(found, expected)
        for actual, wanted in zip(torch.autograd.grad(found.sum(), leaves), gradients):
            mode.check(actual, wanted)
    mode.check(sdf(mode.shard(dense), grid[0, 0].tolist()), expected[0, 0])


def test_gradients(mode):
    torus, ball = bumpy_torus(8), primitives.tetrahedral_ball(1, dtype=F64)
    cases = [
        (signed_distance_field, torus, random_normal(20, 3) * 0.7),
        (signed_distance_field, primitives.circle(7, dtype=F64), random_normal(12, 2)),
        (closest_points, ball, random_normal(20, 3) * 0.7),
        (find_containing_cells, ball, random_normal(9, 3) * 0.15),
    ]
    for query, mesh, queries in cases:

        def fn(p, q, query=query, cells=mesh.cells):
            return query(Mesh(p, cells.to(p.device)), q)

        check_gradients(mode, fn, mesh.points, queries, second=mesh is torus)


def test_on_the_surface_the_gradient_is_the_normal(mode):
    dense = bumpy_torus(8)
    for by_winding in SIGNS:
        queries = mode.leaf(dense.cell_centroids)
        sdf(mode.shard(dense), queries, by_winding).sum().backward()
        mode.check(queries.grad, dense.cell_normals)


def test_degenerate_cells_give_finite_values_and_gradients(mode):
    corners = points([0, 0, 0], [1, 0, 0], [0, 1, 0], [2, 0, 0], [math.nan] * 3)
    cells = torch.tensor([[0, 3, 1], [2, 2, 2], [0, 1, 2]], device=mode.device)
    leaves = mode.leaf(corners), mode.leaf(points([1.5, 0, 2], [0, 1, 0], [1.5, 0, 0], [0, 0, -1]))
    found = signed_distance_field(Mesh(leaves[0], cells), leaves[1])
    mode.check(found.distance, [2.0, 0, 0, -1])
    mode.check(found.cell, [0, 1, 0, 0])
    for gradient in torch.autograd.grad(found.distance.sum() + found.point.sum(), leaves):
        assert bool(gradient.isfinite().all())


def test_slivers_and_far_from_the_origin(mode):
    sliver = mesh_of([[0, 0, 0], [1, 0, 0], [0.4, 1e-11, 0]], [[0, 1, 2]]).rotate(1, (1, 2, 3))
    above = mesh_of([[0.9, 1e-12, 1e-3], [0.2, -4e-3, 3e-3]]).rotate(1, (1, 2, 3)).points
    mode.check(closest_points(mode.shard(sliver), mode.shard(above)).distance, [1e-3, 5e-3])
    far = bumpy_torus(12).translate((3e5, 4.75e6, 0))
    queries, centre = around(far, 300), points(3e5, 4.75e6, 0)
    expected, _ = igl_signed_distance(far.translate(-centre), queries - centre)
    for by_winding in SIGNS:
        mode.check(sdf(mode.shard(far), mode.shard(queries), by_winding), expected)


def test_sign_at_a_t_junction_and_beside_an_open_rim(mode):
    solid = tetrahedron_surface()  # split one side of the edge from 1 to 3, and fill with a sliver
    cells = [[0, 2, 1], [0, 1, 4], [0, 4, 3], [1, 3, 4], [0, 3, 2], [1, 2, 3]]
    split = Mesh(torch.cat([solid.points, points([1, 0, 2])]), cells)
    queries = random_normal(200, 3) * 0.5 + points(1, 0, 2)
    mode.check(sdf(mode.shard(split), mode.shard(queries)), igl_signed_distance(solid, queries)[0])
    beside = mesh_of([[2, 0.5, 0], [-3, -4, 0], [0.5, 0.5, -1]]).rotate(1, (1, 2, 3)).points
    mode.check(sdf(mode.shard(square().rotate(1, (1, 2, 3))), mode.shard(beside)), [1.0, 5, -1])


def test_max_dist_and_queries_that_are_not_finite(mode):
    mesh, nan = mode.shard(tetrahedron_surface()), math.nan
    for by_winding in SIGNS:
        queries = mode.leaf(points([5, 0, 0], [6, 0, 0], [nan, 0, 0], [0, math.inf, 0]))
        found = signed_distance_field(mesh, queries, 3, by_winding)
        mode.check(found.distance, [3, nan, nan, nan])
        mode.check(found.cell, [0, -1, -1, -1])
        found.distance.sum().backward()
        mode.check(queries.grad, [[1.0, 0, 0]] + [[0, 0, 0]] * 3)
    assert closest_points(mesh, mode.shard(torch.empty(0, 3))).barycentric.shape == (0, 3)


def test_containing_cells(mode):
    for dtype in (torch.float32, F64):
        dense = shuffled(primitives.tetrahedral_box(3, dtype=F64)).rotate(1, (1, 2, 3)).to(dtype)
        mesh, corners = mode.shard(dense), dense.points[dense.cells]
        found = find_containing_cells(mesh, mode.shard(corners.mean(1)))
        mode.check(found.cell, torch.arange(dense.n_cells))
        mode.check(found.barycentric, torch.full((dense.n_cells, 4), 0.25))
        on_faces = mode.shard(corners[:, 1:].mean(1))  # the outer ones may round to outside
        assert int(find_containing_cells(mesh, on_faces).cell.min()) >= 0
    uses = (dense.cells[None] == dense.cells[:, :2, None, None].transpose(0, 1)).any(3).all(0)
    midpoints = mode.shard(corners[:, :2].mean(1))
    mode.check(find_containing_cells(mesh, midpoints).cell, uses.byte().argmax(1))

    flat, nan = mode.shard(square()), [math.nan] * 3
    queries = mode.shard(points([0.5, 0.5, 0], [0.25, 0.75, 1e-9], [2, 0, 0], nan))
    found = find_containing_cells(flat, queries)
    mode.check(found.cell, [0, -1, -1, -1])
    mode.check(found.barycentric, [[0.5, 0, 0.5], nan, nan, nan])
    mode.check(find_containing_cells(flat, queries, tolerance=1e-6).cell, [0, 1, -1, -1])
    empty = mode.shard(square().slice_cells(torch.zeros(2, dtype=torch.bool)))
    mode.check(find_containing_cells(empty, queries.requires_grad_()).cell, [-1] * 4)


def test_bad_input_is_refused_on_every_rank(mode):
    mesh, queries = mode.shard(square()), mode.shard(random_normal(4, 3))
    broken = square()
    broken.points[3, 0] = math.nan
    cases = [
        ("shape", lambda: closest_points(mesh, queries[:, :2])),
        ("no cells", lambda: closest_points(mode.shard(Mesh(square().points)), queries)),
        ("finite", lambda: closest_points(mode.shard(broken), queries)),
        ("max_dist", lambda: signed_distance_field(mesh, queries, -1)),
        ("boundary", lambda: sdf(mode.shard(primitives.tetrahedral_box(1)), queries)),
        ("a Mesh", lambda: closest_points(mesh.points, queries)),
        ("3D", lambda: closest_points(Mesh(torch.eye(4), [[0, 1, 2]]), torch.eye(4))),
    ]
    for message, call in cases:
        with pytest.raises(MeshError, match=message):
            call()
