from pathlib import Path

import nbformat
import pytest
import torch
from nbclient import NotebookClient

import meshdp
from meshdp import primitives

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def pictures_from(name, parameters, checks):
    """Run a notebook with other parameters, then `checks` in its namespace."""
    notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", 4)
    (cell,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    cell.source += "".join(f"\n{key} = {value!r}" for key, value in parameters.items())
    notebook.cells.append(nbformat.v4.new_code_cell(f"from pytest import approx\n{checks}"))
    NotebookClient(notebook, timeout=200, resources={"metadata": {"path": ROOT}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    return sum("image/png" in output.get("data", ()) for output in outputs)


def test_tour():
    checks = """
assert sharded == approx(dense, 1e-12)
assert dense == approx([4 * torch.pi, 2 * torch.pi, 1.5], 0.02)
assert swept_area == approx(4 * torch.pi, 0.02)
assert float(grid.point_data["distance"].min()) == approx(-1, 0.02)
"""
    assert pictures_from("tour", {"SUBDIVISIONS": 3, "SIZE": 60}, checks) == 4


def test_sharding_on_a_users_file(tmp_path):
    sphere = primitives.icosphere(4)
    meshdp.write(sphere.slice_points(torch.randperm(sphere.n_points)), tmp_path / "mine.vtp")
    checks = """
assert after["checksum"] == approx(before["checksum"]) == 3 * 5120
assert after["bytes sent"] < before["bytes sent"] / 5
assert picture.title == ordered.draw(color_by="halo", parts=2, size=20).title
assert after["bytes sent"] == 12 * int(picture.title.split()[0])
FILE, N = None, 4
assert load().is_watertight()
"""
    parameters = {"FILE": str(tmp_path / "mine.vtp"), "RANKS": 2, "SIZE": 60}
    assert pictures_from("sharding", parameters, checks) == 5
