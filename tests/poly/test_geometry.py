import copy
import pickle
from collections import Counter
from itertools import combinations
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st

import meshdp
from meshdp import MeshError, PolyMesh, primitives
from tests.poly.meshes import (
    F64,
    UNIT_CUBE,
    ball,
    bricks,
    faces_of_cells,
    fan,
    mixed,
    mixed_grid,
    polygons_2d,
    prism_faces,
    rows_of,
    solid,
    warped,
)


@pytest.mark.parametrize("build", [bricks, mixed, lambda: primitives.hexahedral_box(5, **F64)])
def test_solids_follow_the_finite_volume_rule(mode, build):
    dense = warped(build())
    volumes, centres = zip(*(solid(dense.points.numpy(), faces) for faces in faces_of_cells(dense)))
    mesh = mode.shard(dense)
    mode.check(mesh.cell_areas, np.array(volumes))
    mode.check(mesh.cell_centroids, np.array(centres))
    mode.check(mesh.get_boundary_mesh().enclosed_volume, sum(volumes))
    assert mesh.get_boundary_mesh().is_watertight() and not mesh.is_watertight()
    assert mesh.validate().is_valid


def test_polygons_are_exact_if_concave(mode):
    mesh = mode.shard(polygons_2d())
    mode.check(mesh.cell_areas, [7, 2, 1.5, 1.5])
    mode.check(mesh.cell_centroids, [[1.5, 9.5 / 7], [1.5, 2], [2, 10 / 3], [1, 11 / 3]])
    mode.check(mesh.cell_types, [7, 9, 7, 5])
    mode.check(mesh.get_boundary_mesh().cell_areas.sum(), 14.0)
    mode.check(mesh.point_areas.sum(), 12.0)
    mode.check(mesh.flip_normals().cell_areas, [7, 2, 1.5, 1.5])
    assert mesh.flip_normals().validate().n_inverted_cells == 4


def test_a_surface_has_area_vectors_and_normals(mode):
    dense = ball()
    loops = [cell.point_ids for cell in meshdp.io.to_pyvista(dense).cell]
    vectors = torch.tensor(np.array([fan(dense.points.numpy()[ids])[0] for ids in loops]))
    mesh = mode.shard(dense)
    mode.check(mesh.cell_normals * mesh.cell_areas[:, None], vectors)
    mode.check(mesh.flip_normals().cell_normals, -vectors / vectors.norm(dim=1, keepdim=True))
    mode.check(mesh.point_normals, dense.points, 0.1)
    assert mesh.is_watertight() and mesh.get_boundary_mesh().n_cells == 0


@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_scale_and_distance_change_nothing(mode, factor):
    dense = bricks(2)
    mesh = mode.shard(dense).scale(factor).translate([1000 * factor] * 3)
    mode.check(mesh.cell_areas / factor**3, dense.cell_areas, 1e-10)
    mode.check(mesh.quality_metrics["skewness"], dense.quality_metrics["skewness"], 1e-9)
    assert mesh.validate().is_valid


@pytest.mark.parametrize("build", [bricks, mixed, ball, polygons_2d])
def test_adjacencies_are_those_of_the_lists(mode, build):
    dense = build()
    data, mesh = meshdp.io.to_pyvista(dense), mode.shard(dense)
    corners = [set(cell.point_ids) for cell in data.cell]
    parts = [c.faces if dense.n_manifold_dims == 3 else c.edges for c in data.cell]
    sides = [{frozenset(side.point_ids) for side in own} for own in parts]
    edges = {frozenset(edge.point_ids) for cell in data.cell for edge in cell.edges}
    cells, points = range(dense.n_cells), range(dense.n_points)
    assert list(map(set, rows_of(mesh.get_cell_to_points_adjacency(), mode))) == corners
    assert rows_of(mesh.get_point_to_cells_adjacency(), mode) == [
        [c for c in cells if p in corners[c]] for p in points
    ]
    assert rows_of(mesh.get_cell_to_cells_adjacency(), mode) == [
        [b for b in cells if a != b and sides[a] & sides[b]] for a in cells
    ]
    assert rows_of(mesh.get_point_to_points_adjacency(), mode) == [
        [b for b in points if {a, b} in edges] for a in points
    ]
    uses = Counter(side for own in sides for side in own)
    assert mesh.get_facet_mesh().n_cells == len(uses)
    assert mesh.get_boundary_mesh().n_cells == list(uses.values()).count(1)
    assert mesh.to_edge_graph().n_cells == len(edges)
    assert mesh.to_dual_graph().n_cells == sum(bool(a & b) for a, b in combinations(sides, 2))
    assert mesh.to_point_cloud(point_source="cell_centroids").n_points == dense.n_cells


