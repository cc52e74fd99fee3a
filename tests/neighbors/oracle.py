"""Random complexes, and their topology by brute force."""

from collections import defaultdict
from itertools import combinations

import numpy as np
import torch
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from meshdp import Mesh


def random_complex(d, n_points, n_cells, seed=0):
    """Has duplicate and collapsed cells, crowded facets and unused points."""
    generator = torch.Generator().manual_seed(seed)
    points = torch.randn(n_points, max(d, 3), dtype=torch.float64, generator=generator)
    cells = torch.randint(1, n_points - 1, (n_cells, d + 1), generator=generator)
    return Mesh(points, torch.cat([cells, cells[:2].flip(1)]))


def users(mesh, width, proper=True):
    """Each face's cells, in lexicographic order of faces."""
    found = defaultdict(list)
    for i, cell in enumerate(mesh.cells.tolist()):
        for face in combinations(cell, width):
            if not proper or len(set(face)) == width:
                found[tuple(sorted(face))].append(i)
    return dict(sorted(found.items()))


def neighbours(n, groups):
    """For each of n nodes, the others that share a group with it."""
    found = [set() for _ in range(n)]
    for group in groups:
        for node in group:
            found[node] |= set(group) - {node}
    return [sorted(row) for row in found]


def scipy_labels(n, edges):
    edges = np.asarray(edges, dtype=np.int64).reshape(-1, 2)
    graph = coo_matrix((np.ones(len(edges)), edges.T), shape=(n, n))
    return torch.from_numpy(connected_components(graph, directed=False)[1]).long()


def strip(n):
    """n triangles in a row."""
    i = torch.arange(n + 2)
    points = torch.stack([i // 2, i % 2, i * 0], 1).double()
    cells = torch.stack([i[:-2], i[1:-1], i[2:]], 1)
    cells[::2] = cells[::2].flip(1)
    return Mesh(points, cells)


def fan(n):
    """A disc of n triangles round point 0."""
    i = torch.arange(n)
    turn = i.double() * (2 * torch.pi / n)
    points = torch.cat([torch.zeros(1, 2), torch.stack([turn.cos(), turn.sin()], 1)])
    return Mesh(points, torch.stack([i * 0, i + 1, (i + 1) % n + 1], 1))
