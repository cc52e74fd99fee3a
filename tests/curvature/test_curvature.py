import math

import igl
import pytest
import torch

from meshdp import Mesh, MeshError, primitives
from meshdp.core.tensor import total
from tests.calculus.meshes import (
    F64,
    blob,
    check_derivatives,
    embedded,
    faulty,
    jittered,
    loop,
    sheet,
    solid,
    wire,
    without_cells,
)
from tests.harness.shapes import mesh_of, shuffled, square, tetrahedron_surface


def total_curvature(mesh):
    return total(mesh.gaussian_curvature_vertices * mesh.point_areas)


def test_curvatures_match_libigl(mode):
    dense = blob(2)
    points, cells = dense.points.numpy(), dense.cells.numpy()
    mass = torch.from_numpy(igl.massmatrix(points, cells, igl.MASSMATRIX_TYPE_VORONOI).diagonal())
    defects = torch.from_numpy(igl.gaussian_curvature(points, cells)).flatten()
    vectors = -torch.from_numpy(igl.cotmatrix(points, cells) @ points) / (2 * mass[:, None])
    mesh, lifted = mode.shard(dense), mode.shard(embedded(dense, 4)[0])
    for shape in (mesh, lifted):
        mode.check(shape.gaussian_curvature_vertices, defects / mass, 1e-11)
    mode.check(mesh.mean_curvature_vertices, (vectors * dense.point_normals).sum(1))
    mode.check(lifted.mean_curvature_vertices, vectors.norm(dim=1))


def test_gauss_bonnet(mode):
    torus = jittered(primitives.torus(n_major=9, n_minor=6, **F64), 0.02)
    strip = primitives.mobius_strip(n_around=12, n_across=2, **F64)
    bumpy = jittered(primitives.plane(4, 3, **F64), 0.03)
    pinched = blob()
    pinched.points[pinched.cells[0, 0]] = pinched.points[pinched.cells[0, 1]].clone()
    padded = Mesh(blob().points, torch.cat([blob().cells, torch.tensor([[0, 0, 0]])]))
    shapes = [(blob(), 2), (torus, 0), (strip, 0), (bumpy, 1), (sheet(), 1), (pinched, 2)]
    for dense, euler in [*shapes, (embedded(pinched, 4)[0], 2), (padded, 2)]:
        mesh = mode.shard(dense)
        mode.check(total_curvature(mesh), 2 * math.pi * euler, scale=10)
        mode.check(
            mesh.integrate(mesh.gaussian_curvature_cells, "cells"), 2 * math.pi * euler, scale=10
        )
    mode.check(mode.shard(square()).gaussian_curvature_vertices, [2 * math.pi] * 4)


def test_curvatures_converge_on_a_torus(mode):
    errors = []
    for n in (12, 24):
        mesh = mode.shard(shuffled(primitives.torus(1, 0.4, 2 * n, n, **F64)))
        radius = mesh.points[:, :2].norm(dim=1)
        around = (radius - 1) / 0.4 / radius
        found = mesh.mean_curvature_vertices, mesh.gaussian_curvature_vertices
        exact = (2.5 + around) / 2, 2.5 * around
        errors.append([(a - b).abs().max().item() for a, b in zip(found, exact)])
    for coarse, fine in zip(*errors):
        assert fine < 0.3 * coarse and fine < 0.05


def test_signs_scales_and_float32(mode):
    sphere = primitives.icosphere(2)
    for radius in (1e-9, 1, 1e9):
        mesh = mode.shard(sphere.scale(radius))
        assert mesh.mean_curvature_vertices.dtype == torch.float32
        mode.check(mesh.mean_curvature_vertices, [1 / radius] * 162, 1e-3)
        mode.check(mesh.gaussian_curvature_vertices, [radius**-2] * 162, 0.03)
        mode.check(mesh.gaussian_curvature_cells, [radius**-2] * 320, 0.03)
    inward = mode.shard(Mesh(sphere.points, sphere.cells.flip(1)))
    mode.check(inward.mean_curvature_vertices, [-1.0] * 162, 1e-3)
    flat = mode.shard(embedded(sheet(), 3)[0])
    mode.check(flat.mean_curvature_vertices, [0.0] * 25, scale=10)


def test_curves_and_solids(mode):
    circle = shuffled(primitives.circle(20, 2, **F64))
    for sign, cells in ((1, circle.cells), (-1, circle.cells.flip(1))):
        mesh = mode.shard(Mesh(circle.points, cells))
        mode.check(mesh.mean_curvature_vertices, [sign / 2] * 20)
        mode.check(total_curvature(mesh), sign * 2 * math.pi)
    dart = mesh_of([[0, 0], [2, 1], [4, 0], [2, 3]], [[0, 1], [1, 2], [2, 3], [3, 0]])
    mode.check(total_curvature(mode.shard(dart)), 2 * math.pi)
    helix = mode.shard(primitives.helix(60, 1, 2 * math.pi, 1, **F64))
    for found in (helix.mean_curvature_vertices, helix.gaussian_curvature_vertices):
        mode.check(found, [0] + [0.5] * 59 + [0], 2e-3)
    box = mode.shard(primitives.tetrahedral_box(2, **F64))
    mode.check(box.gaussian_curvature_vertices[13], 0.0, scale=100)
    with pytest.raises(MeshError, match="fills its space"):
        box.mean_curvature_vertices  # noqa: B018
    with pytest.raises(MeshError, match="0D cells"):
        Mesh(box.points).gaussian_curvature_vertices  # noqa: B018


def curvatures(mesh, _=None):
    mean = [mesh.mean_curvature_vertices] if mesh.codimension else []
    return torch.cat([*mean, mesh.gaussian_curvature_vertices, mesh.gaussian_curvature_cells])


def test_curvatures_are_differentiable(mode):
    for mesh, second in [(blob(), True), (loop(), False), (wire(), False), (solid(), False)]:
        check_derivatives(mode, curvatures, mesh, second=second)


def test_degenerate_meshes_and_stale_caches(mode):
    straight = mesh_of([[0, 0], [1, 0], [1, 0], [2, 0], [3, 0]], [[0, 1], [1, 2], [2, 3], [3, 4]])
    for dense in (faulty(), straight, without_cells(2), without_cells(0)):
        mesh = mode.shard(dense)
        points = mesh.points.requires_grad_()
        found = curvatures(mesh)
        found.square().sum().backward()
        assert found.isfinite().all() and points.grad.isfinite().all()
    mesh = mode.shard(tetrahedron_surface())
    before = mesh.mean_curvature_vertices, mesh.gaussian_curvature_cells
    mesh.points *= 2
    mode.check(mesh.mean_curvature_vertices, before[0] / 2)
    mode.check(mesh.gaussian_curvature_cells, before[1] / 4)
