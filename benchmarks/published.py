"""A synthetic volume of any size in the layout of the published data sets: one `.vtu` of inline
base64, with snappyHexMesh's cells. It is copies of a small volume, side by side.

That is the Ahmed case under `MESHDP_REAL_MESHES`, or without it a box of hexahedra and one of
polyhedra.
"""

import os
from pathlib import Path

import numpy as np
import pybase64
import torch

import meshdp
from meshdp import primitives
from meshdp.core.cells import cells_of, own_cells


def small_run():
    """The volume, and its wall."""
    if folder := os.environ.get("MESHDP_REAL_MESHES"):
        run = meshdp.read_domain(
            Path(folder, "ahmed", "case"), fields=["U", "p"], dtype=torch.float32
        )
        return run.interior, run.merge_boundaries("car_*")
    boxes = primitives.hexahedral_box(19), primitives.polyhedral_box(8).translate([1.0, 0, 0])
    volume = meshdp.Mesh.merge(boxes)
    volume.cell_data.update({"U": volume.cell_centroids.sin(), "p": volume.cell_centroids[:, 0]})
    return volume, primitives.polygon_sphere(3).scale(0.3)


def _write_array(file, name, first, n_copies, step):
    """Copy i is `first + step(i)`."""
    kind = first.dtype.name.title().replace("Ui", "UI")
    head = f'type="{kind}" Name="{name}" NumberOfComponents="{first[:1].size}" format="binary"'
    file.write(f"<DataArray {head}>\n".encode())
    left = np.uint64(first.nbytes * n_copies).tobytes()
    for i in range(n_copies):
        data = left + (first + step(i)).astype(first.dtype).tobytes()
        whole = len(data) - len(data) % 3
        file.write(pybase64.b64encode(memoryview(data)[:whole]))
        left = data[whole:]
    file.write(pybase64.b64encode(left) + b"\n</DataArray>\n")


def _shifts(volume, n_copies):
    side = int(np.ceil(n_copies ** (1 / 3)))
    places = np.stack(np.unravel_index(np.arange(n_copies), (side,) * 3), 1)
    return places * 1.01 * volume.bounds.diff(dim=0).numpy()


def write_volume(path, n_cells):
    """With the 64-bit ids and the lists of faces that VTK writes. Gives the number of cells."""
    volume = small_run()[0]
    cells, n = own_cells(cells_of(volume)), max(round(n_cells / volume.n_cells), 1)
    shifts, n_faces = _shifts(volume, n), len(cells.faces)
    lists = {
        "connectivity": (cells.corners.values, volume.n_points),
        "offsets": (cells.corners.offsets[1:], len(cells.corners.values)),
        "face_connectivity": (cells.faces.values, volume.n_points),
        "face_offsets": (cells.faces.offsets[1:], len(cells.faces.values)),
        "polyhedron_to_faces": (torch.arange(n_faces), n_faces),
        "polyhedron_offsets": (cells.face_counts.cumsum(0), n_faces),
    }
    with open(path, "wb") as file:
        file.write(
            b'<?xml version="1.0"?>\n<VTKFile type="UnstructuredGrid" version="2.3" '
            b'byte_order="LittleEndian" header_type="UInt64">\n<UnstructuredGrid>\n'
            + f'<Piece NumberOfPoints="{n * volume.n_points}" NumberOfCells="{n * len(cells)}">\n'
            "<CellData>\n".encode()
        )
        for name in ("U", "p"):
            _write_array(file, name, volume.cell_data[name].numpy(), n, lambda _: 0)
        file.write(b"</CellData>\n<Points>\n")
        _write_array(file, "Points", volume.points.numpy(), n, shifts.__getitem__)
        file.write(b"</Points>\n<Cells>\n")
        _write_array(file, "types", cells.types.numpy(), n, lambda _: 0)
        for name, (ids, step) in lists.items():
            _write_array(file, name, ids.long().numpy(), n, step.__mul__)
        file.write(b"</Cells>\n</Piece>\n</UnstructuredGrid>\n</VTKFile>\n")
    return n * len(cells)


def write_wall(path, n_cells):
    """That of each copy in a volume of so many cells."""
    volume, wall = small_run()
    shifts = _shifts(volume, max(round(n_cells / volume.n_cells), 1))
    wall = wall.with_data({}, {"p": wall.cell_areas}, {}).replace(patch_names=[])
    meshdp.write(meshdp.Mesh.merge([wall.translate(x.tolist()) for x in shifts]), path)
