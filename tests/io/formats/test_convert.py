"""Conversions to and from PyVista and trimesh."""

import numpy as np
import pytest
import pyvista
import torch
import trimesh

from meshdp import Mesh, primitives
from meshdp.errors import MeshTypeError, MeshValueError
from meshdp.io import from_pyvista, from_trimesh, to_pyvista, to_trimesh
from tests.harness.shapes import TETRAHEDRON_AREA, square
from tests.io.formats.samples import measure, rich_mesh


def test_pyvista_round_trips(mode):
    rich = rich_mesh()
    for dense in (primitives.circle(5), primitives.tetrahedral_box(1), Mesh(rich.points), rich):
        theirs = to_pyvista(mode.shard(dense))
        assert (theirs.n_points, theirs.n_cells) == (dense.n_points, dense.n_cells)
        mesh = from_pyvista(theirs if mode.rank == 0 else None, mode.dm)
        theirs.points[:] = 0  # no memory is shared
        mode.check_mesh(mesh, dense, tolerance=0)
    assert to_pyvista(mesh).area == pytest.approx(TETRAHEDRON_AREA)
    assert list(theirs.field_data["patch_names"]) == rich.patch_names
    assert mesh.global_data["case"] == "é 1"
    assert not to_pyvista(square()).field_data


def test_pyvista_cells_are_split(mode):
    faces = [[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]]
    stream = [4, *np.insert(faces, 0, 3, axis=1).ravel()]
    points = np.array([[0.0, 0, 0], [2, 0, 0], [0, 3, 0], [0, 0, 4]])
    solid = pyvista.UnstructuredGrid([len(stream), *stream], [pyvista.CellType.POLYHEDRON], points)
    assert measure(from_pyvista(solid, mode.dm)) == pytest.approx(4)
    assert measure(from_pyvista(pyvista.Cube().triangulate().strip(), mode.dm)) == 6
    mixed = pyvista.PolyData(points, faces=[3, 0, 1, 2], lines=[3, 1, 0, 3])
    mixed.cell_data["p"] = [10, 20]
    mode.check(from_pyvista(mixed, mode.dm).cell_data["p"], [20])
    mode.check(from_pyvista(mixed, mode.dm, manifold_dim=1).cell_areas, [2, 4])
    blocks = from_pyvista(pyvista.MultiBlock([to_pyvista(rich_mesh())] * 2), mode.dm)
    assert (blocks.patch_names, blocks.n_cells) == (rich_mesh().patch_names, 8)
    with pytest.raises(MeshTypeError, match="str"):
        from_pyvista("a.vtp", mode.dm)


def test_trimesh(mode):
    theirs = to_trimesh(mode.shard(rich_mesh()))
    assert theirs.area == pytest.approx(TETRAHEDRON_AREA)
    mode.check_mesh(from_trimesh(theirs, mode.dm), rich_mesh(), tolerance=0)
    scene = trimesh.Scene()
    scene.add_geometry(trimesh.creation.box(), node_name="plain")
    scene.add_geometry(trimesh.creation.box(), node_name="big", transform=np.diag([-2, 2, 2, 1]))
    mesh = from_trimesh(scene, mode.dm)
    assert sorted(mesh.patch_names) == ["big", "plain"]
    assert float(mesh.enclosed_volume) == pytest.approx(1 + 8)
    mode.check(from_trimesh(trimesh.PointCloud(np.eye(3)), mode.dm).points, torch.eye(3))
    with pytest.raises(MeshValueError, match="triangles"):
        to_trimesh(mode.shard(primitives.circle(5)))
