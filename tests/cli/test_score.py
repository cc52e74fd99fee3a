"""`meshdp score`."""

import csv

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr

from meshdp import DomainMesh, MeshError, primitives
from meshdp.cli import main
from meshdp.core.cells import noting
from tests.cli.commands import command, saved

SCALES = "--pressure", "p", "--speed", 2, "--area", 0.5, "--length", 1


def cube(drag):
    """The unit cube's skin, with a force of `drag` along x."""
    skin = primitives.hexahedral_box(2, dtype=torch.float64).get_boundary_mesh()
    skin = skin.with_data({}, {"p": -drag * skin.cell_centroids[:, 0]})
    return noting(skin, patch_names=[], orientation="into_fluid")


def folders(mode, tmp_path, predicted, true):
    for name, drags in (("predicted", predicted), ("truth", true)):
        mode.once((tmp_path / name).mkdir)
        for run, drag in drags.items():
            mesh, kind = (
                (cube(drag), "vtp") if name == "truth" else (cube(drag).repartition(), "mdp")
            )
            saved(mode, mesh, tmp_path / name / f"run_{run}.{kind}")
    return tmp_path / "predicted", tmp_path / "truth"


def test_folders(mode, tmp_path):
    predicted, true = np.array([1.5, 1.5, 4.5, 3.5]), np.array([1.0, 2, 3, 4])
    runs = [dict(zip((1, 2, 3, 10), x)) for x in (predicted, true)]
    sides = folders(mode, tmp_path, runs[0] | {7: 1}, runs[1] | {8: 1, 9: 1})
    saved(mode, cube(1).scale(2), sides[0] / "run_9.vtp")
    table = tmp_path / "scores.csv"
    result = command(mode, "score", *sides, *SCALES, "--csv", table)

    assert (result["without_truth"], result["without_prediction"]) == (["run_7"], ["run_8"])
    assert list(result["failed"]) == ["run_9"] and "same cells" in result["failed"]["run_9"]
    assert list(result["runs"]) == ["run_1", "run_2", "run_3", "run_10"]
    errors = predicted - true
    for rows in (result["runs"].values(), list(csv.DictReader(table.read_text().splitlines()))):
        columns = {"drag.true": true, "drag.error": errors, "p.relative_l2": abs(errors) / true}
        for name, values in columns.items():
            assert [float(row[name]) for row in rows] == pytest.approx(values)
    assert result["coefficients"]["drag"] == pytest.approx(
        {
            "mean_absolute": 0.75,
            "max_absolute": 1.5,
            "r2": 1 - (errors**2).mean() / true.var(),
            "rank_correlation": spearmanr(predicted, true).statistic,
        }
    )
    assert result["fields"]["p"]["relative_l2"] == pytest.approx((abs(errors) / true).mean())
    with pytest.raises(MeshError, match="exists"):
        command(mode, "score", *sides, "--csv", table)
    with pytest.raises(MeshError, match="two files or two folders"):
        command(mode, "score", sides[0], sides[1] / "run_1.vtp")


def test_forces_are_of_the_truths_walls_with_the_truths_signs(mode, tmp_path):
    def part(mesh, kind):
        return noting(mesh, patch_names=["x"], patch_types={"x": kind})

    body, inlet = cube(3).flip_normals(), cube(5).translate([4, 0, 0])
    truth = DomainMesh(None, {"body": part(body, "wall"), "inlet": part(inlet, "patch")})
    truth = saved(mode, truth, tmp_path / "truth.mdp")
    guess = body.with_data({}, {"p": body.cell_data["p"] * 2}).replace(orientation="into_fluid")
    cloud = guess.to_point_cloud(point_source="cell_centroids")
    forms = DomainMesh(None, {"body": guess, "inlet": inlet}), cloud
    for nth, form in enumerate(forms):
        file = saved(mode, form, tmp_path / f"{nth}.mdp")
        result = command(mode, "score", file, truth, "--pressure", "p")
        assert result["forces"]["force_x"] == pytest.approx({"predicted": 6, "true": 3, "error": 3})
        assert result["parts"]["body"]["p"]["relative_l1"] == pytest.approx(1)
    file = saved(mode, DomainMesh(None, {"inlet": inlet}), tmp_path / "inlet.mdp")
    with pytest.raises(MeshError, match="lacks the walls body"):
        command(mode, "score", file, truth, "--pressure", "p")


@pytest.mark.ranks(0)
def test_the_table_and_the_plot(mode, tmp_path, capsys):
    sides, plot = folders(mode, tmp_path, {1: 2, 2: 3, 3: 1}, {1: 1, 2: 4}), tmp_path / "a.svg"
    assert main([str(word) for word in ("score", *sides, "--plot", plot)]) == 0
    out, err = capsys.readouterr()
    rows = [line.split() for line in out.splitlines()[1:4]]
    assert rows == [["p.relative_l2"], ["run_1", "1"], ["run_2", "0.25"]]
    assert "no truth, and are left out: run_3" in err
    assert "mean p, R² = 0.556" in plot.read_text()
