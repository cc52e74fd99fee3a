"""A real OpenFOAM result, against the solver's own answers."""

import json

import pytest
import pyvista
import torch

import meshdp
from meshdp import calculus
from tests.harness.real_meshes import real_mesh

pytestmark = pytest.mark.ranks(0, 3)


def answers():
    return json.loads(real_mesh("ahmed/answers.json").read_text())


def test_the_volume_has_the_solvers_geometry_and_derivatives(mode):
    path, known = real_mesh("ahmed/vtk/case_150/internal.vtu"), answers()
    mesh = mode.shard(meshdp.read(path, split=False))
    fields, is_inner = mesh.cell_data, ~meshdp.boundaries.get_boundary_cells(mesh)
    mode.check(mesh.cell_areas / fields["V"], torch.ones(mesh.n_cells), 1e-5)
    mode.check(mesh.cell_centroids, fields["C"], 2e-7)
    mode.check(mesh.gradient("p", "gauss")[is_inner], fields["grad(p)"][is_inner], 5e-6)
    mode.check(mesh.curl("U", "gauss")[is_inner], fields["vorticity"][is_inner], 5e-6)
    mode.check(calculus.q_criterion(mesh, "U", "gauss")[is_inner], fields["Q"][is_inner], 5e-6)
    assert mesh.get_facet_mesh().n_cells == known["n_faces"]
    assert mesh.get_boundary_mesh().n_cells == known["n_faces"] - known["n_internal_faces"]
    mode.check(
        mesh.quality_metrics["non_orthogonality"].max(), known["max_non_orthogonality"], 1e-6
    )
    mode.check(mesh.cell_data_to_point_data().point_data["U"], pyvista.read(path).ctp()["U"], 1e-6)
    assert mesh.validate().is_valid and mesh.split().validate().is_valid


def test_the_car_has_the_solvers_forces(mode):
    known = answers()
    car = mode.shard(meshdp.read(real_mesh("ahmed/vtk/case_150.vtm"), split=False, patches="car_*"))
    loads = calculus.surface_forces(
        car, "p", "wallShearStress", center=known["center"], convention="openfoam"
    )
    mode.check(loads.force, known["car_force"], 1e-6)
    mode.check(loads.moment, known["car_moment"], 1e-6)
    scales = {name: known[name] for name in ("speed", "reference_area", "reference_length")}
    found = calculus.force_coefficients(loads, **scales)
    for ours, name in ((found.drag, "Cd"), (found.lift, "Cl"), (found.pitch, "CmPitch")):
        mode.check(ours, known[name], 1e-5)


def test_vtk_gets_its_own_cells_back(mode, tmp_path):
    path = real_mesh("ahmed/vtk/case_150/internal.vtu")
    mesh = mode.shard(meshdp.read(path, split=False)).repartition()
    mesh.cell_data["twice"] = 2 * mesh.cell_data["p"]
    meshdp.write(mesh.restore_order(), tmp_path / "out.vtu")
    ours, theirs = pyvista.read(tmp_path / "out.vtu"), pyvista.read(path)
    for name in ("points", "celltypes", "cell_connectivity", "polyhedron_faces"):
        assert (getattr(ours, name) == getattr(theirs, name)).all()
    assert (ours["twice"] == 2 * theirs["p"]).all()
