import math

import pytest
import torch
from matplotlib.image import imread

import meshdp
from meshdp import Mesh, MeshError, primitives
from tests.cli.commands import command, saved
from tests.harness import facts, real_mesh
from tests.harness.shapes import TETRAHEDRON_AREA, shuffled, square, tetrahedron_surface

F64 = {"dtype": torch.float64}
AIRCRAFT = "cfd_su2_aircraft_surface.vtu"


def test_prep_then_forces_gives_stokes_drag(mode, tmp_path):
    sphere = shuffled(primitives.stokes_sphere(3, **F64))
    source, target = saved(mode, sphere, tmp_path / "in.vtp"), tmp_path / "out.mdp"
    result = command(mode, "prep", source, target)
    assert (result["n_points"], result["n_cells"]) == (642, 1280)
    assert result["measure"] == pytest.approx(4 * math.pi, 5e-3)
    assert result["point_data"] == ["areas", "normals", "pressure", "shear", "source_point"]

    mesh = meshdp.read(target)
    mode.check(mesh.points, sphere.repartition().points)
    mode.check(mesh.cell_data["shear"], sphere.cell_data["shear"][mesh.cell_data["source_cell"]])
    mode.check(mesh.point_data["normals"], mesh.points, 0.01)
    mode.check(mesh.point_data["pressure"], -1.5 * mesh.points[:, 0], 0.02)
    mode.check(mesh.cell_data["normals"], mesh.cell_normals)
    for data in (mesh.point_data, mesh.cell_data):
        mode.check(data["areas"].sum(), result["measure"])
    for extra, rows in (([], "cells"), (["--on", "points"], "points")):
        loads = command(
            mode, "forces", target, "--pressure", "pressure", "--shear", "shear", *extra
        )
        assert loads["force"] == pytest.approx([6 * math.pi, 0, 0], rel=0.015, abs=1e-9)
        assert loads["pressure_on"] == loads["shear_on"] == rows

    command(mode, "prep", target, target, "--overwrite")  # in place, and it changes nothing more
    mode.check_mesh(meshdp.read(target), mesh)


def test_prep_replaces_no_field(mode, tmp_path):
    cell_data = {"p": [0.0, 6], "q": [0.0, 6], "zone": {"id": [4, 1]}, "taken": {"a": [1.0, 2]}}
    point_data = {"p": [9.0] * 4, "normals": [7.0] * 4, "taken": [5.0] * 4}
    source = saved(mode, square(point_data=point_data, cell_data=cell_data), tmp_path / "in.mdp")
    command(mode, "prep", source, tmp_path / "out.mdp", "--labels", "zone/id")
    data = meshdp.read(tmp_path / "out.mdp").point_data
    data = data[data["source_point"].argsort()]
    assert {key: data[key].tolist() for key in point_data} == point_data
    assert data["q"].tolist() == [3, 0, 3, 6] and data["zone", "id"].tolist() == [1, 4, 1, 1]


def test_prep_of_volumes_curves_clouds_and_nothing(mode, tmp_path):
    nothing = Mesh(torch.empty(0, 3), torch.empty(0, 3, dtype=torch.int64))
    for k, (mesh, measure, added) in enumerate(
        [
            (primitives.tetrahedral_box(2, 2), 8, ["areas"]),
            (primitives.circle(6), 6, ["areas", "normals"]),
            (Mesh(primitives.helix().points), 0, []),
            (nothing, 0, ["areas", "normals"]),
        ]
    ):
        result = command(
            mode, "prep", saved(mode, mesh, tmp_path / f"{k}.mdp"), tmp_path / f"o{k}.mdp"
        )
        assert result["measure"] == pytest.approx(measure)
        assert result["point_data"] == [*added, "source_point"]


def test_forces_options_and_patches(mode, tmp_path):
    mesh = square(
        point_data={"p/rho": [100.0] * 4, "wall": {"tau": [[2.0, 0, 0]] * 4}},
        cell_data={"p/rho": [3.0, 5], "patch_id": [1, 0]},
        patch_names=["upper", "lower"],
    )
    start = "forces", saved(mode, mesh, tmp_path / "in.mdp"), "--pressure", "p/rho"
    loads = command(mode, *start, "--shear", "wall/tau", "--reference-pressure", "-1e0")
    assert loads["force"] == pytest.approx([2, 0, -5])
    assert (loads["pressure_on"], loads["shear_on"]) == ("cells", "points")
    assert loads["patches"]["upper"]["force"] == pytest.approx([1, 0, -3])
    loads = command(
        mode, *start, "--on", "points", "--center", 0.5, -0.5, 0, "--convention", "openfoam"
    )
    assert loads["force"] + loads["moment"] == pytest.approx([0, 0, 100, 100, 0, 0])


