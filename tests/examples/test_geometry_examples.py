import math
import runpy
from pathlib import Path

import pytest
import torch

import meshdp
from meshdp import primitives

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_the_demo_finds_stokes_drag(tmp_path, capfd):
    drag = example("demo")["main"](["--subdivisions", "3", "--out", str(tmp_path)])
    assert drag == pytest.approx(6 * math.pi * 1.8, 0.006)
    assert f"{drag:.4f}" in capfd.readouterr().out
    assert (tmp_path / "stokes_sphere.png").exists()


def test_forces_obey_archimedes(mode):
    result = example("forces")["run"](mode.dm, n=4)
    assert result["volume"] == pytest.approx(0.1107, 0.005)
    assert result["force"] == pytest.approx([0, 0, 9810 * result["volume"]], abs=1e-9)
    assert result["patches"]["base"][0] < 0 < result["patches"]["nose"][0]


def test_the_repaired_torus_has_its_signed_distance(mode):
    result = example("repair_and_sdf")["run"](mode.dm, n=16)
    assert result["watertight"] and result["repairs"]["n_filled_holes"] == 4
    assert result["repairs"]["n_merged_points"] == 3 * 1020 - 512
    assert result["volume"] == pytest.approx(2 * math.pi**2 * 0.4**2, 0.04)
    sagittas = 0.4 * (1 - math.cos(math.pi / 16)) + 1.4 * (1 - math.cos(math.pi / 32))
    assert result["largest_error"] < sagittas


def test_shape_optimisation_lowers_drag_at_fixed_volume(mode):
    run = example("shape_optimisation")["run"]
    sizes = {"steps": 8, "subdivisions": 2, "n_cells": 7}
    result = run(mode.dm, **sizes)
    assert result["n_inverted_cells"] == result["n_crossings"] == 0
    assert result["drag"][0] == pytest.approx(1.08 * math.pi, 0.02)
    assert result["drag"][-1] < 0.7 * result["drag"][0]
    assert result["volume"][1] == pytest.approx(result["volume"][0], 1e-12)
    if mode.dm is not None:
        assert result["drag"] == pytest.approx(run(None, **sizes)["drag"], 1e-7)


def test_each_takes_a_users_file(tmp_path, capsys):
    box = primitives.box_surface(3, (3, 2, 1), dtype=torch.float64)
    box.point_data["p"] = -box.points[:, 0]
    file, picture = str(tmp_path / "box.vtp"), tmp_path / "picture.png"
    meshdp.write(box, file)

    def main(name, *argv):
        result = example(name)["main"]([file, *argv, "--ranks", "1", "--picture", str(picture)])
        picture.unlink()
        return result

    assert main("forces", "--pressure", "p")["force"] == pytest.approx([6, 0, 0], abs=1e-12)
    assert "total force" in capsys.readouterr().out
    assert main("repair_and_sdf", "--n", "4")["deepest"] == pytest.approx(-0.5)
    result = main(
        "shape_optimisation", "--steps", "3", "--cells", "7", "--output", str(tmp_path / "new.vtp")
    )
    assert result["drag"][-1] < result["drag"][0] == pytest.approx(2 * 2 + 0.02 * 22)
    assert float(meshdp.read(tmp_path / "new.vtp").enclosed_volume) == pytest.approx(6)
