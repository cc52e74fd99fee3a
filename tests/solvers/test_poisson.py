import math

import igl
import pytest
import scipy.sparse as sp
import torch
from scipy.sparse.linalg import splu

import meshdp
from meshdp import Mesh, MeshError, primitives
from meshdp.boundaries import get_boundary_vertices
from meshdp.smoothing import smooth_implicit
from meshdp.solvers import solve_poisson
from tests.calculus.meshes import (
    F64,
    blob,
    check_derivatives,
    faulty,
    sheet,
    solid,
    wire,
    without_cells,
)
from tests.harness import real_mesh
from tests.harness.shapes import random_normal, shuffled
from tests.poly.meshes import bricks, polygons_2d


def direct(mesh, source, fixed, values, screening=0.0):
    """SciPy's solution, with libigl's stiffness."""
    masses, free = mesh.point_areas.numpy(), ~fixed.numpy()
    stiffness = -igl.cotmatrix(mesh.points.numpy(), mesh.cells.numpy())
    matrix = (stiffness + sp.diags(screening * masses)).tocsr()
    u = values.numpy() * ~free[:, None]
    load = masses[:, None] * source.numpy() - matrix @ u
    u[free] = splu(matrix[free][:, free].tocsc()).solve(load[free])
    return torch.from_numpy(u)


def test_solves_match_a_direct_solver(mode):
    for mesh, screening in ((blob(4).scale([1, 1, 0.05]), 0.0), (solid(7), 3.0)):
        source, values = (random_normal(mesh.n_points, 2, seed=seed) for seed in (1, 2))
        fixed = mesh.points[:, 0] > 0.95
        expected = direct(mesh, source, fixed, values, screening)
        mesh.point_data = {"f": source, "held": {"at": fixed}}
        values[~fixed] = torch.nan
        options = {"values": values, "screening": screening, "max_iterations": 40}
        sharded = mode.shard(mesh)
        mode.check(solve_poisson(sharded, "f", fixed=("held", "at"), **options), expected, 1e-7)
    with pytest.raises(MeshError, match=r"did not converge in 2 iterations.*residual is \d"):
        solve_poisson(sharded, "f", fixed=fixed, screening=screening, max_iterations=2)


@pytest.mark.ranks(0)
def test_slow_convergence_is_not_taken_for_accuracy(mode):
    mesh = primitives.rectangle(60, 60, **F64).transform([[1, 20], [0, 1]])
    expected = random_normal(mesh.n_points) + 30 * mesh.points[:, 0]
    u = solve_poisson(
        mode.shard(mesh), -mesh.laplacian(expected), fixed=[0], values=expected, rtol=1e-6
    )
    mode.check(u, expected, 1e-6)


def test_each_floating_part_has_mean_zero(mode):
    parts = [blob(2), *(blob(0).scale(0.5**k) for k in range(20)), faulty()]
    sizes = torch.tensor([part.n_points for part in parts[:-1]] + [3, 1, 1, 1, 1])
    mesh, part = Mesh.merge(parts), torch.repeat_interleave(sizes)
    source, areas = random_normal(mesh.n_points) + 2, mesh.point_areas

    def means(x):
        return (part.bincount(areas * x) / part.bincount(areas)).nan_to_num(0)[part]

    sharded, is_used = mode.shard(mesh), areas > 0
    u = mode.full(solve_poisson(sharded, source, rtol=1e-12))
    mode.check(-mesh.laplacian(u) * areas, (source - means(source)) * areas, 1e-9)
    mode.check(means(u) + u * ~is_used, 0 * u, 1e-12, scale=1)
    expected = u + torch.where(is_used, means(source), source) / 1e-18
    mode.check(solve_poisson(sharded, source, screening=1e-18), expected)
    mode.check(solve_poisson(sharded, 6, screening=2), torch.full_like(u, 3))
    for n in (0, 2):
        mode.check(solve_poisson(mode.shard(without_cells(n)), 1.0), torch.zeros(n))


