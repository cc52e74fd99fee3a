"""Reading a synthetic CGNS volume in each of its layouts, beside VTK's reader."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from vtkmodules.vtkIOCGNSReader import vtkCGNSReader

import meshdp
from benchmarks.measure import first_seconds, print_table
from benchmarks.openfoam import ours, used
from tools import cgns_files as cg

LAYOUTS = "hexahedra", "structured", "MIXED", "polyhedra", "polyhedra before version 4"


def write_volume(path, layout, side):
    """A cube of cells in float64, with a pressure, a density and a velocity on them."""
    (points, hexahedra), n = cg.box(side, side, side), side**3
    names = "Pressure", "Density", "VelocityX", "VelocityY", "VelocityZ"
    values = np.random.default_rng(0).random((side,) * 3 if layout == "structured" else n)
    flow, old = cg.solution("Flow", "CellCenter", **dict.fromkeys(names, values)), "4" in layout
    if layout == "structured":
        return cg.write(path, cg.base(cg.structured("air", cg.grid(side, side, side), flow)))
    if layout == "hexahedra":
        sections = [cg.section("cells", cg.HEXA_8, 1, hexahedra)]
    elif layout == "MIXED":
        sections = [cg.section("cells", cg.MIXED, 1, np.insert(hexahedra, 0, cg.HEXA_8, 1))]
    else:
        faces, sides, _ = cg.faces_of(hexahedra)
        sections = [
            cg.section("faces", cg.NGON, 1, faces, old=old),
            cg.section("cells", cg.NFACE, len(faces) + 1, sides, old=old),
        ]
    zone = cg.unstructured("air", points, n, *sections, flow)
    return cg.write(path, cg.base(zone), version=3.2 if old else 4.2)


def vtk(path):
    """The volume alone, with its cell fields. A structured grid's cells stay implicit."""
    reader = vtkCGNSReader()
    reader.GlobalWarningDisplayOff()
    reader.SetFileName(str(path))
    reader.UpdateInformation()
    reader.EnableAllCellArrays()
    reader.Update()
    assert reader.GetOutput().GetBlock(0).GetBlock(0).GetCellData().HasArray("Velocity")
    return reader


def run(scale, repeats, targets):
    rows, side = [], max(round((2e6 * scale) ** (1 / 3)), 4)
    for layout in LAYOUTS:
        with tempfile.TemporaryDirectory() as folder:
            tiny, large = (write_volume(Path(folder, f"{n}.cgns"), layout, n) for n in (3, side))
            ours(large)  # compiles the kernels
            mine, theirs = first_seconds([partial(x, large) for x in (ours, vtk)], min(repeats, 3))
            ratio = targets.figure(
                f"{theirs / mine:.1f}", theirs >= 2 * mine, f"{layout} beside VTK"
            )
            row = [f"{side**3:,} cells, {layout}", f"{mine:.2f}", f"{theirs:.2f}", ratio]
            (most_read, most_held), size = meshdp.launch(used, 4, tiny, large), large.stat().st_size
            share = targets.figure(
                f"{most_read / size:.0%}", most_read < 0.35 * size, f"{layout}, bytes read"
            )
            rows.append([*row, share, f"{most_held / 1e6:.0f}"])
    on_four = "most that one of 4 ranks reads", "its peak, MB"
    print_table("CGNS", ["file", "meshdp, s", "VTK, s", "times as fast", *on_four], rows)
