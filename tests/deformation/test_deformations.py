import math

import numpy as np
import pytest
import torch
from scipy.interpolate import BSpline, RBFInterpolator

from meshdp import Mesh, MeshError, primitives
from meshdp.deformation import lattice_box, lattice_points
from tests.calculus.meshes import F64, blob, check_derivatives, sheet, tensor, without_cells
from tests.harness.shapes import random_normal
from tests.poly.meshes import ball, bricks


def basis_of(u, n, basis):
    degree = {"bernstein": n - 1, "bspline": 3, "linear": 1}[basis]
    knots = np.arange(-degree, n + 1) / (n - degree)
    knots = knots.clip(0, 1) if basis == "bernstein" else knots
    return torch.from_numpy(BSpline.design_matrix(u.clamp(0, 1).numpy(), knots, degree).toarray())


def test_lattices_follow_their_bases(mode):
    cloud, controls = Mesh(random_normal(1500, 3) * 0.6), random_normal(4, 6, 5, 3, seed=1)
    cloud.points[:2] = tensor([[-1, -1, -1], [1, 0, 2]])
    origin, extent, weights = -torch.ones(3, **F64), tensor([2, 2, 3]), random_normal(1500, seed=2)
    u = (cloud.points - origin) / extent
    factors = weights * ((u >= 0) & (u <= 1)).all(1)
    for basis in ("bernstein", "bspline", "linear"):
        axes = [basis_of(x, n, basis) for x, n in zip(u.unbind(1), controls.shape)]
        leaf = controls.clone().requires_grad_()
        options = {"origin": origin, "extent": extent, "basis": basis, "point_weights": weights}
        moved = mode.shard(cloud).free_form_deform(leaf, **options).points
        moves = torch.einsum("pa,pb,pc,abcd,p->pd", *axes, controls, factors)
        mode.check(moved, cloud.points + moves)
        moved.backward(mode.shard(u))
        mode.check(leaf.grad, torch.einsum("pa,pb,pc,pd,p->abcd", *axes, u, factors))

        meshes = bricks(), ball().scale(1e-9), primitives.plane(2, 2), sheet()
        for mesh, others in zip(meshes, ([ball()], [], [], [])):
            n_dims, box = mesh.n_spatial_dims, lattice_box(*map(mode.shard, [mesh, *others]))
            matrix = random_normal(n_dims, n_dims)
            affine = lattice_points((5, 4, 6)[:n_dims], *box, basis).cpu() @ matrix
            moved = mode.shard(mesh).free_form_deform(
                affine, basis=basis, **(box._asdict() if others else {})
            )
            mode.check_mesh(moved, mesh.displace(mesh.points.double() @ matrix))
    rounded = mode.shard(Mesh(torch.tensor([[0.1], [0.3], [0.31]])))
    moved = rounded.free_form_deform([[1.0]], origin=[0.1], extent=0.2)
    mode.check(moved.points[:, 0], [1.1, 1.3, 0.31])
    assert mode.shard(without_cells(0)).free_form_deform(controls).n_points == 0


def test_radial_functions_interpolate(mode):
    mesh, moves = blob(3).translate([50, 0, 0]), random_normal(30, 3) * 0.1
    sharded, centres = mode.shard(mesh), mesh.points[:30]
    for smoothing in (0, 0.3):
        spline = RBFInterpolator(centres.numpy(), moves.numpy(), smoothing=smoothing)
        moved = sharded.radial_basis_function_deform(centres, moves, smoothing=smoothing)
        mode.check(mode.full(moved.points) - mesh.points, spline(mesh.points.numpy()), 1e-9)
    line = tensor([[0, 0, 0], [1, 1, 0], [2, 2, 0], [2, 2, 0]])
    moved = mode.shard(bricks()).radial_basis_function_deform(line, tensor([[1, 2, 3]] * 4))
    mode.check_mesh(moved, bricks().translate([1, 2, 3]))

    def wendland(points):
        q = ((points[:, None] - centres).norm(dim=2) / 0.4).clamp(max=1)
        return (1 - q) ** 4 * (4 * q + 1)

    expected = wendland(mesh.points) @ torch.linalg.solve(wendland(centres), moves)
    found = mode.full(sharded.morph(centres, moves, radius=0.4).points) - mesh.points
    mode.check(found, expected, 1e-11)
    mode.check(found[:30], moves, 1e-11)
    assert not found[expected == 0].any() and (expected == 0).any()
    mode.check_mesh(sharded.morph(centres[:0], moves[:0], radius=1), mesh)


