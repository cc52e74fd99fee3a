import pytest
import torch

import meshdp
from meshdp.repair import clean_mesh, fix_orientation, repair_mesh
from tests.harness import facts, real_mesh
from tests.harness.shapes import shuffled
from tests.repair.damage import as_trimesh, changes, exploded, flipped, some

pytestmark = pytest.mark.ranks(0, 3)


def read(mode, name):
    return meshdp.read(real_mesh(name), mode.dm).to(mode.device)


def test_the_motorbike_loses_exactly_its_baffles(mode):
    mesh = read(mode, "openfoam_motorBike.obj.gz")
    cleaned, report = clean_mesh(mesh)
    assert changes(report) == {"n_opposite_pairs": 67326}
    assert cleaned.n_cells == 331653 - 67326
    assert cleaned.patch_names == mesh.patch_names
    assert len(mesh.patch_names) == 67
    mode.check(cleaned.cell_data["patch_id"], mesh.cell_data["patch_id"][report.cell_map >= 0])


def test_the_aircraft_needs_nothing(mode):
    mesh = read(mode, "cfd_su2_aircraft_surface.vtu")
    mode.check_mesh(mesh.clean(), mesh, 0)
    assert fix_orientation(mesh)[1].n_flipped_cells == 0


def test_the_hull_comes_back_from_soup(mode):
    hull = mode.full(read(mode, "openfoam_DTC_hull.stl.gz"))
    soup = shuffled(flipped(exploded(hull), some(hull.n_cells, 0.5, 0)))
    repaired, report = repair_mesh(mode.shard(soup))
    assert changes(report) == {"n_merged_points": 3 * 116062 - 58033, "n_flipped_cells": 58031}
    assert repaired.n_points == 58033
    assert repaired.is_watertight()
    assert as_trimesh(mode.full(repaired)).volume == pytest.approx(2.43631, abs=5e-6)


def test_the_angle_block_closes_with_a_tolerance(mode):
    name = "trimesh_angle_block_solid_header.STL"
    mesh = read(mode, name)
    assert not mesh.clean(0).is_watertight()
    closed = mesh.clean(1e-6)
    assert closed.is_watertight()
    mode.check(closed.cell_areas.sum(dtype=torch.float64), facts(name)["measure"], 1e-6)


def test_the_car_body_turns_as_one_across_its_nonmanifold_edges(mode):
    body = mode.full(read(mode, "openfoam_drivaer_body.obj.gz"))
    fixed, _ = fix_orientation(mode.shard(flipped(body)))
    assert torch.equal(mode.full(fixed.cells), body.cells)


def test_two_bodies_with_flipped_faces_become_solids(mode):
    fixed, report = fix_orientation(read(mode, "trimesh_multibody.stl"))
    assert report.n_components == 2
    assert as_trimesh(mode.full(fixed)).is_volume
