import pytest
import torch

import meshdp
from meshdp import primitives
from tests.cli.commands import command, saved


@pytest.mark.ranks(0, 2)
def test_section_contour_and_decimate(mode, tmp_path):
    box = primitives.hexahedral_box(3, dtype=torch.float64)
    box = box.translate(-box.points.amin(0))
    box.cell_data = {"U": box.cell_centroids, "p": box.cell_centroids[:, 0]}
    volume = saved(mode, box, tmp_path / "box.vtu")
    out = tmp_path / "out.vtu", "--overwrite"

    found = command(mode, "section", volume, *out, "--normal", "-y")
    assert found["n_cells"] == 18 and found["origin"] == [0.5] * 3
    mode.check(meshdp.read(out[0]).integrate_flux("U"), -0.5)
    found = command(
        mode, "contour", volume, *out, "--field=U", "--component=2", "--value=0.4", "--fields"
    )
    cut = meshdp.read(out[0])
    assert found["measure"] == pytest.approx(1) and "p" not in cut.cell_data
    mode.check(cut.points[:, 2], [0.4] * 16)
    assert command(mode, "section", volume, *out, "--origin", 2, 0, 0)["n_cells"] == 0
    assert command(mode, "contour", volume, *out, "--field=U", "--value=9")["n_cells"] == 0

    surface = saved(mode, box.get_boundary_mesh(), tmp_path / "box.vtp")
    command(mode, "section", surface, *out, "--normal=0,0,1", "--polylines")
    mode.check(meshdp.read(out[0]).point_data["arc_length"][-1], 4.0)
    found = command(mode, "decimate", surface, *out, "--cells=90", "--no-preserve-patches")
    assert found["n_cells"] == 90 and found["measure"] == pytest.approx(6)
