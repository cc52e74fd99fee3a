from itertools import combinations

import pytest
import torch

import meshdp
from meshdp.core.cells import cell_layout, ranks_of
from meshdp.core.rows import Layout, components
from meshdp.core.tensor import unwrap, wrap, wrap_local
from meshdp.core.topology import faces_of
from meshdp.errors import MeshValueError
from meshdp.neighbors import connected_components
from tests.harness.shapes import shuffled, square, tetrahedron_surface
from tests.neighbors.oracle import random_complex, scipy_labels, strip, users


def test_faces_match_brute_force(mode):
    for d in (1, 2, 3, 4):
        dense = random_complex(d, 9 + d, 40, seed=d)
        mesh = mode.shard(dense, variant=d)
        for width in range(1, d + 2):
            faces, expected = faces_of(mesh, width), users(dense, width, proper=False)
            ids = {face: i for i, face in enumerate(expected)}
            mode.check(wrap(faces.vertices, faces.layout), list(expected))
            mode.check(wrap(faces.sides.sizes, faces.layout), [len(c) for c in expected.values()])
            mode.check(
                wrap(faces.is_proper(torch.arange(len(faces.sides))), faces.layout),
                [len(set(f)) == width for f in ids],
            )
            mode.check(
                wrap_local(
                    faces.star.cells.global_ids[faces.cells_of(faces.sides.values)], ranks_of(mesh)
                ),
                [cell for cells in expected.values() for cell in cells],
            )
            mode.check(
                wrap(faces.cell_faces, cell_layout(mesh)),
                [
                    [ids[tuple(sorted(f))] for f in combinations(c, width)]
                    for c in dense.cells.tolist()
                ],
            )
            assert faces_of(mesh, width) is faces
    with pytest.raises(MeshValueError, match="no faces with 6"):
        faces_of(mesh, 6)


def test_consistent_cells_give_a_facet_opposite_signs(mode):
    mesh = mode.shard(square())
    mode.check(wrap(faces_of(mesh, 2).cell_signs, cell_layout(mesh)), [[1, -1, 1], [1, -1, 1]])
    faces = faces_of(mode.shard(shuffled(tetrahedron_surface())), 2)
    mode.check(wrap(faces.signs_of(faces.sides.values).view(-1, 2).prod(1), faces.layout), [-1] * 6)
    solid = mode.shard(square().replace(cells=[[0, 1, 2, 3]]))
    mode.check(wrap(faces_of(solid, 3).cell_signs, cell_layout(solid)), [[-1, 1, -1, 1]])


def test_components_and_parity_match_scipy(mode):
    for seed, n_edges in enumerate((0, 120, 190, 400)):
        n, generator = 300, torch.Generator().manual_seed(seed)
        edges = torch.randint(n, (n_edges, 2), generator=generator)
        bits = torch.randint(2, (n,), generator=generator).bool()
        parity = bits[edges[:, 0]] ^ bits[edges[:, 1]]
        labels = scipy_labels(n, edges)
        roots = torch.full((n,), n).scatter_reduce(0, labels, torch.arange(n), "amin")[labels]
        is_consistent = torch.ones(n, dtype=torch.bool)
        if seed % 2:  # a second, contradicting copy of one edge
            edges, parity = torch.cat([edges, edges[:1]]), torch.cat([parity, ~parity[:1]])
            is_consistent = labels != labels[edges[0, 0]]
        layout = Layout(mode.group, mode.sizes(n, seed))
        found = components(unwrap(mode.shard(edges)), layout, unwrap(mode.shard(parity)))
        mode.check(wrap(found.root, layout), roots)
        mode.check(wrap(found.is_consistent, layout), is_consistent)
        mode.check(wrap(found.parity, layout), (bits ^ bits[roots]) & is_consistent)


def test_cell_components_match_scipy(mode):
    for d, n_points in ((1, 120), (2, 24), (3, 12)):
        dense = random_complex(d, n_points, 60, seed=d)
        pairs = [(cells[0], other) for cells in users(dense, d).values() for other in cells]
        expected = scipy_labels(dense.n_cells, pairs)
        assert 1 < expected.max() < dense.n_cells - 5
        mode.check(connected_components(mode.shard(dense, variant=d)), expected)


def test_a_shuffled_strip_takes_logarithmic_rounds(mode):
    for power in (8, 15):
        mesh = mode.shard(shuffled(strip(2**power)))
        with meshdp.traffic() as sent:
            labels = connected_components(mesh)
        assert int(labels.max()) == 0
        assert sent.rounds <= 12 * power
