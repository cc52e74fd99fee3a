"""Curating, predicting on and scoring a synthetic volume that is laid out as the data sets are.

Each figure is from a new process. The larger run needs 55 GB of disk in `TMPDIR`.
"""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measure import prepared_call, prepared_calls, print_table

LIMIT = 4 * 10**9
VOLUME = {"interior": "volume.vtu"}
RUN = VOLUME | {"boundaries": {"body": "wall.vtp"}}


def write_run(folder, n_cells):
    from benchmarks.published import write_volume, write_wall

    (run := folder / "runs" / "run_1").mkdir(parents=True)
    write_wall(run / "wall.vtp", n_cells)
    return write_volume(run / "volume.vtu", n_cells)


def curating(folder, layout, **options):
    from meshdp.cli._curate import curate

    def call():
        done = curate(folder / "runs", folder / "curated", layout=layout, memory=LIMIT, **options)
        assert done["n_curated"] == 1, done

    shutil.rmtree(folder / "curated", ignore_errors=True)
    return call


def with_pyvista(folder, **saving):
    import pyvista
    from vtkmodules.vtkCommonCore import vtkSMPTools

    def call():
        grid = pyvista.read(folder / "runs/run_1/volume.vtu")
        centres = grid.cell_centers().points
        grid = grid.compute_cell_sizes(length=False, area=False)
        grid.cell_data["centroids"] = centres
        grid.save(folder / "pyvista.vtu", **saving)

    (folder / "pyvista.vtu").unlink(missing_ok=True)
    vtkSMPTools.SetBackend("STDThread")
    return call


def beside_pyvista(folder, n_cells, repeats, targets):
    jobs = {
        "meshdp": partial(curating, folder, VOLUME, point_fields=False),
        "PyVista, which compresses by default": partial(with_pyvista, folder),
        "PyVista, not compressing": partial(with_pyvista, folder, compression=None),
    }
    costs, rows = prepared_calls([*jobs.values()], repeats), []
    for i, (name, cost) in enumerate(zip(jobs, costs)):
        ratio = cost.seconds / costs[0].seconds
        shown = targets.figure(f"{ratio:.1f}", i != 1 or ratio >= 3, "curate beside PyVista")
        rows.append([name, f"{cost.seconds:.1f}", shown, f"{cost.peak_bytes / 1e9:.2f}"])
    header = "library", "s", "times meshdp's", "peak, GB"
    print_table(f"Read, centroids, volumes and save, {n_cells:,} cells", header, rows)


def _slopes(chunk):
    return {"p": chunk.cell_data["p"] + 1, "grad_p": chunk.gradient("p")}


def mapping(folder, n_cells):
    from meshdp.io import map_chunks

    files = folder / "curated/run_1.mdp", folder / "predicted.mdp"
    return partial(map_chunks, _slopes, *files, n_cells=n_cells, rings=2, overwrite=True)


def scoring(folder):
    from meshdp.metrics import score

    def call():
        found = score(folder / "predicted.mdp", folder / "curated/run_1.mdp", "p")
        np.save(folder / "score.npy", float(found["p"].relative_l2))

    return call


def predicting(folder, n_cells, targets):
    import meshdp

    whole, rows = meshdp.read_domain(folder / "curated/run_1.mdp").interior, []
    expected = whole.gradient("p")
    for size in (n_cells // 5, n_cells // 20):
        cost = prepared_call(partial(mapping, folder, size))
        found = meshdp.read(folder / "predicted.mdp").cell_data
        error = float((found["grad_p"] - expected).abs().max() / expected.abs().max())
        rows.append((f"map_chunks of a gradient, {size:,} cells a chunk", cost, error))
    cost = prepared_call(partial(scoring, folder))
    columns = whole.cell_areas, whole.cell_data["p"], found["p"]
    w, true, guess = (x.double().numpy() for x in columns)
    norm = np.sqrt((w * (guess - true) ** 2).sum() / (w * true**2).sum())
    rows.append(("score, beside NumPy", cost, abs(np.load(folder / "score.npy") / norm - 1)))
    table = [
        [
            name,
            f"{cost.seconds:.1f}",
            f"{cost.added_bytes / 1e9:.2f}",
            targets.figure(f"{error:.0e}", error < 1e-6, name),
        ]
        for name, cost, error in rows
    ]
    header = "job", "s", "peak above start-up, GB", "difference from the whole mesh's"
    print_table(f"Predicting on {n_cells:,} cells", header, table)


def run(scale, repeats, targets):
    rows, pace = [], None
    for size in (3e5, 5e6, 50.1e6):  # the first compiles the kernels
        with tempfile.TemporaryDirectory() as name:
            n_cells = write_run(folder := Path(name), size * scale)
            if size == 5e6:
                beside_pyvista(folder, n_cells, min(repeats, 3), targets)
            cost = prepared_call(partial(curating, folder, RUN))
            if size == 5e6:
                pace = cost.seconds / n_cells
                predicting(folder, n_cells, targets)
        if pace is not None:
            growth, peak = cost.seconds / n_cells / pace, cost.peak_bytes
            rows.append(
                [
                    f"{n_cells:,}",
                    f"{cost.seconds:.0f}",
                    targets.figure(f"{growth:.2f}", growth <= 1.3, "curate, time a cell"),
                    targets.figure(f"{peak / 1e9:.2f}", peak < LIMIT, "curate, peak"),
                ]
            )
    header = "cells", "s", "time a cell, of the first row's", "peak, GB"
    print_table("curate --memory 4GB, with point values and distances to the wall", header, rows)
