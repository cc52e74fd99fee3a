from unittest import mock

import torch

from meshdp import primitives
from meshdp.spatial import (
    BVH,
    closest_points,
    intersect_rays,
    knn,
    radius_search,
    signed_distance_field,
    winding_number,
)
from tests.harness.shapes import random_normal
from tests.spatial.reference import around, bumpy_torus, igl_signed_distance, igl_winding


def test_the_tree_is_kept_refitted_and_rebuilt(mode):
    dense = bumpy_torus(40).repartition()
    mesh, queries = mode.shard(dense.clone()), around(dense, 100)
    bvh = BVH.from_mesh(mesh)
    closest_points(mesh, mode.shard(queries))
    assert BVH.from_mesh(mesh) is bvh
    mode.check(bvh.bounds, dense.bounds)

    mesh.points *= 2
    moved = mesh.rotate(0.7, (1, 2, 3))
    for result in (mesh, moved, mesh.replace(points=mesh.points.clone().requires_grad_())):
        refitted = BVH.from_mesh(result)
        assert refitted is not bvh and refitted._search.structure is bvh._search.structure
        expected, _ = igl_signed_distance(mode.full(result).detach(), queries)
        mode.check(signed_distance_field(result, mode.shard(queries)).distance, expected)

    scrambled = mesh.replace(points=mode.shard(random_normal(dense.n_points, 3)))
    assert mode.group.any(BVH.from_mesh(scrambled)._search.structure is not bvh._search.structure)
    expected, _ = igl_signed_distance(mode.full(scrambled), queries)
    mode.check(closest_points(scrambled, mode.shard(queries)).distance, expected.abs())


def test_queries_travel_in_chunks(mode):
    dense = bumpy_torus(12)
    queries = around(dense, 90)
    mesh, sharded = mode.shard(dense), mode.shard(queries)
    with mock.patch("meshdp.core.rows.visits.CHUNK_VALUES", 16 * 20):
        distance, _ = igl_signed_distance(dense, queries)
        mode.check(signed_distance_field(mesh, sharded).distance, distance)
        mode.check(
            winding_number(mesh, sharded), igl_winding(dense, queries), 1e-2, same_bits=False
        )
        rays = intersect_rays(mesh, sharded, -sharded)
        neighbors = knn(mesh.points, sharded, 3)
        lists = radius_search(mesh.points, sharded, 0.4).to_list()
    mode.check(rays.cell, intersect_rays(dense, queries, -queries).cell)
    mode.check(neighbors.indices, knn(dense.points, queries, 3).indices)
    assert lists == radius_search(dense.points, queries, 0.4).to_list()


def test_geometry_stays_where_it_is(mode):
    """1,000 queries, with gradients, cost under 5% of the bytes of 1M float32 triangles."""
    mesh = primitives.torus(n_major=1000, n_minor=500, device=mode.device, device_mesh=mode.dm)
    around_axis, around_tube = (torch.rand(2, 1000, generator=torch.manual_seed(0)) * 6.3).unbind()
    heights = torch.linspace(-0.02, 0.02, 1000)
    radius = 1 + (0.3 + heights) * around_tube.cos()
    xyz = (
        radius * around_axis.cos(),
        radius * around_axis.sin(),
        (0.3 + heights) * around_tube.sin(),
    )
    queries = mode.leaf(torch.stack(xyz, 1))
    BVH.from_mesh(mesh)
    for by_winding in (False, True):
        with mode.sends_at_most(0.05 * (mesh.n_points * 12 + mesh.n_cells * 24)):
            found = signed_distance_field(mesh, queries, None, by_winding)
            found.distance.sum().backward()
        mode.check(found.distance, heights, 2e-5, scale=1)
