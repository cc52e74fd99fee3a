"""A force has the right sign by every route, or an error says why it can't."""

import math

import pytest
import torch

import meshdp
from meshdp import Mesh, MeshError, datapipes as dp, primitives, projections, spatial
from meshdp.calculus import force_coefficients, surface_forces
from tests.cli.commands import command, saved
from tests.record.meshes import F64, as_openfoam, stokes

LOADS = "p", "wallShearStress"


def drag():
    force = surface_forces(stokes(), "pressure", "shear").force
    assert force[0] == pytest.approx(6 * math.pi, 0.03)
    return force


def test_flips_turns_and_mirrors(mode):
    wall, force = mode.shard(as_openfoam(stokes())), drag()
    negate = dp.FlipBoundaryOrientation(negate=["wallShearStress"])
    by_hand = wall.replace(cells=wall.cells.flip(1))
    for same in (wall, wall.flip_normals(), negate(wall), by_hand, wall.repartition()):
        mode.check(surface_forces(same, *LOADS).force, force)
    assert (wall.orientation, by_hand.orientation) == ("out_of_fluid", "into_fluid")
    mode.check(surface_forces(wall, *LOADS, convention="openfoam").force, force)
    mode.check(surface_forces(negate(wall), *LOADS, convention="body").force, force)
    mode.check(surface_forces(wall.rotate(math.pi / 2, "z"), *LOADS).force, force.roll(1))
    mode.check(surface_forces(wall.scale([-1, 1, 1]), *LOADS).force, -force)
    mirrored = wall.replace(points=wall.points * wall.points.new_tensor([1, -1, 1]))
    mode.check(surface_forces(mirrored, "p").force, surface_forces(wall, "p").force)
    renamed = dp.RenameMeshFields(cell_data={"wallShearStress": "tau"})(wall)
    mode.check(surface_forces(renamed, "p", "tau").force, force)


def test_a_shear_that_does_not_say_is_compared_with_the_solvers(mode):
    wall, force = mode.shard(as_openfoam(stokes())), drag()
    p, tau = (wall.cell_data[key] for key in LOADS)
    for shear in (2 * tau, -2 * tau):
        mode.check(surface_forces(wall, 2 * p, shear).force, 2 * force)
    with pytest.raises(MeshError, match="convention"):
        surface_forces(wall, p, wall.cell_normals)


@pytest.mark.parametrize("name", ["mdp", "vtp", "vtu", "pvtp", "vtk", "vtkhdf", "ply", "pmsh"])
def test_writers_keep_the_signs(mode, name, tmp_path):
    meshdp.write(mode.shard(as_openfoam(stokes())), path := tmp_path / f"a.{name}")
    mode.check(surface_forces(meshdp.read(path, mode.dm), *LOADS).force, drag())


def test_formats_with_no_fields_keep_the_orientation(mode, tmp_path):
    wall = mode.shard(as_openfoam(stokes(0)))
    for name, options in (("a.stl", {}), ("b.stl", {"binary": False}), ("a.obj", {})):
        meshdp.write(wall, tmp_path / name, **options)
        assert meshdp.read(tmp_path / name, mode.dm).orientation == "out_of_fluid"


def test_an_unknown_orientation_is_never_guessed_against_the_normals(mode):
    body = mode.shard(stokes().replace(orientation=None))
    mode.check(surface_forces(body, "pressure", "shear").force, drag())
    box = mode.shard(stokes(0, radius=5.0).replace(orientation=None))
    half = body.slice_cells(body.cell_centroids[:, 0] > 0)
    for inward in (
        body.flip_normals(),
        half.flip_normals(),
        Mesh.merge([box, body.flip_normals()]),
    ):
        with pytest.raises(MeshError, match="convention"):
            surface_forces(inward, "pressure")
    known = mode.shard(stokes())
    with pytest.raises(MeshError, match="flip_normals"):
        surface_forces(Mesh.merge([known, known.flip_normals()]), "pressure")
    with pytest.raises(MeshError, match="no volume"):
        primitives.tetrahedral_box(1).replace(orientation="into_fluid")


