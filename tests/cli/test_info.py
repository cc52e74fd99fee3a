import math

import pytest
import torch

from meshdp import Mesh, MeshError, primitives
from tests.cli.commands import command, saved
from tests.harness import facts, real_mesh
from tests.harness.shapes import TETRAHEDRON_AREA, mesh_of, tetrahedron_surface


def with_fields():
    pressure = torch.tensor([-1.0, 4, math.nan, 2])
    point_data = {"p": pressure, "flow": {"u": torch.ones(4, 3, dtype=torch.float64)}}
    cell_data = {"patch_id": [0, 1, 1, 0]}
    return tetrahedron_surface(point_data=point_data, cell_data=cell_data, patch_names=["a", "b"])


def test_a_sound_surface(mode, tmp_path):
    for name in ("t.mdp", "t.vtp", "t.vtp.gz"):
        info = command(mode, "info", saved(mode, with_fields(), tmp_path / name))
        assert (info["n_points"], info["n_cells"], info["dtype"]) == (4, 4, "float64")
        assert (info["measure"], info["enclosed_volume"]) == pytest.approx((TETRAHEDRON_AREA, 4))
        assert info["bounds"] == [[0, 0, 0], [2, 3, 4]] and info["patch_names"] == ["a", "b"]
        assert info["topology"]["is_watertight"] and info["topology"]["euler_characteristic"] == 2
        assert info["quality"]["edge_length"]["max"] == 5 and info["validation"]["is_valid"]
        assert info["point_data"] == {
            "flow/u": {"dtype": "float64", "shape": [3]},
            "p": {"dtype": "float32", "shape": []},
        }
    p = command(mode, "info", tmp_path / "t.mdp", "--ranges")["point_data"]["p"]
    assert (p["min"], p["max"], p["n_nonfinite"]) == (-1, 4, 1)


def test_fields_are_listed_without_being_read(mode, tmp_path):
    path = saved(mode, with_fields(), tmp_path / "t.mdp")

    def damage_arrays_of(dtype):
        found = [file for file in path.glob("*.npy") if dtype in file.read_bytes()[:64]]
        return len([file.write_bytes(file.read_bytes()[:-2] + b"!!") for file in found])

    assert mode.once(lambda: damage_arrays_of(b"<f4")) == 1
    assert "p" in command(mode, "info", path)["point_data"]
    with pytest.raises(MeshError):
        command(mode, "info", path, "--ranges")
    assert mode.once(lambda: damage_arrays_of(b"<f8")) == 2
    listed = command(mode, "info", path, "--header")
    assert listed["n_cells"] == 4 and "p" in listed["point_data"] and "measure" not in listed


def test_faults_and_other_dimensions(mode, tmp_path):
    points = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [2, 0, 0], [math.nan, 0, 0]]
    broken = saved(mode, mesh_of(points, [[0, 1, 2], [0, 1, 3]]), tmp_path / "broken.mdp")
    info = command(mode, "info", broken)
    faults = {name for name, n in info["validation"].items() if n}
    assert faults == {
        "n_nonfinite_points",
        "n_isolated_points",
        "n_degenerate_cells",
        "n_misoriented_facets",
    }
    assert info["topology"]["n_boundary_facets"] == 4 and "enclosed_volume" not in info
    nothing = Mesh(torch.empty(0, 3), torch.empty(0, 3, dtype=torch.int64))
    others = primitives.tetrahedral_box(1, 2), primitives.circle(6), Mesh(torch.eye(3)), nothing
    for k, (mesh, measure) in enumerate(zip(others, (8, 6, 0, 0))):
        info = command(mode, "info", saved(mode, mesh, tmp_path / f"{k}.mdp"))
        assert info["measure"] == pytest.approx(measure) and info["validation"]["is_valid"]


def test_a_real_surface(mode):
    info, known = (
        command(mode, "info", real_mesh("trimesh_multibody.stl")),
        facts("trimesh_multibody.stl"),
    )
    assert info["measure"] == pytest.approx(known["measure"])
    assert info["topology"]["n_components"] == known["components"]
    assert info["topology"]["n_misoriented_facets"] == known["misoriented_edges"]
