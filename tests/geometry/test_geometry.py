"""Measures and normals: known answers, libigl, and each kernel against its formula."""

import math

import igl
import pytest
import torch

from meshdp import Mesh, primitives
from meshdp.core.simplices import formulas as simplex
from tests.harness.shapes import (
    TETRAHEDRON_AREA,
    mesh_of,
    random_normal,
    shuffled,
    tetrahedron_surface,
)

WEIGHTINGS = {"angle_area": (1, 1), "angle": (1, 0), "area": (0, 1), "unweighted": (0, 0)}


def bumpy(mesh):
    return shuffled(mesh.to(torch.float64).displace(0.05 * random_normal(mesh.n_points, 3)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_tetrahedron_at_any_scale(mode, dtype):
    slope = [x / math.sqrt(61) for x in (6, 4, 3)]
    for scale in (1, 1e-9, 1e9):
        mesh = mode.shard(tetrahedron_surface(dtype).scale(scale))
        assert mesh.cell_areas.dtype == mesh.point_normals.dtype == mesh.point_areas.dtype == dtype
        mode.check(mesh.cell_areas / scale**2, [3, 4, 6, math.sqrt(61)])
        mode.check(mesh.cell_normals, [[0, 0, -1], [0, -1, 0], [-1, 0, 0], slope])
        mode.check(mesh.cell_centroids[3] / scale, [2 / 3, 1, 4 / 3])
        mode.check(mode.full(mesh.point_areas).sum(), TETRAHEDRON_AREA * scale**2)
        mode.check(mesh.enclosed_volume, 4 * scale**3)
        mode.check(mesh.compute_point_normals("angle")[0], [-(3**-0.5)] * 3)
        mode.check(mesh.replace(cells=[[0, 2, 1, 3]]).cell_areas, [4 * scale**3])


def test_far_from_the_origin_and_slivers(mode):
    far = mode.shard(tetrahedron_surface().translate([1e9, -4.75e6, 1e12]))
    mode.check(far.enclosed_volume, 4.0)
    mode.check(far.point_areas.sum(), TETRAHEDRON_AREA)
    for extra in ([], [0], [0, 0]):
        corners = [[0, 0, *extra], [1, 1, *extra], [0.5, 0.5 + 2**-22, *extra]]
        mode.check(mode.shard(mesh_of(corners, [[0, 1, 2]], torch.float32)).cell_areas, [2.0**-23])


def test_other_dimensions(mode):
    outline = mode.shard(
        mesh_of([[0, 0], [1, 0], [1, 1], [0, 1]], [[0, 1], [1, 2], [2, 3], [3, 0]])
    )
    mode.check(outline.cell_normals, [[0.0, -1], [1, 0], [0, 1], [-1, 0]])
    mode.check(outline.point_normals, (outline.points - 0.5) * math.sqrt(2))
    mode.check(outline.enclosed_volume, 1.0)
    mode.check(outline.point_areas, [1.0] * 4)
    points = torch.cat([torch.zeros(1, 4), torch.diag(torch.tensor([1.0, 2, 3, 4]))]).double()
    facets = [[1, 2, 3, 4], [0, 3, 2, 4], [0, 1, 3, 4], [0, 2, 1, 4], [0, 1, 2, 3]]
    mode.check(mode.shard(Mesh(points, [[0, 1, 2, 3, 4]])).cell_areas, [1.0])
    shell = mode.shard(Mesh(points, facets))
    mode.check(shell.enclosed_volume, 1.0)
    mode.check(shell.point_normals[0], -torch.tensor([12.0, 6, 4, 3]).double() / math.sqrt(205))
    mode.check(mode.shard(Mesh(points, [[0, 2, 4]])).cell_areas, [4.0])
    with pytest.raises(ValueError, match="codimension 1"):
        mode.shard(Mesh(points, [[0, 1]])).compute_point_normals()


def test_degenerate_cells_and_empty_meshes_stay_finite(mode):
    flat = mesh_of([[0, 0, 0], [1, 0, 0], [0, 1, 0], [2, 0, 0]], [[0, 1, 2], [0, 3, 1]])
    mesh = mode.shard(flat)
    mode.check(mesh.cell_areas, [0.5, 0])
    mode.check(mesh.point_normals, [[0.0, 0, 1]] * 3 + [[0, 0, 0]])
    for dense in (
        flat,
        flat.replace(cells=[[1, 1, 1], [0, 0, 2]]),
        flat.slice_cells([]),
        flat.slice_points([]),
    ):
        mesh = mode.shard(dense.clone())
        x = mesh.points.requires_grad_()
        values = (mesh.cell_areas, mesh.cell_normals, mesh.point_normals, mesh.point_areas)
        loss = sum((y + 1).square().sum() for y in (*values, mesh.enclosed_volume, mesh.bounds))
        (first,) = torch.autograd.grad(loss, x, create_graph=True)
        (second,) = torch.autograd.grad(first.square().sum(), x)
        assert loss.isfinite() and first.isfinite().all() and second.isfinite().all()


def test_against_libigl(mode):
    dense = bumpy(primitives.icosphere(2))
    mesh, v, f = mode.shard(dense), dense.points.numpy(), dense.cells.numpy()
    mode.check(mesh.cell_areas, igl.doublearea(v, f) / 2)
    mode.check(
        mesh.point_areas, igl.massmatrix(v, f, igl.MASSMATRIX_TYPE_VORONOI).diagonal(), 1e-11
    )
    for ours, theirs in (("area", "AREA"), ("angle", "ANGLE"), ("unweighted", "UNIFORM")):
        weighting = getattr(igl, f"PER_VERTEX_NORMALS_WEIGHTING_TYPE_{theirs}")
        mode.check(mesh.compute_point_normals(ours), igl.per_vertex_normals(v, f, weighting))


def summed(parts, mesh):
    sums = parts.new_zeros(mesh.n_points, *parts.shape[2:])
    return sums.index_add(0, mesh.cells.reshape(-1), parts.flatten(0, 1))


@pytest.mark.parametrize("shape", ["triangles", "tetrahedra"])
def test_kernels_match_their_formulas_to_second_order(mode, shape):
    dense = bumpy(
        primitives.icosphere(1) if shape == "triangles" else primitives.tetrahedral_box(2)
    )
    mesh, single = mode.shard(dense.clone()), mode.shard(dense.to(torch.float32))
    x, leaf = dense.points.requires_grad_(), mesh.points.requires_grad_()
    corners = x[dense.cells]
    cases = [
        (lambda m: m.cell_areas, simplex.measure(corners)),
        (lambda m: m.cell_centroids, corners.mean(1)),
        (lambda m: m.point_areas, summed(simplex.corner_areas(corners), dense)),
    ]
    if shape == "triangles":
        cases.append((lambda m: m.cell_normals, simplex.normal(corners)))
        for name, flags in WEIGHTINGS.items():
            sums = summed(simplex.corner_normals(corners, *flags), dense)
            cases.append((lambda m, name=name: m.compute_point_normals(name), simplex.unit(sums)))
    for quantity, expected in cases:
        mode.check(quantity(single), expected)
        results = []
        for y, variable in ((quantity(mesh), leaf), (expected, x)):
            (first,) = torch.autograd.grad((y + 1).sin().sum(), variable, create_graph=True)
            results.append(
                (y, first, *torch.autograd.grad(first.square().sum(), variable, retain_graph=True))
            )
        for ours, theirs in zip(*results):
            mode.check(ours, theirs, 1e-11)


def test_threads_do_not_change_a_bit():
    dense, results, threads = (
        bumpy(primitives.torus(n_major=200, n_minor=150)),
        [],
        torch.get_num_threads(),
    )
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            mesh = dense.clone()
            results.append((mesh.cell_areas, mesh.point_normals, mesh.point_areas))
    finally:
        torch.set_num_threads(threads)
    assert all(map(torch.equal, *results))