def test_mixed_winding_names_the_repair(mode):
    sphere = stokes()
    cells = sphere.cells.clone()
    cells[::3] = cells[::3].flip(1)
    soup = Mesh(sphere.points[cells].view(-1, 3), torch.arange(cells.numel()).view(-1, 3))
    written_to = sphere.clone()
    written_to.cells.copy_(cells)
    for mixed in (sphere.replace(cells=cells), soup.with_data({}, sphere.cell_data), written_to):
        with pytest.raises(MeshError, match="fix_orientation"):
            surface_forces(mode.shard(mixed), "pressure", "shear")
        repaired, _ = meshdp.repair.repair_mesh(mode.shard(mixed))
        mode.check(surface_forces(repaired, "pressure", "shear").force, drag())


def test_a_plane_curve_in_two_or_three_dimensions(mode):
    loop = primitives.circle(64, **F64)
    loop = mode.shard(loop.with_data({"p": -loop.points[:, 1]})).flip_normals()
    lift, held_with_z = (
        torch.tensor([0, 32 * math.sin(math.pi / 32)], **F64),
        projections.embed(loop, 3),
    )
    for curve, sign in ((loop, 1), (held_with_z, 1), (held_with_z.rotate(math.pi, "x"), -1)):
        loads = surface_forces(curve, "p")
        mode.check(loads.force, sign * lift)
        found = force_coefficients(loads, speed=1, reference_area=2, reference_length=1)
        mode.check(found.lift, sign * lift[1])
    for span in (2, -2):
        wall = projections.extrude(loop, [0, 0, span])
        mode.check(surface_forces(wall, "p").force[:2], 2 * lift)


def test_the_boundary_of_a_fluid_faces_out_of_it(mode):
    air = primitives.wing_flow(16, 1, device_mesh=mode.dm)
    assert (air.orientation, air.get_boundary_mesh().orientation) == (None, "out_of_fluid")
    assert primitives.tetrahedral_ball(1).get_boundary_mesh().orientation is None
    assert meshdp.cutting.section(air, [0, 0, 0.5], "z").orientation is None


def test_distances_are_positive_in_the_fluid(mode):
    queries, box = (
        torch.tensor([[0.5, 0.5, 0.25], [0.5, 0.5, 3]], **F64),
        primitives.box_surface(**F64),
    )
    duct = box.replace(orientation="out_of_fluid")
    for wall, sign in ((box, 1), (box.flip_normals(), 1), (duct, -1), (duct.flip_normals(), -1)):
        wall, expected = mode.shard(wall), [-0.25 * sign, 2.0 * sign]
        for by_winding in (False, True):
            found = spatial.signed_distance_field(wall, queries.to(mode.device), None, by_winding)
            mode.check(found.distance, expected)
        mode.check(dp.ComputeSDF(wall)(mode.shard(Mesh(queries))).point_data["sdf"], expected)


def test_the_command_takes_the_walls_or_refuses(mode, tmp_path):
    sheet = primitives.plane(2, 1, **F64)
    fields = {"p": torch.ones(4, **F64), "patch_id": torch.tensor([0, 1, 1, 2])}
    sheet = sheet.replace(cell_data=fields, patch_names=["inlet", "roof", "door"])
    typed = sheet.replace(patch_types=["patch", "wall", "mappedWall"])
    found = command(mode, "forces", saved(mode, typed, tmp_path / "a.vtp"), "--pressure", "p")
    assert list(found["patches"]) == ["roof", "door"] and found["force"] == [0, 0, -0.75]
    with pytest.raises(MeshError, match="inlet, roof, door with --patches"):
        command(mode, "forces", saved(mode, sheet, tmp_path / "b.vtp"), "--pressure", "p")


def test_a_bump_that_changes_sides_is_no_mirror(mode):
    plate = primitives.plane(6, 6, **F64)
    x, y, _ = plate.points.T
    plate = mode.shard(plate.displace(torch.stack([0 * x, 0 * x, x * (1 - x) * y * (1 - y)], 1)))
    for signs, side in (([1, 1, -1], "into_fluid"), ([-1, 1, 1], "out_of_fluid")):
        assert (
            plate.replace(points=plate.points * plate.points.new_tensor(signs)).orientation == side
        )
