"""Small meshes with known answers."""

import math

import torch

from meshdp import Mesh

TETRAHEDRON_AREA = 13 + math.sqrt(61)


def mesh_of(points, cells=None, dtype=torch.float64, **data):
    return Mesh(torch.tensor(points, dtype=dtype), cells, **data)


def square(dtype=torch.float64, **data):
    """The unit square in the plane z = 0, as two triangles."""
    points = [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]]
    return mesh_of(points, [[0, 1, 2], [0, 2, 3]], dtype, **data)


def tetrahedron_surface(dtype=torch.float64, **data):
    """Outward, with legs 2, 3 and 4: volume 4, area 13 + sqrt(61)."""
    points = [[0, 0, 0], [2, 0, 0], [0, 3, 0], [0, 0, 4]]
    return mesh_of(points, [[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]], dtype, **data)


def shuffled(mesh, seed=0):
    """The same dense mesh with its points and cells in a random order."""
    generator = torch.Generator().manual_seed(seed)
    points, cells = (torch.randperm(n, generator=generator) for n in (mesh.n_points, mesh.n_cells))
    return mesh.slice_points(points).slice_cells(cells)


def random_normal(*shape, seed=0, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed))