def test_conversions_are_vtks(mode):
    data, mesh = mixed_grid(), mode.shard(mixed())
    mode.check(mesh.cell_data_to_point_data().point_data["p"], data.ctp()["p"])
    mode.check(mesh.point_data_to_cell_data().cell_data["x"], data.ptc()["x"])


@pytest.mark.parametrize("build", [lambda: bricks(2), ball, polygons_2d])
def test_gradients_match_finite_differences(mode, build):
    dense = warped(build())
    values = dense.cell_centroids.sin().sum(1)

    def loss(mesh, field):
        slopes = [mesh.gradient(field, how, data_source="cells") for how in ("lsq", "gauss")]
        parts = mesh.cell_areas, mesh.cell_centroids, mesh.point_areas, *slopes
        more = mesh.split().cell_areas, mesh.integrate(mesh.points, "points")
        return sum(x.sin().double().sum() for x in (*parts, *more))

    mesh, field = mode.shard(dense), mode.leaf(values)
    points = mesh.points.detach().clone().requires_grad_()
    found = torch.autograd.grad(loss(mesh.replace(points=points), field), [points, field])
    step = 1e-6 * (warped(dense, 1, seed=5).points - dense.points)
    ends = [
        loss(dense.replace(points=dense.points + k * step), values + k * 1e-6 * values)
        for k in (1, -1)
    ]
    change = (mode.full(found[0]) * step).sum() + 1e-6 * (mode.full(found[1]) * values).sum()
    mode.check(change, (ends[0] - ends[1]) / 2, 1e-5)


@pytest.mark.parametrize("build", [bricks, mixed, ball])
def test_the_gradient_of_measures_is_the_same_in_runs_of_any_length(mode, build):
    def gradient(mesh):
        points = mesh.points.detach().clone().requires_grad_()
        moved = mesh.replace(points=points)
        loss = (moved.cell_areas[:, None] * moved.cell_centroids.sin()).sum()
        return torch.autograd.grad(loss, points)[0]

    expected = gradient(warped(build()))
    with mock.patch("meshdp.core.polytopes.sides._BLOCK", 1):
        found = gradient(mode.shard(warped(build())))
    mode.check(found, expected, 0 if mode.device.type == "cpu" else 1e-12)


@pytest.mark.parametrize("build", [bricks, mixed, ball])
def test_moves_and_copies_keep_the_cells(mode, build):
    dense = build()
    mesh = mode.shard(dense)
    for same in (
        mesh.clone(),
        copy.deepcopy(mesh),
        mesh.rebalance(),
        mesh.flip_normals().flip_normals(),
    ):
        mode.check_mesh(same, dense, 0)
    mode.check_mesh(pickle.loads(pickle.dumps(dense)), dense, 0)
    moved = mesh.repartition()
    mode.check(moved.cell_areas, dense.cell_areas[mode.full(moved.cell_data["source_cell"])])
    mode.check_mesh(moved.restore_order().with_data({}, {}), dense.with_data({}, {}), 0)
    mode.check(mesh.slice_cells([4, 0, 4]).cell_areas, dense.cell_areas[[4, 0, 4]])
    kept = mesh.slice_points(mesh.points[:, 0] > -0.1)
    is_kept = [dense.points[c.point_ids, 0].min() > -0.1 for c in meshdp.io.to_pyvista(dense).cell]
    mode.check(kept.cell_areas, dense.cell_areas[torch.tensor(is_kept)])
    mode.check(PolyMesh.merge([mesh, mesh.scale(-1.0)]).cell_areas, dense.cell_areas.repeat(2))
    if mode.dm:
        mode.check(
            PolyMesh.from_local(dense, mode.dm).cell_areas, dense.cell_areas.repeat(mode.ranks)
        )


