import math

import pytest
import torch

from meshdp import Mesh, MeshError, primitives
from meshdp.spatial import intersect_rays, signed_distance_field, winding_number
from tests.harness.shapes import random_normal, shuffled, square, tetrahedron_surface
from tests.spatial.reference import around, bumpy_torus, check_gradients, igl_winding

F64 = torch.float64


@pytest.mark.rounds("the winding number")
def test_open_surface(mode):
    mesh = mode.shard(tetrahedron_surface().slice_cells(torch.arange(3)))
    queries = mode.shard(torch.tensor([[0.2, 0.2, 0.2], [2, 2, 2], [math.nan, 0, 0]], dtype=F64))
    mode.check(winding_number(mesh, queries, tolerance=0), [0.83308, 0.11777, math.nan], 1e-5)
    found = signed_distance_field(mesh, queries, use_sign_winding_number=True)
    mode.check(found.distance, [-0.2, 2.03961, math.nan], 1e-5)
    empty = mesh.slice_cells(mode.shard(torch.zeros(3, dtype=torch.bool)))
    mode.check(winding_number(empty, queries), [0, 0, math.nan])


@pytest.mark.rounds("the winding number")
def test_winding_number_keeps_its_tolerance(mode):
    closed = bumpy_torus(64).repartition()
    holed = closed.slice_cells(closed.cell_centroids[:, 0] < 0.9)
    for dense in (Mesh.merge([closed, closed.translate((0.2, 0, 0))]), holed):
        queries = around(dense, 300)
        exact, mesh = igl_winding(dense, queries), mode.shard(dense)
        for tolerance in (1e-1, 1e-2, 1e-4, 0):
            found = winding_number(mesh, mode.shard(queries), tolerance=tolerance)
            mode.check(found, exact, max(tolerance, 1e-9), scale=1)


def test_sign_is_refined_near_one_half(mode):
    sphere = primitives.icosphere(4, dtype=F64)
    bowl = sphere.slice_cells(sphere.points[sphere.cells][..., 2].amin(1) < 0)
    queries = random_normal(200, 3) * torch.tensor([0.2, 0.2, 0.03])
    inside = igl_winding(bowl, queries) > 0.5
    assert 20 < inside.sum() < 180
    found = signed_distance_field(mode.shard(bowl), mode.shard(queries), None, True)
    mode.check(found.distance < 0, inside)


@pytest.mark.rounds("the winding number")
def test_winding_number_of_curves(mode):
    circle, queries = primitives.circle(500, dtype=F64), random_normal(200, 2)
    arc = circle.slice_cells(torch.arange(300))
    start, end = (
        torch.view_as_complex(arc.points[arc.cells[:, i]] - queries[:, None]) for i in (0, 1)
    )
    exact = (end / start).angle().sum(1) / math.tau
    for tolerance in (1e-2, 1e-12):
        found = winding_number(mode.shard(arc), mode.shard(queries), tolerance=tolerance)
        mode.check(found, exact, tolerance, scale=1)


def test_rays_against_brute_force(mode):
    dense = bumpy_torus(16)
    origins, directions = random_normal(300, 3) * 0.7, random_normal(300, 3, seed=1)
    a, b, c = dense.points[dense.cells].unbind(1)
    unit = (directions / directions.norm(dim=1, keepdim=True))[:, None]
    system = torch.stack(torch.broadcast_tensors(-unit, b - a, c - a), 3)
    t, u, v = torch.linalg.solve(system, origins[:, None] - a).unbind(2)
    for least, most in ((0, math.inf), (0.3, 1)):
        hits = (u >= 0) & (v >= 0) & (u + v <= 1) & (t >= least) & (t <= most)
        distance, cell = t.where(hits, math.inf).min(1)
        rays = mode.shard(origins), mode.shard(directions, variant=1)
        found = intersect_rays(mode.shard(dense), *rays, min_dist=least, max_dist=most)
        mode.check(found.distance, distance)
        mode.check(found.cell, cell.where(hits.any(1), -1))
        point = (origins + distance[:, None] * unit[:, 0]).where(hits.any(1)[:, None], math.nan)
        mode.check(found.point, point)
        weights = mode.full(found.barycentric)[..., None]
        mode.check((dense.points[dense.cells[cell]] * weights).sum(1), point)


