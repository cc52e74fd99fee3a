"""A synthetic OpenFOAM case with 5,000 patches and four fields, whole and on 4 processors.

Each call is also timed with a quarter of the patches. Linear cost makes the ratio 4 at most.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import meshdp
from benchmarks.measure import first_seconds, print_table
from tools.foam_cases import Style, tiled, write_case

CALLS = {
    "describe": meshdp.io.describe,
    "read": meshdp.read,
    "read, all patches": partial(meshdp.read, patches="tile*"),
    "read, one patch": partial(meshdp.read, patches="tile7"),
    "read_domain": meshdp.read_domain,
}
FORMS = "binary", "ASCII", "4 processors"


def write_cases(folder, n_patches):
    mesh = tiled(n_patches)
    ranks = np.arange(len(mesh.centres)) * 4 // len(mesh.centres)
    for name, options in zip(FORMS, ({}, {"style": Style(False)}, {"ranks": ranks})):
        write_case(folder / name, mesh, **options)


def run(scale, repeats, targets):
    rows, n_patches = [], max(int(5000 * scale), 32)
    sizes = {"tiny": 8, "quarter": n_patches // 4, "large": n_patches}
    with tempfile.TemporaryDirectory() as folder:
        for size, count in sizes.items():
            write_cases(Path(folder, size), count)
        for form in FORMS:
            for name, call in CALLS.items():
                calls = [partial(call, Path(folder, size, form)) for size in sizes]
                calls[0]()  # compiles the kernels
                quarter, large = first_seconds(calls[1:], 1)
                growth = targets.figure(
                    f"{large / quarter:.1f}", large < 6 * quarter, f"growth of {name}, {form}"
                )
                rows.append([form, name, f"{large:.2f}", growth])
    header = ["case", "call", "meshdp, s", "times that for a quarter of the patches"]
    print_table(f"{n_patches:,} patches", header, rows)
