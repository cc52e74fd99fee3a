import pytest
import torch

from meshdp import Mesh, primitives
from meshdp.errors import MeshValueError
from tests.harness.shapes import random_normal, shuffled, tetrahedron_surface


def complex_of(cells):
    cells = torch.as_tensor(cells)
    return shuffled(Mesh(random_normal(int(cells.max()) + 2, 3), cells))


def levels(mesh):
    return [mesh.is_manifold(level) for level in ("facets", "edges", "full")]


def test_manifolds_with_and_without_boundary(mode):
    shapes = primitives.line(), primitives.mobius_strip(), primitives.tetrahedral_box(2)
    for shape in (*shapes, tetrahedron_surface()):
        assert mode.shard(shuffled(shape)).is_manifold()
    with pytest.raises(MeshValueError, match="check_level"):
        mode.shard(shape).is_manifold("points")


def test_each_level_finds_its_fault(mode):
    closed = tetrahedron_surface().cells
    torus = primitives.torus(n_major=4, n_minor=4).cells
    cases = [
        ([[0, 1], [1, 2], [1, 3]], [False, False, False], 0),
        ([[0, 1, 2], [0, 1, 3], [0, 1, 4]], [False, False, False], 0),
        ([[0, 1, 2], [2, 3, 4]], [True, True, False], 1),
        (torch.cat([closed, closed + 3]), [True, True, False], 1),
        ([[0, 1, 2, 3], [2, 3, 4, 5]], [True, False, False], 2),
        ([[0, 1, 2, 3], [3, 4, 5, 6]], [True, True, False], 1),
        (torch.nn.functional.pad(torus + 1, (1, 0)), [True, True, False], 1),  # a cone on a torus
    ]
    for i, (cells, expected, n_points) in enumerate(cases):
        mesh = mode.shard(complex_of(cells), variant=i)
        assert levels(mesh) == expected, i
        assert mesh.validate().n_nonmanifold_points == n_points, i
        assert mesh.is_watertight() == (i == 3)


def test_padding_cells_change_no_check(mode):
    closed = tetrahedron_surface()
    padded = Mesh(
        torch.cat([closed.points, closed.points[:1]]),
        torch.cat([closed.cells, torch.full((50, 3), 4)]),
    )
    mesh = mode.shard(padded)
    assert mesh.is_watertight() and mesh.is_manifold()
    mode.check(mesh.get_cell_to_cells_adjacency().counts, [3] * 4 + [0] * 50)
    assert mesh.to_edge_graph().n_cells == 6