def test_no_ray_slips_through_an_edge_or_a_vertex(mode):
    shapes = primitives.icosphere(2), primitives.box_surface(4, 2).translate((-1, -1, -1))
    for dense in (*shapes, primitives.circle(40), primitives.icosphere(2, dtype=F64)):
        dense = shuffled(dense)
        ends = dense.points[dense.cells].double()
        targets = torch.cat([dense.points.double(), (ends + ends.roll(1, 1)).flatten(0, 1) / 2])
        for shift in (0, 0.1):
            origin = torch.full_like(targets[0], shift)
            rays = origin.to(mode.device), mode.shard(targets - origin)
            found = intersect_rays(mode.shard(dense), *rays)
            mode.check(found.point, targets)
            mode.check(found.distance, (targets - origin).norm(dim=1))


def test_ray_ties_misses_and_bad_rays(mode):
    mesh, nan, inf = mode.shard(square()), math.nan, math.inf
    origins = [[0.5, 0.5, 2], [0.2, 0.7, -1], [3, 3, 1], [-1, 0.5, 0], [nan, 0, 0], [0.5, 0.5, 1]]
    directions = [[0, 0, -9], [0, 0, 1], [0, 0, -1], [1, 0, 0], [0, 0, 1], [0, 0, 0]]
    rays = [mode.leaf(torch.tensor(x, dtype=F64)) for x in (origins, directions)]
    found = intersect_rays(mesh, *rays)
    mode.check(found.distance, [2, 1, inf, inf, nan, nan])
    mode.check(found.cell, [0, 1, -1, -1, -1, -1])
    found.distance.sum().backward()
    mode.check(rays[0].grad, [[0, 0, 1.0], [0, 0, -1]] + [[0, 0, 0]] * 4)
    mode.check(intersect_rays(mode.shard(Mesh(square().points)), *rays).cell, [-1] * 6)
    with pytest.raises(MeshError, match="one shape"):
        intersect_rays(mesh, rays[0], torch.ones(2, 3, device=mode.device))


def test_ray_gradients(mode):
    for mesh in (primitives.icosphere(1, dtype=F64), primitives.circle(7, dtype=F64)):
        rays = [random_normal(9, mesh.n_spatial_dims, seed=s) * 0.2 for s in (1, 2)]

        def fn(p, origins, directions, cells=mesh.cells):
            return intersect_rays(Mesh(p, cells.to(p.device)), origins, directions)

        check_gradients(mode, fn, mesh.points, *rays)


@pytest.mark.rounds("the winding number")
def test_winding_gradients(mode):
    torus, circle = bumpy_torus(8), primitives.circle(9, dtype=F64)
    for closed in (torus, circle):
        cells = torch.cat([closed.cells[3:], closed.cells[4:5]])  # holes, and a cell twice over
        queries = random_normal(7, closed.n_spatial_dims)

        def fn(p, q, cells=cells):
            return (winding_number(Mesh(p, cells.to(p.device)), q, tolerance=0),)

        check_gradients(mode, fn, closed.points, queries)
    plain, dense = (circle.points.to(mode.device).clone().requires_grad_() for _ in range(2))
    fn(plain, mode.shard(queries))[0].sum().backward()
    fn(dense, queries.to(mode.device))[0].sum().backward()
    mode.check(plain.grad, dense.grad)
    queries = mode.leaf(queries)
    winding_number(mode.shard(circle), queries).sum().backward()
    mode.check(queries.grad, torch.zeros(7, 2))
