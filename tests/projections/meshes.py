"""Inputs and oracles that the tests of size-changing operations share."""

from collections import Counter
from itertools import combinations

import torch

from meshdp import Mesh
from tests.harness.shapes import random_normal, shuffled


def grid(n=4, seed=0):
    """The unit square in 2D, as 2 n^2 anticlockwise triangles in a random order."""
    x = torch.linspace(0, 1, n + 1, dtype=torch.float64)
    a = (torch.arange(n)[:, None] * (n + 1) + torch.arange(n)).reshape(-1, 1)
    cells = torch.cat([a + torch.tensor([0, n + 1, n + 2]), a + torch.tensor([0, n + 2, 1])])
    return shuffled(Mesh(torch.cartesian_prod(x, x), cells), seed)


def with_fields(mesh):
    """Nested fields of several dtypes and shapes, and two patches."""
    n, m = mesh.n_points, mesh.n_cells
    return mesh.replace(
        point_data={
            "flow": {"T": random_normal(n, 2, 2), "p": random_normal(n, seed=1).float()},
            "label": (torch.arange(n) % 3).to(torch.uint16),
            "wall": torch.arange(n) % 2 == 0,
        },
        cell_data={"q": random_normal(m, seed=2), "patch_id": torch.arange(m) % 2},
        global_data={"mach": torch.tensor(0.3)},
        patch_names=["even", "odd"],
    )


def signed_volumes(mesh):
    corners = mesh.points[mesh.cells]
    factorial = torch.arange(1, corners.shape[1]).prod()
    return torch.linalg.det(corners[:, 1:] - corners[:, :1]) / factorial


def facet_uses(mesh):
    width = mesh.cells.shape[1] - 1
    return Counter(f for cell in mesh.cells.tolist() for f in combinations(sorted(cell), width))