def test_quality_is_checkmeshs(mode):
    box = primitives.hexahedral_box((3, 2, 2), (3, 2, 2), **F64)
    mode.check(mode.shard(box).quality_metrics["aspect_ratio"], [1.0] * 12)
    sheared = mode.shard(box).transform(torch.tensor([[1, 1, 0], [0, 1, 0], [0, 0, 1]], **F64))
    mode.check(sheared.quality_metrics["non_orthogonality"], [45.0] * 12)
    assert sheared.statistics["non_orthogonality_stats"].max == pytest.approx(45)
    mode.check(mode.shard(box).quality_metrics["skewness"], [0.0] * 12, scale=1)


def test_faults_are_counted(mode):
    box = primitives.hexahedral_box((3, 1, 1), **F64)
    twice = mode.shard(box).slice_cells([0, 1, 1]).validate()
    assert (twice.n_duplicate_cells, twice.n_nonmanifold_facets, twice.n_isolated_points) == (
        1,
        1,
        4,
    )
    flat = mode.shard(box.replace(points=box.points * torch.tensor([1, 1, 0])))
    assert flat.validate().n_degenerate_cells == 3
    points = flat.points.clone().requires_grad_()
    flat = flat.replace(points=points)
    (flat.cell_areas.sum() + flat.cell_centroids.sum()).backward()
    assert points.grad.isfinite().all() and flat.quality_metrics["skewness"].isfinite().all()


def test_a_mesh_with_no_cells_works(mode):
    mesh = mode.shard(bricks(2)).slice_cells([])
    assert (
        mesh.split().n_cells == mesh.get_boundary_mesh().n_cells == mesh.repartition().n_cells == 0
    )
    assert mesh.gradient(mesh.cell_areas, data_source="cells").shape == (0, 3)
    mode.check(mesh.integrate(mesh.points, "points"), [0.0] * 3)


def test_bad_input_is_named(mode):
    points, faces = mode.shard(torch.tensor(UNIT_CUBE)), prism_faces(4)
    for message, call in {
        "has 2 points": lambda: PolyMesh.from_polygons(points, [[0, 1, 2], [0, 1]]),
        "point id 8": lambda: PolyMesh.from_polygons(points, [[0, 1, 8]]),
        "as many owners": lambda: PolyMesh.from_faces(points, faces, [0] * 5, []),
        "cell 0 has 3 faces": lambda: PolyMesh.from_faces(points, faces, [0, 0, 0, 1, 1, 1], []),
        r"split\(\)": lambda: mode.shard(ball()).cells,
        "from_polygons": lambda: PolyMesh(points, torch.tensor(faces)),
    }.items():
        with pytest.raises(MeshError, match=message):
            call()


def test_random_boxes_fill_their_space(mode):
    @settings(max_examples=8, derandomize=True, deadline=None, database=None)
    @given(st.tuples(*[st.integers(1, 3)] * 3), st.integers(0, 99))
    def check(steps, seed):
        dense = warped(primitives.polyhedral_box(steps, **F64), 0.04, seed)
        order = torch.randperm(dense.n_cells, generator=torch.Generator().manual_seed(seed))
        mesh = mode.shard(dense.slice_cells(order), variant=seed)
        skin = mesh.get_boundary_mesh()
        mode.check(mesh.cell_areas.sum(), skin.enclosed_volume, same_bits=False)
        pieces = mesh.split()
        assert pieces.validate().is_valid
        assert pieces.get_boundary_mesh().n_cells == 2 * skin.n_cells

    check()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_results_that_share_their_measures_have_their_own_backward_passes(mode, dtype):
    box = primitives.polyhedral_box(2, 2.0, dtype=dtype)
    mesh = mode.shard(box.replace(points=box.points.clone()))
    points = mesh.points.requires_grad_()
    volume, height = (
        mesh.integrate(1 + 0 * mesh.cell_areas.detach()),
        mesh.integrate(mesh.cell_centroids[:, 2]),
    )
    for value, degree, expected in ((volume, 3, 8), (height, 4, 8), (mesh.cell_areas.sum(), 3, 8)):
        (gradient,) = torch.autograd.grad(value, points)
        mode.check((mode.full(gradient) * box.points).sum(), float(degree * expected))
    with torch.no_grad():
        points.mul_(2)
        assert not mesh.cell_areas.requires_grad
    (gradient,) = torch.autograd.grad(mesh.cell_areas.sum(), points)
    mode.check((mode.full(gradient) * 2 * box.points).sum(), 3 * 64.0)
    assert not mesh.replace(points=points.requires_grad_(False)).cell_areas.requires_grad
