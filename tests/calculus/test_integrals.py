import math

import pytest
import torch

from meshdp import Mesh, MeshError, primitives
from meshdp.calculus import surface_forces
from tests.harness.shapes import TETRAHEDRON_AREA, mesh_of, square, tetrahedron_surface


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def outline():
    return mesh_of([[0, 0], [1, 0], [1, 1], [0, 1]], [[0, 1], [1, 2], [2, 3], [3, 0]])


def test_integrals_of_constant_and_linear_fields_are_exact(mode):
    mesh = mode.shard(square(cell_data={"a": {"n": torch.tensor([1, 4])}}))
    mode.check(mesh.integrate(("a", "n")), 2.5)
    mode.check(mesh.integrate(mesh.points), [0.5, 0.5, 0])
    mode.check(mesh.integrate(torch.ones(2, 2, 3, device=mode.device)), torch.ones(2, 3).double())
    mode.check(mesh.integrate(mesh.points[:, 0] * 1j), torch.tensor(0.5j, dtype=torch.complex128))
    solid = mode.shard(Mesh(tetrahedron_surface().points, [[0, 1, 2, 3]]))
    mode.check(solid.integrate(solid.points), [2, 3, 4])
    loop = mode.shard(outline())
    mode.check(loop.integrate(loop.points, "points"), [2, 2])
    small = mode.shard(tetrahedron_surface(torch.float32).scale(1e-9))
    area = small.integrate(torch.ones_like(small.cell_areas), "cells")
    assert area.dtype == torch.float32
    mode.check(area, TETRAHEDRON_AREA * 1e-18)
    empty = mode.shard(Mesh(torch.zeros(0, 3), torch.zeros(0, 3, dtype=torch.int64)))
    mode.check(empty.integrate(empty.points, "points"), [0.0, 0, 0])
    mode.check(surface_forces(empty, empty.cell_areas, data_source="cells").force, [0.0, 0, 0])


def test_nan_policies(mode):
    mesh = mode.shard(square())
    field = mode.leaf(tensor([[1, 2], [math.nan, 2], [1, 2], [1, 2]]))
    mode.check(mesh.integrate(field), [math.nan, 2])
    total = mesh.integrate(field, nan_policy="omit")
    mode.check(total, [0.5, 2])
    total[0].backward()
    mode.check(field.grad[:, 0], [1 / 6, 0, 1 / 6, 1 / 6])
    flow = mode.shard(tensor([[math.nan, 0, 1], [0, 0, 4]]))
    mode.check(mesh.integrate_flux(flow, nan_policy="omit"), 2.0)
    with pytest.raises(MeshError, match="1 NaN"):
        mesh.integrate(field, nan_policy="raise")


def test_flux_of_position_is_the_volume_and_has_its_gradient(mode):
    mesh = mode.shard(tetrahedron_surface())
    points = mesh.points.requires_grad_()
    flux = mesh.integrate_flux(points, "points")
    mode.check(flux, 12.0)
    flux.backward()
    mode.check(points.grad, [[-6, -4, -3], [6, 0, 0], [0, 4, 0], [0, 0, 3]])
    stress = mesh.cell_centroids[:, :, None] * tensor([1, 2]).to(mode.device)
    mode.check(mesh.integrate_flux(stress, "cells"), [12, 24])
    loop = mode.shard(outline())
    mode.check(loop.integrate_flux(loop.points, "points"), 2.0)


def test_buoyancy_acts_at_the_centre_of_volume(mode):
    mesh = mode.shard(tetrahedron_surface())
    pressure = (1e3 - mesh.points[:, 2]).requires_grad_()
    loads = surface_forces(mesh, pressure, data_source="points")
    mode.check(loads.force, [0, 0, 4], 1e-11)
    mode.check(loads.moment, [3, -2, 0], 1e-11)
    assert loads.patch_force.shape == loads.patch_moment.shape == (0, 3)
    loads.force[2].backward()
    mode.check(pressure.grad, [1, 0, 0, -1])
    centred = surface_forces(mesh, pressure, data_source="points", center=(0.5, 0.75, 1))
    mode.check(centred.moment, [0, 0, 0], scale=100)
    loop = mode.shard(outline())
    plane = surface_forces(loop, -loop.points[:, 1], data_source="points")
    mode.check(plane.force, [0, 1])
    mode.check(plane.moment, 0.5)


