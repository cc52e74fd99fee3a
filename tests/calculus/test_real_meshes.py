import math

import pytest
import torch

import meshdp
from meshdp.calculus import surface_forces
from meshdp.smoothing import smooth_laplacian
from tests.harness import facts, real_mesh

AIRCRAFT = "cfd_su2_aircraft_surface.vtu"


@pytest.mark.ranks(0, 2, 3, 4)
def test_aircraft(mode):
    mesh = meshdp.read(real_mesh(AIRCRAFT), mode.dm, fields=["Pressure_Coefficient"])
    force = surface_forces(mesh, "Pressure_Coefficient").force
    mode.check(force, facts(AIRCRAFT)["force_from_Pressure_Coefficient"], 1e-6)
    mode.check(
        mode.full(mesh.gaussian_curvature_vertices * mesh.point_areas).sum(), 4 * math.pi, 1e-5
    )
    # Its trailing edges and slivers must not amplify a slope, or tip it out of the surface.
    slopes = mesh.gradient(mesh.points)
    assert slopes.norm(dim=1).max() < 1 + 1e-5
    assert (slopes * mesh.point_normals[:, :, None]).sum(1).abs().max() < 1e-4


def test_linear_field_in_an_aerofoils_boundary_layer(mode):
    mesh = meshdp.read(real_mesh("su2_rae2822_hybrid2d.su2"), mode.dm)
    for shape in (mesh, mesh.to(torch.float32)):
        for field in (shape.points, shape.to(torch.float64).cell_centroids):
            mode.check(shape.gradient(field), torch.eye(2).expand(len(field), 2, 2))


@pytest.mark.ranks(4)
def test_warm_operators_send_under_a_tenth_of_the_field(mode):
    mesh = meshdp.read(real_mesh("openfoam_drivaer_body.obj.gz"), mode.dm).repartition()
    field = mesh.points[:, 0] ** 2
    for step, values in [
        (lambda: mesh.gradient(field), field),
        (lambda: mesh.laplacian(field), field),
        (lambda: smooth_laplacian(mesh, 1).points, mesh.points),
    ]:
        step()
        with mode.sends_at_most(0.1 * values.numel() * values.element_size()):
            result = step()
        assert result.isfinite().all()
