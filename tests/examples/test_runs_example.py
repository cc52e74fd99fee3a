"""The example that goes from a folder of runs to a prediction."""

import pytest
import pyvista as pv

from examples import train_on_runs
from meshdp.cli._curate import curate


@pytest.mark.ranks(3)
def test_the_losses_are_the_same_on_any_ranks_from_disk_and_from_a_store(mode, tmp_path, bucket):
    options = {"layout": tmp_path / "layout.json", "split": False, "point_fields": False}
    output = str(tmp_path / "prediction.vtp")

    def alone():
        train_on_runs.write_runs(tmp_path, n_runs=2, resolution=8)
        for target in (tmp_path / "curated", bucket / "curated"):
            assert curate(tmp_path / "runs", target, **options)["n_curated"] == 2
        return train_on_runs.train(None, str(tmp_path / "curated"), output, epochs=6)

    expected = mode.once(alone)
    found = train_on_runs.train(mode.dm, bucket / "curated", output, epochs=6)
    assert found["losses"] == pytest.approx(expected["losses"], rel=1e-10)
    assert len(found["losses"]) == 6 and found["losses"][-1] < found["losses"][0]
    assert found["integrated"] == pytest.approx(found["stated"], rel=1e-6)
    assert found["predicted"] == pytest.approx(expected["predicted"], rel=1e-10)
    written, original = pv.read(output), pv.read(tmp_path / "runs/run_1/boundary_1.vtp")
    assert (written.faces == original.faces).all() and (written.points == original.points).all()
    assert written.cell_data["p"] == pytest.approx(original.cell_data["p"], rel=1e-10)
    assert written.cell_data["p_predicted"].shape == (384,)
