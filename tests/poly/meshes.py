"""Small synthetic meshes of polygons and polyhedra, and the finite-volume rules in NumPy."""

from itertools import pairwise

import numpy as np
import torch

import meshdp
from meshdp import PolyMesh, primitives
from tests.io.grids import UNIT_CUBE, grid

U_SHAPE = [(0, 0), (3, 0), (3, 3), (2, 3), (2, 1), (1, 1), (1, 3), (0, 3)]
F64 = {"dtype": torch.float64}


def warped(mesh, amount=0.03, seed=0):
    noise = torch.rand(mesh.points.shape, generator=torch.Generator().manual_seed(seed), **F64)
    return mesh.replace(points=mesh.points + amount * (noise - 0.5))


def bricks(n=3):
    return warped(primitives.polyhedral_box(n, **F64))


def ball():
    return warped(primitives.polygon_sphere(1, **F64))


def polygons_2d():
    """A U, the square in its gap, and two triangles on top: area 12."""
    points = torch.tensor([*U_SHAPE, (3, 4), (0, 4)], **F64)
    return PolyMesh.from_polygons(points, [[*range(8)], [5, 4, 3, 6], [7, 6, 3, 2, 8], [7, 8, 9]])


def prism_faces(n):
    sides = [[i, (i + 1) % n, (i + 1) % n + n, i + n] for i in range(n)]
    return [[*reversed(range(n))], [*range(n, 2 * n)], *sides]


def one_cell(points, faces, seed):
    """A polyhedron whose points are numbered at random."""
    order = np.random.default_rng(seed).permutation(len(points))
    faces = [order[face].tolist() for face in faces]
    points = torch.tensor(np.asarray(points, float)[order.argsort()])
    return PolyMesh.from_faces(points, faces, [0] * len(faces), [])


def mixed_grid():
    """A cube, with a pyramid, a tetrahedron, a wedge and a polyhedron beside it: volume 35 / 12."""
    more = [(0.5, 0.5, 2), (2, 0, 0), (2, 0, 1), (-1, 0, 0), (-1, 1, 0), (-1, 1, 1), (-1, 0, 1)]
    points = np.concatenate([UNIT_CUBE, more, [(0.5, -0.5, 1)]])
    left = np.array([11, 0, 3, 12, 14, 4, 7, 13])
    cells = [(12, range(8)), (14, [4, 5, 6, 7, 8]), (10, [4, 15, 5, 8]), (13, [1, 9, 2, 5, 10, 6])]
    data = grid(points, [*cells, (42, [left[face].tolist() for face in prism_faces(4)])])
    data.cell_data["p"], data.point_data["x"] = np.arange(5.0), points[:, 0]
    return data


def mixed():
    return meshdp.io.from_pyvista(mixed_grid(), split=False)


def fan(corners):
    """A polygon's area vector and centre."""
    mean = corners.mean(0)
    a, b = corners - mean, np.roll(corners, -1, 0) - mean
    blades = np.cross(a, b) / 2
    areas = np.linalg.norm(blades, axis=1) * np.sign(blades @ blades.sum(0))
    return blades.sum(0), mean + areas @ (a + b) / (3 * areas.sum())


def faces_of_cells(mesh):
    """The point ids of each face of each cell, as VTK lists them."""
    data = meshdp.io.to_pyvista(mesh)
    return [[face.point_ids for face in cell.faces] for cell in data.cell]


def solid(points, faces):
    """A polyhedron's volume and centroid."""
    vectors, centres = map(np.array, zip(*(fan(points[face]) for face in faces)))
    apex = centres.mean(0)
    volumes = ((centres - apex) * vectors).sum(1) / 3
    return abs(volumes.sum()), apex + 0.75 * volumes @ (centres - apex) / volumes.sum()


def rows_of(adjacency, mode):
    offsets, indices = (mode.full(x).tolist() for x in (adjacency.offsets, adjacency.indices))
    return [indices[a:b] for a, b in pairwise(offsets)]
