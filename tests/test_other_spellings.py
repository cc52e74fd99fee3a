"""Calls that programs written for other mesh libraries make, and that are harmless to accept."""

import pyvista as pv
import torch

from meshdp import Mesh, primitives


def test_save_and_load_take_a_pmsh(mode, tmp_path):
    dense = primitives.icosphere(1)
    dense.cell_data["height"] = dense.cell_centroids[:, 2]
    mode.shard(dense).save(tmp_path / "a.pmsh")
    assert (tmp_path / "a.pmsh" / "meta.json").exists()
    loaded = Mesh.load(tmp_path / "a.pmsh", mode.dm)
    mode.check(loaded.cells, dense.cells)
    mode.check(loaded.cell_data["height"], dense.cell_data["height"])


def test_pyvistas_attributes_serve_as_data(mode):
    source = pv.Sphere(theta_resolution=5, phi_resolution=4)
    source.cell_data["id"] = range(source.n_cells)
    points, cells = torch.tensor(source.points), torch.tensor(source.regular_faces)
    mesh = Mesh(mode.shard(points), mode.shard(cells), source.point_data, source.cell_data)
    mode.check(mesh.cell_data["id"], torch.arange(source.n_cells))
    mode.check(mesh.point_data["Normals"], torch.tensor(source.point_data["Normals"]))
