"""A small domain whose answers are easy to state."""

import pyvista as pv
import torch

from meshdp import DomainMesh, PolyMesh
from meshdp.io import from_pyvista, write


def _sheet(corner, u, v, m, n):
    """m by n squares of side 1/2, whose normal is u x v."""
    corner, u, v = (torch.tensor(x, dtype=torch.float64) for x in (corner, u, v))
    points = [corner + i * u / 2 + j * v / 2 for i in range(m + 1) for j in range(n + 1)]
    first = [i * (n + 1) + j for i in range(m) for j in range(n)]
    quads = [[a, a + n + 1, a + n + 2, a + 1] for a in first]
    return PolyMesh.from_polygons(torch.stack(points), quads)


def channel(speed=3.0):
    """A 2 x 1 x 1 box of 16 cubes with p = x, its floor and its inlet, facing into the fluid."""
    grid = pv.ImageData(dimensions=(5, 3, 3), spacing=(0.5, 0.5, 0.5)).cast_to_unstructured_grid()
    volume = from_pyvista(grid, split=False).to(torch.float64)
    wall = _sheet([0, 0, 0], [1, 0, 0], [0, 1, 0], 4, 2)
    inlet = _sheet([0, 0, 0], [0, 1, 0], [0, 0, 1], 2, 2)
    for mesh in (volume, wall, inlet):
        mesh.cell_data = {"p": mesh.cell_centroids[:, 0].clone()}
    along = torch.tensor([1.0, 0, 0], dtype=torch.float64)
    volume.cell_data["U"] = (speed * along).repeat(16, 1)
    wall.cell_data["shear"] = -along.repeat(8, 1)
    numbers = {"U_inf": speed * along, "run": torch.tensor(7), "name": "pipe"}
    return DomainMesh(volume, {"wall": wall, "inlet": inlet}, numbers)


LAYOUT = {
    "interior": "volume_*.vtu",
    "boundaries": {"wall": "wall.vtp", "inlet": "inlet.vtp"},
    "global_data": ["force*.csv", "flow.json"],
}


def write_run(folder, speed=3.0):
    """`channel` as the files that LAYOUT names."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, mesh in channel(speed).all_meshes():
        write(mesh, folder / ("volume_1.vtu" if name == "interior" else f"{name}.vtp"))
    (folder / "force_1.csv").write_text("Cd, Cl\n0.25, 0\n")
    (folder / "flow.json").write_text(f'{{"U_inf": [{speed}, 0, 0]}}')
