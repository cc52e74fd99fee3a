"""`meshdp prep` on a surface of quads, beside the same steps in PyVista."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyvista
from vtkmodules.vtkCommonCore import vtkSMPTools

from benchmarks.large_files import save
from benchmarks.measure import prepared_calls, print_table
from meshdp.cli._prep import prep

SAVING = {}, {"compression": None}


def write_surface(n_cells, path):
    """Synthetic: a wavy sheet with a pressure and a shear stress on each quad."""
    side = round(n_cells**0.5)
    sheet = pyvista.Plane(i_resolution=side, j_resolution=side)
    sheet.clear_data()
    sheet.points[:, 2] = 0.1 * np.sin(5 * sheet.points[:, 0]) * np.cos(3 * sheet.points[:, 1])
    waves = np.sin(7 * sheet.cell_centers().points).astype(np.float32)
    sheet.cell_data.update({"p": waves.sum(1), "wallShearStress": waves})
    save(sheet, path, compress=False)
    return sheet.n_cells


def with_pyvista(source, target, **saving):
    mesh = pyvista.read(source).compute_normals(consistent_normals=False)
    mesh = mesh.compute_cell_sizes(length=False, volume=False)
    mesh.cell_data_to_point_data(pass_cell_data=True).save(target, **saving)


def without_output(call, output):
    vtkSMPTools.SetBackend("STDThread")
    output.unlink(missing_ok=True)
    return call


def run(scale, repeats, targets):
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "in.vtp"), Path(folder, "out.vtp")
        n_cells = write_surface(2e6 * scale, files[0])
        calls = [partial(prep, *files), *(partial(with_pyvista, *files, **x) for x in SAVING)]
        calls[0]()  # compiles the kernels
        jobs = [partial(without_output, call, files[1]) for call in calls]
        ours, theirs, plain = (cost.seconds for cost in prepared_calls(jobs, min(repeats, 3)))
    ratio = targets.figure(f"{theirs / ours:.1f}", theirs >= 3 * ours, "prep beside PyVista")
    print_table(
        f"prep, {n_cells:,} quads",
        ["PyVista's output", "meshdp, s", "PyVista, s", "times as fast"],
        [
            ["compressed, its default", f"{ours:.2f}", f"{theirs:.2f}", ratio],
            ["not compressed, as meshdp's", f"{ours:.2f}", f"{plain:.2f}", f"{plain / ours:.1f}"],
        ],
    )