def test_patches_shear_and_conventions(mode):
    cell_data = {"p": tensor([3, 5]), "patch_id": torch.tensor([2, 0])}
    point_data = {"tau": tensor([[2, 0, 0]] * 4)}
    mesh = square(cell_data=cell_data, point_data=point_data, patch_names=list("abcd"))
    mesh = mode.shard(mesh)
    reference = tensor(1).to(mode.device).requires_grad_()
    loads = surface_forces(mesh, "p", "tau", reference_pressure=reference)
    mode.check(loads.force, [2, 0, -3])
    mode.check(loads.patch_force, [[1, 0, -2], [0, 0, 0], [1, 0, -1], [0, 0, 0]])
    mode.check(loads.patch_moment[0], [-4 / 3, 2 / 3, -2 / 3])
    mode.check(loads.patch_moment.sum(0), loads.moment)
    (loads.force[2] + loads.patch_force[0, 2]).backward()
    mode.check(reference.grad, 1.5)
    foam = mesh.replace(cells=mesh.cells.flip(1))
    same = surface_forces(
        foam, "p", -mesh.point_data["tau"], reference_pressure=1, convention="openfoam"
    )
    for ours, theirs in zip(loads, same):
        mode.check(ours, theirs)


def test_drag_converges_to_stokes_law(mode):
    for source in ("points", "cells"):
        errors = []
        for level in (2, 3):
            sphere = primitives.stokes_sphere(level, 2, 0.5, 3, data_source=source)
            loads = surface_forces(mode.shard(sphere), "pressure", "shear")
            errors.append(abs(loads.force[0].item() / (6 * math.pi * 0.5 * 2 * 3) - 1))
            mode.check(torch.cat([loads.force[1:], loads.moment]), [0.0] * 5, scale=50)
        assert errors[1] < 0.3 * errors[0] and errors[1] < 0.01


@pytest.mark.ranks(0, 3)
@pytest.mark.slow
def test_integrals_compile_whole(mode):
    cell_data = {"p": tensor([3, 5]), "patch_id": torch.tensor([1, 0])}
    mesh = mode.shard(square(cell_data=cell_data, patch_names=["a", "b"]))

    def loss(points):
        moved = mesh.replace(points=points)
        loads = surface_forces(moved, "p", points, reference_pressure=1, center=(1, 0, 0))
        totals = moved.integrate("p") + moved.integrate_flux(points + 1)
        return totals + loads.moment.sum() + loads.patch_force[0].sum()

    results = []
    for fn in (loss, torch.compile(loss, fullgraph=True, backend="aot_eager")):
        points = mesh.points.clone().requires_grad_()
        value = fn(points)
        results.append((value, *torch.autograd.grad(value, points)))
    for eager, compiled in zip(*results):
        mode.check(compiled, eager)


def test_bad_integrands_are_named(mode):
    mesh, surface = mode.shard(square()), mode.shard(tetrahedron_surface())
    x = mesh.points[:, 0]
    for message, call in {
        "no field 'q'": lambda: mesh.integrate("q"),
        "both points and cells": lambda: surface.integrate(surface.points),
        "nan_policy": lambda: mesh.integrate(x, nan_policy="skip"),
        "point cloud": lambda: Mesh(mesh.points).integrate(x),
        r"shape \(n, 3": lambda: mesh.integrate_flux(x),
        "codimension 1": lambda: Mesh(mesh.points[:, :2], mesh.cells).integrate_flux(x),
        "pressure must": lambda: surface_forces(mesh, mesh.points),
        "shear must": lambda: surface_forces(mesh, x, x),
        "center must": lambda: surface_forces(mesh, x, center=[0, 0]),
        "convention": lambda: surface_forces(mesh, x, convention="su2"),
    }.items():
        with pytest.raises(MeshError, match=message):
            call()


def test_the_winding_is_checked_again_when_points_come_together(mode):
    corners = torch.tensor([[0.0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]])
    shift = torch.tensor([[0.0, 0, 0]] * 3 + [[5.0, 0, 0]] * 3)
    apart = mode.shard(Mesh(corners + shift, [[0, 1, 2], [3, 4, 5]], cell_data={"p": [1.0, 1.0]}))
    mode.check(surface_forces(apart, "p").force, [0.0, 0, 0], scale=1)
    with pytest.raises(MeshError, match=r"wound|winding|orient"):
        surface_forces(apart.replace(points=apart.points - mode.shard(shift)), "p")