def test_sobolev_and_shrinkwrap(mode):
    circle = primitives.circle(40, **F64)
    moved = mode.shard(circle).sobolev_deform(circle.points + 1, length_scale=2)
    mode.check(moved.points, 1.2 * circle.points + 1, 1e-8)
    moved = mode.shard(circle).sobolev_deform(circle.points, length_scale=0, fixed_points=[3])
    mode.check(moved.points, circle.points * (2 - (torch.arange(40) == 3).long())[:, None])

    sphere, solid = ball().scale(3), primitives.tetrahedral_box(2, **F64)
    low, high = solid.bounds
    for mesh, target in ((mode.shard(sphere), solid), (sphere.to(mode.device), mode.shard(solid))):
        mode.check(mesh.shrinkwrap(target).points, sphere.points.clamp(low, high))
    above = mode.shard(blob()).shrinkwrap(mode.shard(primitives.plane(2, 2, **F64)), offset=0.25)
    mode.check(above.points[:, 2], torch.full((42,), 0.25))


@pytest.mark.ranks(0, 3)
def test_derivatives(mode):
    def parts(field):
        return mode.full(field).to(mode.device) / 4

    def lattice(basis):
        return lambda m, x: m.free_form_deform(parts(x).view(4, 4, 2), basis=basis).points

    for basis in ("bernstein", "bspline"):
        check_derivatives(mode, lattice(basis), sheet(2), random_normal(16, 2), second=True)
    for deform in (
        lambda m, x: m.morph(x[:5], x[5:10], radius=x[10, 0] + 2),
        lambda m, x: m.radial_basis_function_deform(x[:6], x[6:], point_weights=x[:, 0]),
    ):
        check_derivatives(
            mode, lambda m, x, f=deform: f(m, parts(x)).points, blob(0), random_normal(12, 3), True
        )
    for deform in (
        lambda m, x: m.sobolev_deform(x, length_scale=0.4, fixed_points=[1]),
        lambda m, x: Mesh(x).shrinkwrap(m, offset=parts(x)[0, 0]),
    ):
        check_derivatives(
            mode, lambda m, x, f=deform: f(m, x).points, blob(0), random_normal(12, 3) / 3
        )


def test_bad_controls_are_named(mode):
    mesh, eye = mode.shard(blob(0)), torch.eye(3)
    for message, call in (
        (r"shape \(n, n, n, 3\)", lambda: mesh.free_form_deform(torch.zeros(2, 2, 3))),
        ("at least 4", lambda: mesh.free_form_deform(torch.zeros(3, 4, 4, 3), basis="bspline")),
        ("1 to 24", lambda: mesh.free_form_deform(torch.zeros(25, 2, 2, 3))),
        ("extent must be positive", lambda: mesh.free_form_deform(eye[None, None], extent=0)),
        ("must be finite", lambda: mesh.morph(eye, eye * math.nan, radius=1)),
        ("radius must be positive", lambda: mesh.morph(eye, eye, radius=0)),
        ("0 and 1 are in one place", lambda: mesh.morph(0 * eye, eye, radius=1)),
        ("nearly coincide", lambda: mesh.morph(eye, eye, radius=1e12)),
        ("limit is 10000", lambda: mesh.morph(*torch.zeros(2, 10_001, 3), radius=1)),
        ("point_weights", lambda: mesh.morph(eye, eye, radius=1, point_weights=mesh.points)),
        ("target must be", lambda: mesh.shrinkwrap(eye)),
        ("length_scale", lambda: mesh.sobolev_deform(mesh.points, length_scale=-1)),
    ):
        with pytest.raises(MeshError, match=message):
            call()
    if mode.ranks > 1:
        with pytest.raises(MeshError, match="disagree on control_displacements"):
            mesh.morph(eye, eye * mode.rank, radius=1)
