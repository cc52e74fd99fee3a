"""The whole job on a large surface: read, repartition, clean, normals, gradient, smooth, write."""

import math
import tempfile
import time
from pathlib import Path

from torch.distributed.device_mesh import DeviceMesh

import meshdp
from benchmarks.measure import Targets, peak, print_table, reset_peak
from benchmarks.operations import surface
from meshdp import smoothing
from meshdp.core.comm import group_of


def _write_input(dm: DeviceMesh, n_cells: int, path: Path) -> None:
    mesh = surface(n_cells, dm)
    mesh.point_data["p"] = mesh.points[:, 0]
    meshdp.write(mesh, path)


def _stages(dm: DeviceMesh, source: Path, target: Path) -> tuple[list, int]:
    group, rows = group_of(dm), []
    start_up, clock = reset_peak(), time.perf_counter()

    def done(stage: str) -> None:
        nonlocal clock
        used = group.max(peak() - start_up)
        rows.append([stage, time.perf_counter() - clock, used / 1e9])
        reset_peak()
        clock = time.perf_counter()

    mesh = meshdp.read(source, dm)
    done("read")
    mesh = mesh.repartition()
    done("repartition")
    mesh = mesh.clean()
    done("clean")
    mesh.point_data["normals"] = mesh.point_normals
    done("normals")
    mesh.point_data["gradient"] = mesh.gradient("p")
    done("gradient")
    mesh = smoothing.smooth_laplacian(mesh)
    done("20 smoothing steps")
    meshdp.write(mesh, target)
    done("write")
    assert math.isclose(mesh.cell_areas.sum().item(), 4 * math.pi**2 * 0.4, rel_tol=1e-2)
    return rows, mesh.n_cells


def run(n_cells: int, targets: Targets, ranks: int = 4) -> None:
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in.mdp"), Path(folder, "out.mdp")
        meshdp.launch(_write_input, ranks, n_cells, source)
        rows, n_cells = meshdp.launch(_stages, ranks, source, target)
    rows = [
        [stage, f"{time:.1f}", targets.figure(f"{used:.2f}", used < 4.5, f"{stage}, GB a rank")]
        for stage, time, used in rows
    ]
    header = ["stage", "seconds", "fullest rank's peak, GB"]
    print_table(f"{n_cells:,} triangles on {ranks} ranks", header, rows)