def test_convert_keeps_order_and_picks_fields(mode, tmp_path):
    mesh = shuffled(primitives.stokes_sphere(1, **F64))
    source, target = saved(mode, mesh, tmp_path / "in.mdp"), tmp_path / "out.vtu"
    result = command(mode, "convert", source, target, "--fields", "shear", "--dtype", "float32")
    assert result["n_cells"] == 80
    expected = mesh.with_data(cell_data=mesh.cell_data.select("shear")).to(torch.float32)
    mode.check_mesh(meshdp.read(target), expected)


def test_repair_reports_what_it_changed(mode, tmp_path):
    whole = tetrahedron_surface()
    corners = whole.points[whole.cells[[0, 1, 2, 2]]]  # one face is missing, and one is repeated
    corners[1] = corners[1].flip(0)
    soup = Mesh(corners.view(-1, 3), torch.arange(12).view(4, 3))
    source, target = saved(mode, soup, tmp_path / "in.mdp"), tmp_path / "out.mdp"
    result = command(mode, "repair", source, target)
    counts = "n_merged_points", "n_duplicate_cells", "n_filled_holes", "n_flipped_cells"
    assert [result[name] for name in counts] == [8, 1, 1, 1]
    assert result["measure"] == pytest.approx(TETRAHEDRON_AREA)
    mode.check(meshdp.read(target).enclosed_volume, 4.0)
    assert (
        command(mode, "repair", source, target, "--overwrite", "--max-hole-edges", 0)["n_cells"]
        == 3
    )


def test_render(mode, tmp_path):
    mesh = square(point_data={"p": [0.0, 1, 2, 3]}, cell_data={"p": [5.0, 7]})
    target = tmp_path / "out.png"
    start = "render", saved(mode, mesh, tmp_path / "in.mdp"), target, "--size", 40, "--overwrite"
    assert command(mode, *start, "--field", "p", "--view", "-1,0,2")["vmax"] == 3
    assert command(mode, *start, "--field", "p", "--on", "cells", "--vmin", -2)["vmax"] == 7
    command(mode, *start, "--halo", "--parts", 2, "--repartition", "--view", "-z", "--no-edges")
    red, green = imread(target).transpose(2, 0, 1)[:2]
    assert ((red > 0.8) & (green < 0.1)).sum() > 36 * 36 / 2


def test_bad_input_raises_on_every_rank_and_writes_nothing(mode, tmp_path):
    good = saved(mode, square(cell_data={"p": [1.0, 2]}), tmp_path / "good.vtp")
    cut, out = tmp_path / "cut.vtp", tmp_path / "out.mdp"
    content = good.read_bytes()
    mode.once(lambda: cut.write_bytes(content[: len(content) // 2]))
    for argv, message in [
        (("prep", tmp_path / "none.vtp", out), "no such file"),
        (("prep", cut, out), "cut.vtp"),
        (("info", cut), "cut.vtp"),
        (("prep", cut, good), "exists"),  # found before the input is read
        (("convert", cut, tmp_path / "out.doc"), "extension"),
        (("repair", cut, tmp_path / "no" / "out.mdp"), "folder"),
        (("render", cut, out), "png"),
        (("prep", good, out, "--fields", "q"), "no field 'q'"),
        (("prep", good, out, "--labels", "q/r"), "no field 'q/r'"),
        (("forces", good, "--pressure", "P"), "no field 'P'.*'p'"),
        (("forces", good, "--pressure", "p", "--on", "points"), "no field 'p'"),
        (("forces", good, "--pressure", "p", "--shear", "p"), "shear must have shape"),
        (("repair", good, out, "--tolerance", -1), "tolerance"),
    ]:
        with pytest.raises(MeshError, match=message):
            command(mode, *argv)
    assert sorted(tmp_path.iterdir()) == [cut, good] and good.read_bytes() == content


def test_the_aircraft_keeps_its_force_through_prep(mode, tmp_path):
    known, target = facts(AIRCRAFT), tmp_path / "aircraft.mdp"
    result = command(mode, "prep", real_mesh(AIRCRAFT), target)
    assert (result["n_points"], result["n_cells"]) == (known["n_points"], known["n_cells"])
    assert result["measure"] == pytest.approx(known["measure"], 1e-6)
    force = command(mode, "forces", target, "--pressure", "Pressure_Coefficient")["force"]
    expected = known["force_from_Pressure_Coefficient"]
    assert math.dist(force, expected) < 1e-5 * math.hypot(*expected)