def test_known_answers_on_every_kind_of_mesh(mode):
    for size in (1e-9, 1e9):
        line = shuffled(primitives.line(12, **F64)).scale(size)
        x = line.points[:, 0] - line.points[:, 0].min()
        u = solve_poisson(mode.shard(line), 2, fixed=[int(x.argmin()), int(x.argmax())])
        mode.check(u, x * (size - x), 1e-9)
    for mesh in (bricks(), polygons_2d(), sheet().to(torch.float32)):
        linear = mesh.points[:, None, :2] * torch.tensor([[1], [2j]])
        rim = get_boundary_vertices(mesh.split())[: mesh.n_points]
        u = solve_poisson(mode.shard(mesh), 0, fixed=rim, values=linear)
        assert u.dtype == linear.dtype
        mode.check(u, linear, 1e-6)
    mesh = mode.shard(sheet())
    for message, source, options in (
        ("source must be finite", math.nan, {}),
        ("values needs fixed", 0, {"values": 1}),
        ("screening", 0, {"screening": -1}),
        ("out of range", 0, {"fixed": [99]}),
        ("but values has", mesh.points, {"fixed": [0], "values": mesh.points[:, :1]}),
    ):
        with pytest.raises(MeshError, match=message):
            solve_poisson(mesh, source, **options)


@pytest.mark.ranks(0, 3)
def test_gradients_come_from_the_adjoint(mode):
    def held(mesh, field):
        return solve_poisson(mesh, field, fixed=[0, 5], values=field * field, screening=0.5)

    check_derivatives(mode, held, blob(), random_normal(42, 2), second=True)
    two = Mesh.merge([blob(0), blob(0)])
    check_derivatives(mode, solve_poisson, two, random_normal(24))
    check_derivatives(mode, lambda m, _: smooth_implicit(m, 0.3).points, wire())
    mesh = mode.shard(faulty())
    solve_poisson(mesh, mesh.points.requires_grad_(), screening=1).sum().backward()
    assert mesh.points.grad.isfinite().all()


def test_implicit_smoothing_damps_by_wavenumber(mode):
    circle = primitives.circle(300, **F64).translate([1e6, 0])
    smooth = smooth_implicit(mode.shard(circle), 0.5)
    mode.check(
        mode.full(smooth.points) - circle.points, (circle.points.mean(0) - circle.points) / 5, 1e-6
    )
    flat = primitives.plane(5, 5, **F64)
    bumpy = flat.displace(random_normal(36, 3) * torch.tensor([0, 0, 0.02]))
    rim = get_boundary_vertices(flat)
    rim[14] = True
    expected = direct(bumpy, bumpy.points / 0.04, rim, bumpy.points, 1 / 0.04)
    mode.check(smooth_implicit(mode.shard(bumpy), 0.2, fixed_points=[14]).points, expected, 1e-8)
    box = mode.shard(primitives.box_surface(2, **F64))
    mode.check_mesh(smooth_implicit(box, 1, preserve_features=True), box)
    mode.check_mesh(smooth_implicit(box, 0), box)
    mode.check_mesh(smooth_implicit(mode.shard(bricks()), 1), bricks(), 1e-8)


@pytest.mark.ranks(0, 3)
@pytest.mark.parametrize("name", ["cfd_su2_aircraft_surface.vtu", "openfoam_DTC_hull.stl.gz"])
def test_real_surfaces(mode, name):
    sharded = meshdp.read(real_mesh(name), mode.dm, fields=[], **F64).repartition()
    mesh = mode.full(sharded)
    source, fixed = mesh.points[:, 1:].cos(), mesh.points[:, 0] < mesh.points[:, 0].quantile(0.01)
    values = mesh.points[:, :2].clone()
    found = solve_poisson(sharded, source, fixed=fixed, values=values, max_iterations=40)
    mode.check(found, mode.once(lambda: direct(mesh, source, fixed, values)), 1e-7)
