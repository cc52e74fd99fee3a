import math
from unittest import mock

import pytest
import torch

from meshdp import MeshError, primitives
from meshdp.calculus import force_coefficients, q_criterion, surface_forces
from tests.poly.meshes import F64, bricks, warped

SLOPE = torch.tensor([[1.0, 2, 3], [-4, 5, 6], [7, 0, 9]], **F64)


@pytest.mark.parametrize("build", [bricks, lambda: warped(primitives.hexahedral_box(3, **F64))])
def test_least_squares_is_exact_for_a_linear_field(mode, build):
    mesh = mode.shard(build())
    for source, x in (("cells", mesh.cell_centroids), ("points", mesh.points)):
        u = (x[:, :, None] * SLOPE.to(mode.device)).sum(1)
        mode.check(mesh.gradient(u, data_source=source), SLOPE.expand(len(x), 3, 3))
        mode.check(mesh.divergence(u, data_source=source), [15.0] * len(x))
        mode.check(mesh.curl(u, data_source=source), [[6.0, 4, 6]] * len(x))
        mode.check(
            q_criterion(mesh, u, data_source=source),
            [(225 - float((SLOPE @ SLOPE).trace())) / 2] * len(x),
        )


def test_cells_whose_points_are_all_hubs_keep_their_face_neighbours(mode):
    mesh = mode.shard(warped(primitives.hexahedral_box(3, **F64)))
    u = (mesh.cell_centroids[:, :, None] * SLOPE.to(mode.device)).sum(1)
    with mock.patch("meshdp.calculus._cell_stencils._HUB", 0):
        mode.check(mesh.gradient(u, data_source="cells"), SLOPE.expand(27, 3, 3))


def test_green_gauss_is_exact_with_the_boundarys_values(mode):
    box = primitives.hexahedral_box((4, 3, 3), **F64)
    mesh = mode.shard(box.replace(points=box.points**2 @ SLOPE))
    u, walls = mesh.cell_centroids.sum(1), mesh.get_boundary_mesh().cell_centroids.sum(1)
    mode.check(mesh.gradient(u, "gauss", boundary_values=walls), torch.ones(36, 3))
    row = mode.shard(primitives.hexahedral_box((3, 1, 1), (3, 1, 1), **F64))
    x = row.cell_centroids[:, 0]
    mode.check(row.gradient(x, "gauss")[:, 0], [0.5, 1, 0.5])
    mode.check(row.gradient(x, "gauss", boundary_values=0)[:, 0], [1.0, 1, -2])
    with pytest.raises(MeshError, match="get_boundary_mesh"):
        row.gradient(x, "gauss", boundary_values=torch.zeros(3))


def test_a_surface_gradient_is_tangent(mode):
    mesh = mode.shard(primitives.polygon_sphere(3, **F64))
    normals = mode.full(mesh.cell_normals)
    expected = torch.tensor([0, 0, 1]) - normals * normals[:, 2:]
    for method, error in (("lsq", 0.02), ("gauss", 0.08)):
        mode.check(mesh.gradient(mesh.cell_centroids[:, 2], method), expected, error)


def test_a_mesh_one_cell_thick_has_no_slope_across(mode):
    mesh = mode.shard(primitives.hexahedral_box((5, 4, 1), (1, 1, 0.01)).rotate(0.0, axis="z"))
    for method in ("lsq", "gauss"):
        mode.check(mesh.gradient(mesh.cell_centroids[:, 0], method)[:, 2], [0.0] * 20, scale=1)
    mode.check(mesh.gradient(mesh.cell_centroids[:, 0]), [[1.0, 0, 0]] * 20)


def test_solid_rotation_has_vorticity_two_and_its_pieces_refuse(mode):
    mesh = primitives.hexahedral_box(8, device_mesh=mode.dm, **F64)
    x, y, z = mesh.cell_centroids.unbind(1)
    mesh.cell_data["U"] = torch.stack([-y, x, 0 * z], 1)
    mode.check(mesh.curl("U"), [[0, 0, 2.0]] * 512)
    for pieces in (mesh.split(), mesh.split().repartition()):
        with pytest.raises(MeshError, match="compute it first"):
            pieces.curl("U")


