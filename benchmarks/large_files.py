"""Bytes read and peak memory of `prep`, on large synthetic VTK files. Linux only.

    python -m benchmarks.large_files --triangles 20e6 --hexahedra 3e6

VTK writes the files, each with two point fields and two cell fields. Start-up is the resident
memory after `prep` has run on a tiny file of the same kind, which loads the kernels. Bytes read
are all that the process reads from files while it preps the large one.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import meshdp
from benchmarks.measure import bytes_read, peak, print_table, reset_peak
from meshdp.cli._prep import prep
from meshdp.core.comm import group_of


def with_fields(data):
    random = np.random.default_rng(0)
    for fields, n in ((data.point_data, data.n_points), (data.cell_data, data.n_cells)):
        prefix = "point" if n == data.n_points else "cell"
        fields[f"{prefix}_scalar"] = random.random(n, np.float32)
        fields[f"{prefix}_vector"] = random.random((n, 3), np.float32)
    return data


def surface(n_triangles):
    import pyvista

    n = max(round((n_triangles / 2) ** 0.5), 2)
    x, y = np.mgrid[: n + 1, : n + 1].reshape(2, -1).astype(np.float32) / n
    points = np.stack([x, y, 0.1 * np.sin(6 * x) * np.cos(6 * y)], 1)
    corners = np.arange((n + 1) ** 2).reshape(n + 1, n + 1)[:-1, :-1].reshape(-1, 1)
    triangles = (corners + np.array([0, n + 1, n + 2, 0, n + 2, 1])).reshape(-1, 3)
    return with_fields(pyvista.PolyData.from_regular_faces(points, triangles))


def volume(n_hexahedra):
    import pyvista

    n = max(round(n_hexahedra ** (1 / 3)), 2)
    x, y, z = np.mgrid[: n + 1, : n + 1, : n + 1].astype(np.float32) / n
    block = pyvista.StructuredGrid(x, y, z + 0.1 * np.sin(6 * x))
    return with_fields(block.cast_to_unstructured_grid())


def save(data, path, compress):
    from vtkmodules import vtkIOXML

    is_surface = path.suffix == ".vtp"
    writer = (
        vtkIOXML.vtkXMLPolyDataWriter if is_surface else vtkIOXML.vtkXMLUnstructuredGridWriter
    )()
    writer.SetInputData(data)
    writer.SetFileName(str(path))
    writer.EncodeAppendedDataOff()
    writer.SetHeaderTypeToUInt64()
    writer.SetCompressorType(writer.ZLIB if compress else writer.NONE)
    if not writer.Write():
        raise OSError(f"VTK could not write {path}")
    return path


def measure(dm, tiny, large, output):
    """For each rank: bytes read, peak bytes above start-up, its simplices, and seconds."""
    torch.set_num_threads(1)
    prep(tiny, output, dm, overwrite=True)
    start_up, read, start = reset_peak(), bytes_read(), time.monotonic()
    n_cells = prep(large, output, dm, overwrite=True)["n_cells"]
    mine = bytes_read() - read, peak() - start_up, n_cells / dm.size(), time.monotonic() - start
    return group_of(dm).all_gather_objects(mine)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--triangles", type=float, default=1e6, help="0 skips the surfaces")
    parser.add_argument("--hexahedra", type=float, default=1.5e5, help="0 skips the volume")
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4])
    parser.add_argument("--folder", help="where the temporary files go")
    args = parser.parse_args()
    cases = [
        ("raw.vtp", surface, args.triangles, False),
        ("zlib.vtp", surface, args.triangles, True),
        ("hexahedra.vtu", volume, args.hexahedra, False),
    ]
    table = []
    for name, build, size, compress in (case for case in cases if case[2]):
        folder = Path(tempfile.mkdtemp(dir=args.folder))
        try:
            tiny = save(build(1000), folder / f"tiny_{name}", compress)
            large = save(build(size), folder / name, compress)
            n_bytes, first = large.stat().st_size, None
            for ranks in args.ranks:
                rows = meshdp.launch(measure, ranks, tiny, large, folder / "out.mdp")
                read, used, owned, seconds = np.max(rows, 0)
                first = first or used
                sizes = f"{n_bytes / 1e6:.0f}", f"{owned * ranks:,.0f}", ranks
                memory = f"{used / 1e6:.0f}", f"{used / first:.0%}", f"{used / owned:.0f}"
                table.append([name, *sizes, f"{read / n_bytes:.1%}", *memory, f"{seconds:.1f}"])
        finally:
            shutil.rmtree(folder)
    memory = "fullest rank's peak, MB", f"of that on {args.ranks[0]} ranks", "bytes a simplex"
    header = "file", "MB", "simplices", "ranks", "most of the file read", *memory, "seconds"
    print_table("prep", header, table)


if __name__ == "__main__":
    main()
