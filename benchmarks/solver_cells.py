"""Reading a solver's own cells, with their centroids, volumes and velocity gradient, beside VTK."""

import tempfile
from functools import partial
from pathlib import Path

import torch

import meshdp
from benchmarks.large_files import save
from benchmarks.measure import first_calls, peak, print_table, reset_peak
from benchmarks.published import write_volume
from meshdp import primitives
from meshdp.core.comm import group_of

STEPS = "read", "with centroids and volumes", "with a gradient too"


def write_box(build, path, n_cells):
    mesh = build(max(round(n_cells ** (1 / 3)), 2))
    points = mesh.points + 0.03 * (6 * mesh.points.roll(1, 1)).sin() * (5 * mesh.points).cos()
    mesh = mesh.replace(points=points)
    mesh.cell_data["U"] = (3 * mesh.cell_centroids.flip(1)).sin()
    save(meshdp.io.to_pyvista(mesh), path, compress=False)
    return mesh.n_cells


def ours(path, n_steps=3, dm=None):
    found = [mesh := meshdp.read(path, dm)]
    if n_steps > 1:
        found += [mesh.cell_centroids, mesh.cell_areas]
    return [*found, mesh.gradient("U")] if n_steps > 2 else found


def vtk(path, n_steps=3):
    import pyvista
    from vtkmodules.vtkCommonCore import vtkSMPTools

    vtkSMPTools.SetBackend("STDThread")
    vtkSMPTools.Initialize(torch.get_num_threads())
    found = [grid := pyvista.read(path)]
    if n_steps > 1:
        found += [grid.compute_cell_sizes(length=False, area=False), grid.cell_centers()]
    return [*found, grid.compute_derivative("U", preference="cell")] if n_steps > 2 else found


def used_bytes(dm, tiny, large):
    ours(tiny, 3, dm)
    start = reset_peak()
    ours(large, 3, dm)
    return group_of(dm).max(peak() - start)


# Each mesh's writer and size, and for each number of steps, the least lead that is the target.
CASES = {
    "snappyHexMesh cells": (write_volume, 3e6, {1: 5, 2: 10, 3: 0}),
    "hexahedra": (partial(write_box, primitives.hexahedral_box), 2e6, {3: 2}),
    "polyhedra": (partial(write_box, primitives.polyhedral_box), 2e5, {3: 0}),
}


def run(scale, repeats, targets):
    rows, shares = [], []
    for name, (write, size, leads) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            tiny, large = Path(folder, "tiny.vtu"), Path(folder, "large.vtu")
            write(tiny, 1000)
            n = write(large, size * scale)
            ours(large)  # compiles the kernels
            for n_steps, lead in leads.items():
                calls, is_slow = [partial(x, large, n_steps) for x in (ours, vtk)], not lead
                (mine,) = first_calls(calls[:1], repeats)
                (theirs,) = first_calls(calls[1:], 1 if is_slow else min(repeats, 3))
                ratio, held = theirs.seconds / mine.seconds, mine.added_bytes / n
                most = {"hexahedra": 300, "polyhedra": 1e9}.get(name, theirs.added_bytes / n)
                what = f"{n:,} {name}, {STEPS[n_steps - 1]}"
                rows.append(
                    [
                        what,
                        *(f"{x.seconds:.2f}" for x in (mine, theirs)),
                        targets.figure(f"{ratio:.1f}", ratio >= lead, what),
                        targets.figure(f"{held:.0f}", held <= most, f"{what}, bytes a cell"),
                        f"{theirs.added_bytes / n:.0f}",
                    ]
                )
            two, four = (meshdp.launch(used_bytes, ranks, tiny, large) for ranks in (2, 4))
        share = targets.figure(f"{four / two:.0%}", four <= 0.55 * two, f"{name} on 4 ranks")
        shares.append([name, f"{two / 1e6:.0f}", f"{four / 1e6:.0f}", share])
    header = ["job", "meshdp, s", "VTK, s", "times as fast", "peak bytes a cell", "VTK's"]
    print_table("A solver's own cells", header, rows)
    print_table("The fullest rank's peak", ["cells", "2 ranks, MB", "4 ranks, MB", "share"], shares)