@pytest.mark.parametrize("is_flat", [False, True])
def test_the_pieces_of_a_cell_count_once_at_a_point(mode, is_flat):
    mesh = primitives.hexahedral_box(4, device_mesh=mode.dm, **F64)
    if is_flat:
        skin = mesh.get_boundary_mesh()
        mesh = skin.slice_cells(skin.cell_centroids[:, 2] == 0)
    mesh.cell_data["u"] = mesh.cell_centroids[:, 0]
    x = mode.full(mesh.points)
    is_inner = ((x > 0) & (x < 1))[:, :2].all(1) & (x[:, 2] == 0 if is_flat else True)
    for each in (mesh, mesh.split()):
        mode.check(
            mode.full(each.cell_data_to_point_data().point_data["u"])[is_inner], x[is_inner, 0]
        )


def test_integrals_and_fluxes(mode):
    mesh = primitives.polyhedral_box(3, (1, 2, 3), device_mesh=mode.dm, **F64)
    mode.check(mesh.integrate(mesh.points, "points"), [3.0, 6, 9])
    skin = mesh.get_boundary_mesh()
    mode.check(skin.integrate_flux(skin.points, "points"), 18.0)
    loads = surface_forces(skin, -skin.cell_centroids[:, 2], data_source="cells")
    mode.check(loads.force, [0, 0, 6.0])


def test_coefficients_and_patches(mode):
    mesh = primitives.stokes_sphere(4, polygons=True, device_mesh=mode.dm, **F64)
    mesh.cell_data["patch_id"] = (mesh.cell_centroids[:, 1] > 0.01).long() * 2
    mesh.patch_names = ["car_left", "inlet", "car_right"]
    loads = surface_forces(mesh, "pressure", "shear", center=[0, 0, -1])
    found = force_coefficients(loads, speed=2, reference_area=3, reference_length=0.5, density=0.5)
    mode.check(torch.stack(found), [2 * math.pi, 0, 0, 0, 4 * math.pi, 0], 2e-3)
    right = mesh.select_patches("*right")
    assert right.n_points < 0.6 * mesh.n_points and right.patch_names == mesh.patch_names
    mode.check(surface_forces(right, "pressure", "shear").force, loads.patch_force[2])
    assert mesh.select_patches(["car_*"]).n_cells == mesh.n_cells
    with pytest.raises(MeshError, match=r"no patch 'wing'.*car_left"):
        mesh.select_patches("wing")
    with pytest.raises(MeshError, match="speed must be positive"):
        force_coefficients(loads, speed=0, reference_area=1, reference_length=1)


def test_a_vector_gradient_on_many_simplices_goes_in_blocks(mode):
    mesh = mode.shard(warped(primitives.tetrahedral_box(3, **F64)))
    u = (mesh.cell_centroids[:, :, None] * SLOPE.to(mode.device)).sum(1).requires_grad_()
    with mock.patch.multiple("meshdp.calculus._cell_gradient", _MOST_KEPT=0, _BLOCK=3000):
        slopes = mesh.gradient(u)
    mode.check(slopes, SLOPE.expand(mesh.n_cells, 3, 3))
    (pull,) = torch.autograd.grad(slopes.sum(), u)
    mode.check((pull * u).sum(), slopes.sum(), same_bits=False)


def test_a_fit_on_very_many_cells_keeps_no_weights_and_has_the_same_bits(mode):
    layer = warped(primitives.hexahedral_box((5, 4, 1), **F64))
    for dense in (bricks(), layer, layer.get_boundary_mesh()):
        field = dense.cell_centroids.sin().flip(1)
        expected = dense.gradient(field, data_source="cells")
        with (
            mock.patch("meshdp.calculus._derivatives.MOST_KEPT", 0),
            mock.patch("meshdp.calculus._fit.RUN", 5),
            mock.patch("meshdp.calculus._finite_volume.fit_weights", side_effect=AssertionError),
        ):
            found = mode.shard(dense.clone()).gradient(mode.shard(field), data_source="cells")
        mode.check(found, expected, 0)
