import igl
import numpy as np
import pytest
import torch

from meshdp import Mesh, MeshError, primitives
from meshdp.calculus import exterior_derivative, hodge_star, simplices
from tests.calculus.meshes import (
    F64,
    blob,
    check_derivatives,
    embedded,
    faulty,
    sheet,
    solid,
    tensor,
    wire,
)
from tests.harness.shapes import random_normal, shuffled, square


def test_laplacian_is_libigls_cotangent_matrix_over_its_mass_matrix(mode):
    fan = shuffled(primitives.uv_sphere(n_theta=3, n_phi=40, **F64))  # poles have long rows
    for dense in (blob(2), sheet(), solid(3), fan):
        points, cells = dense.points.numpy(), dense.cells.numpy()
        kind = (
            igl.MASSMATRIX_TYPE_VORONOI if cells.shape[1] == 3 else igl.MASSMATRIX_TYPE_BARYCENTRIC
        )
        field = random_normal(dense.n_points, 2)
        mass = igl.massmatrix(points, cells, kind).diagonal()
        expected = torch.from_numpy(igl.cotmatrix(points, cells) @ field.numpy() / mass[:, None])
        for shape in (dense, embedded(dense, 4)[0]):  # the kernel, and the formula
            mode.check(mode.shard(shape).laplacian(mode.shard(field)), expected, 1e-11)


def test_dec_gradient_is_the_mean_of_libigls_cell_gradients(mode):
    dense, field = blob(), random_normal(42)
    on_cells = igl.grad(dense.points.numpy(), dense.cells.numpy()) @ field.numpy()
    averaged = dense.with_data(cell_data={"g": torch.from_numpy(np.reshape(on_cells, (3, -1)).T)})
    expected = averaged.cell_data_to_point_data(weighting="area").point_data["g"]
    mode.check(mode.shard(dense).gradient(mode.shard(field), "dec", "extrinsic"), expected)


def test_laplacian_converges_and_is_exact_on_quadratics(mode):
    errors = []
    for level in (2, 3):
        mesh = mode.shard(primitives.icosphere(level, **F64))
        harmonic = mesh.points[:, 0] * mesh.points[:, 1]
        errors.append((mesh.laplacian(harmonic) + 6 * harmonic).abs().mean().item())
    assert errors[1] < 0.4 * errors[0] < 0.03
    curve = mode.shard(Mesh(tensor([[0], [1], [3], [3.5]]), [[0, 1], [1, 2], [2, 3]]))
    mode.check(curve.laplacian(curve.points[:, 0] ** 2)[1:3], [2, 2])
    layer = mode.shard(primitives.rectangle(2, 2, **F64).scale([1, 1e-5]).to(torch.float32))
    mode.check(layer.laplacian(layer.points[:, 0] ** 2)[4], 2.0)


def test_laplacian_is_differentiable(mode):
    for mesh, second in [(blob(), True), (solid(), False), (wire(), False)]:
        check_derivatives(mode, Mesh.laplacian, mesh, random_normal(mesh.n_points), second)


def test_exterior_derivative_on_a_square(mode):
    mesh = mode.shard(square())
    mode.check(simplices(mesh, 1), [[0, 1], [0, 2], [0, 3], [1, 2], [2, 3]])
    mode.check(exterior_derivative(mesh, mode.shard(torch.tensor([1, 2, 4, 8]))), [1, 3, 7, 2, 4])
    mode.check(exterior_derivative(mesh, mode.shard(tensor([1, 2, 4, 8, 16])), 1), [7, 14])
    mode.check(hodge_star(mesh, mode.shard(tensor([2] * 5)), 1), [1, 0, 1, 1, 1])
    mode.check(hodge_star(mesh, mode.shard(tensor([2] * 5)), 1, inverse=True), [4, 0, 4, 4, 4])
    mode.check(hodge_star(mesh, mode.shard(tensor([1, 3])), 2), [2, 6])
    for message, call in {
        "degree must be from 0 to 1": lambda: exterior_derivative(mesh, mesh.cell_areas, 2),
        "1-form on this mesh has 5 rows": lambda: hodge_star(mesh, mesh.points, 1),
    }.items():
        with pytest.raises(MeshError, match=message):
            call()


def test_d_of_d_is_zero_and_the_transpose_is_adjoint(mode):
    for dense in (blob(), solid(), faulty()):
        mesh = mode.shard(dense)
        for degree in range(mesh.n_manifold_dims):
            form = mode.shard((100 * random_normal(len(simplices(mesh, degree)), 2)).long())
            derivative = exterior_derivative(mesh, form, degree)
            back = exterior_derivative(mesh, derivative, degree, transpose=True)
            assert (back * form).sum() == derivative.square().sum() > 0
            if degree + 1 < mesh.n_manifold_dims:
                assert not exterior_derivative(mesh, derivative, degree + 1).any()


def test_stars_and_derivatives_compose_to_the_laplacian(mode):
    def composed(mesh, field):
        flux = hodge_star(mesh, exterior_derivative(mesh, field), 1)
        return -hodge_star(mesh, exterior_derivative(mesh, flux, transpose=True), inverse=True)

    for dense in (wire(), blob(), solid()):
        mesh, field = mode.shard(dense), random_normal(dense.n_points, 2)
        mode.check(composed(mesh, mode.shard(field)), dense.laplacian(field))
    check_derivatives(mode, composed, blob(), random_normal(42))


def test_fluxes_through_the_faces_of_tetrahedra(mode):
    mesh = mode.shard(solid())
    a, b, c = mesh.points[simplices(mesh, 2)].unbind(1)
    areas = torch.linalg.cross(b - a, c - a) / 2
    outflow = exterior_derivative(mesh, (areas * (a + b + c) / 3).sum(1), 2)
    mode.check(hodge_star(mesh, outflow, 3), [3.0] * 48)
    # The faces and their dual edges make double pyramids that fill the solid.
    sizes = areas.norm(dim=1)
    mode.check(
        mode.full(hodge_star(mesh, sizes, 2) * sizes).sum() / 3, mode.full(mesh.cell_areas).sum()
    )
    corner = mode.shard(Mesh(torch.eye(4, **F64)[:, 1:], [[0, 1, 2, 3]]))
    mode.check(hodge_star(corner, mode.shard(tensor([1] * 4)), 2), [1, 1, 1, -1 / 3])


@pytest.mark.ranks(0, 2)
def test_threads_do_not_change_a_bit(mode):
    dense = primitives.torus(n_major=300, n_minor=120)  # enough cells to be split
    results, threads = [], torch.get_num_threads()
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            mesh, field = mode.shard(dense.clone()), mode.leaf(dense.points[:, 0])
            derivatives = [mesh.gradient(field), mesh.gradient(field, "dec"), mesh.laplacian(field)]
            pulled_back = torch.autograd.grad(derivatives[0], field, mesh.points)
            curvatures = mesh.mean_curvature_vertices, mesh.gaussian_curvature_vertices
            results.append([*derivatives, *pulled_back, *curvatures])
    finally:
        torch.set_num_threads(threads)
    assert all(torch.equal(one, two) for one, two in zip(*results))
