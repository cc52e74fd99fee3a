import pytest
import torch

from meshdp import Mesh, primitives
from meshdp.core.cells import point_layout
from meshdp.core.tensor import layout_of
from meshdp.errors import MeshIndexError, MeshMemoryError, MeshTypeError, MeshValueError
from meshdp.neighbors import Adjacency, connected_components, k_ring
from tests.harness.shapes import shuffled, square
from tests.neighbors.oracle import fan, neighbours, random_complex, users


def test_adjacencies_match_brute_force(mode):
    for d in (1, 2, 3):
        dense = random_complex(d, 24, 40, seed=d)
        mesh, cells = mode.shard(dense, variant=d), dense.cells.tolist()
        assert mesh.get_cell_to_points_adjacency().to_list() == cells
        assert mesh.get_point_to_points_adjacency().to_list() == neighbours(24, cells)
        assert mesh.get_point_to_cells_adjacency().to_list() == [
            [i for i, cell in enumerate(cells) if p in cell] for p in range(24)
        ]
        for codimension in range(1, d + 1):
            expected = neighbours(len(cells), users(dense, d + 1 - codimension).values())
            assert mesh.get_cell_to_cells_adjacency(codimension).to_list() == expected


def test_csr_layout_with_empty_ranks(mode):
    mesh = mode.shard(square(), (2, 2, 0), (2, 0, 0))
    adjacency = mesh.get_point_to_points_adjacency()
    mode.check(adjacency.offsets, [0, 3, 5, 8, 10])
    mode.check(adjacency.indices, [1, 2, 3, 0, 2, 0, 1, 3, 0, 2])
    mode.check(adjacency.counts, [3, 2, 3, 2])
    mode.check(adjacency.expand_to_pairs()[0], [0, 0, 0, 1, 1, 2, 2, 2, 3, 3])
    sizes = point_layout(mesh).sizes
    assert layout_of(adjacency.counts).sizes == sizes
    assert layout_of(adjacency.offsets).sizes == (*sizes[:-1], sizes[-1] + 1)
    assert (len(adjacency), adjacency.n_total_neighbors) == (4, 10)


def test_a_hand_made_adjacency_is_checked(mode):
    offsets, indices = mode.shard(torch.tensor([0, 0, 3, 4])), mode.shard(torch.arange(4) + 5)
    adjacency = Adjacency(offsets, indices)
    assert adjacency.to_list() == [[], [5, 6, 7], [8]]
    mode.check(adjacency.expand_to_pairs()[0], [1, 1, 1, 2])
    for wrong in ([0, 3, 1, 4], [1, 2, 4], [0, 5]):
        with pytest.raises(MeshValueError, match="ascend"):
            Adjacency(mode.shard(torch.tensor(wrong)), indices)
    with pytest.raises(MeshTypeError, match="indices"):
        Adjacency(offsets, indices.double())


def test_rings(mode):
    dense = shuffled(primitives.rectangle(5, 3))
    mesh, first = mode.shard(dense), neighbours(dense.n_points, dense.cells.tolist())
    reached = [{p} for p in range(dense.n_points)]
    for k in range(4):
        assert k_ring(mesh, k).to_list() == [sorted(r - {p}) for p, r in enumerate(reached)]
        reached = [r.union(*(first[q] for q in r)) for r in reached]
    mode.check(k_ring(mesh, 10**9).counts, [dense.n_points - 1] * dense.n_points)
    with pytest.raises(MeshValueError, match="k must be at least 0"):
        k_ring(mesh, -1)
    with pytest.raises(MeshTypeError, match="k must be an integer"):
        k_ring(mesh, 1.5)


def test_a_hub_of_high_valence(mode):
    n = 50_000
    dense = fan(n).slice_cells(torch.randperm(n, generator=torch.Generator().manual_seed(0)))
    mesh = mode.shard(dense)
    mode.check(mesh.get_point_to_points_adjacency().indices[:n], torch.arange(1, n + 1))
    mode.check(mesh.get_point_to_cells_adjacency().indices[:n], torch.arange(n))
    assert bool((mesh.get_cell_to_cells_adjacency().counts == 2).all())
    assert mesh.is_manifold()
    with pytest.raises(MeshMemoryError, match="cell adjacency"):
        mode.shard(dense, (n + 1,), (n,)).get_cell_to_cells_adjacency(2)


def test_meshes_without_cells(mode):
    for n_points, width in ((3, 1), (3, 3), (0, 3)):
        mesh = mode.shard(Mesh(torch.zeros(n_points, 3), torch.zeros(0, width).long()))
        assert mesh.get_point_to_points_adjacency().to_list() == [[]] * n_points
        assert mesh.get_point_to_cells_adjacency().to_list() == [[]] * n_points
        assert k_ring(mesh, 2).to_list() == [[]] * n_points
        assert mesh.get_cell_to_cells_adjacency().to_list() == []
        assert len(connected_components(mesh)) == 0
        assert mesh.to_edge_graph().cells.shape == mesh.to_dual_graph().cells.shape == (0, 2)
        assert mesh.is_watertight() and mesh.is_manifold()


def test_the_cache_follows_writes_and_survives_transforms(mode):
    mesh = mode.shard(square())
    adjacency = mesh.get_cell_to_cells_adjacency()
    with mode.sends_at_most(0):
        assert mesh.get_cell_to_cells_adjacency() is adjacency
    assert mesh.translate([1.0, 0, 0]).get_cell_to_cells_adjacency() is adjacency
    adjacency.indices.zero_()
    assert mesh.get_cell_to_cells_adjacency().to_list() == [[1], [0]]
    mesh.cells.clamp_(min=2)
    assert mesh.get_point_to_points_adjacency().to_list() == [[], [], [3], [2]]
    mesh.cells.add_(5)
    with pytest.raises(MeshIndexError):
        mesh.get_point_to_points_adjacency()
    with pytest.raises(MeshValueError, match="adjacency_codimension"):
        mesh.get_cell_to_cells_adjacency(3)


def test_only_seams_are_sent(mode):
    dense = primitives.torus(n_major=400, n_minor=25)
    for build in (
        Mesh.get_point_to_points_adjacency,
        Mesh.get_cell_to_cells_adjacency,
        Mesh.is_manifold,
        Mesh.local_patch,
        connected_components,
    ):
        mesh = mode.shard(dense).rebalance()
        with mode.sends_at_most(0.1 * dense.cells.nbytes):
            build(mesh)


def test_adjacencies_match_libigl(mode):
    igl = pytest.importorskip("igl")
    dense = shuffled(primitives.mobius_strip())
    mesh, cells = mode.shard(dense), dense.cells.numpy()
    assert mesh.get_point_to_points_adjacency().to_list() == igl.adjacency_list(cells)
    across = igl.triangle_triangle_adjacency(cells)[0].tolist()
    assert mesh.get_cell_to_cells_adjacency().to_list() == [sorted(set(r) - {-1}) for r in across]
