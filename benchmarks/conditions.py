"""The first gradient of a synthetic OpenFOAM case's velocity, with its conditions and without."""

import tempfile
from functools import partial
from pathlib import Path

import meshdp
from benchmarks.measure import prepared_calls, print_table
from meshdp.calculus import face_flux
from tools.foam_cases import box, write_case

CALLS = {
    "Gauss gradient, with conditions": lambda mesh, plain: mesh.gradient("U"),
    "Gauss gradient, without": lambda mesh, plain: mesh.gradient(plain, "gauss"),
    "least squares, with conditions": lambda mesh, plain: mesh.gradient("U", "lsq"),
    "values at the points": lambda mesh, plain: mesh.cell_data_to_point_data(),
    "faces, flux and its divergence": lambda mesh, plain: mesh.divergence(face_flux(mesh, "U")),
}


def after_reading(call, case):
    mesh = meshdp.read(case, fields=["U"])
    return partial(call, mesh, mesh.cell_data["U"].clone())


def run(scale, repeats, targets):
    side = max(round((2e6 * scale) ** (1 / 3)), 4)
    with tempfile.TemporaryDirectory() as folder:
        case = write_case(Path(folder, "case"), box((side,) * 3))
        jobs = [partial(after_reading, call, case) for call in CALLS.values()]
        prepared_calls(jobs, 1)  # compiles the kernels
        times = [cost.seconds for cost in prepared_calls(jobs, min(repeats, 3))]
    ratio = times[0] / times[1]
    rows = [[name, f"{time:.2f}", ""] for name, time in zip(CALLS, times)]
    rows[0][2] = targets.figure(f"{ratio:.2f}", ratio <= 1.2, "the gradient with conditions")
    print_table(f"{side**3:,} hexahedra", ["first call", "s", "times that without"], rows)
