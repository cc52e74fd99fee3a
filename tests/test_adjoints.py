"""A gradient from a kernel must equal that from the formula, which second derivatives use."""

import contextlib
from unittest import mock

import pytest
import torch

import meshdp
from meshdp import primitives, smoothing
from meshdp.core.kernels import Fused
from tests.poly.meshes import F64, ball, bricks, mixed, polygons_2d, warped


def crumpled():
    """With obtuse triangles, creases, a boundary, a baffle, a collapsed cell and an unused
    point."""
    mesh = warped(primitives.icosphere(1, **F64), 0.4)
    points = torch.cat([mesh.points, mesh.points[:4] + 3])
    more = torch.tensor([[42, 43, 44], [42, 44, 43], [0, 0, 5]])
    return meshdp.Mesh(points, torch.cat([mesh.cells[2:], more]))


def field(mesh):
    return (2 * mesh.points).sin()


ON_SURFACES = [
    lambda m: m.mean_curvature_vertices,
    *(
        lambda m, how=how: m.compute_point_normals(how)
        for how in ("angle_area", "angle", "area", "unweighted")
    ),
    lambda m: m.gradient(field(m), gradient_type="extrinsic"),
]
ON_SIMPLICES = [
    lambda m: m.gaussian_curvature_vertices,
    lambda m: m.point_areas,
    lambda m: m.laplacian(field(m)),
    lambda m: m.gradient(field(m), data_source="points"),
    lambda m: m.gradient(m.cell_areas, data_source="cells"),
    lambda m: smoothing.smooth_taubin(m, 2).points,
    lambda m: smoothing.smooth_field(m, field(m).repeat(1, 2)[:, :4], 3, data_source="points"),
]
ON_POLYTOPES = [
    lambda m: m.cell_areas,
    lambda m: m.cell_centroids,
    lambda m: m.gradient(m.cell_centroids.sin(), data_source="cells"),
]
CASES = {
    "surface": (crumpled, ON_SURFACES + ON_SIMPLICES),
    "plane": (lambda: warped(primitives.rectangle(3, 3, **F64), 0.2), ON_SIMPLICES),
    "volume": (lambda: warped(primitives.tetrahedral_box(2, **F64), 0.2), ON_SIMPLICES[2:]),
    "polygons": (ball, [*ON_POLYTOPES, lambda m: m.point_normals]),
    "concave": (lambda: warped(polygons_2d()), ON_POLYTOPES),
    "polyhedra": (lambda: bricks(2), ON_POLYTOPES),
    "hexahedra": (lambda: warped(primitives.hexahedral_box(5, **F64)), ON_POLYTOPES),
    "mixed": (lambda: warped(mixed()), ON_POLYTOPES),
}


@contextlib.contextmanager
def formulas_only():
    derivative = Fused.derivative
    with mock.patch.object(
        Fused,
        "derivative",
        lambda self, *args: derivative(
            Fused(self.formula, None, None, self.reads, self.writes), *args
        ),
    ):
        yield


@pytest.mark.ranks(0, 3)
@pytest.mark.parametrize("name", CASES)
def test_kernels_give_the_formulas_gradients(mode, name):
    build, quantities = CASES[name]
    dense = build().with_data({}, {})

    def gradient(mesh, quantity, create_graph):
        points = mesh.points.detach().requires_grad_()
        values = quantity(mesh.replace(points=points))
        seed = torch.randn(values.shape, generator=torch.Generator().manual_seed(0), **F64)
        return torch.autograd.grad(
            values, points, seed.to(values.device), create_graph=create_graph
        )[0]

    for quantity in quantities:
        with formulas_only():
            expected = gradient(dense, quantity, True)
        mode.check(gradient(mode.shard(dense), quantity, False), expected, 1e-9)
