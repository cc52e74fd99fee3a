"""Reading a synthetic binary OpenFOAM case, whole and on 16 processors, beside VTK's reader."""

import os
import tempfile
from functools import partial
from pathlib import Path

from vtkmodules.vtkIOParallel import vtkPOpenFOAMReader

import meshdp
from benchmarks.measure import bytes_read, first_seconds, peak, print_table, reset_peak
from meshdp.core.comm import group_of
from tools.foam_cases import box, write_case


def write_cases(folder, n_cells):
    side = max(round(n_cells ** (1 / 3) / 4), 1) * 4
    mesh = box((side,) * 3)
    ranks = (mesh.centres * [4, 2, 2] / side).astype(int) @ [4, 2, 1]
    write_case(folder / "whole", mesh)
    write_case(folder / "16 processors", mesh, ranks=ranks)
    return side**3


def ours(case, dm=None):
    return meshdp.read(case, dm)


def vtk(case):
    """The volume alone, with its cell fields, as for `ours`."""
    reader = vtkPOpenFOAMReader()
    reader.SetFileName(str(case / "case.foam"))
    reader.SetCaseType(int(case.name == "whole"))
    reader.SetCreateCellToPoint(False)
    reader.UpdateInformation()
    reader.DisableAllPatchArrays()
    reader.SetPatchArrayStatus("internalMesh", True)
    reader.UpdateTimeStep(1)
    assert reader.GetOutput().GetBlock(0).GetCellData().HasArray("U")
    return reader


def used(dm, tiny, large):
    """The most bytes that a rank reads, and the most that it holds."""
    ours(tiny, dm)
    start, before = reset_peak(), bytes_read()
    ours(large, dm)
    return [group_of(dm).max(n) for n in (bytes_read() - before, peak() - start)]


def run(scale, repeats, targets):
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        write_cases(Path(folder, "tiny"), 500)
        n_cells = write_cases(Path(folder, "large"), 3e6 * scale)
        os.sync()  # or else the first reads would share the machine with these writes
        for name in ("whole", "16 processors"):
            tiny, large = Path(folder, "tiny", name), Path(folder, "large", name)
            ours(large)  # compiles the kernels
            mine, theirs = first_seconds([partial(x, large) for x in (ours, vtk)], min(repeats, 3))
            size = sum(file.stat().st_size for file in large.rglob("*") if file.is_file())
            most_read, most_held = meshdp.launch(used, 4, tiny, large)
            rows.append(
                [
                    f"{n_cells:,} cells, {name}",
                    f"{mine:.2f}",
                    f"{theirs:.2f}",
                    targets.figure(
                        f"{theirs / mine:.1f}", theirs >= 2 * mine, f"{name} beside VTK"
                    ),
                    targets.figure(
                        f"{most_read / size:.0%}", most_read <= 0.35 * size, f"{name}, bytes read"
                    ),
                    f"{most_held / 1e6:.0f}",
                ]
            )
    on_four = "most that one of 4 ranks reads", "its peak, MB"
    print_table("OpenFOAM", ["case", "meshdp, s", "VTK, s", "times as fast", *on_four], rows)
