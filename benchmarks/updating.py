"""Writing a time of a synthetic binary OpenFOAM case, beside reading it."""

import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import meshdp
from benchmarks.measure import prepared_call, print_table
from benchmarks.openfoam import write_cases


def plain_write(path, n_bytes):
    """What the disk takes for as many bytes."""
    with open(path, "wb") as file:
        file.write(bytes(n_bytes))
        os.fsync(file.fileno())


def updating(case, time):
    return partial(meshdp.io.update_case, meshdp.read(case, time=1), case, time=time)


def times_of(case, time, n_cells):
    jobs = (
        partial(partial, meshdp.read, case, time=1),
        partial(updating, case, time),
        partial(partial, plain_write, case.parent / f"plain{time}", 32 * n_cells),
    )
    return [prepared_call(job).seconds for job in jobs]


def run(scale, repeats, targets):
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        n_cells = write_cases(Path(folder, "large"), 2e6 * scale)
        os.sync()
        for name in ("whole", "16 processors"):
            case = Path(folder, "large", name)
            each = [times_of(case, 2 + nth, n_cells) for nth in range(1 + min(repeats, 3))]
            reading, writing, plain = np.median(each[1:], 0)  # the first compiles the kernels
            ratio = targets.figure(
                f"{writing / reading:.1f}", writing <= 2 * reading, f"update, {name}"
            )
            rows.append(
                [
                    f"{n_cells:,} cells, {name}",
                    f"{reading:.2f}",
                    f"{writing:.2f}",
                    ratio,
                    f"{plain:.2f}",
                ]
            )
    header = ["case", "read, s", "update_case, s", "times as long", "a plain write of its bytes, s"]
    print_table("Updating a case", header, rows)
